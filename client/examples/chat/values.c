#include "client/examples/chat/values.h"

#include <string.h>

data_value *value_new(arena *memory, data_kind kind) {
    data_value *value = ARENA_NEW(memory, data_value, 1);
    if (value)
        *value = (data_value){.kind = kind, .text = ""};
    return value;
}

data_value *value_text(arena *memory, const char *text) {
    data_value *value = text ? ARENA_NEW(memory, data_value, 1) : NULL;
    if (value)
        *value = (data_value){.kind = DATA_TEXT, .text = text, .length = strlen(text)};
    return value;
}

data_value *value_add(arena *memory, data_value *parent, const char *name, const data_value *value) {
    data_value *copy = parent && value ? ARENA_NEW(memory, data_value, 1) : NULL;
    if (!copy)
        return NULL;
    *copy = *value;
    copy->name = name;
    copy->next = NULL;
    data_value **link = &parent->first;
    while (*link)
        link = &(*link)->next;
    return *link = copy;
}

const data_value *value_take(const data_value *object, const char *const *names) {
    const data_value *found = NULL;
    for (; *names; names++) {
        const data_value *member = data_member(object, *names);
        if (member && member->kind == DATA_NULL)
            data_take(object, *names);
        else if (member && !found)
            found = data_take(object, *names);
    }
    return found;
}

bool value_is_one_of(const char *name, const char *const *names) {
    while (*names && !data_same_name(name, *names))
        names++;
    return *names != NULL;
}

bool value_is_empty(const data_value *value) {
    return !value || (!value->length && !value->first);
}

bool value_may_be_json(const data_value *value) {
    char first = value->text[strspn(value->text, " \t\r\n")];
    return value->kind == DATA_TEXT && (first == '[' || first == '{');
}

drover_status value_parse(arena *memory, const data_value **value, drover_error *err) {
    data_value *parsed;
    if (!*value || !value_may_be_json(*value))
        return DROVER_OK;
    const char *name = (*value)->name;
    if (data_parse_json(memory, (*value)->text, (*value)->length, &parsed, err) != DROVER_OK)
        return name ? error_wrap(err, "'%.100s'", name) : error_status(err);
    parsed->name = name;
    *value = parsed;
    return DROVER_OK;
}

data_value *value_without_padding(arena *memory, const data_value *value) {
    data_value *copy = value ? ARENA_NEW(memory, data_value, 1) : NULL;
    if (!copy)
        return NULL;
    *copy = *value;
    copy->first = copy->next = NULL;
    data_value **link = &copy->first;
    for (const data_value *item = value->first; item; item = item->next)
        if (!(item->kind == DATA_NULL && item->untyped) && (*link = value_without_padding(memory, item)))
            link = &(*link)->next;
    return copy;
}
