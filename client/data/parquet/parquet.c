/* Puts rows together from the columns' levels and values. */
#include "client/data/parquet/parquet.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "client/data/reader.h"
#include "common/text.h"

#define VALUE_COST 8 /* Against the budget, so that runs of nulls are bounded too. */

typedef struct {
    parquet_file file;
    arena *memory; /* The row's. */
    size_t values; /* In the row. */
    bool lenient;  /* The column in hand is not a wanted one, so bytes that are not text read as "". */
    drover_error *err;
} assembler;

typedef enum { COLUMN_SKIPPED, COLUMN_WANTED, COLUMN_LENIENT, COLUMN_LEFT_OUT } column_use;

static drover_status read_field(assembler *a, const parquet_node *node, data_value *value);

static drover_status new_value(assembler *a, const char *name, data_value **value) {
    if (++a->values > DATA_MAX_ROW_VALUES || a->memory->bytes > 2 * DATA_MAX_ROW_BYTES)
        return error_input(a->err, "a row has more than 1,000,000 values or 64 MiB of text");
    if (!(*value = ARENA_NEW(a->memory, data_value, 1)))
        return error_memory(a->err);
    **value = (data_value){.name = name, .text = ""};
    return parquet_spend(&a->file.budget, VALUE_COST, a->err);
}

static drover_status peek(assembler *a, parquet_column *column) {
    TRY(parquet_peek(column, a->err));
    return column->loaded ? DROVER_OK : parquet_damaged(a->err, "a column ends before its rows do");
}

static void format_real(double real, bool single, char text[TEXT_NUMBER_BYTES]) {
    if (single)
        text_from_float((float)real, text);
    else
        text_from_double(real, text);
    size_t length = strlen(text);
    if (!strpbrk(text, ".en")) /* As Python writes it, so that a JSON copy reads the same. */
        memcpy(text + length, ".0", 3);
}

static const char *format_scalar(const parquet_node *node, uint64_t bits, char text[TEXT_NUMBER_BYTES],
                                 data_kind *kind) {
    *kind = DATA_NUMBER;
    if (node->type == PARQUET_BOOLEAN) {
        *kind = DATA_BOOL;
        return bits ? "true" : "false";
    }
    if (node->type == PARQUET_FLOAT || node->type == PARQUET_DOUBLE) {
        union {
            uint32_t bits;
            float real;
        } single = {(uint32_t)bits};
        union {
            uint64_t bits;
            double real;
        } wide = {bits};
        double real = node->type == PARQUET_FLOAT ? single.real : wide.real;
        *kind = isnan(real) ? DATA_NULL : DATA_NUMBER;
        format_real(real, node->type == PARQUET_FLOAT, text);
        return isnan(real) ? "" : text;
    }
    if (bits < node->class_names.count) {
        *kind = DATA_TEXT;
        return node->class_names.items[bits];
    }
    if (node->is_unsigned)
        snprintf(text, TEXT_NUMBER_BYTES, "%" PRIu64, bits);
    else
        snprintf(text, TEXT_NUMBER_BYTES, "%" PRId64,
                 node->type == PARQUET_INT32 ? (int32_t)bits : (int64_t)bits);
    return text;
}

static drover_status parse_json(assembler *a, data_value *value) {
    data_value *parsed;
    TRY(data_parse_json(a->memory, value->text, value->length, &parsed, a->err));
    parsed->name = value->name;
    *value = *parsed;
    return DROVER_OK;
}

static drover_status read_leaf(assembler *a, const parquet_node *node, data_value *value) {
    parquet_column *column = &a->file.columns[node->first_column];
    byte_cursor bytes;
    char digits[TEXT_NUMBER_BYTES];
    TRY(peek(a, column));
    if (column->defined != node->defined)
        return parquet_damaged(a->err, "its columns disagree on a row's shape");
    TRY(parquet_take(column, &bytes, a->err));
    const char *text = (const char *)bytes.at;
    value->kind = DATA_TEXT;
    value->length = (size_t)(bytes.end - bytes.at);
    if (node->type != PARQUET_BYTES) {
        data_kind kind;
        text = format_scalar(node, cursor_fixed(&bytes, value->length), digits, &kind);
        value->kind = kind;
        value->length = strlen(text);
    } else if (value->length > DATA_MAX_ROW_BYTES || text_utf8_prefix(text, value->length) != value->length) {
        value->length = 0;
        return a->lenient ? DROVER_OK : error_input(a->err, "the value is not UTF-8 text of at most 64 MiB");
    }
    TRY(parquet_spend(&a->file.budget, value->length, a->err));
    value->text = arena_copy(a->memory, text, value->length);
    TRY(arena_status(a->memory, a->err));
    return node->is_json ? parse_json(a, value) : DROVER_OK;
}

