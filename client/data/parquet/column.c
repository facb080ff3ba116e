/* One column's pages: decompression, levels and values. */
#include <snappy-c.h>
#include <zlib.h>
#include <zstd.h>

#include "client/data/parquet/parquet.h"

enum { UNCOMPRESSED, SNAPPY, GZIP, ZSTD = 6 };
enum { DATA_PAGE, DICTIONARY_PAGE = 2, DATA_PAGE_V2 };
enum { PLAIN, PLAIN_DICTIONARY = 2, RLE, RLE_DICTIONARY = 8 };

#define MAX_PAGE_BYTES ((uint64_t)1 << 30)

typedef struct {
    uint64_t type, size, stored_size;
    uint64_t values, encoding, definition_encoding, repetition_encoding;
    uint64_t definition_bytes, repetition_bytes; /* Version 2, which leaves its levels uncompressed. */
    bool compressed;
} page_header;

drover_status parquet_spend(uint64_t *budget, uint64_t bytes, drover_error *err) {
    if (bytes > *budget)
        return error_input(err,
                           "the Parquet file expands to over %d times its size; if that is right, take fewer "
                           "rows with limit, or save it as JSON Lines",
                           DATA_MAX_EXPANSION);
    *budget -= bytes;
    return DROVER_OK;
}

static uint32_t runs_next(parquet_runs *runs) {
    while (!runs->left && !runs->bytes.failed) {
        uint64_t head = cursor_varint(&runs->bytes), count = head >> 1 & UINT32_MAX;
        runs->packed = NULL;
        runs->left = count;
        if (head & 1 && runs->width) {
            /* Some writers leave out the padding of the last group. */
            uint64_t size = count * runs->width, available = (uint64_t)(runs->bytes.end - runs->bytes.at);
            size = size < available ? size : available;
            runs->packed = cursor_take(&runs->bytes, size);
            runs->left = size * 8 / runs->width;
            runs->bit = 0;
        } else {
            runs->left *= head & 1 ? 8 : 1;
            runs->value = (uint32_t)cursor_fixed(&runs->bytes, (runs->width + 7) / 8);
        }
    }
    if (runs->bytes.failed)
        return 0;
    runs->left--;
    if (!runs->packed)
        return runs->value;
    uint32_t value = 0;
    for (uint32_t i = 0; i < runs->width; i++, runs->bit++)
        value |= (uint32_t)(runs->packed[runs->bit / 8] >> runs->bit % 8 & 1) << i;
    return value;
}

/* Takes the next `size` bytes as runs of values up to `highest`. */
static parquet_runs take_runs(byte_cursor *from, uint64_t size, uint32_t highest) {
    const uint8_t *start = cursor_take(from, size);
    return (parquet_runs){.bytes = {start ? start : from->at, from->at, from->failed},
                          .width = highest ? 32 - (uint32_t)__builtin_clz(highest) : 0};
}

static void read_page_details(byte_cursor *c, bool second_version, page_header *h) {
    uint64_t *first[] = {NULL, &h->values, &h->encoding, &h->definition_encoding, &h->repetition_encoding,
                         NULL, NULL};
    uint64_t *second[] = {
        NULL, &h->values, NULL, NULL, &h->encoding, &h->definition_bytes, &h->repetition_bytes};
    for (thrift_field f = {0}; thrift_next(c, &f);) {
        uint64_t *target = f.id < (int)ARRAY_COUNT(first) ? (second_version ? second : first)[f.id] : NULL;
        if (second_version && f.id == 7)
            h->compressed = thrift_bool(&f);
        if (target && !(h->type == DICTIONARY_PAGE && f.id > 2))
            *target = thrift_count(c, &f);
        else
            thrift_skip(c, &f);
    }
}

static page_header read_page_header(byte_cursor *c) {
    page_header h = {.compressed = true};
    for (thrift_field f = {0}; thrift_next(c, &f);) {
        switch (f.id) {
        case 1: h.type = thrift_count(c, &f); break;
        case 2: h.size = thrift_count(c, &f); break;
        case 3: h.stored_size = thrift_count(c, &f); break;
        case 5:
        case 7:
        case 8: read_page_details(c, f.id == 8, &h); break;
        default: thrift_skip(c, &f);
        }
    }
    return h;
}

