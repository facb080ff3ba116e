#include <drover/template.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/test.h"

static const char ROW[] =
    "{\"q\": \"a [x] b\", \"choices\": {\"text\": [\"it's\", \"b\"], \"label\": [\"A\", \"B\"]},"
    "\"key\": \"B\", \"score\": 2.0, \"q\": \"c [x] d\", \"réponse\": null}";

static drover_status render(const char *source, char **text) {
    drover_template *compiled;
    TRY(drover_template_compile(source, strlen(source), &compiled, &test_err));
    drover_status status = drover_template_render(compiled, ROW, strlen(ROW), text, NULL, &test_err);
    drover_template_free(compiled);
    return status;
}

/* What lm-evaluation-harness's apply_template gives. */
static const char *const TEXTS[][2] = {
    {"{{choices.text}} {{score}} {{réponse}}\n", "[\"it's\", 'b'] 2.0 None\n"},
    {"{{choices.label.index(key)}}", "1"},
    {"  {% if key %}\nx\n  {% endif %}\n", "  \nx\n  \n"},
    {"{{q | regex_replace('\\\\[(.)\\\\]', '\\\\1\\\\1')}}", "c xx d"},
    {"{{nobody is defined}} {{nobody | default(1)}}{{'a' if 0}}", "False 1"},
    {"{{ {'b': '<é', 'a': 1} | tojson }}", "{\"a\": 1, \"b\": \"\\u003c\\u00e9\"}"},
};

TEST_LOOP(a_row_renders_as_in_the_harness, ARRAY_COUNT(TEXTS)) {
    char *text;
    ASSERT_OK(render(TEXTS[_i][0], &text));
    ck_assert_str_eq(text, TEXTS[_i][1]);
    free(text);
}

static const char *const MISTAKES[][2] = {
    {"{{nobody}}", "nobody is undefined"},
    {"\n{% if choices.txt %}{% endif %}", "line 2: txt is undefined"},
    {"{% for x in nobody %}{% endfor %}", "nobody is undefined"},
    {"{{nobody == 1}}", "nobody is undefined"},
    {"{{choices.text[2]}}", "an item is undefined"},
    {"{{choices.label.index('C')}}", "'C' is not in the list"},
    {"{% if 0 %}{{q | wordwrap}}{% endif %}", "the filter wordwrap is not supported"},
    {"{{q | regex_replace('(', '')}}", "regex_replace: "},
    {"{{strftime_now('%d')}}", "the function strftime_now"},
};

TEST_LOOP(a_mistake_in_a_task_is_named, ARRAY_COUNT(MISTAKES)) {
    char *text;
    ASSERT_ERROR(render(MISTAKES[_i][0], &text), DROVER_ERROR_INPUT, MISTAKES[_i][1]);
}
