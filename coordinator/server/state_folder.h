/* A state folder, locked and open: its database and its blobs, which are never separated.
 *
 * A coordinator keeps a file of spare room there, and gives it up as it starts, so that one that a full disk
 * has stopped can start again and be asked to collect. */
#ifndef DROVER_COORDINATOR_SERVER_STATE_FOLDER_H
#define DROVER_COORDINATOR_SERVER_STATE_FOLDER_H

#include "coordinator/store/store.h"
#include "proto/blobs/store.h"

/* Marks a backup on which no coordinator has started. */
#define STATE_FOLDER_BACKUP_MARK "backup.json"
/* The copy of the database that a backup is making. */
#define STATE_FOLDER_SNAPSHOT "snapshot.db"

typedef struct {
    char path[PATH_MAX]; /* absolute */
    int lock_fd;
    state_store *store;
    blob_store blobs;
    bool restored; /* it is a backup */
} state_folder;

/* Makes a new one unless `offline`, for which see STORE_OFFLINE. Close it even after a failure. */
drover_status state_folder_open(state_folder *folder, const char *path, bool offline, drover_error *err);
void state_folder_close(state_folder *folder);

/* Takes the folder's lock. The kernel drops it with the descriptor, however the process ends. */
drover_status state_folder_lock(const char *path, int *fd, drover_error *err);

/* Once a coordinator has started on it: it is no longer a backup, and has its spare room if there is any. */
drover_status state_folder_settle(state_folder *folder, bool with_reserve, drover_error *err);
drover_status state_folder_drop_reserve(const state_folder *folder, drover_error *err);

#endif
