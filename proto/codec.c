#include "proto/codec.h"

#include <stdlib.h>
#include <string.h>

#include "common/text.h"

enum { FIRST_INCIDENTAL_FIELD = 100, UNPACK_GROWTH = 24, UNPACK_ALLOWANCE_BYTES = 8 << 20 };

/* ---- Walking fields ---- */

/* The values that a field holds, side by side. An absent one, or a zero outside a oneof, has none. */
typedef struct {
    const char *first;
    size_t count, stride;
} field_values;

static size_t value_size(ProtobufCType type) {
    switch (type) {
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_SFIXED64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
    case PROTOBUF_C_TYPE_DOUBLE: return 8;
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE: return sizeof(void *);
    case PROTOBUF_C_TYPE_BYTES: return sizeof(ProtobufCBinaryData);
    default: return 4;
    }
}

static const void *pointer_at(const void *value) {
    return *(const void *const *)value;
}

static uint64_t number_at(const void *value, size_t size) {
    return size == 8 ? *(const uint64_t *)value : *(const uint32_t *)value;
}

static bool is_zero(ProtobufCType type, const void *value) {
    if (type == PROTOBUF_C_TYPE_MESSAGE)
        return !pointer_at(value);
    if (type == PROTOBUF_C_TYPE_STRING)
        return !pointer_at(value) || !*(const char *)pointer_at(value);
    if (type == PROTOBUF_C_TYPE_BYTES)
        return ((const ProtobufCBinaryData *)value)->len == 0;
    return number_at(value, value_size(type)) == 0;
}

static field_values values_of(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field) {
    const char *member = (const char *)message + field->offset;
    const void *quantifier = (const char *)message + field->quantifier_offset;
    field_values values = {.first = member, .stride = value_size(field->type)};
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        values.first = pointer_at(member);
        values.count = *(const size_t *)quantifier;
    } else if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) {
        values.count = *(const uint32_t *)quantifier == field->id &&
                       (field->type != PROTOBUF_C_TYPE_MESSAGE || pointer_at(member));
    } else {
        values.count = !is_zero(field->type, member);
    }
    return values;
}

/* ---- Checking ---- */

static drover_status check_message(const ProtobufCMessage *message, drover_error *err);

static drover_status check_value(const ProtobufCFieldDescriptor *field, const void *value,
                                 drover_error *err) {
    if (field->type == PROTOBUF_C_TYPE_MESSAGE)
        return check_message(pointer_at(value), err);
    if (field->type == PROTOBUF_C_TYPE_ENUM &&
        !protobuf_c_enum_descriptor_get_value(field->descriptor, *(const int *)value))
        return error_input(err, "%s has the unknown value %d", field->name, *(const int *)value);
    if (field->type == PROTOBUF_C_TYPE_BYTES && text_ends_with(field->name, "hash") &&
        ((const ProtobufCBinaryData *)value)->len != HASH_BYTES)
        return error_input(err, "%s is not %d bytes long", field->name, HASH_BYTES);
    return DROVER_OK;
}

static drover_status check_message(const ProtobufCMessage *message, drover_error *err) {
    const ProtobufCMessageDescriptor *type = message->descriptor;
    if (type == &drover__blob__descriptor && ((const Drover__Blob *)message)->hash.len == 0)
        return error_input(err, "a blob has no hash");
    if (type == &drover__file__descriptor && !((const Drover__File *)message)->blob)
        return error_input(err, "a file has no blob");
    for (unsigned index = 0; index < type->n_fields; index++) {
        const ProtobufCFieldDescriptor *field = &type->fields[index];
        if (field->type != PROTOBUF_C_TYPE_MESSAGE && field->type != PROTOBUF_C_TYPE_ENUM &&
            field->type != PROTOBUF_C_TYPE_BYTES)
            continue;
        field_values values = values_of(message, field);
        for (size_t i = 0; i < values.count; i++)
            TRY(check_value(field, values.first + i * values.stride, err));
    }
    return DROVER_OK;
}

/* ---- Packing ---- */

void *codec_new(arena *memory, const ProtobufCMessageDescriptor *type) {
    void *message = arena_alloc(memory, type->sizeof_message);
    if (message)
        protobuf_c_message_init(type, message);
    return message;
}

void codec_pack(const ProtobufCMessage *message, buffer *out) {
    if (buffer_reserve(out, protobuf_c_message_get_packed_size(message)))
        buffer_resize(out, out->size + protobuf_c_message_pack(message, (uint8_t *)out->data + out->size));
}

typedef struct {
    arena *memory;
    size_t bytes_left;
} budget;

static void *budget_alloc(void *user, size_t size) {
    budget *b = user;
    if (size > b->bytes_left)
        return NULL;
    b->bytes_left -= size;
    return arena_alloc(b->memory, size);
}

static void budget_free(void *user, void *pointer) {
    (void)user, (void)pointer;
}

static void *unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size, budget limit,
                    drover_error *err) {
    ProtobufCAllocator allocator = {budget_alloc, budget_free, &limit};
    ProtobufCMessage *message = protobuf_c_message_unpack(type, &allocator, size, data);
    if (message && check_message(message, err) == DROVER_OK)
        return message;
    if (message)
        error_prepend(err, "a malformed %s message", type->short_name);
    else if (arena_status(limit.memory, err) == DROVER_OK)
        error_write(err, DROVER_ERROR_INPUT, "a malformed %s message", type->short_name);
    return NULL;
}

