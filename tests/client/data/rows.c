#include "tests/client/data/rows.h"

static const char *names[] = {"a",    "b",        "text", "small", "big",  "real",
                              "flag", "messages", "grid", "meta",  "label"};

config_dataset rows_dataset;
config_strings rows_wanted = {names, ARRAY_COUNT(names)};
buffer rows_read;
uint32_t rows_last_line;

static drover_status visit(void *user, const data_value *row, drover_error *err) {
    data_append(user, row);
    buffer_append_byte(user, '\n');
    rows_last_line = row->line;
    return buffer_status(user, err);
}

drover_status read_rows(const char *path) {
    buffer_free(&rows_read);
    data_request request = {
        .path = path, .dataset = &rows_dataset, .wanted = rows_wanted, .visit = visit, .user = &rows_read};
    return data_read(&request, &test_err);
}

void assert_rows(const char *path, const char *expected) {
    ASSERT_OK(read_rows(path));
    ck_assert_str_eq(buffer_text(&rows_read), expected);
}

void assert_refused(const char *path, const char *part) {
    ASSERT_ERROR(read_rows(path), DROVER_ERROR_INPUT, part);
}
