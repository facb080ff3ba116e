/* Rows from a data file in any format, one at a time and in the file's order.
 *
 * A row is an object of named values, which lives only during the visit. All text is valid UTF-8, is followed
 * by a NUL and is never trimmed. Text formats are streamed; a Parquet file is held in memory.
 */
#ifndef DROVER_CLIENT_DATA_DATA_H
#define DROVER_CLIENT_DATA_DATA_H

#include <stdint.h>

#include "client/config/config.h"
#include "common/arena.h"
#include "common/buffer.h"

#define DATA_MAX_ROW_BYTES ((size_t)64 << 20)
#define DATA_MAX_ROW_VALUES 1000000
#define DATA_MAX_COLUMNS 10000
#define DATA_MAX_DEPTH 64
#define DATA_MAX_FILE_BYTES ((uint64_t)16 << 30)
/* Compressed data may grow to the larger of these. */
#define DATA_FREE_EXPANSION_BYTES ((uint64_t)256 << 20)
#define DATA_MAX_EXPANSION 200

typedef enum { DATA_NULL, DATA_TEXT, DATA_NUMBER, DATA_BOOL, DATA_LIST, DATA_OBJECT } data_kind;

typedef struct data_value {
    data_kind kind : 8;
    bool taken;       /* Something uses it: see data_take. */
    bool untyped;     /* A table's cell, whose text may stand for a number; or a null that Parquet has for a
                         missing field. */
    uint32_t line;    /* Of a row: where it starts, from 1. In Parquet, its number. */
    const char *name; /* Within an object. */
    const char *text; /* A number's and a boolean's too; "" for the other kinds. */
    size_t length;
    struct data_value *first, *next; /* What it holds, and what follows it. */
} data_value;

typedef drover_status data_visit(void *user, const data_value *row, drover_error *err);

typedef struct {
    const char *path;
    const config_dataset *dataset; /* For its format, encoding, delimiter, quotes and columns. */
    /* The columns that the caller may ask for. They tell a header from a title, and others may read as null.
     */
    config_strings wanted;
    config_strings optional; /* Also read, but they tell nothing, and what is not text in them is no error. */
    bool whole_rows;         /* Every column is read, wanted or not. */
    bool unlimited;          /* Nothing is kept, so DATA_MAX_FILE_BYTES holds only for Parquet. */
    bool may_be_empty;       /* As one shard of several may. */
    size_t max_rows;         /* 0: all. */
    data_visit *visit;
    void *user;
} data_request;

/* An error from `visit` gets the row's place put before it. A file without rows is an error. */
drover_status data_read(const data_request *request, drover_error *err);
/* Appends a plain text file as one text, blank lines included, with every line ending in a line feed alone.
 * It may stop once it has `enough_bytes`. Of the request it reads the path and the dataset. */
drover_status data_read_whole(const data_request *request, size_t enough_bytes, buffer *out,
                              drover_error *err);

/* Whether two names are equal but for letter case, spaces, _ and -. */
bool data_same_name(const char *a, const char *b);
bool data_is_wanted(const data_request *request, const char *name);
/* Whether it is wanted or optional, or rows are whole. */
bool data_is_read(const data_request *request, const char *name);
/* The member with this very name, else one with the same name as above, else NULL. */
const data_value *data_member(const data_value *object, const char *name);
/* The same, and marks it as taken. What is never taken can be named to the user: see dataset/unused.h. */
const data_value *data_take(const data_value *object, const char *name);
void data_take_all(const data_value *object);
/* As data_take, but "a.b" and "a.0" also lead into objects and lists. */
const data_value *data_lookup(const data_value *row, const char *path);
/* As data_lookup, but a missing or null column is an error. */
drover_status data_need_column(const data_value *row, const char *path, const data_value **value,
                               drover_error *err);
/* An input error that says `problem` and lists the row's columns. */
drover_status data_column_error(const data_value *row, const char *problem, drover_error *err);

/* Text as it is, and anything else as Python's json.dumps writes it. A member without a name is left out. */
void data_append(buffer *out, const data_value *value);
/* Either may be NULL. */
bool data_equal(const data_value *a, const data_value *b);
/* A deep copy, without what follows it. NULL if memory fails. */
data_value *data_copy(arena *memory, const data_value *value);
/* One JSON value that is all of `text`, which a NUL follows. */
drover_status data_parse_json(arena *memory, const char *text, size_t length, data_value **out,
                              drover_error *err);

#endif
