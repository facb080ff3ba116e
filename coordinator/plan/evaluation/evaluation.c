/* A job for each shard of each scoring, in each of its precisions. */
#include "common/file.h"
#include "coordinator/plan/evaluation/shards.h"
#include "coordinator/plan/planner.h"
#include "proto/conventions.h"
#include "proto/names.h"

#define MAX_REQUESTS (1U << 28)

/* A scoring's shards: shard i asks numbers[starts[i]] up to numbers[starts[i + 1]]. */
typedef struct {
    row_shards rows;
    uint32_t *numbers;
    size_t *starts;
} request_shards;

/* For a scoring that a stage waits for, whose planner checks its target. The later stages may be cut off. */
#define ANY_STAGES SIZE_MAX

static drover_status check_spec(const planner *p, size_t stage_count, drover_error *err) {
    const Drover__TasksSpec *spec = p->variant->evaluation;
    for (size_t i = 0; i < spec->n_targets; i++) {
        const Drover__TaskTarget *target = spec->targets[i];
        if (!path_stays_inside(target->name) || !target->model || target->stage > stage_count)
            return error_input(err, "target '%s' is malformed", target->name);
    }
    for (size_t i = 0; i < spec->n_tasks; i++) {
        const Drover__Task *task = spec->tasks[i];
        bool of_stage = task->section == DROVER__TASK_SECTION__TASK_SECTION_STAGE;
        if (!path_stays_inside(task->name) || !task->rows || (of_stage && task->stage >= stage_count))
            return error_input(err, "task '%s' is malformed", task->name);
    }
    for (size_t i = 0; i < spec->n_groups; i++)
        for (size_t j = 0; j < spec->groups[i]->n_tasks; j++)
            if (spec->groups[i]->tasks[j] >= spec->n_tasks)
                return error_input(err, "group '%s' is malformed", spec->groups[i]->name);
    for (size_t i = 0; i < spec->n_scorings; i++) {
        const Drover__Scoring *s = spec->scorings[i];
        bool sound = s->target < spec->n_targets && s->task < spec->n_tasks && s->requests &&
                     s->requests->examples && s->n_memory_bytes == s->n_precisions &&
                     (!s->n_team_bytes || s->n_team_bytes == s->n_precisions) &&
                     s->n_costs == spec->tasks[s->task]->row_count &&
                     (!s->n_request_counts || s->n_request_counts == s->n_costs) &&
                     (!s->n_row_groups || s->n_row_groups == s->n_costs);
        if (!sound)
            return error_input(err, "scoring %zu is malformed", i + 1);
    }
    return DROVER_OK;
}

static drover_status divide(planner *p, const Drover__Scoring *s, request_shards *out, drover_error *err) {
    TRY(row_shards_make(s->n_row_groups ? s->row_groups : NULL, s->costs, s->n_costs, s->shard_rows,
                        p->memory, &out->rows, err));
    size_t *first = ARENA_NEW(p->memory, size_t, s->n_costs + 1); /* Each row's first request. */
    if (!first)
        return error_memory(err);
    for (size_t row = 0; row < s->n_costs; row++)
        first[row + 1] = first[row] + (s->n_request_counts ? s->request_counts[row] : 1);
    if (first[s->n_costs] > MAX_REQUESTS)
        return error_input(err, "a task has more than %u requests", MAX_REQUESTS);
    out->numbers = ARENA_NEW(p->memory, uint32_t, first[s->n_costs]);
    out->starts = ARENA_NEW(p->memory, size_t, out->rows.count + 1);
    TRY(arena_status(p->memory, err));
    for (size_t shard = 0, count = 0; shard < out->rows.count; out->starts[++shard] = count) {
        for (size_t i = out->rows.starts[shard]; i < out->rows.starts[shard + 1]; i++)
            for (size_t number = first[out->rows.rows[i]]; number < first[out->rows.rows[i] + 1]; number++)
                out->numbers[count++] = (uint32_t)number;
    }
    return DROVER_OK;
}

static Drover__Job *new_job(planner *p, const Drover__Scoring *s, const uint32_t place[REQUESTS_PLACES]) {
    const char *target = p->variant->evaluation->targets[s->target]->name;
    const Drover__Task *task = p->variant->evaluation->tasks[s->task];
    uint32_t number = place[REQUESTS_SHARD] + 1;
    if (task->section == DROVER__TASK_SECTION__TASK_SECTION_PRACTICE)
        return planner_new_job(p, "sample %s for %s #%u", target, task->name, number);
    if (task->section == DROVER__TASK_SECTION__TASK_SECTION_STAGE) {
        bool replies = s->requests->kind == DROVER__REQUEST_KIND__REQUEST_KIND_REPLY;
        return planner_new_job(p, "%s of %s on %s #%u", replies ? "replies" : "loss", target, task->name,
                               number);
    }
    return planner_new_job(
        p, "%s %s %s %s #%u",
        task->section == DROVER__TASK_SECTION__TASK_SECTION_EVALUATION ? "evaluate" : "validate", target,
        task->name, names_precision(s->precisions[place[REQUESTS_PRECISION]]), number);
}

