/* The delta encodings and byte-stream split. A page in one of them is rewritten whole as PLAIN. */
#include <string.h>

#include "client/data/parquet/parquet.h"

typedef struct {
    byte_cursor bytes;
    uint64_t most; /* The page's values, nulls included. */
    uint64_t *budget;
    drover_error *err;
} page;

static uint64_t zigzag(byte_cursor *c) {
    uint64_t bits = cursor_varint(c);
    return bits >> 1 ^ -(bits & 1);
}

static void append_fixed(buffer *out, uint64_t value, size_t size) {
    uint8_t bytes[sizeof value];
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)(value >> 8 * i);
    buffer_append(out, bytes, size);
}

static uint64_t unpack(const uint8_t *packed, uint64_t index, unsigned width) {
    uint64_t value = 0, bit = index * width;
    for (unsigned got = 0; got < width; got += 8 - bit % 8, bit += 8 - bit % 8)
        value |= (uint64_t)(packed[bit / 8] >> bit % 8) << got;
    return width < 64 ? value & (((uint64_t)1 << width) - 1) : value;
}

/* DELTA_BINARY_PACKED: a header and the first value; then blocks, each with its least difference, a width for
 * each of its miniblocks, and those, which hold what each difference has over the least. Sums wrap around. */
static drover_status read_deltas(page *p, size_t size, buffer *out) {
    byte_cursor *c = &p->bytes;
    uint64_t block_values = cursor_varint(c), miniblocks = cursor_varint(c), left = cursor_varint(c);
    uint64_t value = zigzag(c), each = miniblocks ? block_values / miniblocks : 0;
    if (c->failed || left > p->most || left > UINT32_MAX || !each || each % 8 || each > UINT32_MAX)
        return parquet_damaged(p->err, "a page's differences cannot be read");
    TRY(parquet_spend(p->budget, left * size, p->err));
    if (left) {
        append_fixed(out, value, size);
        left--;
    }
    while (left) {
        uint64_t least = zigzag(c);
        const uint8_t *widths = cursor_take(c, miniblocks);
        for (uint64_t m = 0; left && m < miniblocks; m++) {
            const uint8_t *packed = widths && widths[m] <= 64 ? cursor_take(c, each / 8 * widths[m]) : NULL;
            if (!packed)
                return parquet_damaged(p->err, "a page's differences end early");
            for (uint64_t i = 0; left && i < each; i++, left--)
                append_fixed(out, value += least + unpack(packed, i, widths[m]), size);
        }
    }
    return buffer_status(out, p->err);
}

static byte_cursor cursor_over(const buffer *bytes) {
    const uint8_t *start = (const uint8_t *)buffer_text(bytes);
    return (byte_cursor){start, start + bytes->size, false};
}

/* Each text is the start of the one before it, if there are `prefixes`, and then its own bytes. */
static drover_status join_texts(page *p, const buffer *prefixes, const buffer *lengths, buffer *out) {
    byte_cursor shared = cursor_over(prefixes), own = cursor_over(lengths);
    for (size_t last = 0, last_size = 0; own.at < own.end;) {
        uint64_t prefix = prefixes->size ? cursor_fixed(&shared, 4) : 0, length = cursor_fixed(&own, 4);
        const uint8_t *rest = cursor_take(&p->bytes, length);
        if (!rest || shared.failed || prefix > last_size || prefix + length > UINT32_MAX)
            return parquet_damaged(p->err, "a page's texts end early");
        TRY(parquet_spend(p->budget, prefix, p->err));
        append_fixed(out, prefix + length, 4);
        char *text = buffer_push(out, prefix + length);
        if (!text)
            return error_memory(p->err);
        memcpy(text, out->data + last, prefix);
        memcpy(text + prefix, rest, length);
        last = (size_t)(text - out->data);
        last_size = prefix + length;
    }
    return DROVER_OK;
}

static drover_status read_texts(page *p, bool with_prefixes, buffer *out) {
    buffer prefixes = {0}, lengths = {0};
    drover_status status = with_prefixes ? read_deltas(p, 4, &prefixes) : DROVER_OK;
    if (status == DROVER_OK)
        status = read_deltas(p, 4, &lengths);
    if (status == DROVER_OK)
        status = join_texts(p, &prefixes, &lengths, out);
    buffer_free(&prefixes);
    buffer_free(&lengths);
    return status;
}

/* BYTE_STREAM_SPLIT: the first byte of every value, then the second, and so on. */
static drover_status join_streams(page *p, size_t size, buffer *out) {
    size_t total = (size_t)(p->bytes.end - p->bytes.at), count = total / size;
    if (total % size)
        return parquet_damaged(p->err, "a page's streams differ in length");
    char *values = buffer_push(out, total);
    for (size_t i = 0; values && i < total; i++)
        values[i] = (char)p->bytes.at[i % size * count + i / size];
    return buffer_status(out, p->err);
}

drover_status parquet_make_plain(parquet_column *column, byte_cursor *bytes, drover_error *err) {
    uint64_t type = column->node->type, encoding = column->encoding;
    page p = {*bytes, column->page_left, column->budget, err};
    size_t size = type == PARQUET_INT32 || type == PARQUET_FLOAT ? 4 : 8;
    buffer *out = &column->rewritten;
    out->size = 0;
    if (bytes->at == bytes->end) /* A page of nulls. */
        return DROVER_OK;
    if (encoding == PARQUET_DELTA_BINARY_PACKED && (type == PARQUET_INT32 || type == PARQUET_INT64))
        TRY(read_deltas(&p, size, out));
    else if ((encoding == PARQUET_DELTA_LENGTH_BYTE_ARRAY || encoding == PARQUET_DELTA_BYTE_ARRAY) &&
             type == PARQUET_BYTES)
        TRY(read_texts(&p, encoding == PARQUET_DELTA_BYTE_ARRAY, out));
    else if (encoding == PARQUET_BYTE_STREAM_SPLIT && type != PARQUET_BYTES && type != PARQUET_BOOLEAN)
        TRY(join_streams(&p, size, out));
    else
        return error_input(err,
                           "the Parquet encoding of this page is not supported; write the file with plain "
                           "or dictionary encoding");
    *bytes = cursor_over(out);
    return DROVER_OK;
}
