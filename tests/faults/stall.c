/* Preloaded into `sp` by the fault tests. Once the file $FAULT_STALL exists, the next sync of a file's
 * data writes a byte to it and then waits until it is gone.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int fdatasync(int file) {
    const char *path = getenv("FAULT_STALL");
    if (!path) abort();
    int sign = open(path, O_WRONLY | O_CLOEXEC);
    if (sign >= 0) {
        if (write(sign, "!", 1) != 1) abort();
        close(sign);
        while (!access(path, F_OK)) usleep(5000);
    }
    return syscall(SYS_fdatasync, file);
}
