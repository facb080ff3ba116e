/* Finds a table's delimiter and header by the columns that the caller wants, and a TSV's quoting by its rows.
 */
#include <string.h>
#include <strings.h>

#include "client/data/table.h"

#define MAX_TITLE_LINES 30

typedef struct {
    table_dialect dialect;
    size_t matches, filled, cells, size;
} header;

static size_t count_matches(const data_reader *r, const table_record *record) {
    const config_strings *wanted = &r->request->wanted;
    size_t matches = 0;
    for (size_t w = 0; w < wanted->count; w++) {
        for (size_t i = 0; i < record->count; i++) {
            char name[256];
            if (record->cells[i].length >= sizeof name)
                continue;
            memcpy(name, record->cells[i].text, record->cells[i].length);
            name[record->cells[i].length] = '\0';
            if (data_same_name(name, wanted->items[w])) {
                matches++;
                break;
            }
        }
    }
    return matches;
}

static bool is_padded(const table_record *record) {
    for (size_t i = 1; i < record->count; i++)
        if (record->cells[i].quoted || record->cells[i].text[0] != ' ' || record->cells[i].length < 2)
            return false;
    return record->count > 1;
}

static header try_line(const data_reader *r, const char *line, char delimiter, table_record *record) {
    size_t length = r->length - (size_t)(line - r->text), columns = r->request->dataset->columns.count;
    header h = {.dialect = {.delimiter = delimiter, .quotes = true}};
    table_split(line, length, true, &h.dialect, record);
    if (record->outcome != TABLE_WHOLE) {
        h.dialect.quotes = false;
        table_split(line, length, true, &h.dialect, record);
    }
    if (!columns && is_padded(record)) {
        h.dialect.padded = true;
        table_split(line, length, true, &h.dialect, record);
    }
    h.dialect.windows = record->size >= 2 && line[record->size - 2] == '\r';
    h.matches = columns ? record->count == columns : count_matches(r, record);
    h.filled = record->filled;
    h.cells = record->count;
    h.size = record->size;
    return h;
}

static size_t count_byte(const char *text, size_t length, char byte) {
    size_t count = 0;
    for (const char *at = text; (at = memchr(at, byte, length - (size_t)(at - text))); at++)
        count++;
    return count;
}

/* The reading of a line that names the most wanted columns; of equals, the fullest, and then the likeliest.
 */
static header best_reading(const data_reader *r, const char *line, const char *delimiters,
                           table_record *record) {
    header best = try_line(r, line, *delimiters, record);
    while (*++delimiters) {
        header h = try_line(r, line, *delimiters, record);
        if (h.matches > best.matches || (h.matches == best.matches && h.filled > best.filled))
            best = h;
    }
    return best;
}

/* Whether the lines above `line`, split as it is, can be a title. One match is not enough to make a title of
 * a line that is as full, since any row might hold that word. Nor are two lines just above a title, if they
 * have its width: they are a header and a row. */
static bool has_only_titles_above(const data_reader *r, const char *line, const header *h,
                                  table_record *record) {
    size_t fullest = 0, alike = 0;
    for (const char *at = r->text; at < line;) {
        header above = try_line(r, at, h->dialect.delimiter, record);
        fullest = above.filled > fullest ? above.filled : fullest;
        alike = above.filled > 1 && above.filled >= h->filled && above.cells == h->cells ? alike + 1 : 0;
        at += above.size ? above.size : 1;
    }
    return alike < 2 && (h->matches > 1 || fullest <= 1 || h->filled > fullest);
}

/* A line that names a wanted column is the header, unless a later one is wider and has a row of its own width
 * below it: a title may be the word "Messages". */
static bool outdoes(const data_reader *r, const char *line, const header *h, const header *best,
                    table_record *record) {
    if (h->matches <= best->matches || !has_only_titles_above(r, line, h, record))
        return false;
    if (!best->matches)
        return true;
    const char *next = line + h->size;
    next += strspn(next, "\r\n");
    return h->filled > best->filled &&
           (!*next || try_line(r, next, h->dialect.delimiter, record).cells >= h->filled);
}

/* That of Excel's sep= line, or 0. */
static char hinted_delimiter(const data_reader *r) {
    const char *hint = r->text + (*r->text == '"');
    return (char)(strncasecmp(hint, "sep=", 4) == 0 && !strchr("\r\n\"", hint[4]) ? hint[4] : 0);
}

/* The first line that is not blank, unless a later one names more of the wanted columns. */
static header search_lines(const data_reader *r, const char *delimiters, table_record *record) {
    header best = {.dialect = {.delimiter = delimiters[0], .header_line = 1}};
    const char *line = r->text;
    for (uint32_t number = 1; *line && number <= MAX_TITLE_LINES;) {
        header h = best_reading(r, line, delimiters, record);
        h.dialect.header_line = number;
        bool blank = (number == 1 && hinted_delimiter(r)) || !h.filled || strspn(line, " \t\r\n") >= h.size ||
                     !try_line(r, line, *delimiters, record).filled;
        if (!blank && (!best.filled || outdoes(r, line, &h, &best, record)))
            best = h;
        if (!h.size || (best.filled && r->request->dataset->columns.count))
            break;
        /* A cell's own line ends start no line. */
        number += (uint32_t)count_byte(line, h.size, '\n');
        line += h.size;
    }
    return best;
}

