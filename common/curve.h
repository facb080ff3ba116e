/* A series of any length in a fixed space, for drawing. Start from {0}. When it is full, neighbouring points
 * merge into their mean, so every point but the last stands for the same number of values. */
#ifndef DROVER_COMMON_CURVE_H
#define DROVER_COMMON_CURVE_H

#include <stdint.h>

#include "common/json.h"

enum { CURVE_MAX_POINTS = 512 };

typedef struct {
    struct curve_point {
        double x, y_sum; /* x is that of the point's last value. */
        uint64_t values;
    } points[CURVE_MAX_POINTS];
    size_t count;
    unsigned merges;
} curve;

/* Ignores a value that is not finite. */
void curve_add(curve *c, double x, double y);

/* Drops the points at and after `x`. */
void curve_rewind(curve *c, double x);

/* {"values_a_point": N, "points": [[x, y], ...]}, or NULL if memory runs out. */
json_t *curve_json(const curve *c);

#endif
