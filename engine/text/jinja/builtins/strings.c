/* The methods of Python's strings that templates use. */
#include <utf8proc.h>

#include "engine/text/jinja/runtime.h"
#include "engine/text/unicode.h"

static jinja_value between(jinja_value s, size_t start, size_t end) {
    return jinja_string(s.text + start, end - start);
}

/* The length of the character at `at` if it is among `set`, or is whitespace when there is no set; else 0. */
static size_t strippable(jinja_runtime *r, jinja_value s, size_t at, jinja_value set) {
    uint32_t code;
    size_t length = unicode_decode(s.text + at, &code);
    if (!runtime_spend(r, 1 + set.count / JINJA_BYTES_PER_STEP))
        return 0;
    return (jinja_is_absent(set) ? jinja_is_space(s.text + at)
                                 : memmem(set.text, set.count, s.text + at, length) != NULL)
               ? length
               : 0;
}

static jinja_value strip(jinja_runtime *r, const jinja_call *call) {
    jinja_value s = call->subject, set;
    runtime_arguments(r, call, "chars", &set);
    if (!jinja_is_absent(set) && set.kind != JINJA_STRING)
        return runtime_refuse(r, "strip", set);
    size_t start = 0, end = s.count, length;
    while (call->name[0] != 'r' && start < end && (length = strippable(r, s, start, set)))
        start += length;
    while (call->name[0] != 'l' && start < end &&
           (length = strippable(r, s, unicode_previous(s.text, end), set)))
        end -= length;
    return jinja_flavored(between(s, start, end), s.flavor);
}

static jinja_value has_affix(jinja_runtime *r, const jinja_call *call) {
    jinja_value s = call->subject, given;
    runtime_arguments(r, call, "affix", &given);
    bool removes = call->name[0] == 'r', several = given.flavor == JINJA_TUPLE && !removes;
    bool at_start = call_is(call, "startswith") || call_is(call, "removeprefix");
    const jinja_value *affixes = several ? given.items : &given;
    for (size_t i = 0; i < (several ? given.count : 1); i++) {
        jinja_value affix = affixes[i];
        if (affix.kind != JINJA_STRING)
            return runtime_refuse(r, "look for", affix);
        if (runtime_spend(r, 1 + affix.count / JINJA_BYTES_PER_STEP) && affix.count <= s.count &&
            memcmp(s.text + (at_start ? 0 : s.count - affix.count), affix.text, affix.count) == 0)
            return !removes   ? jinja_boolean(true)
                   : at_start ? between(s, affix.count, s.count)
                              : between(s, 0, s.count - affix.count);
    }
    return removes ? s : jinja_boolean(false);
}

/* Both splitters write the parts to `out`, unless it is NULL, and return how many there are. */
static size_t split_at(jinja_runtime *r, jinja_value s, jinja_value separator, int64_t cuts,
                       jinja_value *out) {
    runtime_spend(r, s.count / JINJA_BYTES_PER_STEP);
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
    bool by_space = jinja_is_absent(separator);
    if (!by_space && (separator.kind != JINJA_STRING || separator.count == 0))
        return runtime_fail(r, "the text to look for must be a string that is not empty");
    int64_t cuts = runtime_integer(r, limit, -1);
    jinja_value parts = runtime_container(
        r, JINJA_LIST, by_space ? split_words(r, s, cuts, NULL) : split_at(r, s, separator, cuts, NULL));
    if (parts.count > 0)
        parts.count =
            by_space ? split_words(r, s, cuts, parts.items) : split_at(r, s, separator, cuts, parts.items);
    return parts;
}

static jinja_value reversed(jinja_runtime *r, jinja_value v) {
    const jinja_value none = {.kind = JINJA_NONE};
    return jinja_is_absent(v) ? v : jinja_slice(r, v, (jinja_value[]){none, none, jinja_integer(-1)});
}

/* From the right is from the left, in a mirror. */
static jinja_value split_from(jinja_runtime *r, const jinja_call *call, jinja_value separator,
                              jinja_value limit) {
    if (call->name[0] != 'r')
        return split_by(r, call->subject, separator, limit);
    jinja_value mirror = reversed(r, call->subject);
    jinja_value parts =
        reversed(r, split_by(r, r->failed ? call->subject : mirror, reversed(r, separator), limit));
    for (size_t i = 0; i < parts.count; i++)
        parts.items[i] = reversed(r, parts.items[i]);
    return parts;
}