static drover_status add_shard(planner *p, const request_shards *shards,
                               const uint32_t place[REQUESTS_PLACES], uint32_t *added, drover_error *err) {
    const Drover__TasksSpec *spec = p->variant->evaluation;
    const Drover__Scoring *s = spec->scorings[place[REQUESTS_SCORING]];
    const Drover__TaskTarget *target = spec->targets[s->target];
    Drover__Job *job = new_job(p, s, place);
    Drover__RequestJob *shard = CODEC_NEW(p->memory, RequestJob, request_job);
    Drover__Model *model = CODEC_NEW(p->memory, Model, model);
    if (!job || !shard || !model)
        return error_memory(err);
    model->folder = target->model;
    model->precision = s->precisions[place[REQUESTS_PRECISION]];
    model->backend = spec->backend;

    size_t index = place[REQUESTS_SHARD];
    shard->model = model;
    shard->adapter =
        s->is_reference ? p->variant->stages->stages[target->stage]->job->init_adapter : target->adapter;
    shard->requests = s->requests;
    shard->numbers = shards->numbers + shards->starts[index];
    shard->n_numbers = shards->starts[index + 1] - shards->starts[index];
    shard->rows = (uint32_t)(shards->rows.starts[index + 1] - shards->rows.starts[index]);

    job->kind_case = DROVER__JOB__KIND_REQUESTS;
    job->requests = shard;
    planner_need_memory(p, job, s->memory_bytes[place[REQUESTS_PRECISION]],
                        s->n_team_bytes ? s->team_bytes[place[REQUESTS_PRECISION]] : NULL);
    job->needs->labels = s->worker_labels;
    job->needs->n_labels = s->n_worker_labels;
    job->cacheable = true;
    job->may_duplicate = true;
    if (target->stage) {
        job->parents = &p->stage_jobs[target->stage - 1];
        job->n_parents = 1;
    }
    planner_prefer_model(p, job, target->model);
    return planner_add(p, job, place, REQUESTS_PLACES, added, err);
}

/* A stage waits for these, so its planner has added them. */
static bool is_for_training(const Drover__TasksSpec *spec, const Drover__Scoring *s) {
    return s->is_reference || spec->tasks[s->task]->section == DROVER__TASK_SECTION__TASK_SECTION_PRACTICE;
}

/* A precision's jobs stand together, so that a worker loads each model once. */
static drover_status add_target(planner *p, uint32_t target, const request_shards *shards,
                                drover_error *err) {
    const Drover__TasksSpec *spec = p->variant->evaluation;
    bool more = true;
    for (uint32_t precision = 0; more; precision++) {
        more = false;
        for (uint32_t i = 0; i < spec->n_scorings; i++) {
            if (spec->scorings[i]->target != target || is_for_training(spec, spec->scorings[i]) ||
                precision >= spec->scorings[i]->n_precisions)
                continue;
            more = true;
            for (uint32_t shard = 0; shard < shards[i].rows.count; shard++)
                TRY(add_shard(p, &shards[i], (uint32_t[]){i, precision, shard}, NULL, err));
        }
    }
    return DROVER_OK;
}

drover_status plan_scoring(planner *p, uint32_t scoring, buffer *jobs, drover_error *err) {
    TRY(check_spec(p, ANY_STAGES, err));
    request_shards shards;
    TRY(divide(p, p->variant->evaluation->scorings[scoring], &shards, err));
    for (uint32_t shard = 0, added; shard < shards.rows.count; shard++) {
        TRY(add_shard(p, &shards, (uint32_t[]){scoring, 0, shard}, &added, err));
        buffer_append(jobs, &added, sizeof added);
    }
    return buffer_status(jobs, err);
}

drover_status plan_reference_scoring(planner *p, uint32_t stage, buffer *jobs, drover_error *err) {
    const Drover__TasksSpec *spec = p->variant->evaluation;
    TRY(spec ? check_spec(p, ANY_STAGES, err) : DROVER_OK);
    for (uint32_t i = 0; spec && i < spec->n_scorings; i++) {
        const Drover__Scoring *s = spec->scorings[i];
        if (!s->is_reference || spec->targets[s->target]->stage != stage || !s->n_precisions)
            continue;
        TRY(plan_scoring(p, i, jobs, err));
    }
    return DROVER_OK;
}

drover_status plan_evaluation(planner *p, drover_error *err) {
    const Drover__TasksSpec *spec = p->variant->evaluation;
    TRY(check_spec(p, p->stage_count, err));
    request_shards *shards = ARENA_NEW(p->memory, request_shards, spec->n_scorings);
    if (!shards)
        return error_memory(err);
    for (size_t i = 0; i < spec->n_scorings; i++)
        TRY(divide(p, spec->scorings[i], &shards[i], err));
    for (uint32_t target = 0; target < spec->n_targets; target++)
        TRY(add_target(p, target, shards, err));
    return DROVER_OK;
}
