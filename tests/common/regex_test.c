#include "common/regex.h"

#include <string.h>

#include "tests/support/test.h"

static regex *python(const char *pattern) {
    regex *re;
    ASSERT_OK(regex_compile(pattern, strlen(pattern), REGEX_PYTHON, &re, &test_err));
    return re;
}

/* Pattern, replacement, text, and what Python's re.sub gives. */
static const char *const REPLACEMENTS[][4] = {
    {"x*", "-", "abxd", "-a-b--d-"},
    {"|\\w", "-", "é!", "---!-"},
    {"(-?[$0-9.,]{2,})|(-?[0-9]+)", "<\\1|\\2>", "$1,000 or 7", "<$1,000|> or <|7>"},
    {"(?P<word>\\w+) (\\w+)", "\\2\\n\\g<word>\\g<0>\\.", "un café", "café\nunun café\\."},
    {"^a|b$", "_", "ab\nab\n", "_b\na_\n"},
    {"(?m)^a|b$", "_", "ab\nab\n", "__\n__\n"},
    {"b\\Z", "_", "b\n", "b\n"},
    {"(?s).*#### ", "", "a\nb #### 7", "7"},
    {"(?i)(?<=the answer is )\\(?([a-d])\\)?", "\\1", "The answer is (B).", "The answer is B."},
    {"[[a]|x{,2}y|\\u00e9", "_", "[axxyé", "____"},
    {"a++a|\\v", "_", "aav\v", "aav_"},
    {"[a&&b]", "_", "a&b", "___"},
};

TEST_LOOP(replaces_as_python_does, ARRAY_COUNT(REPLACEMENTS)) {
    const char *const *row = REPLACEMENTS[_i];
    regex *re = python(row[0]);
    buffer out = {0};
    ASSERT_OK(regex_replace(re, row[2], strlen(row[2]), row[1], 0, &out, &test_err));
    ck_assert_str_eq(buffer_text(&out), row[3]);
    buffer_free(&out);
    regex_free(re);
}

TEST(a_match_starts_at_the_start_and_a_search_anywhere) {
    regex *re = python("(a)|(b)");
    bool found;
    ASSERT_OK(regex_match(re, "xb", 2, &found, &test_err));
    ck_assert(!found);
    ASSERT_OK(regex_search(re, "ab", 2, 1, &found, &test_err));
    ck_assert(found && !regex_group(re, 1).matched && regex_group(re, 2).start == 1);
    buffer out = {0};
    ASSERT_OK(regex_replace(re, "aaa", 3, "_", 2, &out, &test_err));
    ck_assert_str_eq(out.data, "__a");
    ASSERT_ERROR(regex_replace(re, "a", 1, "\\3", 0, &out, &test_err), DROVER_ERROR_INPUT, "group");
    ASSERT_ERROR(regex_replace(re, "a", 1, "\\q", 0, &out, &test_err), DROVER_ERROR_INPUT, "escape");
    buffer_free(&out);
    regex_free(re);
}
