#include "worker/agent/holdings.h"

#include <stdlib.h>
#include <string.h>

/* The index of the first attempt whose number is not below `number`. */
static size_t position_of(const holdings *all, uint64_t number) {
    size_t low = 0, high = all->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (all->items[middle]->number < number)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

holding *holdings_find(const holdings *all, uint64_t number) {
    size_t at = position_of(all, number);
    return at < all->count && all->items[at]->number == number ? all->items[at] : NULL;
}

drover_status holdings_add(holdings *all, const Drover__Assignment *assignment, drover_error *err) {
    if (all->count == HOLDINGS_MAX || holdings_find(all, assignment->attempt))
        return DROVER_OK;
    holding *attempt = calloc(1, sizeof *attempt);
    if (!attempt)
        return error_memory(err);
    attempt->number = assignment->attempt;
    attempt->assignment = codec_clone(&assignment->base, &attempt->memory, err);
    if (!attempt->assignment) {
        holding_free(attempt);
        return error_status(err);
    }
    size_t at = position_of(all, attempt->number);
    memmove(all->items + at + 1, all->items + at, (all->count++ - at) * sizeof all->items[0]);
    all->items[at] = attempt;
    return DROVER_OK;
}

holding *holdings_take(holdings *all, uint64_t number) {
    holding *attempt = holdings_find(all, number);
    if (attempt) {
        size_t at = position_of(all, number);
        memmove(all->items + at, all->items + at + 1, (--all->count - at) * sizeof all->items[0]);
    }
    return attempt;
}

void holdings_free(holdings *all) {
    while (all->count > 0)
        holding_free(all->items[--all->count]);
}

void holdings_report(holdings *all, bool repeat, Drover__Report *report, arena *memory) {
    report->checkpoints = ARENA_NEW(memory, Drover__CheckpointReport *, all->count);
    report->outcomes = ARENA_NEW(memory, Drover__AttemptOutcome *, all->count);
    for (size_t i = 0; i < all->count && !memory->failed; i++) {
        holding *attempt = all->items[i];
        bool with_outcome = attempt->outcome && (repeat || !attempt->outcome_sent);
        /* An outcome ends the attempt, so it must not overtake a checkpoint that was lost on the way. */
        if (attempt->checkpoint && (repeat || with_outcome || !attempt->checkpoint_sent)) {
            Drover__CheckpointReport *entry = CODEC_NEW(memory, CheckpointReport, checkpoint_report);
            if (!entry)
                return;
            entry->attempt = attempt->number;
            entry->checkpoint = attempt->checkpoint;
            report->checkpoints[report->n_checkpoints++] = entry;
            attempt->checkpoint_sent = true;
        }
        if (with_outcome) {
            report->outcomes[report->n_outcomes++] = attempt->outcome;
            attempt->outcome_sent = true;
        }
    }
}

drover_status holding_end(holding *attempt, const Drover__AttemptOutcome *outcome, drover_error *err) {
    attempt->outcome = codec_clone(&outcome->base, &attempt->memory, err);
    if (!attempt->outcome)
        return error_status(err);
    attempt->outcome->attempt = attempt->number;
    return DROVER_OK;
}

drover_status holding_set_checkpoint(holding *attempt, const Drover__Checkpoint *checkpoint,
                                     drover_error *err) {
    holding_drop_checkpoint(attempt);
    attempt->checkpoint = codec_clone(&checkpoint->base, &attempt->checkpoint_memory, err);
    return attempt->checkpoint ? DROVER_OK : error_status(err);
}

void holding_drop_checkpoint(holding *attempt) {
    arena_free(&attempt->checkpoint_memory);
    attempt->checkpoint = NULL;
    attempt->checkpoint_sent = false;
}

void holding_free(holding *attempt) {
    if (!attempt)
        return;
    arena_free(&attempt->memory);
    arena_free(&attempt->checkpoint_memory);
    free(attempt);
}
