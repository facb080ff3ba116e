/* A chain of training jobs. No stage waits for an evaluation, so other workers score one stage while the next
 * trains. */
#include "common/text.h"
#include "coordinator/plan/planner.h"
#include "coordinator/plan/stage/practice.h"
#include "coordinator/plan/stage/preference.h"

static drover_status add_stage(planner *p, uint32_t index, drover_error *err) {
    const Drover__StageSpec *spec = p->variant->stages->stages[index];
    if (!text_is_name(spec->name) || !spec->job || !spec->job->model || !spec->job->model->folder ||
        !spec->job->examples || spec->evaluation)
        return error_input(err, "stage %u is malformed", index + 1);
    Drover__Job *job = planner_new_job(p, "train %s", spec->name);
    if (!job)
        return error_memory(err);
    job->kind_case = DROVER__JOB__KIND_STAGE;
    job->stage = spec->job;
    planner_need_memory(p, job, spec->memory_bytes, spec->team_bytes);
    job->needs->labels = spec->worker_labels;
    job->needs->n_labels = spec->n_worker_labels;
    job->cacheable = true;
    job->max_helpers = spec->max_helpers;
    if (index > 0) {
        job->parents = &p->stage_jobs[index - 1];
        job->n_parents = 1;
    }
    planner_prefer_model(p, job, spec->job->model->folder);
    if (spec->practice || spec->job->practice)
        TRY(plan_practice(p, index, job, err));
    if (spec->job->task == DROVER__STAGE_TASK__STAGE_TASK_DPO)
        TRY(plan_preference(p, index, job, err));
    return planner_add(p, job, &index, 1, &p->stage_jobs[index], err);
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
    return DROVER_OK;
}
