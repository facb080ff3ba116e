/* Many blobs at once. The small ones go in bundles; one that a bundle does not settle goes by itself, which
 * also finds the cause. */
#include "proto/blobs/transfer.h"

#define BUNDLE_BLOBS ((size_t)DROVER__BLOB_LIMITS__BUNDLE_BLOBS)
/* A bundle is sent without asking whether the coordinator has its blobs, and cannot be resumed. */
#define SMALL_UPLOAD_BYTES ((uint64_t)256 << 10)

/* How many of the first items fit in one bundle. */
static size_t measure(const blob_client *client, const blob_item *items, size_t count, uint64_t largest,
                      uint64_t *bytes) {
    size_t taken = 0;
    for (*bytes = 0; taken < count && taken < BUNDLE_BLOBS; taken++) {
        uint64_t size = items[taken].blob->size;
        if (size > largest || (items[taken].shared && client->options.sharing) ||
            *bytes + size > transfer_window(client))
            break;
        *bytes += size;
    }
    return taken;
}

static bool is_blob(const Drover__Blob *blob, const ProtobufCBinaryData *contents) {
    hash256 found = hash_bytes(contents->data, contents->len), wanted = codec_blob_hash(blob);
    return hash_equal(&found, &wanted);
}

static drover_status download_bundle(blob_client *client, const blob_item *items, size_t count,
                                     uint64_t bytes, drover_error *err) {
    Drover__Blob *blobs[BUNDLE_BLOBS];
    bool written[BUNDLE_BLOBS] = {0};
    Drover__BundleGet body = DROVER__BUNDLE_GET__INIT;
    for (body.blobs = blobs; body.n_blobs < count; body.n_blobs++)
        blobs[body.n_blobs] = (Drover__Blob *)items[body.n_blobs].blob;
    Drover__Envelope request = DROVER__ENVELOPE__INIT;
    request.body_case = DROVER__ENVELOPE__BODY_BUNDLE_GET;
    request.bundle_get = &body;
    transfer t = transfer_begin(client, bytes);
    const Drover__Envelope *reply;
    TRY(transfer_call(&t, &request, bytes, DROVER__ENVELOPE__BODY_BUNDLE, &reply, err));
    for (size_t i = 0; i < count && i < reply->bundle->n_contents; i++) {
        const ProtobufCBinaryData *contents = &reply->bundle->contents[i];
        if ((written[i] = is_blob(items[i].blob, contents)))
            TRY(file_write(items[i].path, contents->data, contents->len, 0666, err));
    }
    for (size_t i = 0; i < count; i++)
        if (!written[i])
            TRY(blob_client_download(client, &items[i], err));
    return DROVER_OK;
}

drover_status blob_client_download_all(blob_client *client, const blob_item *items, size_t count,
                                       drover_error *err) {
    for (size_t at = 0, taken; at < count; at += taken ? taken : 1) {
        uint64_t bytes;
        taken = measure(client, items + at, count - at, CHUNK_BYTES, &bytes);
        taken = bytes > 0 ? taken : 0; /* An empty blob needs no word from the coordinator. */
        TRY(taken ? download_bundle(client, items + at, taken, bytes, err)
                  : blob_client_download(client, &items[at], err));
    }
    return DROVER_OK;
}

static drover_status upload_bundle(blob_client *client, const blob_item *items, size_t count, buffer *bytes,
                                   drover_error *err) {
    ProtobufCBinaryData contents[BUNDLE_BLOBS];
    Drover__Bundle body = DROVER__BUNDLE__INIT;
    for (size_t i = 0; i < count; i++) {
        size_t start = bytes->size;
        if (!items[i].path)
            buffer_append(bytes, items[i].data, items[i].blob->size);
        else if (file_read(items[i].path, items[i].blob->size, bytes, err) != DROVER_OK)
            return error_set(err, DROVER_ERROR_IO, "%s", err->message);
        contents[i].len = bytes->size - start;
    }
    TRY(buffer_status(bytes, err));
    for (size_t i = 0, start = 0; i < count; start += contents[i++].len) {
        contents[i].data = (uint8_t *)buffer_text(bytes) + start;
        if (items[i].path && !is_blob(items[i].blob, &contents[i]))
            return error_set(err, DROVER_ERROR_IO, "%s changed while it was being read", items[i].path);
    }
    body.contents = contents;
    body.n_contents = count;
    Drover__Envelope request = DROVER__ENVELOPE__INIT;
    request.body_case = DROVER__ENVELOPE__BODY_BUNDLE;
    request.bundle = &body;
    transfer t = transfer_begin(client, bytes->size);
    const Drover__Envelope *reply;
    return transfer_call(&t, &request, bytes->size, DROVER__ENVELOPE__BODY_BLOB_RECEIPT, &reply, err);
}

drover_status blob_client_upload_all(blob_client *client, const blob_item *items, size_t count,
                                     drover_error *err) {
    for (size_t at = 0, taken; at < count; at += taken ? taken : 1) {
        uint64_t size;
        buffer bytes = {0};
        taken = measure(client, items + at, count - at, SMALL_UPLOAD_BYTES, &size);
        drover_status status = taken ? upload_bundle(client, items + at, taken, &bytes, err)
                                     : blob_client_upload(client, &items[at], err);
        buffer_free(&bytes);
        TRY(status);
    }
    return DROVER_OK;
}
