/* The folder in which a command runs: the files that it is given, and those that come back. */
#ifndef DROVER_WORKER_JOBS_COMMAND_FOLDER_H
#define DROVER_WORKER_JOBS_COMMAND_FOLDER_H

#include "worker/jobs/job.h"

#define COMMAND_MAX_OUTPUTS 1000 /* files of one setting */

/* Makes the folder, with a copy of each of the job's inputs. */
drover_status command_folder_fill(job_context *job, const char *folder, drover_error *err);

/* Adds to the result, under `prefix`, each file that a pattern matches or that is in a folder that one
 * matches. No link is followed. Whatever is passed over, and a pattern that matches nothing, gets a note. */
drover_status command_folder_collect(job_context *job, const char *folder, char *const *patterns,
                                     size_t count, const char *prefix, drover_error *err);

#endif
