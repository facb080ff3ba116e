/* Runs statements. Each pass of a loop has a scope of its own; an `if` has none. */
#include "engine/text/jinja/jinja.h"
#include "engine/text/jinja/runtime.h"

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } flow;

static flow run_body(jinja_runtime *r, const jinja_node *node);

static size_t variable_count(const jinja_runtime *r) {
    return BUFFER_COUNT(&r->variables, jinja_value) / 2;
}

/* Looks among the variables from number `first` on. */
static jinja_value *find_variable(jinja_runtime *r, size_t first, jinja_value name) {
    size_t count = variable_count(r) - first;
    runtime_spend(r, count / 8);
    if (count == 0)
        return NULL;
    return jinja_dict_find(
        (jinja_value){JINJA_DICT, count, .items = BUFFER_ITEMS(&r->variables, jinja_value) + 2 * first},
        name);
}

jinja_value runtime_lookup(jinja_runtime *r, const char *name) {
    jinja_value key = jinja_word(name);
    const jinja_value *found = find_variable(r, 0, key);
    if (found || (found = jinja_dict_find(r->globals, key)))
        return *found;
    key.kind = jinja_has_function(name) ? JINJA_FUNCTION : JINJA_UNDEFINED;
    return key;
}

static void assign(jinja_runtime *r, const char *name, jinja_value value) {
    jinja_value pair[2] = {jinja_word(name), value}, *found = find_variable(r, r->scope, pair[0]);
    if (found)
        *found = value;
    else
        runtime_append(r, &r->variables, (const char *)pair, sizeof pair);
}

static void assign_targets(jinja_runtime *r, const jinja_node *target, jinja_value value) {
    if (!target->next) {
        assign(r, target->name, value);
        return;
    }
    jinja_value parts = jinja_elements(r, value);
    size_t i = 0;
    for (; target && i < parts.count; target = target->next)
        assign(r, target->name, parts.items[i++]);
    if (target || i < parts.count)
        runtime_fail(r, "%zu values do not fit the names that they are unpacked into", parts.count);
}

static void assign_field(jinja_runtime *r, const jinja_node *node) {
    jinja_value value = jinja_evaluate(r, node->a), space = jinja_evaluate(r, node->b);
    if (space.kind != JINJA_NAMESPACE) {
        runtime_refuse(r, "set a field of", space);
        return;
    }
    jinja_value key = jinja_word(node->name), *field = jinja_dict_find(space.items[0], key);
    if (field && runtime_spend(r, space.items[0].count / 8))
        *field = value;
    else
        space.items[0] = jinja_with_pair(r, space.items[0], key, value);
}

/* Returns what leave_scope needs. */
static size_t enter_scope(jinja_runtime *r) {
    size_t outer = r->scope;
    r->scope = variable_count(r);
    return outer;
}

static void leave_scope(jinja_runtime *r, size_t outer) {
    buffer_resize(&r->variables, 2 * r->scope * sizeof(jinja_value));
    r->scope = outer;
}

static flow run_in_scope(jinja_runtime *r, const jinja_node *body) {
    size_t outer = enter_scope(r);
    flow next = run_body(r, body);
    leave_scope(r, outer);
    return next;
}

jinja_value runtime_capture(jinja_runtime *r, const jinja_node *body) {
    size_t start = r->out->size;
    run_in_scope(r, body);
    return runtime_take_string(r, r->out, start);
}

static jinja_value select_elements(jinja_runtime *r, const jinja_node *loop, jinja_value all) {
    jinja_value chosen = runtime_container(r, JINJA_LIST, all.count);
    chosen.count = 0;
    for (size_t i = 0; i < all.count && !r->failed; i++) {
        size_t outer = enter_scope(r);
        assign_targets(r, loop->list, all.items[i]);
        if (jinja_is_true(jinja_evaluate(r, loop->condition)))
            chosen.items[chosen.count++] = all.items[i];
        leave_scope(r, outer);
    }
    return chosen;
}

static flow run_loop(jinja_runtime *r, const jinja_node *node) {
    jinja_value elements = jinja_elements(r, jinja_evaluate(r, node->a));
    if (node->condition)
        elements = select_elements(r, node, elements);
    jinja_value loop = runtime_container(r, JINJA_LOOP, 2);
    /* As in Jinja, `else` runs unless some pass reached the end of the body. */
    bool completed = false;
    flow next = FLOW_ON;
    for (size_t i = 0; i < elements.count && next != FLOW_BREAK && runtime_spend(r, 1); i++) {
        size_t outer = enter_scope(r);
        loop.items[0] = elements;
        loop.items[1] = jinja_integer((int64_t)i);
        assign(r, "loop", loop);
        assign_targets(r, node->list, elements.items[i]);
        next = run_body(r, node->b);
        completed |= next == FLOW_ON;
        leave_scope(r, outer);
    }
    return completed ? FLOW_ON : run_in_scope(r, node->c);
}

static flow run_statement(jinja_runtime *r, const jinja_node *node) {
    r->line = node->line;
    switch (node->kind) {
    case NODE_PRINT: jinja_print(r, r->out, jinja_evaluate(r, node->a)); return FLOW_ON;
    case NODE_IF: return run_body(r, jinja_is_true(jinja_evaluate(r, node->a)) ? node->b : node->c);
    case NODE_FOR: return run_loop(r, node);
    case NODE_SET: assign_targets(r, node->list, jinja_evaluate(r, node->a)); return FLOW_ON;
    case NODE_SET_FIELD: assign_field(r, node); return FLOW_ON;
    case NODE_SCOPE: return run_in_scope(r, node->b);
    case NODE_BREAK: return FLOW_BREAK;
    default: return FLOW_CONTINUE;
    }
}

static flow run_body(jinja_runtime *r, const jinja_node *node) {
    flow next = FLOW_ON;
    for (runtime_descend(r); node && next == FLOW_ON && !r->failed; node = node->next)
        next = run_statement(r, node);
    r->depth--;
    return next;
}

drover_status jinja_render(const jinja_template *template, jinja_value variables, const struct tm *today,
                           buffer *out, drover_error *err) {
    jinja_runtime r = {.out = out, .globals = variables, .today = today, .err = err};
    run_body(&r, template->body);
    bool starved = r.memory.failed || r.scratch.failed || r.variables.failed || out->failed;
    arena_free(&r.memory);
    buffer_free(&r.scratch);
    buffer_free(&r.variables);
    return starved ? error_memory(err) : r.failed ? DROVER_ERROR_INPUT : DROVER_OK;
}
