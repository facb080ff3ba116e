#include <stdlib.h>
#include <string.h>

#include "common/random.h"
#include "tests/client/data/rows.h"

static const char *const layouts[] = {DATA_FIXTURE("snappy.parquet"), DATA_FIXTURE("zstd_v2.parquet"),
                                      DATA_FIXTURE("gzip_old_lists.parquet"), DATA_FIXTURE("plain.parquet"),
DATA_FIXTURE("delta_lz4.parquet")};

TEST_LOOP(pyarrow_files_give_the_rows_that_went_in, ARRAY_COUNT(layouts)) {
    ASSERT_OK(read_rows(layouts[_i]));
    ck_assert_msg(strcmp(rows_read.data, test_read(DATA_FIXTURE("rows.jsonl"), NULL)) == 0, "%.900s",
                  rows_read.data);
}

TEST(class_labels_read_as_their_names) {
    const char *label = "label";
    rows_wanted = (config_strings){&label, 1};
    ASSERT_OK(read_rows(DATA_FIXTURE("labelled.parquet")));
    ASSERT_CONTAINS(
        rows_read.data,
        "\"label\": \"contradiction\"}\n{\"premise\": null, \"hypothesis\": null, \"label\": \"neutral\"}");
    ASSERT_CONTAINS(rows_read.data, "\"label\": -1}");
}

TEST(what_is_unsupported_is_refused_by_name_and_only_if_wanted) {
    const char *cases[][2] = {
        {"day", "column 'day': Parquet dates"}, {"brotli", "Brotli"}};
    assert_rows(DATA_FIXTURE("unsupported.parquet"),
                "{\"text\": \"a\", \"day\": null, \"delta\": null, \"brotli\": null}\n");
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        rows_wanted = (config_strings){&cases[i][0], 1};
        assert_refused(DATA_FIXTURE("unsupported.parquet"), cases[i][1]);
    }
}

/* Parquet has no checksums, so a changed byte may just be another value. */
TEST_LOOP(damage_is_an_input_error_or_harmless, ARRAY_COUNT(layouts)) {
    size_t size, refusals = 0;
    const char *whole = test_read(layouts[_i], &size);
    char *bytes = malloc(size);
    ck_assert_ptr_nonnull(bytes);
    random_stream random = {.key = (uint64_t)_i};
    for (int round = 0; round < 60; round++) {
        memcpy(bytes, whole, size);
        bytes[random_below(&random, size)] = (char)random_next(&random);
        drover_status status = read_rows(test_write_bytes("f.parquet", bytes, size));
        ck_assert(status == DROVER_OK || status == DROVER_ERROR_INPUT);
        refusals += status != DROVER_OK;
    }
    ck_assert_uint_gt(refusals, 5);
    free(bytes);
}
