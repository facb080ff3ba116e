#include "engine/text/jinja/value.h"

#include "engine/text/unicode.h"

const char *jinja_kind_name(jinja_value v) {
    static const char *const KINDS[] = {
        "an undefined value", "none",        "a boolean",
        "an integer",         "a float",     "an integer of more than 64 bits",
        "a string",           "a list",      "a dict",
        "a namespace",        "a generator", "a loop",
        "a function",         "a method",    "a macro"};
    static const char *const FLAVORS[] = {NULL, "a tuple", "a range", "a view of a dict", "a safe string"};
    return v.flavor ? FLAVORS[v.flavor] : KINDS[v.kind];
}

jinja_value *jinja_dict_find(jinja_value dict, jinja_value key) {
    for (size_t i = dict.count; i-- > 0;) {
        jinja_value *pair = &dict.items[2 * i];
        if (pair->kind == JINJA_STRING ? key.kind == JINJA_STRING && pair->count == key.count &&
                                             memcmp(pair->text, key.text, key.count) == 0
                                       : jinja_is_number(key) && jinja_real(*pair) == jinja_real(key))
            return pair + 1;
    }
    return NULL;
}

jinja_value jinja_member(jinja_value dict, const char *key) {
    const jinja_value *found = dict.kind == JINJA_DICT ? jinja_dict_find(dict, jinja_word(key)) : NULL;
    return found ? *found : JINJA_NOTHING;
}

bool jinja_is_space(const char *text) {
    return (*text >= 0x1C && *text <= 0x1F) || unicode_class_at(text) & UNICODE_SPACE;
}
