/* Values as text: as Python's str and json.dumps write them. */
#include <inttypes.h>
#include <stdio.h>

#include "engine/text/jinja/runtime.h"

static void put(jinja_runtime *r, buffer *out, const char *text) {
    runtime_append(r, out, text, strlen(text));
}

void jinja_print(jinja_runtime *r, buffer *out, jinja_value v) {
    char digits[24];
    switch (v.kind) {
    case JINJA_UNDEFINED: break;
    case JINJA_NONE: put(r, out, "None"); break;
    case JINJA_BOOLEAN: put(r, out, v.integer ? "True" : "False"); break;
    case JINJA_INTEGER:
        snprintf(digits, sizeof digits, "%" PRId64, v.integer);
        put(r, out, digits);
        break;
    case JINJA_STRING: runtime_append(r, out, v.text, v.count); break;
    default: runtime_fail(r, "printing %s other than with tojson is not supported", jinja_kind_name(v.kind));
    }
}

jinja_value jinja_to_string(jinja_runtime *r, jinja_value v) {
    if (v.kind == JINJA_STRING)
        return v;
    jinja_print(r, &r->scratch, v);
    return runtime_take_string(r, &r->scratch, 0);
}

static void write_string(jinja_runtime *r, jinja_value v) {
    static const char SPECIAL[] = "\"\\\b\f\n\r\t", LETTERS[] = "\"\\bfnrt";
    put(r, &r->scratch, "\"");
    size_t start = 0;
    for (size_t i = 0; i < v.count && !r->failed; i++) {
        uint8_t c = (uint8_t)v.text[i];
        if (c >= ' ' && c != '"' && c != '\\')
            continue;
        const char *special = memchr(SPECIAL, c, sizeof SPECIAL - 1);
        char escape[8];
        if (special)
            snprintf(escape, sizeof escape, "\\%c", LETTERS[special - SPECIAL]);
        else
            snprintf(escape, sizeof escape, "\\u%04x", c);
        runtime_append(r, &r->scratch, v.text + start, i - start);
        put(r, &r->scratch, escape);
        start = i + 1;
    }
    runtime_append(r, &r->scratch, v.text + start, v.count - start);
    put(r, &r->scratch, "\"");
}

static void start_line(jinja_runtime *r, int64_t indent, int level) {
    if (indent >= 0)
        put(r, &r->scratch, "\n");
    for (int i = 0; i < level; i++)
        for (int64_t space = 0; space < indent && !r->failed; space++)
            put(r, &r->scratch, " ");
}

static void write_json(jinja_runtime *r, jinja_value v, int64_t indent, int level);

static void write_container(jinja_runtime *r, jinja_value v, int64_t indent, int level) {
    bool is_dict = v.kind == JINJA_DICT;
    put(r, &r->scratch, is_dict ? "{" : "[");
    for (size_t i = 0; i < v.count && !r->failed; i++) {
        put(r, &r->scratch, i == 0 ? "" : indent < 0 ? ", " : ",");
        start_line(r, indent, level + 1);
        if (is_dict) {
            write_string(r, v.items[2 * i]);
            put(r, &r->scratch, ": ");
        }
        write_json(r, v.items[is_dict ? 2 * i + 1 : i], indent, level + 1);
    }
    if (v.count > 0)
        start_line(r, indent, level);
    put(r, &r->scratch, is_dict ? "}" : "]");
}

static void write_json(jinja_runtime *r, jinja_value v, int64_t indent, int level) {
    switch (runtime_descend(r) ? v.kind : JINJA_NONE) {
    case JINJA_NONE: put(r, &r->scratch, "null"); break;
    case JINJA_BOOLEAN: put(r, &r->scratch, v.integer ? "true" : "false"); break;
    case JINJA_INTEGER: jinja_print(r, &r->scratch, v); break;
    case JINJA_STRING: write_string(r, v); break;
    case JINJA_LIST:
    case JINJA_DICT: write_container(r, v, indent, level); break;
    default: runtime_refuse(r, "make JSON of", v);
    }
    r->depth--;
}

jinja_value jinja_to_json(jinja_runtime *r, jinja_value v, int64_t indent) {
    write_json(r, v, indent, 0);
    return runtime_take_string(r, &r->scratch, 0);
}
