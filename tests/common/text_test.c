#include "common/text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/json.h"
#include "common/random.h"
#include "tests/support/test.h"

static void assert_and_clear(buffer *out, const char *expected) {
    ck_assert_str_eq(buffer_text(out), expected);
    buffer_free(out);
}

TEST(a_terminal_gets_no_control_character) {
    const char text[] = "a\x1b[2J\r\n\xc2\x9b\xe2\x80\xae\xff\xc3\xa9\xe2\x80\xac";
    buffer out = {0};
    text_append_terminal(&out, text, sizeof text - 1, false);
    assert_and_clear(&out, "a\\x1b[2J\\x0d\\n\\x9b\\u202e\xef\xbf\xbd\xc3\xa9\\u202c");
    text_append_terminal(&out, "a\n\tb\a", 5, true);
    assert_and_clear(&out, "a\n\tb\\x07");
}

TEST_LOOP(a_bad_byte_is_found_wherever_it_stands, 20) {
    char text[] = "twenty letters of ascii, then \xc3\xa9";
    ck_assert_uint_eq(text_utf8_prefix(text, sizeof text - 1), sizeof text - 1);
    text[_i] = '\x80';
    ck_assert_uint_eq(text_utf8_prefix(text, sizeof text - 1), _i);
}

TEST(html_gets_no_markup) {
    buffer out = {0};
    text_append_html(&out, "<script a=\"b\" c='d'>&");
    assert_and_clear(&out, "&#60;script a=&#34;b&#34; c=&#39;d&#39;&#62;&#38;");
}

TEST(a_spreadsheet_gets_no_formula) {
    const char *cases[][2] = {
        {"plain", "plain"},    {"=SUM(A1)", "\"'=SUM(A1)\""},  {" @x", "\"' @x\""}, {"-1.5e3", "-1.5e3"},
        {"-1+2", "\"'-1+2\""}, {"a,\"b\"", "\"a,\"\"b\"\"\""}, {"a;=1", "\"a;=1\""}};
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        buffer out = {0};
        text_append_csv(&out, cases[i][0]);
        assert_and_clear(&out, cases[i][1]);
    }
}

TEST(numbers_read_back_as_they_were) {
    random_stream stream = {.key = 1};
    size_t wrong = 0;
    for (int i = 0; i < 20000; i++) {
        uint64_t bits = random_next(&stream);
        double wide;
        float narrow;
        char text[TEXT_NUMBER_BYTES];
        memcpy(&wide, &bits, sizeof wide);
        memcpy(&narrow, &bits, sizeof narrow);
        wrong += isfinite(wide) && strtod(text_from_double(wide, text), NULL) != wide;
        wrong += isfinite(narrow) && (float)strtod(text_from_float(narrow, text), NULL) != narrow;
    }
    ck_assert_uint_eq(wrong, 0);
}

TEST(numbers_for_people) {
    char text[TEXT_NUMBER_BYTES];
    ck_assert_str_eq(text_from_count(811008, text), "811,008");
    ck_assert_str_eq(text_from_bytes(3 << 29, text), "1.5 GiB");
    ck_assert_str_eq(text_from_duration(0.0123, text), "12.3 ms");
    ck_assert_str_eq(text_from_duration(59.7, text), "1m 00s");
    ck_assert_str_eq(text_from_duration(7800, text), "2h 10m");
}

TEST(parsing_takes_all_or_nothing) {
    uint64_t whole;
    double real;
    ck_assert(text_to_u64("18446744073709551615", &whole) && whole == UINT64_MAX);
    ck_assert(!text_to_u64("18446744073709551616", &whole) && !text_to_u64("-1", &whole) &&
              !text_to_u64("1x", &whole));
    ck_assert(text_to_double("1e-4", &real) && real == 1e-4);
    ck_assert(!text_to_double("nan", &real) && !text_to_double("1e999", &real) && !text_to_double("", &real));
    ck_assert_uint_eq(text_edit_distance("lerning_rat", "learning_rate"), 2);
}

TEST(json_is_short_ordered_and_safe_to_print) {
    json_t *value = json_pack("{so so so so s[]}", "z", json_from_float(0.1F), "a", json_from_double(NAN),
                              "m", json_from_double(2), "t", json_from_text("\"\n\x1b\xc2\x9b\xff"), "e");
    buffer out = {0};
    json_write(&out, value, 0);
    assert_and_clear(
        &out,
        "{\"z\": 0.1, \"a\": null, \"m\": 2.0, \"t\": \"\\\"\\n\\u001b\\u009b\xef\xbf\xbd\", \"e\": []}");
    json_decref(value);
    ASSERT_ERROR(json_parse("f.json", "{\n\"a\": }", 8, &value, &test_err), DROVER_ERROR_INPUT, "f.json:2:");
}

/* The first outputs of Vigna's splitmix64.c from the seed 1234567. */
TEST(random_draws_are_splitmix64) {
    ck_assert_uint_eq(random_at(1234567, 0), 6457827717110365317ULL);
    ck_assert_uint_eq(random_at(1234567, 1), 3203168211198807973ULL);
}

TEST(a_long_error_keeps_its_place_and_its_cause) {
    ck_assert_int_eq(error_input(&test_err, "%900s the cause", ""), DROVER_ERROR_INPUT);
    ASSERT_ERROR(error_wrap(&test_err, "the place%900s", ""), DROVER_ERROR_INPUT, "the cause");
    ck_assert(text_starts_with(test_err.message, "the place"));
}
