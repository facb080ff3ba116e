/* Picks and orders a dataset's rows. Without sort_by they stream through; with it they are all held. */
#include <stdlib.h>
#include <string.h>

#include "client/examples/builder.h"
#include "common/text.h"

typedef enum { BY_VALUE, BY_LENGTH, BY_LINES } sort_measure;

typedef struct {
    const data_value *row;
    const char *text; /* NULL once every key is known to be a number. */
    double number;
    size_t index;
} held_row;

typedef struct {
    examples_builder *b;
    data_request request;
    data_visit *visit;
    void *user;

    const char *column;
    sort_measure measure;
    bool textual; /* Some key is not a number. */
    arena memory;
    buffer held;
} picker;

static drover_status count_row(picker *p, drover_error *err) {
    if (++p->b->set->file_rows > EXAMPLES_MAX_ROWS)
        return error_input(err, "the dataset has more than 50,000,000 rows; take fewer with limit");
    return DROVER_OK;
}

static drover_status pass_row(void *user, const data_value *row, drover_error *err) {
    picker *p = user;
    TRY(count_row(p, err));
    if (p->b->set->file_rows <= p->b->dataset->offset)
        return DROVER_OK;
    p->b->set->rows++;
    return p->visit(p->user, row, err);
}

/* Characters or items, or lines. */
static double measure(const data_value *value, sort_measure by) {
    size_t count = by == BY_LINES && value->length && value->text[value->length - 1] != '\n';
    for (size_t i = 0; i < value->length; i++)
        count += by == BY_LINES ? value->text[i] == '\n' : (value->text[i] & 0xc0) != 0x80;
    for (const data_value *item = value->first; item; item = item->next)
        count++;
    return (double)count;
}

static data_value *copy_wanted(picker *p, const data_value *row) {
    data_value *copy =
        data_copy(&p->memory, &(data_value){.kind = DATA_OBJECT, .line = row->line, .text = ""});
    data_value **link = copy ? &copy->first : NULL;
    for (const data_value *member = row->first; link && member; member = member->next) {
        /* The first row keeps all its columns, for an error to list. */
        if (p->held.size && !data_is_wanted(&p->request, member->name))
            continue;
        *link = data_copy(&p->memory, member);
        link = *link ? &(*link)->next : NULL;
    }
    return link ? copy : NULL;
}

static drover_status hold_row(void *user, const data_value *row, drover_error *err) {
    picker *p = user;
    const data_value *key;
    TRY(count_row(p, err));
    if (examples_need_column(row, p->column, &key, err) != DROVER_OK)
        return error_wrap(err, "sort_by");
    if (p->measure == BY_VALUE && (key->kind == DATA_LIST || key->kind == DATA_OBJECT))
        return error_input(err, "sort_by: '%s' holds a list or an object; sort by length(%s)", p->column,
                           p->column);
    held_row held = {.row = copy_wanted(p, row), .index = p->b->set->file_rows};
    if (p->measure != BY_VALUE) {
        held.number = measure(key, p->measure);
    } else {
        held.text = arena_strdup(&p->memory, key->text);
        p->textual |= !text_to_double(key->text + strspn(key->text, " "), &held.number);
    }
    buffer_append(&p->held, &held, sizeof held);
    TRY(arena_status(&p->memory, err));
    return buffer_status(&p->held, err);
}

/* Ties keep the file's order, in either direction. */
static int compare_rows(const void *left, const void *right, void *direction) {
    const held_row *a = left, *b = right;
    int order = a->text ? strcmp(a->text, b->text) : (a->number > b->number) - (a->number < b->number);
    if (order)
        return (order > 0 ? 1 : -1) * *(const int *)direction;
    return (a->index > b->index) - (a->index < b->index);
}

static drover_status parse_sort_by(picker *p, const char *text) {
    p->measure = !text_ends_with(text, ")")          ? BY_VALUE
                 : text_starts_with(text, "length(") ? BY_LENGTH
                 : text_starts_with(text, "lines(")  ? BY_LINES
                                                     : BY_VALUE;
    const char *start = p->measure == BY_VALUE ? text : strchr(text, '(') + 1;
    p->column = arena_copy(&p->memory, start, strlen(start) - (p->measure != BY_VALUE));
    return p->column ? examples_want(p->b, p->column) : error_memory(p->b->err);
}

static drover_status visit_sorted(picker *p) {
    examples_builder *b = p->b;
    held_row *rows = BUFFER_ITEMS(&p->held, held_row);
    size_t count = BUFFER_COUNT(&p->held, held_row);
    int direction = b->dataset->descending ? -1 : 1;
    for (size_t i = 0; !p->textual && i < count; i++)
        rows[i].text = NULL;
    qsort_r(rows, count, sizeof *rows, compare_rows, &direction);
    for (size_t i = b->dataset->offset; i < count && (!b->dataset->limit || b->set->rows < b->dataset->limit);
         i++) {
        b->set->rows++;
        if (p->visit(p->user, rows[i].row, b->err) != DROVER_OK)
            return error_wrap(b->err, "%s:%u", b->path, rows[i].row->line);
    }
    return DROVER_OK;
}

static drover_status pick(picker *p) {
    examples_builder *b = p->b;
    const config_dataset *dataset = b->dataset;
    if (dataset->sort_by)
        TRY(parse_sort_by(p, dataset->sort_by));
    p->request = (data_request){
        .path = b->path,
        .dataset = dataset,
        .wanted = {BUFFER_ITEMS(&b->wanted, const char *), BUFFER_COUNT(&b->wanted, const char *)},
        .max_rows = dataset->limit && !dataset->sort_by ? (size_t)dataset->offset + dataset->limit : 0,
        .visit = dataset->sort_by ? hold_row : pass_row,
        .user = p};
    TRY(data_read(&p->request, b->err));
    if (dataset->sort_by)
        TRY(visit_sorted(p));
    if (!b->set->rows)
        return error_input(b->err, "%s: offset is %u, but %s has only %zu rows", dataset->where,
                           (unsigned)dataset->offset, b->path, b->set->file_rows);
    return DROVER_OK;
}

drover_status examples_read_rows(examples_builder *b, data_visit *visit, void *user) {
    picker p = {.b = b, .visit = visit, .user = user};
    drover_status status = pick(&p);
    arena_free(&p.memory);
    buffer_free(&p.held);
    return status;
}
