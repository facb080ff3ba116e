/* Values from JSON text, and to it as Python's json.dumps writes them. */
#include "common/json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/table.h"
#include "engine/text/jinja/runtime.h"
#include "engine/text/unicode.h"

typedef struct {
    json_reader reader;
    arena *memory;
    buffer open; /* The items so far of the containers that are open. */
} parser;

static jinja_value copy_string(parser *p, const char *text, size_t length) {
    const char *copy = arena_copy(p->memory, text, length);
    return copy ? jinja_string(copy, length) : jinja_word("");
}

static jinja_value read_number(parser *p) {
    int64_t whole;
    if (json_whole_number(&p->reader, &whole))
        return jinja_integer(whole);
    jinja_value digits = copy_string(p, p->reader.text, p->reader.length);
    digits.kind = JINJA_DIGITS;
    return strpbrk(digits.text, ".eE") ? jinja_float(strtod(digits.text, NULL)) : digits;
}

/* As in Python, a key that is given twice keeps its first place and its last value. */
static void merge_repeated_keys(parser *p, jinja_value *dict) {
    enum { FEW = 16 }; /* More keys are looked up by their hashes. */
    text_table seen = {0};
    jinja_value merged = {JINJA_DICT, .items = dict->items};
    for (const jinja_value *pair = dict->items; pair < dict->items + 2 * dict->count; pair += 2) {
        const jinja_value *old = dict->count > FEW ? NULL : jinja_dict_find(merged, *pair);
        size_t at = dict->count > FEW ? text_table_add(&seen, pair->text, pair->count)
                    : old             ? (size_t)(old - merged.items) / 2
                                      : merged.count;
        if (at == TABLE_NONE) {
            json_fail(&p->reader, NULL);
            break;
        }
        memmove(merged.items + 2 * at, pair, 2 * sizeof *pair);
        merged.count += at == merged.count;
    }
    *dict = merged;
    text_table_free(&seen);
}

static jinja_value read_value(parser *p, json_token token) {
    switch (token) {
    case JSON_TOKEN_FALSE:
    case JSON_TOKEN_TRUE: return jinja_boolean(token == JSON_TOKEN_TRUE);
    case JSON_TOKEN_NUMBER: return read_number(p);
    case JSON_TOKEN_STRING: return copy_string(p, p->reader.text, p->reader.length);
    case JSON_TOKEN_ARRAY:
    case JSON_TOKEN_OBJECT: break;
    default: return (jinja_value){.kind = JINJA_NONE};
    }
    bool is_dict = token == JSON_TOKEN_OBJECT;
    size_t start = p->open.size, count = 0;
    for (; (token = json_next(&p->reader)) > JSON_TOKEN_CLOSE; count++) {
        jinja_value pair[2] = {is_dict ? copy_string(p, p->reader.key, p->reader.key_length) : JINJA_NOTHING};
        pair[1] = read_value(p, token);
        buffer_append(&p->open, pair + !is_dict, (1 + is_dict) * sizeof *pair);
    }
    jinja_value v = {is_dict ? JINJA_DICT : JINJA_LIST, count,
                     .items = arena_copy(p->memory, buffer_text(&p->open) + start, p->open.size - start)};
    p->open.size = start;
    if (!v.items || p->open.failed)
        json_fail(&p->reader, NULL);
    else if (is_dict)
        merge_repeated_keys(p, &v);
    return v;
}

drover_status jinja_parse_json(const char *name, const char *text, size_t length, jinja_kind kind,
                               arena *memory, jinja_value *out, drover_error *err) {
    parser p = {.reader = json_reader_over_file(text, length), .memory = memory};
    *out = read_value(&p, json_next(&p.reader));
    drover_status status =
        json_finish(&p.reader) ? arena_status(memory, err) : json_reader_error(&p.reader, name, text, err);
    json_reader_free(&p.reader);
    buffer_free(&p.open);
    if (status == DROVER_OK && out->kind != kind)
        return error_input(err, "%s must be a JSON %s", name, kind == JINJA_DICT ? "object" : "array");
    return status;
}

typedef struct {
    jinja_runtime *r;
    jinja_value indent; /* A string, or undefined for one line. */
    jinja_value comma, colon;
    bool ascii, sort_keys, for_html;
} writer;

static void put(const writer *w, const char *text) {
    runtime_put(w->r, &w->r->scratch, text);
}

