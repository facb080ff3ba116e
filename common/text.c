#include "common/text.h"

#include <ctype.h>
#include <string.h>
#include <utf8proc.h>

bool text_starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_ends_with(const char *text, const char *suffix) {
    size_t length = strlen(text), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

bool text_is_name(const char *text) {
    for (const char *c = text; *c; c++)
        if (!isalnum((unsigned char)*c) && (c == text || !strchr("_-.", *c)))
            return false;
    return text[0] != '\0';
}

size_t text_edit_distance(const char *a, const char *b) {
    enum { MOST = 64 };
    size_t a_length = strnlen(a, MOST), b_length = strnlen(b, MOST), row[MOST + 1];
    for (size_t j = 0; j <= MOST; j++)
        row[j] = j;
    for (size_t i = 0; i < a_length; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < b_length; j++) {
            size_t replace = diagonal + (a[i] != b[j]);
            diagonal = row[j + 1];
            size_t shift = (row[j] < diagonal ? row[j] : diagonal) + 1;
            row[j + 1] = replace < shift ? replace : shift;
        }
    }
    return row[b_length];
}

/* Returns the bytes read, at least 1. `*point` is negative if they are not UTF-8. */
static size_t next_point(const char *text, size_t length, int32_t *point) {
    *point = (unsigned char)text[0];
    if (*point < 0x80)
        return 1;
    utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)text, length < 4 ? (int)length : 4, point);
    if (size > 0)
        return (size_t)size;
    *point = -1;
    return 1;
}

size_t text_utf8_prefix(const char *text, size_t length) {
    size_t at = 0;
    while (at < length) {
        /* Most text is ASCII, which passes eight bytes at a time. */
        uint64_t word = UINT64_MAX;
        if (length - at >= sizeof word)
            memcpy(&word, text + at, sizeof word);
        if (!(word & 0x8080808080808080ULL)) {
            at += sizeof word;
            continue;
        }
        int32_t point;
        size_t size = next_point(text + at, length - at, &point);
        if (point < 0)
            break;
        at += size;
    }
    return at;
}

size_t text_width(const char *text, size_t length) {
    size_t width = 0;
    for (size_t at = 0; at < length;) {
        int32_t point;
        at += next_point(text + at, length - at, &point);
        width += point < 0 ? 1 : (size_t)utf8proc_charwidth(point);
    }
    return width;
}

/* Appends a stand-in for `point` and returns true, or leaves it to be copied. */
typedef bool escape_fn(buffer *out, int32_t point);

static void append_escaped(buffer *out, const char *text, size_t length, escape_fn *escape) {
    buffer_reserve(out, length);
    for (size_t at = 0, size; at < length; at += size) {
        int32_t point;
        size = next_point(text + at, length - at, &point);
        if (point < 0)
            buffer_append_text(out, "\xef\xbf\xbd");
        else if (!escape || !escape(out, point))
            buffer_append(out, text + at, size);
    }
}

static bool escape_control(buffer *out, int32_t point) {
    if (point == '\n' || point == '\t')
        buffer_append_text(out, point == '\n' ? "\\n" : "\\t");
    else if (point < ' ' || (point >= 0x7f && point <= 0x9f))
        buffer_printf(out, "\\x%02x", (unsigned)point);
    else if ((point >= 0x202a && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069))
        buffer_printf(out, "\\u%04x", (unsigned)point);
    else
        return false;
    return true;
}

static bool escape_control_but_lines(buffer *out, int32_t point) {
    return point != '\n' && point != '\t' && escape_control(out, point);
}

static bool escape_html(buffer *out, int32_t point) {
    if (point != '<' && point != '>' && point != '&' && point != '"' && point != '\'')
        return escape_control_but_lines(out, point);
    buffer_printf(out, "&#%d;", point);
    return true;
}

static bool escape_csv(buffer *out, int32_t point) {
    if (point == '"')
        buffer_append_byte(out, '"');
    return escape_control_but_lines(out, point);
}

void text_append_utf8(buffer *out, const char *text, size_t length) {
    append_escaped(out, text, length, NULL);
}

void text_append_terminal(buffer *out, const char *text, size_t length, bool keep_lines) {
    append_escaped(out, text, length, keep_lines ? escape_control_but_lines : escape_control);
}

void text_append_html(buffer *out, const char *text) {
    append_escaped(out, text, strlen(text), escape_html);
}

void text_append_csv(buffer *out, const char *text) {
    double number;
    const char *first = text + strspn(text, " \t\r\n");
    bool formula = *first && strchr("=+-@", *first) && !text_to_double(text, &number);
    bool quoted = formula || strpbrk(text, ",;\"\t\r\n");
    buffer_append_text(out, formula ? "\"'" : quoted ? "\"" : "");
    append_escaped(out, text, strlen(text), escape_csv);
    buffer_append_text(out, quoted ? "\"" : "");
}
