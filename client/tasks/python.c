#include "client/tasks/python.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "common/text.h"

/* ---- White space ---- */

size_t python_space_at(const char *text) {
    utf8proc_int32_t code;
    utf8proc_ssize_t size = utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &code);
    if (size <= 0)
        return 0;
    const utf8proc_property_t *is = utf8proc_get_property(code);
    bool space = is->category == UTF8PROC_CATEGORY_ZS || is->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
                 is->bidi_class == UTF8PROC_BIDI_CLASS_B || is->bidi_class == UTF8PROC_BIDI_CLASS_S;
    return space ? (size_t)size : 0;
}

size_t python_stripped_length(const char *text, size_t length) {
    for (size_t last = length; last--;) {
        if ((text[last] & 0xc0) == 0x80)
            continue;
        if (!python_space_at(text + last))
            break;
        length = last;
    }
    return length;
}

bool python_need_delimiter(const char *before, const char *after) {
    size_t length = strlen(before);
    return length && *after && python_stripped_length(before, length) == length && !python_space_at(after);
}

size_t python_count_words(const char *text) {
    size_t words = 1;
    for (bool in_run = false; *text;) {
        size_t size = python_space_at(text);
        words += size && !in_run;
        in_run = size > 0;
        text += size ? size : 1;
    }
    return words;
}

/* ---- Values ---- */

void python_append_text(buffer *out, const json_t *value) {
    char digits[TEXT_NUMBER_BYTES];
    if (json_is_string(value))
        buffer_append(out, json_string_value(value), json_string_length(value));
    else if (json_is_integer(value))
        buffer_printf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value))
        buffer_printf(out, strpbrk(text_from_double(json_real_value(value), digits), ".e") ? "%s" : "%s.0",
                      digits);
    else
        buffer_append_text(out, json_is_null(value) ? "None" : json_is_true(value) ? "True" : "False");
}

static const char *skip_blanks(const char *at) {
    return at + strspn(at, " \t\r\n");
}

/* `at` follows a backslash. Returns what follows the escape, or NULL if it is malformed. */
static const char *read_escape(const char *at, buffer *out) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    if (!*at)
        return NULL;
    const char *letter = strchr(letters, *at);
    size_t hex = *at == 'x' ? 2 : *at == 'u' ? 4 : *at == 'U' ? 8 : 0, octal = strspn(at, "01234567");
    if (!hex && !octal) {
        if (letter)
            buffer_append_byte(out, meanings[letter - letters]);
        else if (*at != '\n')
            buffer_append(out, at - 1, 2);
        return at + 1;
    }
    char digits[9] = {0};
    size_t count = hex ? hex : octal < 3 ? octal : 3;
    at += hex > 0;
    if (strspn(at, "0123456789abcdefABCDEF") < count)
        return NULL;
    long code = strtol(memcpy(digits, at, count), NULL, hex ? 16 : 8);
    if (code > 0x10ffff || !utf8proc_codepoint_valid((utf8proc_int32_t)code))
        return NULL;
    utf8proc_uint8_t bytes[4];
    buffer_append(out, bytes, (size_t)utf8proc_encode_char((utf8proc_int32_t)code, bytes));
    return at + count;
}

/* Neighbouring strings are one, as in Python. */
static json_t *read_string(const char **cursor) {
    buffer text = {0};
    const char *at = *cursor;
    while (at && (*at == '\'' || *at == '"')) {
        const char *quote = at;
        size_t marks = at[1] == *at && at[2] == *at ? 3 : 1; /* Only three let a string span lines. */
        at += marks;
        while (at && *at && strncmp(at, quote, marks) != 0 && (*at != '\n' || marks == 3))
            if (*at == '\\')
                at = read_escape(at + 1, &text);
            else
                buffer_append_byte(&text, *at++);
        at = at && *at == *quote ? skip_blanks(at + marks) : NULL;
    }
    json_t *value = at && !text.failed ? json_stringn(buffer_text(&text), text.size) : NULL;
    buffer_free(&text);
    *cursor = at ? at : *cursor;
    return value;
}

static json_t *read_item(const char **cursor) {
    if (**cursor == '\'' || **cursor == '"')
        return read_string(cursor);
    char word[64] = {0}, *end;
    size_t length = strcspn(*cursor, ",]) \t\r\n");
    if (!length || length >= sizeof word)
        return NULL;
    memcpy(word, *cursor, length);
    *cursor = skip_blanks(*cursor + length);
    if (!strcmp(word, "None"))
        return json_null();
    if (!strcmp(word, "True") || !strcmp(word, "False"))
        return json_boolean(word[0] == 'T');
    long long whole = strtoll(word, &end, 10);
    double number;
    if (!*end && length < 19)
        return json_integer(whole);
    return text_to_double(word, &number) ? json_real(number) : NULL;
}

json_t *python_read_list(const char *text) {
    const char *at = skip_blanks(text);
    if (*at != '[' && *at != '(')
        return NULL;
    char close = *at == '[' ? ']' : ')';
    json_t *list = json_array();
    bool good = true;
    for (at = skip_blanks(at + 1); good && *at != close; at = skip_blanks(at + (*at == ',')))
        good = json_array_append_new(list, read_item(&at)) == 0 && (*at == ',' || *at == close);
    if (good && !*skip_blanks(at + 1))
        return list;
    json_decref(list);
    return NULL;
}
