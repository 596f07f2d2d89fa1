/* Preloaded into `sp` by the fault tests. It counts the steps by which the process changes its home or
 * writes to a socket, breaks the Nth, and keeps what a disk would hold after a power cut.
 *
 * $FAULT_HOME is the home. $FAULT_DISK is a folder on the same file system, with:
 *
 *   plan          "N FAULT", written by the test; steps count from when it appears
 *   trace         a line for each step, after a "!" if it was broken; flocked during a step
 *   INODE.dirty   what a sync of this file would make durable
 *   INODE.synced  what is durable: a file's bytes, or a folder's "INODE NAME" lines
 *   INODE.kept    a link to the file, so that its number is not used again
 */
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum fate { PASS, TEAR, SHORT, FAIL };

static const char *home;
static int disk, trace;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static int failure;

static long must(long result) {
    if (result < 0) {
        perror("disk.c");
        abort();
    }
    return result;
}

__attribute__((constructor)) static void attach(void) {
    const char *folder = getenv("FAULT_DISK");
    home = getenv("FAULT_HOME");
    if (!folder || !home) abort();
    disk = must(openat(AT_FDCWD, folder, O_RDONLY | O_CLOEXEC));
    trace = must(openat(disk, "trace", O_WRONLY | O_APPEND | O_CLOEXEC));
}

static void die(void) {
    kill(getpid(), SIGKILL);
    for (;;) pause();
}

/* Begins a step, which `end` ends. */
static enum fate begin(const char *verb, const char *path, size_t bytes) {
    static long steps;
    static bool struck;
    pthread_mutex_lock(&turn);
    must(flock(trace, LOCK_EX));

    char text[64] = "", fault[16] = "";
    long at = 0;
    int plan = openat(disk, "plan", O_RDONLY | O_CLOEXEC);
    if (plan >= 0) {
        must(read(plan, text, sizeof text - 1));
        close(plan);
    }
    bool due = sscanf(text, "%ld %15s", &at, fault) == 2 && ++steps >= at;
    bool tears = !strcmp(fault, "Tear"), kills = tears || !strcmp(fault, "Kill");
    bool fills = !strcmp(fault, "Full"), lasts = fills || !strcmp(fault, "ReadOnly");
    bool frees = !strcmp(verb, "remove") || !strcmp(verb, "cut");
    bool spared = !kills && (!strcmp(verb, "send") || (fills && frees));
    bool strikes = due && !spared && (lasts || !struck), first = strikes && !struck;
    struck |= strikes;

    const char *name = strrchr(path, '/');
    dprintf(trace, "%s%s %s %zu\n", strikes ? "!" : "", verb, name ? name + 1 : path, bytes);
    failure = fills ? ENOSPC : lasts ? EROFS : EIO;
    if (!strikes) return PASS;
    if (tears && bytes > 1) return TEAR;
    if (kills) die();
    return fills && first && bytes > 1 ? SHORT : FAIL;
}

static long end(enum fate fate, long result) {
    int error = fate == FAIL ? failure : errno;
    if (fate == TEAR) die();
    must(flock(trace, LOCK_UN));
    pthread_mutex_unlock(&turn);
    errno = error;
    return result;
}

static enum fate begin_on(const char *verb, int fd, size_t bytes) {
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    must(readlink(link, path, sizeof path - 1));
    return begin(verb, path, bytes);
}

/* -1 for a file that is not the home's, unless `flags` create its shadow. */
static int shadow(int fd, const char *kind, int flags) {
    struct stat file, folder;
    if (fstat(fd, &file) || fstat(disk, &folder) || file.st_dev != folder.st_dev) return -1;
    char name[48];
    snprintf(name, sizeof name, "%llu.%s", (unsigned long long)file.st_ino, kind);
    return openat(disk, name, flags | O_CLOEXEC, 0600);
}

static bool is_ours(int fd) {
    int synced = shadow(fd, "synced", O_RDONLY);
    return synced >= 0 && !close(synced);
}

static bool is_socket(int fd) {
    struct stat file;
    return !fstat(fd, &file) && S_ISSOCK(file.st_mode);
}

static bool in_home(const char *path) { return !strncmp(path, home, strlen(home)); }

static void copy(int fd, const char *from_kind, const char *to_kind) {
    int from = must(shadow(fd, from_kind, O_RDONLY)), to = must(shadow(fd, to_kind, O_WRONLY));
    char block[1 << 14];
    long total = 0;
    for (long got; (got = must(read(from, block, sizeof block))); total += got)
        must(syscall(SYS_write, to, block, got));
    must(syscall(SYS_ftruncate, to, total));
    close(from);
    close(to);
}

