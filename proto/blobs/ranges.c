/* Some bytes of a blob, into memory. */
#include <string.h>

#include "proto/blobs/transfer.h"

static drover_status get(transfer *t, const Drover__Blob *blob, Drover__Runs *runs, drover_error *err) {
    Drover__BlobGet body = DROVER__BLOB_GET__INIT;
    body.blob = (Drover__Blob *)blob;
    body.runs = runs;
    body.offset = t->requested;
    /* A small read is one request, since the caller waits for it before the next. */
    bool whole = t->requested == 0 && t->size <= CHUNK_BYTES && t->size <= transfer_window(t->client);
    uint64_t length = whole ? t->size : transfer_next_size(t);
    uint64_t most = runs->size * (DROVER__BLOB_LIMITS__CHUNK_RUNS - 1);
    body.length = (uint32_t)(length < most ? length : most);
    t->requested += body.length;
    Drover__Envelope request = DROVER__ENVELOPE__INIT;
    request.body_case = DROVER__ENVELOPE__BODY_BLOB_GET;
    request.blob_get = &body;
    return transfer_send(t, &request, body.length, err);
}

static drover_status keep_chunk(transfer *t, const Drover__Envelope *reply, char *out, drover_error *err) {
    if (reply->body_case != DROVER__ENVELOPE__BODY_BLOB_CHUNK)
        return transfer_bad_reply(err);
    const Drover__BlobChunk *chunk = reply->blob_chunk;
    if (chunk->offset != t->done)
        return DROVER_OK; /* one was dropped */
    if (chunk->data.len == 0 || chunk->data.len > t->requested - t->done)
        return transfer_bad_reply(err);
    memcpy(out + t->done, chunk->data.data, chunk->data.len);
    t->done += chunk->data.len;
    return DROVER_OK;
}

drover_status blob_client_read(blob_client *client, const Drover__Blob *blob, remote_runs wanted, void *out,
                               drover_error *err) {
    Drover__Runs runs = DROVER__RUNS__INIT;
    runs.first = wanted.offset;
    runs.size = wanted.size;
    runs.stride = wanted.count > 1 ? wanted.stride : wanted.size;
    runs.count = wanted.count;
    for (transfer t = transfer_begin(client, wanted.size * wanted.count); t.done < t.size;) {
        const Drover__Envelope *reply;
        TRY(transfer_await(&t, &reply, err));
        if (reply)
            TRY(keep_chunk(&t, reply, out, err));
        if (t.in_flight == 0)
            t.requested = t.done;
        while (t.in_flight < WINDOW_CHUNKS && t.requested < t.size)
            TRY(get(&t, blob, &runs, err));
    }
    return DROVER_OK;
}
