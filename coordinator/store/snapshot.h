/* A consistent copy of a store that is in use, made a few pages at a time. */
#ifndef DROVER_COORDINATOR_STORE_SNAPSHOT_H
#define DROVER_COORDINATOR_STORE_SNAPSHOT_H

#include "coordinator/store/store.h"

typedef struct store_snapshot store_snapshot;

/* `path` must not exist. Close the snapshot before its store. */
drover_status snapshot_open(state_store *store, const char *path, store_snapshot **opened, drover_error *err);
/* Call it between batches. Once `*done`, the copy holds the last commit, whatever was written meanwhile. */
drover_status snapshot_step(store_snapshot *snapshot, bool *done, drover_error *err);
void snapshot_close(store_snapshot *snapshot);

/* Leaves no trace of a key in the copy at `path`, and appends the hash256 of every blob that it uses. */
drover_status snapshot_seal(const char *path, buffer *hashes, drover_error *err);

/* Gives the copy at `path` the keys of the database at `source`, which may be in use, if that can be read and
 * its own key is `server_key`. */
drover_status snapshot_add_keys(const char *path, const char *source, const curve_key *server_key,
                                drover_error *err);

#endif
