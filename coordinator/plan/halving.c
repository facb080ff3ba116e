/* Successive halving, as rounds of a plan. Each round is planned from all the results of the one before, so
 * who goes on depends on no timing, and planning again gives the same jobs in the same order.
 *
 * In a round before the last, a variant is cut short: its stages end with the one that is halved, which
 * pauses at the rung. In the last it is whole, so its jobs are those of a plain run, with the same keys. */
#include <stdlib.h>

#include "coordinator/plan/planner.h"
#include "proto/search.h"

typedef struct {
    uint32_t variant;
    uint32_t job;               /* Its latest of the halved stage. */
    const Drover__Pause *pause; /* Where that stopped; NULL before the first rung. */
} entrant;

static drover_status check_search(const Drover__Submission *submission, drover_error *err) {
    const Drover__SearchSpec *search = submission->search;
    bool sound = search->factor >= 2 &&
                 search->rungs <= search_most_rungs(submission->n_variants, search->factor) &&
                 search->n_eval_examples == submission->n_variants;
    for (size_t i = 0; sound && i < submission->n_variants; i++) {
        const Drover__StagesSpec *stages = submission->variants[i]->stages;
        sound = stages && search->stage < stages->n_stages && stages->stages[search->stage]->job;
    }
    return sound ? DROVER_OK : error_input(err, "the search is malformed");
}

/* NULL if memory runs out. */
static const Drover__Variant *cut_short(const Drover__Submission *submission, uint32_t index, uint32_t rung,
                                        arena *memory) {
    const Drover__SearchSpec *search = submission->search;
    Drover__Variant *variant = search_cut_variant(submission->variants[index], search->stage, memory);
    if (!variant)
        return NULL;
    Drover__StageSpec **stage = &variant->stages->stages[search->stage];
    Drover__StageJob *job = arena_copy(memory, (*stage)->job, sizeof *job);
    if (!job || !(*stage = arena_copy(memory, *stage, sizeof **stage)))
        return NULL;
    job->pause_divisor = search_divisor(search, rung);
    job->eval_examples = search->eval_examples[index];
    (*stage)->job = job;
    variant->evaluation = submission->variants[index]->evaluation; /* A stage may wait for a part of it. */
    return variant;
}

static drover_status add_entrant(const planner *shared, const Drover__Submission *submission, uint32_t rung,
                                 entrant *e, drover_error *err) {
    const Drover__SearchSpec *search = submission->search;
    planner p = *shared;
    p.variant = rung < search->rungs ? cut_short(submission, e->variant, rung, p.memory)
                                     : submission->variants[e->variant];
    if (!p.variant)
        return error_memory(err);
    TRY(plan_variant(&p, e->variant, rung < search->rungs, err));
    e->job = p.stage_jobs[search->stage];
    Drover__Job *job = planner_job(&p, e->job);
    if (rung < search->rungs && job->n_roles == 1)
        job->name = arena_printf(p.memory, "%s to rung %u", job->name, rung + 1);
    if (e->pause)
        planner_start_from(&p, e->job, e->pause->checkpoint);
    return arena_status(p.memory, err);
}

static int compare_variants(const void *left, const void *right) {
    const entrant *a = left, *b = right;
    return (a->variant > b->variant) - (a->variant < b->variant);
}

/* One that has diverged comes last. Ties go to the earlier variant. */
static int compare_losses(const void *left, const void *right) {
    const entrant *a = left, *b = right;
    double first = search_loss(a->pause), second = search_loss(b->pause);
    return first != second ? (first > second) - (first < second) : compare_variants(a, b);
}

drover_status plan_halving(const planner *shared, const plan_input *input, drover_error *err) {
    const Drover__Submission *submission = input->submission;
    const Drover__SearchSpec *search = submission->search;
    TRY(check_search(submission, err));
    entrant *entrants = ARENA_NEW(shared->memory, entrant, submission->n_variants);
    if (!entrants)
        return error_memory(err);
    for (uint32_t i = 0; i < submission->n_variants; i++)
        entrants[i].variant = i;
    for (uint32_t rung = 0;; rung++) {
        size_t count = search_entrants(search, submission->n_variants, rung);
        qsort(entrants, count, sizeof *entrants, compare_variants);
        for (size_t i = 0; i < count; i++)
            TRY(add_entrant(shared, submission, rung, &entrants[i], err));
        if (rung == search->rungs || planner_end_round(shared) > input->result_count)
            return DROVER_OK;
        for (size_t i = 0; i < count; i++)
            if (!(entrants[i].pause = input->results[entrants[i].job]->pause))
                return error_input(
                    err, "'%s' did not pause at its rung: its worker is older than this coordinator",
                    planner_job(shared, entrants[i].job)->name);
        qsort(entrants, count, sizeof *entrants, compare_losses);
    }
}
