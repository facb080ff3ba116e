#include "coordinator/plan/stage/practice.h"

#include "proto/replies/practice.h"

/* The replies' writer must be a model that is there before the stage. */
static bool is_sound(const planner *p, uint32_t index, const Drover__PracticeSpec *spec) {
    const Drover__TasksSpec *tasks = p->variant->evaluation;
    if (!spec || !spec->keep || !tasks || spec->scoring >= tasks->n_scorings)
        return false;
    const Drover__Scoring *s = tasks->scorings[spec->scoring];
    return s->target < tasks->n_targets && tasks->targets[s->target]->stage <= index &&
           s->n_precisions == 1 && spec->keep->replies > 0 && spec->keep->replies <= PRACTICE_MAX_REPLIES;
}

drover_status plan_practice(planner *p, uint32_t index, Drover__Job *job, drover_error *err) {
    const Drover__StageSpec *stage = p->variant->stages->stages[index];
    if (!is_sound(p, index, stage->practice) || !job->stage->practice)
        return error_input(err, "stage %u is malformed", index + 1);
    Drover__Job *keep = planner_new_job(p, "keep replies for %s", stage->name);
    uint32_t *parents = ARENA_NEW(p->memory, uint32_t, job->n_parents + 1);
    if (!keep || !parents)
        return error_memory(err);
    buffer shards = {0};
    drover_status status = plan_scoring(p, stage->practice->scoring, &shards, err);
    keep->parents = arena_copy(p->memory, shards.data, shards.size);
    keep->n_parents = BUFFER_COUNT(&shards, uint32_t);
    buffer_free(&shards);
    TRY(status);
    keep->kind_case = DROVER__JOB__KIND_KEEP;
    keep->keep = stage->practice->keep;
    keep->needs->labels = job->needs->labels;
    keep->needs->n_labels = job->needs->n_labels;
    keep->cacheable = true;

    for (size_t i = 0; i < job->n_parents; i++)
        parents[i] = job->parents[i];
    job->parents = parents;
    return planner_add(p, keep, &index, 1, &parents[job->n_parents++], err);
}
