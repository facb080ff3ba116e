/* Reads a file for a test, as one line of JSON a row. The wanted columns are those of the fixtures. */
#ifndef DROVER_TESTS_CLIENT_DATA_ROWS_H
#define DROVER_TESTS_CLIENT_DATA_ROWS_H

#include "client/data/data.h"
#include "tests/support/test.h"

#define DATA_FIXTURE(name) TEST_FIXTURES "/data/" name

/* Tests may change these. */
extern config_dataset rows_dataset;
extern config_strings rows_wanted;
extern buffer rows_read;
extern uint32_t rows_last_line;

/* Replaces `rows_read`. Errors go to test_err. */
drover_status read_rows(const char *path);
void assert_rows(const char *path, const char *expected);
void assert_refused(const char *path, const char *part);

#endif
