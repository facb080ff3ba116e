#include "cli/output/output.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "common/text.h"

enum { MOST_COLUMNS = 64 };

static void append_safely(buffer *out, bool keep_lines, const char *format, va_list args) {
    buffer raw = {0};
    buffer_vprintf(&raw, format, args);
    text_append_terminal(out, buffer_text(&raw), raw.size, keep_lines);
    out->failed |= raw.failed;
    buffer_free(&raw);
}

void output_printf(const char *format, ...) {
    buffer text = {0};
    va_list args;
    va_start(args, format);
    append_safely(&text, true, format, args);
    va_end(args);
    fputs(buffer_text(&text), stdout);
    buffer_free(&text);
}

void output_line(const char *format, ...) {
    buffer text = {0};
    va_list args;
    va_start(args, format);
    append_safely(&text, false, format, args);
    va_end(args);
    puts(buffer_text(&text));
    buffer_free(&text);
}

static drover_status print_and_free(buffer *text, drover_error *err) {
    drover_status status = buffer_status(text, err);
    if (status == DROVER_OK)
        fputs(buffer_text(text), stdout);
    buffer_free(text);
    return status;
}

drover_status output_json(json_t *value, drover_error *err) {
    buffer text = {0};
    json_write(&text, value, 2);
    buffer_append_byte(&text, '\n');
    json_decref(value);
    return print_and_free(&text, err);
}

void output_table_begin(output_table *table, const char *headings) {
    *table = (output_table){0};
    for (const char *heading = headings;; heading++) {
        assert(table->columns < MOST_COLUMNS);
        if (*heading == '>') {
            table->right_aligned |= 1ULL << table->columns;
            heading++;
        }
        int length = (int)strcspn(heading, "|");
        output_table_cell(table, "%.*s", length, heading);
        table->columns++;
        heading += length;
        if (!*heading)
            return;
    }
}

void output_table_cell(output_table *table, const char *format, ...) {
    buffer text = {0};
    va_list args;
    va_start(args, format);
    append_safely(&text, false, format, args);
    va_end(args);
    char *cell = arena_strdup(&table->memory, buffer_text(&text));
    table->cells.failed |= text.failed || !cell;
    buffer_append(&table->cells, &cell, sizeof cell);
    buffer_free(&text);
}

void output_table_number(output_table *table, const json_t *value, double scale, const char *format) {
    if (json_is_number(value))
        output_table_cell(table, format, json_number_value(value) * scale);
    else
        output_table_cell(table, "-");
}

static int width_of(const char *cell) {
    return (int)text_width(cell, strlen(cell));
}

drover_status output_table_end(output_table *table, drover_error *err) {
    char **cells = BUFFER_ITEMS(&table->cells, char *);
    size_t count = table->cells.failed ? 0 : BUFFER_COUNT(&table->cells, char *);
    int widths[MOST_COLUMNS] = {0};
    bool shown[MOST_COLUMNS] = {0};
    for (size_t i = 0; i < count; i++) {
        size_t column = i % table->columns;
        if (width_of(cells[i]) > widths[column])
            widths[column] = width_of(cells[i]);
        shown[column] |= i >= table->columns && strcmp(cells[i], "-") != 0;
    }
    buffer text = {.failed = table->cells.failed};
    for (size_t i = 0; i < count; i++) {
        size_t column = i % table->columns;
        int padding = widths[column] - width_of(cells[i]),
            before = table->right_aligned >> column & 1 ? padding : 0;
        if (shown[column])
            buffer_printf(&text, "%*s%s%*s  ", before, "", cells[i], padding - before, "");
        if (column + 1 < table->columns || text.size == 0)
            continue;
        while (text.size && text.data[text.size - 1] == ' ')
            buffer_resize(&text, text.size - 1);
        buffer_append_byte(&text, '\n');
    }
    buffer_free(&table->cells);
    arena_free(&table->memory);
    return print_and_free(&text, err);
}
