#include "coordinator/plan/stage/preference.h"

#include "proto/conventions.h"

/* The stage's job reads it, and no aggregator: it is planned outside the variant, and so has no role. */
static drover_status add_shard(planner *p, const Drover__Job *stage, const char *name, uint32_t part,
                               buffer *parents, drover_error *err) {
    const Drover__Preference *preference = stage->stage->preference;
    Drover__Job *job = planner_new_job(p, "reference of %s #%u", name, part + 1);
    Drover__RequestJob *shard = CODEC_NEW(p->memory, RequestJob, request_job);
    Drover__Requests *requests = CODEC_NEW(p->memory, Requests, requests);
    TRY(arena_status(p->memory, err));
    requests->examples = preference->pairs_from_parent ? NULL : stage->stage->examples;
    shard->model = stage->stage->model;
    shard->adapter = stage->stage->init_adapter;
    shard->requests = requests;
    shard->part = part;
    shard->parts = preference->reference_shards;

    job->kind_case = DROVER__JOB__KIND_REQUESTS;
    job->requests = shard;
    planner_need_memory(p, job, preference->shard_memory_bytes, preference->shard_team_bytes);
    job->needs->labels = stage->needs->labels;
    job->needs->n_labels = stage->needs->n_labels;
    job->cacheable = job->may_duplicate = true;
    job->parents = stage->parents;
    job->n_parents = stage->n_parents;
    job->affinity = stage->affinity;
    planner outside = *p;
    outside.variant = NULL;
    uint32_t *number = BUFFER_PUSH(parents, uint32_t);
    return number ? planner_add(&outside, job, NULL, 0, number, err) : error_memory(err);
}

static drover_status add_parents(planner *p, uint32_t index, Drover__Job *job, buffer *parents,
                                 drover_error *err) {
    Drover__Preference *preference = job->stage->preference;
    buffer_append(parents, job->parents, job->n_parents * sizeof *job->parents);
    for (uint32_t part = 0; part < preference->reference_shards; part++)
        TRY(add_shard(p, job, p->variant->stages->stages[index]->name, part, parents, err));
    size_t needed = BUFFER_COUNT(parents, uint32_t);
    TRY(plan_reference_scoring(p, index, parents, err));
    if (job->stage->eval_examples) {
        preference->eval_reference_shards = (uint32_t)(BUFFER_COUNT(parents, uint32_t) - needed);
        needed += preference->eval_reference_shards;
    }
    TRY(buffer_status(parents, err));
    job->parents = arena_copy(p->memory, parents->data, needed * sizeof *job->parents);
    job->n_parents = needed;
    return arena_status(p->memory, err);
}

drover_status plan_preference(planner *p, uint32_t index, Drover__Job *job, drover_error *err) {
    const Drover__Preference *given = job->stage->preference;
    if (!given || !given->reference_shards || given->reference_shards > PREFERENCE_MAX_SHARDS)
        return error_input(err, "stage %u is malformed", index + 1);
    if (!(job->stage = arena_copy(p->memory, job->stage, sizeof *job->stage)) ||
        !(job->stage->preference = arena_copy(p->memory, given, sizeof *given)))
        return error_memory(err);
    buffer parents = {0};
    drover_status status = add_parents(p, index, job, &parents, err);
    buffer_free(&parents);
    return status;
}
