/* Refusals and limits. tests/integration/test_tokenize.py compares what does render with Jinja itself. */
#include "engine/text/jinja/jinja.h"

#include "tests/support/test.h"

static drover_status render(const char *source) {
    jinja_template *template;
    TRY(jinja_compile(source, strlen(source), JINJA_FOR_CHATS, &template, &test_err));
    buffer out = {0};
    drover_status status =
        jinja_render(template, (jinja_value){.kind = JINJA_DICT}, &(struct tm){0}, &out, &test_err);
    buffer_free(&out);
    jinja_free(template);
    return status;
}

static const char *const REFUSALS[][2] = {
    {"{% include 'other' %}", "line 1: the tag include is not supported"},
    {"a\n\n{{ 'a' | wordwrap }}", "line 3: the filter wordwrap is not supported"},
    {"{{ 1 is filter }}", "the test filter"},
    {"{{ 'a'.zfill(1) }}", "the method zfill"},
    {"{{ [].append(1) }}", "the method append"},
    {"{{ lipsum() }}", "the function lipsum"},
    {"{{ {} | tojson(cls=true) }}", "an argument of tojson"},
    {"{{ 0x10 }}", "not decimal"},
    {"{{ '{:^3}'.format(1) }}", "a field of the format"},
    {"{{ '%s %s' % 1 }}", "2 fields for 1 values"},
    {"{{ {}.items }}", "cannot print a method"},
    {"{{ [1] | select | length }}", "the length of a generator"},
    {"{{ (1,) + [1] }}", "cannot apply + to a tuple and a list"},
    {"{{ '\ufb01' | upper }}", "several letters"},
    {"{% macro f() %}{% endmacro %}{{ f(1) }}", "an argument that it does not take"},
    {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nests more than 400"},
    {"{% set n = namespace() %}{% for i in 'a' %}{% macro f() %}{% endmacro %}{% set n.f = f %}{% endfor "
     "%}{{ n.f() }}",
     "after its block has ended"},
    {"{% raw %}", "a raw block is not closed"},
    {"{{ [1] * 9999999999 }}", "more than 256 MiB"},
    {"{{ nobody.name }}", "nobody is undefined"},
    {"{{ 'a' + {}.content }}", "content is undefined"},
    {"{{ 'a' + 1 }}", "cannot apply + to a string and an integer"},
    {"{{ raise_exception('roles must alternate') }}", "roles must alternate"},
    {"{{ 1 // 0 }}", "division by zero"},
    {"{{ 9223372036854775807 + 1 }}", "more than 64 bits"},
    {"{% for a, b in [[1]] %}{% endfor %}", "do not fit"},
    {"{% set x = 1 %}{% set x.y = 2 %}", "cannot set a field of an integer"},
    {"{% if x %}", "a block is not closed"},
    {"{% if x %}{% endfor %}", "expected endif but found endfor"},
    {"{% endif %}", "endif has no block"},
    {"{% break %}", "outside a loop"},
    {"{{ 'a }}", "a string is not closed"},
    {"{{ a ", "a tag is not closed"},
    {"{# a ", "a comment is not closed"},
    {"{{ '\\ud800' }}", "escape"},
    {"{{ range(100001) }}", "more than 100000 items"},
    {"{% set r = range(9999) %}{% for a in r %}{{ -1 in r }}{% endfor %}", "steps"},
    {"{% set r = range(99999) %}{{ range(999) | join(r | join * 9) }}", "more than 256 MiB"},
    {"{% set n = namespace(x=1) %}{% for i in range(999) %}{% set n.x = [n.x] %}{% endfor %}{{ n.x | tojson "
     "}}",
     "nests more than 400"},
};

TEST_LOOP(what_cannot_be_rendered_is_an_error, ARRAY_COUNT(REFUSALS)) {
    ASSERT_ERROR(render(REFUSALS[_i][0]), DROVER_ERROR_INPUT, REFUSALS[_i][1]);
}

TEST(depth_is_bounded) {
    static const char *const SHAPES[][5] = {
        {"{{ ", "(", "1", ")", " }}"}, {"{{ ", "not ", "1 }}"}, {"{{ ", "-", "1 }}"},
        {"{{ 1", "+1", " }}"},         {"", "{% if 1 %}", ""},  {"{% if 0 %}", "{% elif 0 %}", "{% endif %}"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(SHAPES); i++) {
        buffer source = {0};
        /* The second and the fourth parts repeat. */
        for (size_t part = 0; part < 5 && SHAPES[i][part]; part++)
            for (int times = part % 2 ? 20000 : 1; times > 0; times--)
                buffer_append_text(&source, SHAPES[i][part]);
        ASSERT_ERROR(render(source.data), DROVER_ERROR_INPUT, "nests more than");
        buffer_free(&source);
    }
}
