#include "common/json_reader.h"

#include <string.h>
#include <utf8proc.h>

json_reader json_reader_over(const char *text, size_t length) {
    text = text ? text : "";
    return (json_reader){.at = text, .end = text + length, .line = 1};
}

void json_reader_free(json_reader *r) {
    buffer_free(&r->unescaped_key);
    buffer_free(&r->unescaped_text);
}

json_token json_fail(json_reader *r, const char *problem) {
    if (!r->failed)
        r->problem = problem;
    r->failed = true;
    return JSON_TOKEN_FAILED;
}

/* NUL past the end. */
static inline char peek(const json_reader *r, size_t ahead) {
    return (size_t)(r->end - r->at) > ahead ? r->at[ahead] : '\0';
}

static inline bool accept(json_reader *r, char c) {
    bool found = peek(r, 0) == c;
    r->at += found;
    return found;
}

static inline void skip_space(json_reader *r) {
    for (char c; (c = peek(r, 0)) == ' ' || c == '\n' || c == '\r' || c == '\t'; r->at++)
        r->line += c == '\n';
}

/* The \uXXXX that is `ahead`, or -1. */
static int32_t code_unit(const json_reader *r, size_t ahead) {
    if (peek(r, ahead) != '\\' || peek(r, ahead + 1) != 'u')
        return -1;
    int32_t code = 0;
    for (size_t i = 2; i < 6; i++) {
        int c = (unsigned char)peek(r, ahead + i), letter = c | 0x20;
        if ((c < '0' || c > '9') && (letter < 'a' || letter > 'f'))
            return -1;
        code = code * 16 + (c <= '9' ? c - '0' : letter - 'a' + 10);
    }
    return code;
}

