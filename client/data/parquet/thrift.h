/* Thrift's compact protocol, in which Parquet keeps its metadata. A cursor never reads past its end: after
 * the first fault it sets `failed`, and every read gives zero and every loop ends.
 */
#ifndef DROVER_CLIENT_DATA_PARQUET_THRIFT_H
#define DROVER_CLIENT_DATA_PARQUET_THRIFT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const uint8_t *at, *end;
    bool failed;
} byte_cursor;

/* NULL if fewer bytes are left. */
const uint8_t *cursor_take(byte_cursor *c, uint64_t size);
/* An unsigned number of up to eight bytes, lowest first. */
uint64_t cursor_fixed(byte_cursor *c, size_t size);
uint64_t cursor_varint(byte_cursor *c);

/* Start from {0} for each struct. */
typedef struct {
    int id, type;
} thrift_field;

/* Moves to a struct's next field, whose value must then be read or skipped. False after the last. */
bool thrift_next(byte_cursor *c, thrift_field *field);
void thrift_skip(byte_cursor *c, const thrift_field *field);
/* A size, an offset or an enum: a negative one is a fault. */
uint64_t thrift_count(byte_cursor *c, const thrift_field *field);
bool thrift_bool(const thrift_field *field);
byte_cursor thrift_bytes(byte_cursor *c, const thrift_field *field);
/* Enters a list of structs and returns their number. */
size_t thrift_structs(byte_cursor *c, const thrift_field *field);

#endif
