/* The methods of Python's strings that templates use. */
#include "engine/text/jinja/runtime.h"
#include "engine/text/unicode.h"

static bool is_absent(jinja_value v) {
    return v.kind == JINJA_UNDEFINED || v.kind == JINJA_NONE;
}

static jinja_value between(jinja_value s, size_t start, size_t end) {
    return jinja_string(s.text + start, end - start);
}

/* The length of the character at `at` if it is among `set`, or is whitespace when there is no set; else 0. */
static size_t strippable(jinja_runtime *r, jinja_value s, size_t at, jinja_value set) {
    uint32_t code;
    size_t length = unicode_decode(s.text + at, &code);
    if (!runtime_spend(r, 1 + set.count / 64))
        return 0;
    return (is_absent(set) ? jinja_is_space(s.text + at)
                           : memmem(set.text, set.count, s.text + at, length) != NULL)
               ? length
               : 0;
}

static jinja_value strip(jinja_runtime *r, const jinja_call *call) {
    jinja_value s = call->subject, set;
    runtime_arguments(r, call, "chars", &set);
    if (!is_absent(set) && set.kind != JINJA_STRING)
        return runtime_refuse(r, "strip", set);
    size_t start = 0, end = s.count, length;
    while (call->name[0] != 'r' && start < end && (length = strippable(r, s, start, set)))
        start += length;
    while (call->name[0] != 'l' && start < end &&
           (length = strippable(r, s, unicode_previous(s.text, end), set)))
        end -= length;
    return between(s, start, end);
}

static jinja_value has_affix(jinja_runtime *r, const jinja_call *call) {
    jinja_value s = call->subject, given;
    runtime_arguments(r, call, "affix", &given);
    const jinja_value *affixes = given.kind == JINJA_LIST ? given.items : &given;
    for (size_t i = 0; i < (given.kind == JINJA_LIST ? given.count : 1); i++) {
        jinja_value affix = affixes[i];
        if (affix.kind != JINJA_STRING)
            return runtime_refuse(r, "look for", affix);
        if (runtime_spend(r, 1 + affix.count / 64) && affix.count <= s.count &&
            memcmp(s.text + (call->name[0] == 's' ? 0 : s.count - affix.count), affix.text, affix.count) == 0)
            return jinja_boolean(true);
    }
    return jinja_boolean(false);
}

/* Both splitters write the parts to `out`, unless it is NULL, and return how many there are. */
static size_t split_at(jinja_runtime *r, jinja_value s, jinja_value separator, int64_t cuts,
                       jinja_value *out) {
    runtime_spend(r, s.count / 64);
    for (size_t count = 0, start = 0;; count++) {
        const char *found = (int64_t)count == cuts
                                ? NULL
                                : memmem(s.text + start, s.count - start, separator.text, separator.count);
        size_t end = found ? (size_t)(found - s.text) : s.count;
        if (out)
            out[count] = between(s, start, end);
        if (!found)
            return count + 1;
        start = end + separator.count;
    }
}

static size_t split_words(jinja_runtime *r, jinja_value s, int64_t cuts, jinja_value *out) {
    size_t count = 0;
    uint32_t code;
    for (size_t at = runtime_spend(r, s.count / 4) ? 0 : s.count; at < s.count;) {
        size_t start = at;
        while (at < s.count && (!jinja_is_space(s.text + at) || (at > start && (int64_t)count == cuts)))
            at += unicode_decode(s.text + at, &code);
        if (at > start && out)
            out[count] = between(s, start, at);
        if (at > start)
            count++;
        else
            at += unicode_decode(s.text + at, &code);
    }
    return count;
}

static jinja_value split_by(jinja_runtime *r, jinja_value s, jinja_value separator, jinja_value limit) {
    bool by_space = is_absent(separator);
    if (!by_space && (separator.kind != JINJA_STRING || separator.count == 0))
        return runtime_fail(r, "the text to look for must be a string that is not empty");
    if (!is_absent(limit) && !jinja_is_number(limit))
        return runtime_refuse(r, "count with", limit);
    int64_t cuts = is_absent(limit) ? -1 : limit.integer;
    jinja_value parts = runtime_container(
        r, JINJA_LIST, by_space ? split_words(r, s, cuts, NULL) : split_at(r, s, separator, cuts, NULL));
    if (parts.count > 0)
        parts.count =
            by_space ? split_words(r, s, cuts, parts.items) : split_at(r, s, separator, cuts, parts.items);
    return parts;
}

static jinja_value split(jinja_runtime *r, const jinja_call *call) {
    jinja_value arguments[2];
    runtime_arguments(r, call, "sep maxsplit", arguments);
    return split_by(r, call->subject, arguments[0], arguments[1]);
}

static jinja_value replace(jinja_runtime *r, const jinja_call *call) {
    jinja_value arguments[3];
    runtime_arguments(r, call, "old new count", arguments);
    if (arguments[0].kind != JINJA_STRING || arguments[1].kind != JINJA_STRING)
        return runtime_fail(r, "replace needs two strings");
    jinja_value parts = split_by(r, call->subject, arguments[0], arguments[2]);
    for (size_t i = 0; i < parts.count; i++) {
        jinja_print(r, &r->scratch, i > 0 ? arguments[1] : JINJA_NOTHING);
        jinja_print(r, &r->scratch, parts.items[i]);
    }
    return runtime_take_string(r, &r->scratch, 0);
}

static jinja_value change_case(jinja_runtime *r, const jinja_call *call) {
    runtime_arguments(r, call, "", NULL);
    jinja_print(r, &r->scratch, call->subject);
    for (size_t i = 0; i < r->scratch.size; i++) {
        char c = r->scratch.data[i];
        bool upper = call->name[0] == 'u' || (call->name[0] == 'c' && i == 0);
        if (c & 0x80)
            runtime_fail(r, "%s of text that is not ASCII is not supported", call->name);
        if ((c | 0x20) >= 'a' && (c | 0x20) <= 'z')
            r->scratch.data[i] = (char)(upper ? c & ~0x20 : c | 0x20);
    }
    return runtime_take_string(r, &r->scratch, 0);
}

jinja_value jinja_string_method(jinja_runtime *r, const jinja_call *call) {
    static const struct {
        const char *name;
        jinja_value (*run)(jinja_runtime *r, const jinja_call *call);
    } METHODS[] = {
        {"strip", strip},          {"lstrip", strip},           {"rstrip", strip},    {"split", split},
        {"startswith", has_affix}, {"endswith", has_affix},     {"replace", replace}, {"upper", change_case},
        {"lower", change_case},    {"capitalize", change_case},
    };
    for (size_t i = 0; i < ARRAY_COUNT(METHODS); i++)
        if (strcmp(METHODS[i].name, call->name) == 0)
            return METHODS[i].run(r, call);
    return runtime_fail(r, "the method %s of a string is not supported", call->name);
}
