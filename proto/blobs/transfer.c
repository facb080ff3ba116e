#include "proto/blobs/transfer.h"

#include <stdlib.h>
#include <string.h>

#include "common/clock.h"

#define FREE_WINDOW_BYTES ((uint64_t)DROVER__BLOB_LIMITS__FREE_WINDOW_BYTES)
#define GRANT_MS 1000
/* Each worker of a chain lags a chunk behind the last, so chunks from workers are small. */
#define WORKER_WINDOW_BYTES ((uint64_t)1 << 20)
/* No round has this number. */
#define ASIDE 0
#define FIRST_WINDOW_BYTES ((uint64_t)128 << 10)
#define LEAST_WINDOW_BYTES ((uint64_t)16 << 10)
/* The window widens while answers take less than the first, and narrows while they take more than the second.
 */
#define QUICK_MS 1000
#define SLOW_MS 2000
/* A tick this long means that this process was stopped, and the silence is not the coordinator's. */
#define SUSPENDED_MS 5000
/* A silence this long means a dead connection. It doubles, or a very slow one would never finish a chunk. */
#define FIRST_STALL_MS 8000
#define LONGEST_STALL_MS 256000
/* The slowest that a coordinator is expected to hash and flush an upload. */
#define VERIFIED_BYTES_PER_MS 20000

drover_status blob_client_open(const join_file *join, const blob_client_options *options,
                               blob_client **client, drover_error *err) {
    *client = calloc(1, sizeof **client);
    if (!*client)
        return error_memory(err);
    (*client)->join = *join;
    (*client)->options = *options;
    (*client)->window_bytes = FIRST_WINDOW_BYTES;
    return DROVER_OK;
}

uint64_t blob_client_shared_bytes(const blob_client *client) {
    return client ? client->shared_bytes : 0;
}

void blob_client_close(blob_client *client) {
    if (!client)
        return;
    transport_link_close(client->link);
    buffer_free(&client->packed);
    arena_free(&client->reply_memory);
    free(client);
}

transfer transfer_begin(blob_client *client, uint64_t size) {
    client->round++;
    return (transfer){.client = client, .size = size, .heard_ms = clock_now_ms(), .stall_ms = FIRST_STALL_MS};
}

uint64_t transfer_window(const blob_client *client) {
    uint64_t allowed = client->dials_a_worker                           ? WORKER_WINDOW_BYTES
                       : clock_now_ms() - client->granted_ms < GRANT_MS ? client->granted_bytes
                                                                        : 0;
    allowed = allowed > FREE_WINDOW_BYTES ? allowed : FREE_WINDOW_BYTES;
    return allowed < client->window_bytes ? allowed : client->window_bytes;
}

size_t transfer_next_size(const transfer *t) {
    uint64_t size = transfer_window(t->client) / WINDOW_CHUNKS;
    return t->size - t->requested < size ? t->size - t->requested : size;
}

static void set_window(blob_client *client, uint64_t bytes) {
    bytes = bytes < WINDOW_CHUNKS * CHUNK_BYTES ? bytes : WINDOW_CHUNKS * CHUNK_BYTES;
    client->window_bytes = bytes > LEAST_WINDOW_BYTES ? bytes : LEAST_WINDOW_BYTES;
}

static void note_answer(transfer *t) {
    t->heard_ms = t->round_heard_ms = clock_now_ms();
    uint64_t window = t->client->window_bytes;
    if (t->heard_ms - t->sent[0].ms < QUICK_MS)
        set_window(t->client, window + t->sent[0].bytes);
    else if (t->heard_ms - t->sent[0].ms > SLOW_MS)
        set_window(t->client, window - window / 4);
    memmove(t->sent, t->sent + 1, --t->in_flight * sizeof *t->sent);
}

drover_status transfer_report_progress(const transfer *t, drover_error *err) {
    const blob_client_options *options = &t->client->options;
    if ((options->progress && !options->progress(options->context, t->done, t->size)) ||
        (t->watch && !t->watch(t->watch_context, t->done)))
        return error_set(err, DROVER_ERROR_INTERRUPTED, "the transfer was interrupted");
    return DROVER_OK;
}