/* A list is a group of one repeated group of one element, whatever their names. */
static drover_status read_content(assembler *a, const parquet_node *node, data_value *value) {
    const parquet_node *child = node->first;
    if (!child)
        return read_leaf(a, node, value);
    if (!child->next && (child->repetition == PARQUET_REPEATED || node->repetition == PARQUET_REPEATED))
        return read_field(a, child, value);
    value->kind = DATA_OBJECT;
    for (data_value **link = &value->first; child; child = child->next, link = &(*link)->next) {
        TRY(new_value(a, child->name, link));
        TRY(read_field(a, child, *link));
        (*link)->untyped = (*link)->kind == DATA_NULL;
    }
    return DROVER_OK;
}

static drover_status read_field(assembler *a, const parquet_node *node, data_value *value) {
    parquet_column *columns = &a->file.columns[node->first_column];
    TRY(peek(a, columns));
    if (node->repetition == PARQUET_REPEATED)
        value->kind = DATA_LIST;
    if (columns->defined < node->defined) { /* A null or an empty list takes one entry in each column. */
        for (size_t i = 0; i < node->column_count; i++) {
            TRY(peek(a, &columns[i]));
            columns[i].loaded = false;
        }
        return parquet_spend(&a->file.budget, node->column_count, a->err);
    }
    if (node->repetition != PARQUET_REPEATED)
        return read_content(a, node, value);
    data_value **link = &value->first;
    do {
        TRY(new_value(a, NULL, link));
        TRY(read_content(a, node, *link));
        link = &(*link)->next;
        TRY(parquet_peek(columns, a->err));
    } while (columns->loaded && columns->repeated == node->repeated);
    return DROVER_OK;
}

static drover_status read_row(assembler *a, const column_use *uses, data_value *row) {
    data_value **link = &row->first;
    a->values = 0;
    for (const parquet_node *node = a->file.root.first; node; node = node->next) {
        column_use use = uses[node->first_column];
        if (use == COLUMN_LEFT_OUT)
            continue;
        a->lenient = use == COLUMN_LENIENT;
        TRY(new_value(a, node->name, link));
        if (use != COLUMN_SKIPPED && read_field(a, node, *link) != DROVER_OK)
            return error_wrap(a->err, "column '%.100s'", node->name);
        link = &(*link)->next;
    }
    return DROVER_OK;
}

/* A whole row lacks what cannot be read, so that asking for it is an error and not a null. */
static column_use find_use(const parquet_file *file, const data_request *request, const parquet_node *node) {
    if (data_is_wanted(request, node->name))
        return COLUMN_WANTED;
    for (size_t i = 0; i < node->column_count; i++)
        if (!file->columns[node->first_column + i].node->is_readable)
            return request->whole_rows ? COLUMN_LEFT_OUT : COLUMN_SKIPPED;
    return data_is_read(request, node->name) ? COLUMN_LENIENT : COLUMN_SKIPPED;
}

static drover_status read_rows(assembler *a, data_reader *r) {
    parquet_file *file = &a->file;
    if (parquet_read_footer(file, r->err) != DROVER_OK)
        return error_wrap(r->err, "%s", r->path);
    column_use *uses = ARENA_NEW(&file->memory, column_use, file->root.column_count);
    if (!uses)
        return error_memory(r->err);
    for (const parquet_node *node = file->root.first; node; node = node->next)
        uses[node->first_column] = find_use(file, r->request, node);
    for (size_t group = 0; group < file->row_group_count && !r->done; group++) {
        uint64_t rows;
        if (parquet_next_row_group(file, &rows, r->err) != DROVER_OK)
            return error_wrap(r->err, "%s", r->path);
        for (; rows && !r->done; rows--) {
            data_value row = {.kind = DATA_OBJECT, .line = (uint32_t)r->rows + 1, .text = ""};
            if (read_row(a, uses, &row) != DROVER_OK)
                return error_wrap(r->err, "%s: row %u", r->path, row.line);
            TRY(reader_emit(r, &row));
        }
    }
    return DROVER_OK;
}

drover_status data_read_parquet(data_reader *r) {
    if (r->file_bytes > DATA_MAX_FILE_BYTES)
        return error_input(r->err, "%s is over the limit of 16 GiB for a Parquet file", r->path);
    r->max_bytes = r->max_bytes < DATA_MAX_FILE_BYTES ? r->max_bytes : DATA_MAX_FILE_BYTES;
    while (!r->last)
        TRY(reader_read_raw(r, r->file_bytes + 1));
    const uint8_t *bytes = (const uint8_t *)r->raw.data;
    assembler a = {.file = {.bytes = {bytes, bytes + r->raw.size, false}, .budget = r->max_bytes},
                   .memory = &r->row_memory,
                   .err = r->err};
    r->numbers_rows = true;
    drover_status status = read_rows(&a, r);
    for (size_t i = 0; a.file.columns && i < a.file.root.column_count; i++) {
        buffer_free(&a.file.columns[i].page);
        buffer_free(&a.file.columns[i].rewritten);
        buffer_free(&a.file.columns[i].dictionary_page);
        buffer_free(&a.file.columns[i].dictionary);
    }
    arena_free(&a.file.memory);
    return status;
}
