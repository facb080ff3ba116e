#include "common/regex.h"

#include <ctype.h>
#include <limits.h>
#include <oniguruma.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"

enum { MAX_RETRIES = 10 * 1000 * 1000 };

struct regex {
    OnigRegex compiled;
    OnigRegion region;
    bool over_bytes;
};

static OnigSyntaxType python_syntax;

static void start_oniguruma(void) {
    OnigEncoding encodings[] = {ONIG_ENCODING_UTF8, ONIG_ENCODING_ASCII};
    onig_initialize(encodings, ARRAY_COUNT(encodings));
    onig_set_retry_limit_in_search(MAX_RETRIES);
    /* Python 3.11 gained a*+ and a{1,2}+, and \v has always been a vertical tab. */
    onig_copy_syntax(&python_syntax, ONIG_SYNTAX_PYTHON);
    python_syntax.op2 |=
        ONIG_SYN_OP2_PLUS_POSSESSIVE_REPEAT | ONIG_SYN_OP2_PLUS_POSSESSIVE_INTERVAL | ONIG_SYN_OP2_ESC_V_VTAB;
}

static drover_status failure(int code, OnigErrorInfo *info, drover_error *err) {
    if (code == ONIGERR_MEMORY)
        return error_memory(err);
    OnigUChar message[ONIG_MAX_ERROR_MESSAGE_LEN];
    onig_error_code_to_str(message, code, info);
    return error_input(err, "%s", (const char *)message);
}

drover_status regex_compile(const char *pattern, size_t length, regex_syntax syntax, regex **out,
                            drover_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_oniguruma);
    *out = NULL;
    if (length > REGEX_MAX_BYTES)
        return error_input(err, "a regex is longer than %d bytes", REGEX_MAX_BYTES);
    if (syntax != REGEX_PYTHON_BYTES && text_utf8_prefix(pattern, length) < length)
        return error_input(err, "a regex is not valid UTF-8");
    regex *re = calloc(1, sizeof *re);
    if (!re)
        return error_memory(err);
    onig_region_init(&re->region);
    re->over_bytes = syntax == REGEX_PYTHON_BYTES;
    OnigSyntaxType *grammar = syntax == REGEX_RUBY ? ONIG_SYNTAX_RUBY : &python_syntax;
    OnigErrorInfo info = {0};
    const OnigUChar *source = (const OnigUChar *)pattern;
    int code = onig_new(&re->compiled, source, source + length,
                        grammar == &python_syntax ? ONIG_OPTION_CAPTURE_GROUP : ONIG_OPTION_NONE,
                        re->over_bytes ? ONIG_ENCODING_ASCII : ONIG_ENCODING_UTF8, grammar, &info);
    if (code != ONIG_NORMAL) {
        free(re);
        return failure(code, &info, err);
    }
    *out = re;
    return DROVER_OK;
}

void regex_free(regex *re) {
    if (!re)
        return;
    onig_region_free(&re->region, 0);
    onig_free(re->compiled);
    free(re);
}

size_t regex_group_count(const regex *re) {
    return (size_t)onig_number_of_captures(re->compiled);
}

regex_span regex_group(const regex *re, size_t group) {
    if (group >= (size_t)re->region.num_regs || re->region.beg[group] == ONIG_REGION_NOTPOS)
        return (regex_span){0};
    return (regex_span){(size_t)re->region.beg[group], (size_t)re->region.end[group], true};
}

static bool cuts_character(const regex *re, const char *text, size_t length, size_t at) {
    return !re->over_bytes && at < length && (text[at] & 0xC0) == 0x80;
}

typedef enum { ANYWHERE, HERE, HERE_NOT_EMPTY } placing;

static drover_status run(regex *re, const char *text, size_t length, size_t from, placing where, bool *found,
                         drover_error *err) {
    *found = false;
    if (length > INT_MAX)
        return error_input(err, "the text is too long for a regex");
    const OnigUChar *start = (const OnigUChar *)(length ? text : ""), *end = start + length;
    int code = where == ANYWHERE
                   ? onig_search(re->compiled, start, end, start + from, end, &re->region, ONIG_OPTION_NONE)
                   : onig_match(re->compiled, start, end, start + from, &re->region,
                                where == HERE ? ONIG_OPTION_NONE : ONIG_OPTION_FIND_NOT_EMPTY);
    if (code < ONIG_MISMATCH)
        return failure(code, &(OnigErrorInfo){0}, err);
    /* \K, and escapes for single bytes, could otherwise cut a character or move backwards. */
    for (size_t i = 0; code != ONIG_MISMATCH && i < (size_t)re->region.num_regs; i++) {
        regex_span span = regex_group(re, i);
        if ((i == 0 && span.start < from) || span.end < span.start ||
            cuts_character(re, text, length, span.start) || cuts_character(re, text, length, span.end))
            return error_input(err, "it does not match whole characters");
    }
    *found = code != ONIG_MISMATCH && (where != HERE_NOT_EMPTY || regex_group(re, 0).end > from);
    return DROVER_OK;
}

