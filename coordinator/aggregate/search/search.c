#include "coordinator/aggregate/search/search.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "coordinator/aggregate/figures.h"
#include "proto/search.h"

#define BEST_CONFIG "best.yaml"

/* ---- One variant ---- */

static bool is_halved(const Drover__Job *job, const uint32_t *place, size_t place_count,
                      const Drover__SearchSpec *search) {
    return job->kind_case == DROVER__JOB__KIND_STAGE && place_count == 1 && place[0] == search->stage;
}

static uint32_t rung_of(const Drover__Job *job, const Drover__SearchSpec *search) {
    uint32_t rung = 0;
    while (rung < search->rungs && search_divisor(search, rung) != job->stage->pause_divisor)
        rung++;
    return rung;
}

uint32_t search_furthest_rung(const aggregate_input *input) {
    const Drover__SearchSpec *search = input->submission->search;
    for (size_t i = input->job_count; i-- > 0;) {
        const Drover__Job *job = input->jobs[i].job;
        if (job->n_roles && is_halved(job, job->roles[0]->place, job->roles[0]->n_place, search))
            return rung_of(job, search);
    }
    return 0;
}

static const Drover__Pause *pause_of(const aggregate_job *job) {
    return job && job->result ? job->result->pause : NULL;
}

/* NULL if memory runs out. */
static const aggregate_job *as_unfinished(const aggregate_job *job, const Drover__Pause *pause,
                                          arena *memory) {
    aggregate_job *shown = arena_copy(memory, job, sizeof *job);
    Drover__Checkpoint *reached = CODEC_NEW(memory, Checkpoint, checkpoint);
    if (!shown || !reached)
        return NULL;
    reached->step = pause->step;
    reached->lines = job->result->lines;
    reached->n_lines = job->result->n_lines;
    shown->result = NULL;
    shown->checkpoint = reached;
    return shown;
}

drover_status search_narrow(aggregator *a, const Drover__SearchSpec *search, uint32_t furthest,
                            drover_error *err) {
    aggregate_use *kept = ARENA_NEW(a->memory, aggregate_use, a->use_count), *halved = NULL;
    const aggregate_job *legs[SEARCH_MAX_RUNGS + 1] = {0};
    size_t count = 0;
    uint32_t last = 0;
    for (const aggregate_use *use = a->uses; kept && use < a->uses + a->use_count; use++) {
        bool is_leg = is_halved(use->job->job, use->place, use->place_count, search);
        if (!is_leg || !halved)
            kept[count++] = *use;
        if (is_leg) {
            uint32_t rung = rung_of(use->job->job, search);
            halved = halved ? halved : &kept[count - 1];
            legs[rung] = use->job;
            last = rung > last ? rung : last;
        }
    }
    if (!halved)
        return kept ? error_input(err, "a variant has no job for the stage that is halved")
                    : error_memory(err);
    json_t *rungs = json_array();
    for (uint32_t i = 0; pause_of(legs[i]) && i < search->rungs; i++)
        figures_append(&rungs, json_pack("{so so}", "step", figures_count(pause_of(legs[i])->step),
                                         "eval_loss", json_from_double(pause_of(legs[i])->loss)));
    const Drover__Pause *pause = pause_of(legs[last]);
    bool stopped = pause && last < furthest;
    halved->job = pause ? as_unfinished(legs[last], pause, a->memory) : legs[last];
    a->uses = kept;
    a->use_count = count;
    if (last < search->rungs)
        a->variant = search_cut_variant(a->variant, search->stage, a->memory);
    if (json_object_update_new(a->summary, json_pack("{so so}", "rungs", rungs, "stopped_at_step",
                                                     stopped ? figures_count(pause->step) : json_null())) !=
            0 ||
        a->memory->failed)
        return error_memory(err);
    if (stopped && isfinite(pause->loss))
        aggregator_find(a, "Halving stopped this variant at step %llu, with a held-out loss of %.4f.",
                        (unsigned long long)pause->step, pause->loss);
    else if (stopped)
        aggregator_warn(a, "training diverged after step %llu, so halving stopped this variant",
                        (unsigned long long)pause->step);
    return DROVER_OK;
}

/* ---- The whole search ---- */

static size_t find_variant(const Drover__Submission *submission, const json_t *entry) {
    size_t i = 0;
    while (i + 1 < submission->n_variants &&
           strcmp(submission->variants[i]->name, figures_text(entry, "variant")) != 0)
        i++;
    return i;
}

/* Infinite where it diverged, and NaN before it is known. */
static double loss_at(const json_t *entry, size_t rung) {
    const json_t *reached = json_array_get(json_object_get(entry, "rungs"), rung);
    return reached ? json_get_double(reached, "eval_loss", INFINITY) : NAN;
}

typedef struct {
    json_t *entry;
    size_t place;
} standing;

/* Those that were not stopped keep the ranking's order. The others follow, by how far and how well they got.
 */
