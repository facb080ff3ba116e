#include "engine/ops/images/patches.h"

#include <string.h>

static ptrdiff_t clamp(ptrdiff_t value, ptrdiff_t low, ptrdiff_t high) {
    return value < low ? low : value > high ? high : value;
}

static patch_axis without_idle_taps(patch_axis axis, size_t side) {
    ptrdiff_t before = clamp(-((axis.places - 1) * axis.step + axis.origin), 0, axis.taps);
    axis.origin += before;
    axis.first_tap += before * axis.tap_step;
    axis.taps = clamp((ptrdiff_t)side - axis.origin, 0, axis.taps - before);
    return axis;
}

patch_axis patch_axis_forward(nets_window window) {
    patch_axis axis = {.places = (ptrdiff_t)nets_window_outputs(window),
                       .step = (ptrdiff_t)window.stride,
                       .origin = -(ptrdiff_t)(window.size / 2),
                       .taps = (ptrdiff_t)window.size,
                       .tap_step = 1};
    return without_idle_taps(axis, window.side);
}

/* Output o reads input i through weight i + padding - o * stride, so each phase meets every stride-th one. */
patch_axis patch_axis_backward(nets_window window, size_t phase) {
    size_t stride = window.stride, shifted = phase + window.size / 2, lowest = shifted % stride;
    if (phase >= window.side || lowest >= window.size)
        return (patch_axis){0};
    size_t taps = (window.size - 1 - lowest) / stride + 1;
    patch_axis axis = {.places = (ptrdiff_t)((window.side - phase + stride - 1) / stride),
                       .step = 1,
                       .origin = (ptrdiff_t)(shifted / stride) - (ptrdiff_t)(taps - 1),
                       .taps = (ptrdiff_t)taps,
                       .first_tap = (ptrdiff_t)(lowest + (taps - 1) * stride),
                       .tap_step = -(ptrdiff_t)stride};
    return without_idle_taps(axis, nets_window_outputs(window));
}

size_t patches_weight(const patches *p, size_t tap, size_t size) {
    ptrdiff_t y = p->y.first_tap + (ptrdiff_t)tap / p->x.taps * p->y.tap_step;
    ptrdiff_t x = p->x.first_tap + (ptrdiff_t)tap % p->x.taps * p->x.tap_step;
    return (size_t)y * size + (size_t)x;
}

/* The taps on one line of an image are one run of memory, with padding at either end. This writes `left`
 * values, from `at` floats into the run on line `y`, where the runs start at pixel `x`. */
static void gather_patch(const patches *p, const float *image, ptrdiff_t y, ptrdiff_t x, ptrdiff_t at,
                         ptrdiff_t left, float *to) {
    ptrdiff_t side = (ptrdiff_t)p->side, channels = (ptrdiff_t)p->channels, run = p->x.taps * channels;
    for (; left > 0; y++, at = 0) {
        ptrdiff_t end = clamp(at + left, at, run);
        ptrdiff_t first = y < 0 || y >= side ? end : clamp(-x * channels, at, end);
        ptrdiff_t last = clamp((side - x) * channels, first, end);
        if (first > at)
            memset(to, 0, (size_t)(first - at) * sizeof *to);
        if (last > first)
            memcpy(to + (first - at), image + ((y * side + x) * channels + first),
                   (size_t)(last - first) * sizeof *to);
        if (end > last)
            memset(to + (last - at), 0, (size_t)(end - last) * sizeof *to);
        to += end - at;
        left -= end - at;
    }
}

void patches_gather(const patches *p, size_t row, size_t rows, size_t col, size_t cols, float_rows to) {
    size_t run = (size_t)p->x.taps * p->channels, image_floats = p->side * p->side * p->channels;
    ptrdiff_t line = (ptrdiff_t)(col / run), at = (ptrdiff_t)(col % run);
    ptrdiff_t x = (ptrdiff_t)row % p->x.places, y = (ptrdiff_t)row / p->x.places % p->y.places;
    const float *image = p->pixels + row / (size_t)(p->x.places * p->y.places) * image_floats;
    for (size_t i = 0; i < rows; i++) {
        gather_patch(p, image, y * p->y.step + p->y.origin + line, x * p->x.step + p->x.origin, at,
                     (ptrdiff_t)cols, float_row(to, i));
        if (++x < p->x.places)
            continue;
        x = 0;
        if (++y == p->y.places) {
            y = 0;
            image += image_floats;
        }
    }
}
