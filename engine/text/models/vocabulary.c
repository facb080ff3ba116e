#include "engine/text/models/vocabulary.h"

#include <inttypes.h>
#include <string.h>

/* The text lies beside its id, so that a lookup misses the CPU's cache only twice. */
typedef struct {
    int32_t id;
    uint32_t length;
    char text[];
} record;

static record *record_at(const vocabulary *v, uint32_t offset) {
    return (record *)(void *)(v->records.data + offset);
}

static uint32_t find_record(const vocabulary *v, const char *token, size_t length, uint32_t hash) {
    for (table_search s = table_find(&v->index, hash); table_next(&s);)
        if (record_at(v, s.item)->length == length && memcmp(record_at(v, s.item)->text, token, length) == 0)
            return s.item;
    return TABLE_NONE;
}

drover_status vocabulary_add(vocabulary *v, const char *token, size_t length, int64_t id, drover_error *err) {
    if (id < 0 || id >= VOCABULARY_MAX_IDS)
        return error_input(err, "the id %" PRId64 " is not from 0 to %d", id, VOCABULARY_MAX_IDS - 1);
    if (v->index.count == VOCABULARY_MAX_IDS)
        return error_input(err, "more than %d tokens", VOCABULARY_MAX_IDS);
    if ((size_t)id >= vocabulary_id_limit(v) &&
        !buffer_push(&v->by_id, ((size_t)id + 1 - vocabulary_id_limit(v)) * sizeof(uint32_t)))
        return error_memory(err);
    uint32_t hash = table_hash(token, length), offset = find_record(v, token, length, hash);
    if (offset == TABLE_NONE) {
        offset = (uint32_t)v->records.size;
        record *added = buffer_push(&v->records, sizeof *added + (length / 4 + 1) * 4);
        if (!added || !table_add(&v->index, hash, offset))
            return error_memory(err);
        added->length = (uint32_t)length;
        memcpy(added->text, token, length);
    }
    record_at(v, offset)->id = (int32_t)id;
    BUFFER_ITEMS(&v->by_id, uint32_t)[id] = offset + 1;
    v->longest = length > v->longest ? length : v->longest;
    return DROVER_OK;
}

void vocabulary_free(vocabulary *v) {
    buffer_free(&v->records);
    buffer_free(&v->by_id);
    table_free(&v->index);
}

int32_t vocabulary_find(const vocabulary *v, const char *token, size_t length) {
    uint32_t offset =
        length > v->longest ? TABLE_NONE : find_record(v, token, length, table_hash(token, length));
    return offset == TABLE_NONE ? -1 : record_at(v, offset)->id;
}

const char *vocabulary_token(const vocabulary *v, int32_t id, size_t *length) {
    uint32_t after =
        id < 0 || (size_t)id >= vocabulary_id_limit(v) ? 0 : BUFFER_ITEMS(&v->by_id, uint32_t)[id];
    *length = after ? record_at(v, after - 1)->length : 0;
    return after ? record_at(v, after - 1)->text : NULL;
}
