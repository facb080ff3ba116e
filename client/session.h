/* A client's conversation with one coordinator. A request is sent again until it is answered, so a session
 * outlasts a restart of the coordinator; it gives up on one that has been absent for 30 s. */
#ifndef DROVER_CLIENT_SESSION_H
#define DROVER_CLIENT_SESSION_H

#include "client/prepare/prepare.h"
#include "proto/blobs/client.h"
#include "proto/schemas/wire.pb-c.h"

typedef struct session session;

typedef struct {
    const char *join_path;
    /* The coordinator's blob folder, if it is on this machine: blobs are then linked or copied, not sent. */
    const char *local_blobs;
    /* May be NULL. Called several times a second while waiting; a failure ends the wait. */
    drover_status (*check)(void *user, drover_error *err);
    void *user;
    /* Of the runs that it submits. The owner may be NULL, for this user. */
    const char *owner;
    int32_t priority;
} session_options;

drover_status session_open(const session_options *options, session **opened, drover_error *err);
void session_close(session *s);

/* Sends `body`, which is one of the requests that an Envelope can hold, and returns the answer's body, of the
 * given type, in `memory`. Returns NULL on failure; a refusal is one. */
void *session_call(session *s, const ProtobufCMessage *body, const ProtobufCMessageDescriptor *answer,
                   arena *memory, drover_error *err);
#define SESSION_CALL(s, request, answer, memory, err)                                                        \
    session_call((s), &(request)->base, &drover__##answer##__descriptor, (memory), (err))

/* A run's status with up to `max_jobs` of its jobs. Waits up to `hold_ms` for the run to end. */
drover_status session_run_status(session *s, uint64_t run, uint32_t max_jobs, uint32_t hold_ms, arena *memory,
                                 Drover__RunStatus **status, drover_error *err);

/* Uploads the blobs that the coordinator lacks, and submits. For `sole`, see SubmitRequest. */
drover_status session_submit(session *s, const preparation *prepared, bool sole, uint64_t *run, bool *resumed,
                             drover_error *err);

/* The token under which this session submitted the run, or 0. */
uint64_t session_token(const session *s, uint64_t run);
const join_file *session_join(const session *s);

/* Replaces each item's path with its blob, atomically. */
drover_status session_download_all(session *s, const blob_item *items, size_t count, drover_error *err);
drover_status session_download(session *s, const Drover__Blob *blob, const char *path, drover_error *err);
/* A blob that is a packed message, in `memory`. Returns NULL on failure. */
void *session_download_message(session *s, const Drover__Blob *blob, const ProtobufCMessageDescriptor *type,
                               arena *memory, drover_error *err);

#endif
