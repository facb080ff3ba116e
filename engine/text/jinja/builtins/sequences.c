/* The filters that take a sequence. Where Jinja's give a generator so do these, since a generator is true
 * even when it is empty, and can be read only once. */
#include <stdlib.h>

#include "engine/text/jinja/runtime.h"
#include "engine/text/unicode.h"

/* Follows an attribute such as "function.name" or 0. */
static jinja_value follow(jinja_runtime *r, jinja_value v, jinja_value path) {
    if (path.kind != JINJA_STRING)
        return jinja_is_absent(path) ? v : jinja_item(r, v, path);
    for (size_t start = 0, end; start <= path.count && !r->failed; start = end + 1) {
        int64_t index = 0;
        bool digits = true;
        for (end = start; end < path.count && path.text[end] != '.'; end++) {
            digits &= path.text[end] >= '0' && path.text[end] <= '9' && index < INT32_MAX;
            index = digits ? 10 * index + (path.text[end] - '0') : 0;
        }
        v = jinja_item(r, v,
                       digits && end > start ? jinja_integer(index)
                                             : jinja_string(path.text + start, end - start));
    }
    return v;
}

/* What each item is compared by. */
static jinja_value keys_of(jinja_runtime *r, jinja_value list, jinja_value path, bool case_sensitive) {
    jinja_value keys = runtime_container(r, JINJA_LIST, list.count);
    for (size_t i = 0; i < keys.count && runtime_spend(r, 1); i++) {
        jinja_value key = follow(r, list.items[i], path);
        keys.items[i] =
            key.kind == JINJA_STRING && !case_sensitive ? jinja_change_case(r, key, "lower") : key;
    }
    return keys;
}

typedef struct {
    jinja_runtime *r;
    const jinja_value *keys;
    bool reverse;
} sorting;

static int compare_places(const void *left, const void *right, void *context) {
    const sorting *s = context;
    int64_t a = ((const jinja_value *)left)->integer, b = ((const jinja_value *)right)->integer;
    int order = runtime_spend(s->r, 1)
                    ? jinja_order(s->r, s->keys[s->reverse ? b : a], s->keys[s->reverse ? a : b])
                    : 0;
    return order ? order : (a > b) - (a < b);
}

jinja_value jinja_sorted(jinja_runtime *r, jinja_value list, jinja_value keys, bool reverse) {
    jinja_value sorted = runtime_container(r, JINJA_LIST, list.count);
    for (size_t i = 0; i < sorted.count; i++)
        sorted.items[i] = jinja_integer((int64_t)i);
    if (sorted.count > 1)
        qsort_r(sorted.items, sorted.count, sizeof *sorted.items, compare_places,
                &(sorting){r, keys.items, reverse});
    for (size_t i = 0; i < sorted.count; i++)
        sorted.items[i] = list.items[sorted.items[i].integer];
    return sorted;
}

static jinja_value sort(jinja_runtime *r, const jinja_call *call) {
    jinja_value given[3], list = jinja_elements(r, call->subject);
    runtime_arguments(r, call, "reverse case_sensitive attribute", given);
    if (given[2].kind == JINJA_STRING && memchr(given[2].text, ',', given[2].count))
        return runtime_fail(r, "sorting by several attributes is not supported");
    return jinja_sorted(r, list, keys_of(r, list, given[2], runtime_truth(r, given[1])),
                        runtime_truth(r, given[0]));
}

static jinja_value dictsort(jinja_runtime *r, const jinja_call *call) {
    jinja_value given[3];
    runtime_arguments(r, call, "case_sensitive by reverse", given);
    if (call->subject.kind != JINJA_DICT)
        return runtime_refuse(r, "take the items of", call->subject);
    jinja_value pairs = jinja_dict_items(r, call->subject),
                by = jinja_integer(jinja_is_word(given[1], "value"));
    return jinja_sorted(r, pairs, keys_of(r, pairs, by, runtime_truth(r, given[0])),
                        runtime_truth(r, given[2]));
}

/* unique, min and max. */
static jinja_value pick(jinja_runtime *r, const jinja_call *call) {
    jinja_value given[2], list = jinja_elements(r, call->subject);
    runtime_arguments(r, call, "case_sensitive attribute", given);
    jinja_value keys = keys_of(r, list, given[1], runtime_truth(r, given[0]));
    if (!call_is(call, "unique"))
        return jinja_item(r, jinja_sorted(r, list, keys, call_is(call, "max")), jinja_integer(0));
    jinja_value kept = runtime_container(r, JINJA_LIST, list.count);
    kept.count = 0;
    for (size_t i = 0; i < list.count && !r->failed; i++) {
        size_t seen = 0;
        while (seen < kept.count && runtime_spend(r, 1) && !jinja_equal(r, keys.items[seen], keys.items[i]))
            seen++;
        if (seen == kept.count) {
            keys.items[kept.count] = keys.items[i];
            kept.items[kept.count++] = list.items[i];
        }
    }
    return runtime_box(r, JINJA_GENERATOR, kept);
}

/* The call that arguments from number `first` on spell: a name, and then its own arguments. */
static jinja_call inner_call(jinja_runtime *r, const jinja_call *call, size_t first) {
    const jinja_node *nodes = call->nodes;
    for (size_t i = 0; i <= first; i++)
        nodes = nodes->next;
    return (jinja_call){runtime_c_string(r, call->values[first]), JINJA_NOTHING, call->count - first - 1,
                        nodes, call->values + first + 1};
}

/* These filters read nothing from a false value, such as none. */
static jinja_value elements_if_any(jinja_runtime *r, jinja_value v) {
    return jinja_elements(r, runtime_truth(r, v) ? v : JINJA_NOTHING);
}

