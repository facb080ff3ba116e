/* Filters, tests, functions, and the methods of a dict. */
#include <locale.h>

#include "engine/text/jinja/runtime.h"
#include "engine/text/unicode.h"

enum { MAX_RANGE = 100000 };

static bool is(const jinja_call *call, const char *name) {
    return strcmp(call->name, name) == 0;
}

/* The keys, the values, or the items of a dict. */
static jinja_value dict_view(jinja_runtime *r, const jinja_call *call) {
    runtime_arguments(r, call, "", NULL);
    jinja_value list = runtime_container(r, JINJA_LIST, call->subject.count);
    for (size_t i = 0; i < list.count; i++) {
        jinja_value *pair = &call->subject.items[2 * i];
        list.items[i] =
            is(call, "items") ? (jinja_value){JINJA_LIST, 2, .items = pair} : pair[is(call, "values")];
    }
    return list;
}

jinja_value jinja_method(jinja_runtime *r, const jinja_call *call) {
    jinja_kind kind = call->subject.kind;
    if (kind == JINJA_STRING)
        return jinja_string_method(r, call);
    if (kind == JINJA_UNDEFINED)
        return runtime_refuse(r, "call a method of", call->subject);
    if (kind == JINJA_DICT && (is(call, "items") || is(call, "keys") || is(call, "values")))
        return dict_view(r, call);
    if (kind != JINJA_DICT || !is(call, "get"))
        return runtime_fail(r, "the method %s of %s is not supported", call->name, jinja_kind_name(kind));
    jinja_value arguments[2];
    runtime_arguments(r, call, "key default", arguments);
    jinja_value found = jinja_item(r, call->subject, arguments[0]);
    return found.kind != JINJA_UNDEFINED ? found
           : call->count > 1             ? arguments[1]
                                         : (jinja_value){.kind = JINJA_NONE};
}

static jinja_value filter_length(jinja_runtime *r, const jinja_call *call) {
    jinja_value v = call->subject;
    runtime_arguments(r, call, "", NULL);
    if (v.kind == JINJA_STRING && runtime_spend(r, v.count / 64))
        return jinja_integer((int64_t)unicode_count(v.text, v.count));
    return jinja_integer((int64_t)jinja_elements(r, v).count);
}

static jinja_value filter_tojson(jinja_runtime *r, const jinja_call *call) {
    jinja_value arguments[2];
    runtime_arguments(r, call, "ensure_ascii indent", arguments);
    jinja_value indent = arguments[1];
    if (jinja_is_true(arguments[0]) || indent.kind > JINJA_INTEGER)
        return runtime_fail(r, "an argument of tojson is not supported");
    return jinja_to_json(r, call->subject,
                         !jinja_is_number(indent) ? -1
                         : indent.integer < 0     ? 0
                                                  : indent.integer);
}

static jinja_value filter_join(jinja_runtime *r, const jinja_call *call) {
    jinja_value separator, parts = jinja_elements(r, call->subject);
    runtime_arguments(r, call, "d", &separator);
    for (size_t i = 0; i < parts.count && runtime_spend(r, 1); i++) {
        jinja_print(r, &r->scratch, i > 0 ? separator : JINJA_NOTHING);
        jinja_print(r, &r->scratch, parts.items[i]);
    }
    return runtime_take_string(r, &r->scratch, 0);
}

static jinja_value filter_default(jinja_runtime *r, const jinja_call *call) {
    jinja_value arguments[2];
    runtime_arguments(r, call, "default_value boolean", arguments);
    bool lacking =
        jinja_is_true(arguments[1]) ? !jinja_is_true(call->subject) : call->subject.kind == JINJA_UNDEFINED;
    return !lacking ? call->subject : call->count > 0 ? arguments[0] : jinja_word("");
}

static jinja_value filter_without_arguments(jinja_runtime *r, const jinja_call *call) {
    jinja_value v = call->subject, none = {.kind = JINJA_NONE};
    if (is(call, "string"))
        return jinja_to_string(r, v);
    if (is(call, "list"))
        return jinja_elements(r, v);
    if (is(call, "first") || is(call, "last"))
        return jinja_item(r, jinja_elements(r, v), jinja_integer(is(call, "first") ? 0 : -1));
    if (is(call, "reverse"))
        return jinja_slice(r, v.kind == JINJA_STRING ? v : jinja_elements(r, v),
                           (jinja_value[]){none, none, jinja_integer(-1)});
    if (is(call, "items") && v.kind == JINJA_UNDEFINED)
        return jinja_elements(r, v);
    if (is(call, "items"))
        return v.kind == JINJA_DICT ? dict_view(r, call) : runtime_refuse(r, "take the items of", v);
    return runtime_fail(r, "the filter %s is not supported", call->name);
}

