/* A stage's checkpoint: its trainer's state and its history, as a file of any size. The two vectors stream
 * between the file and their own memory, with no copy. */
#ifndef DROVER_WORKER_JOBS_STAGE_CHECKPOINT_H
#define DROVER_WORKER_JOBS_STAGE_CHECKPOINT_H

#include "worker/jobs/stage/history.h"

/* Writes the state as it stands, for the caller to pass to job_checkpoint or to abandon. */
drover_status stage_checkpoint_write(const stage_history *history, const stage_setup *stage,
                                     file_writer *file, drover_error *err);

/* Restores the history and the trainer from the job's checkpoint, if it has one. One that does not fit the
 * stage is dropped with a warning, and leaves both as they were. */
drover_status stage_checkpoint_resume(stage_history *history, stage_setup *stage, drover_error *err);

#endif
