#include "client/data/json_parser.h"

#include <string.h>

#include "common/json_reader.h"

#define CHECKED_MEMBERS 32 /* Of an object, for repeats: enough for any row, and never quadratic. */

static bool repeats_a_key(const data_value *object, const data_value *member) {
    size_t checked = 0;
    for (const data_value *other = object->first; other && checked++ < CHECKED_MEMBERS; other = other->next)
        if (strcmp(other->name, member->name) == 0)
            return true;
    return false;
}

/* The value that `token` begins, within `parent`. `count` is that of the row's values so far. */
static data_value *build(json_reader *r, json_token token, const data_value *parent, arena *memory,
                         size_t *count) {
    static const data_kind kinds[] = {
        [JSON_TOKEN_NULL] = DATA_NULL,     [JSON_TOKEN_FALSE] = DATA_BOOL,  [JSON_TOKEN_TRUE] = DATA_BOOL,
        [JSON_TOKEN_NUMBER] = DATA_NUMBER, [JSON_TOKEN_STRING] = DATA_TEXT, [JSON_TOKEN_ARRAY] = DATA_LIST,
        [JSON_TOKEN_OBJECT] = DATA_OBJECT};
    bool opens = token >= JSON_TOKEN_ARRAY;
    if (r->depth - opens > DATA_MAX_DEPTH)
        json_fail(r, "nested more than 64 levels deep");
    if (++*count > DATA_MAX_ROW_VALUES)
        json_fail(r, "more than 1,000,000 values in one row");
    data_value *value = r->failed ? NULL : ARENA_NEW(memory, data_value, 1);
    if (!value)
        return NULL;
    *value = (data_value){.kind = kinds[token], .line = r->line, .text = ""};
    if (r->key && (value->name = arena_copy(memory, r->key, r->key_length)) && repeats_a_key(parent, value)) {
        /* Show the key, unless it had escapes and so lies elsewhere. */
        r->at = r->unescaped_key.size ? r->at : r->key - 1;
        json_fail(r, "a key is given twice");
    }
    if (!opens && token != JSON_TOKEN_NULL)
        value->text = arena_copy(memory, r->text, value->length = r->length);
    for (data_value **link = &value->first;
         opens && !memory->failed && (token = json_next(r)) > JSON_TOKEN_CLOSE;)
        if ((*link = build(r, token, value, memory, count)))
            link = &(*link)->next;
    return r->failed || memory->failed ? NULL : value;
}

static data_value *parse(json_parser *p, bool whole_text) {
    json_reader r = json_reader_over(p->at, (size_t)(p->end - p->at));
    r.lenient = true;
    r.line = p->line;
    size_t count = 0;
    data_value *value = build(&r, json_next(&r), &(data_value){0}, p->memory, &count);
    if (value && whole_text && !json_finish(&r))
        value = NULL;
    p->memory->failed |= r.failed && !r.problem;
    *p = (json_parser){p->memory, r.at, r.end, r.line, r.problem};
    json_reader_free(&r);
    return value;
}

data_value *json_parser_next(json_parser *p) {
    return parse(p, false);
}

drover_status data_parse_json(arena *memory, const char *text, size_t length, data_value **out,
                              drover_error *err) {
    json_parser p = {.memory = memory, .at = text, .end = text + length};
    *out = parse(&p, true);
    TRY(arena_status(memory, err));
    return *out ? DROVER_OK : error_input(err, "invalid JSON: %s", p.problem);
}
