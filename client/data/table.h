/* CSV and TSV: splitting a record into cells, and finding out how a file is to be split.
 *
 * The splitter is ours because telling dialects apart needs to see which cells were quoted and why, and to
 * try one text in several ways.
 */
#ifndef DROVER_CLIENT_DATA_TABLE_H
#define DROVER_CLIENT_DATA_TABLE_H

#include "client/data/reader.h"

typedef struct {
    char delimiter;
    bool quotes;          /* They enclose cells, as in RFC 4180. */
    bool padded;          /* A space follows each delimiter. */
    bool windows;         /* Lines end in CRLF, also within cells. */
    uint32_t header_line; /* Or, under `columns`, that of the first row. */
} table_dialect;

/* Within the window. A quoted cell is without its own quotes, and those inside it are still doubled. */
typedef struct {
    const char *text;
    size_t length;
    bool quoted;
} table_cell;

typedef enum {
    TABLE_WHOLE,
    TABLE_CUT,
    TABLE_OPEN_QUOTE,
    TABLE_STRAY_QUOTE,
    TABLE_NUL,
    TABLE_TOO_WIDE
} table_outcome;

typedef struct {
    table_cell cells[DATA_MAX_COLUMNS];
    size_t count;
    size_t filled; /* The cells that hold more than spaces. */
    size_t size;   /* In bytes, with the line end. */
    table_outcome outcome;
} table_record;

/* Splits the record at the start of `text`, which a NUL follows. With `last`, none is TABLE_CUT. */
void table_split(const char *text, size_t length, bool last, const table_dialect *dialect,
                 table_record *record);
/* Splits the record at the start of the window, lengthening that as needed. */
drover_status table_next(data_reader *r, const table_dialect *dialect, table_record *record);
/* Moves the window to the header. */
void table_seek_header(data_reader *r, const table_dialect *dialect);

/* Leaves the window at the header. `record` is working memory. */
drover_status table_find_dialect(data_reader *r, char likeliest, table_record *record,
                                 table_dialect *dialect);

#endif