static bool gunzip(const uint8_t *in, size_t in_size, char *out, size_t size) {
    z_stream z = {.next_in = (Bytef *)in, .avail_in = (uInt)in_size, .avail_out = (uInt)size};
    z.next_out = (Bytef *)out;
    if (inflateInit2(&z, MAX_WBITS + 32) != Z_OK)
        return false;
    bool whole = inflate(&z, Z_FINISH) == Z_STREAM_END && z.avail_out == 0;
    inflateEnd(&z);
    return whole;
}

/* Replaces `*bytes` with their `size` bytes of content, in `out`. */
static drover_status decompress(parquet_column *column, uint64_t size, buffer *out, byte_cursor *bytes,
                                drover_error *err) {
    static const char *const names[] = {[3] = "LZO", [4] = "Brotli", [5] = "LZ4", [7] = "LZ4"};
    uint64_t codec = column->codec;
    size_t in_size = (size_t)(bytes->end - bytes->at), got = size;
    if (codec == UNCOMPRESSED || (!in_size && !size))
        return DROVER_OK;
    if (codec != SNAPPY && codec != GZIP && codec != ZSTD)
        return error_input(err, "Parquet compressed with %s is not supported; use Snappy, zstd or gzip",
                           codec < ARRAY_COUNT(names) ? names[codec] : "an unknown codec");
    if (size > MAX_PAGE_BYTES)
        return error_input(err, "a Parquet page is larger than 1 GiB");
    TRY(parquet_spend(column->budget, size, err));
    if (!buffer_reserve(out, size + 1))
        return error_memory(err);
    bool whole =
        codec == SNAPPY
            ? snappy_uncompress((const char *)bytes->at, in_size, out->data, &got) == SNAPPY_OK && got == size
        : codec == GZIP ? gunzip(bytes->at, in_size, out->data, size)
                        : ZSTD_decompress(out->data, size, bytes->at, in_size) == size;
    *bytes = (byte_cursor){(const uint8_t *)out->data, (const uint8_t *)out->data + size, false};
    return whole ? DROVER_OK : parquet_damaged(err, "a page cannot be decompressed");
}

static byte_cursor take_plain(byte_cursor *from, uint64_t type) {
    uint64_t size = type == PARQUET_BYTES                            ? cursor_fixed(from, 4)
                    : type == PARQUET_INT32 || type == PARQUET_FLOAT ? 4
                                                                     : 8;
    const uint8_t *start = cursor_take(from, size);
    return (byte_cursor){start ? start : from->at, from->at, from->failed};
}

static drover_status load_dictionary(parquet_column *column, const page_header *h, byte_cursor bytes,
                                     drover_error *err) {
    TRY(decompress(column, h->size, &column->dictionary_page, &bytes, err));
    column->dictionary.size = 0;
    for (uint64_t i = 0; i < h->values; i++) {
        byte_cursor entry = take_plain(&bytes, column->node->type);
        if (entry.failed)
            return parquet_damaged(err, "a dictionary ends early");
        TRY(parquet_spend(column->budget, sizeof entry, err));
        buffer_append(&column->dictionary, &entry, sizeof entry);
    }
    return buffer_status(&column->dictionary, err);
}

static drover_status start_values(parquet_column *column, byte_cursor bytes, drover_error *err) {
    static const char *const names[] = {[5] = "DELTA_BINARY_PACKED",
                                        [6] = "DELTA_LENGTH_BYTE_ARRAY",
                                        [7] = "DELTA_BYTE_ARRAY",
                                        [9] = "BYTE_STREAM_SPLIT"};
    uint64_t encoding = column->encoding;
    column->plain = bytes;
    column->bit = 0;
    if (encoding == PLAIN_DICTIONARY || encoding == RLE_DICTIONARY) {
        /* A page of nulls may have no bytes here, so a fault waits for the first value. */
        uint32_t width = (uint32_t)cursor_fixed(&bytes, 1);
        bytes.failed |= width > 32;
        column->indexes = (parquet_runs){.bytes = bytes, .width = width};
    } else if (encoding == RLE && column->node->type == PARQUET_BOOLEAN) {
        column->indexes = take_runs(&bytes, cursor_fixed(&bytes, 4), 1);
    } else if (encoding != PLAIN) {
        return error_input(
            err, "the Parquet encoding %s is not supported; write the file with plain or dictionary encoding",
            encoding < ARRAY_COUNT(names) && names[encoding] ? names[encoding] : "of this page");
    }
    return DROVER_OK;
}

