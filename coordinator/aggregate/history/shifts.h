/* Where series of measurements moved from one level to another.
 *
 * Each series is cut into level stretches by penalised least squares, on logarithms where it is positive. A
 * cut stays only if a t test between the stretches beside it passes at SHIFTS_ALPHA, divided among every
 * place in every series at which a cut could have been: so that is the chance that noise alone gives any
 * shift at all. */
#ifndef DROVER_COORDINATOR_AGGREGATE_HISTORY_SHIFTS_H
#define DROVER_COORDINATOR_AGGREGATE_HISTORY_SHIFTS_H

#include "common/arena.h"

#define SHIFTS_ALPHA 0.015
#define SHIFTS_FAMILIES 8

typedef struct {
    size_t at;            /* the first value at the new level */
    double before, after; /* the medians of the two stretches */
    double p;             /* already multiplied by the count of places */
} series_shift;

typedef struct {
    const double *values; /* finite */
    size_t count;
    unsigned family;   /* Series of one family lend each other evidence of their noise. */
    double threshold;  /* A shift must be more than this share of the level, */
    double resolution; /* and more than this. */

    series_shift *shifts; /* in order */
    size_t shift_count;
} measured_series;

/* Sets each series' shifts, in `memory`. */
drover_status shifts_find(measured_series *all, size_t count, arena *memory, drover_error *err);

#endif
