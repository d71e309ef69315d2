// Preloaded, it delays each read of a .jpg file by READ_DELAY_US microseconds, as remote storage would.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t pread(int file, void* into, size_t count, off_t offset) {
    char link[32], path[4096];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    const ssize_t length = readlink(link, path, sizeof path);
    const char* delay = getenv("READ_DELAY_US");
    if (delay && length > 4 && !memcmp(path + length - 4, ".jpg", 4)) usleep(atoi(delay));
    return syscall(SYS_pread64, file, into, count, offset);
}

ssize_t pread64(int file, void* into, size_t count, off_t offset) __attribute__((alias("pread")));