static int compare_standings(const void *left, const void *right) {
    const standing *both[] = {left, right};
    double keys[2][3];
    for (size_t i = 0; i < 2; i++) {
        bool stopped = json_is_integer(json_object_get(both[i]->entry, "stopped_at_step"));
        size_t rungs = json_array_size(json_object_get(both[i]->entry, "rungs"));
        keys[i][0] = stopped ? -(double)rungs : -INFINITY;
        keys[i][1] = stopped ? loss_at(both[i]->entry, rungs - 1) : 0;
        keys[i][2] = (double)both[i]->place;
    }
    for (size_t k = 0; k < 3; k++)
        if (keys[0][k] != keys[1][k])
            return keys[0][k] < keys[1][k] ? -1 : 1;
    return 0;
}

static json_t *reorder(const json_t *entries, arena *memory) {
    size_t count = json_array_size(entries);
    standing *all = ARENA_NEW(memory, standing, count);
    for (size_t i = 0; all && i < count; i++)
        all[i] = (standing){json_array_get(entries, i), i};
    if (!all)
        return NULL;
    qsort(all, count, sizeof *all, compare_standings);
    json_t *sorted = json_array();
    bool ranked = json_is_integer(json_object_get(all[0].entry, "rank"));
    for (size_t i = 0; i < count; i++) {
        json_t *entry = json_incref(all[i].entry);
        if (ranked && json_is_integer(json_object_get(entry, "stopped_at_step")))
            figures_set(&entry, "rank", figures_count(i + 1));
        figures_append(&sorted, entry);
    }
    return sorted;
}

static json_t *halving_json(aggregator *top, const Drover__Submission *submission, const json_t *summaries) {
    const Drover__SearchSpec *search = submission->search;
    const char *name = submission->variants[0]->stages->stages[search->stage]->name;
    double spent = 0, full = 0;
    for (size_t i = 0; i < submission->n_variants; i++) {
        const json_t *stage =
            json_array_get(json_object_get(json_array_get(summaries, i), "stages"), search->stage);
        spent += json_get_double(stage, "steps", 0);
        full += json_get_double(stage, "planned_steps", 0);
    }
    if (full > 0)
        aggregator_find(
            top,
            "Halving spent %.0f steps of %s, %.0f%% of the %.0f that training all %zu variants would take.",
            spent, name, 100 * spent / full, full, submission->n_variants);
    return json_pack("{so si si so so}", "stage", json_from_text(name), "factor", search->factor, "rungs",
                     search->rungs, "steps", figures_count((uint64_t)spent), "full_steps",
                     figures_count((uint64_t)full));
}

/* Under halving only the first rung's loss is known of all. Otherwise equal figures share a place. */
static json_t *importance_json(aggregator *top, const json_t *entries, bool halved) {
    const char *key = figures_text(top->summary, "ranked_by");
    double *scores = ARENA_NEW(top->memory, double, json_array_size(entries));
    for (size_t i = 0; scores && i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        bool tied = i > 0 && figures_get(entry, key) == figures_get(json_array_get(entries, i - 1), key);
        scores[i] = halved ? loss_at(entry, 0) : tied ? scores[i - 1] : figures_get(entry, "rank");
    }
    json_t *keys = scores ? search_importance(entries, scores, top->memory) : NULL;
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const json_t *one = json_array_get(keys, i);
        if (figures_get(one, "p") < STATISTICS_ALPHA / (double)json_array_size(keys))
            aggregator_find(top, "%s mattered: it explains %.0f%% of the variants' order%s.",
                            figures_text(one, "key"), 100 * figures_get(one, "share"),
                            halved ? " at the first rung" : "");
    }
    return keys;
}

drover_status search_conclude(aggregator *top, const Drover__Submission *submission, const json_t *summaries,
                              drover_error *err) {
    const Drover__SearchSpec *search = submission->search;
    json_t *entries = json_object_get(top->summary, "variants");
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);
        const json_t *own = json_array_get(summaries, find_variant(submission, entry));
        if (json_object_update_new(entry, json_pack("{sO? sO*}", "stopped_at_step",
                                                    json_object_get(own, "stopped_at_step"), "rungs",
                                                    json_object_get(own, "rungs"))) != 0)
            return error_memory(err);
    }
    if (!search)
        return DROVER_OK;
    if (json_object_set_new(top->summary, "variants", entries = reorder(entries, top->memory)) != 0)
        return error_memory(err);
    const json_t *best = json_array_get(entries, 0);
    bool decided = json_is_integer(json_object_get(best, "rank"));
    json_t *halving = search->rungs ? halving_json(top, submission, summaries) : json_null();
    json_t *about = json_pack("{ss? so so}", "best_config", decided ? BEST_CONFIG : NULL, "halving", halving,
                              "importance", importance_json(top, entries, search->rungs > 0));
    if (json_object_set_new(top->summary, "search", about) != 0)
        return error_memory(err);
    return decided
               ? aggregator_add_blob(top, BEST_CONFIG,
                                     submission->variants[find_variant(submission, best)]->resolved_config,
                                     err)
               : DROVER_OK;
}
