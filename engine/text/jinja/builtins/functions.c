/* Global functions, and the methods of dicts, lists and loops. */
#include <locale.h>

#include "common/text.h"
#include "engine/text/jinja/runtime.h"

enum { MAX_RANGE = 100000 };

jinja_value jinja_dict_items(jinja_runtime *r, jinja_value dict) {
    jinja_value list = runtime_container(r, JINJA_LIST, dict.count);
    for (size_t i = 0; i < list.count; i++)
        list.items[i] = (jinja_value){JINJA_LIST, 2, .items = &dict.items[2 * i], .flavor = JINJA_TUPLE};
    return list;
}

static jinja_value dict_view(jinja_runtime *r, const jinja_call *call) {
    runtime_arguments(r, call, "", NULL);
    jinja_value list = jinja_dict_items(r, call->subject);
    for (size_t i = 0; !call_is(call, "items") && i < list.count; i++)
        list.items[i] = list.items[i].items[call_is(call, "values")];
    return jinja_flavored(list, JINJA_VIEW);
}

static jinja_value dict_get(jinja_runtime *r, const jinja_call *call) {
    jinja_value given[2];
    runtime_arguments(r, call, "key default", given);
    const jinja_value *found = jinja_find_key(r, call->subject, given[0]);
    return found ? *found : call->count > 1 ? given[1] : (jinja_value){.kind = JINJA_NONE};
}

/* Nothing can change a list or a dict, so it is as good as its copy. */
static jinja_value copy(jinja_runtime *r, const jinja_call *call) {
    runtime_arguments(r, call, "", NULL);
    return call->subject;
}

static jinja_value list_search(jinja_runtime *r, const jinja_call *call) {
    jinja_value wanted;
    runtime_arguments(r, call, "value", &wanted);
    int64_t count = 0;
    for (size_t i = 0; i < call->subject.count && runtime_spend(r, 1); i++) {
        count += jinja_equal(r, call->subject.items[i], wanted);
        if (count > 0 && call_is(call, "index"))
            return jinja_integer((int64_t)i);
    }
    if (call_is(call, "count"))
        return jinja_integer(count);
    jinja_print_repr(r, &r->scratch, wanted);
    return runtime_fail(r, "%.200s is not in the list", buffer_text(&r->scratch));
}

static jinja_value loop_cycle(jinja_runtime *r, const jinja_call *call) {
    return call->count ? call->values[(size_t)call->subject.items[1].integer % call->count]
                       : runtime_fail(r, "cycle needs an argument");
}

jinja_value jinja_method(jinja_runtime *r, const jinja_call *call) {
    static const jinja_builtin OTHERS[] = {
        {"items", dict_view},   {"keys", dict_view},   {"values", dict_view},
        {"get", dict_get},      {"copy", copy},        {"index", list_search},
        {"count", list_search}, {"cycle", loop_cycle}, {0},
    };
    /* Only a name that the subject has becomes a method. Those of safe strings would escape their arguments.
     */
    const jinja_builtin *method =
        runtime_find(call->subject.kind == JINJA_STRING ? JINJA_STRING_METHODS : OTHERS, call->name);
    if (!method ||
        (call->subject.flavor == JINJA_MARKUP && !strstr(call->name, "strip") && !strstr(call->name, "with")))
        return runtime_fail(r, "the method %s of %s is not supported", call->name,
                            jinja_kind_name(call->subject));
    return method->run(r, call);
}

static jinja_value make_dict(jinja_runtime *r, const jinja_call *call) {
    jinja_value fields = {.kind = JINJA_DICT}, *value = call->values;
    for (const jinja_node *node = call->nodes; node; node = node->next, value++) {
        if (node->keyword) {
            fields = jinja_with_pair(r, fields, jinja_word(node->keyword), *value);
            continue;
        }
        jinja_value pairs =
            value->kind == JINJA_DICT ? jinja_dict_items(r, *value) : jinja_elements(r, *value);
        for (size_t i = 0; i < pairs.count && !r->failed; i++) {
            jinja_value pair = jinja_elements(r, pairs.items[i]);
            if (pair.count != 2)
                return runtime_fail(r, "%s needs pairs", call->name);
            fields = jinja_with_pair(r, fields, pair.items[0], pair.items[1]);
        }
    }
    return call_is(call, "dict") ? fields : runtime_box(r, JINJA_NAMESPACE, fields);
}

static jinja_value make_range(jinja_runtime *r, const jinja_call *call) {
    jinja_value given[3];
    if (!runtime_arguments(r, call, "start stop step", given))
        return JINJA_NOTHING;
    for (size_t i = 0; i < call->count || i == 0; i++)
        if (!jinja_is_whole(given[i]) || given[i].integer > INT32_MAX || given[i].integer < INT32_MIN)
            return runtime_fail(r, "range needs one to three integers of 32 bits");
    int64_t start = call->count > 1 ? given[0].integer : 0, span = given[call->count > 1].integer - start;
    int64_t step = call->count > 2 ? given[2].integer : 1;
    if (step == 0 || jinja_step_count(span, step) > MAX_RANGE)
        return runtime_fail(r, "a range has a step of 0, or more than %d items", MAX_RANGE);
    jinja_value list = runtime_container(r, JINJA_LIST, jinja_step_count(span, step));
    for (size_t i = 0; i < list.count; i++)
        list.items[i] = jinja_integer(start + (int64_t)i * step);
    return jinja_flavored(list, JINJA_RANGE);
}

static jinja_value format_today(jinja_runtime *r, jinja_value format) {
    const char *ended = runtime_c_string(r, format);
    locale_t english = newlocale(LC_TIME_MASK, "C", (locale_t)0);
    char text[256];
    size_t length = english ? strftime_l(text, sizeof text, ended, r->today, english) : 0;
    if (english)
        freelocale(english);
    if ((length == 0 && format.count > 0) || format.count >= sizeof text)
        return runtime_fail(r, "the date is longer than %zu bytes", sizeof text - 1);
    if (text_utf8_prefix(text, length) < length)
        return runtime_fail(r, "the date is not valid UTF-8");
    runtime_append(r, &r->scratch, text, length);
    return runtime_take_string(r, &r->scratch, 0);
}

bool jinja_has_function(const char *name, jinja_dialect dialect) {
    return strcmp(name, "namespace") == 0 || strcmp(name, "dict") == 0 || strcmp(name, "range") == 0 ||
           (dialect == JINJA_FOR_CHATS &&
            (strcmp(name, "raise_exception") == 0 || strcmp(name, "strftime_now") == 0));
}

jinja_value jinja_function(jinja_runtime *r, const jinja_call *call) {
    if (call_is(call, "namespace") || call_is(call, "dict"))
        return make_dict(r, call);
    if (call_is(call, "range"))
        return make_range(r, call);
    jinja_value text;
    runtime_arguments(r, call, call_is(call, "strftime_now") ? "format" : "message", &text);
    text = jinja_to_string(r, text);
    if (call_is(call, "strftime_now"))
        return format_today(r, text);
    return runtime_fail(r, "it refuses this conversation: %.*s", (int)text.count, text.text);
}
