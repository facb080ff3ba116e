#include "coordinator/aggregate/figures.h"

#include <math.h>
#include <string.h>

void figures_set(json_t **object, const char *key, json_t *value) {
    if (json_object_set_new(*object, key, value) != 0) {
        json_decref(*object);
        *object = NULL;
    }
}

void figures_append(json_t **array, json_t *value) {
    if (json_array_append_new(*array, value) != 0) {
        json_decref(*array);
        *array = NULL;
    }
}

void figures_merge(json_t **object, json_t *members) {
    if (json_object_update_new(*object, members) != 0) {
        json_decref(*object);
        *object = NULL;
    }
}

void figures_write_line(buffer *out, json_t *value) {
    json_write(out, value, 0);
    buffer_append_byte(out, '\n');
    json_decref(value);
}

json_t *figures_interval(statistics_interval interval) {
    if (!isfinite(interval.low) || !isfinite(interval.high))
        return json_null();
    return json_pack("[ff]", interval.low, interval.high);
}

json_t *figures_count(uint64_t value) {
    return json_integer((json_int_t)value);
}

double figures_get(const json_t *object, const char *key) {
    return json_get_double(object, key, NAN);
}

const char *figures_text(const json_t *object, const char *key) {
    return json_get_text(object, key, "");
}

bool figures_has_text(const json_t *list, const char *text) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *item = json_string_value(json_array_get(list, i));
        if (item && strcmp(item, text) == 0)
            return true;
    }
    return false;
}

bool figures_same(const json_t *a, const json_t *b, const char *key) {
    return strcmp(figures_text(a, key), figures_text(b, key)) == 0;
}

json_t *figures_group(const json_t *entries, const char *key) {
    json_t *groups = json_object();
    for (size_t i = 0; groups && i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i),
               *group = json_object_get(groups, figures_text(entry, key));
        group = group ? json_incref(group) : json_array();
        figures_append(&group, json_incref(entry));
        figures_set(&groups, figures_text(entry, key), group);
    }
    return groups;
}

const json_t *figures_headline(const json_t *entries) {
    const json_t *last = NULL;
    for (size_t i = 0; i < json_array_size(entries); i++)
        if (!last || !figures_same(json_array_get(entries, i), last, "target"))
            last = json_array_get(entries, i);
    return last;
}
