/* A key such as doc_to_text, which gives a value for each row: a column's name, a template or a constant. */
#ifndef DROVER_CLIENT_TASKS_FIELD_H
#define DROVER_CLIENT_TASKS_FIELD_H

#include <drover/template.h>

#include "client/config/node.h"

/* A row, in both of the forms that fields read. */
typedef struct {
    const char *json;
    json_t *values;
} task_document;

typedef struct {
    const config_node *node; /* NULL if the key is absent. */
    const char *key;
    drover_template *compiled; /* NULL for a constant. */
    json_t *constant;
} task_field;

/* Compiles `field->node`. */
drover_status task_field_open(task_field *field, const char *key, drover_error *err);
void task_field_close(task_field *field);

/* `*value` is the caller's, and is NULL for an absent key. `*rendered` says that a template wrote it. */
drover_status task_field_value(const task_field *field, const task_document *document, json_t **value,
                               bool *rendered, drover_error *err);

#endif
