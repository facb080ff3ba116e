#include "engine/text/pipeline/patterns.h"

#include <string.h>

#include "common/json.h"
#include "engine/text/unicode.h"

#define MODERN_PATTERN(digits)                                                                               \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" digits                                     \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

static const char *const KNOWN_SOURCES[] = {
    [PATTERN_GPT2] = "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+",
    [PATTERN_QWEN2] = MODERN_PATTERN("\\p{N}"),
    [PATTERN_LLAMA3] = MODERN_PATTERN("\\p{N}{1,3}"),
};

/* Every character is in at most one of these. */
enum { SORTS = UNICODE_LETTER | UNICODE_NUMBER | UNICODE_SPACE };
enum { MAX_REGEX_BYTES = 4096 };

typedef struct {
    const char *text;
    size_t length;
    const uint16_t *ascii_class;
} subject;

static inline unsigned class_at(const subject *s, size_t at, size_t *next) {
    uint32_t code;
    *next = at + unicode_decode(s->text + at, &code);
    return code < 0x80 ? s->ascii_class[code] : unicode_class(code);
}

/* Eight bytes at a time, since the CPU cannot predict where a word ends. It may stop short. */
static inline size_t skip_ascii_letters(const subject *s, size_t at) {
    const uint64_t each = 0x0101010101010101;
    for (uint64_t bytes; at + sizeof bytes <= s->length; at += sizeof bytes) {
        memcpy(&bytes, s->text + at, sizeof bytes);
        uint64_t lower = (bytes | each * 0x20) & each * 0x7F;
        uint64_t from_a = lower + each * (0x80 - 'a'), past_z = lower + each * (0x7F - 'z');
        uint64_t others = (bytes | ~from_a | past_z) & each * 0x80;
        if (others)
            return at + (size_t)__builtin_ctzll(others) / 8;
    }
    return at;
}

/* The end of the run from `at` whose classes, under `mask`, are `value`. */
static inline size_t skip_run(const subject *s, size_t at, unsigned mask, unsigned value) {
    size_t next;
    if (mask == SORTS && value == UNICODE_LETTER)
        at = skip_ascii_letters(s, at);
    while (at < s->length && (class_at(s, at, &next) & mask) == value)
        at = next;
    return at;
}

static bool is_newline(char c) {
    return c == '\r' || c == '\n';
}

/* The length of 's, 't, 're, 've, 'm, 'll or 'd at `at`, or 0. */
static inline size_t contraction_length(const subject *s, size_t at, bool any_case) {
    if (s->text[at] != '\'' || at + 1 == s->length)
        return 0;
    int fold = any_case ? 0x20 : 0;
    int first = (uint8_t)s->text[at + 1] | fold;
    int second = at + 2 < s->length ? (uint8_t)s->text[at + 2] | fold : 0;
    if (first == 's' || first == 't' || first == 'm' || first == 'd')
        return 2;
    if (((first == 'r' || first == 'v') && second == 'e') || (first == 'l' && second == 'l'))
        return 3;
    /* The long s, U+017F, folds to s. */
    return any_case && second && memcmp(s->text + at + 1, "\xC5\xBF", 2) == 0 ? 3 : 0;
}

/* \s+(?!\S)|\s+ on the whitespace [at, end): the last character is left for the word that follows. */
static size_t leave_last_space(const subject *s, size_t at, size_t end) {
    size_t last = unicode_previous(s->text, end);
    return end < s->length && last > at ? last : end;
}

static size_t match_gpt2(const subject *s, size_t at) {
    size_t contraction = contraction_length(s, at, false);
    if (contraction)
        return at + contraction;
    size_t next;
    size_t first = s->text[at] == ' ' && at + 1 < s->length ? at + 1 : at;
    unsigned sort = class_at(s, first, &next) & SORTS;
    size_t end = skip_run(s, next, SORTS, sort);
    return sort == UNICODE_SPACE ? leave_last_space(s, at, end) : end;
}

static size_t match_modern(const subject *s, size_t at, int max_digits) {
    size_t contraction = contraction_length(s, at, true);
    if (contraction)
        return at + contraction;
    size_t next, after;
    unsigned sort = class_at(s, at, &next) & SORTS;
    if (sort == UNICODE_NUMBER) {
        while (--max_digits && next < s->length && class_at(s, next, &after) & UNICODE_NUMBER)
            next = after;
        return next;
    }
    unsigned following = next < s->length ? class_at(s, next, &after) & SORTS : UNICODE_SPACE;
    if (sort == UNICODE_LETTER || (following == UNICODE_LETTER && !is_newline(s->text[at])))
        return skip_run(s, next, SORTS, UNICODE_LETTER);
    if (sort == 0 || (s->text[at] == ' ' && following == 0)) {
        size_t end = skip_run(s, next, SORTS, 0);
        while (end < s->length && is_newline(s->text[end]))
            end++;
        return end;
    }
    size_t end = skip_run(s, next, SORTS, UNICODE_SPACE);
    for (size_t i = end; i > at; i--)
        if (is_newline(s->text[i - 1]))
            return i;
    return leave_last_space(s, at, end);
}

