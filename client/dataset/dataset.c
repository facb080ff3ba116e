/* Picks and orders a dataset's rows. Without sort_by they stream through; with it they are all held. */
#include "client/dataset/dataset.h"

#include <stdlib.h>
#include <string.h>

#include "client/dataset/draw.h"
#include "common/text.h"

typedef enum { BY_VALUE, BY_LENGTH, BY_LINES } sort_measure;

typedef struct {
    const data_value *row;
    const char *text; /* NULL once every key is known to be a number. */
    double number;
    size_t index, file;
} held_row;

typedef struct {
    dataset_reader *reader;
    data_request request;
    dataset_draw *draw; /* Or NULL. Until it has chosen, rows go to it, and not to the visitor. */
    size_t picked;      /* The rows that offset and limit have let through. */

    const char *column;
    sort_measure measure;
    bool textual; /* Some key is not a number. */
    arena memory;
    buffer held;
} picker;

static drover_status count_row(picker *p, drover_error *err) {
    if (++p->reader->file_rows > DATASET_MAX_ROWS && !p->reader->unlimited)
        return error_input(err, "the dataset has more than 50,000,000 rows; take fewer with limit");
    return DROVER_OK;
}

static const data_value *find_label(const config_dataset *dataset, const data_value *row) {
    static const char *const USUAL[] = {"gold_label", "label", "labels", "gold"};
    const data_value *label = dataset->label ? data_lookup(row, dataset->label) : NULL;
    for (size_t i = 0; !dataset->label && !label && i < ARRAY_COUNT(USUAL); i++)
        label = data_member(row, USUAL[i]);
    return label;
}

static drover_status visit_row(picker *p, const data_value *row, size_t number, drover_error *err) {
    dataset_reader *r = p->reader;
    size_t index = p->picked++;
    if (p->draw && !p->draw->taken.size)
        return dataset_draw_add(p->draw, number, r->by_class ? find_label(r->dataset, row) : NULL, err);
    if (p->draw && index >= p->draw->taken.size)
        return error_input(err, "the file grew while it was read");
    if (p->draw && !p->draw->taken.data[index])
        return DROVER_OK;
    r->rows++;
    TRY(r->visit(r->user, row, err));
    if (r->unused)
        dataset_unused_note(r->unused, NULL, row);
    return r->unused && r->unused->failed ? error_memory(err) : DROVER_OK;
}

static drover_status pass_row(void *user, const data_value *row, drover_error *err) {
    picker *p = user;
    TRY(count_row(p, err));
    return p->reader->file_rows > p->reader->dataset->offset ? visit_row(p, row, p->reader->file_rows, err)
                                                             : DROVER_OK;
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
        /* Of another column the name is kept, for an error or a warning to give. */
        data_value name = {.name = member->name, .text = ""};
        *link = data_copy(&p->memory, data_is_read(&p->request, member->name) ? member : &name);
        link = *link ? &(*link)->next : NULL;
    }
    return link ? copy : NULL;
}

