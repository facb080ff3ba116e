/* Runs that release 0.1 stored, translated as they are read: their submissions into tasks, their jobs' roles
 * into the places of today's, and their results into answers. proto/released.h translates the jobs. */
#ifndef DROVER_COORDINATOR_AGGREGATE_EVALUATION_RELEASED_H
#define DROVER_COORDINATOR_AGGREGATE_EVALUATION_RELEASED_H

#include "coordinator/aggregate/aggregator.h"

/* A variant's evaluation, in a->memory. */
typedef struct {
    const Drover__TasksSpec *spec;
    Drover__TaskRows **rows;   /* One a task; NULL for one whose blob has not been read. */
    const aggregate_use *uses; /* In order of place. */
    size_t use_count;
} evaluation_input;

/* For a variant without a TasksSpec. */
drover_status released_translate(aggregator *a, evaluation_input *out, drover_error *err);

/* What the file "scores" of a job of the old kinds says, as the answers to `asked`; or NULL. */
const Drover__Answers *released_answers(aggregator *a, const aggregate_job *job,
                                        const Drover__RequestJob *asked, const Drover__TaskRows *rows,
                                        drover_error *err);

#endif
