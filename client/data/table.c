#include "client/data/table.h"

#include <stdlib.h>
#include <string.h>

/* Leaves `*at` on the delimiter or the line feed after the cell, or at the end. */
static table_outcome split_quoted(const char **at, const char *end, char delimiter, table_cell *cell) {
    const char *close = *at + 1;
    while (*(close += strcspn(close, "\"")) == '"' && close[1] == '"')
        close += 2;
    *cell = (table_cell){*at + 1, (size_t)(close - *at - 1), true};
    *at = close;
    if (*close != '"')
        return close == end ? TABLE_OPEN_QUOTE : TABLE_NUL;
    for (++*at; **at != delimiter && (**at == ' ' || **at == '\r');)
        ++*at;
    return **at == delimiter || **at == '\n' || *at == end ? TABLE_WHOLE : TABLE_STRAY_QUOTE;
}

static table_outcome split_bare(const char **at, const char *end, char delimiter, table_cell *cell) {
    const char stops[] = {delimiter, '\n', '\0'};
    *cell = (table_cell){*at, strcspn(*at, stops), false};
    *at += cell->length;
    while ((**at == '\n' || !**at) && cell->length && cell->text[cell->length - 1] == '\r')
        cell->length--;
    return **at || *at == end ? TABLE_WHOLE : TABLE_NUL;
}

void table_split(const char *text, size_t length, bool last, const table_dialect *dialect,
                 table_record *record) {
    const char *at = text, *end = text + length;
    record->count = record->filled = 0;
    if (strncmp(at, "\xef\xbb\xbf", 3) == 0) /* Where two files were joined. */
        at += 3;
    for (;;) {
        table_cell *cell = &record->cells[record->count++];
        record->outcome = dialect->quotes && *at == '"' ? split_quoted(&at, end, dialect->delimiter, cell)
                                                        : split_bare(&at, end, dialect->delimiter, cell);
        size_t spaces = 0;
        while (spaces < cell->length && (cell->text[spaces] == ' ' || cell->text[spaces] == '\t'))
            spaces++;
        record->filled += spaces < cell->length;
        if (record->outcome != TABLE_WHOLE || at == end || *at++ == '\n')
            break;
        at += dialect->padded && *at == ' ';
        if (record->count == DATA_MAX_COLUMNS) {
            record->outcome = TABLE_TOO_WIDE;
            break;
        }
    }
    record->size = (size_t)(at - text);
    if (at == end && !last)
        record->outcome = TABLE_CUT;
}

drover_status table_next(data_reader *r, const table_dialect *dialect, table_record *record) {
    for (;;) {
        table_split(r->text, r->length, r->last, dialect, record);
        if (record->outcome != TABLE_CUT)
            return DROVER_OK;
        TRY(reader_more(r));
    }
}

void table_seek_header(data_reader *r, const table_dialect *dialect) {
    while (r->line < dialect->header_line && r->length) {
        const char *end = memchr(r->text, '\n', r->length);
        reader_consume(r, end ? (size_t)(end - r->text) + 1 : r->length);
    }
}

typedef struct {
    data_reader *reader;
    table_dialect dialect;
    arena memory;
    const char **names;
    size_t width; /* Up to the last column that has a name. */
    table_record record;
} table;

static drover_status next_record(table *t) {
    static const char *const problems[] = {
        [TABLE_OPEN_QUOTE] =
            "a quote is never closed; if quotes are ordinary characters here, set quotes: literal",
        [TABLE_STRAY_QUOTE] =
            "text follows a closing quote; double the quotes within a cell, or set quotes: literal",
        [TABLE_NUL] = "a NUL byte: this is not a text file",
        [TABLE_TOO_WIDE] = "a row has more than 10,000 cells"};
    data_reader *r = t->reader;
    TRY(table_next(r, &t->dialect, &t->record));
    if (t->record.outcome != TABLE_WHOLE)
        return error_input(r->err, "%s:%u: %s", r->path, r->line, problems[t->record.outcome]);
    return DROVER_OK;
}

