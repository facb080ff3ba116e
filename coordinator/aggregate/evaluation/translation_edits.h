/* The edits that TER counts (Snover et al. 2006): insertions, deletions, substitutions, and shifts of a
 * phrase. Finding the fewest is NP-complete, so the count is by convention that of tercom's greedy search,
 * with sacreBLEU's limits and ways of breaking ties. */
#ifndef DROVER_COORDINATOR_AGGREGATE_EVALUATION_TRANSLATION_EDITS_H
#define DROVER_COORDINATOR_AGGREGATE_EVALUATION_TRANSLATION_EDITS_H

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

/* A text as words or characters; equal ones have equal numbers. */
typedef struct {
    uint32_t *items;
    size_t count;
} translation_units;

drover_status translation_edits(const translation_units *reply, const translation_units *reference,
                                size_t *edits, drover_error *err);

#endif
