/* Preloaded into `sp` by the fault tests, for which it sets the wall clock and leaves the machine's alone.
 *
 * Each line of the file $FAULT_CLOCK is a jump: the true time in nanoseconds, and the seconds to add from
 * then on. The dates of files and pipes follow, as if the kernel had taken them from this clock.
 */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long long shift(long long seconds, long long nanoseconds) {
    const char *path = getenv("FAULT_CLOCK");
    FILE *jumps = path ? fopen(path, "re") : NULL;
    if (!jumps) abort();
    long long sum = 0;
    for (long long at, by; fscanf(jumps, "%lld %lld", &at, &by) == 2;)
        if (at <= seconds * 1000000000 + nanoseconds) sum += by;
    fclose(jumps);
    return sum;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = syscall(SYS_clock_gettime, clock, now);
    if (!result && clock == CLOCK_REALTIME) now->tv_sec += shift(now->tv_sec, now->tv_nsec);
    return result;
}

int statx(int folder, const char *restrict path, int flags, unsigned mask, struct statx *restrict file) {
    int result = syscall(SYS_statx, folder, path, flags, mask, file);
    if (result) return result;
    struct statx_timestamp *dates[] = {&file->stx_atime, &file->stx_btime, &file->stx_ctime, &file->stx_mtime};
    for (size_t n = 0; n < sizeof dates / sizeof *dates; n++)
        dates[n]->tv_sec += shift(dates[n]->tv_sec, dates[n]->tv_nsec);
    return 0;
}