static void list(int fd) {
    int to = must(shadow(fd, "synced", O_WRONLY | O_TRUNC));
    DIR *folder = fdopendir(must(openat(fd, ".", O_RDONLY | O_CLOEXEC)));
    for (struct dirent *entry; (entry = readdir(folder));)
        dprintf(to, "%llu %s\n", (unsigned long long)entry->d_ino, entry->d_name);
    closedir(folder);
    close(to);
}

/* As Linux does, a failed sync forgets the dirty pages: they can be read, and no later sync writes them. */
static int sync_file(int fd, long call) {
    struct stat file;
    if (!is_ours(fd)) return syscall(call, fd);
    must(fstat(fd, &file));
    enum fate fate = begin_on("sync", fd, 0);
    if (S_ISDIR(file.st_mode)) {
        if (fate == PASS) list(fd);
    } else if (fate == PASS) {
        copy(fd, "dirty", "synced");
    } else {
        copy(fd, "synced", "dirty");
    }
    return end(fate, fate == PASS ? 0 : -1);
}

int fsync(int fd) { return sync_file(fd, SYS_fsync); }

int fdatasync(int fd) { return sync_file(fd, SYS_fdatasync); }

ssize_t pwrite64(int fd, const void *bytes, size_t count, off64_t at) {
    if (!is_ours(fd)) return syscall(SYS_pwrite64, fd, bytes, count, at);
    enum fate fate = begin_on("write", fd, count);
    if (fate == FAIL) return end(fate, -1);
    long written = must(syscall(SYS_pwrite64, fd, bytes, fate == PASS ? count : count / 2, at));
    int dirty = must(shadow(fd, "dirty", O_WRONLY));
    must(syscall(SYS_pwrite64, dirty, bytes, written, at));
    close(dirty);
    return end(fate, written);
}

ssize_t send(int fd, const void *bytes, size_t count, int flags) {
    enum fate fate = begin("send", "socket", count);
    return end(fate, sendto(fd, bytes, fate == PASS ? count : count / 2, flags, NULL, 0));
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags) {
    size_t first = message->msg_iovlen ? message->msg_iov->iov_len : 0;
    enum fate fate = begin("send", "socket", first);
    if (fate == PASS) return end(fate, syscall(SYS_sendmsg, fd, message, flags));
    return end(fate, sendto(fd, message->msg_iov->iov_base, first / 2, flags, NULL, 0));
}

ssize_t writev(int fd, const struct iovec *parts, int count) {
    if (!is_socket(fd)) return syscall(SYS_writev, fd, parts, count);
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = count};
    return sendmsg(fd, &message, 0);
}

ssize_t write(int fd, const void *bytes, size_t count) {
    if (is_socket(fd)) return send(fd, bytes, count, 0);
    if (!is_ours(fd)) return syscall(SYS_write, fd, bytes, count);
    long written = pwrite64(fd, bytes, count, lseek(fd, 0, SEEK_CUR));
    if (written > 0) must(lseek(fd, written, SEEK_CUR));
    return written;
}

int ftruncate64(int fd, off64_t length) {
    if (!is_ours(fd)) return syscall(SYS_ftruncate, fd, length);
    enum fate fate = begin_on("cut", fd, 0);
    if (fate == FAIL) return end(fate, -1);
    int dirty = must(shadow(fd, "dirty", O_WRONLY));
    must(syscall(SYS_ftruncate, dirty, length));
    close(dirty);
    return end(fate, syscall(SYS_ftruncate, fd, length));
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, int) : 0;
    va_end(rest);
    if (!(flags & O_CREAT) || !in_home(path)) return openat(AT_FDCWD, path, flags, mode);

    enum fate fate = begin("create", path, 0);
    int fd = fate == PASS ? openat(AT_FDCWD, path, flags, mode) : -1;
    if (fd >= 0 && !is_ours(fd)) {
        struct stat file;
        char kept[48];
        must(fstat(fd, &file));
        snprintf(kept, sizeof kept, "%llu.kept", (unsigned long long)file.st_ino);
        must(linkat(AT_FDCWD, path, disk, kept, 0));
        close(must(shadow(fd, "dirty", O_WRONLY | O_CREAT)));
        close(must(shadow(fd, "synced", O_WRONLY | O_CREAT)));
    }
    return end(fate, fd);
}

int rename(const char *from, const char *to) {
    if (!in_home(to)) return renameat(AT_FDCWD, from, AT_FDCWD, to);
    enum fate fate = begin("rename", to, 0);
    return end(fate, fate == PASS ? renameat(AT_FDCWD, from, AT_FDCWD, to) : -1);
}

int unlink(const char *path) {
    if (!in_home(path) || access(path, F_OK)) return unlinkat(AT_FDCWD, path, 0);
    enum fate fate = begin("remove", path, 0);
    return end(fate, fate == PASS ? unlinkat(AT_FDCWD, path, 0) : -1);
}