static jinja_value split(jinja_runtime *r, const jinja_call *call) {
    jinja_value arguments[2];
    runtime_arguments(r, call, "sep maxsplit", arguments);
    return split_from(r, call, arguments[0], arguments[1]);
}

static jinja_value partition(jinja_runtime *r, const jinja_call *call) {
    jinja_value separator;
    runtime_arguments(r, call, "sep", &separator);
    jinja_value parts = split_from(r, call, jinja_to_string(r, separator), jinja_integer(1));
    jinja_value three = runtime_container(r, JINJA_LIST, 3);
    if (r->failed)
        return JINJA_NOTHING;
    bool found = parts.count == 2;
    three.items[0] = found || call->name[0] != 'r' ? parts.items[0] : jinja_word("");
    three.items[1] = found ? separator : jinja_word("");
    three.items[2] = found || call->name[0] == 'r' ? parts.items[found] : jinja_word("");
    return jinja_flavored(three, JINJA_TUPLE);
}

/* find, rfind, index, rindex and count. */
static jinja_value search(jinja_runtime *r, const jinja_call *call) {
    jinja_value given[3], none = {.kind = JINJA_NONE};
    runtime_arguments(r, call, "sub start end", given);
    jinja_value start = jinja_integer(runtime_integer(r, given[1], 0));
    jinja_value s =
        jinja_slice(r, call->subject, (jinja_value[]){start, call->count > 2 ? given[2] : none, none});
    jinja_value sub = given[0];
    if (sub.kind != JINJA_STRING || sub.count == 0)
        return runtime_fail(r, "the text to look for must be a string that is not empty");
    if (r->failed)
        return JINJA_NOTHING;
    if (call_is(call, "count"))
        return jinja_integer((int64_t)split_at(r, s, sub, -1, NULL) - 1);
    const char *found = NULL;
    for (const char *at = s.text; (at = memmem(at, (size_t)(s.text + s.count - at), sub.text, sub.count));
         at++) {
        found = at;
        if (call->name[0] != 'r' || !runtime_spend(r, 1 + sub.count / JINJA_BYTES_PER_STEP))
            break;
    }
    if (found)
        return jinja_integer(
            (int64_t)unicode_count(call->subject.text, (size_t)(found - call->subject.text)));
    return strstr(call->name, "find")
               ? jinja_integer(-1)
               : runtime_fail(r, "the string lacks \"%.*s\"", (int)sub.count, sub.text);
}

static jinja_value split_lines(jinja_runtime *r, const jinja_call *call) {
    jinja_value s = call->subject, keep;
    runtime_arguments(r, call, "keepends", &keep);
    jinja_value lines = {.kind = JINJA_LIST};
    /* The first pass counts. */
    for (int pass = 0; pass < 2 && runtime_spend(r, s.count / 16); pass++) {
        size_t count = 0;
        for (size_t start = 0, at = 0; at < s.count;) {
            uint32_t c;
            size_t end = at;
            at += unicode_decode(s.text + at, &c);
            bool breaks = (c >= '\n' && c <= '\r') || (c >= 0x1C && c <= 0x1E) || c == 0x85 || c == 0x2028 ||
                          c == 0x2029;
            at += c == '\r' && at < s.count && s.text[at] == '\n';
            if (!breaks && at < s.count)
                continue;
            if (count < lines.count)
                lines.items[count] = between(s, start, breaks && !runtime_truth(r, keep) ? end : at);
            count++;
            start = at;
        }
        lines = pass ? lines : runtime_container(r, JINJA_LIST, count);
    }
    return lines;
}

