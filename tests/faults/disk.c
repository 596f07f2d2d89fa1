/* Preloaded into `sp` by the fault tests. It counts the steps by which processes change a folder or
 * write to a socket, breaks the Nth, and keeps what a disk would hold after a power cut.
 *
 * $FAULT_ROOT is that folder. $FAULT_DISK is another on the same file system, with:
 *
 *   plan          "N FAULT", written by the test; steps count from when it appears
 *   count         "STEPS STRUCK" since then, of all processes together
 *   trace         a line for each step, after a "!" if it was broken; flocked during a step
 *   INODE.dirty   what a sync of this file would make durable
 *   INODE.synced  what is durable: a file's bytes, or a folder's "INODE NAME" lines
 *   INODE.kept    a link to the file, or the folder once removed, so that its number is not used again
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

static const char *root;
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
    root = getenv("FAULT_ROOT");
    if (!folder || !root) abort();
    disk = must(openat(AT_FDCWD, folder, O_RDONLY | O_CLOEXEC));
    trace = must(openat(disk, "trace", O_WRONLY | O_APPEND | O_CLOEXEC));
}

static void die(void) {
    kill(getpid(), SIGKILL);
    for (;;) pause();
}

/* Empty if there is no such file. Only during a step. */
static const char *text_of(const char *name) {
    static char text[64];
    int file = openat(disk, name, O_RDONLY | O_CLOEXEC);
    text[file < 0 ? 0 : must(read(file, text, sizeof text - 1))] = 0;
    if (file >= 0) close(file);
    return text;
}

/* Begins a step, which `end` ends. */
static enum fate begin(const char *verb, const char *path, size_t bytes) {
    pthread_mutex_lock(&turn);
    must(flock(trace, LOCK_EX));

    char fault[16] = "";
    long at = 0, steps = 0;
    int struck = false;
    sscanf(text_of("count"), "%ld %d", &steps, &struck);
    bool due = sscanf(text_of("plan"), "%ld %15s", &at, fault) == 2 && ++steps >= at;
    bool tears = !strcmp(fault, "Tear"), kills = tears || !strcmp(fault, "Kill");
    bool fills = !strcmp(fault, "Full"), lasts = fills || !strcmp(fault, "ReadOnly");
    bool frees = !strcmp(verb, "remove") || !strcmp(verb, "cut");
    bool spared = !kills && (!strcmp(verb, "send") || (fills && frees));
    bool strikes = due && !spared && (lasts || !struck), first = strikes && !struck;
    int count = must(openat(disk, "count", O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    dprintf(count, "%ld %d\n", steps, struck || strikes);
    close(count);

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

/* -1 for a file that is not below the root, unless `flags` create its shadow. */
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

static bool in_root(const char *path) { return !strncmp(path, root, strlen(root)); }

static ino_t inode(int fd) {
    struct stat file;
    must(fstat(fd, &file));
    return file.st_ino;
}

static const char *kept_name(ino_t number) {
    static char name[48];
    snprintf(name, sizeof name, "%llu.kept", (unsigned long long)number);
    return name;
}

static int folder_of(const char *path) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s", (int)(strrchr(path, '/') - path), path);
    return must(openat(AT_FDCWD, folder, O_RDONLY | O_CLOEXEC));
}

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

/* The two folders of each move that is not durable yet. A move is one step on a real disk, so a sync
 * of either folder writes both. */
static struct move {
    int from, to;
    bool pending;
} moves[64];
static size_t move_count;

static void sync_folder(int fd) {
    list(fd);
    for (struct move *move = moves; move < moves + move_count; move++) {
        if (!move->pending || (inode(fd) != inode(move->from) && inode(fd) != inode(move->to))) continue;
        move->pending = false;
        sync_folder(move->from);
        sync_folder(move->to);
    }
}

/* As Linux does, a failed sync forgets the dirty pages: they can be read, and no later sync writes them. */
static int sync_file(int fd, long call) {
    struct stat file;
    if (!is_ours(fd)) return syscall(call, fd);
    must(fstat(fd, &file));
    enum fate fate = begin_on("sync", fd, 0);
    if (S_ISDIR(file.st_mode)) {
        if (fate == PASS) sync_folder(fd);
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
    bool creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    va_list rest;
    va_start(rest, flags);
    int mode = creates ? va_arg(rest, int) : 0;
    va_end(rest);
    if (!creates || !in_root(path)) return openat(AT_FDCWD, path, flags, mode);

    enum fate fate = begin("create", path, 0);
    int fd = fate == PASS ? openat(AT_FDCWD, path, flags, mode) : -1;
    if (fd >= 0 && !is_ours(fd)) {
        char link[32];
        snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
        must(syscall(SYS_linkat, AT_FDCWD, link, disk, kept_name(inode(fd)), AT_SYMLINK_FOLLOW));
        close(must(shadow(fd, "dirty", O_WRONLY | O_CREAT)));
        close(must(shadow(fd, "synced", O_WRONLY | O_CREAT)));
    }
    return end(fate, fd);
}

int mkdir(const char *path, mode_t mode) {
    if (!in_root(path) || !access(path, F_OK)) return mkdirat(AT_FDCWD, path, mode);
    enum fate fate = begin("mkdir", path, 0);
    int made = fate == PASS ? mkdirat(AT_FDCWD, path, mode) : -1;
    if (!made) {
        int fd = must(openat(AT_FDCWD, path, O_RDONLY | O_CLOEXEC));
        close(must(shadow(fd, "synced", O_WRONLY | O_CREAT)));
        close(fd);
    }
    return end(fate, made);
}

int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags) {
    if (!in_root(to)) return syscall(SYS_linkat, from_folder, from, to_folder, to, flags);
    enum fate fate = begin("link", to, 0);
    return end(fate, fate == PASS ? syscall(SYS_linkat, from_folder, from, to_folder, to, flags) : -1);
}

int rename(const char *from, const char *to) {
    if (!in_root(to)) return renameat(AT_FDCWD, from, AT_FDCWD, to);
    enum fate fate = begin("rename", to, 0);
    int moved = fate == PASS ? renameat(AT_FDCWD, from, AT_FDCWD, to) : -1;
    if (moved) return end(fate, moved);
    struct move move = {folder_of(from), folder_of(to), true};
    if (inode(move.from) == inode(move.to)) {
        close(move.from);
        close(move.to);
    } else {
        if (move_count == sizeof moves / sizeof *moves) abort();
        moves[move_count++] = move;
    }
    return end(fate, 0);
}

/* A folder can't be linked, so an empty one is moved away instead of being removed. */
static int remove_folder(int parent, const char *path) {
    int fd = openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC), names = 0;
    if (fd < 0) return -1;
    const char *kept = kept_name(inode(fd));
    DIR *folder = fdopendir(fd);
    while (readdir(folder)) names++;
    closedir(folder);
    errno = ENOTEMPTY;
    return names > 2 ? -1 : renameat(parent, path, disk, kept);
}

int unlinkat(int parent, const char *path, int flags) {
    bool ours = (in_root(path) || is_ours(parent)) && !faccessat(parent, path, F_OK, 0);
    if (!ours) return syscall(SYS_unlinkat, parent, path, flags);
    enum fate fate = begin("remove", path, 0);
    if (fate != PASS) return end(fate, -1);
    if (flags & AT_REMOVEDIR) return end(fate, remove_folder(parent, path));
    return end(fate, syscall(SYS_unlinkat, parent, path, flags));
}

int unlink(const char *path) { return unlinkat(AT_FDCWD, path, 0); }

int rmdir(const char *path) { return unlinkat(AT_FDCWD, path, AT_REMOVEDIR); }