static drover_status load_data(parquet_column *column, const page_header *h, byte_cursor bytes,
                               drover_error *err) {
    const parquet_node *node = column->node;
    if (h->type == DATA_PAGE_V2) {
        column->repetitions = take_runs(&bytes, h->repetition_bytes, node->repeated);
        column->definitions = take_runs(&bytes, h->definition_bytes, node->defined);
        if (bytes.failed || h->size < h->repetition_bytes + h->definition_bytes)
            return parquet_damaged(err, "a page's levels are longer than the page");
        if (h->compressed)
            TRY(decompress(column, h->size - h->repetition_bytes - h->definition_bytes, &column->page, &bytes,
                           err));
    } else {
        if ((node->repeated && h->repetition_encoding != RLE) ||
            (node->defined && h->definition_encoding != RLE))
            return error_input(err, "Parquet levels in the encoding BIT_PACKED are not supported");
        TRY(decompress(column, h->size, &column->page, &bytes, err));
        if (node->repeated)
            column->repetitions = take_runs(&bytes, cursor_fixed(&bytes, 4), node->repeated);
        if (node->defined)
            column->definitions = take_runs(&bytes, cursor_fixed(&bytes, 4), node->defined);
    }
    column->page_left = h->values;
    column->encoding = h->encoding;
    return start_values(column, bytes, err);
}

static drover_status load_page(parquet_column *column, drover_error *err) {
    if (!column->node->is_readable)
        return error_input(err, "Parquet dates, times, decimals and fixed-size values are not supported; "
                                "save the column as text");
    const uint8_t *before = column->pages.at;
    page_header h = read_page_header(&column->pages);
    const uint8_t *start = cursor_take(&column->pages, h.stored_size);
    if (!start)
        return parquet_damaged(err, "a page lies outside its column");
    TRY(parquet_spend(column->budget, (uint64_t)(start - before), err));
    byte_cursor bytes = {start, column->pages.at, false};
    if (h.type == DICTIONARY_PAGE)
        return load_dictionary(column, &h, bytes, err);
    return h.type == DATA_PAGE || h.type == DATA_PAGE_V2 ? load_data(column, &h, bytes, err) : DROVER_OK;
}

drover_status parquet_peek(parquet_column *column, drover_error *err) {
    if (column->loaded || !column->values_left)
        return DROVER_OK;
    while (!column->page_left)
        TRY(load_page(column, err));
    const parquet_node *node = column->node;
    column->page_left--;
    column->values_left--;
    column->defined = node->defined ? runs_next(&column->definitions) : 0;
    column->repeated = node->repeated ? runs_next(&column->repetitions) : 0;
    column->loaded = true;
    if (column->defined > node->defined || column->repeated > node->repeated ||
        (node->defined && column->definitions.bytes.failed) ||
        (node->repeated && column->repetitions.bytes.failed))
        return parquet_damaged(err, "a page's levels cannot be read");
    return DROVER_OK;
}

drover_status parquet_take(parquet_column *column, byte_cursor *value, drover_error *err) {
    static const uint8_t booleans[] = {0, 1};
    column->loaded = false;
    if (column->encoding == PLAIN && column->node->type != PARQUET_BOOLEAN) {
        *value = take_plain(&column->plain, column->node->type);
    } else if (column->encoding == PLAIN) {
        byte_cursor bytes = column->plain;
        cursor_take(&bytes, column->bit / 8);
        uint64_t bit = cursor_fixed(&bytes, 1) >> column->bit++ % 8 & 1;
        *value = (byte_cursor){&booleans[bit], &booleans[bit] + 1, bytes.failed};
    } else {
        uint32_t index = runs_next(&column->indexes);
        if (column->encoding == RLE)
            *value = (byte_cursor){&booleans[index & 1], &booleans[index & 1] + 1, false};
        else if (index < BUFFER_COUNT(&column->dictionary, byte_cursor))
            *value = BUFFER_ITEMS(&column->dictionary, byte_cursor)[index];
        else
            return parquet_damaged(err, "a value is not in its dictionary");
        value->failed = column->indexes.bytes.failed;
    }
    return value->failed ? parquet_damaged(err, "a page ends early") : DROVER_OK;
}
