/* Runs statements. Each pass of a loop has a scope of its own; an `if` has none. */
#include "engine/text/jinja/jinja.h"
#include "engine/text/jinja/runtime.h"

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } flow;

static flow run_body(jinja_runtime *r, const jinja_node *node);

static jinja_value *find_variable(jinja_runtime *r, const jinja_scope *scope, jinja_value name) {
    if (scope->count == 0 || !runtime_spend(r, scope->count / 8))
        return NULL;
    jinja_value *pairs = BUFFER_ITEMS(&r->variables, jinja_value) + 2 * scope->first;
    return jinja_dict_find((jinja_value){JINJA_DICT, scope->count, .items = pairs}, name);
}

jinja_value runtime_lookup(jinja_runtime *r, const char *name) {
    jinja_value key = jinja_word(name);
    const jinja_value *found = NULL;
    for (const jinja_scope *scope = r->scope; scope && !found; scope = scope->parent)
        found = find_variable(r, scope, key);
    if (found || (found = jinja_dict_find(r->globals, key)))
        return *found;
    key.kind = jinja_has_function(name, r->dialect) ? JINJA_FUNCTION : JINJA_UNDEFINED;
    return key;
}

static void assign(jinja_runtime *r, const char *name, jinja_value value) {
    jinja_value pair[2] = {jinja_word(name), value}, *found = find_variable(r, r->scope, pair[0]);
    if (found)
        *found = value;
    else if (runtime_append(r, &r->variables, (const char *)pair, sizeof pair))
        r->scope->count++;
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

static void enter_scope(jinja_runtime *r, jinja_scope *scope, jinja_scope *parent) {
    *scope =
        (jinja_scope){parent, r->scope, ++r->scopes_made, BUFFER_COUNT(&r->variables, jinja_value) / 2, 0};
    r->scope = scope;
}

static void leave_scope(jinja_runtime *r) {
    buffer_resize(&r->variables, 2 * r->scope->first * sizeof(jinja_value));
    r->scope = r->scope->caller;
}

static flow run_in_scope(jinja_runtime *r, const jinja_node *assignments, const jinja_node *body) {
    jinja_scope scope;
    enter_scope(r, &scope, r->scope);
    for (const jinja_node *node = assignments; node; node = node->next) {
        /* The values do not see each other. */
        jinja_scope outside;
        enter_scope(r, &outside, scope.parent);
        jinja_value value =
            node->a ? jinja_evaluate(r, node->a) : runtime_fail(r, "%s has no value", node->name);
        leave_scope(r);
        assign(r, node->name, value);
    }
    flow next = run_body(r, body);
    leave_scope(r);
    return next;
}

jinja_value runtime_capture(jinja_runtime *r, const jinja_node *body) {
    size_t start = r->out->size;
    run_in_scope(r, NULL, body);
    return runtime_take_string(r, r->out, start);
}

static void bind_arguments(jinja_runtime *r, const jinja_node *macro, const jinja_call *call) {
    size_t used = 0, position = 0, i = 0;
    for (const jinja_node *node = call->nodes; node; node = node->next, i++) {
        if (node->kind == NODE_MACRO) {
            assign(r, "caller", call->values[i]);
            used++;
        }
    }
    for (const jinja_node *parameter = macro->list; parameter && runtime_spend(r, 1 + call->count);
         parameter = parameter->next, position++) {
        const jinja_node *node = call->nodes;
        for (i = 0; node && (node->keyword ? strcmp(node->keyword, parameter->name) != 0 : i != position);
             i++)
            node = node->next;
        used += node != NULL;
        assign(r, parameter->name,
               node ? call->values[i]
               : parameter->a
                   ? jinja_evaluate(r, parameter->a)
                   : (jinja_value){JINJA_UNDEFINED, strlen(parameter->name), .text = parameter->name});
    }
    if (used != call->count)
        runtime_fail(r, "the macro %s is given an argument that it does not take", macro->name);
}

jinja_value runtime_call_macro(jinja_runtime *r, const jinja_call *call) {
    const jinja_node *macro = call->subject.macro;
    jinja_scope *home = r->scope, scope;
    while (home && home->number != call->subject.count)
        home = home->caller;
    if (!home)
        return runtime_fail(r, "calling the macro %s after its block has ended is not supported",
                            macro->name);
    enter_scope(r, &scope, home);
    bind_arguments(r, macro, call);
    jinja_value text = runtime_capture(r, macro->b);
    leave_scope(r);
    return text;
}

static jinja_value select_elements(jinja_runtime *r, const jinja_node *loop, jinja_value all) {
    jinja_value chosen = runtime_container(r, JINJA_LIST, all.count);
    chosen.count = 0;
    for (size_t i = 0; i < all.count && !r->failed; i++) {
        jinja_scope scope;
        enter_scope(r, &scope, r->scope);
        assign_targets(r, loop->list, all.items[i]);
        if (runtime_truth(r, jinja_evaluate(r, loop->condition)))
            chosen.items[chosen.count++] = all.items[i];
        leave_scope(r);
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
        jinja_scope scope;
        enter_scope(r, &scope, r->scope);
        loop.items[0] = elements;
        loop.items[1] = jinja_integer((int64_t)i);
        assign(r, "loop", loop);
        assign_targets(r, node->list, elements.items[i]);
        next = run_body(r, node->b);
        completed |= next == FLOW_ON;
        leave_scope(r);
    }
    return completed ? FLOW_ON : run_in_scope(r, NULL, node->c);
}

static flow run_statement(jinja_runtime *r, const jinja_node *node) {
    r->line = node->line;
    switch (node->kind) {
    case NODE_PRINT: jinja_print(r, r->out, jinja_evaluate(r, node->a)); return FLOW_ON;
    case NODE_IF: return run_body(r, runtime_truth(r, jinja_evaluate(r, node->a)) ? node->b : node->c);
    case NODE_FOR: return run_loop(r, node);
    case NODE_SET: assign_targets(r, node->list, jinja_evaluate(r, node->a)); return FLOW_ON;
    case NODE_SET_FIELD: assign_field(r, node); return FLOW_ON;
    case NODE_SCOPE: return run_in_scope(r, node->list, node->b);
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
    jinja_runtime r = {
        .dialect = template->dialect, .out = out, .globals = variables, .today = today, .err = err};
    run_in_scope(&r, NULL, template->body);
    bool starved = r.memory.failed || r.scratch.failed || r.variables.failed || out->failed;
    arena_free(&r.memory);
    buffer_free(&r.scratch);
    buffer_free(&r.variables);
    return starved ? error_memory(err) : r.failed ? DROVER_ERROR_INPUT : DROVER_OK;
}
