#include <drover/answers.h>
#include <string.h>

#include "tests/support/test.h"

static const struct {
    const char *pattern, *reply, *answer;
} CASES[] = {
    {"#### (-?\\d+)", "so 4 + 3 = 7\n#### 7\n#### 8", "7"},
    {"\\d+", "it is 42, not 43", "42"},
    {"(?P<value>\\w+)!", "un café!", "café"},
    {"is(.*)", "it is  red \nand blue", "red"},
    {"#### (\\d+)", "no answer", NULL},
    {"(yes)|no", "no", NULL},
    {NULL, " the whole\nreply\n", "the whole\nreply"},
    {"", " ", ""},
};

TEST_LOOP(finds_the_answer, ARRAY_COUNT(CASES)) {
    drover_answer_finder *finder;
    ASSERT_OK(drover_answer_finder_create(CASES[_i].pattern, &finder, &test_err));
    const char *answer;
    size_t length;
    ASSERT_OK(drover_answer_find(finder, CASES[_i].reply, &answer, &length, &test_err));
    if (CASES[_i].answer) {
        ck_assert_uint_eq(length, strlen(CASES[_i].answer));
        ck_assert_mem_eq(answer, CASES[_i].answer, length);
    } else {
        ck_assert_ptr_null(answer);
    }
    drover_answer_finder_free(finder);
}

TEST(refuses_a_broken_answer_pattern) {
    drover_answer_finder *finder;
    ASSERT_ERROR(drover_answer_finder_create("(\\d+", &finder, &test_err), DROVER_ERROR_INPUT, "parenthesis");
}

TEST(gives_up_on_an_answer_pattern_that_backtracks_without_end) {
    drover_answer_finder *finder;
    ASSERT_OK(drover_answer_finder_create("^(a|aa|a)+$", &finder, &test_err));
    const char *answer;
    size_t length;
    ASSERT_ERROR(
        drover_answer_find(finder, "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaab", &answer, &length, &test_err),
        DROVER_ERROR_INPUT, "retry-limit");
    drover_answer_finder_free(finder);
}
