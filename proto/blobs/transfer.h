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
    struct {
        int64_t ms;
        uint64_t bytes;
    } sent[WINDOW_CHUNKS]; /* those in flight, oldest first */
} transfer;

transfer transfer_begin(blob_client *client, uint64_t size);
drover_status transfer_report_progress(const transfer *t, drover_error *err);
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
drover_status transfer_bad_reply(drover_error *err);

#endif
