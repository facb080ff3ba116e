#include "worker/agent/holdings.h"

#include <stdlib.h>
#include <string.h>

#include "worker/agent/agent.h"

#define FULL_REPORT_BYTES ((size_t)16 << 10)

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

void holdings_repeat(holdings *all, uint64_t answered) {
    for (size_t i = 0; i < all->count; i++) {
        holding *attempt = all->items[i];
        attempt->checkpoint_sent = false;
        if (attempt->outcome && (attempt->outcome->n_blobs == 0 || attempt->outcome_sent_in <= answered))
            attempt->outcome_sent_in = 0;
    }
}

bool holdings_report(holdings *all, uint64_t number, Drover__Report *report, arena *memory) {
    report->checkpoints = ARENA_NEW(memory, Drover__CheckpointReport *, all->count);
    report->outcomes = ARENA_NEW(memory, Drover__AttemptOutcome *, all->count);
    size_t bytes = 0, packed_bytes = 0; /* of the blobs that it carries, and of its outcomes */
    bool left = false;
    for (size_t i = 0; i < all->count && !memory->failed; i++) {
        holding *attempt = all->items[i];
        bool with_outcome = attempt->outcome && !attempt->outcome_sent_in;
        size_t size = with_outcome ? drover__attempt_outcome__get_packed_size(attempt->outcome) : 0;
        if (with_outcome && ((attempt->outcome->n_blobs > 0 && bytes >= FULL_REPORT_BYTES) ||
                             (packed_bytes > 0 && packed_bytes + size > AGENT_MAX_RESULT_BYTES))) {
            with_outcome = false;
            left = true;
        }
        /* An outcome ends the attempt, so it must not overtake a checkpoint that was lost on the way. */
        if (attempt->checkpoint && (with_outcome || !attempt->checkpoint_sent)) {
            Drover__CheckpointReport *entry = CODEC_NEW(memory, CheckpointReport, checkpoint_report);
            if (!entry)
                break;
            entry->attempt = attempt->number;
            entry->seal = attempt->assignment->seal;
            entry->checkpoint = attempt->checkpoint;
            report->checkpoints[report->n_checkpoints++] = entry;
            attempt->checkpoint_sent = true;
        }
        if (with_outcome) {
            report->outcomes[report->n_outcomes++] = attempt->outcome;
            attempt->outcome_sent_in = number;
            packed_bytes += size;
            for (size_t j = 0; j < attempt->outcome->n_blobs; j++)
                bytes += attempt->outcome->blobs[j].len;
        }
    }
    return left;
}

drover_status holding_end(holding *attempt, const Drover__AttemptOutcome *outcome, drover_error *err) {
    attempt->outcome = codec_clone(&outcome->base, &attempt->memory, err);
    if (!attempt->outcome)
        return error_status(err);
    attempt->outcome->attempt = attempt->number;
    attempt->outcome->seal = attempt->assignment->seal;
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
