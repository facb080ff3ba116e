/* A chain of training jobs, and for each link of it, shards of every stage's eval_dataset. No stage waits for
 * an evaluation, so other workers score one stage while the next trains. */
#include "common/text.h"
#include "coordinator/plan/planner.h"
#include "proto/conventions.h"

static bool is_whole(const Drover__Model *model, const Drover__Blob *examples) {
    return model && model->folder && examples;
}

static bool is_sound_evaluation(const Drover__EvaluationSpec *spec) {
    const Drover__EvaluationJob *loss = spec->loss, *replies = spec->replies;
    if (!loss || !loss->rows || !is_whole(loss->model, loss->examples))
        return false;
    if (!replies)
        return !spec->samples && !spec->exact_match;
    return replies->rows && replies->rows >= spec->samples && is_whole(replies->model, replies->examples) &&
           spec->texts;
}

static drover_status add_stage(planner *p, uint32_t index, drover_error *err) {
    const Drover__StageSpec *spec = p->variant->stages->stages[index];
    if (!text_is_name(spec->name) || !spec->job || !is_whole(spec->job->model, spec->job->examples) ||
        (spec->evaluation && !is_sound_evaluation(spec->evaluation)))
        return error_input(err, "stage %u is malformed", index + 1);
    Drover__Job *job = planner_new_job(p, "train %s", spec->name);
    if (!job)
        return error_memory(err);
    job->kind_case = DROVER__JOB__KIND_STAGE;
    job->stage = spec->job;
    job->needs->memory_bytes = spec->memory_bytes;
    job->cacheable = true;
    job->max_helpers = spec->max_helpers;
    if (index > 0) {
        job->parents = &p->stage_jobs[index - 1];
        job->n_parents = 1;
    }
    planner_prefer_model(p, job, spec->job->model->folder);
    return planner_add(p, job, &index, 1, &p->stage_jobs[index], err);
}

static drover_status add_shard(planner *p, const uint32_t place[EVALUATION_PLACES],
                               const Drover__EvaluationJob *rows, drover_error *err) {
    Drover__StageSpec *const *stages = p->variant->stages->stages;
    uint32_t after = place[EVALUATION_AFTER];
    const Drover__StageSpec *owner = stages[place[EVALUATION_DATASET]];
    Drover__Job *job =
        planner_new_job(p, "%s of %s on %s #%u", place[EVALUATION_REPLIES] ? "replies" : "loss",
                        after ? stages[after - 1]->name : "base", owner->name, place[EVALUATION_SHARD] + 1);
    if (!job)
        return error_memory(err);
    job->kind_case = DROVER__JOB__KIND_EVALUATION;
    job->evaluation = arena_copy(p->memory, rows, sizeof *rows);
    job->needs->memory_bytes = owner->evaluation->memory_bytes;
    job->cacheable = true;
    job->may_duplicate = true;
    if (after) {
        job->parents = &p->stage_jobs[after - 1];
        job->n_parents = 1;
    }
    planner_prefer_model(p, job, rows->model->folder);
    return planner_add(p, job, place, EVALUATION_PLACES, NULL, err);
}

static drover_status add_shards(planner *p, uint32_t after, uint32_t dataset, bool replies,
                                drover_error *err) {
    const Drover__EvaluationSpec *spec = p->variant->stages->stages[dataset]->evaluation;
    const Drover__EvaluationJob *whole = replies ? spec->replies : spec->loss;
    uint32_t most = replies ? EVALUATION_REPLY_ROWS : EVALUATION_LOSS_ROWS;
    uint32_t place[EVALUATION_PLACES] = {
        [EVALUATION_AFTER] = after, [EVALUATION_DATASET] = dataset, [EVALUATION_REPLIES] = replies};
    Drover__EvaluationJob shard = *whole;
    for (shard.first_row = 0; shard.first_row < whole->rows; shard.first_row += shard.rows) {
        uint32_t left = whole->rows - shard.first_row;
        shard.rows = left < most ? left : most;
        TRY(add_shard(p, place, &shard, err));
        place[EVALUATION_SHARD]++;
    }
    return DROVER_OK;
}

static drover_status add_evaluations(planner *p, uint32_t after, drover_error *err) {
    for (uint32_t dataset = 0; dataset < p->stage_count; dataset++) {
        const Drover__EvaluationSpec *spec = p->variant->stages->stages[dataset]->evaluation;
        if (!spec)
            continue;
        TRY(add_shards(p, after, dataset, false, err));
        if (spec->replies && (spec->exact_match || after == dataset || after == dataset + 1))
            TRY(add_shards(p, after, dataset, true, err));
    }
    return DROVER_OK;
}

/* Training comes first in the plan, since the chain is what the run's length hangs on. */
drover_status plan_stages(planner *p, drover_error *err) {
    const Drover__StagesSpec *spec = p->variant->stages;
    p->stage_jobs = ARENA_NEW(p->memory, uint32_t, spec->n_stages);
    if (!p->stage_jobs)
        return error_memory(err);
    p->stage_count = spec->n_stages;
    for (uint32_t i = 0; i < spec->n_stages; i++)
        TRY(add_stage(p, i, err));
    for (uint32_t after = spec->score_base ? 0 : 1; after <= spec->n_stages; after++)
        TRY(add_evaluations(p, after, err));
    return DROVER_OK;
}
