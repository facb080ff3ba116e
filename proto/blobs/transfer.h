/* The inside of a blob client: one transfer's requests, in rounds that a lost connection ends. */
#ifndef DROVER_PROTO_BLOBS_TRANSFER_H
#define DROVER_PROTO_BLOBS_TRANSFER_H

#include "proto/blobs/client.h"
#include "proto/schemas/wire.pb-c.h"
#include "proto/transport/transport.h"

#define CHUNK_BYTES ((uint64_t)DROVER__BLOB_LIMITS__BLOB_CHUNK_BYTES)
#define WINDOW_CHUNKS 4
#define TRANSFER_TICK_MS 100

struct blob_client {
    join_file join;
    blob_client_options options;
    transport_link *link;
    uint64_t round; /* tags requests, so that the answers to an abandoned round are ignored */
    uint64_t
        window_bytes; /* in flight at once: about a second's worth, so that a slow link is never silent */
    uint64_t granted_bytes; /* the most that the other side allows in flight, as of `granted_ms` */
    int64_t granted_ms;
    bool dials_a_worker; /* and not the coordinator */
    /* Takes the answers to transfer_tell, if not NULL. */
    void (*take_aside)(void *context, const Drover__Envelope *answer);
    void *aside_context;
    uint64_t shared_bytes;
    unsigned silent_sources; /* in a row */
    int64_t alone_until_ms;  /* after too many of those */
    buffer packed;
    arena reply_memory;
    uint8_t chunk[CHUNK_BYTES];
};

typedef struct {
    blob_client *client;
    uint64_t size;
    uint64_t done;       /* bytes that the receiver has */
    uint64_t requested;  /* bytes sent or asked for in this round */
    unsigned in_flight;  /* requests of this round without an answer */
    uint64_t generation; /* of the connection that carries this round; 0 before the first */
    int64_t heard_ms, round_heard_ms, stall_ms;
    bool lacking; /* the other side has said that it lacks the blob */
    struct {
        int64_t ms;
        uint64_t bytes;
    } sent[WINDOW_CHUNKS]; /* those in flight, oldest first */
    /* May be NULL. Called wherever the client's progress function is, and may end the transfer likewise. */
    bool (*watch)(void *context, uint64_t done_bytes);
    void *watch_context;
} transfer;

transfer transfer_begin(blob_client *client, uint64_t size);
drover_status transfer_report_progress(const transfer *t, drover_error *err);
uint64_t transfer_window(const blob_client *client);
/* How much to send or ask for next. */
size_t transfer_next_size(const transfer *t);
/* `bytes` is what the request, or its answer, carries. There must be room in the window. */
drover_status transfer_send(transfer *t, Drover__Envelope *request, uint64_t bytes, drover_error *err);
/* Gives the next answer, or NULL at the start of a new round, when all that was in flight is lost. */
drover_status transfer_await(transfer *t, const Drover__Envelope **reply, drover_error *err);
/* Sends one request until it is answered, by a body of this kind. */
drover_status transfer_call(transfer *t, Drover__Envelope *request, uint64_t bytes,
                            Drover__Envelope__BodyCase answer, const Drover__Envelope **reply,
                            drover_error *err);
/* Gives `take` the bytes from t->done on, once each and in order. `runs` is NULL for the blob as it lies. */
typedef drover_status transfer_sink(void *user, const uint8_t *data, size_t size, drover_error *err);
drover_status transfer_download(transfer *t, const Drover__Blob *blob, Drover__Runs *runs,
                                transfer_sink *take, void *user, drover_error *err);

/* Sends a request that is no part of a transfer, if there is a connection. Nothing waits for its answer. */
void transfer_tell(blob_client *client, Drover__Envelope *request);
/* Keeps up the link of a client that has no transfer under way, and takes such answers. */
void transfer_idle(blob_client *client);
drover_status transfer_bad_reply(drover_error *err);

#endif
