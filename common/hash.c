/* OpenSSL 3 would rather we used EVP, which allocates, and so can fail, for every hash. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "common/hash.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/file.h"
#include "common/text.h"

void hasher_begin(hasher *h) {
    SHA256_Init(&h->state);
}

void hasher_add(hasher *h, const void *data, size_t size) {
    SHA256_Update(&h->state, data, size);
}

void hasher_add_u64(hasher *h, uint64_t value) {
    uint8_t bytes[8];
    for (int i = 0; i < 8; i++)
        bytes[i] = (uint8_t)(value >> (8 * i));
    hasher_add(h, bytes, sizeof bytes);
}

void hasher_add_field(hasher *h, const void *data, size_t size) {
    hasher_add_u64(h, size);
    hasher_add(h, data, size);
}

hash256 hasher_end(hasher *h) {
    hash256 hash;
    SHA256_Final(hash.bytes, &h->state);
    return hash;
}

hash256 hash_bytes(const void *data, size_t size) {
    hasher h;
    hasher_begin(&h);
    hasher_add(&h, data, size);
    return hasher_end(&h);
}

drover_status hash_file(const char *path, hash256 *hash, uint64_t *size, drover_error *err) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, "cannot read %s", path);
    hasher h;
    hasher_begin(&h);
    char piece[128 * 1024];
    uint64_t total = 0;
    ssize_t count;
    while ((count = fd_read_all(fd, piece, sizeof piece)) > 0) {
        hasher_add(&h, piece, (size_t)count);
        total += (uint64_t)count;
    }
    drover_status status = count < 0 ? error_errno(err, "cannot read %s", path) : DROVER_OK;
    close(fd);
    *hash = hasher_end(&h);
    if (size)
        *size = total;
    return status;
}

bool hash_equal(const hash256 *a, const hash256 *b) {
    return memcmp(a->bytes, b->bytes, HASH_BYTES) == 0;
}

char *hash_to_text(const hash256 *hash, char text[HASH_TEXT_BYTES]) {
    return text_to_hex(hash->bytes, HASH_BYTES, text);
}

bool hash_from_text(const char *text, hash256 *hash) {
    return text_from_hex(text, hash->bytes, HASH_BYTES);
}
