/* What each type, each format of frozen weights and each precision means: the tables that all else consults.
 *
 * To add a format: its layout and kernels (a kernel_form), a row of `formats` in dtype.c, and a precision
 * that names it.
 */
#ifndef DROVER_ENGINE_TENSOR_DTYPE_H
#define DROVER_ENGINE_TENSOR_DTYPE_H

#include "engine/kernels/kernels.h"

#include <drover/context.h>

bool dtype_is_floating(drover_dtype dtype);

/* For a 16-bit type. */
static inline kernel_form dtype_form(drover_dtype dtype) {
    return dtype == DROVER_DTYPE_BF16 ? KERNEL_BF16 : KERNEL_F16;
}

typedef struct weight_format {
    drover_dtype storage;
    kernel_form form;
    size_t cell; /* the bytes that one output has in a row of a panel */
    /* An integer sum runs along a block, so the backward product needs a transposed copy, in this format.
     * Without one it widens the weights. */
    const struct weight_format *transposed;
} weight_format;

typedef enum {
    PACKED_LAYER,
    PACKED_HEAD, /* the lm_head, and token embeddings, tied or not: int8 and int4 hold it more finely */
    PACKED_TABLE /* position and type embeddings: small, so fp32 in all but the pure precisions */
} packed_role;

/* Whether it is a precision, other than as_stored. The rest take only such. */
bool precision_is_resolved(drover_precision precision);
const weight_format *precision_format(drover_precision precision, packed_role role);
drover_dtype precision_activations(drover_precision precision);
/* Whether weights that train can run in it: their fp32 values are rounded to its type for each product. */
bool precision_trains(drover_precision precision);

#endif
