/* What `drover gc` forgets and deletes, for a coordinator and for a folder that has none. */
#ifndef DROVER_COORDINATOR_SERVER_GARBAGE_H
#define DROVER_COORDINATOR_SERVER_GARBAGE_H

#include "common/table.h"
#include "coordinator/store/store.h"
#include "proto/blobs/store.h"
#include "proto/schemas/wire.pb-c.h"

/* A blob is uploaded before the message that names it, so one this young may be about to get a use. */
#define GARBAGE_YOUNG_MS 3600000

typedef struct {
    const Drover__GcRequest *request;
    int64_t unix_ms;
    bool offline; /* nothing is being uploaded, and an unfinished run may be forgotten by its id */
    bool making_outputs;
    const text_table *claimed; /* NULL, or the hashes of blobs that must stay */
} garbage_rules;

/* Forgets the runs, in the open transaction, and keeps in `listing` (blob_store_entry) only what is to be
 * deleted. A dry run changes nothing and keeps none. `*reply` points into `memory`. */
drover_status garbage_choose(state_store *store, const garbage_rules *rules, buffer *listing, arena *memory,
                             Drover__GcReply *reply, drover_error *err);

/* The whole of a collection, in a state folder that no coordinator has open. It needs no free space. */
drover_status garbage_collect_offline(const char *state_dir, const Drover__GcRequest *request, arena *memory,
                                      Drover__GcReply *reply, drover_error *err);

#endif