static char *cell_text(arena *memory, const table_cell *cell, bool windows, size_t *length) {
    char *text = arena_copy(memory, cell->text, cell->length);
    *length = cell->length;
    if (!text || !cell->quoted)
        return text;
    *length = 0;
    for (size_t i = 0; i < cell->length; i++) {
        i += cell->text[i] == '"' || (windows && cell->text[i] == '\r' && cell->text[i + 1] == '\n');
        text[(*length)++] = cell->text[i];
    }
    text[*length] = '\0';
    return text;
}

static drover_status read_header(table *t) {
    data_reader *r = t->reader;
    const config_strings *columns = &r->request->dataset->columns;
    t->names = columns->items;
    t->width = columns->count;
    if (t->width)
        return DROVER_OK;
    TRY(next_record(t));
    if (!(t->names = ARENA_NEW(&t->memory, const char *, t->record.count)))
        return error_memory(r->err);
    for (size_t i = 0, length; i < t->record.count; i++) {
        if (!(t->names[i] = cell_text(&t->memory, &t->record.cells[i], t->dialect.windows, &length)))
            return error_memory(r->err);
        t->width = data_same_name(t->names[i], "") ? t->width : i + 1;
        for (size_t j = data_is_wanted(r->request, t->names[i]) ? 0 : i; j < i; j++)
            if (strcmp(t->names[j], t->names[i]) == 0)
                return error_input(r->err, "%s:%u: columns %zu and %zu are both called '%.100s'", r->path,
                                   r->line, j + 1, i + 1, t->names[i]);
    }
    reader_consume(r, t->record.size);
    return DROVER_OK;
}

static drover_status check_width(table *t) {
    const data_reader *r = t->reader;
    size_t count = t->record.count;
    while (count > t->width &&
           strspn(t->record.cells[count - 1].text, " ") >= t->record.cells[count - 1].length)
        count--;
    /* Editors strip the tabs that end a line, as in MultiNLI's own files. */
    size_t filled = count;
    while (filled < t->width && t->dialect.delimiter == '\t' && !data_is_wanted(r->request, t->names[filled]))
        t->record.cells[filled++] = (table_cell){.text = ""};
    if (filled == t->width)
        return DROVER_OK;
    return error_input(r->err, "%s:%u: the row has %zu cell%s, but there are %zu columns%s", r->path, r->line,
                       count, count == 1 ? "" : "s", t->width,
                       count > t->width ? "; a cell that holds the delimiter needs quotes" : "");
}

static drover_status emit_row(table *t) {
    data_reader *r = t->reader;
    TRY(check_width(t));
    data_value *cells = ARENA_NEW(&r->row_memory, data_value, t->width);
    if (!cells)
        return error_memory(r->err);
    /* Joined files repeat their header. With one column, that cannot be told from a row. */
    bool header = t->width > 1;
    for (size_t i = 0; i < t->width; i++) {
        cells[i] = (data_value){.kind = DATA_TEXT,
                                .untyped = true,
                                .name = t->names[i],
                                .next = i + 1 < t->width ? &cells[i + 1] : NULL};
        if (!(cells[i].text =
                  cell_text(&r->row_memory, &t->record.cells[i], t->dialect.windows, &cells[i].length)))
            return error_memory(r->err);
        header = header && data_same_name(cells[i].text, t->names[i]);
    }
    if (!header)
        return reader_emit(r,
                           &(data_value){.kind = DATA_OBJECT, .line = r->line, .text = "", .first = cells});
    arena_free(&r->row_memory);
    return DROVER_OK;
}

static drover_status read_table(table *t, char delimiter) {
    data_reader *r = t->reader;
    TRY(table_find_dialect(r, delimiter, &t->record, &t->dialect));
    TRY(read_header(t));
    while (!r->done && (r->length || !r->last)) {
        TRY(next_record(t));
        if (t->record.filled)
            TRY(emit_row(t));
        reader_consume(r, t->record.size);
    }
    return DROVER_OK;
}

drover_status data_read_table(data_reader *r, char delimiter) {
    table *t = calloc(1, sizeof *t);
    if (!t)
        return error_memory(r->err);
    t->reader = r;
    drover_status status = read_table(t, delimiter);
    arena_free(&t->memory);
    free(t);
    return status;
}
