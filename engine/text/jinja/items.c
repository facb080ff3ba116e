/* Subscripts, attributes, slices and iteration. */
#include "engine/text/jinja/runtime.h"
#include "engine/text/unicode.h"

jinja_value *jinja_find_key(jinja_runtime *r, jinja_value dict, jinja_value key) {
    return runtime_spend(r, dict.count * (1 + key.count / JINJA_BYTES_PER_STEP)) ? jinja_dict_find(dict, key)
                                                                                 : NULL;
}

jinja_value jinja_with_pair(jinja_runtime *r, jinja_value dict, jinja_value key, jinja_value value) {
    if (key.kind != JINJA_STRING && !jinja_is_whole(key))
        runtime_refuse(r, "make a key of", key);
    const jinja_value *old = jinja_find_key(r, dict, key);
    jinja_value copy = runtime_container(r, JINJA_DICT, dict.count + !old);
    if (copy.count == 0)
        return copy;
    for (size_t i = 0; i < 2 * dict.count; i++)
        copy.items[i] = dict.items[i];
    if (!old)
        copy.items[2 * dict.count] = key;
    copy.items[old ? (size_t)(old - dict.items) : 2 * dict.count + 1] = value;
    return copy;
}

jinja_value jinja_elements(jinja_runtime *r, jinja_value v) {
    if (v.kind == JINJA_LIST)
        return jinja_flavored(v, JINJA_PLAIN);
    if (v.kind == JINJA_GENERATOR) {
        jinja_value left = v.items[0];
        v.items[0].count = 0;
        return left;
    }
    if (v.kind != JINJA_STRING && v.kind != JINJA_DICT) {
        if (runtime_use(r, v) && v.kind != JINJA_UNDEFINED)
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

static jinja_value missing(jinja_value key) {
    jinja_value name = key.kind == JINJA_STRING ? key : jinja_word("an item");
    return (jinja_value){JINJA_UNDEFINED, name.count, .text = name.text};
}

static jinja_value loop_field(jinja_runtime *r, jinja_value loop, jinja_value key) {
    jinja_value list = loop.items[0];
    int64_t at = loop.items[1].integer, left = (int64_t)list.count - at;
    if (jinja_is_word(key, "first") || jinja_is_word(key, "last"))
        return jinja_boolean(key.text[0] == 'f' ? at == 0 : left == 1);
    if (jinja_is_word(key, "previtem") || jinja_is_word(key, "nextitem")) {
        at += key.text[0] == 'p' ? -1 : 1;
        return at >= 0 && at < (int64_t)list.count ? list.items[at] : missing(key);
    }
    const struct {
        const char *name;
        int64_t value;
    } fields[] = {{"index0", at},          {"index", at + 1}, {"length", at + left}, {"revindex", left},
                  {"revindex0", left - 1}, {"depth", 1},      {"depth0", 0}};
    for (size_t i = 0; i < ARRAY_COUNT(fields); i++)
        if (jinja_is_word(key, fields[i].name))
            return jinja_integer(fields[i].value);
    return jinja_is_word(key, "changed") ? runtime_fail(r, "loop.changed is not supported") : missing(key);
}

/* `names` has a space before and after each. */
static bool is_among(jinja_value name, const char *names) {
    for (const char *at = names; name.count > 0 && (at = memmem(at, strlen(at), name.text, name.count)); at++)
        if (at > names && at[-1] == ' ' && at[name.count] == ' ' && !memchr(name.text, ' ', name.count))
            return true;
    return false;
}

/* All that Python has, whether or not we can call them: `schema.items` is defined even without such a key. */
static bool find_method(jinja_runtime *r, jinja_value subject, jinja_value name, jinja_value *out) {
    const char *reading = "", *changing = "";
    if (subject.kind == JINJA_DICT) {
        reading = " copy fromkeys get items keys values ";
        changing = " clear pop popitem setdefault update ";
    } else if (subject.kind == JINJA_LIST && subject.flavor != JINJA_VIEW) {
        reading = subject.flavor ? " count index " : " copy count index ";
        changing = subject.flavor ? "" : " append clear extend insert pop remove reverse sort ";
    } else if (subject.kind == JINJA_STRING) {
        reading =
            " capitalize casefold center count encode endswith expandtabs find format format_map index "
            "isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace "
            "istitle isupper join ljust lower lstrip maketrans partition removeprefix removesuffix replace "
            "rfind rindex rjust rpartition rsplit rstrip split splitlines startswith strip swapcase title "
            "translate upper zfill ";
    } else if (subject.kind == JINJA_LOOP) {
        reading = " cycle ";
    }
    if (name.kind != JINJA_STRING || !(is_among(name, reading) || is_among(name, changing)))
        return false;
    /* transformers' sandbox hides the methods that change their subject. */
    bool hidden = r->dialect == JINJA_FOR_CHATS && is_among(name, changing);
    *out = hidden ? missing(name) : runtime_container(r, JINJA_METHOD, 2);
    if (!hidden && out->count > 0) {
        out->items[0] = subject;
        out->items[1] = name;
    }
    return true;
}

static size_t skip_characters(jinja_value s, size_t at, size_t count) {
    for (uint32_t code; count > 0; count--)
        at += unicode_decode(s.text + at, &code);
    return at;
}

/* In items or characters. */
static int64_t length_of(jinja_runtime *r, jinja_value v) {
    if (v.kind != JINJA_STRING)
        return (int64_t)v.count;
    return runtime_spend(r, v.count / JINJA_BYTES_PER_STEP) ? (int64_t)unicode_count(v.text, v.count) : 0;
}

static jinja_value substring(jinja_value s, int64_t start, size_t count) {
    size_t at = skip_characters(s, 0, (size_t)start);
    return jinja_flavored(jinja_string(s.text + at, skip_characters(s, at, count) - at), s.flavor);
}

static bool has_positions(jinja_value v) {
    return v.kind == JINJA_STRING || (v.kind == JINJA_LIST && v.flavor != JINJA_VIEW);
}

jinja_value jinja_item(jinja_runtime *r, jinja_value subject, jinja_value key) {
    if (subject.kind == JINJA_UNDEFINED)
        return runtime_refuse(r, "look inside", subject);
    if (subject.kind == JINJA_DICT || subject.kind == JINJA_NAMESPACE) {
        const jinja_value *found =
            jinja_find_key(r, subject.kind == JINJA_DICT ? subject : subject.items[0], key);
        if (found)
            return *found;
    } else if (has_positions(subject) && jinja_is_whole(key)) {
        int64_t length = length_of(r, subject), index = key.integer < 0 ? key.integer + length : key.integer;
        if (index >= 0 && index < length)
            return subject.kind == JINJA_STRING ? substring(subject, index, 1) : subject.items[index];
    }
    jinja_value method;
    if (!runtime_use(r, key) || find_method(r, subject, key, &method))
        return r->failed ? JINJA_NOTHING : method;
    return subject.kind == JINJA_LOOP ? loop_field(r, subject, key) : missing(key);
}

jinja_value jinja_attribute(jinja_runtime *r, jinja_value subject, jinja_value name) {
    jinja_value method;
    return find_method(r, subject, name, &method) ? method : jinja_item(r, subject, name);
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
    if (!has_positions(subject))
        return runtime_refuse(r, "slice", subject);
    for (int i = 0; i < 3; i++)
        if (bounds[i].kind != JINJA_NONE && !jinja_is_whole(bounds[i]))
            return runtime_refuse(r, "slice at", bounds[i]);
    int64_t step = bounds[2].kind == JINJA_NONE ? 1 : bounds[2].integer, length = length_of(r, subject);
    if (step == 0)
        return runtime_fail(r, "a slice has a step of 0");
    int64_t start = slice_bound(bounds[0], length, step < 0, true);
    size_t count = jinja_step_count(slice_bound(bounds[1], length, step < 0, false) - start, step);
    if (subject.kind == JINJA_STRING && step == 1)
        return substring(subject, start, count);
    jinja_value all = jinja_elements(r, subject), part = runtime_container(r, JINJA_LIST, count);
    for (size_t i = 0; i < part.count; i++) {
        part.items[i] = all.items[start + (int64_t)i * step];
        if (subject.kind == JINJA_STRING)
            jinja_print(r, &r->scratch, part.items[i]);
    }
    return jinja_flavored(subject.kind == JINJA_STRING ? runtime_take_string(r, &r->scratch, 0) : part,
                          subject.flavor);
}
