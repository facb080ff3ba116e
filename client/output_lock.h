/* Keeping two commands from filling one output folder. A lock ends with its process, and leaves no file after
 * an orderly end. On a file system without locks it holds nothing. */
#ifndef DROVER_CLIENT_OUTPUT_LOCK_H
#define DROVER_CLIENT_OUTPUT_LOCK_H

#include "common/file.h"

typedef enum {
    OUTPUT_AWAITED, /* for a run that has yet to end; a second is refused */
    OUTPUT_WRITTEN, /* while files are being written; a second waits */
} output_use;

typedef struct {
    int fd;
    char path[PATH_MAX];
} output_lock;

/* Makes the folder if need be. On failure there is nothing to release. */
drover_status output_lock_take(output_lock *lock, const char *folder, output_use use, drover_error *err);
void output_lock_release(output_lock *lock);

#endif
