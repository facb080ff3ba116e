#include "engine/text/jinja/value.h"

#include "common/json.h"
#include "engine/text/unicode.h"

bool jinja_is_true(jinja_value v) {
    switch (v.kind) {
    case JINJA_UNDEFINED:
    case JINJA_NONE: return false;
    case JINJA_BOOLEAN:
    case JINJA_INTEGER: return v.integer != 0;
    case JINJA_STRING:
    case JINJA_LIST:
    case JINJA_DICT: return v.count > 0;
    default: return true;
    }
}

const char *jinja_kind_name(jinja_kind kind) {
    static const char *const NAMES[] = {
        "an undefined value", "none",   "a boolean", "an integer", "a string", "a list", "a dict",
        "a namespace",        "a loop", "a function"};
    return NAMES[kind];
}

jinja_value *jinja_dict_find(jinja_value dict, jinja_value key) {
    for (size_t i = dict.count; key.kind == JINJA_STRING && i-- > 0;) {
        jinja_value *pair = &dict.items[2 * i];
        if (pair->count == key.count && memcmp(pair->text, key.text, key.count) == 0)
            return pair + 1;
    }
    return NULL;
}

jinja_value jinja_member(jinja_value dict, const char *key) {
    const jinja_value *found = dict.kind == JINJA_DICT ? jinja_dict_find(dict, jinja_word(key)) : NULL;
    return found ? *found : JINJA_NOTHING;
}

static drover_status jinja_from_json(const json_t *json, arena *memory, jinja_value *out, drover_error *err) {
    if (json_is_real(json))
        return error_input(err, "numbers with a fraction are not supported");
    *out = json_is_string(json)
               ? jinja_string(arena_copy(memory, json_string_value(json), json_string_length(json)),
                              json_string_length(json))
           : json_is_integer(json) ? jinja_integer(json_integer_value(json))
           : json_is_boolean(json) ? jinja_boolean(json_is_true(json))
                                   : (jinja_value){.kind = JINJA_NONE};
    if (!json_is_array(json) && !json_is_object(json))
        return DROVER_OK;
    size_t count = json_array_size(json) + json_object_size(json);
    jinja_value *items = ARENA_NEW(memory, jinja_value, 2 * count);
    if (!items)
        return error_memory(err);
    *out = (jinja_value){json_is_array(json) ? JINJA_LIST : JINJA_DICT, count, .items = items};
    for (size_t i = 0; i < json_array_size(json); i++)
        TRY(jinja_from_json(json_array_get(json, i), memory, items++, err));
    const char *key;
    json_t *member;
    json_object_foreach((json_t *)json, key, member) {
        *items++ = jinja_string(arena_strdup(memory, key), strlen(key));
        TRY(jinja_from_json(member, memory, items++, err));
    }
    return DROVER_OK;
}

drover_status jinja_parse_json(const char *name, const char *text, size_t length, jinja_kind kind,
                               arena *memory, jinja_value *out, drover_error *err) {
    json_t *json;
    TRY(json_parse(name, text, length, &json, err));
    drover_status status = jinja_from_json(json, memory, out, err);
    json_decref(json);
    TRY(status);
    if (out->kind != kind)
        return error_input(err, "%s must be a JSON %s", name, kind == JINJA_DICT ? "object" : "array");
    return arena_status(memory, err);
}

bool jinja_is_space(const char *text) {
    return (*text >= 0x1C && *text <= 0x1F) || unicode_class_at(text) & UNICODE_SPACE;
}
