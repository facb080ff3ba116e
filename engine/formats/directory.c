#include "engine/formats/directory.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "weights files are read without swapping bytes");

/* The readable types come first, at their own values. */
static const dtype_traits DTYPES[] = {
    {"F32", WEIGHTS_F32, 32, 2},
    {"F16", WEIGHTS_F16, 16, 5},
    {"BF16", WEIGHTS_BF16, 16, 4},
    {"F64", WEIGHTS_F64, 64, 1},
    {"I64", WEIGHTS_I64, 64, 0},
    {"I32", WEIGHTS_I32, 32, 3},
    {"I16", WEIGHTS_I16, 16, 6},
    {"I8", WEIGHTS_I8, 8, 7},
    {"U8", WEIGHTS_U8, 8, 8},
    {"BOOL", WEIGHTS_BOOL, 8, 9},
    {"U16", WEIGHTS_OTHER, 16, 0},
    {"U32", WEIGHTS_OTHER, 32, 0},
    {"U64", WEIGHTS_OTHER, 64, 0},
    {"C64", WEIGHTS_OTHER, 64, 0},
    {"F8_E5M2", WEIGHTS_OTHER, 8, 0},
    {"F8_E4M3", WEIGHTS_OTHER, 8, 0},
    {"F8_E8M0", WEIGHTS_OTHER, 8, 0},
    {"F8_E4M3FNUZ", WEIGHTS_OTHER, 8, 0},
    {"F8_E5M2FNUZ", WEIGHTS_OTHER, 8, 0},
    {"F6_E2M3", WEIGHTS_OTHER, 6, 0},
    {"F6_E3M2", WEIGHTS_OTHER, 6, 0},
    {"F4", WEIGHTS_OTHER, 4, 0},
};

const dtype_traits *dtype_by_name(const char *name) {
    for (size_t i = 0; i < sizeof DTYPES / sizeof *DTYPES; i++)
        if (strcmp(DTYPES[i].name, name) == 0)
            return &DTYPES[i];
    return NULL;
}

const dtype_traits *dtype_of(weights_dtype dtype) {
    assert(dtype < WEIGHTS_OTHER && DTYPES[dtype].dtype == dtype);
    return &DTYPES[dtype];
}

size_t weights_dtype_size(weights_dtype dtype) {
    return dtype == WEIGHTS_OTHER ? 0 : dtype_of(dtype)->bits / 8;
}

bool directory_count_elements(const weights_tensor *tensor, uint64_t *count) {
    uint64_t product = 1;
    bool empty = false;
    for (int i = 0; i < tensor->rank; i++) {
        empty |= tensor->shape[i] == 0;
        if (tensor->shape[i] &&
            (__builtin_mul_overflow(product, tensor->shape[i], &product) || product >> 56))
            return false;
    }
    *count = empty ? 0 : product;
    return true;
}

drover_status directory_add(directory *d, const stored_tensor *stored, drover_error *err) {
    if (d->count == DIRECTORY_MAX_TENSORS)
        return error_set(err, DROVER_ERROR_INPUT, "more than %d tensors", DIRECTORY_MAX_TENSORS);
    if (d->count == d->capacity) {
        size_t capacity = d->capacity ? 2 * d->capacity : 64;
        stored_tensor *grown = realloc(d->tensors, capacity * sizeof *grown);
        if (!grown)
            return error_memory(err);
        d->tensors = grown;
        d->capacity = capacity;
    }
    d->tensors[d->count] = *stored;
    weights_tensor *tensor = &d->tensors[d->count].tensor;
    tensor->name = arena_strdup(&d->arena, tensor->name);
    if (!tensor->name)
        return error_memory(err);
    tensor->rows = tensor->rank ? tensor->shape[0] : 1;
    tensor->row_elements = 1;
    for (int i = 1; i < tensor->rank; i++)
        tensor->row_elements *= tensor->shape[i];
    d->count++;
    return DROVER_OK;
}

void directory_free(directory *d) {
    free(d->tensors);
    arena_free(&d->arena);
}
