/* The keys that a coordinator has and admits. The store holds them; the join files are made from it. */
#ifndef DROVER_COORDINATOR_SERVER_KEYRING_H
#define DROVER_COORDINATOR_SERVER_KEYRING_H

#include "common/file.h"
#include "coordinator/store/store.h"
#include "proto/transport/transport.h"

typedef struct {
    key_pair
        pairs[KEY_ROLE_CLIENT + 1]; /* the current one of each role; KEY_ROLE_NONE's is the coordinator's */
    transport_grant grants[TRANSPORT_MAX_GRANTS];
    size_t grant_count;
    int64_t stale_unix_ms; /* when an old key expires, and the ring must be read again */
} keyring;

/* Makes and commits the keys if the store has none. */
drover_status keyring_read(state_store *store, int64_t unix_ms, keyring *ring, drover_error *err);

drover_status keyring_join_path(const char *state_dir, key_role role, char path[PATH_MAX], drover_error *err);
drover_status keyring_write_join_files(const keyring *ring, const char *state_dir, const net_address *address,
                                       drover_error *err);

#endif
