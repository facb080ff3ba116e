#include <inttypes.h>
#include <lz4.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "client/data/parquet/parquet.h"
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

TEST(differences_of_every_width_add_up) {
    buffer expected = {0};
    for (uint64_t i = 0; i < 600; i++)
        buffer_printf(&expected, "{\"big\": %" PRId64 "}\n",
                      (int64_t)((i * 0x9E3779B97F4A7C15U >> i / 8 % 64) - (i % 97 ? 0 : (uint64_t)1 << 63)));
    ASSERT_OK(read_rows(DATA_FIXTURE("differences.parquet")));
    ck_assert(strcmp(rows_read.data, expected.data) == 0);
    buffer_free(&expected);
}

static void append_gzip(buffer *out, const char *text) {
    uint8_t packed[64];
    z_stream z = {.next_in = (Bytef *)text,
                  .avail_in = (uInt)strlen(text),
                  .next_out = packed,
                  .avail_out = sizeof packed};
    ck_assert_int_eq(deflateInit2(&z, 1, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY), Z_OK);
    ck_assert_int_eq(deflate(&z, Z_FINISH), Z_STREAM_END);
    buffer_append(out, packed, z.total_out);
    deflateEnd(&z);
}

static void append_hadoop_lz4(buffer *out, const char *text) {
    char packed[64] = {[3] = (char)strlen(text)};
    packed[7] = (char)LZ4_compress_default(text, packed + 8, packed[3], sizeof packed - 8);
    buffer_append(out, packed, 8 + (size_t)packed[7]);
}

/* pyarrow writes neither. */
TEST_LOOP(a_page_may_be_compressed_in_several_parts, 2) {
    buffer stored = {0}, page = {0};
    (_i ? append_hadoop_lz4 : append_gzip)(&stored, "high ");
    (_i ? append_hadoop_lz4 : append_gzip)(&stored, "tide");
    parquet_column column = {.codec = _i ? 5 : 2, .budget = &(uint64_t){100}};
    const byte_cursor whole = {(uint8_t *)stored.data, (uint8_t *)stored.data + stored.size, false};
    byte_cursor bytes = whole;
    ASSERT_OK(parquet_decompress(&column, 9, &page, &bytes, &test_err));
    ck_assert_mem_eq(bytes.at, "high tide", 9);
    bytes = whole;
    ASSERT_ERROR(parquet_decompress(&column, 10, &page, &bytes, &test_err), DROVER_ERROR_INPUT, "damaged");
    buffer_free(&stored);
    buffer_free(&page);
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
    const char *cases[][2] = {{"day", "column 'day': Parquet dates"}, {"brotli", "Brotli"}};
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
