/* What the dry run, the planner and the aggregator share of successive halving. Rungs count from 0, and
 * "rung" `rungs` is the end of training. */
#ifndef DROVER_PROTO_SEARCH_H
#define DROVER_PROTO_SEARCH_H

#include "common/arena.h"
#include "proto/schemas/experiment.pb-c.h"
#include "proto/schemas/job.pb-c.h"

#define SEARCH_MAX_RUNGS 10

/* The rungs that leave fewer than `factor` of the variants: at least 1. */
uint32_t search_most_rungs(size_t variants, uint32_t factor);
/* How many variants train as far as a rung. */
size_t search_entrants(const Drover__SearchSpec *search, size_t variants, uint32_t rung);
/* A rung is at 1 / this of a stage's steps. */
uint32_t search_divisor(const Drover__SearchSpec *search, uint32_t rung);
/* Infinite for a variant that has diverged. */
double search_loss(const Drover__Pause *pause);

/* The variant with no work but its stages up to the one of this index, whose list is a copy. NULL if memory
 * runs out. */
Drover__Variant *search_cut_variant(const Drover__Variant *variant, uint32_t stage, arena *memory);

#endif
