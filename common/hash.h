/* SHA-256, which names blobs and jobs. Only reading a file can fail. */
#ifndef DROVER_COMMON_HASH_H
#define DROVER_COMMON_HASH_H

#include <openssl/sha.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

#define HASH_BYTES 32
#define HASH_TEXT_BYTES (2 * HASH_BYTES + 1)

typedef struct {
    uint8_t bytes[HASH_BYTES];
} hash256;

typedef struct {
    SHA256_CTX state;
} hasher;

void hasher_begin(hasher *h);
void hasher_add(hasher *h, const void *data, size_t size);
/* Eight bytes, lowest first. */
void hasher_add_u64(hasher *h, uint64_t value);
/* The size and then the bytes, so that neighbouring fields cannot run into each other. */
void hasher_add_field(hasher *h, const void *data, size_t size);
hash256 hasher_end(hasher *h);

hash256 hash_bytes(const void *data, size_t size);
/* `size` may be NULL. */
drover_status hash_file(const char *path, hash256 *hash, uint64_t *size, drover_error *err);

bool hash_equal(const hash256 *a, const hash256 *b);
/* The text form is 64 hexadecimal digits in lower case. Returns `text`. */
char *hash_to_text(const hash256 *hash, char text[HASH_TEXT_BYTES]);
bool hash_from_text(const char *text, hash256 *hash);

#endif