static drover_status send_request(blob_client *client, Drover__Envelope *request, uint64_t number,
                                  drover_error *err) {
    request->version = DROVER__PROTOCOL__PROTOCOL_VERSION;
    request->request = number;
    buffer_resize(&client->packed, 0);
    codec_pack(&request->base, &client->packed);
    TRY(buffer_status(&client->packed, err));
    /* A request that is dropped shows as a stall or as a new connection. */
    transport_link_send(client->link, client->packed.data, client->packed.size);
    return DROVER_OK;
}

void transfer_tell(blob_client *client, Drover__Envelope *request) {
    drover_error ignored;
    if (client->link)
        (void)send_request(client, request, ASIDE, &ignored);
}

drover_status transfer_send(transfer *t, Drover__Envelope *request, uint64_t bytes, drover_error *err) {
    TRY(send_request(t->client, request, t->client->round, err));
    t->sent[t->in_flight].ms = clock_now_ms();
    t->sent[t->in_flight++].bytes = bytes;
    return DROVER_OK;
}

static drover_status refused(transfer *t, const Drover__Refusal *refusal, drover_error *err) {
    t->lacking = refusal->code == DROVER__REFUSAL__CODE__NOT_FOUND;
    if (t->client->dials_a_worker)
        return error_set(err, DROVER_ERROR_NETWORK, "the worker refused: %s", refusal->message);
    bool lasting =
        refusal->code == DROVER__REFUSAL__CODE__KEY || refusal->code == DROVER__REFUSAL__CODE__VERSION;
    return error_set(err, lasting ? DROVER_ERROR_INPUT : DROVER_ERROR_IO, "the coordinator refused: %s",
                     refusal->message);
}

static drover_status take_reply(transfer *t, const Drover__Envelope **reply, drover_error *err) {
    blob_client *client = t->client;
    transport_message message;
    while (transport_link_receive(client->link, &message)) {
        arena_free(&client->reply_memory);
        const Drover__Envelope *envelope = codec_unpack(&drover__envelope__descriptor, message.data,
                                                        message.size, &client->reply_memory, err);
        if (!envelope)
            return error_wrap(err, "the coordinator's answer");
        if (envelope->request == ASIDE && client->take_aside)
            client->take_aside(client->aside_context, envelope);
        if (envelope->request != client->round || t->in_flight == 0)
            continue;
        if (envelope->body_case == DROVER__ENVELOPE__BODY_REFUSAL)
            return refused(t, envelope->refusal, err);
        if (client->dials_a_worker && envelope->body_case == DROVER__ENVELOPE__BODY_BLOB_CHUNK &&
            envelope->blob_chunk->data.len == 0) {
            t->heard_ms = t->round_heard_ms = clock_now_ms();
            continue;
        }
        if (envelope->window) {
            client->granted_bytes = envelope->window;
            client->granted_ms = clock_now_ms();
        }
        note_answer(t);
        *reply = envelope;
        break;
    }
    return DROVER_OK;
}

void transfer_idle(blob_client *client) {
    drover_error ignored;
    const Drover__Envelope *none;
    if (client->link && transport_link_wait(client->link, NULL, 0, 0, &ignored) == DROVER_OK)
        (void)take_reply(&(transfer){.client = client}, &none, &ignored);
}

/* A refused key is worth another try: the worker may not have had its pass yet. */
static drover_status watch_worker(const transfer *t, drover_error *err) {
    if (transport_link_state(t->client->link) == TRANSPORT_UNREACHABLE ||
        clock_now_ms() - t->heard_ms > t->client->options.patience_ms)
        return error_set(err, DROVER_ERROR_NETWORK, "the worker does not answer");
    return DROVER_OK;
}

static drover_status watch_silence(transfer *t, drover_error *err) {
    blob_client *client = t->client;
    int64_t now_ms = clock_now_ms();
    if (client->dials_a_worker)
        return watch_worker(t, err);
    bool verifying = t->requested == t->size && transport_link_state(client->link) == TRANSPORT_CONNECTED;
    int64_t allowance_ms = verifying ? (int64_t)(t->size / VERIFIED_BYTES_PER_MS) : 0;
    int64_t patience_ms = client->options.patience_ms;
    if (transport_link_state(client->link) == TRANSPORT_KEY_REFUSED ||
        (patience_ms > 0 && now_ms - t->heard_ms > patience_ms + allowance_ms))
        return transport_link_explain(client->link, err);
    if (t->in_flight > 0 && now_ms - t->round_heard_ms > t->stall_ms + allowance_ms) {
        transport_link_redial(client->link);
        set_window(client, client->window_bytes / 16);
        t->in_flight = 0;
        t->stall_ms = t->stall_ms < LONGEST_STALL_MS ? 2 * t->stall_ms : LONGEST_STALL_MS;
    }
    return DROVER_OK;
}

