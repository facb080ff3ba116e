/* Some bytes of a blob, into memory. */
#include <string.h>

#include "proto/blobs/transfer.h"

static drover_status append_to_memory(void *user, const uint8_t *data, size_t size, drover_error *err) {
    (void)err;
    void **end = user;
    *end = mempcpy(*end, data, size);
    return DROVER_OK;
}

drover_status blob_client_read(blob_client *client, const Drover__Blob *blob, remote_runs wanted, void *out,
                               drover_error *err) {
    Drover__Runs runs = DROVER__RUNS__INIT;
    runs.first = wanted.offset;
    runs.size = wanted.size;
    runs.stride = wanted.count > 1 ? wanted.stride : wanted.size;
    runs.count = wanted.count;
    transfer t = transfer_begin(client, wanted.size * wanted.count);
    return transfer_download(&t, blob, &runs, append_to_memory, (void *)&out, err);
}