/* select, reject, selectattr and rejectattr. */
static jinja_value choose(jinja_runtime *r, const jinja_call *call) {
    size_t by_attribute = strstr(call->name, "attr") != NULL;
    if (call->count < by_attribute)
        return runtime_fail(r, "%s needs an attribute", call->name);
    jinja_call test = call->count > by_attribute ? inner_call(r, call, by_attribute) : (jinja_call){0};
    jinja_value list = elements_if_any(r, call->subject), kept = runtime_container(r, JINJA_LIST, list.count);
    kept.count = 0;
    for (size_t i = 0; i < list.count && runtime_spend(r, 1); i++) {
        test.subject = by_attribute ? follow(r, list.items[i], call->values[0]) : list.items[i];
        if (runtime_truth(r, test.name ? jinja_test(r, &test) : test.subject) == (call->name[0] == 's'))
            kept.items[kept.count++] = list.items[i];
    }
    return runtime_box(r, JINJA_GENERATOR, kept);
}

static jinja_value map(jinja_runtime *r, const jinja_call *call) {
    jinja_value given[2] = {0};
    if (call->count == 0)
        return runtime_fail(r, "map needs a filter or an attribute");
    jinja_call filter = call->nodes->keyword ? (jinja_call){0} : inner_call(r, call, 0);
    if (!filter.name)
        runtime_arguments(r, call, "attribute default", given);
    jinja_value list = elements_if_any(r, call->subject), made = runtime_container(r, JINJA_LIST, list.count);
    for (size_t i = 0; i < made.count && runtime_spend(r, 1); i++) {
        filter.subject = list.items[i];
        made.items[i] = filter.name ? jinja_filter(r, &filter) : follow(r, list.items[i], given[0]);
        if (made.items[i].kind == JINJA_UNDEFINED && !jinja_is_absent(given[1]))
            made.items[i] = given[1];
    }
    return runtime_box(r, JINJA_GENERATOR, made);
}

static jinja_value join(jinja_runtime *r, const jinja_call *call) {
    jinja_value given[2], parts = jinja_elements(r, call->subject);
    runtime_arguments(r, call, "d attribute", given);
    for (size_t i = 0; i < parts.count && runtime_spend(r, 1); i++) {
        jinja_print(r, &r->scratch, i > 0 ? given[0] : JINJA_NOTHING);
        jinja_print(r, &r->scratch, follow(r, parts.items[i], given[1]));
    }
    return runtime_take_string(r, &r->scratch, 0);
}

static jinja_value sum(jinja_runtime *r, const jinja_call *call) {
    jinja_value given[2], list = jinja_elements(r, call->subject);
    runtime_arguments(r, call, "attribute start", given);
    jinja_value total = given[1].kind == JINJA_UNDEFINED ? jinja_integer(0) : given[1];
    for (size_t i = 0; i < list.count && runtime_spend(r, 1); i++)
        total = jinja_operate(r, "+", total, follow(r, list.items[i], given[0]));
    return total;
}

static jinja_value length(jinja_runtime *r, const jinja_call *call) {
    jinja_value v = call->subject;
    runtime_arguments(r, call, "", NULL);
    if (v.kind == JINJA_STRING && runtime_spend(r, v.count / JINJA_BYTES_PER_STEP))
        return jinja_integer((int64_t)unicode_count(v.text, v.count));
    if (v.kind == JINJA_GENERATOR)
        return runtime_refuse(r, "take the length of", v);
    return jinja_integer((int64_t)(v.kind == JINJA_DICT ? v : jinja_elements(r, v)).count);
}

/* list, first, last, reverse and items. */
static jinja_value rearrange(jinja_runtime *r, const jinja_call *call) {
    const jinja_value v = call->subject, none = {.kind = JINJA_NONE},
                      backwards[] = {none, none, jinja_integer(-1)};
    runtime_arguments(r, call, "", NULL);
    if (call_is(call, "items"))
        return v.kind == JINJA_DICT || v.kind == JINJA_UNDEFINED
                   ? runtime_box(r, JINJA_GENERATOR,
                                 jinja_dict_items(r, v.kind == JINJA_DICT ? v : JINJA_NOTHING))
                   : runtime_refuse(r, "take the items of", v);
    jinja_value list = v.kind == JINJA_STRING && !call_is(call, "list") ? v : jinja_elements(r, v);
    if (call_is(call, "list"))
        return list;
    if (call_is(call, "reverse")) {
        list = jinja_slice(r, list, backwards);
        return v.kind == JINJA_STRING || v.kind == JINJA_GENERATOR ? list
                                                                   : runtime_box(r, JINJA_GENERATOR, list);
    }
    if (v.kind == JINJA_GENERATOR && call_is(call, "last"))
        return runtime_refuse(r, "take the last of", v);
    if (v.kind == JINJA_GENERATOR && list.count > 0)
        v.items[0] = (jinja_value){JINJA_LIST, list.count - 1, .items = list.items + 1};
    return jinja_item(r, list, jinja_integer(call_is(call, "first") ? 0 : -1));
}

const jinja_builtin JINJA_SEQUENCE_FILTERS[] = {
    {"length", length},   {"count", length},   {"list", rearrange},    {"items", rearrange},
    {"first", rearrange}, {"last", rearrange}, {"reverse", rearrange}, {"join", join},
    {"select", choose},   {"reject", choose},  {"selectattr", choose}, {"rejectattr", choose},
    {"map", map},         {"sort", sort},      {"dictsort", dictsort}, {"unique", pick},
    {"min", pick},        {"max", pick},       {"sum", sum},           {0},
};
