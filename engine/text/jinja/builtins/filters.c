/* The filters that take a string or a number. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/regex.h"
#include "engine/text/jinja/runtime.h"
#include "engine/text/unicode.h"

static jinja_value call_method(jinja_runtime *r, const jinja_call *call, const char *name,
                               jinja_value string) {
    jinja_call method = call ? *call : (jinja_call){0};
    method.name = name;
    method.subject = string;
    return runtime_find(JINJA_STRING_METHODS, name)->run(r, &method);
}

/* Those that are a method of the subject as a string. */
static jinja_value as_method(jinja_runtime *r, const jinja_call *call) {
    jinja_call converted = *call;
    jinja_value given[3];
    if (call_is(call, "replace") && call->count >= 2 && call->count <= 3) {
        for (size_t i = 0; i < call->count; i++)
            given[i] = i < 2 ? jinja_to_string(r, call->values[i]) : call->values[i];
        converted.values = given;
    }
    return call_method(r, &converted, call_is(call, "trim") ? "strip" : call->name,
                       jinja_to_string(r, call->subject));
}

/* Unlike the method, this starts a word only after whitespace, a hyphen or an opening bracket. */
static jinja_value title(jinja_runtime *r, const jinja_call *call) {
    jinja_value s = jinja_to_string(r, call->subject);
    runtime_arguments(r, call, "", NULL);
    for (size_t start = 0, at = 0; at < s.count && !r->failed;) {
        uint32_t code;
        bool ends = jinja_is_space(s.text + at) || (s.text[at] && strchr("-({[<", s.text[at]));
        at += unicode_decode(s.text + at, &code);
        if (ends || at == s.count) {
            jinja_print(r, &r->scratch,
                        jinja_change_case(r, jinja_string(s.text + start, at - start), "capitalize"));
            start = at;
        }
    }
    return runtime_take_string(r, &r->scratch, 0);
}

/* string, safe and escape. */
static jinja_value to_string(jinja_runtime *r, const jinja_call *call) {
    jinja_value s = jinja_to_string(r, call->subject);
    runtime_arguments(r, call, "", NULL);
    if (call->name[0] == 'e') {
        jinja_print_escaped(r, &r->scratch, s);
        s = runtime_take_string(r, &r->scratch, 0);
    }
    return call_is(call, "string") ? s : jinja_flavored(s, JINJA_MARKUP);
}

static jinja_value indent(jinja_runtime *r, const jinja_call *call) {
    jinja_value given[3], s = call->subject;
    runtime_arguments(r, call, "width first blank", given);
    if (s.kind != JINJA_STRING)
        return runtime_refuse(r, "indent", s);
    jinja_value margin =
        given[0].kind == JINJA_STRING
            ? given[0]
            : jinja_operate(r, "*", jinja_word(" "), jinja_integer(runtime_integer(r, given[0], 4)));
    jinja_value lines = call_method(r, NULL, "splitlines", jinja_operate(r, "~", s, jinja_word("\n")));
    for (size_t i = 0; i < lines.count && !r->failed; i++) {
        runtime_put(r, &r->scratch, i > 0 ? "\n" : "");
        if (i == 0 ? runtime_truth(r, given[1]) : lines.items[i].count > 0 || runtime_truth(r, given[2]))
            jinja_print(r, &r->scratch, margin);
        jinja_print(r, &r->scratch, lines.items[i]);
    }
    return jinja_flavored(runtime_take_string(r, &r->scratch, 0), s.flavor);
}

static jinja_value format(jinja_runtime *r, const jinja_call *call) {
    if (call->count > 0 && call->nodes->keyword)
        return runtime_fail(r, "an argument of format is not supported");
    return jinja_operate(
        r, "%", jinja_to_string(r, call->subject),
        (jinja_value){JINJA_LIST, call->count, .items = call->values, .flavor = JINJA_TUPLE});
}

static jinja_value fall_back(jinja_runtime *r, const jinja_call *call) {
    jinja_value given[2];
    runtime_arguments(r, call, "default_value boolean", given);
    bool lacking = call->subject.kind == JINJA_UNDEFINED ||
                   (runtime_truth(r, given[1]) && !runtime_truth(r, call->subject));
    return !lacking                                            ? call->subject
           : given[0].kind != JINJA_UNDEFINED || given[0].text ? given[0]
                                                               : jinja_word("");
}

/* A string as a number, or none if Python would not read it as one. */
static jinja_value read_number(jinja_runtime *r, jinja_value s) {
    s = call_method(r, NULL, "strip", s);
    const char *text = runtime_c_string(r, s);
    for (size_t i = 0; i < s.count && !r->failed; i++)
        if ((text[i] == '_' && i > 0 && text[i - 1] >= '0' && text[i - 1] <= '9') ||
            ((text[i] & 0xC0) == 0xC0 && unicode_class_at(text + i) & UNICODE_NUMBER))
            return runtime_fail(r, "reading a number from \"%.80s\" is not supported", text);
    char *end;
    errno = 0;
    long long whole = strtoll(text, &end, 10);
    if (s.count > 0 && end == text + s.count && errno == 0)
        return jinja_integer(whole);
    double real = strtod(text, &end);
    return s.count > 0 && end == text + s.count && !strpbrk(text, "xX(") ? jinja_float(real)
                                                                         : (jinja_value){.kind = JINJA_NONE};
}

