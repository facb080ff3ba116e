#include "tests/support/fault.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/types.h>

static atomic_int armed_kind = -1;
static atomic_long successes_left;

void fault_arm(fault_kind kind, size_t successes) {
    successes_left = (long)successes;
    armed_kind = (int)kind;
}

bool fault_disarm(void) {
    armed_kind = -1;
    return successes_left < 0;
}

static bool strikes(fault_kind kind) {
    if (armed_kind != (int)kind || successes_left-- != 0)
        return false;
    errno = kind == FAULT_ALLOCATION ? ENOMEM : ENOSPC;
    return true;
}

/* The linker's --wrap sends calls of `name` here. */
#define WRAP(kind, type, name, failure, parameters, ...)                                                     \
    type __real_##name parameters;                                                                           \
    type __wrap_##name parameters;                                                                           \
    type __wrap_##name parameters {                                                                          \
        return strikes(kind) ? (failure) : __real_##name(__VA_ARGS__);                                       \
    }

WRAP(FAULT_ALLOCATION, void *, malloc, NULL, (size_t size), size)
WRAP(FAULT_ALLOCATION, void *, calloc, NULL, (size_t count, size_t size), count, size)
WRAP(FAULT_ALLOCATION, void *, realloc, NULL, (void *old, size_t size), old, size)
WRAP(FAULT_ALLOCATION, char *, strdup, NULL, (const char *text), text)
WRAP(FAULT_ALLOCATION, char *, strndup, NULL, (const char *text, size_t size), text, size)
WRAP(FAULT_ALLOCATION, void *, aligned_alloc, NULL, (size_t alignment, size_t size), alignment, size)
WRAP(FAULT_ALLOCATION, int, posix_memalign, ENOMEM, (void **out, size_t align, size_t size), out, align, size)
WRAP(FAULT_WRITE, ssize_t, write, -1, (int fd, const void *data, size_t size), fd, data, size)
WRAP(FAULT_WRITE, ssize_t, pwrite, -1, (int fd, const void *data, size_t size, off_t at), fd, data, size, at)
WRAP(FAULT_WRITE, int, fsync, -1, (int fd), fd)
WRAP(FAULT_WRITE, int, rename, -1, (const char *from, const char *to), from, to)
