/* A narrow reader of Parquet: text, JSON, numbers, booleans, and lists and structs of them; every encoding of
 * values; both versions of data page; Snappy, gzip, LZ4 and zstd. Anything else is refused by name, and only
 * in a column that is wanted. The whole file is in memory, and each column holds one page at a time.
 */
#ifndef DROVER_CLIENT_DATA_PARQUET_PARQUET_H
#define DROVER_CLIENT_DATA_PARQUET_PARQUET_H

#include "client/data/data.h"
#include "client/data/parquet/thrift.h"

enum {
    PARQUET_BOOLEAN,
    PARQUET_INT32,
    PARQUET_INT64,
    PARQUET_INT96,
    PARQUET_FLOAT,
    PARQUET_DOUBLE,
    PARQUET_BYTES
};
enum { PARQUET_REQUIRED, PARQUET_OPTIONAL, PARQUET_REPEATED };
enum {
    PARQUET_DELTA_BINARY_PACKED = 5,
    PARQUET_DELTA_LENGTH_BYTE_ARRAY,
    PARQUET_DELTA_BYTE_ARRAY,
    PARQUET_BYTE_STREAM_SPLIT = 9
};

/* A node of the schema. Its columns are the leaves at or below it. */
typedef struct parquet_node {
    const char *name;
    uint64_t type, repetition;
    bool is_unsigned, is_json;
    bool is_readable;           /* Not a date, a time, a decimal or of a fixed size. */
    uint32_t defined, repeated; /* The highest levels here. */
    struct parquet_node *first, *next;
    size_t first_column, column_count;
    config_strings class_names; /* Of a `datasets` ClassLabel. */
} parquet_node;

/* Runs of equal values and of bit-packed ones, in turn. */
typedef struct {
    byte_cursor bytes;
    uint32_t width, value;
    uint64_t left;
    const uint8_t *packed; /* NULL in a run of equal values. */
    uint64_t bit;
} parquet_runs;

typedef struct {
    const parquet_node *node;
    uint64_t *budget;            /* The bytes that the file may still expand to. */
    uint64_t codec, values_left; /* In the chunk. */
    byte_cursor pages;

    buffer page, dictionary_page, rewritten;
    buffer dictionary; /* byte_cursor for each entry */
    uint64_t page_left, encoding, bit;
    parquet_runs definitions, repetitions, indexes;
    byte_cursor plain;

    bool loaded; /* The levels of the next entry are known. */
    uint32_t defined, repeated;
} parquet_column;

typedef struct {
    byte_cursor bytes; /* The whole file. */
    arena memory;
    parquet_node root;
    parquet_column *columns; /* [root.column_count] */
    byte_cursor row_groups;  /* Those not yet begun. */
    size_t row_group_count;
    uint64_t budget;
} parquet_file;

/* Errors from these do not name the file. */
#define parquet_damaged(err, what) error_input((err), "the Parquet file is damaged: %s", (what))

/* Needs `bytes` and `budget`. */
drover_status parquet_read_footer(parquet_file *file, drover_error *err);
/* Points each column at its chunk in the next row group. */
drover_status parquet_next_row_group(parquet_file *file, uint64_t *rows, drover_error *err);

static inline drover_status parquet_spend(uint64_t *budget, uint64_t bytes, drover_error *err) {
    if (bytes > *budget)
        return error_input(err,
                           "the Parquet file expands to over %d times its size; if that is right, take fewer "
                           "rows with limit, or save it as JSON Lines",
                           DATA_MAX_EXPANSION);
    *budget -= bytes;
    return DROVER_OK;
}

/* Replaces `*bytes` with their `size` bytes of content, in `out`. */
drover_status parquet_decompress(parquet_column *column, uint64_t size, buffer *out, byte_cursor *bytes,
                                 drover_error *err);
/* Replaces the values of a page that has just been loaded with the same as PLAIN has them. */
drover_status parquet_make_plain(parquet_column *column, byte_cursor *bytes, drover_error *err);

/* Loads the levels of the column's next entry. At the chunk's end, `loaded` stays false. */
drover_status parquet_peek(parquet_column *column, drover_error *err);
/* The bytes of the value in a loaded entry that is defined. They last until the column is next peeked. */
drover_status parquet_take(parquet_column *column, byte_cursor *value, drover_error *err);

#endif
