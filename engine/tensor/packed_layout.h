/* The inside of a packed matrix. engine/kernels/kernels.h describes a panel; the padding is zeros. */
#ifndef DROVER_ENGINE_TENSOR_PACKED_LAYOUT_H
#define DROVER_ENGINE_TENSOR_PACKED_LAYOUT_H

#include "engine/kernels/kernels.h"
#include "engine/tensor/packed.h"

struct packed {
    size_t out, in;
    kernel_form form;
    bool quantize_input; /* in the forward product */
    drover_dtype activations;
    size_t panel_bytes;
    char *panels;
};

/* The panel that holds `output`. */
static inline char *packed_panel(const packed *matrix, size_t output) {
    return matrix->panels + output / KERNEL_PANEL * matrix->panel_bytes;
}

#endif
