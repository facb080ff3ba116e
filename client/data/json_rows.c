/* JSON Lines and JSON arrays are read alike, as a run of values, so a file's name need not say which it is.
 */
#include <ctype.h>
#include <string.h>

#include "client/data/json_parser.h"
#include "client/data/reader.h"

#define LONGEST_WORD 16 /* A failure this near the window's end may be a value that was cut. */

/* Moves the window to the next value or bracket. Files that were joined have a BOM between rows. */
static drover_status skip_space(data_reader *r) {
    for (;;) {
        reader_consume(r, strspn(r->text, " \t\r\n"));
        if (strncmp(r->text, "\xef\xbb\xbf", 3) == 0)
            reader_consume(r, 3);
        else if (!r->length && !r->last)
            TRY(reader_more(r));
        else
            return DROVER_OK;
    }
}

static drover_status syntax_error(const data_reader *r, const json_parser *p) {
    const char *newline = memchr(r->text, '\n', (size_t)(p->at - r->text));
    int shown = (int)strcspn(p->at, "\r\n");
    if (p->at == p->end)
        return error_input(r->err, "%s:%u: invalid JSON: the file ends inside this row", r->path, r->line);
    if (newline && p->at[-1] == '\n' && *p->at == '{')
        return error_input(r->err, "%s:%u: invalid JSON: the row is not closed", r->path, r->line);
    return error_input(r->err, "%s:%u: invalid JSON: %s%s%.*s", r->path, p->line, p->problem,
                       shown ? " at: " : "", shown < 30 ? shown : 30, p->at);
}

static drover_status read_value(data_reader *r, arena *memory, data_value **value) {
    for (;;) {
        json_parser p = {.memory = memory, .at = r->text, .end = r->text + r->length, .line = r->line};
        *value = json_parser_next(&p);
        TRY(arena_status(memory, r->err));
        if (*value) {
            reader_consume(r, (size_t)(p.at - r->text));
            return DROVER_OK;
        }
        if (r->last || p.end - p.at > LONGEST_WORD)
            return syntax_error(r, &p);
        arena_free(memory);
        TRY(reader_more(r));
    }
}

static drover_status emit(data_reader *r, const data_value *value) {
    if (value->kind == DATA_TEXT)
        return reader_emit_text(r, value->text, value->length, value->line);
    if (value->kind != DATA_OBJECT)
        return error_input(r->err, "%s:%u: a row must be a JSON object, as in {\"text\": \"...\"}", r->path,
                           value->line);
    return reader_emit(r, value);
}

/* The rows of a file such as {"version": 2, "data": [...]}: its one list of objects. */
static const data_value *wrapped_rows(const data_reader *r, const data_value *object) {
    const data_value *rows = NULL;
    for (const data_value *member = object->first; object->kind == DATA_OBJECT && member;
         member = member->next) {
        bool objects = member->kind == DATA_LIST && member->first && member->first->kind == DATA_OBJECT;
        if (objects && (rows || data_is_wanted(r->request, member->name)))
            return NULL;
        rows = objects ? member : rows;
    }
    for (const data_value *column = rows ? rows->first->first : NULL; column; column = column->next)
        if (data_is_wanted(r->request, column->name))
            return rows;
    return NULL;
}

/* Whether two columns have as many cells, under the same names. */
static bool same_rows(const data_value *a, const data_value *b) {
    if (a->kind != b->kind)
        return false;
    for (a = a->first, b = b->first; a && b; a = a->next, b = b->next)
        if (a->name && strcmp(a->name, b->name) != 0)
            return false;
    return !a && !b;
}

/* Whether the object is a table by columns: {"a": {"0": ...}, ...}, as pandas writes by default, or
 * {"a": [...], ...}. Lists of objects alone are one row's turns. */
static bool holds_columns(const data_reader *r, const data_value *object) {
    bool wanted = false, cells = false;
    for (const data_value *column = object->kind == DATA_OBJECT ? object->first : NULL; column;
         column = column->next) {
        const data_value *cell = column->first;
        if (!cell || !same_rows(column, object->first))
            return false;
        wanted |= data_is_wanted(r->request, column->name);
        cells |= cell->name ? isdigit((unsigned char)cell->name[0]) : cell->kind != DATA_OBJECT;
    }
    return wanted && cells;
}

/* Uses the object up: each row takes the first cell that is left in each column. */
static drover_status emit_columns(data_reader *r, data_value *object) {
    r->numbers_rows = true;
    while (object->first->first && !r->done) {
        data_value row = {.kind = DATA_OBJECT, .line = (uint32_t)r->rows + 1, .text = ""},
                   **link = &row.first;
        for (data_value *column = object->first; column && column->first; column = column->next) {
            data_value *cell = *link = column->first;
            column->first = cell->next;
            cell->name = column->name;
            link = &cell->next;
        }
        *link = NULL;
        TRY(reader_emit(r, &row));
    }
    return DROVER_OK;
}

static drover_status read_first(data_reader *r, arena *memory) {
    data_value *value;
    TRY(read_value(r, memory, &value));
    TRY(skip_space(r));
    if (!r->length && holds_columns(r, value))
        return emit_columns(r, value);
    const data_value *rows = r->length ? NULL : wrapped_rows(r, value);
    if (!rows)
        return emit(r, value);
    for (const data_value *row = rows->first; row && !r->done; row = row->next)
        TRY(emit(r, row));
    return DROVER_OK;
}

drover_status data_read_json(data_reader *r) {
    uint32_t list_line = 0; /* Where the open list starts. */
    while (!r->done) {
        TRY(skip_space(r));
        if (!r->length && list_line)
            return error_input(
                r->err, "%s:%u: the file ends inside the list that starts on line %u; it may be truncated",
                r->path, r->line, list_line);
        if (!r->length)
            break;
        if (*r->text == (list_line ? ']' : '[') || (*r->text == ',' && r->rows)) {
            if (*r->text != ',')
                list_line = list_line ? 0 : r->line;
            reader_consume(r, 1);
        } else if (!r->rows && !list_line) {
            arena memory = {0};
            drover_status status = read_first(r, &memory);
            arena_free(&memory);
            TRY(status);
        } else {
            data_value *row;
            TRY(read_value(r, &r->row_memory, &row));
            TRY(emit(r, row));
        }
    }
    return DROVER_OK;
}

bool data_looks_like_json(data_reader *r) {
    const char *at = r->text + strspn(r->text, " \t\r\n[");
    if (*at != '{' || at[1 + strspn(at + 1, " \t\r\n")] != '"')
        return false;
    json_parser p = {.memory = &r->row_memory, .at = at, .end = r->text + r->length};
    return json_parser_next(&p) || p.end - p.at <= LONGEST_WORD;
}
