/* Reads the part of pickle protocol 2 that torch.save uses for a state dict, as data. Nothing is imported or
 * called: the few allowed globals become values that describe a tensor, and any other is refused by name.
 *
 * Values live in the caller's arena. They may form cycles, so never walk them without a bound on depth.
 */
#ifndef DROVER_ENGINE_FORMATS_PICKLE_H
#define DROVER_ENGINE_FORMATS_PICKLE_H

#include "common/arena.h"
#include "engine/formats/weights.h"

enum { PICKLE_MAX_BYTES = 16 << 20, PICKLE_MAX_STEPS = 4 << 20 };

typedef enum {
    PICKLE_NONE,
    PICKLE_INTEGER, /* Booleans too. */
    PICKLE_OPAQUE,  /* A float, a set, or an integer of over 64 bits. */
    PICKLE_STRING,
    PICKLE_TUPLE,
    PICKLE_LIST,
    PICKLE_DICT,         /* Items alternate between keys and values. */
    PICKLE_FUNCTION,     /* An allowed global that can be applied. */
    PICKLE_STORAGE_TYPE, /* `integer` is its weights_dtype. */
    PICKLE_STORAGE,      /* Items are those of its persistent id. */
    PICKLE_TENSOR,       /* Items are the arguments of _rebuild_tensor_v2. */
} pickle_kind;

typedef struct pickle_value {
    pickle_kind kind;
    uint32_t count, capacity;
    union {
        int64_t integer;
        const char *text;
        struct pickle_value **items;
    };
} pickle_value;

/* Reads one pickle from `data + *at` and moves `*at` past it. */
drover_status pickle_read(const uint8_t *data, size_t size, size_t *at, arena *memory,
                          const pickle_value **out, drover_error *err);

#endif
