#include <math.h>

#include "common/curve.h"
#include "common/page.h"
#include "tests/support/test.h"

TEST(what_fills_a_slot_is_not_filled_again) {
    buffer page = {0};
    page_fill(&page, "a{{one}}b{{two}}",
              (const page_slot[]){{"one", "{{two}}"}, {"two", "x"}, {"two", "y"}, {0}});
    ck_assert_str_eq(buffer_text(&page), "a{{two}}bxy");
    buffer_free(&page);
}

TEST(json_in_a_page_opens_no_tag_and_reads_back) {
    json_t *value = json_pack("{ss}", "<!--", "</script><");
    buffer text = {0};
    page_append_json(&text, value);
    json_t *read = json_loads(buffer_text(&text), 0, NULL);
    ck_assert_ptr_null(strchr(buffer_text(&text), '<'));
    ck_assert(json_equal(value, read));
    json_decref(value);
    json_decref(read);
    buffer_free(&text);
}

TEST(a_long_curve_keeps_the_means_of_equal_stretches) {
    curve c = {0};
    for (int step = 1; step <= 4 * CURVE_MAX_POINTS + 3; step++) {
        curve_add(&c, step, step);
        curve_add(&c, step, NAN);
    }
    json_t *json = curve_json(&c), *points = json_object_get(json, "points");
    ck_assert_int_eq(json_get_integer(json, "values_a_point", 0), 8);
    ck_assert_uint_eq(json_array_size(points), CURVE_MAX_POINTS / 2 + 1);
    for (size_t i = 0; i < json_array_size(points); i++) {
        double first = 8.0 * (double)i + 1, last = fmin(first + 7, 4 * CURVE_MAX_POINTS + 3);
        ck_assert_double_eq(json_number_value(json_array_get(json_array_get(points, i), 0)), last);
        ck_assert_double_eq(json_number_value(json_array_get(json_array_get(points, i), 1)),
                            (first + last) / 2);
    }
    json_decref(json);
    curve_rewind(&c, 17);
    ck_assert_uint_eq(c.count, 2);
}
