/* Reading a checkpoint's tensors into parameters. */
#ifndef DROVER_ENGINE_MODELS_LOAD_H
#define DROVER_ENGINE_MODELS_LOAD_H

#include "engine/formats/weights.h"
#include "engine/tensor/parameter.h"

/* Some of the outputs of a stored matrix, or all of a vector. */
typedef struct {
    const weights *stored;
    const weights_tensor *tensor;
    bool conv1d;
    size_t first, count;
} stored_slice;

/* The outputs that are stored. */
static inline size_t stored_outputs(const weights_tensor *stored, bool conv1d) {
    return conv1d ? stored->row_elements : stored->rows;
}

/* As [count, inputs], whichever way it is stored. Leaves alone any outputs that the checkpoint lacks. */
drover_status load_values(const stored_slice *slice, float *values, drover_error *err);

/* Sets the rest of `p` for the precision, and reads its rows from `first` on: into its values if it has room
 * for them, and else into a packed matrix, which it then owns. */
drover_status load_parameter(drover_context *ctx, const weights *stored, drover_precision precision,
                             parameter *p, size_t first, drover_error *err);

#endif
