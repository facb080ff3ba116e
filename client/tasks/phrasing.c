#include "client/tasks/phrasing.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "client/tasks/python.h"
#include "common/text.h"

static drover_status to_value(arena *memory, const char *key, const json_t *value, task_value *out,
                              drover_error *err) {
    if (json_is_array(value) || json_is_object(value))
        return error_input(err, "%s gives %s where a text belongs", key,
                           json_is_array(value) ? "a list" : "an object");
    buffer text = {0};
    python_append_text(&text, value);
    bool has_nul = strlen(buffer_text(&text)) != text.size;
    double number = json_is_boolean(value) ? json_is_true(value) : json_number_value(value);
    *out = (task_value){.text = arena_strdup(memory, buffer_text(&text))};
    out->is_index =
        (json_is_number(value) || json_is_boolean(value)) && number == floor(number) && fabs(number) < 0x1p53;
    out->index = out->is_index ? (int64_t)number : 0;
    memory->failed |= text.failed;
    buffer_free(&text);
    return has_nul ? error_input(err, "%s gives a text with a NUL character", key)
                   : arena_status(memory, err);
}

drover_status task_phrase_list(arena *memory, const char *key, const json_t *list, char ***texts,
                               size_t *count, drover_error *err) {
    *count = json_array_size(list);
    if (!*count || *count > TASK_MAX_CHOICES)
        return error_input(err, "%s must give a list of 1 to %d choices", key, TASK_MAX_CHOICES);
    if (!(*texts = ARENA_NEW(memory, char *, *count)))
        return error_memory(err);
    for (size_t i = 0; i < *count; i++) {
        task_value item;
        TRY(to_value(memory, key, json_array_get(list, i), &item, err));
        (*texts)[i] = (char *)item.text;
    }
    return DROVER_OK;
}

static drover_status read_choices(arena *memory, const task_field *field, const task_document *document,
                                  task_phrasing *out, drover_error *err) {
    json_t *value, *list = NULL, *item;
    const char *key;
    bool rendered;
    TRY(task_field_value(field, document, &value, &rendered, err));
    if (json_is_string(value))
        list = python_read_list(json_string_value(value));
    else if (json_is_object(value) && !field->compiled && (list = json_array()))
        json_object_foreach(value, key, item) json_array_append(list, item);
    drover_status status =
        json_is_string(value) && !list
            ? error_input(err, "doc_to_choice (%s) gives '%.200s', which is neither a column nor a list%s",
                          field->node->where, json_string_value(value),
                          strstr(json_string_value(value), "Undefined")
                              ? "; Undefined stands for a column that the row lacks"
                              : "")
            : task_phrase_list(memory, field->key, list ? list : value, &out->choices, &out->choice_count,
                               err);
    json_decref(list);
    json_decref(value);
    return status;
}

/* Digits that a template wrote are an index only if there are choices, and stay as written for other uses. */
static drover_status read_one(arena *memory, const char *key, const json_t *value, bool digits_index,
                              task_value *out, drover_error *err) {
    uint64_t index;
    TRY(to_value(memory, key, value, out, err));
    if (digits_index && !out->text[strspn(out->text, "0123456789")] && text_to_u64(out->text, &index) &&
        index <= INT64_MAX)
        *out = (task_value){out->text, true, (int64_t)index};
    return DROVER_OK;
}

static drover_status read_text(arena *memory, const task_field *field, const task_document *document,
                               bool has_choices, task_value *out, drover_error *err) {
    json_t *value;
    bool rendered;
    *out = (task_value){.text = ""};
    TRY(task_field_value(field, document, &value, &rendered, err));
    drover_status status = value && !json_is_null(value)
                               ? read_one(memory, field->key, value, rendered && has_choices, out, err)
                               : DROVER_OK;
    json_decref(value);
    return status;
}

drover_status task_phrase_text(arena *memory, const task_field *field, const task_document *document,
                               const char **text, drover_error *err) {
    task_value value;
    TRY(read_text(memory, field, document, false, &value, err));
    *text = value.text;
    return DROVER_OK;
}

static drover_status read_targets(arena *memory, const task_field *field, const task_document *document,
                                  task_phrasing *out, drover_error *err) {
    json_t *value;
    bool rendered;
    TRY(task_field_value(field, document, &value, &rendered, err));
    const char *text = rendered ? json_string_value(value) : "";
    json_t *list = *text == '[' && text_ends_with(text, "]") ? python_read_list(text)
                   : json_is_array(value)                    ? json_incref(value)
                                                             : NULL;
    out->target_count = list ? json_array_size(list) : 1;
    out->targets = ARENA_NEW(memory, task_value, out->target_count);
    drover_status status = arena_status(memory, err);
    for (size_t i = 0; status == DROVER_OK && i < out->target_count; i++)
        status = read_one(memory, field->key, list ? json_array_get(list, i) : value,
                          !list && rendered && out->choices, &out->targets[i], err);
    json_decref(list);
    json_decref(value);
    return status;
}

drover_status task_phrase(arena *memory, const task_format *format, const task_document *document,
                          task_phrasing *out, drover_error *err) {
    *out = (task_phrasing){0};
    if (format->doc_to_choice.node)
        TRY(read_choices(memory, &format->doc_to_choice, document, out, err));
    TRY(read_text(memory, &format->doc_to_text, document, out->choices != NULL, &out->text, err));
    TRY(task_phrase_text(memory, &format->gen_prefix, document, &out->prefix, err));
    return read_targets(memory, &format->doc_to_target, document, out, err);
}

drover_status task_phrasing_answer(const task_phrasing *phrasing, const task_value *value, const char **text,
                                   drover_error *err) {
    int64_t count = (int64_t)phrasing->choice_count;
    *text = value->text;
    if (!value->is_index || !count)
        return DROVER_OK;
    if (value->index >= count || value->index < -count)
        return error_input(err, "the answer is choice %" PRId64 ", but the choices go from 0 to %" PRId64,
                           value->index, count - 1);
    *text = phrasing->choices[(value->index + count) % count];
    return DROVER_OK;
}