/* The dataset's, or else the hinted one. */
static char stated_delimiter(const data_reader *r) {
    const char *given = r->request->dataset->delimiter;
    return (char)(given ? *given : hinted_delimiter(r));
}

static header find_header(const data_reader *r, char likeliest, table_record *record) {
    char delimiters[] = {likeliest, ',', '\t', ';', '|', '\0'};
    if (stated_delimiter(r)) {
        delimiters[0] = stated_delimiter(r);
        delimiters[1] = '\0';
    }
    return search_lines(r, delimiters, record);
}

bool data_looks_like_table(data_reader *r) {
    table_record *record = arena_alloc(&r->row_memory, sizeof *record);
    if (!record)
        return false; /* The arena remembers. */
    header h = find_header(r, '\t', record);
    /* Any later line of prose might hold such words, with a comma between them. */
    bool first = h.dialect.header_line <= 1 + count_byte(r->text, strspn(r->text, " \t\r\n"), '\n');
    bool tabs = h.dialect.delimiter == '\t';
    /* Where lines of text are of no use, a table with other columns is still a table, and its error lists
     * them. */
    bool named = h.matches || (!r->request->whole_rows && !data_is_wanted(r->request, "text"));
    return h.matches > 1 ? first || tabs : named && h.filled > 1 && first && tabs;
}

typedef enum { UNDECIDED, QUOTES_ENCLOSE, QUOTES_ARE_TEXT } verdict;

typedef struct {
    size_t width, rows;
    size_t rows_in_quotes; /* With at least two quoted cells. */
    size_t quoted, quoted_commas, bare_commas;
} evidence;

/* A writer that quotes never leaves a quote bare, and quotes a cell for a reason that can be seen. */
static verdict weigh(const char *text, const table_record *record, evidence *e) {
    if (record->outcome != TABLE_WHOLE)
        return QUOTES_ARE_TEXT;
    size_t quoted = 0;
    bool needed = false;
    for (size_t i = 0; i < record->count; i++) {
        const table_cell *cell = &record->cells[i];
        bool quote = memchr(cell->text, '"', cell->length), comma = memchr(cell->text, ',', cell->length);
        if (quote && !cell->quoted)
            return QUOTES_ARE_TEXT;
        quoted += cell->quoted;
        needed |= cell->quoted &&
                  (quote || memchr(cell->text, '\t', cell->length) || memchr(cell->text, '\n', cell->length));
        *(cell->quoted ? &e->quoted_commas : &e->bare_commas) += comma;
    }
    e->rows++;
    e->quoted += quoted;
    e->rows_in_quotes += quoted > 1;
    if (!needed)
        return UNDECIDED;
    size_t lines = 1 + count_byte(text, record->size - 1, '\n');
    bool whole_as_lines =
        lines > 1 && e->width > 1 && count_byte(text, record->size, '\t') == lines * (e->width - 1);
    return record->count != e->width || whole_as_lines ? QUOTES_ARE_TEXT : QUOTES_ENCLOSE;
}

/* GLUE's TSV has quotes as text; pandas's and Excel's enclose cells. The first row that shows which decides.
 */
static drover_status find_tsv_quotes(data_reader *r, table_record *record, table_dialect *dialect) {
    evidence e = {.width = r->request->dataset->columns.count};
    verdict found = UNDECIDED;
    dialect->quotes = true;
    while (found == UNDECIDED && (r->length || !r->last)) {
        TRY(table_next(r, dialect, record));
        if (!e.width) {
            e.width = record->count;
            for (size_t i = 0; record->outcome == TABLE_WHOLE && i < record->count; i++)
                found = record->cells[i].quoted ? QUOTES_ENCLOSE : found;
        } else if (record->filled || record->outcome != TABLE_WHOLE) {
            found = weigh(r->text, record, &e);
        }
        reader_consume(r, record->size);
    }
    bool as_excel = dialect->windows && e.quoted == e.quoted_commas && !e.bare_commas;
    dialect->quotes = found == UNDECIDED ? as_excel || e.rows_in_quotes == e.rows : found == QUOTES_ENCLOSE;
    TRY(reader_rewind(r));
    table_seek_header(r, dialect);
    return DROVER_OK;
}

drover_status table_find_dialect(data_reader *r, char likeliest, table_record *record,
                                 table_dialect *dialect) {
    const config_dataset *dataset = r->request->dataset;
    if (stated_delimiter(r) & 0x80)
        return error_input(r->err, "%s:1: the delimiter after sep= must be an ASCII character", r->path);
    *dialect = find_header(r, likeliest, record).dialect;
    table_seek_header(r, dialect);
    dialect->quotes = dataset->quotes != CONFIG_QUOTES_LITERAL;
    bool tabs = dialect->delimiter == '\t';
    table_split(r->text, r->length, true, dialect, record);
    /* With one column, no character can be a delimiter. */
    if (dataset->columns.count ? dataset->columns.count == 1 : record->count == 1)
        dialect->delimiter = '\n';
    return tabs && dataset->quotes == CONFIG_QUOTES_AUTO ? find_tsv_quotes(r, record, dialect) : DROVER_OK;
}