drover_status regex_search(regex *re, const char *text, size_t length, size_t from, bool *found,
                           drover_error *err) {
    return run(re, text, length, from, ANYWHERE, found, err);
}

drover_status regex_match(regex *re, const char *text, size_t length, bool *found, drover_error *err) {
    return run(re, text, length, 0, HERE, found, err);
}

drover_status regex_next(regex_scan *s, drover_error *err) {
    s->found = false;
    /* Where an empty match ended, only a longer one may start. */
    if (s->after_empty) {
        if (s->at == s->length)
            return DROVER_OK;
        TRY(run(s->re, s->text, s->length, s->at, HERE_NOT_EMPTY, &s->found, err));
        do
            s->at++;
        while (cuts_character(s->re, s->text, s->length, s->at));
    }
    if (!s->found)
        TRY(run(s->re, s->text, s->length, s->at, ANYWHERE, &s->found, err));
    regex_span match = s->found ? regex_group(s->re, 0) : (regex_span){s->length, s->length, false};
    s->at = match.end;
    s->after_empty = match.start == match.end;
    return DROVER_OK;
}

/* Reads the 1, 12, g<1> or g<name> after a backslash, and moves past it. -1 if there is no such group. */
static long group_reference(regex *re, const char **at) {
    const char *name = *at, *end = name + 1 + (isdigit((unsigned char)name[1]) != 0);
    *at = end;
    if (name[0] == 'g') {
        if (name[1] != '<' || !(end = strchr(name += 2, '>')))
            return -1;
        *at = end + 1;
    }
    if (!isdigit((unsigned char)name[0]))
        return onig_name_to_backref_number(re->compiled, (const OnigUChar *)name, (const OnigUChar *)end,
                                           NULL);
    size_t number = 0;
    for (; name < end && isdigit((unsigned char)*name) && number <= regex_group_count(re); name++)
        number = 10 * number + (size_t)(*name - '0');
    return name == end && number <= regex_group_count(re) ? (long)number : -1;
}

static drover_status expand(regex *re, const char *text, const char *at, buffer *out, drover_error *err) {
    static const char LETTERS[] = "\\abfnrtv", MEANINGS[] = "\\\a\b\f\n\r\t\v";
    while (*at) {
        char c = *at++;
        const char *letter = c == '\\' && *at ? strchr(LETTERS, *at) : NULL;
        if (letter) {
            buffer_append_byte(out, MEANINGS[letter - LETTERS]);
            at++;
        } else if (c == '\\' && (*at == 'g' || (*at >= '1' && *at <= '9'))) {
            long group = group_reference(re, &at);
            if (group < 0)
                return error_input(err, "the replacement names a group that the regex lacks");
            regex_span span = regex_group(re, (size_t)group);
            buffer_append(out, text + span.start, span.end - span.start);
        } else if (c == '\\' && (!*at || isalnum((unsigned char)*at))) {
            return error_input(err, "the replacement has an escape that is not supported");
        } else {
            buffer_append_byte(out, c);
        }
    }
    return DROVER_OK;
}

drover_status regex_replace(regex *re, const char *text, size_t length, const char *replacement, size_t count,
                            buffer *out, drover_error *err) {
    regex_scan scan = {.re = re, .text = text, .length = length};
    size_t copied = 0;
    for (size_t done = 0; count == 0 || done < count; done++) {
        TRY(regex_next(&scan, err));
        if (!scan.found)
            break;
        buffer_append(out, text + copied, regex_group(re, 0).start - copied);
        TRY(expand(re, text, replacement, out, err));
        if (out->size > INT_MAX / 8)
            return error_input(err, "the replaced text is longer than %d MiB", (INT_MAX >> 23) + 1);
        copied = scan.at;
    }
    buffer_append(out, text + copied, length - copied);
    return buffer_status(out, err);
}
