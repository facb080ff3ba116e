/* Values as text: as Python's str and repr write them. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "engine/text/jinja/runtime.h"
#include "engine/text/unicode.h"

/* The fewest digits that read back, with an exponent below 1e-4 and from 1e16. */
static void print_float(jinja_runtime *r, buffer *out, double value) {
    char text[48];
    int decimals = 0;
    for (; snprintf(text, sizeof text, "%.*e", decimals, value) && decimals < 16; decimals++)
        if (strtod(text, NULL) == value)
            break;
    long exponent = isfinite(value) ? strtol(strchr(text, 'e') + 1, NULL, 10) : 16;
    if (exponent >= -4 && exponent < 16)
        snprintf(text, sizeof text, "%.*f", decimals > exponent ? decimals - (int)exponent : 1, value);
    runtime_spend(r, 16);
    runtime_put(r, out, isnan(value) ? "nan" : text);
}

static bool is_printable(uint32_t code) {
    if (code < 0x7F)
        return code >= ' ';
    utf8proc_category_t category = utf8proc_category((utf8proc_int32_t)code);
    return category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS;
}

static void print_quoted(jinja_runtime *r, buffer *out, jinja_value v) {
    const char *quote = memchr(v.text, '\'', v.count) && !memchr(v.text, '"', v.count) ? "\"" : "'";
    runtime_put(r, out, quote);
    size_t start = 0;
    for (size_t at = 0, length; at < v.count && !r->failed; at += length) {
        uint32_t c;
        length = unicode_decode(v.text + at, &c);
        if (is_printable(c) && c != '\\' && c != (uint8_t)*quote)
            continue;
        char escape[16];
        if (is_printable(c) || c == '\n' || c == '\r' || c == '\t')
            snprintf(escape, sizeof escape, "\\%c",
                     c == '\n'   ? 'n'
                     : c == '\r' ? 'r'
                     : c == '\t' ? 't'
                                 : (int)c);
        else
            snprintf(escape, sizeof escape, c < 0x100 ? "\\x%02x" : c < 0x10000 ? "\\u%04x" : "\\U%08x", c);
        runtime_append(r, out, v.text + start, at - start);
        runtime_put(r, out, escape);
        start = at + length;
    }
    runtime_append(r, out, v.text + start, v.count - start);
    runtime_put(r, out, quote);
}

static void print_container(jinja_runtime *r, buffer *out, jinja_value v) {
    bool is_dict = v.kind == JINJA_DICT, is_tuple = v.flavor == JINJA_TUPLE;
    runtime_put(r, out, is_dict ? "{" : is_tuple ? "(" : "[");
    for (size_t i = 0; i < (is_dict ? 2 : 1) * v.count && !r->failed; i++) {
        runtime_put(r, out, i == 0 ? "" : is_dict && i % 2 ? ": " : ", ");
        jinja_print_repr(r, out, v.items[i]);
    }
    runtime_put(r, out, is_dict ? "}" : !is_tuple ? "]" : v.count == 1 ? ",)" : ")");
}

void jinja_print_repr(jinja_runtime *r, buffer *out, jinja_value v) {
    if (!runtime_descend(r) || v.kind == JINJA_UNDEFINED) {
        runtime_put(r, out, "Undefined");
    } else if (v.kind == JINJA_STRING) {
        runtime_put(r, out, v.flavor == JINJA_MARKUP ? "Markup(" : "");
        print_quoted(r, out, v);
        runtime_put(r, out, v.flavor == JINJA_MARKUP ? ")" : "");
    } else {
        jinja_print(r, out, v);
    }
    r->depth--;
}

void jinja_print(jinja_runtime *r, buffer *out, jinja_value v) {
    char digits[24];
    switch (v.kind) {
    case JINJA_UNDEFINED: runtime_use(r, v); break;
    case JINJA_NONE: runtime_put(r, out, "None"); break;
    case JINJA_BOOLEAN: runtime_put(r, out, v.integer ? "True" : "False"); break;
    case JINJA_INTEGER:
        snprintf(digits, sizeof digits, "%" PRId64, v.integer);
        runtime_put(r, out, digits);
        break;
    case JINJA_FLOAT: print_float(r, out, v.real); break;
    case JINJA_DIGITS:
    case JINJA_STRING: runtime_append(r, out, v.text, v.count); break;
    default:
        /* Python would print the address of most others. */
        if (v.kind == JINJA_DICT || (v.kind == JINJA_LIST && v.flavor <= JINJA_TUPLE))
            print_container(r, out, v);
        else
            runtime_refuse(r, "print", v);
    }
}

void jinja_print_escaped(jinja_runtime *r, buffer *out, jinja_value string) {
    static const char SPECIAL[] = "&<>'\"", *const ENTITIES[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    size_t start = 0;
    for (size_t i = 0; string.flavor != JINJA_MARKUP && i < string.count && !r->failed; i++) {
        const char *special = memchr(SPECIAL, string.text[i], sizeof SPECIAL - 1);
        if (special && runtime_append(r, out, string.text + start, i - start)) {
            runtime_put(r, out, ENTITIES[special - SPECIAL]);
            start = i + 1;
        }
    }
    runtime_append(r, out, string.text + start, string.count - start);
}

jinja_value jinja_to_string(jinja_runtime *r, jinja_value v) {
    if (v.kind == JINJA_STRING)
        return v;
    size_t start = r->scratch.size;
    jinja_print(r, &r->scratch, v);
    return runtime_take_string(r, &r->scratch, start);
}
