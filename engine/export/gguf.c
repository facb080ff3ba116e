#include "engine/export/gguf.h"

#include <string.h>

/* The format is little-endian, like every machine that Drover runs on. */
static void append_u32(buffer *out, uint32_t value) {
    buffer_append(out, &value, sizeof value);
}

static void append_u64(buffer *out, uint64_t value) {
    buffer_append(out, &value, sizeof value);
}

void gguf_append_string(buffer *out, const char *text, size_t length) {
    append_u64(out, length);
    buffer_append(out, text, length);
}

static buffer *begin_key(gguf_header *h, const char *key, gguf_type type) {
    const char *prefix = key[0] == '.' ? h->architecture : "";
    append_u64(&h->metadata, strlen(prefix) + strlen(key));
    buffer_printf(&h->metadata, "%s%s", prefix, key);
    append_u32(&h->metadata, type);
    h->key_count++;
    return &h->metadata;
}

void gguf_set_count(gguf_header *h, const char *key, uint64_t value) {
    append_u32(begin_key(h, key, GGUF_U32), (uint32_t)value);
}

void gguf_set_real(gguf_header *h, const char *key, double value) {
    buffer_append(begin_key(h, key, GGUF_F32), &(float){(float)value}, sizeof(float));
}

void gguf_set_flag(gguf_header *h, const char *key, bool value) {
    buffer_append_byte(begin_key(h, key, GGUF_BOOL), (char)value);
}

void gguf_set_text(gguf_header *h, const char *key, const char *text) {
    gguf_append_string(begin_key(h, key, GGUF_STRING), text, strlen(text));
}

void gguf_set_array(gguf_header *h, const char *key, gguf_type type, size_t count, buffer *items) {
    buffer *out = begin_key(h, key, GGUF_ARRAY);
    append_u32(out, type);
    append_u64(out, count);
    buffer_append(out, items->data, items->size);
    out->failed |= items->failed;
    buffer_free(items);
}

void gguf_add_tensor(gguf_header *h, const char *name, size_t rows, size_t columns, uint32_t type,
                     uint64_t bytes) {
    gguf_append_string(&h->tensors, name, strlen(name));
    append_u32(&h->tensors, rows ? 2 : 1);
    append_u64(&h->tensors, columns); /* The fastest dimension comes first. */
    if (rows)
        append_u64(&h->tensors, rows);
    append_u32(&h->tensors, type);
    append_u64(&h->tensors, h->data_bytes);
    h->data_bytes += bytes + gguf_padding(bytes);
    h->tensor_count++;
}

drover_status gguf_finish(const gguf_header *h, buffer *out, drover_error *err) {
    buffer_append_text(out, "GGUF");
    append_u32(out, 3);
    append_u64(out, h->tensor_count);
    append_u64(out, h->key_count);
    buffer_append(out, h->metadata.data, h->metadata.size);
    buffer_append(out, h->tensors.data, h->tensors.size);
    buffer_push(out, gguf_padding(out->size));
    return h->metadata.failed || h->tensors.failed ? error_memory(err) : buffer_status(out, err);
}

void gguf_free(gguf_header *h) {
    buffer_free(&h->metadata);
    buffer_free(&h->tensors);
}
