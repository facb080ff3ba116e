/* A private folder for one worker's jobs. It is locked while the worker lives, so that the next worker to
 * start beside it can clear away what a killed one left. */
#ifndef DROVER_WORKER_SCRATCH_H
#define DROVER_WORKER_SCRATCH_H

#include "common/file.h"

/* Start from {0}. */
typedef struct {
    char path[PATH_MAX];
    int lock_fd;
} scratch_folder;

/* `parent` holds nothing but scratch folders, and is made if need be. */
drover_status scratch_open(scratch_folder *scratch, const char *parent, drover_error *err);
/* Removes it with all that it holds. */
void scratch_close(scratch_folder *scratch);

#endif
