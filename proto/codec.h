/* Any message to bytes and back, and what can be done to one by walking its fields.
 *
 * An unpacked message lives in the caller's arena. Its enums and hashes have been checked, but any of its
 * submessages may still be NULL. */
#ifndef DROVER_PROTO_CODEC_H
#define DROVER_PROTO_CODEC_H

#include "common/arena.h"
#include "common/buffer.h"
#include "common/hash.h"
#include "proto/schemas/base.pb-c.h"

/* A message with its defaults, or NULL. The second form takes the name in both of protobuf-c's spellings:
 * CODEC_NEW(memory, Job, job). */
void *codec_new(arena *memory, const ProtobufCMessageDescriptor *type);
#define CODEC_NEW(memory, Type, type) ((Drover__##Type *)codec_new((memory), &drover__##type##__descriptor))

/* Appends the message's bytes. */
void codec_pack(const ProtobufCMessage *message, buffer *out);

/* Returns NULL on failure. A message whose memory would be far more than `size` is refused. */
void *codec_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size, arena *memory,
                   drover_error *err);

/* The same without that bound, for what has been accepted already: a task's empty rows grow a hundredfold. */
void *codec_unpack_stored(const ProtobufCMessageDescriptor *type, const void *data, size_t size,
                          arena *memory, drover_error *err);

/* A deep copy, or NULL. */
void *codec_clone(const ProtobufCMessage *message, arena *memory, drover_error *err);

typedef enum { CODEC_ALL_FIELDS, CODEC_WITHOUT_INCIDENTAL } codec_fields;

/* A hash of the values, never of protobuf's bytes. Zero values are left out, so adding a field changes no
 * hash. Incidental fields are those numbered 100 or more. */
hash256 codec_hash(const ProtobufCMessage *message, codec_fields fields);

/* Visits every Blob at any depth, repeats included, until a visit fails. */
typedef drover_status codec_blob_fn(void *user, const Drover__Blob *blob, drover_error *err);
drover_status codec_each_blob(const ProtobufCMessage *message, codec_blob_fn *visit, void *user,
                              drover_error *err);

/* NULL if memory runs out. */
Drover__Blob *codec_new_blob(arena *memory, const hash256 *hash, uint64_t size);
Drover__File *codec_new_file(arena *memory, const char *name, const Drover__Blob *blob);

/* All zeros for NULL, which no store holds. */
hash256 codec_blob_hash(const Drover__Blob *blob);
/* The blob of the file called `name`, or NULL. */
const Drover__Blob *codec_find_file(Drover__File *const *files, size_t count, const char *name);
void codec_sort_files(Drover__File **files, size_t count);

#endif
