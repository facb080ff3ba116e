#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/data/data.h"
#include "common/json.h"

static const char *skip_separators(const char *text) {
    for (;; text++)
        if (text[0] == '\xc2' && text[1] == '\xa0') /* A no-break space. */
            text++;
        else if (*text != ' ' && *text != '_' && *text != '-' && *text != '\t' && *text != '\n' &&
                 *text != '\r')
            return text;
}

static int lower(char c) {
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

bool data_same_name(const char *a, const char *b) {
    for (;; a++, b++) {
        a = skip_separators(a);
        b = skip_separators(b);
        if (lower(*a) != lower(*b))
            return false;
        if (!*a)
            return true;
    }
}

bool data_is_wanted(const data_request *request, const char *name) {
    for (size_t i = 0; i < request->wanted.count; i++)
        if (data_same_name(request->wanted.items[i], name))
            return true;
    return false;
}

bool data_is_read(const data_request *request, const char *name) {
    for (size_t i = 0; i < request->optional.count; i++)
        if (data_same_name(request->optional.items[i], name))
            return true;
    return request->whole_rows || data_is_wanted(request, name);
}

const data_value *data_member(const data_value *object, const char *name) {
    if (object->kind != DATA_OBJECT)
        return NULL;
    for (const data_value *member = object->first; member; member = member->next)
        if (member->name[0] == name[0] && strcmp(member->name, name) == 0)
            return member;
    for (const data_value *member = object->first; member; member = member->next)
        if (data_same_name(member->name, name))
            return member;
    return NULL;
}

/* The mark is a note beside the value, which stays as it was. */
const data_value *data_take(const data_value *object, const char *name) {
    data_value *member = (data_value *)data_member(object, name);
    if (member)
        member->taken = true;
    return member;
}

void data_take_all(const data_value *object) {
    for (data_value *member = object->first; member; member = member->next)
        member->taken = true;
}

static const data_value *child(const data_value *value, const char *name) {
    if (value->kind != DATA_LIST)
        return data_take(value, name);
    char *end;
    unsigned long index = strtoul(name, &end, 10);
    const data_value *item = end > name && !*end ? value->first : NULL;
    for (; item && index; index--)
        item = item->next;
    return item;
}

const data_value *data_lookup(const data_value *row, const char *path) {
    for (;;) {
        const data_value *whole = child(row, path);
        char part[256];
        size_t length = strcspn(path, ".");
        if (whole || !path[length] || length >= sizeof part)
            return whole;
        memcpy(part, path, length);
        part[length] = '\0';
        if (!(row = child(row, part)))
            return NULL;
        path += length + 1;
    }
}

drover_status data_column_error(const data_value *row, const char *problem, drover_error *err) {
    buffer names = {0};
    const data_value *member = row->first;
    for (; member && names.size < 300; member = member->next)
        buffer_printf(&names, "%s'%.60s'", names.size ? ", " : "", member->name);
    error_write(err, DROVER_ERROR_INPUT, "%s; the row has %s%s", problem,
                names.size ? names.data : "no columns", member ? " and more" : "");
    buffer_free(&names);
    return DROVER_ERROR_INPUT;
}

drover_status data_need_column(const data_value *row, const char *path, const data_value **value,
                               drover_error *err) {
    char problem[160];
    if ((*value = data_lookup(row, path)))
        return (*value)->kind == DATA_NULL ? error_input(err, "the column '%.100s' is null", path)
                                           : DROVER_OK;
    snprintf(problem, sizeof problem, "there is no column '%.100s'", path);
    data_column_error(row, problem, err);
    return DROVER_ERROR_INPUT;
}

static void append_json(buffer *out, const data_value *value) {
    if (value->kind == DATA_TEXT) {
        json_write_string(out, value->text, value->length);
    } else if (value->kind == DATA_LIST || value->kind == DATA_OBJECT) {
        buffer_append_byte(out, value->kind == DATA_LIST ? '[' : '{');
        const char *separator = "";
        for (const data_value *item = value->first; item; item = item->next) {
            if (value->kind == DATA_OBJECT && !item->name)
                continue;
            buffer_append_text(out, separator);
            separator = ", ";
            if (value->kind == DATA_OBJECT) {
                json_write_string(out, item->name, strlen(item->name));
                buffer_append_text(out, ": ");
            }
            append_json(out, item);
        }
        buffer_append_byte(out, value->kind == DATA_LIST ? ']' : '}');
    } else {
        buffer_append_text(out, value->kind == DATA_NULL ? "null" : value->text);
    }
}

void data_append(buffer *out, const data_value *value) {
    if (value->kind == DATA_TEXT)
        buffer_append(out, value->text, value->length);
    else
        append_json(out, value);
}

bool data_equal(const data_value *a, const data_value *b) {
    if (!a || !b || a->kind != b->kind || a->length != b->length || memcmp(a->text, b->text, a->length) != 0)
        return a == b;
    for (a = a->first, b = b->first; a && b; a = a->next, b = b->next)
        if ((a->name && strcmp(a->name, b->name) != 0) || !data_equal(a, b))
            return false;
    return a == b;
}

data_value *data_copy(arena *memory, const data_value *value) {
    data_value *copy = ARENA_NEW(memory, data_value, 1);
    if (!copy)
        return NULL;
    *copy = (data_value){.kind = value->kind,
                         .taken = value->taken,
                         .untyped = value->untyped,
                         .line = value->line,
                         .length = value->length};
    copy->name = value->name ? arena_strdup(memory, value->name) : NULL;
    copy->text = arena_copy(memory, value->text, value->length);
    data_value **link = &copy->first;
    for (const data_value *item = value->first; item && (*link = data_copy(memory, item)); item = item->next)
        link = &(*link)->next;
    return memory->failed ? NULL : copy;
}
