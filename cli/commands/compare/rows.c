/* A run's files of a line a row, and the rows that flipped. */
#include <string.h>

#include "cli/commands/compare/compare.h"
#include "cli/output/output.h"
#include "common/file.h"
#include "coordinator/aggregate/figures.h"

#define ROWS_MAX_BYTES ((size_t)1 << 30)
#define SHOWN_ROWS 12

drover_status compare_read_rows(const compare_run *run, const json_t *entry, const char *key,
                                compare_row_fn *take, void *user, drover_error *err) {
    const char *name = figures_text(entry, key);
    if (!path_stays_inside(name))
        return error_input(err, "%s/summary.json: '%s' is not a file of that folder", run->folder, name);
    char path[PATH_MAX];
    TRY(path_join(path, run->folder, name, err));
    buffer text = {0};
    drover_status status = file_read(path, ROWS_MAX_BYTES, &text, err);
    size_t count = 0;
    for (size_t start = 0; status == DROVER_OK && start < text.size; count++) {
        const char *end = memchr(text.data + start, '\n', text.size - start);
        size_t length = end ? (size_t)(end - text.data) - start : text.size - start;
        json_t *line = json_try_parse(text.data + start, length);
        if (json_get_integer(line, "index", -1) != (json_int_t)count || !take(user, line, count)) {
            status = error_input(err, "%s:%zu: this is not the prediction for the row with index %zu", path,
                                 count + 1, count);
        }
        json_decref(line);
        start += length + 1;
    }
    buffer_free(&text);
    json_int_t expected = json_get_integer(entry, "rows", 0);
    if (status == DROVER_OK && (json_int_t)count != expected)
        return error_input(err, "%s has %zu rows, and its summary says %lld", path, count, expected);
    return status;
}

static void print_rows(const json_t *entry, const char *key, const char *heading) {
    const json_t *rows = json_object_get(json_object_get(entry, "flipped"), key);
    size_t count = json_array_size(rows);
    for (size_t i = 0; i < count && i < SHOWN_ROWS; i++)
        output_printf("%s%lld", i ? ", " : heading, json_integer_value(json_array_get(rows, i)));
    if (count > SHOWN_ROWS)
        output_printf(" and %zu more (see --json)", count - SHOWN_ROWS);
    output_printf("%s", count ? "\n" : "");
}

void compare_print_flipped(const json_t *entry) {
    print_rows(entry, "gained", "  Rows that flipped to right: ");
    print_rows(entry, "lost", "  Rows that flipped to wrong: ");
    print_rows(entry, "other", "  Other rows that flipped: ");
}