static bool unescape(json_reader *r, buffer *out) {
    static const char names[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *name = memchr(names, peek(r, 1), sizeof names - 1);
    int32_t code = name ? meanings[name - names] : code_unit(r, 0);
    if (code < 0)
        return json_fail(r, "an invalid escape; a backslash is written \\\\");
    if (code >= 0xd800 && code < 0xe000) {
        int32_t low = code < 0xdc00 ? code_unit(r, 6) : -1;
        if (low < 0xdc00 || low >= 0xe000)
            return json_fail(r, "half of a surrogate pair, which is no character");
        code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
        r->at += 6;
    }
    r->at += name ? 2 : 6;
    utf8proc_uint8_t bytes[4];
    buffer_append(out, bytes, (size_t)utf8proc_encode_char(code, bytes));
    return true;
}

/* Moves to the next quote, backslash or control, eight bytes at a time: (x - n) & ~x has a byte's top bit set
 * only if some byte of x is below n. */
static inline void skip_plain(json_reader *r) {
    const uint64_t ones = 0x0101010101010101ULL;
    const char *at = r->at;
    for (uint64_t word; r->end - at >= 8; at += 8) {
        memcpy(&word, at, sizeof word);
        uint64_t low = (word - ' ' * ones) | ((word ^ '"' * ones) - ones) | ((word ^ '\\' * ones) - ones);
        if (low & ~word & 0x80 * ones)
            break;
    }
    while (at < r->end && (unsigned char)*at >= ' ' && *at != '"' && *at != '\\')
        at++;
    r->at = at;
}

/* From after the opening quote. A string without escapes is not copied. */
static bool read_string(json_reader *r, buffer *unescaped, const char **text, size_t *length) {
    const char *run = r->at;
    unescaped->size = 0;
    for (char c; skip_plain(r), (c = peek(r, 0)) != '"';) {
        if (c == '\\') {
            buffer_append(unescaped, run, (size_t)(r->at - run));
            if (!unescape(r, unescaped))
                return false;
            run = r->at;
        } else if (r->at == r->end || c == '\n') {
            return json_fail(r, "a string is not closed");
        } else if (!c || !r->lenient) {
            return json_fail(r, c ? "a control character in a string" : "a NUL byte");
        } else {
            r->at++;
        }
    }
    *text = run;
    *length = (size_t)(r->at++ - run);
    if (unescaped->size) {
        buffer_append(unescaped, run, *length);
        *text = unescaped->data;
        *length = unescaped->size;
    }
    return !unescaped->failed || json_fail(r, NULL);
}

static size_t skip_digits(json_reader *r) {
    const char *start = r->at;
    while (peek(r, 0) >= '0' && peek(r, 0) <= '9')
        r->at++;
    return (size_t)(r->at - start);
}

static json_token expected(json_reader *r, const char *problem) {
    return json_fail(r, r->at == r->end  ? "the text ends too soon"
                        : *r->at == '\'' ? "JSON's quotes are double, not single"
                                         : problem);
}

static json_token read_word(json_reader *r) {
    static const struct {
        const char *word;
        json_token token;
    } words[] = {{"null", JSON_TOKEN_NULL},       {"true", JSON_TOKEN_TRUE},
                 {"false", JSON_TOKEN_FALSE},     {"NaN", JSON_TOKEN_NULL},
                 {"Infinity", JSON_TOKEN_NUMBER}, {"-Infinity", JSON_TOKEN_NUMBER}};
    for (size_t i = 0; i < (r->lenient ? ARRAY_COUNT(words) : 3); i++) {
        r->length = strlen(words[i].word);
        if ((size_t)(r->end - r->text) >= r->length && memcmp(r->text, words[i].word, r->length) == 0) {
            r->at = r->text + r->length;
            return words[i].token;
        }
    }
    return expected(r, "a value was expected");
}

static json_token read_number_or_word(json_reader *r) {
    r->text = r->at;
    accept(r, '-');
    bool padded = peek(r, 0) == '0' && !r->lenient;
    size_t digits = skip_digits(r);
    if (!digits)
        return read_word(r);
    if (padded && digits > 1)
        return json_fail(r, "a number starts with 0");
    if (accept(r, '.'))
        digits = skip_digits(r);
    if (digits && (accept(r, 'e') || accept(r, 'E'))) {
        r->at += peek(r, 0) == '+' || peek(r, 0) == '-';
        digits = skip_digits(r);
    }
    r->length = (size_t)(r->at - r->text);
    return digits ? JSON_TOKEN_NUMBER : expected(r, "a digit was expected");
}

static bool read_key(json_reader *r) {
    if (!accept(r, '"'))
        return expected(r, "a key in quotes was expected");
    if (!read_string(r, &r->unescaped_key, &r->key, &r->key_length))
        return false;
    skip_space(r);
    if (!accept(r, ':'))
        return expected(r, "':' was expected");
    skip_space(r);
    return true;
}

json_token json_next(json_reader *r) {
    if (r->failed)
        return JSON_TOKEN_FAILED;
    r->key = NULL;
    skip_space(r);
    if (r->depth) {
        char closer = r->closers[r->depth - 1];
        bool comma = r->after_value && accept(r, ',');
        skip_space(r);
        if ((!comma || r->lenient) && accept(r, closer)) {
            r->depth--;
            r->after_value = true;
            return JSON_TOKEN_CLOSE;
        }
        if (r->after_value && !comma)
            return expected(r, closer == '}' ? "',' or '}' was expected" : "',' or ']' was expected");
        if (closer == '}' && !read_key(r))
            return JSON_TOKEN_FAILED;
    }
    char c = peek(r, 0);
    r->after_value = c != '[' && c != '{';
    if (accept(r, '"'))
        return read_string(r, &r->unescaped_text, &r->text, &r->length) ? JSON_TOKEN_STRING
                                                                        : JSON_TOKEN_FAILED;
    if (r->after_value)
        return read_number_or_word(r);
    if (r->depth == JSON_MAX_DEPTH)
        return json_fail(r, "nested more than 256 levels deep");
    r->at++;
    r->closers[r->depth++] = c == '[' ? ']' : '}';
    return c == '[' ? JSON_TOKEN_ARRAY : JSON_TOKEN_OBJECT;
}

bool json_skip(json_reader *r, json_token token) {
    for (uint32_t outside = r->depth - (token >= JSON_TOKEN_ARRAY); !r->failed && r->depth > outside;)
        json_next(r);
    return !r->failed;
}

bool json_finish(json_reader *r) {
    if (r->failed)
        return false;
    skip_space(r);
    return r->at == r->end || json_fail(r, "text follows the value");
}

bool json_key_is(const json_reader *r, const char *name) {
    return r->key && r->key_length == strlen(name) && memcmp(r->key, name, r->key_length) == 0;
}

bool json_whole_number(const json_reader *r, int64_t *value) {
    bool negative = r->text[0] == '-';
    *value = 0;
    for (size_t i = negative; i < r->length; i++) {
        int digit = r->text[i] - '0';
        if (digit < 0 || digit > 9 || __builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, negative ? -digit : digit, value))
            return false;
    }
    return true;
}