static drover_status hold_row(void *user, const data_value *row, drover_error *err) {
    picker *p = user;
    const data_value *key;
    TRY(count_row(p, err));
    if (data_need_column(row, p->column, &key, err) != DROVER_OK)
        return error_wrap(err, "sort_by");
    if (p->measure == BY_VALUE && (key->kind == DATA_LIST || key->kind == DATA_OBJECT))
        return error_input(err, "sort_by: '%s' holds a list or an object; sort by length(%s)", p->column,
                           p->column);
    held_row held = {.row = copy_wanted(p, row), .index = p->reader->file_rows, .file = p->reader->file};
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

/* Its column joins those that are wanted. */
static drover_status parse_sort_by(picker *p, const char *text, drover_error *err) {
    p->measure = !text_ends_with(text, ")")          ? BY_VALUE
                 : text_starts_with(text, "length(") ? BY_LENGTH
                 : text_starts_with(text, "lines(")  ? BY_LINES
                                                     : BY_VALUE;
    const char *start = p->measure == BY_VALUE ? text : strchr(text, '(') + 1;
    p->column = arena_copy(&p->memory, start, strlen(start) - (p->measure != BY_VALUE));
    config_strings *wanted = &p->request.wanted;
    const char **names = ARENA_NEW(&p->memory, const char *, wanted->count + 2);
    if (!p->column || !names)
        return error_memory(err);
    for (size_t i = 0; i < wanted->count; i++)
        names[i] = wanted->items[i];
    wanted->items = names;
    const char *added[] = {p->column, arena_copy(&p->memory, p->column, strcspn(p->column, "."))};
    for (size_t i = 0; i < ARRAY_COUNT(added) && added[i]; i++)
        if (!data_is_wanted(&p->request, added[i]))
            names[wanted->count++] = added[i];
    return arena_status(&p->memory, err);
}

static drover_status visit_sorted(picker *p, drover_error *err) {
    dataset_reader *r = p->reader;
    held_row *rows = BUFFER_ITEMS(&p->held, held_row);
    size_t count = BUFFER_COUNT(&p->held, held_row);
    int direction = r->dataset->descending ? -1 : 1;
    for (size_t i = 0; !p->textual && i < count; i++)
        rows[i].text = NULL;
    qsort_r(rows, count, sizeof *rows, compare_rows, &direction);
    for (size_t i = r->dataset->offset; i < count && (!r->dataset->limit || p->picked < r->dataset->limit);
         i++) {
        r->file = rows[i].file;
        if (visit_row(p, rows[i].row, rows[i].index, err) != DROVER_OK)
            return error_wrap(err, "%s:%u", r->files.items[r->file].path, rows[i].row->line);
    }
    return DROVER_OK;
}

static drover_status pick(picker *p, drover_error *err) {
    dataset_reader *r = p->reader;
    const config_dataset *dataset = r->dataset;
    if (dataset->sort_by)
        TRY(parse_sort_by(p, dataset->sort_by, err));
    size_t enough = dataset->limit && !dataset->sort_by ? (size_t)dataset->offset + dataset->limit : 0;
    for (r->file = 0; r->file < r->files.count && (!enough || r->file_rows < enough); r->file++) {
        p->request.path = r->files.items[r->file].path;
        p->request.max_rows = enough ? enough - r->file_rows : 0;
        TRY(data_read(&p->request, err));
    }
    if (!r->file_rows)
        return error_input(err, "%s has no rows", dataset->path);
    if (dataset->sort_by)
        TRY(visit_sorted(p, err));
    if (p->picked)
        return DROVER_OK;
    error_write(err, DROVER_ERROR_INPUT, "offset is %u, but %s has only %zu rows", (unsigned)dataset->offset,
                dataset->path, r->file_rows);
    return dataset->where ? error_wrap(err, "%s", dataset->where) : error_status(err);
}

static drover_status read_files(dataset_reader *reader, dataset_draw *draw, drover_error *err) {
    const config_dataset *dataset = reader->dataset;
    picker p = {.reader = reader, .draw = draw};
    reader->file_rows = 0;
    p.request = (data_request){.dataset = dataset,
                               .wanted = reader->wanted,
                               .optional = reader->optional,
                               .whole_rows = reader->whole_rows,
                               .unlimited = reader->unlimited,
                               .may_be_empty = reader->files.count > 1,
                               .visit = dataset->sort_by ? hold_row : pass_row,
                               .user = &p};
    drover_status status = pick(&p, err);
    arena_free(&p.memory);
    buffer_free(&p.held);
    return status;
}

static drover_status read_drawn(dataset_reader *reader, dataset_draw *draw, drover_error *err) {
    const config_dataset *dataset = reader->dataset;
    TRY(read_files(reader, draw, err));
    if (dataset_draw_choose(draw, dataset, err) != DROVER_OK)
        return error_wrap(err, "%s", dataset->where);
    TRY(read_files(reader, draw, err));
    reader->held_out = draw->held_out;
    reader->undrawn = dataset->takes_held_out ? 0 : draw->left - reader->rows;
    return DROVER_OK;
}

drover_status dataset_read(dataset_reader *reader, drover_error *err) {
    const config_dataset *dataset = reader->dataset;
    if (dataset_find_files(dataset, &reader->files, err) != DROVER_OK)
        return dataset->where ? error_wrap(err, "%s", dataset->where) : error_status(err);
    dataset_draw draw = {0};
    drover_status status = dataset->holdout > 0 || dataset->sample ? read_drawn(reader, &draw, err)
                                                                   : read_files(reader, NULL, err);
    dataset_draw_free(&draw);
    return status;
}

void dataset_reader_free(dataset_reader *reader) {
    dataset_files_free(&reader->files);
}
