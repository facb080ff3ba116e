#include "engine/text/jinja/runtime.h"

#include <stdio.h>

jinja_value runtime_fail(jinja_runtime *r, const char *format, ...) {
    if (r->failed)
        return JINJA_NOTHING;
    char message[DROVER_ERROR_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    error_write(r->err, DROVER_ERROR_INPUT, "line %d: %s", r->line, message);
    r->failed = true;
    return JINJA_NOTHING;
}

jinja_value runtime_refuse(jinja_runtime *r, const char *action, jinja_value v) {
    if (v.kind == JINJA_UNDEFINED && v.text)
        return runtime_fail(r, "%.*s is undefined", (int)v.count, v.text);
    return runtime_fail(r, "cannot %s %s", action, jinja_kind_name(v));
}

bool runtime_use(jinja_runtime *r, jinja_value v) {
    /* What an `if` without an `else` gives has no name, and is let pass. */
    if (v.kind == JINJA_UNDEFINED && v.text && r->dialect == JINJA_FOR_TASKS)
        runtime_refuse(r, "use", v);
    return !r->failed;
}

bool runtime_truth(jinja_runtime *r, jinja_value v) {
    switch (v.kind) {
    case JINJA_UNDEFINED: runtime_use(r, v); return false;
    case JINJA_NONE: return false;
    case JINJA_BOOLEAN:
    case JINJA_INTEGER: return v.integer != 0;
    case JINJA_FLOAT: return v.real != 0;
    case JINJA_STRING:
    case JINJA_LIST:
    case JINJA_DICT: return v.count > 0;
    default: return true;
    }
}

bool runtime_spend(jinja_runtime *r, size_t steps) {
    r->steps += steps;
    if (r->steps > JINJA_MAX_STEPS)
        runtime_fail(r, "it takes more than %d steps", JINJA_MAX_STEPS);
    return !r->failed;
}

static bool has_room(jinja_runtime *r, size_t count, size_t item_size) {
    size_t used = r->memory.bytes + r->scratch.size + r->out->size;
    if (used > JINJA_MAX_BYTES || count > (JINJA_MAX_BYTES - used) / item_size)
        runtime_fail(r, "it needs more than %d MiB", JINJA_MAX_BYTES >> 20);
    return !r->failed;
}

/* jinja_render reports this as DROVER_ERROR_MEMORY. */
static bool check_memory(jinja_runtime *r) {
    if (r->memory.failed || r->scratch.failed || r->out->failed || r->variables.failed)
        r->failed = true;
    return !r->failed;
}

bool runtime_append(jinja_runtime *r, buffer *out, const char *text, size_t length) {
    if (runtime_spend(r, 1) && has_room(r, length, 1))
        buffer_append(out, text, length);
    return check_memory(r);
}

bool runtime_put(jinja_runtime *r, buffer *out, const char *text) {
    return runtime_append(r, out, text, strlen(text));
}

bool runtime_descend(jinja_runtime *r) {
    if (++r->depth > JINJA_MAX_DEPTH)
        runtime_fail(r, "it nests more than %d deep", JINJA_MAX_DEPTH);
    return runtime_spend(r, 1);
}

jinja_value runtime_container(jinja_runtime *r, jinja_kind kind, size_t count) {
    size_t size = (kind == JINJA_DICT ? 2 : 1) * sizeof(jinja_value);
    jinja_value *items = has_room(r, count, size) ? arena_array(&r->memory, count, size) : NULL;
    return (jinja_value){kind, check_memory(r) && items ? count : 0, .items = items};
}

jinja_value runtime_box(jinja_runtime *r, jinja_kind kind, jinja_value content) {
    jinja_value box = runtime_container(r, kind, 1);
    if (box.count == 0)
        return JINJA_NOTHING;
    box.items[0] = content;
    return box;
}

const char *runtime_c_string(jinja_runtime *r, jinja_value v) {
    if (v.kind != JINJA_STRING)
        runtime_refuse(r, "take text from", v);
    const char *copy = has_room(r, v.count, 1) ? arena_copy(&r->memory, v.text, v.count) : NULL;
    return check_memory(r) && copy ? copy : "";
}

int64_t runtime_integer(jinja_runtime *r, jinja_value v, int64_t otherwise) {
    if (!jinja_is_whole(v) && v.kind != JINJA_NONE && (v.kind != JINJA_UNDEFINED || v.text))
        runtime_refuse(r, "count with", v);
    return jinja_is_whole(v) ? v.integer : otherwise;
}

const jinja_builtin *runtime_find(const jinja_builtin *builtins, const char *name) {
    while (builtins->name && strcmp(builtins->name, name) != 0)
        builtins++;
    return builtins->name ? builtins : NULL;
}

jinja_value runtime_take_string(jinja_runtime *r, buffer *text, size_t start) {
    size_t length = text->size - start;
    const char *copy = r->failed ? NULL : arena_copy(&r->memory, buffer_text(text) + start, length);
    buffer_resize(text, start);
    return check_memory(r) ? jinja_string(copy, length) : jinja_word("");
}

bool runtime_arguments(jinja_runtime *r, const jinja_call *call, const char *names, jinja_value *out) {
    size_t used = 0;
    for (size_t position = 0; *names; position++) {
        size_t length = strcspn(names, " "), i = 0;
        out[position] = JINJA_NOTHING;
        for (const jinja_node *node = call->nodes; node; node = node->next, i++) {
            if (node->keyword ? jinja_is_word(jinja_string(names, length), node->keyword) : i == position) {
                out[position] = call->values[i];
                used++;
                break;
            }
        }
        names += length + (names[length] == ' ');
    }
    if (used < call->count)
        runtime_fail(r, "an argument of %s is not supported", call->name);
    return !r->failed;
}
