/* Making and reading the values that a conversation is put together from. A maker gives NULL if memory fails,
 * which the arena remembers, and takes NULL for any value. */
#ifndef DROVER_CLIENT_EXAMPLES_CHAT_VALUES_H
#define DROVER_CLIENT_EXAMPLES_CHAT_VALUES_H

#include "client/data/data.h"

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

data_value *value_new(arena *memory, data_kind kind);
/* It points to `text`. */
data_value *value_text(arena *memory, const char *text);
/* Appends a copy that shares what the value holds, and returns it. In a list, `name` is NULL. */
data_value *value_add(arena *memory, data_value *parent, const char *name, const data_value *value);

/* The first of the members that is not null. It is taken, and so is any of them that is null. */
const data_value *value_take(const data_value *object, const char *const *names);
bool value_is_one_of(const char *name, const char *const *names);
/* Null, "", [] or {}. */
bool value_is_empty(const data_value *value);
/* Whether it is text that starts as a JSON list or object does. */
bool value_may_be_json(const data_value *value);
/* Replaces such text by what it holds, under the same name. */
drover_status value_parse(arena *memory, const data_value **value, drover_error *err);
/* A copy without the fields that Parquet gives as null to each struct because another has them. */
data_value *value_without_padding(arena *memory, const data_value *value);

#endif
