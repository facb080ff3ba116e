/* A worker's copies of blobs: a blob store with a size limit, which survives restarts.
 *
 * Nothing in it is trusted until its hash is checked. The least recently used blobs make room for new ones,
 * but a pinned one never does, so a job whose own inputs exceed the limit still runs. Any number of workers
 * may share the folder: a pin is a lock on one byte of a file there, and ends with its process.
 *
 * A handle belongs to one thread at a time, except that any may pin and discard. Sizes count whole blocks. */
#ifndef DROVER_WORKER_CACHE_H
#define DROVER_WORKER_CACHE_H

#include "proto/blobs/store.h"

typedef struct cache cache;

/* Makes the folder if need be, for its owner alone, and trims it to the limit. */
drover_status cache_open(const char *folder, uint64_t limit_bytes, cache **opened, drover_error *err);
/* Another handle, with pins of its own, that shares what this one knows of the folder. */
drover_status cache_share(cache *self, cache **opened, drover_error *err);
void cache_close(cache *self);
const blob_store *cache_store(const cache *self);

/* Keeps the blob, whether or not it is there yet, until cache_release. */
void cache_pin(cache *self, const Drover__Blob *blob);
/* Likewise keeps whatever is written from now on, other than downloads: a job's outputs have no name to pin
 * until they are already in the folder. */
void cache_pin_outputs(cache *self);
/* Ends every pin and trims to the limit. */
void cache_release(cache *self);
/* Ends the blob's pin and removes it, unless another worker has one. */
void cache_discard(cache *self, const Drover__Blob *blob);

typedef enum {
    CACHE_SOUND,
    CACHE_ABSENT,
    CACHE_CORRUPT,   /* and now removed */
    CACHE_UNREADABLE /* and left for whoever else is using it; a download may replace it */
} cache_state;

/* Counts as a use. A large blob is hashed once in a process, and again whenever its file changes. */
cache_state cache_check(cache *self, const Drover__Blob *blob);
/* Takes the caller's word for a blob that it has just moved, which is then no longer a running job's output.
 */
void cache_trust(cache *self, const Drover__Blob *blob);
/* Forgets every check, as after a failure that a bad disk could explain. */
void cache_distrust(cache *self);

/* Counts a file of `bytes` more, and evicts until they fit in the limit and on the disk. Returns whether they
 * do. */
bool cache_make_room(cache *self, uint64_t bytes);

/* Counts a file that a job has written. */
void cache_count(cache *self, uint64_t bytes);

/* Records that the model called `affinity` is here for as long as `weights` is. */
void cache_add_model(cache *self, const hash256 *affinity, const Drover__Blob *weights);
/* The models that are here, latest first. Returns their count. */
size_t cache_list_models(const cache *self, hash256 *affinities, size_t most);

#endif
