/* A folder of blobs, each a file named by its SHA-256.
 *
 * A blob appears whole and durable, by rename, and never changes, so any number of threads and processes may
 * share a store. An entry may also be a link to a user's file: it counts as absent once that file has
 * changed. A NULL blob is one that no store holds. A store holds no resources. */
#ifndef DROVER_PROTO_BLOBS_STORE_H
#define DROVER_PROTO_BLOBS_STORE_H

#include "common/file.h"
#include "proto/codec.h"

#define BLOB_STORE_PARTIAL_SUFFIX ".part"
#define BLOB_STORE_CORRUPT_SUFFIX ".corrupt"

typedef struct {
    char folder[PATH_MAX - 128]; /* Absolute. */
} blob_store;

/* Makes the folder if need be. */
drover_status blob_store_open(blob_store *store, const char *folder, drover_error *err);

/* Where the blob is, or would be. Returns `path`. */
char *blob_store_path(const blob_store *store, const hash256 *hash, char path[PATH_MAX]);
/* Where its bytes gather during a transfer, to be adopted when they are all there. */
char *blob_store_partial_path(const blob_store *store, const hash256 *hash, char path[PATH_MAX]);

/* Whether it is there with the right size. The contents are not read. */
bool blob_store_has(const blob_store *store, const Drover__Blob *blob);

/* DROVER_ERROR_INPUT, naming the file, if a blob in the message is a link to one that has changed or gone. */
drover_status blob_store_check_links(const blob_store *store, const ProtobufCMessage *message,
                                     drover_error *err);

/* Hashes the blob. A corrupt one is set aside, under BLOB_STORE_CORRUPT_SUFFIX, so that the store lacks it.
 * One that cannot be read is an error, and stays. */
drover_status blob_store_verify(const blob_store *store, const Drover__Blob *blob, bool *sound,
                                drover_error *err);

/* Makes it count as new. */
void blob_store_touch(const blob_store *store, const hash256 *hash);

/* Appends the whole blob to `out`, having checked its hash. A corrupt one is set aside. */
drover_status blob_store_read(const blob_store *store, const Drover__Blob *blob, buffer *out,
                              drover_error *err);
/* The same for a packed message. Returns NULL on failure. */
void *blob_store_read_message(const blob_store *store, const Drover__Blob *blob,
                              const ProtobufCMessageDescriptor *type, arena *memory, drover_error *err);

/* `*blob` is made in `memory`. */
drover_status blob_store_put(const blob_store *store, const void *data, size_t size, arena *memory,
                             Drover__Blob **blob, drover_error *err);

drover_status blob_store_put_all(const blob_store *store, const ProtobufCBinaryData *contents, size_t count,
                                 drover_error *err);

/* Moves a file of the same file system into the store, if it has the blob's hash. If not, it is removed and
 * the error is DROVER_ERROR_INPUT. */
drover_status blob_store_adopt(const blob_store *store, const char *path, const Drover__Blob *blob,
                               drover_error *err);

/* Lends the store a file that the caller has hashed, without copying it. */
drover_status blob_store_link(const blob_store *store, const char *path, const Drover__Blob *blob,
                              drover_error *err);

/* Removes the blob and any partial copy, but never a file that was lent. */
drover_status blob_store_remove(const blob_store *store, const hash256 *hash, drover_error *err);

typedef struct {
    hash256 hash;
    bool partial, corrupt;
    uint64_t stored_bytes; /* 0 for a link. */
    uint64_t disk_bytes;   /* In whole blocks. */
    int64_t modified_unix_ms;
    int64_t accessed_unix_ns;
} blob_store_entry;

/* Removes just that file, unless it has been touched since it was listed. */
drover_status blob_store_remove_entry(const blob_store *store, const blob_store_entry *entry,
                                      drover_error *err);

/* Appends a blob_store_entry for each blob, whole or not. Clears away writers' day-old leftovers. */
drover_status blob_store_list(const blob_store *store, buffer *entries, drover_error *err);

#endif
