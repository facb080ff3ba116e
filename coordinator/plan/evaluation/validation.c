/* A job for each shard of each split, for each target and precision. */
#include "common/file.h"
#include "common/text.h"
#include "coordinator/plan/evaluation/shards.h"
#include "coordinator/plan/planner.h"
#include "proto/conventions.h"
#include "proto/names.h"

static drover_status check_split(const Drover__ValidationSplit *split, drover_error *err) {
    bool sound = text_is_name(split->name) && split->texts && split->n_groups == split->n_labels &&
                 split->n_genres == (split->n_genre_names ? split->n_labels : 0);
    for (size_t i = 0; sound && i < split->n_labels; i++) {
        sound = split->labels[i] >= -1 && split->labels[i] <= 2 &&
                (split->n_genres == 0 || split->genres[i] < split->n_genre_names);
    }
    return sound ? DROVER_OK : error_input(err, "the index of split '%s' is malformed", split->name);
}

static drover_status check_target(const planner *p, const Drover__ValidationTarget *target,
                                  drover_error *err) {
    const Drover__ValidationSpec *spec = p->variant->validation;
    bool sound = path_stays_inside(target->name) && target->model && target->scorer &&
                 target->stage <= p->stage_count && target->n_inputs == spec->n_splits &&
                 target->n_memory_bytes == spec->n_precisions;
    for (size_t i = 0; sound && i < spec->n_splits; i++)
        sound = target->inputs[i]->examples && target->inputs[i]->n_costs == spec->splits[i]->n_labels;
    return sound ? DROVER_OK : error_input(err, "validation target '%s' is malformed", target->name);
}

static drover_status add_shard(planner *p, const validation_shards *shards,
                               const uint32_t place[VALIDATION_PLACES], drover_error *err) {
    const Drover__ValidationSpec *spec = p->variant->validation;
    const Drover__ValidationTarget *target = spec->targets[place[VALIDATION_TARGET]];
    Drover__Precision precision = spec->precisions[place[VALIDATION_PRECISION]];
    Drover__Job *job =
        planner_new_job(p, "validate %s %s %s #%u", target->name, spec->splits[place[VALIDATION_SPLIT]]->name,
                        names_precision(precision), place[VALIDATION_SHARD] + 1);
    Drover__ValidationJob *shard = CODEC_NEW(p->memory, ValidationJob, validation_job);
    Drover__Model *model = CODEC_NEW(p->memory, Model, model);
    if (!job || !shard || !model)
        return error_memory(err);
    model->folder = target->model;
    model->precision = precision;
    model->backend = spec->backend;

    shard->model = model;
    shard->scorer = target->scorer;
    shard->examples = target->inputs[place[VALIDATION_SPLIT]]->examples;
    shard->rows = shards->rows + shards->starts[place[VALIDATION_SHARD]];
    shard->n_rows = shards->starts[place[VALIDATION_SHARD] + 1] - shards->starts[place[VALIDATION_SHARD]];

    job->kind_case = DROVER__JOB__KIND_VALIDATION;
    job->validation = shard;
    job->needs->memory_bytes = target->memory_bytes[place[VALIDATION_PRECISION]];
    job->cacheable = true;
    job->may_duplicate = true;
    if (target->stage) {
        job->parents = &p->stage_jobs[target->stage - 1];
        job->n_parents = 1;
    }
    planner_prefer_model(p, job, target->model);
    return planner_add(p, job, place, VALIDATION_PLACES, NULL, err);
}

/* A precision's jobs stand together, so that a worker loads each model once. */
static drover_status add_target(planner *p, uint32_t target, drover_error *err) {
    const Drover__ValidationSpec *spec = p->variant->validation;
    validation_shards *shards = ARENA_NEW(p->memory, validation_shards, spec->n_splits);
    if (!shards)
        return error_memory(err);
    for (uint32_t split = 0; split < spec->n_splits; split++) {
        const Drover__ValidationInput *input = spec->targets[target]->inputs[split];
        TRY(validation_shards_make(spec->splits[split]->groups, input->costs, input->n_costs,
                                   spec->shard_rows, p->memory, &shards[split], err));
    }
    for (uint32_t precision = 0; precision < spec->n_precisions; precision++) {
        for (uint32_t split = 0; split < spec->n_splits; split++)
            for (uint32_t shard = 0; shard < shards[split].count; shard++)
                TRY(add_shard(p, &shards[split], (uint32_t[]){target, split, precision, shard}, err));
    }
    return DROVER_OK;
}

drover_status plan_validation(planner *p, drover_error *err) {
    const Drover__ValidationSpec *spec = p->variant->validation;
    for (size_t i = 0; i < spec->n_splits; i++)
        TRY(check_split(spec->splits[i], err));
    for (uint32_t i = 0; i < spec->n_targets; i++) {
        TRY(check_target(p, spec->targets[i], err));
        TRY(add_target(p, i, err));
    }
    return DROVER_OK;
}
