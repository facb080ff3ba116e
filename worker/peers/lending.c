#include "worker/peers/lending.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/transport/peer.h"

#define CHUNK_BYTES ((uint64_t)DROVER__BLOB_LIMITS__BLOB_CHUNK_BYTES)
#define MAX_REQUESTS 256
/* The file grows on another thread, or in another process that shares the cache. */
#define POLL_MS 4
#define REASSURE_MS 500
#define NEVER INT64_MAX

typedef struct {
    curve_key key;
    hash256 hash;
    int64_t until_ms;
} pass_entry;

typedef struct {
    transport_peer connection;
    curve_key key;
    uint64_t number;
    hash256 hash;
    uint64_t offset, length;
    int64_t asked_ms, told_ms;
} request;

void lending_free(lending *self) {
    buffer_free(&self->passes);
    buffer_free(&self->requests);
    buffer_free(&self->chunk);
}

/* With a NULL hash, for any blob. */
static pass_entry *find_pass(const lending *self, const curve_key *key, const hash256 *hash) {
    BUFFER_EACH (pass_entry, pass, &self->passes)
        if (key_equal(&pass->key, key) && (!hash || hash_equal(&pass->hash, hash)))
            return pass;
    return NULL;
}

void lending_add_pass(lending *self, const Drover__Pass *pass, int64_t now_ms) {
    pass_entry given = {.hash = codec_blob_hash(pass->blob), .until_ms = now_ms + LENDING_PASS_MS};
    if (!pass->blob || !peer_read_key(pass->key, &given.key))
        return;
    pass_entry *entry = find_pass(self, &given.key, &given.hash);
    if (entry || (entry = BUFFER_PUSH(&self->passes, pass_entry)))
        *entry = given;
}

bool lending_knows(const lending *self, const curve_key *key) {
    return find_pass(self, key, NULL) != NULL;
}

static void refuse(const lending *self, const request *asked, Drover__Refusal__Code code, const char *why) {
    Drover__Refusal refusal = DROVER__REFUSAL__INIT;
    refusal.code = code;
    refusal.message = (char *)why;
    Drover__Envelope answer = DROVER__ENVELOPE__INIT;
    answer.request = asked->number;
    answer.body_case = DROVER__ENVELOPE__BODY_REFUSAL;
    answer.refusal = &refusal;
    self->send(self->user, &asked->connection, &answer);
}

static bool send_chunk(const lending *self, const request *asked, size_t size) {
    Drover__BlobChunk chunk = DROVER__BLOB_CHUNK__INIT;
    chunk.offset = asked->offset;
    chunk.data = (ProtobufCBinaryData){size, (uint8_t *)self->chunk.data};
    Drover__Envelope answer = DROVER__ENVELOPE__INIT;
    answer.request = asked->number;
    answer.body_case = DROVER__ENVELOPE__BODY_BLOB_CHUNK;
    answer.blob_chunk = &chunk;
    return self->send(self->user, &asked->connection, &answer);
}

void lending_take(lending *self, const transport_message *from, const Drover__Envelope *message,
                  int64_t now_ms) {
    const Drover__BlobGet *get = message->blob_get;
    request asked = {from->peer,  from->key,   message->request, codec_blob_hash(get->blob),
                     get->offset, get->length, now_ms,           now_ms};
    if (!get->blob || asked.length == 0 || asked.length > CHUNK_BYTES || get->blob->size > INT64_MAX ||
        asked.offset > get->blob->size || asked.length > get->blob->size - asked.offset)
        refuse(self, &asked, DROVER__REFUSAL__CODE__INPUT, "a download needs a blob and a chunk within it");
    else if (BUFFER_COUNT(&self->requests, request) == MAX_REQUESTS)
        refuse(self, &asked, DROVER__REFUSAL__CODE__FAILED, "too many workers are fetching from this one");
    else
        buffer_append(&self->requests, &asked, sizeof asked);
}

/* The partial file is tried first, since it may become the whole one at any moment. */
static int open_blob(const lending *self, const hash256 *hash, bool *whole) {
    char path[PATH_MAX];
    int fd = open(blob_store_partial_path(self->store, hash, path), O_RDONLY | O_CLOEXEC);
    int finished = open(blob_store_path(self->store, hash, path), O_RDONLY | O_CLOEXEC);
    if ((*whole = finished >= 0) && fd >= 0)
        close(fd);
    return *whole ? finished : fd;
}

/* Returns whether the request is done with. */
static bool serve(lending *self, request *asked, int64_t now_ms) {
    if (!find_pass(self, &asked->key, &asked->hash)) {
        if (now_ms - asked->asked_ms < LENDING_PASS_WAIT_MS)
            return false;
        refuse(self, asked, DROVER__REFUSAL__CODE__KEY, "the coordinator has given no pass for this blob");
        return true;
    }
    bool whole;
    struct stat info;
    int fd = open_blob(self, &asked->hash, &whole);
    bool there = fd >= 0 && fstat(fd, &info) == 0 && (uint64_t)info.st_size >= asked->offset + asked->length;
    bool read = there && buffer_reserve(&self->chunk, asked->length) &&
                fd_pread_all(fd, self->chunk.data, asked->length, asked->offset) == (ssize_t)asked->length;
    if (fd >= 0)
        close(fd);
    if (read) {
        send_chunk(self, asked, asked->length);
        return true;
    }
    if (fd < 0 || whole) {
        refuse(self, asked, DROVER__REFUSAL__CODE__NOT_FOUND, "this worker no longer has the blob");
        return true;
    }
    if (now_ms - asked->told_ms < REASSURE_MS)
        return false;
    asked->told_ms = now_ms;
    return !send_chunk(self, asked, 0);
}

/* Answers keep the order of their connection's requests. */
static bool is_behind(const request *waiting, size_t count, const request *asked) {
    for (size_t i = 0; i < count; i++)
        if (memcmp(&waiting[i].connection, &asked->connection, sizeof asked->connection) == 0)
            return true;
    return false;
}

int64_t lending_advance(lending *self, int64_t now_ms) {
    for (size_t i = BUFFER_COUNT(&self->passes, pass_entry); i-- > 0;) {
        pass_entry *pass = &BUFFER_ITEMS(&self->passes, pass_entry)[i];
        if (now_ms >= pass->until_ms)
            BUFFER_REMOVE(&self->passes, pass);
    }
    request *requests = BUFFER_ITEMS(&self->requests, request);
    size_t count = BUFFER_COUNT(&self->requests, request), waiting = 0;
    for (size_t i = 0; i < count; i++)
        if (is_behind(requests, waiting, &requests[i]) || !serve(self, &requests[i], now_ms))
            requests[waiting++] = requests[i];
    if (count > 0)
        buffer_resize(&self->requests, waiting * sizeof *requests);
    return waiting > 0 ? now_ms + POLL_MS : NEVER;
}
