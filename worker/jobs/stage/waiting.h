/* Gradients that came before their turn in the sum. STAGE_HELD_GRADIENTS of them stay in memory, and the rest
 * go to a file in the job's folder, so a slow helper costs the leader a bounded amount of memory. */
#ifndef DROVER_WORKER_JOBS_STAGE_WAITING_H
#define DROVER_WORKER_JOBS_STAGE_WAITING_H

#include "proto/stage.h"
#include "worker/jobs/job.h"

/* Set the first two, `fd` to -1, and the rest to zero. Its memory is the job's. */
typedef struct {
    job_context *job;
    size_t bytes; /* Of a gradient. */
    int fd;
    struct {
        float *values; /* Made on first use. */
        size_t after;  /* The micro-batch that it holds plus 1, or 0. */
    } slots[STAGE_HELD_GRADIENTS];
} stage_waiting;

drover_status stage_waiting_put(stage_waiting *w, size_t micro_batch, const float *gradient,
                                drover_error *err);
/* `*gradient` lasts until the next call. It may be read into `scratch`. */
drover_status stage_waiting_take(stage_waiting *w, size_t micro_batch, float *scratch, const float **gradient,
                                 drover_error *err);
void stage_waiting_close(stage_waiting *w);

#endif
