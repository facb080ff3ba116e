#include "client/tasks/field.h"

#include <stdlib.h>
#include <string.h>

drover_status task_field_open(task_field *field, const char *key, drover_error *err) {
    const config_node *node = field->node;
    field->key = key;
    if (!node)
        return DROVER_OK;
    if (!(field->constant = config_node_to_json(node)))
        return error_memory(err);
    if (json_is_string(field->constant) &&
        drover_template_compile(node->text, strlen(node->text), &field->compiled, err) != DROVER_OK)
        return error_wrap(err, "%s: %s", node->where, key);
    return DROVER_OK;
}

void task_field_close(task_field *field) {
    if (field->compiled)
        drover_template_free(field->compiled);
    json_decref(field->constant);
    *field = (task_field){0};
}

static drover_status refuse_row(const task_field *field, const task_document *document, drover_error *err) {
    buffer columns = {0};
    const char *name;
    json_t *value;
    json_object_foreach(document->values, name, value)
        buffer_printf(&columns, "%s'%.60s'", columns.size ? ", " : "", name);
    drover_error cause = *err;
    error_write(err, cause.status, "%s (%s): %s; the row has %s", field->key, field->node->where,
                cause.message, columns.size ? buffer_text(&columns) : "no column");
    buffer_free(&columns);
    return error_status(err);
}

drover_status task_field_value(const task_field *field, const task_document *document, json_t **value,
                               bool *rendered, drover_error *err) {
    *value =
        json_incref(field->compiled ? json_object_get(document->values, field->node->text) : field->constant);
    *rendered = field->compiled && !*value;
    if (!*rendered)
        return DROVER_OK;
    char *text;
    size_t length;
    if (drover_template_render(field->compiled, document->json, strlen(document->json), &text, &length,
                               err) != DROVER_OK)
        return refuse_row(field, document, err);
    *value = json_stringn(text, length);
    free(text);
    return *value ? DROVER_OK : error_memory(err);
}
