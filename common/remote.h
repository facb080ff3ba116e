/* Files that lie on another machine, of which only some bytes are wanted. A program that can fetch those sets
 * a reader, and then gives the engine paths that start with REMOTE_PREFIX for safetensors files. */
#ifndef DROVER_COMMON_REMOTE_H
#define DROVER_COMMON_REMOTE_H

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

#define REMOTE_PREFIX "remote://"

/* `count` runs of `size` bytes. Each starts `stride` after the one before it. */
typedef struct {
    uint64_t offset, stride;
    size_t size, count;
} remote_runs;

/* Any number of threads may call these at once. */
typedef struct {
    drover_status (*measure)(void *user, const char *path, uint64_t *size, drover_error *err);
    /* Writes the runs one after another. */
    drover_status (*read)(void *user, const char *path, remote_runs runs, void *out, drover_error *err);
    void *user;
} remote_reader;

/* For the whole process. It is borrowed, and may be NULL. */
void remote_set_reader(const remote_reader *reader);
/* NULL for an ordinary path. */
const remote_reader *remote_reader_for(const char *path);

#endif