static void write_string(const writer *w, jinja_value v) {
    static const char SPECIAL[] = "\"\\\b\f\n\r\t", LETTERS[] = "\"\\bfnrt";
    put(w, "\"");
    size_t start = 0;
    for (size_t at = 0, length; at < v.count && !w->r->failed; at += length) {
        uint32_t c;
        length = unicode_decode(v.text + at, &c);
        if (c >= ' ' && c != '"' && c != '\\' && !(w->ascii && c >= 0x7F) &&
            !(w->for_html && (c == '<' || c == '>' || c == '&' || c == '\'')))
            continue;
        const char *special = c < 0x80 ? memchr(SPECIAL, (int)c, sizeof SPECIAL - 1) : NULL;
        char escape[24];
        if (special)
            snprintf(escape, sizeof escape, "\\%c", LETTERS[special - SPECIAL]);
        else if (c > 0xFFFF)
            snprintf(escape, sizeof escape, "\\u%04x\\u%04x", 0xD7C0 + (c >> 10), 0xDC00 + (c & 0x3FF));
        else
            snprintf(escape, sizeof escape, "\\u%04x", c);
        runtime_append(w->r, &w->r->scratch, v.text + start, at - start);
        put(w, escape);
        start = at + length;
    }
    runtime_append(w->r, &w->r->scratch, v.text + start, v.count - start);
    put(w, "\"");
}

static void start_line(const writer *w, int level) {
    for (int i = 0; w->indent.kind == JINJA_STRING && i <= level; i++)
        jinja_print(w->r, &w->r->scratch, i == 0 ? jinja_word("\n") : w->indent);
}

static void write_value(const writer *w, jinja_value v, int level);

static void write_container(const writer *w, jinja_value v, int level) {
    jinja_runtime *r = w->r;
    bool is_dict = v.kind == JINJA_DICT;
    jinja_value sorted = {0};
    if (is_dict && w->sort_keys)
        sorted = jinja_sorted(r, jinja_dict_items(r, v), jinja_elements(r, v), false);
    put(w, is_dict ? "{" : "[");
    for (size_t i = 0; i < v.count && !r->failed; i++) {
        const jinja_value *item = sorted.count ? sorted.items[i].items : &v.items[is_dict ? 2 * i : i];
        jinja_print(r, &r->scratch, i == 0 ? JINJA_NOTHING : w->comma);
        start_line(w, level + 1);
        if (is_dict) {
            put(w, item->kind == JINJA_STRING ? "" : "\"");
            write_value(w, *item, level);
            put(w, item->kind == JINJA_STRING ? "" : "\"");
            jinja_print(r, &r->scratch, w->colon);
        }
        write_value(w, item[is_dict], level + 1);
    }
    if (v.count > 0)
        start_line(w, level);
    put(w, is_dict ? "}" : "]");
}

static void write_value(const writer *w, jinja_value v, int level) {
    if (!runtime_descend(w->r) || v.kind == JINJA_NONE)
        put(w, "null");
    else if (v.kind == JINJA_BOOLEAN)
        put(w, v.integer ? "true" : "false");
    else if (v.kind == JINJA_FLOAT && !isfinite(v.real))
        put(w, isnan(v.real) ? "NaN" : v.real < 0 ? "-Infinity" : "Infinity");
    else if (jinja_is_number(v) || v.kind == JINJA_DIGITS)
        jinja_print(w->r, &w->r->scratch, v);
    else if (v.kind == JINJA_STRING)
        write_string(w, v);
    else if (v.kind == JINJA_DICT || (v.kind == JINJA_LIST && v.flavor <= JINJA_TUPLE))
        write_container(w, v, level);
    else
        runtime_refuse(w->r, "make JSON of", v);
    w->r->depth--;
}

/* transformers replaces Jinja's own filter, which is meant for HTML. */
jinja_value jinja_tojson(jinja_runtime *r, const jinja_call *call) {
    bool own = r->dialect == JINJA_FOR_TASKS;
    jinja_value given[4] = {0};
    runtime_arguments(r, call, own ? "indent" : "ensure_ascii indent separators sort_keys", given + own);
    writer w = {r,
                .indent = given[1],
                .colon = jinja_word(": "),
                .ascii = own || runtime_truth(r, given[0]),
                .sort_keys = own || runtime_truth(r, given[3]),
                .for_html = own};
    if (!jinja_is_absent(w.indent) && w.indent.kind != JINJA_STRING)
        w.indent = jinja_operate(r, "*", jinja_word(" "), w.indent);
    w.comma = jinja_word(w.indent.kind == JINJA_STRING ? "," : ", ");
    if (!jinja_is_absent(given[2])) {
        jinja_value separators = jinja_elements(r, given[2]);
        if (separators.count != 2)
            return runtime_fail(r, "tojson takes two separators");
        w.comma = separators.items[0];
        w.colon = separators.items[1];
    }
    write_value(&w, call->subject, 0);
    return jinja_flavored(runtime_take_string(r, &r->scratch, 0), own ? JINJA_MARKUP : JINJA_PLAIN);
}
