#include <string.h>

#include "common/json.h"
#include "common/random.h"
#include "tests/support/fault.h"
#include "tests/support/test.h"

static const char SAMPLE[] = "{\"a\": [1, -2.5e3, true, false, null, {}, []],\n \"b\\u00e9\": \"a long line, "
                             "with \\\"quotes\\\", \\ud83d\\ude00\\n and \xc5\x9b\", \"\": {\"c\": 0}}";

/* Jansson's own parser is the reference. */
TEST(changed_texts_are_read_or_refused_as_jansson_does) {
    static const char bytes[] = "\"\\{}[],: \t\n0159.-+eutfdc\xc5";
    size_t differ = 0, valid = 0;
    for (uint64_t seed = 0; seed < 30000; seed++) {
        char text[sizeof SAMPLE];
        memcpy(text, SAMPLE, sizeof text);
        for (uint64_t i = 0; i < seed % 3; i++)
            text[random_at(seed, 2 * i) % (sizeof text - 1)] =
                bytes[random_at(seed, 2 * i + 1) % (sizeof bytes - 1)];
        size_t length = seed % 16 ? sizeof text - 1 : random_at(seed, 9) % sizeof text;
        json_t *ours = json_try_parse(text, length);
        json_t *theirs = json_loadb(text, length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        differ += ours ? !json_equal(ours, theirs) : theirs != NULL;
        valid += ours && seed % 3;
        json_decref(ours);
        json_decref(theirs);
    }
    ck_assert_uint_eq(differ, 0);
    ck_assert_uint_gt(valid, 1000);
}

static const char *const refused[][2] = {
    {"[1,]", "f:1:4: not valid JSON: a value was expected"},
    {"{\n'a': 1}", "f:2:1: not valid JSON: JSON's quotes are double"},
    {"[\"\xc5\x9b\", NaN]", "f:1:7:"},
    {"[1,\n\"\xff\"]", "f:2:2: not valid JSON: it is not UTF-8"},
    {"1 2", "text follows"},
    {"1e999", "too large"},
    {"", "ends too soon"},
    {"{\"a\": [], \"a\": 1}", "given twice"},
};

TEST_LOOP(an_error_names_the_line_the_column_and_the_cause, ARRAY_COUNT(refused)) {
    json_t *value;
    ASSERT_ERROR(json_parse_unique("f", refused[_i][0], strlen(refused[_i][0]), &value, &test_err),
                 DROVER_ERROR_INPUT, refused[_i][1]);
    ck_assert_ptr_null(value);
}

TEST(integers_are_exact_to_64_bits_and_reals_beyond) {
    const char *text =
        "[-9223372036854775808, 9223372036854775807, 18446744073709551615, 18446744073709551616]";
    json_t *value = json_try_parse(text, strlen(text));
    ck_assert(json_integer_value(json_array_get(value, 0)) == INT64_MIN);
    ck_assert(json_integer_value(json_array_get(value, 1)) == INT64_MAX);
    ck_assert(json_as_double(json_array_get(value, 2), 0) == 0x1p64);
    ck_assert(json_real_value(json_array_get(value, 3)) == 0x1p64);
    buffer written = {0};
    json_write(&written, value, 0);
    ASSERT_CONTAINS(written.data, ", 18446744073709551615, ");
    buffer_free(&written);
    json_decref(value);
}

TEST(nesting_has_a_limit) {
    char text[JSON_MAX_DEPTH + 1];
    json_t *value;
    ASSERT_ERROR(json_parse("f", memset(text, '[', sizeof text), sizeof text, &value, &test_err),
                 DROVER_ERROR_INPUT, "256 levels");
}

TEST(a_value_can_be_skipped) {
    json_reader r = json_reader_over(SAMPLE, sizeof SAMPLE - 1);
    ck_assert_int_eq(json_next(&r), JSON_TOKEN_OBJECT);
    ck_assert(json_skip(&r, json_next(&r)));
    ck_assert_int_eq(json_next(&r), JSON_TOKEN_STRING);
    ck_assert(json_key_is(&r, "b\xc3\xa9") && r.line == 2);
    json_reader_free(&r);
}

TEST(want_of_memory_is_not_taken_for_bad_json) {
    for (size_t n = 0;; n++) {
        json_t *value;
        fault_arm(FAULT_ALLOCATION, n);
        drover_status status = json_parse("f", SAMPLE, sizeof SAMPLE - 1, &value, &test_err);
        bool failed = fault_disarm();
        json_decref(value);
        ck_assert_int_eq(status, failed ? DROVER_ERROR_MEMORY : DROVER_OK);
        if (!failed)
            break;
    }
}
