/* Moves blobs between files and a coordinator, in chunks, over a link of its own. A worker that listens for
 * others may download from those instead, as the coordinator advises.
 *
 * A transfer blocks. It carries on from where it was after a lost connection or a restart of either side, and
 * is checked against the blob's hash by whoever receives it. A client belongs to one thread at a time, and
 * dials only when it is first used. */
#ifndef DROVER_PROTO_BLOBS_CLIENT_H
#define DROVER_PROTO_BLOBS_CLIENT_H

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"
#include "common/remote.h"
#include "proto/blobs/store.h"
#include "proto/transport/join.h"

typedef struct blob_client blob_client;

/* Who a worker is, to the coordinator and to other workers. */
typedef struct {
    uint64_t session;
    const key_pair *keys;
} blob_sharing;

typedef struct {
    int64_t patience_ms; /* fail after this long without a word from the coordinator; 0: never */
    /* May be NULL. Called after each chunk and several times a second; returning false ends the transfer with
     * DROVER_ERROR_INTERRUPTED. */
    bool (*progress)(void *context, uint64_t done_bytes, uint64_t total_bytes);
    void *context;
    const blob_sharing *sharing; /* may be NULL */
} blob_client_options;

drover_status blob_client_open(const join_file *join, const blob_client_options *options,
                               blob_client **client, drover_error *err);
void blob_client_close(blob_client *client);

/* A blob and its file. For an upload `data` may stand in for the file, whose path is then NULL. */
typedef struct {
    const Drover__Blob *blob;
    const char *path;
    const void *data;
    bool shared; /* other workers may well have it, or want it. That costs a download a round trip */
} blob_item;

/* Returns once the coordinator has the blob durably, which is at once if it already had. */
drover_status blob_client_upload(blob_client *client, const blob_item *item, drover_error *err);

/* Replaces the item's path, whose folder must exist, with the verified blob, atomically. Until then its bytes
 * gather beside it, under BLOB_STORE_PARTIAL_SUFFIX. Processes that download to one path take turns. */
drover_status blob_client_download(blob_client *client, const blob_item *item, drover_error *err);

/* The same for many, of which small neighbours share a round trip. */
drover_status blob_client_upload_all(blob_client *client, const blob_item *items, size_t count,
                                     drover_error *err);
drover_status blob_client_download_all(blob_client *client, const blob_item *items, size_t count,
                                       drover_error *err);

/* Some bytes of the coordinator's copy, which no hash can check here. */
drover_status blob_client_read(blob_client *client, const Drover__Blob *blob, remote_runs wanted, void *out,
                               drover_error *err);
/* Has the coordinator check its copy, and fails if that is corrupt. It will then not serve it again. */
drover_status blob_client_check(blob_client *client, const Drover__Blob *blob, const char *name,
                                drover_error *err);

/* All that it has downloaded from other workers. */
uint64_t blob_client_shared_bytes(const blob_client *client);

#endif
