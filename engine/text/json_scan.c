#include "engine/text/json_scan.h"

#include <string.h>

#include "common/text.h"
#include "engine/text/unicode.h"

static void skip_space(json_scan *s) {
    for (char c; (c = s->text[s->at]) == ' ' || c == '\n' || c == '\r' || c == '\t';)
        s->at++;
}

bool json_scan_accept(json_scan *s, char c) {
    skip_space(s);
    bool found = s->text[s->at] == c;
    s->at += found;
    return found;
}

/* Reads \uXXXX. */
static bool scan_code_unit(json_scan *s, uint32_t *unit) {
    const char *escape = s->text + s->at;
    if (escape[0] != '\\' || escape[1] != 'u')
        return false;
    s->at += 2;
    bool valid = unicode_from_hex(escape + 2, 4, unit);
    s->at += valid ? 4 : 0;
    return valid;
}

static bool scan_escape(json_scan *s, buffer *out) {
    static const char LETTERS[] = "\"\\/bfnrt", MEANINGS[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(LETTERS, s->text[s->at + 1], sizeof LETTERS - 1);
    if (letter) {
        buffer_append_byte(out, MEANINGS[letter - LETTERS]);
        s->at += 2;
        return true;
    }
    uint32_t code, low;
    if (!scan_code_unit(s, &code))
        return false;
    if (code >= 0xD800 && code <= 0xDFFF) {
        if (code >= 0xDC00 || !scan_code_unit(s, &low) || low < 0xDC00 || low > 0xDFFF)
            return false;
        code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
    }
    char bytes[4];
    buffer_append(out, bytes, unicode_encode(code, bytes));
    return true;
}

bool json_scan_string(json_scan *s, buffer *out) {
    if (!json_scan_accept(s, '"'))
        return false;
    for (;;) {
        size_t start = s->at;
        while ((uint8_t)s->text[s->at] >= ' ' && s->text[s->at] != '"' && s->text[s->at] != '\\')
            s->at++;
        buffer_append(out, s->text + start, s->at - start);
        if (s->text[s->at] == '"') {
            s->at++;
            return true;
        }
        if (s->text[s->at] != '\\' || !scan_escape(s, out))
            return false;
    }
}

bool json_scan_id(json_scan *s, int64_t *out) {
    skip_space(s);
    size_t start = s->at;
    for (*out = 0; s->at - start < 18 && s->text[s->at] >= '0' && s->text[s->at] <= '9'; s->at++)
        *out = *out * 10 + (s->text[s->at] - '0');
    return s->at > start;
}

static bool skip_string(json_scan *s) {
    const char *c = s->text + s->at + 1;
    for (; *c && *c != '"'; c++)
        c += c[0] == '\\' && c[1];
    s->at = (size_t)(c - s->text) + (*c != 0);
    return *c;
}

bool json_scan_skip(json_scan *s) {
    for (size_t depth = 0;;) {
        char c = s->text[s->at];
        if (c == 0 || (depth == 0 && (c == ',' || c == '}' || c == ']')))
            return c != 0;
        if (c == '"') {
            if (!skip_string(s))
                return false;
            continue;
        }
        depth += c == '{' || c == '[';
        depth -= c == '}' || c == ']';
        s->at++;
    }
}

bool json_scan_member(json_scan *s, const char *key) {
    if (!json_scan_accept(s, '{'))
        return false;
    do {
        skip_space(s);
        const char *name = s->text + s->at;
        if (*name != '"' || !skip_string(s) || !json_scan_accept(s, ':'))
            return false;
        if (text_starts_with(name + 1, key) && name[1 + strlen(key)] == '"')
            return true;
    } while (json_scan_skip(s) && json_scan_accept(s, ','));
    return false;
}

size_t json_scan_line(const json_scan *s) {
    size_t line = 1;
    for (size_t i = 0; i < s->at; i++)
        line += s->text[i] == '\n';
    return line;
}