static jinja_value truncated(jinja_runtime *r, double value) {
    return fabs(value) < 0x1p63 ? jinja_integer((int64_t)value)
                                : runtime_fail(r, "an integer needs more than 64 bits");
}

/* int and float. */
static jinja_value to_number(jinja_runtime *r, const jinja_call *call) {
    jinja_value otherwise,
        v = call->subject.kind == JINJA_STRING ? read_number(r, call->subject) : call->subject;
    runtime_arguments(r, call, "default", &otherwise);
    bool whole = call_is(call, "int");
    if (v.kind == JINJA_UNDEFINED || v.kind == JINJA_DIGITS)
        return runtime_refuse(r, "convert", v);
    if (!jinja_is_number(v) || (whole && isnan(jinja_real(v))))
        return call->count ? otherwise : whole ? jinja_integer(0) : jinja_float(0);
    return !whole                  ? jinja_float(jinja_real(v))
           : v.kind == JINJA_FLOAT ? truncated(r, v.real)
                                   : jinja_integer(v.integer);
}

static jinja_value absolute(jinja_runtime *r, const jinja_call *call) {
    jinja_value v = call->subject;
    runtime_arguments(r, call, "", NULL);
    if (!jinja_is_number(v))
        return runtime_refuse(r, "take the absolute value of", v);
    return v.kind == JINJA_FLOAT ? jinja_float(fabs(v.real))
                                 : jinja_operate(r, v.integer < 0 ? "-" : "+", jinja_integer(0), v);
}

static jinja_value rounded(jinja_runtime *r, const jinja_call *call) {
    jinja_value given[2], v = call->subject;
    runtime_arguments(r, call, "precision method", given);
    int64_t digits = runtime_integer(r, given[0], 0);
    if (!jinja_is_number(v))
        return runtime_refuse(r, "round", v);
    if (digits < 0 || digits > 15)
        return runtime_fail(r, "round takes a precision from 0 to 15");
    double scale = pow(10, (double)digits), scaled = jinja_real(v) * scale;
    if (jinja_is_word(given[1], "ceil") || jinja_is_word(given[1], "floor"))
        return jinja_float((jinja_is_word(given[1], "ceil") ? ceil(scaled) : floor(scaled)) / scale + 0.0);
    if (v.kind != JINJA_FLOAT)
        return jinja_integer(v.integer);
    /* Like Python, printf rounds the exact value, and ties to even. */
    char text[400];
    snprintf(text, sizeof text, "%.*f", (int)digits, v.real);
    return jinja_float(strtod(text, NULL));
}

static jinja_value replace_matches(jinja_runtime *r, const jinja_call *call) {
    jinja_value given[3], s = call->subject;
    runtime_arguments(r, call, "pattern repl count", given);
    const char *pattern = runtime_c_string(r, given[0]), *replacement = runtime_c_string(r, given[1]);
    int64_t count = runtime_integer(r, given[2], 0);
    if (s.kind != JINJA_STRING)
        return runtime_refuse(r, "replace matches in", s);
    /* A regex may backtrack for long, so a rendering gets only some thousands of them. */
    if (!runtime_spend(r, JINJA_MAX_STEPS >> 12) || count < 0)
        return s;
    regex *re;
    drover_error cause;
    if (regex_compile(pattern, given[0].count, REGEX_PYTHON, &re, &cause) != DROVER_OK ||
        regex_replace(re, s.text, s.count, replacement, (size_t)count, &r->scratch, &cause) != DROVER_OK)
        runtime_fail(r, "regex_replace: %s", cause.message);
    regex_free(re);
    return runtime_take_string(r, &r->scratch, 0);
}

static const jinja_builtin *find_filter(const char *name, jinja_dialect dialect) {
    static const jinja_builtin FOR_TASKS[] = {{"regex_replace", replace_matches}, {0}};
    static const jinja_builtin FILTERS[] = {
        {"trim", as_method},    {"tojson", jinja_tojson}, {"default", fall_back}, {"d", fall_back},
        {"string", to_string},  {"safe", to_string},      {"escape", to_string},  {"e", to_string},
        {"replace", as_method}, {"upper", as_method},     {"lower", as_method},   {"capitalize", as_method},
        {"title", title},       {"indent", indent},       {"format", format},     {"int", to_number},
        {"float", to_number},   {"abs", absolute},        {"round", rounded},     {0},
    };
    const jinja_builtin *found = runtime_find(FILTERS, name);
    found = found ? found : runtime_find(JINJA_SEQUENCE_FILTERS, name);
    return found || dialect != JINJA_FOR_TASKS ? found : runtime_find(FOR_TASKS, name);
}

bool jinja_has_filter(const char *name, jinja_dialect dialect) {
    return find_filter(name, dialect) != NULL;
}

jinja_value jinja_filter(jinja_runtime *r, const jinja_call *call) {
    const jinja_builtin *filter = find_filter(call->name, r->dialect);
    if (!filter)
        return runtime_fail(r, "the filter %s is not supported", call->name);
    /* `map` may name a filter, `map` included. */
    jinja_value result = runtime_descend(r) ? filter->run(r, call) : JINJA_NOTHING;
    r->depth--;
    return result;
}
