/* The list of tensors that each format's reader adds to, with where their bytes lie. Start from {0}. It owns
 * the list and, in its arena, the names. Readers' messages leave out the file's name, which the caller adds.
 */
#ifndef DROVER_ENGINE_FORMATS_DIRECTORY_H
#define DROVER_ENGINE_FORMATS_DIRECTORY_H

#include "common/arena.h"
#include "engine/formats/source.h"
#include "engine/formats/weights.h"

enum { DIRECTORY_MAX_TENSORS = 100000 };

typedef struct {
    weights_tensor tensor; /* First, so that a pointer to it is a pointer to the whole. */
    source *source;
    int64_t entry;   /* In the source's archive, or SOURCE_WHOLE_FILE. */
    uint64_t offset; /* Of the first element, in bytes. */
    uint64_t bytes;  /* Set for safetensors only. */
    bool strided;    /* Not dense and row-major; then `stride` counts elements. */
    uint64_t stride[WEIGHTS_MAX_RANK];
} stored_tensor;

typedef struct {
    arena arena;
    stored_tensor *tensors;
    size_t count;
    size_t capacity;
} directory;

/* Copies `stored` and its name, and works out its rows from its shape. */
drover_status directory_add(directory *d, const stored_tensor *stored, drover_error *err);
void directory_free(directory *d);

/* False if the product of the shape would not fit in 56 bits, even with its zeros left out. */
bool directory_count_elements(const weights_tensor *tensor, uint64_t *count);

typedef struct {
    const char *name; /* As safetensors spells it. */
    weights_dtype dtype;
    unsigned bits;
    unsigned order; /* The reference writer puts lower ones first. */
} dtype_traits;

/* NULL for a name that safetensors does not have. */
const dtype_traits *dtype_by_name(const char *name);
/* `dtype` is not WEIGHTS_OTHER. */
const dtype_traits *dtype_of(weights_dtype dtype);

drover_status safetensors_list(source *s, directory *d, drover_error *err);
drover_status torch_file_list(source *s, const char *path, directory *d, drover_error *err);

#endif
