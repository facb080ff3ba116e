/* One column's pages: their headers, levels and values. */
#include "client/data/parquet/parquet.h"

enum { DATA_PAGE, DICTIONARY_PAGE = 2, DATA_PAGE_V2 };
enum { PLAIN, PLAIN_DICTIONARY = 2, RLE, RLE_DICTIONARY = 8 };

typedef struct {
    uint64_t type, size, stored_size;
    uint64_t values, encoding, definition_encoding, repetition_encoding;
    uint64_t definition_bytes, repetition_bytes; /* Version 2, which leaves its levels uncompressed. */
    bool compressed;
} page_header;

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

static byte_cursor take_plain(byte_cursor *from, uint64_t type) {
    uint64_t size = type == PARQUET_BYTES                            ? cursor_fixed(from, 4)
                    : type == PARQUET_INT32 || type == PARQUET_FLOAT ? 4
                                                                     : 8;
    const uint8_t *start = cursor_take(from, size);
    return (byte_cursor){start ? start : from->at, from->at, from->failed};
}

static drover_status load_dictionary(parquet_column *column, const page_header *h, byte_cursor bytes,
                                     drover_error *err) {
    TRY(parquet_decompress(column, h->size, &column->dictionary_page, &bytes, err));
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
        TRY(parquet_make_plain(column, &column->plain, err));
        column->encoding = PLAIN;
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
            TRY(parquet_decompress(column, h->size - h->repetition_bytes - h->definition_bytes, &column->page,
                                   &bytes, err));
    } else {
        if ((node->repeated && h->repetition_encoding != RLE) ||
            (node->defined && h->definition_encoding != RLE))
            return error_input(err, "Parquet levels in the encoding BIT_PACKED are not supported");
        TRY(parquet_decompress(column, h->size, &column->page, &bytes, err));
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
