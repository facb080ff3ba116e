#include "client/dataset/unused.h"

#include <stdio.h>
#include <string.h>

#include "common/text.h"

enum { NAME_BYTES = 200 };

void dataset_unused_add(dataset_unused *unused, const char *owner, const char *name) {
    char joined[NAME_BYTES];
    if (owner) {
        snprintf(joined, sizeof joined, "%s.%s", owner, name);
        name = joined;
    }
    size_t length = strnlen(name, NAME_BYTES);
    if (text_table_count(&unused->names) < DATASET_MAX_UNUSED)
        unused->failed |= text_table_add(&unused->names, name, length) == TABLE_NONE;
    else
        unused->more |= text_table_find(&unused->names, name, length) == TABLE_NONE;
}

void dataset_unused_note(dataset_unused *unused, const char *owner, const data_value *object) {
    /* A column without a name is the index that pandas writes. */
    for (const data_value *member = object->kind == DATA_OBJECT ? object->first : NULL; member;
         member = member->next)
        if (!member->taken && (owner || member->name[0]))
            dataset_unused_add(unused, owner, member->name);
}

void dataset_unused_describe(const dataset_unused *unused, buffer *out) {
    for (uint32_t i = 0; i < text_table_count(&unused->names); i++) {
        size_t length;
        const char *name = text_table_at(&unused->names, i, &length);
        buffer_printf(out, "%s'%.*s'", i ? ", " : "not used: ", (int)text_utf8_prefix(name, length), name);
    }
    buffer_append_text(out, unused->more ? " and more" : "");
}

void dataset_unused_free(dataset_unused *unused) {
    text_table_free(&unused->names);
}
