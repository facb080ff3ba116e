/* Writes safetensors files as the reference library does: widest type first, then by name, after a header
 * padded to 8 bytes whose metadata says "format": "pt". So the bytes do not depend on the order of `entries`.
 * The caller owns everything that it passes.
 */
#ifndef DROVER_ENGINE_FORMATS_SAFETENSORS_WRITE_H
#define DROVER_ENGINE_FORMATS_SAFETENSORS_WRITE_H

#include "engine/formats/weights.h"

typedef struct safetensors_entry safetensors_entry;

/* Writes all of a tensor's bytes to `out`. Lets a large file be written with one tensor in memory. */
typedef drover_status safetensors_fill(const safetensors_entry *entry, void *out, drover_error *err);

struct safetensors_entry {
    const char *name;
    weights_dtype dtype;
    int rank;
    size_t shape[WEIGHTS_MAX_RANK];
    const void *data; /* Dense and already of `dtype`; or NULL, and then `fill` is called once. */
    safetensors_fill *fill;
    void *context; /* For `fill`. */
};

/* Replaces `path` atomically. */
drover_status safetensors_write(const char *path, const safetensors_entry *entries, size_t count,
                                drover_error *err);

#endif
