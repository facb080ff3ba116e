/* Where one download's bytes come from: the coordinator, or the worker that the coordinator names.
 *
 * Each stretch of the download is one transfer from one source, which ends early when the advice changes or
 * the source fails. Whatever goes wrong with other workers, the download goes on. */
#ifndef DROVER_PROTO_BLOBS_SOURCES_H
#define DROVER_PROTO_BLOBS_SOURCES_H

#include "proto/blobs/transfer.h"
#include "proto/transport/peer.h"

typedef struct {
    blob_client *home; /* dials the coordinator */
    const Drover__Blob *blob;
    bool advised; /* if not, all comes from the coordinator */
    peer_card source;
    blob_client *away; /* dials that one, or is NULL */
    uint32_t generation;
    Drover__SourceRequest__Trouble trouble; /* to be reported */
    bool outdated;                          /* the advice has changed */
    uint64_t had;
    int64_t told_ms, grown_ms;
    unsigned corruptions;
} blob_sources;

/* `self` must not move until it is ended. */
void sources_begin(blob_sources *self, blob_client *client, const blob_item *item);
void sources_end(blob_sources *self);

/* The transfer for the next stretch. Its `done` is `have`, or 0 if those bytes may be corrupt. */
drover_status sources_next(blob_sources *self, uint64_t have, transfer *t, drover_error *err);
/* Takes the status that a stretch ended with, and returns it only if the download cannot go on. */
drover_status sources_settle(blob_sources *self, const transfer *t, drover_status status);
/* Once all the bytes are there. */
void sources_report(blob_sources *self, bool sound);

#endif
