/* IDX files of unsigned bytes, which MNIST and its kin come in, plain or gzipped. */
#ifndef DROVER_CLIENT_DATA_IDX_H
#define DROVER_CLIENT_DATA_IDX_H

#include <stdint.h>

#include "common/arena.h"

enum { IDX_MAX_RANK = 4, IDX_MAX_BYTES = 1 << 30 };

typedef struct {
    size_t rank;
    uint32_t shape[IDX_MAX_RANK]; /* None is 0. Those past the rank are 1. */
    const uint8_t *values;
} idx_array;

/* The values are put in `memory`. */
drover_status idx_read(const char *path, arena *memory, idx_array *out, drover_error *err);

#endif