static jinja_value join(jinja_runtime *r, const jinja_call *call) {
    jinja_value parts;
    runtime_arguments(r, call, "iterable", &parts);
    parts = jinja_elements(r, parts);
    for (size_t i = 0; i < parts.count && !r->failed; i++) {
        if (parts.items[i].kind != JINJA_STRING)
            return runtime_refuse(r, "join", parts.items[i]);
        jinja_print(r, &r->scratch, i > 0 ? call->subject : JINJA_NOTHING);
        jinja_print(r, &r->scratch, parts.items[i]);
    }
    return runtime_take_string(r, &r->scratch, 0);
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

static bool is_cased(uint32_t code) {
    utf8proc_category_t category = utf8proc_category((utf8proc_int32_t)code);
    return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

static bool is_cased_at(jinja_value s, size_t at) {
    uint32_t code;
    return at < s.count && unicode_decode(s.text + at, &code) && is_cased(code);
}

static void append_in_case(jinja_runtime *r, uint32_t code, bool raised, bool all) {
    utf8proc_int32_t given = (utf8proc_int32_t)code, folded[4];
    char bytes[4];
    if (code == (raised ? 0xDF : 0x130)) {
        runtime_put(r, &r->scratch, !raised ? "i\u0307" : all ? "SS" : "Ss");
    } else if (raised && code >= 0x80 && utf8proc_category(given) != UTF8PROC_CATEGORY_LU &&
               utf8proc_decompose_char(given, folded, 4, UTF8PROC_CASEFOLD, NULL) > 1) {
        runtime_fail(r, "the capital of U+%04X, which is several letters, is not supported", code);
    } else {
        given = !raised ? utf8proc_tolower(given) : all ? utf8proc_toupper(given) : utf8proc_totitle(given);
        runtime_append(r, &r->scratch, bytes, unicode_encode((uint32_t)given, bytes));
    }
}

jinja_value jinja_change_case(jinja_runtime *r, jinja_value s, const char *how) {
    size_t start = r->scratch.size;
    bool after_cased = false;
    for (size_t at = 0; at < s.count && !r->failed;) {
        uint32_t code;
        bool raised = how[0] == 'u' || (how[0] == 'c' && at == 0) || (how[0] == 't' && !after_cased);
        at += unicode_decode(s.text + at, &code);
        /* A sigma that ends a word has its own lower case. */
        append_in_case(r, code == 0x3A3 && after_cased && !is_cased_at(s, at) ? 0x3C2 : code, raised,
                       how[0] == 'u');
        after_cased = is_cased(code);
    }
    return jinja_flavored(runtime_take_string(r, &r->scratch, start), s.flavor);
}

static jinja_value change_case(jinja_runtime *r, const jinja_call *call) {
    runtime_arguments(r, call, "", NULL);
    return jinja_change_case(r, call->subject, call->name);
}

/* isdigit, isalpha and the like. */
static jinja_value classify(jinja_runtime *r, const jinja_call *call) {
    jinja_value s = call->subject;
    bool by_case = call_is(call, "islower") || call_is(call, "isupper"), any = false;
    runtime_arguments(r, call, "", NULL);
    for (size_t at = 0; at < s.count && runtime_spend(r, 1);) {
        uint32_t code;
        bool space = jinja_is_space(s.text + at);
        at += unicode_decode(s.text + at, &code);
        utf8proc_category_t category = utf8proc_category((utf8proc_int32_t)code);
        unsigned class = unicode_class(code);
        if (by_case && !is_cased(code))
            continue;
        if (call_is(call, "isdigit") && category == UTF8PROC_CATEGORY_NO)
            return runtime_fail(r, "isdigit of U+%04X is not supported", code);
        any = call_is(call, "isspace")   ? space
              : call_is(call, "isalpha") ? class & UNICODE_LETTER
              : call_is(call, "isalnum") ? class & (UNICODE_LETTER | UNICODE_NUMBER)
              : call_is(call, "islower") ? category == UTF8PROC_CATEGORY_LL
              : call_is(call, "isupper") ? category == UTF8PROC_CATEGORY_LU
                                         : category == UTF8PROC_CATEGORY_ND;
        if (!any)
            break;
    }
    return jinja_boolean(any);
}

const jinja_builtin JINJA_STRING_METHODS[] = {
    {"strip", strip},
    {"lstrip", strip},
    {"rstrip", strip},
    {"split", split},
    {"rsplit", split},
    {"startswith", has_affix},
    {"endswith", has_affix},
    {"removeprefix", has_affix},
    {"removesuffix", has_affix},
    {"replace", replace},
    {"upper", change_case},
    {"lower", change_case},
    {"capitalize", change_case},
    {"title", change_case},
    {"find", search},
    {"rfind", search},
    {"index", search},
    {"rindex", search},
    {"count", search},
    {"join", join},
    {"splitlines", split_lines},
    {"partition", partition},
    {"rpartition", partition},
    {"format", jinja_format_braces},
    {"isdigit", classify},
    {"isdecimal", classify},
    {"isalpha", classify},
    {"isalnum", classify},
    {"isspace", classify},
    {"islower", classify},
    {"isupper", classify},
    {0},
};
