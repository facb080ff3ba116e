#include "client/data/parquet/thrift.h"

enum { TRUE = 1, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT, UUID };

#define MAX_DEPTH 32

static void fail(byte_cursor *c) {
    c->failed = true;
    c->at = c->end;
}

const uint8_t *cursor_take(byte_cursor *c, uint64_t size) {
    if (c->failed || !c->at || size > (uint64_t)(c->end - c->at)) {
        fail(c);
        return NULL;
    }
    c->at += size;
    return c->at - size;
}

uint64_t cursor_fixed(byte_cursor *c, size_t size) {
    const uint8_t *bytes = cursor_take(c, size);
    uint64_t value = 0;
    for (size_t i = 0; bytes && i < size; i++)
        value |= (uint64_t)bytes[i] << 8 * i;
    return value;
}

uint64_t cursor_varint(byte_cursor *c) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        uint64_t byte = cursor_fixed(c, 1);
        value |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            return c->failed ? 0 : value;
    }
    fail(c);
    return 0;
}

bool thrift_next(byte_cursor *c, thrift_field *field) {
    int head = (int)cursor_fixed(c, 1);
    if (!head)
        return false;
    field->type = head & 15;
    field->id = (head >> 4 ? field->id + (head >> 4) : (int)(cursor_varint(c) >> 1 & 0xffff)) & 0xffff;
    return !c->failed;
}

/* Every item takes a byte, which bounds their number. */
static size_t enter_list(byte_cursor *c, int *item_type) {
    uint64_t head = cursor_fixed(c, 1), count = head >> 4 == 15 ? cursor_varint(c) : head >> 4;
    *item_type = (int)(head & 15);
    if (count > (uint64_t)(c->end - c->at))
        fail(c);
    return c->failed ? 0 : count;
}

/* A boolean is in its field's header, but takes a byte as an item. */
static int as_item(int type) {
    return type == TRUE || type == FALSE ? BYTE : type;
}

static void skip(byte_cursor *c, int type, int depth) {
    if (depth > MAX_DEPTH || type < TRUE || type > UUID) {
        fail(c);
    } else if (type == BYTE || type == DOUBLE || type == UUID) {
        cursor_take(c, type == BYTE ? 1 : type == DOUBLE ? 8 : 16);
    } else if (type >= I16 && type <= I64) {
        cursor_varint(c);
    } else if (type == BINARY) {
        cursor_take(c, cursor_varint(c));
    } else if (type == LIST || type == SET) {
        int item_type;
        for (size_t count = enter_list(c, &item_type); count && !c->failed; count--)
            skip(c, as_item(item_type), depth + 1);
    } else if (type == MAP) {
        uint64_t count = cursor_varint(c);
        for (int types = count ? (int)cursor_fixed(c, 1) : 0; count && !c->failed; count--) {
            skip(c, as_item(types >> 4), depth + 1);
            skip(c, as_item(types & 15), depth + 1);
        }
    } else if (type == STRUCT) {
        for (thrift_field field = {0}; thrift_next(c, &field);)
            skip(c, field.type, depth + 1);
    }
}

void thrift_skip(byte_cursor *c, const thrift_field *field) {
    skip(c, field->type, 0);
}

uint64_t thrift_count(byte_cursor *c, const thrift_field *field) {
    uint64_t zigzag = cursor_varint(c);
    if (field->type < I16 || field->type > I64 || zigzag & 1)
        fail(c);
    return c->failed ? 0 : zigzag >> 1;
}

bool thrift_bool(const thrift_field *field) {
    return field->type == TRUE;
}

byte_cursor thrift_bytes(byte_cursor *c, const thrift_field *field) {
    if (field->type != BINARY)
        fail(c);
    const uint8_t *bytes = cursor_take(c, cursor_varint(c));
    return (byte_cursor){bytes ? bytes : c->at, c->at, c->failed};
}

size_t thrift_structs(byte_cursor *c, const thrift_field *field) {
    int item_type;
    size_t count = enter_list(c, &item_type);
    if (field->type != LIST || (count && item_type != STRUCT))
        fail(c);
    return c->failed ? 0 : count;
}
