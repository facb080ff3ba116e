/* The evaluation jobs that release 0.1 stored, as the requests that they stand for. A stored job keeps its
 * bytes and its key, and is translated by whoever reads it. */
#ifndef DROVER_PROTO_RELEASED_H
#define DROVER_PROTO_RELEASED_H

#include "common/arena.h"
#include "proto/schemas/job.pb-c.h"

/* The job's own RequestJob, or one made in `memory` that points into the job. NULL if it is of another kind,
 * or if memory runs out. */
const Drover__RequestJob *released_request_job(const Drover__Job *job, arena *memory);

/* The numerics version under which a stored job runs. No worker of version 1 can join any more, so what the
 * release left unfinished goes on under version 2, and its results are not cached. */
static inline uint32_t released_numerics(uint32_t stored) {
    return stored == 1 ? 2 : stored;
}

/* These leave `examples` unset. */
Drover__Requests *released_validation_requests(const Drover__ValidationScorer *scorer, bool of_stage,
                                               arena *memory);
Drover__Requests *released_evaluation_requests(const Drover__EvaluationJob *job, arena *memory);

#endif
