/* The matrix of a convolution's patches, which is never stored: a tile of it is gathered when it is needed.
 *
 * It has a row for each place of the window, and a column for each tap and channel. Taps that fall on padding
 * at every place are left out, which on small images is most of them. */
#ifndef DROVER_ENGINE_OPS_IMAGES_PATCHES_H
#define DROVER_ENGINE_OPS_IMAGES_PATCHES_H

#include "engine/ops/nets.h"
#include "engine/tensor/context.h"

/* At place p, tap t reads the pixel at p * step + origin + t, and meets the weight first_tap + t * tap_step.
 */
typedef struct {
    ptrdiff_t places, step, origin;
    ptrdiff_t taps, first_tap, tap_step;
} patch_axis;

typedef struct {
    const float *pixels;
    size_t images, side, channels;
    patch_axis y, x;
} patches;

patch_axis patch_axis_forward(nets_window window);
/* Reads the result's gradient, for the inputs at phase, phase + stride and so on. It may have no taps. */
patch_axis patch_axis_backward(nets_window window, size_t phase);

static inline size_t patches_rows(const patches *p) {
    return p->images * (size_t)(p->y.places * p->x.places);
}

static inline size_t patches_cols(const patches *p) {
    return p->channels * (size_t)(p->y.taps * p->x.taps);
}

/* Which of a window's size * size weights meets the tap numbered `tap`. */
size_t patches_weight(const patches *p, size_t tap, size_t size);

void patches_gather(const patches *p, size_t row, size_t rows, size_t col, size_t cols, float_rows to);

#endif
