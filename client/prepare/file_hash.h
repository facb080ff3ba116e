/* Hashes of users' files. A large file's is remembered in the user's cache folder, by device, inode, size and
 * times, so that a model is read once and not at every run. A cache that cannot be written is no error. */
#ifndef DROVER_CLIENT_PREPARE_FILE_HASH_H
#define DROVER_CLIENT_PREPARE_FILE_HASH_H

#include "common/hash.h"

/* From this size up a file's hash is remembered, and a local run links the file and does not copy it. */
#define FILE_HASH_LARGE_BYTES ((uint64_t)16 << 20)

drover_status file_hash_remembered(const char *path, hash256 *hash, uint64_t *size, drover_error *err);

#endif
