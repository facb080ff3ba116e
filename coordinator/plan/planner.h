/* What the splitters share. Each adds the jobs for its section of one variant. A submission comes from a
 * peer, so a splitter checks every index and submessage that it uses. */
#ifndef DROVER_COORDINATOR_PLAN_PLANNER_H
#define DROVER_COORDINATOR_PLAN_PLANNER_H

#include "coordinator/plan/plan.h"

typedef struct {
    arena *memory;
    const Drover__Variant *variant;
    const Drover__WorkerInfo *const *workers;
    size_t worker_count;

    /* Set by plan_stages, for the splitters after it: the job that trains each of the variant's stages. */
    uint32_t *stage_jobs;
    size_t stage_count;

    struct plan_builder *builder;
} planner;

/* A job with empty needs and this name, which gains the variant's in a grid. NULL if memory runs out. */
Drover__Job *planner_new_job(planner *p, const char *format, ...) PRINTF_LIKE(2, 3);

/* For a job that runs a model, and so takes the variant's team if it has one. `team_bytes` may be NULL. */
void planner_need_memory(const planner *p, Drover__Job *job, uint64_t bytes, Drover__TeamBytes *team_bytes);

/* Makes the job prefer workers that hold this model. */
void planner_prefer_model(planner *p, Drover__Job *job, const Drover__Folder *model);

/* Adds the job with the role `place`, or gives that role to an equal job that is already there. All that the
 * job points to must last as long as the plan; `place` is copied. `index` may be NULL. Fails if any
 * allocation from p->memory has. */
drover_status planner_add(planner *p, Drover__Job *job, const uint32_t *place, size_t place_count,
                          uint32_t *index, drover_error *err);

/* For plans that are made in rounds. */
Drover__Job *planner_job(const planner *p, uint32_t index);
void planner_start_from(const planner *p, uint32_t index, const Drover__Checkpoint *checkpoint);
/* Makes the jobs so far provisional, and counts them. None of them changes after this. */
size_t planner_end_round(const planner *p);

/* Runs the splitters on p->variant, which is the submission's of this index. */
drover_status plan_variant(planner *p, uint32_t index, bool stages_only, drover_error *err);
/* Does so for each variant that is still in the running, round by round, as far as there are results. */
drover_status plan_halving(const planner *shared, const plan_input *input, drover_error *err);

/* Adds the shards of one of the variant's scorings, in its first precision, and appends their indexes, as
 * uint32_t, to `jobs`. The scoring must have a precision, and its target's stage must be planned. */
drover_status plan_scoring(planner *p, uint32_t scoring, buffer *jobs, drover_error *err);

/* The splitters, in the order in which they run. Each is called only if its section is there. */
drover_status plan_sweep(planner *p, drover_error *err);
drover_status plan_stages(planner *p, drover_error *err);
drover_status plan_evaluation(planner *p, drover_error *err);

/* Plans the reference's scoring of a stage's held-out pairs, if it has any, and appends its jobs' indexes. It
 * comes before that stage, and plan_evaluation leaves it out. */
drover_status plan_reference_scoring(planner *p, uint32_t stage, buffer *jobs, drover_error *err);

#endif