drover_status transfer_await(transfer *t, const Drover__Envelope **reply, drover_error *err) {
    blob_client *client = t->client;
    if (!client->link)
        TRY(transport_link_open(&client->join, &client->link, err));
    for (*reply = NULL;;) {
        TRY(transfer_report_progress(t, err));
        if (transport_link_state(client->link) == TRANSPORT_CONNECTED &&
            transport_link_generation(client->link) != t->generation) {
            t->generation = transport_link_generation(client->link);
            t->requested = t->done;
            t->in_flight = 0;
            t->round_heard_ms = clock_now_ms();
            client->round++;
            return DROVER_OK;
        }
        TRY(take_reply(t, reply, err));
        if (*reply)
            return DROVER_OK;
        TRY(watch_silence(t, err));
        int64_t before_ms = clock_now_ms();
        TRY(transport_link_wait(client->link, NULL, 0, TRANSFER_TICK_MS, err));
        if (clock_now_ms() - before_ms > SUSPENDED_MS)
            t->heard_ms = clock_now_ms();
    }
}

drover_status transfer_bad_reply(drover_error *err) {
    return error_set(err, DROVER_ERROR_NETWORK, "the coordinator's answer does not fit the transfer");
}

drover_status transfer_call(transfer *t, Drover__Envelope *request, uint64_t bytes,
                            Drover__Envelope__BodyCase answer, const Drover__Envelope **reply,
                            drover_error *err) {
    for (;;) {
        TRY(transfer_await(t, reply, err));
        if (*reply)
            return (*reply)->body_case == answer ? DROVER_OK : transfer_bad_reply(err);
        t->requested = t->size;
        TRY(transfer_send(t, request, bytes, err));
    }
}

static drover_status ask_for_chunk(transfer *t, const Drover__Blob *blob, Drover__Runs *runs,
                                   drover_error *err) {
    /* A small read of runs is one request, since the caller waits for it before the next. */
    bool whole = runs && t->requested == 0 && t->size <= CHUNK_BYTES && t->size <= transfer_window(t->client);
    uint64_t length = whole ? t->size : transfer_next_size(t);
    uint64_t most = runs ? runs->size * (DROVER__BLOB_LIMITS__CHUNK_RUNS - 1) : length;
    Drover__BlobGet body = DROVER__BLOB_GET__INIT;
    body.blob = (Drover__Blob *)blob;
    body.runs = runs;
    body.offset = t->requested;
    body.length = (uint32_t)(length < most ? length : most);
    t->requested += body.length;
    Drover__Envelope request = DROVER__ENVELOPE__INIT;
    request.body_case = DROVER__ENVELOPE__BODY_BLOB_GET;
    request.blob_get = &body;
    return transfer_send(t, &request, body.length, err);
}

static drover_status keep_chunk(transfer *t, const Drover__Envelope *reply, transfer_sink *take, void *user,
                                drover_error *err) {
    if (reply->body_case != DROVER__ENVELOPE__BODY_BLOB_CHUNK)
        return transfer_bad_reply(err);
    const Drover__BlobChunk *chunk = reply->blob_chunk;
    if (chunk->offset != t->done)
        return DROVER_OK; /* one was dropped */
    if (chunk->data.len == 0 || chunk->data.len > t->requested - t->done)
        return transfer_bad_reply(err);
    TRY(take(user, chunk->data.data, chunk->data.len, err));
    t->done += chunk->data.len;
    return DROVER_OK;
}

drover_status transfer_download(transfer *t, const Drover__Blob *blob, Drover__Runs *runs,
                                transfer_sink *take, void *user, drover_error *err) {
    while (t->done < t->size) {
        const Drover__Envelope *reply;
        TRY(transfer_await(t, &reply, err));
        if (reply)
            TRY(keep_chunk(t, reply, take, user, err));
        if (t->in_flight == 0)
            t->requested = t->done;
        while (t->in_flight < WINDOW_CHUNKS && t->requested < t->size)
            TRY(ask_for_chunk(t, blob, runs, err));
    }
    return DROVER_OK;
}
