#include "client/data/json_parser.h"

#include <string.h>
#include <utf8proc.h>

#define DIGITS "0123456789"
#define CHECKED_MEMBERS 32 /* Of an object, for repeats: enough for any row, and never quadratic. */

static data_value *parse_value(json_parser *p, int depth);

static bool fail(json_parser *p, const char *problem) {
    p->problem = problem;
    return false;
}

static void skip_space(json_parser *p) {
    for (; *p->at == ' ' || *p->at == '\n' || *p->at == '\r' || *p->at == '\t'; p->at++)
        p->line += *p->at == '\n';
}

static int32_t parse_hex(const char *text) {
    int32_t code = 0;
    for (int i = 0; i < 4; i++) {
        int c = text[i] | 0x20;
        bool digit = text[i] >= '0' && text[i] <= '9';
        if (!digit && (c < 'a' || c > 'f'))
            return -1;
        code = code * 16 + (digit ? c - '0' : c - 'a' + 10);
    }
    return code;
}

/* Decodes the escape at `p->at`, whose result is never longer than itself. */
static bool unescape(json_parser *p, char **out) {
    static const char names[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *name = strchr(names, p->at[1]);
    if (name && *name) {
        *(*out)++ = meanings[name - names];
        p->at += 2;
        return true;
    }
    int32_t code = p->at[1] == 'u' ? parse_hex(p->at + 2) : -1;
    if (code < 0)
        return fail(p, "an invalid escape; a backslash is written \\\\");
    if (code >= 0xd800 && code < 0xe000) {
        int32_t low = code < 0xdc00 && p->at[6] == '\\' && p->at[7] == 'u' ? parse_hex(p->at + 8) : -1;
        if (low < 0xdc00 || low >= 0xe000)
            return fail(p, "half of a surrogate pair, which is no character");
        code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
        p->at += 6;
    }
    *out += utf8proc_encode_char(code, (utf8proc_uint8_t *)*out);
    p->at += 6;
    return true;
}

static bool parse_string(json_parser *p, const char **text, size_t *length) {
    const char *start = ++p->at;
    bool escapes = false;
    while (*(p->at += strcspn(p->at, "\"\\\n")) == '\\') {
        escapes = true;
        p->at += p->at[1] && p->at[1] != '\n' ? 2 : 1;
    }
    if (*p->at != '"')
        return fail(p, *p->at || p->at == p->end ? "a string is not closed" : "a NUL byte");
    const char *close = p->at;
    char *copy = arena_copy(p->memory, start, (size_t)(close - start)), *out = copy;
    if (!copy)
        return false;
    for (p->at = start; escapes && p->at < close;)
        if (*p->at != '\\')
            *out++ = *p->at++;
        else if (!unescape(p, &out))
            return false;
    *length = (size_t)(escapes ? out - copy : close - start);
    copy[*length] = '\0';
    *text = copy;
    p->at = close + 1;
    return true;
}

static bool parse_number(json_parser *p, data_value *value) {
    const char *start = p->at;
    p->at += *p->at == '-';
    size_t digits = strspn(p->at, DIGITS);
    p->at += digits;
    if (digits && *p->at == '.') {
        digits = strspn(++p->at, DIGITS);
        p->at += digits;
    }
    if (digits && (*p->at == 'e' || *p->at == 'E')) {
        p->at += 1 + (p->at[1] == '+' || p->at[1] == '-');
        digits = strspn(p->at, DIGITS);
        p->at += digits;
    }
    if (!digits)
        return fail(p, *p->at == '\'' ? "JSON's quotes are double, not single" : "a value was expected");
    value->kind = DATA_NUMBER;
    value->length = (size_t)(p->at - start);
    return (value->text = arena_copy(p->memory, start, value->length)) != NULL;
}

static bool parse_word(json_parser *p, data_value *value) {
    static const struct {
        const char *word;
        data_kind kind;
    } words[] = {{"null", DATA_NULL}, {"true", DATA_BOOL},       {"false", DATA_BOOL},
                 {"NaN", DATA_NULL},  {"Infinity", DATA_NUMBER}, {"-Infinity", DATA_NUMBER}};
    for (size_t i = 0; i < ARRAY_COUNT(words); i++) {
        size_t length = strlen(words[i].word);
        if (strncmp(p->at, words[i].word, length) == 0) {
            value->kind = words[i].kind;
            value->text = value->kind == DATA_NULL ? "" : words[i].word;
            value->length = strlen(value->text);
            p->at += length;
            return true;
        }
    }
    return parse_number(p, value);
}

static bool parse_name(json_parser *p, const data_value *object, const char **name) {
    const char *start = p->at;
    size_t length, checked = 0;
    if (*p->at != '"')
        return fail(p,
                    *p->at == '\'' ? "JSON's quotes are double, not single" : "a key in quotes was expected");
    if (!parse_string(p, name, &length))
        return false;
    for (const data_value *other = object->first; other && checked++ < CHECKED_MEMBERS; other = other->next) {
        if (strcmp(other->name, *name) == 0) {
            p->at = start;
            return fail(p, "a key is given twice");
        }
    }
    skip_space(p);
    if (*p->at != ':')
        return fail(p, "':' was expected");
    p->at++;
    return true;
}

static bool parse_items(json_parser *p, data_value *value, int depth) {
    char close = *p->at++ == '{' ? '}' : ']';
    value->kind = close == '}' ? DATA_OBJECT : DATA_LIST;
    data_value **link = &value->first;
    for (skip_space(p); *p->at != close; skip_space(p)) {
        const char *name = NULL;
        if ((close == '}' && !parse_name(p, value, &name)) || !(*link = parse_value(p, depth + 1)))
            return false;
        (*link)->name = name;
        link = &(*link)->next;
        skip_space(p);
        if (*p->at == ',')
            p->at++;
        else if (*p->at != close)
            return fail(p, close == '}' ? "',' or '}' was expected" : "',' or ']' was expected");
    }
    p->at++;
    return true;
}

static data_value *parse_value(json_parser *p, int depth) {
    skip_space(p);
    if (depth > DATA_MAX_DEPTH || ++p->values > DATA_MAX_ROW_VALUES) {
        fail(p, depth > DATA_MAX_DEPTH ? "nested more than 64 levels deep"
                                       : "more than 1,000,000 values in one row");
        return NULL;
    }
    data_value *value = ARENA_NEW(p->memory, data_value, 1);
    if (!value)
        return NULL;
    *value = (data_value){.kind = DATA_TEXT, .line = p->line, .text = ""};
    bool parsed = *p->at == '"'                    ? parse_string(p, &value->text, &value->length)
                  : *p->at == '{' || *p->at == '[' ? parse_items(p, value, depth)
                                                   : parse_word(p, value);
    return parsed ? value : NULL;
}

data_value *json_parser_next(json_parser *p) {
    return parse_value(p, 0);
}

drover_status data_parse_json(arena *memory, const char *text, size_t length, data_value **out,
                              drover_error *err) {
    json_parser p = {.memory = memory, .at = text, .end = text + length};
    *out = json_parser_next(&p);
    TRY(arena_status(memory, err));
    if (!*out)
        return error_input(err, "invalid JSON: %s", p.problem);
    skip_space(&p);
    return p.at == p.end ? DROVER_OK : error_input(err, "invalid JSON: text follows the value");
}
