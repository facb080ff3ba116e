/* What may follow `is`. */
#include "engine/text/jinja/runtime.h"

/* 1, 0, or -1 if there is no such test of a value's type. */
static int has_type(jinja_runtime *r, const jinja_call *call) {
    jinja_value v = call->subject;
    bool undefined = v.kind == JINJA_UNDEFINED;
    /* An undefined value that is not strict has a length, and can be subscripted and iterated over. */
    bool sized = (undefined && r->dialect == JINJA_FOR_CHATS) || v.kind == JINJA_STRING ||
                 v.kind == JINJA_LIST || v.kind == JINJA_DICT;
    const struct {
        const char *name;
        bool holds;
    } tests[] = {
        {"defined", !undefined},
        {"string", v.kind == JINJA_STRING},
        {"none", v.kind == JINJA_NONE},
        {"mapping", v.kind == JINJA_DICT},
        {"undefined", undefined},
        {"boolean", v.kind == JINJA_BOOLEAN},
        {"true", v.kind == JINJA_BOOLEAN && v.integer},
        {"false", v.kind == JINJA_BOOLEAN && !v.integer},
        {"integer", v.kind == JINJA_INTEGER || v.kind == JINJA_DIGITS},
        {"float", v.kind == JINJA_FLOAT},
        {"number", jinja_is_number(v) || v.kind == JINJA_DIGITS},
        {"sequence", sized && v.flavor != JINJA_VIEW},
        {"iterable", sized || v.kind == JINJA_LOOP || v.kind == JINJA_GENERATOR},
        {"callable", undefined || v.kind >= JINJA_LOOP},
        {"escaped", v.flavor == JINJA_MARKUP},
    };
    for (size_t i = 0; i < ARRAY_COUNT(tests); i++)
        if (call_is(call, tests[i].name))
            return tests[i].holds;
    return -1;
}

static jinja_value has_remainder(jinja_runtime *r, jinja_value v, jinja_value divisor, int remainder) {
    return jinja_operate(r, "==", jinja_operate(r, "%", v, divisor), jinja_integer(remainder));
}

jinja_value jinja_test(jinja_runtime *r, const jinja_call *call) {
    static const char *const OPERATORS[][2] = {
        {"equalto", "=="}, {"eq", "=="}, {"ne", "!="}, {"in", "in"},         {"lt", "<"},
        {"lessthan", "<"}, {"le", "<="}, {"gt", ">"},  {"greaterthan", ">"}, {"ge", ">="},
    };
    jinja_value v = call->subject, other = call->count ? call->values[0] : JINJA_NOTHING;
    if (call->count == 0) {
        int holds = has_type(r, call);
        if (holds >= 0)
            return jinja_boolean(holds);
        if (call_is(call, "odd") || call_is(call, "even"))
            return has_remainder(r, v, jinja_integer(2), call_is(call, "odd"));
        if (call_is(call, "lower") || call_is(call, "upper"))
            return jinja_method(r, &(jinja_call){.name = call_is(call, "lower") ? "islower" : "isupper",
                                                 .subject = jinja_to_string(r, v)});
    } else if (call->count == 1) {
        for (size_t i = 0; i < ARRAY_COUNT(OPERATORS); i++)
            if (call_is(call, OPERATORS[i][0]) || call_is(call, OPERATORS[i][1]))
                return jinja_operate(r, OPERATORS[i][1], v, other);
        if (call_is(call, "divisibleby"))
            return has_remainder(r, v, other, 0);
        /* Only Python's singletons have an identity that can be relied on. */
        if (call_is(call, "sameas") && (other.kind == JINJA_NONE || other.kind == JINJA_BOOLEAN))
            return jinja_boolean(v.kind == other.kind && jinja_equal(r, v, other));
    }
    return runtime_fail(r, "the test %s is not supported with these arguments", call->name);
}
