#include <string.h>

#include "tests/support/test.h"
#include "worker/jobs/command/metrics.h"
#include "worker/jobs/command/output.h"

static const char *const outputs[][2] = {
    {"{\"a\": 1}\n{\"a\": 2}\ndone\n", "{\"a\": 2}"},
    {"{\"a\": 1}\n[2]\n3\n{broken\n{\"a\": 4} and more\n", "{\"a\": 1}"},
    {"  {\"no\": \"line feed\"}", "{\"no\": \"line feed\"}"},
    {"{\"a\": 1}\r\n", "{\"a\": 1}"},
    {"{\"NaN\": NaN, \"b\": [-Infinity, \"\\\" NaN\"]}\n", "{\"NaN\": null, \"b\": [null, \"\\\" NaN\"]}"},
    {"no object\n\n", ""},
    {"50%\r100%\r{\"a\": 1}\n", "{\"a\": 1}"},
    {"\r 50%|##  |\r100%|####|\x1b[K{\"a\": 1}\n", "{\"a\": 1}"},
    {"{\"a\": 1}\r\nsaved {\"a\": 2}\r\n", "{\"a\": 1}"},
    {"{\"most\": 18446744073709551615, \"least\": -9223372036854775808}",
     "{\"most\": 18446744073709551615, \"least\": -9223372036854775808}"},
};

TEST_LOOP(metrics_are_the_last_line_that_is_an_object, ARRAY_COUNT(outputs)) {
    command_metrics metrics = {0};
    for (const char *at = outputs[_i][0]; *at; at++)
        command_metrics_add(&metrics, at, 1);
    ASSERT_OK(command_metrics_finish(&metrics, &test_err));
    buffer text = {0};
    if (metrics.object)
        json_write(&text, metrics.object, 0);
    ck_assert_str_eq(buffer_text(&text), outputs[_i][1]);
    buffer_free(&text);
    command_metrics_free(&metrics);
}

TEST_LOOP(a_metrics_line_may_nest_only_so_deep, 2) {
    command_metrics metrics = {0};
    command_metrics_add(&metrics, "{\"a\":", 5);
    for (int i = 0; i < 2 * (COMMAND_METRICS_DEPTH - 1 + _i); i++)
        command_metrics_add(&metrics, i < COMMAND_METRICS_DEPTH - 1 + _i ? "[" : "]", 1);
    command_metrics_add(&metrics, "}\n", 2);
    ck_assert_int_eq(metrics.object == NULL, _i);
    ck_assert_pstr_eq(metrics.problem, _i ? "nests more than 32 deep" : NULL);
    command_metrics_free(&metrics);
}

TEST(endless_output_takes_bounded_memory) {
    command_metrics metrics = {0};
    command_output output = {.path = test_path("output")};
    static char spaces[1 << 16];
    memset(spaces, ' ', sizeof spaces);
    ASSERT_OK(command_output_open(&output, &test_err));
    command_metrics_add(&metrics, "{}", 2);
    for (int i = 0; i < 100; i++) {
        command_metrics_add(&metrics, spaces, sizeof spaces);
        command_output_add(&output, spaces, sizeof spaces);
    }
    ck_assert_uint_le(metrics.line.size + output.tail.size, COMMAND_METRICS_BYTES + 2 * sizeof spaces);
    ASSERT_OK(command_metrics_finish(&metrics, &test_err));
    ck_assert(!metrics.object && strstr(metrics.problem, "1 MiB"));
    ASSERT_OK(command_output_close(&output, &test_err));
    size_t size;
    test_read(output.path, &size);
    ck_assert_uint_eq(size, 100 * sizeof spaces);
    command_metrics_free(&metrics);
}

TEST(output_beyond_the_limit_keeps_its_end) {
    command_output output = {.path = test_path("output")};
    ASSERT_OK(command_output_open(&output, &test_err));
    output.size = COMMAND_OUTPUT_BYTES - 5;
    command_output_add(&output, "start", 5);
    for (int i = 0; i < 100000; i++)
        command_output_add(&output, "ab", 2);
    command_output_add(&output, "end", 3);
    ASSERT_OK(command_output_close(&output, &test_err));
    size_t size;
    const char *text = test_read(output.path, &size);
    ASSERT_CONTAINS(text, "start\n[134467 bytes are left out]\n");
    ck_assert_str_eq(text + size - 5, "abend");
}
