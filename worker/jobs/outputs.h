/* A job's result files in forms other than bytes. */
#ifndef DROVER_WORKER_JOBS_OUTPUTS_H
#define DROVER_WORKER_JOBS_OUTPUTS_H

#include "common/json.h"
#include "worker/jobs/job.h"

/* A NULL `value` means that memory ran out. */
drover_status outputs_add_json(job_context *job, const char *name, const json_t *value, drover_error *err);

/* The message, packed. */
drover_status outputs_add_message(job_context *job, const char *name, const ProtobufCMessage *message,
                                  drover_error *err);

/* Makes a folder of this name in the job's own. */
drover_status outputs_make_folder(job_context *job, const char *name, char path[PATH_MAX], drover_error *err);
/* Each file of the folder, under its name after `prefix`. */
drover_status outputs_add_folder(job_context *job, const char *path, const char *prefix, drover_error *err);

#endif