void *codec_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size, arena *memory,
                   drover_error *err) {
    return unpack(type, data, size, (budget){memory, size * UNPACK_GROWTH + UNPACK_ALLOWANCE_BYTES}, err);
}

void *codec_unpack_stored(const ProtobufCMessageDescriptor *type, const void *data, size_t size,
                          arena *memory, drover_error *err) {
    return unpack(type, data, size, (budget){memory, SIZE_MAX}, err);
}

void *codec_clone(const ProtobufCMessage *message, arena *memory, drover_error *err) {
    buffer bytes = {0};
    codec_pack(message, &bytes);
    void *copy = NULL;
    if (buffer_status(&bytes, err) == DROVER_OK)
        copy = codec_unpack_stored(message->descriptor, bytes.data, bytes.size, memory, err);
    buffer_free(&bytes);
    return copy;
}

/* ---- Hashing ---- */

static void hash_message(hasher *h, const ProtobufCMessage *message, codec_fields fields);

static void hash_value(hasher *h, ProtobufCType type, const void *value, codec_fields fields) {
    const ProtobufCBinaryData *bytes = value;
    if (type == PROTOBUF_C_TYPE_MESSAGE)
        hash_message(h, pointer_at(value), fields);
    else if (type == PROTOBUF_C_TYPE_STRING)
        hasher_add_field(h, pointer_at(value), pointer_at(value) ? strlen(pointer_at(value)) : 0);
    else if (type == PROTOBUF_C_TYPE_BYTES)
        hasher_add_field(h, bytes->data, bytes->len);
    else
        hasher_add_u64(h, number_at(value, value_size(type)));
}

/* Each field that has values gives its number, their count and the values; the number 0 ends the message. */
static void hash_message(hasher *h, const ProtobufCMessage *message, codec_fields fields) {
    const ProtobufCMessageDescriptor *type = message->descriptor;
    for (unsigned index = 0; index < type->n_fields; index++) {
        const ProtobufCFieldDescriptor *field = &type->fields[index];
        field_values values = values_of(message, field);
        if (values.count == 0 || (fields == CODEC_WITHOUT_INCIDENTAL && field->id >= FIRST_INCIDENTAL_FIELD))
            continue;
        hasher_add_u64(h, field->id);
        hasher_add_u64(h, values.count);
        for (size_t i = 0; i < values.count; i++)
            hash_value(h, field->type, values.first + i * values.stride, fields);
    }
    hasher_add_u64(h, 0);
}

hash256 codec_hash(const ProtobufCMessage *message, codec_fields fields) {
    hasher h;
    hasher_begin(&h);
    hash_message(&h, message, fields);
    return hasher_end(&h);
}

/* ---- Blobs and files ---- */

drover_status codec_each_blob(const ProtobufCMessage *message, codec_blob_fn *visit, void *user,
                              drover_error *err) {
    const ProtobufCMessageDescriptor *type = message->descriptor;
    if (type == &drover__blob__descriptor)
        return visit(user, (const Drover__Blob *)message, err);
    for (unsigned index = 0; index < type->n_fields; index++) {
        const ProtobufCFieldDescriptor *field = &type->fields[index];
        if (field->type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        field_values values = values_of(message, field);
        for (size_t i = 0; i < values.count; i++)
            TRY(codec_each_blob(pointer_at(values.first + i * values.stride), visit, user, err));
    }
    return DROVER_OK;
}

Drover__Blob *codec_new_blob(arena *memory, const hash256 *hash, uint64_t size) {
    Drover__Blob *blob = CODEC_NEW(memory, Blob, blob);
    uint8_t *bytes = arena_copy(memory, hash->bytes, HASH_BYTES);
    if (!blob || !bytes)
        return NULL;
    blob->hash = (ProtobufCBinaryData){HASH_BYTES, bytes};
    blob->size = size;
    return blob;
}

Drover__File *codec_new_file(arena *memory, const char *name, const Drover__Blob *blob) {
    Drover__File *file = CODEC_NEW(memory, File, file);
    if (!file || !name || !blob)
        return NULL;
    hash256 hash = codec_blob_hash(blob);
    file->name = arena_strdup(memory, name);
    file->blob = codec_new_blob(memory, &hash, blob->size);
    return file->name && file->blob ? file : NULL;
}

hash256 codec_blob_hash(const Drover__Blob *blob) {
    hash256 hash = {{0}};
    if (blob && blob->hash.len == HASH_BYTES)
        memcpy(hash.bytes, blob->hash.data, HASH_BYTES);
    return hash;
}

const Drover__Blob *codec_find_file(Drover__File *const *files, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(files[i]->name, name) == 0)
            return files[i]->blob;
    return NULL;
}

static int compare_files(const void *a, const void *b) {
    return strcmp((*(Drover__File *const *)a)->name, (*(Drover__File *const *)b)->name);
}

void codec_sort_files(Drover__File **files, size_t count) {
    if (count > 1)
        qsort(files, count, sizeof *files, compare_files);
}
