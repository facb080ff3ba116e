/* Carries blobs between the cache and the cluster on a thread of its own, so that neither hashing nor a
 * transfer delays a heartbeat. It does one errand at a time, and waits for an absent coordinator until
 * cancelled. While it has an errand, the cache is the courier's. */
#ifndef DROVER_WORKER_COURIER_H
#define DROVER_WORKER_COURIER_H

#include "proto/blobs/client.h"
#include "proto/schemas/wire.pb-c.h"
#include "worker/agent/agent.h"
#include "worker/cache.h"

typedef struct courier courier;

typedef enum {
    COURIER_FETCH,  /* pins an Assignment's blobs and makes them sound */
    COURIER_SAVE,   /* uploads a Checkpoint, and then has no more use for its state */
    COURIER_FINISH, /* uploads what an AttemptOutcome names, unless that is little, and ends the pins */
} courier_errand;

typedef struct {
    drover_status status;
    drover_error err;
    uint64_t moved_bytes;
    uint64_t shared_bytes; /* of those, from other workers */
    size_t corrupt_blobs;  /* found in the cache */
    bool over_limit;       /* the job's inputs alone do not fit in the cache */
    size_t unreadable_blobs;
    ProtobufCBinaryData *blobs; /* the contents of an outcome's blobs, where they are to go with it */
    size_t blob_count;
    hash256 models[AGENT_MAX_AFFINITIES];
    size_t model_count;
} courier_report;

/* Borrows the cache, and `sharing`, which may be NULL. */
drover_status courier_open(const join_file *join, const blob_sharing *sharing, cache *blobs, courier **opened,
                           drover_error *err);
/* Cancels any errand. */
void courier_close(courier *self);

/* `message` is borrowed until the report is taken. */
void courier_begin(courier *self, courier_errand errand, const ProtobufCMessage *message);
/* The errand then soon ends, with DROVER_ERROR_INTERRUPTED unless it was done. */
void courier_cancel(courier *self);

/* Removes the checkpoint's state from the cache. Its lines stay, for every later one. */
void courier_discard_state(cache *blobs, const Drover__Checkpoint *checkpoint);

/* Readable when a report is ready. */
int courier_fd(const courier *self);
/* NULL until the errand ends; then lent until the next begins. */
const courier_report *courier_take_report(courier *self);

#endif