static drover_status find_regex(const pattern *p, const subject *s, size_t from, size_t *start, size_t *end,
                                drover_error *err) {
    bool found;
    if (regex_search(p->regex, s->text, s->length, from, &found, err) != DROVER_OK)
        return error_wrap(err, "the tokenizer's regex failed");
    *start = found ? regex_group(p->regex, 0).start : s->length;
    *end = found ? regex_group(p->regex, 0).end : s->length;
    return DROVER_OK;
}

size_t pattern_match_end(const pattern *p, const char *text, size_t length, size_t at) {
    const subject s = {text, length, p->ascii_class};
    return p->kind == PATTERN_GPT2 ? match_gpt2(&s, at)
                                   : match_modern(&s, at, p->kind == PATTERN_QWEN2 ? 1 : 3);
}

drover_status pattern_find(const pattern *p, const char *text, size_t length, size_t from, size_t *start,
                           size_t *end, drover_error *err) {
    const subject s = {text, length, p->ascii_class};
    *start = from;
    *end = length;
    switch (p->kind) {
    case PATTERN_GPT2:
    case PATTERN_QWEN2:
    case PATTERN_LLAMA3: *end = pattern_match_end(p, text, length, from); break;
    case PATTERN_WORDS:
        *start = skip_run(&s, from, UNICODE_SPACE, UNICODE_SPACE);
        if (*start < length)
            *end =
                skip_run(&s, *start, UNICODE_WORD | UNICODE_SPACE, class_at(&s, *start, end) & UNICODE_WORD);
        break;
    case PATTERN_CHARACTER:
        *start = skip_run(&s, from, p->character_class, 0);
        if (*start < length)
            class_at(&s, *start, end);
        break;
    case PATTERN_LITERAL: {
        const char *found = memmem(text + from, length - from, p->source.data, p->source.size);
        *start = found ? (size_t)(found - text) : length;
        *end = found ? *start + p->source.size : length;
        break;
    }
    case PATTERN_REGEX: return find_regex(p, &s, from, start, end, err);
    }
    return DROVER_OK;
}

const char *pattern_source(pattern_kind kind) {
    return KNOWN_SOURCES[kind];
}

void pattern_init(pattern *p, pattern_kind kind, unsigned character_class) {
    *p = (pattern){.kind = kind, .character_class = character_class};
    for (uint32_t code = 0; code < 0x80; code++)
        p->ascii_class[code] = (uint16_t)unicode_class(code);
}

drover_status pattern_compile(pattern *p, const char *source, size_t length, bool literal,
                              drover_error *err) {
    for (int kind = PATTERN_GPT2; !literal && kind <= PATTERN_LLAMA3; kind++) {
        if (strlen(KNOWN_SOURCES[kind]) == length && memcmp(KNOWN_SOURCES[kind], source, length) == 0) {
            pattern_init(p, (pattern_kind)kind, 0);
            return DROVER_OK;
        }
    }
    pattern_init(p, PATTERN_REGEX, 0);
    if (length > MAX_REGEX_BYTES)
        return error_set(err, DROVER_ERROR_INPUT, "a pattern is longer than %d bytes", MAX_REGEX_BYTES);
    buffer_append(&p->source, source, length);
    TRY(buffer_status(&p->source, err));
    if (literal && length > 0) {
        p->kind = PATTERN_LITERAL;
        return DROVER_OK;
    }
    if (regex_compile(source, length, REGEX_RUBY, &p->regex, err) != DROVER_OK)
        return error_wrap(err, "the tokenizer's regex failed");
    return DROVER_OK;
}

drover_status pattern_parse(pattern *p, const json_t *spec, drover_error *err) {
    const json_t *choice = json_object_get(spec, "pattern"), *literal = json_object_get(choice, "String");
    const json_t *source = literal ? literal : json_object_get(choice, "Regex");
    if (!json_is_string(source))
        return error_input(err, "%s has no pattern", json_get_text(spec, "type", ""));
    return pattern_compile(p, json_string_value(source), json_string_length(source), literal != NULL, err);
}

void pattern_free(pattern *p) {
    buffer_free(&p->source);
    regex_free(p->regex);
}
