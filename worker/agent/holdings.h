/* The attempts that an agent holds, in order of number, and the report that they add up to. */
#ifndef DROVER_WORKER_AGENT_HOLDINGS_H
#define DROVER_WORKER_AGENT_HOLDINGS_H

#include "proto/codec.h"
#include "proto/schemas/wire.pb-c.h"

/* Far above any coordinator's leases ahead. More are ignored, and assigned again later. */
#define HOLDINGS_MAX 2048

typedef struct {
    uint64_t number;
    const Drover__Assignment *assignment;
    Drover__AttemptOutcome *outcome; /* once it is over */
    uint64_t outcome_sent_in;        /* the number of the report that last had it, or 0 */
    Drover__Checkpoint *checkpoint;  /* the latest that the coordinator has not confirmed */
    bool checkpoint_sent;
    arena memory, checkpoint_memory;
} holding;

/* Start from {0}. */
typedef struct {
    holding *items[HOLDINGS_MAX];
    size_t count;
} holdings;

holding *holdings_find(const holdings *all, uint64_t number);
/* Copies the assignment, unless it is held already or there is no room. */
drover_status holdings_add(holdings *all, const Drover__Assignment *assignment, drover_error *err);
/* Gives the caller the attempt to free, or NULL if it is not held. */
holding *holdings_take(holdings *all, uint64_t number);
void holdings_free(holdings *all);

/* Marks checkpoints and outcomes as never sent. An outcome that brings blobs may still be on its way over a
 * slow link, so it is left alone unless the coordinator has answered its report or a later one. */
void holdings_repeat(holdings *all, uint64_t answered);

/* Adds the checkpoints and outcomes that were never sent to report `number`. Returns whether some are left
 * for another, which keeps each short. */
bool holdings_report(holdings *all, uint64_t number, Drover__Report *report, arena *memory);

/* Each copies its argument. */
drover_status holding_end(holding *attempt, const Drover__AttemptOutcome *outcome, drover_error *err);
drover_status holding_set_checkpoint(holding *attempt, const Drover__Checkpoint *checkpoint,
                                     drover_error *err);
void holding_drop_checkpoint(holding *attempt);
void holding_free(holding *attempt);

#endif
