/* Python's operators, subscripts and iteration. */
#include "engine/text/jinja/runtime.h"
#include "engine/text/unicode.h"

/* Comparing or searching this many bytes counts as one step. */
enum { BYTES_PER_STEP = 64 };

static const jinja_value *find_key(jinja_runtime *r, jinja_value dict, jinja_value key) {
    return runtime_spend(r, dict.count * (1 + key.count / BYTES_PER_STEP)) ? jinja_dict_find(dict, key)
                                                                           : NULL;
}

static int compare_strings(jinja_runtime *r, jinja_value a, jinja_value b) {
    size_t common = a.count < b.count ? a.count : b.count;
    int order = runtime_spend(r, common / BYTES_PER_STEP) ? memcmp(a.text, b.text, common) : 0;
    return order ? order : (a.count > b.count) - (a.count < b.count);
}

static bool equal(jinja_runtime *r, jinja_value a, jinja_value b) {
    if (jinja_is_number(a) && jinja_is_number(b))
        return a.integer == b.integer;
    if (a.kind != b.kind || a.kind == JINJA_UNDEFINED || a.kind == JINJA_NONE)
        return a.kind == b.kind;
    if (a.kind == JINJA_STRING || a.kind == JINJA_FUNCTION)
        return a.count == b.count && compare_strings(r, a, b) == 0;
    if (a.kind != JINJA_LIST && a.kind != JINJA_DICT)
        return a.items == b.items;
    bool same = runtime_descend(r) && a.count == b.count;
    for (size_t i = 0; same && i < a.count; i++) {
        const jinja_value *other = a.kind == JINJA_LIST ? &b.items[i] : find_key(r, b, a.items[2 * i]);
        same =
            other && runtime_spend(r, 1) && equal(r, a.items[a.kind == JINJA_LIST ? i : 2 * i + 1], *other);
    }
    r->depth--;
    return same;
}

static jinja_value contains(jinja_runtime *r, jinja_value whole, jinja_value part) {
    if (whole.kind == JINJA_DICT)
        return jinja_boolean(find_key(r, whole, part));
    if (whole.kind == JINJA_STRING && part.kind != JINJA_STRING)
        return runtime_refuse(r, "search a string for", part);
    if (whole.kind == JINJA_STRING)
        return jinja_boolean(runtime_spend(r, whole.count / BYTES_PER_STEP) &&
                             memmem(whole.text, whole.count, part.text, part.count));
    jinja_value elements = jinja_elements(r, whole);
    for (size_t i = 0; i < elements.count && runtime_spend(r, 1); i++)
        if (equal(r, elements.items[i], part))
            return jinja_boolean(true);
    return jinja_boolean(false);
}

static jinja_value calculate(jinja_runtime *r, const char *name, int64_t a, int64_t b) {
    int64_t result = 0;
    bool overflows;
    if (name[0] == '/' || name[0] == '%') {
        if (b == 0)
            return runtime_fail(r, "division by zero");
        /* Python rounds down, where C rounds towards zero. */
        overflows = a == INT64_MIN && b == -1;
        bool adjust = !overflows && a % b != 0 && (a < 0) != (b < 0);
        if (!overflows)
            result = name[0] == '/' ? a / b - adjust : a % b + (adjust ? b : 0);
    } else {
        overflows = name[0] == '+'   ? __builtin_add_overflow(a, b, &result)
                    : name[0] == '-' ? __builtin_sub_overflow(a, b, &result)
                                     : __builtin_mul_overflow(a, b, &result);
    }
    return overflows ? runtime_fail(r, "an integer needs more than 64 bits") : jinja_integer(result);
}

static jinja_value join_lists(jinja_runtime *r, jinja_value a, jinja_value b) {
    jinja_value joined = runtime_container(r, JINJA_LIST, a.count + b.count);
    for (size_t i = 0; i < joined.count; i++)
        joined.items[i] = i < a.count ? a.items[i] : b.items[i - a.count];
    return joined;
}

static jinja_value repeat(jinja_runtime *r, jinja_value text, int64_t times) {
    while (text.count > 0 && times-- > 0 && runtime_append(r, &r->scratch, text.text, text.count))
        continue;
    return runtime_take_string(r, &r->scratch, 0);
}

jinja_value jinja_operate(jinja_runtime *r, const char *name, jinja_value a, jinja_value b) {
    bool numbers = jinja_is_number(a) && jinja_is_number(b);
    bool strings = a.kind == JINJA_STRING && b.kind == JINJA_STRING;
    if (name[0] == '=' || name[0] == '!')
        return jinja_boolean(equal(r, a, b) == (name[0] == '='));
    if (name[0] == 'i')
        return contains(r, b, a);
    if (name[0] == '~' || (name[0] == '+' && strings)) {
        jinja_print(r, &r->scratch, a);
        jinja_print(r, &r->scratch, b);
        return runtime_take_string(r, &r->scratch, 0);
    }
    if ((name[0] == '<' || name[0] == '>') && (numbers || strings)) {
        int order = numbers ? (a.integer > b.integer) - (a.integer < b.integer) : compare_strings(r, a, b);
        return jinja_boolean(order == 0 ? name[1] == '=' : (order < 0) == (name[0] == '<'));
    }
    if (strcmp(name, "/") == 0 || strcmp(name, "**") == 0)
        return runtime_fail(r, "the operator %s is not supported", name);
    if (numbers)
        return calculate(r, name, a.integer, b.integer);
    if (name[0] == '+' && a.kind == JINJA_LIST && b.kind == JINJA_LIST)
        return join_lists(r, a, b);
    if (name[0] == '*' && a.kind == JINJA_STRING && jinja_is_number(b))
        return repeat(r, a, b.integer);
    if (a.kind == JINJA_UNDEFINED || b.kind == JINJA_UNDEFINED)
        return runtime_refuse(r, "compute with", a.kind == JINJA_UNDEFINED ? a : b);
    return runtime_fail(r, "cannot apply %s to %s and %s", name, jinja_kind_name(a.kind),
                        jinja_kind_name(b.kind));
}

