/* What the readers of each format share: a window on the file's text, and the way out for rows.
 *
 * The window is gunzipped, in UTF-8, and followed by a NUL. A reader parses a row from its start; if the row
 * runs past the end, it calls reader_more and parses again, so no parser holds state across pieces.
 */
#ifndef DROVER_CLIENT_DATA_READER_H
#define DROVER_CLIENT_DATA_READER_H

#include <zlib.h>

#include "client/data/data.h"
#include "client/data/encoding.h"

typedef struct {
    const data_request *request;
    const char *path;
    drover_error *err;

    const char *text; /* The window. */
    size_t length;
    bool last;     /* Nothing follows the window. */
    uint32_t line; /* Of the window's start. */

    arena row_memory; /* Emptied by reader_emit. */
    size_t rows;
    bool done;         /* The caller has all the rows that it asked for. */
    bool numbers_rows; /* Places are rows, not lines. */

    gzFile file;
    uint64_t file_bytes, bytes_read;
    uint64_t max_bytes; /* Once decompressed. */
    encoding_decoder decoder;
    bool carriage_returns; /* They alone end this file's lines. */
    buffer raw, decoded;
} data_reader;

/* Needs `request`, `path` and `err`, and the rest zero. Close it after a failure too. */
drover_status reader_open(data_reader *r);
void reader_close(data_reader *r);

/* Appends up to `size` bytes to `r->raw` without decoding them, and sets `last` at the file's end. */
drover_status reader_read_raw(data_reader *r, size_t size);
/* Lengthens the window, or sets `last`. */
drover_status reader_more(data_reader *r);
void reader_consume(data_reader *r, size_t length);
/* Puts the window back at the start of the file. */
drover_status reader_rewind(data_reader *r);

drover_status reader_emit(data_reader *r, const data_value *row);
/* Emits a row whose one column is `text`. */
drover_status reader_emit_text(data_reader *r, const char *text, size_t length, uint32_t line);

drover_status data_read_json(data_reader *r);
/* Whether the window starts with a JSON object or a list of them. */
bool data_looks_like_json(data_reader *r);
/* `delimiter` is the likeliest one. */
drover_status data_read_table(data_reader *r, char delimiter);
/* Whether the window has a header that names wanted columns. */
bool data_looks_like_table(data_reader *r);
/* Takes the file from `r->raw`. */
drover_status data_read_parquet(data_reader *r);

#endif