jinja_value jinja_filter(jinja_runtime *r, const jinja_call *call) {
    if (is(call, "trim") || is(call, "replace") || is(call, "upper") || is(call, "lower") ||
        is(call, "capitalize")) {
        jinja_call method = *call;
        method.name = is(call, "trim") ? "strip" : call->name;
        method.subject = jinja_to_string(r, call->subject);
        return jinja_string_method(r, &method);
    }
    if (is(call, "length") || is(call, "count"))
        return filter_length(r, call);
    if (is(call, "tojson"))
        return filter_tojson(r, call);
    if (is(call, "join"))
        return filter_join(r, call);
    if (is(call, "default") || is(call, "d"))
        return filter_default(r, call);
    jinja_value value = filter_without_arguments(r, call);
    runtime_arguments(r, call, "", NULL);
    return value;
}

jinja_value jinja_test(jinja_runtime *r, const jinja_call *call) {
    jinja_value v = call->subject, other;
    if (call->count == 1 && (is(call, "equalto") || is(call, "eq") || is(call, "ne") || is(call, "in"))) {
        runtime_arguments(r, call, "other", &other);
        return jinja_operate(r, is(call, "in") ? "in" : is(call, "ne") ? "!=" : "==", v, other);
    }
    bool sequence =
        v.kind == JINJA_UNDEFINED || v.kind == JINJA_STRING || v.kind == JINJA_LIST || v.kind == JINJA_DICT;
    const struct {
        const char *name;
        bool holds;
    } tests[] = {
        {"defined", v.kind != JINJA_UNDEFINED},
        {"undefined", v.kind == JINJA_UNDEFINED},
        {"none", v.kind == JINJA_NONE},
        {"boolean", v.kind == JINJA_BOOLEAN},
        {"true", v.kind == JINJA_BOOLEAN && v.integer},
        {"false", v.kind == JINJA_BOOLEAN && !v.integer},
        {"integer", v.kind == JINJA_INTEGER},
        {"number", jinja_is_number(v)},
        {"string", v.kind == JINJA_STRING},
        {"mapping", v.kind == JINJA_DICT},
        {"sequence", sequence},
        {"iterable", sequence || v.kind == JINJA_LOOP},
    };
    for (size_t i = 0; i < ARRAY_COUNT(tests); i++)
        if (is(call, tests[i].name))
            return jinja_boolean(runtime_arguments(r, call, "", NULL) && tests[i].holds);
    return runtime_fail(r, "the test %s is not supported", call->name);
}

static jinja_value make_namespace(jinja_runtime *r, const jinja_call *call) {
    jinja_value fields = {.kind = JINJA_DICT}, *value = call->values;
    for (const jinja_node *node = call->nodes; node; node = node->next) {
        if (!node->keyword)
            return runtime_fail(r, "the arguments of namespace must have names");
        fields = jinja_with_pair(r, fields, jinja_word(node->keyword), *value++);
    }
    jinja_value space = runtime_container(r, JINJA_NAMESPACE, 1);
    if (space.count > 0)
        space.items[0] = fields;
    return space;
}

static jinja_value make_range(jinja_runtime *r, const jinja_call *call) {
    jinja_value given[3];
    if (!runtime_arguments(r, call, "start stop step", given))
        return JINJA_NOTHING;
    for (size_t i = 0; i < call->count || i == 0; i++)
        if (!jinja_is_number(given[i]) || given[i].integer > INT32_MAX || given[i].integer < INT32_MIN)
            return runtime_fail(r, "range needs one to three integers of 32 bits");
    int64_t start = call->count > 1 ? given[0].integer : 0, span = given[call->count > 1].integer - start;
    int64_t step = call->count > 2 ? given[2].integer : 1;
    if (step == 0 || jinja_step_count(span, step) > MAX_RANGE)
        return runtime_fail(r, "a range has a step of 0, or more than %d items", MAX_RANGE);
    jinja_value list = runtime_container(r, JINJA_LIST, jinja_step_count(span, step));
    for (size_t i = 0; i < list.count; i++)
        list.items[i] = jinja_integer(start + (int64_t)i * step);
    return list;
}

static jinja_value format_today(jinja_runtime *r, jinja_value format) {
    const char *ended = arena_copy(&r->memory, format.text, format.count);
    locale_t english = newlocale(LC_TIME_MASK, "C", (locale_t)0);
    char text[256];
    size_t length = ended && english ? strftime_l(text, sizeof text, ended, r->today, english) : 0;
    if (english)
        freelocale(english);
    if ((length == 0 && format.count > 0) || format.count >= sizeof text)
        return runtime_fail(r, "the date is longer than %zu bytes", sizeof text - 1);
    runtime_append(r, &r->scratch, text, length);
    return runtime_take_string(r, &r->scratch, 0);
}

bool jinja_has_function(const char *name) {
    return strcmp(name, "namespace") == 0 || strcmp(name, "range") == 0 ||
           strcmp(name, "raise_exception") == 0 || strcmp(name, "strftime_now") == 0;
}

jinja_value jinja_function(jinja_runtime *r, const jinja_call *call) {
    if (is(call, "namespace"))
        return make_namespace(r, call);
    if (is(call, "range"))
        return make_range(r, call);
    jinja_value text;
    runtime_arguments(r, call, is(call, "strftime_now") ? "format" : "message", &text);
    text = jinja_to_string(r, text);
    if (is(call, "strftime_now"))
        return format_today(r, text);
    return runtime_fail(r, "it refuses this conversation: %.*s", (int)text.count, text.text);
}
