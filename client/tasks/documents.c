#include "client/tasks/documents.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "client/dataset/dataset.h"
#include "client/tasks/keys.h"
#include "client/tasks/python.h"
#include "common/text.h"

/* Bits of `kinds`. A column that has IN_TABLE is read as the first of the others that no cell has ruled out.
 */
enum { IN_TABLE = 1, NOT_INTEGER = 2, NOT_REAL = 4, NOT_BOOLEAN = 8 };

typedef struct {
    size_t start;
    uint32_t file, line;
} place;

typedef struct {
    task_documents *out;
    dataset_reader reader;
} loading;

/* The row's JSON has been appended from `start`. */
static drover_status end_row(task_documents *d, place at, drover_error *err) {
    buffer_append_byte(&d->json, '\0');
    buffer_append(&d->places, &at, sizeof at);
    if (d->json.failed || d->places.failed || d->kinds.failed)
        return error_memory(err);
    d->count++;
    if (d->json.size > TASK_MAX_DOCUMENT_BYTES)
        return error_input(err, "a task's rows may take at most 2 GiB; give the dataset a limit");
    return DROVER_OK;
}

static unsigned char cell_kinds(const char *text) {
    const char *digits = text + (*text == '-');
    size_t length = strlen(digits);
    double number;
    if (!*text)
        return IN_TABLE;
    return IN_TABLE | (length && length < 19 && strspn(digits, "0123456789") == length ? 0 : NOT_INTEGER) |
           (text_to_double(text, &number) ? 0 : NOT_REAL) |
           (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0 ? 0 : NOT_BOOLEAN);
}

static drover_status add_row(void *user, const data_value *row, drover_error *err) {
    loading *l = user;
    task_documents *d = l->out;
    for (const data_value *cell = row->first; cell; cell = cell->next) {
        uint32_t column = text_table_add(&d->columns, cell->name, strlen(cell->name));
        if (column == TABLE_NONE || (column == d->kinds.size && !buffer_push(&d->kinds, 1)))
            return error_memory(err);
        if (column == DATA_MAX_COLUMNS)
            return error_input(err, "the rows have more than %d columns between them", DATA_MAX_COLUMNS);
        /* A text of a file in another format stays text, whatever the tables beside it have. */
        if (cell->kind == DATA_TEXT)
            BUFFER_ITEMS(&d->kinds, unsigned char)
        [column] |= cell->untyped ? cell_kinds(cell->text) : NOT_INTEGER | NOT_REAL | NOT_BOOLEAN;
    }
    place at = {d->json.size, (uint32_t)l->reader.file, row->line};
    data_append(&d->json, row);
    return end_row(d, at, err);
}

/* ---- WikiText ---- */

/* " = Title = ", but not " = = Section = = ". */
static bool is_title(const char *line, size_t length) {
    length = python_stripped_length(line, length);
    for (; length && *line == ' '; length--)
        line++;
    return length >= 3 && !strncmp(line, "= ", 2) && line[2] != '=' && !strncmp(line + length - 2, " =", 2);
}

/* The line feed before a title belongs to neither page. */
static drover_status add_pages(task_documents *d, uint32_t file, const char *text, uint32_t limit,
                               drover_error *err) {
    const char *page = text;
    uint32_t first_line = 1, number = 1;
    for (const char *line = text; !limit || d->count < limit; number++) {
        size_t length = strcspn(line, "\n");
        bool last = !line[length];
        size_t size = last ? (size_t)(line - page) + length : line > page ? (size_t)(line - page) - 1 : 0;
        if (last || is_title(line, length)) {
            if (python_stripped_length(page, size)) {
                place at = {d->json.size, file, first_line};
                buffer_append_text(&d->json, "{\"page\": ");
                json_write_string(&d->json, page, size);
                buffer_append_byte(&d->json, '}');
                TRY(end_row(d, at, err));
            }
            page = line;
            first_line = number;
        }
        if (last)
            break;
        line += length + 1;
    }
    return DROVER_OK;
}

static drover_status load_pages(const config_dataset *dataset, task_documents *d, drover_error *err) {
    if (dataset->offset || dataset->sort_by)
        return error_input(err, "WikiText's pages take no offset or sort_by");
    drover_status status = dataset_find_files(dataset, &d->files, err);
    for (uint32_t i = 0; status == DROVER_OK && i < d->files.count; i++) {
        buffer text = {0};
        data_request request = {.path = d->files.items[i].path, .dataset = dataset};
        status = data_read_whole(&request, TASK_MAX_DOCUMENT_BYTES, &text, err);
        if (status == DROVER_OK)
            status = add_pages(d, i, buffer_text(&text), dataset->limit, err);
        buffer_free(&text);
    }
    return status == DROVER_OK && !d->count ? error_input(err, "%s is empty", dataset->path) : status;
}

