/* Reads a data file in one format. Every text that comes out must be valid UTF-8 and end in NUL. */
#ifndef DROVER_TESTS_FUZZ_READ_ROWS_H
#define DROVER_TESTS_FUZZ_READ_ROWS_H

#include <stdlib.h>

#include "client/data/data.h"
#include "common/log.h"
#include "common/text.h"
#include "tests/fuzz/fuzz.h"

static inline drover_status fuzz_check_value(void *user, const data_value *value, drover_error *err) {
    if (value->text[value->length] || text_utf8_prefix(value->text, value->length) != value->length)
        abort();
    for (const data_value *item = value->first; item; item = item->next)
        TRY(fuzz_check_value(user, item, err));
    return DROVER_OK;
}

static inline void fuzz_read_rows(const char *path, config_format format) {
    static const char *wanted[] = {"text",     "small", "big",  "real", "flag",
                                   "messages", "grid",  "meta", "label"};
    drover_error err = {0};
    data_request request = {.path = path,
                            .dataset = &(config_dataset){.format = format},
                            .wanted = {wanted, ARRAY_COUNT(wanted)},
                            .max_rows = 1000,
                            .visit = fuzz_check_value};
    log_set_level(LOG_LEVEL_ERROR);
    (void)data_read(&request, &err);
}

#endif