jinja_value jinja_elements(jinja_runtime *r, jinja_value v) {
    if (v.kind == JINJA_LIST)
        return v;
    if (v.kind != JINJA_STRING && v.kind != JINJA_DICT) {
        if (v.kind != JINJA_UNDEFINED)
            runtime_refuse(r, "iterate over", v);
        return (jinja_value){.kind = JINJA_LIST};
    }
    jinja_value list =
        runtime_container(r, JINJA_LIST, v.kind == JINJA_DICT ? v.count : unicode_count(v.text, v.count));
    for (size_t i = 0, at = 0; i < list.count; at += list.items[i++].count) {
        uint32_t code;
        list.items[i] = v.kind == JINJA_DICT ? v.items[2 * i]
                                             : jinja_string(v.text + at, unicode_decode(v.text + at, &code));
    }
    return list;
}

jinja_value jinja_with_pair(jinja_runtime *r, jinja_value dict, jinja_value key, jinja_value value) {
    const jinja_value *old = find_key(r, dict, key);
    jinja_value copy = runtime_container(r, JINJA_DICT, dict.count + !old);
    if (copy.count == 0)
        return copy;
    for (size_t i = 0; i < 2 * dict.count; i++)
        copy.items[i] = dict.items[i];
    size_t at = old ? (size_t)(old - dict.items) : 2 * dict.count + 1;
    copy.items[at - 1] = key;
    copy.items[at] = value;
    return copy;
}

static jinja_value loop_field(jinja_runtime *r, jinja_value loop, jinja_value key) {
    jinja_value list = loop.items[0];
    int64_t at = loop.items[1].integer, left = (int64_t)list.count - at;
    const struct {
        const char *name;
        jinja_value value;
    } fields[] = {
        {"index0", jinja_integer(at)},
        {"index", jinja_integer(at + 1)},
        {"first", jinja_boolean(at == 0)},
        {"last", jinja_boolean(left == 1)},
        {"length", jinja_integer(at + left)},
        {"revindex", jinja_integer(left)},
        {"revindex0", jinja_integer(left - 1)},
        {"previtem", at > 0 ? list.items[at - 1] : JINJA_NOTHING},
        {"nextitem", left > 1 ? list.items[at + 1] : JINJA_NOTHING},
    };
    for (size_t i = 0; i < ARRAY_COUNT(fields); i++)
        if (jinja_is_word(key, fields[i].name))
            return fields[i].value;
    return runtime_fail(r, "that field of loop is not supported");
}

jinja_value jinja_item(jinja_runtime *r, jinja_value subject, jinja_value key) {
    jinja_value missing = key.kind == JINJA_STRING ? key : JINJA_NOTHING;
    missing.kind = JINJA_UNDEFINED;
    if (subject.kind == JINJA_UNDEFINED)
        return runtime_refuse(r, "look inside", subject);
    if (subject.kind == JINJA_LOOP)
        return loop_field(r, subject, key);
    if (subject.kind == JINJA_DICT || subject.kind == JINJA_NAMESPACE) {
        const jinja_value *found = find_key(r, subject.kind == JINJA_DICT ? subject : subject.items[0], key);
        return found ? *found : missing;
    }
    if ((subject.kind != JINJA_LIST && subject.kind != JINJA_STRING) || !jinja_is_number(key))
        return missing;
    jinja_value list = jinja_elements(r, subject);
    int64_t index = key.integer < 0 ? key.integer + (int64_t)list.count : key.integer;
    return index >= 0 && index < (int64_t)list.count ? list.items[index] : missing;
}

size_t jinja_step_count(int64_t span, int64_t step) {
    return span != 0 && (span < 0) == (step < 0) ? (size_t)((span + (span < 0 ? 1 : -1)) / step + 1) : 0;
}

static int64_t slice_bound(jinja_value bound, int64_t length, bool backwards, bool is_start) {
    int64_t low = backwards ? -1 : 0, high = low + length;
    if (bound.kind == JINJA_NONE)
        return is_start == backwards ? high : low;
    int64_t at = bound.integer < 0 ? bound.integer + length : bound.integer;
    return at < low ? low : at > high ? high : at;
}

jinja_value jinja_slice(jinja_runtime *r, jinja_value subject, const jinja_value bounds[3]) {
    if (subject.kind != JINJA_LIST && subject.kind != JINJA_STRING)
        return runtime_refuse(r, "slice", subject);
    for (int i = 0; i < 3; i++)
        if (bounds[i].kind != JINJA_NONE && !jinja_is_number(bounds[i]))
            return runtime_refuse(r, "slice at", bounds[i]);
    int64_t step = bounds[2].kind == JINJA_NONE ? 1 : bounds[2].integer;
    if (step == 0)
        return runtime_fail(r, "a slice has a step of 0");
    jinja_value all = jinja_elements(r, subject);
    int64_t start = slice_bound(bounds[0], (int64_t)all.count, step < 0, true);
    int64_t span = slice_bound(bounds[1], (int64_t)all.count, step < 0, false) - start;
    jinja_value part = runtime_container(r, JINJA_LIST, jinja_step_count(span, step));
    for (size_t i = 0; i < part.count; i++) {
        part.items[i] = all.items[start + (int64_t)i * step];
        if (subject.kind == JINJA_STRING)
            jinja_print(r, &r->scratch, part.items[i]);
    }
    return subject.kind == JINJA_STRING ? runtime_take_string(r, &r->scratch, 0) : part;
}