static bool is_plain_text(const config_dataset *d) {
    return d->format == CONFIG_FORMAT_TEXT ||
           (d->format == CONFIG_FORMAT_AUTO &&
            (text_ends_with(d->path, ".raw") || text_ends_with(d->path, ".tokens") ||
             text_ends_with(d->path, ".txt")));
}

/* ---- Loading ---- */

static drover_status load_rows(const config_dataset *dataset, task_documents *out, drover_error *err) {
    loading l = {out, {.dataset = dataset, .whole_rows = true, .visit = add_row, .user = &l}};
    drover_status status = dataset_read(&l.reader, err);
    out->files = l.reader.files;
    l.reader.files = (dataset_files){0};
    dataset_reader_free(&l.reader);
    return status;
}

drover_status task_documents_load(const config_dataset *dataset, uint32_t limit, bool wikitext_pages,
                                  task_documents *out, drover_error *err) {
    config_dataset limited = *dataset;
    if (limit && (!limited.limit || limit < limited.limit))
        limited.limit = limit;
    drover_status status = wikitext_pages && is_plain_text(dataset) ? load_pages(&limited, out, err)
                                                                    : load_rows(&limited, out, err);
    /* A table's columns take their types from all of its rows, so that `limit` changes no row. */
    if (status == DROVER_OK && out->count == limit && out->kinds.size && out->kinds.data[0] & IN_TABLE) {
        task_documents_free(out);
        status = load_rows(dataset, out, err);
        out->count = out->count < limit ? out->count : limit;
    }
    return status;
}

drover_status task_documents_from_yaml(const config_node *list, task_documents *out, drover_error *err) {
    out->where = list->where;
    for (uint32_t i = 0; i < task_item_count(list); i++) {
        const config_node *sample = task_item(list, i);
        if (sample->kind != NODE_MAP)
            return error_input(err, "%s: each of samples must be a map of columns", sample->where);
        place at = {.start = out->json.size, .line = i + 1};
        json_t *values = config_node_to_json(sample);
        json_write(&out->json, values, 0);
        json_decref(values);
        TRY(end_row(out, at, err));
    }
    return DROVER_OK;
}

void task_documents_free(task_documents *documents) {
    dataset_files_free(&documents->files);
    buffer_free(&documents->json);
    buffer_free(&documents->places);
    buffer_free(&documents->kinds);
    text_table_free(&documents->columns);
    *documents = (task_documents){0};
}

/* ---- One row ---- */

/* What is to stand in place of `value`, or NULL to keep it. */
static json_t *as_typed(const json_t *value, unsigned char kinds) {
    const char *text = json_string_value(value);
    if (!value || (text && kinds & IN_TABLE && !*text))
        return json_null();
    if (!text || !(kinds & IN_TABLE))
        return NULL;
    return !(kinds & NOT_INTEGER)   ? json_integer(strtoll(text, NULL, 10))
           : !(kinds & NOT_REAL)    ? json_real(strtod(text, NULL))
           : !(kinds & NOT_BOOLEAN) ? json_boolean(strcasecmp(text, "true") == 0)
                                    : NULL;
}

drover_status task_documents_get(const task_documents *documents, size_t index, task_document *out,
                                 drover_error *err) {
    const char *json = documents->json.data + BUFFER_ITEMS(&documents->places, place)[index].start;
    *out = (task_document){0};
    TRY(json_parse("the row", json, strlen(json), &out->values, err));
    for (uint32_t i = 0; i < documents->kinds.size; i++) {
        const char *column = text_table_at(&documents->columns, i, NULL);
        json_t *typed =
            as_typed(json_object_get(out->values, column), BUFFER_ITEMS(&documents->kinds, unsigned char)[i]);
        if (typed && json_object_set_new(out->values, column, typed) != 0)
            return error_memory(err);
    }
    buffer text = {0};
    json_write(&text, out->values, 0);
    return (out->json = buffer_take(&text)) ? DROVER_OK : error_memory(err);
}

void task_document_free(task_document *document) {
    free((char *)document->json);
    json_decref(document->values);
    *document = (task_document){0};
}

drover_status task_documents_blame(const task_documents *documents, size_t index, drover_error *err) {
    const place *at = &BUFFER_ITEMS(&documents->places, place)[index];
    if (documents->where)
        return error_wrap(err, "%s: sample %u", documents->where, at->line);
    const char *file = documents->files.items[at->file].name;
    return error_wrap(err, text_ends_with(file, ".parquet") ? "%s: row %u" : "%s:%u", file, at->line);
}
