#include "engine/text/jinja/runtime.h"

static jinja_value evaluate_list(jinja_runtime *r, const jinja_node *first) {
    size_t count = 0, i = 0;
    for (const jinja_node *node = first; node; node = node->next)
        count++;
    jinja_value list = runtime_container(r, JINJA_LIST, count);
    for (const jinja_node *node = first; node && i < list.count; node = node->next)
        list.items[i++] = jinja_evaluate(r, node);
    return list;
}

static jinja_value evaluate_dict(jinja_runtime *r, const jinja_node *first) {
    jinja_value parts = evaluate_list(r, first), dict = {.kind = JINJA_DICT};
    for (size_t i = 0; i < parts.count && !r->failed; i += 2) {
        if (parts.items[i].kind != JINJA_STRING)
            return runtime_refuse(r, "make a key of", parts.items[i]);
        dict = jinja_with_pair(r, dict, parts.items[i], parts.items[i + 1]);
    }
    return dict;
}

static jinja_value evaluate_call(jinja_runtime *r, const jinja_node *node) {
    jinja_value subject =
        node->kind == NODE_CALL ? runtime_lookup(r, node->name) : jinja_evaluate(r, node->a);
    jinja_value arguments = evaluate_list(r, node->list);
    if (r->failed)
        return JINJA_NOTHING;
    r->line = node->line;
    jinja_call call = {node->name, subject, arguments.count, node->list, arguments.items};
    if (node->kind != NODE_CALL)
        return (node->kind == NODE_METHOD   ? jinja_method
                : node->kind == NODE_FILTER ? jinja_filter
                                            : jinja_test)(r, &call);
    if (subject.kind != JINJA_FUNCTION)
        return runtime_fail(r, "the function %s is not supported", node->name);
    call.name = subject.text;
    return jinja_function(r, &call);
}

static jinja_value evaluate_with_operand(jinja_runtime *r, const jinja_node *node) {
    jinja_value a = jinja_evaluate(r, node->a);
    switch (node->kind) {
    case NODE_NOT: return jinja_boolean(!jinja_is_true(a));
    case NODE_AND: return jinja_is_true(a) ? jinja_evaluate(r, node->b) : a;
    case NODE_OR: return jinja_is_true(a) ? a : jinja_evaluate(r, node->b);
    case NODE_CHOICE: return jinja_evaluate(r, jinja_is_true(a) ? node->b : node->c);
    case NODE_ITEM: return jinja_item(r, a, jinja_evaluate(r, node->b));
    case NODE_SLICE: {
        jinja_value bounds = evaluate_list(r, node->list);
        return r->failed ? JINJA_NOTHING : jinja_slice(r, a, bounds.items);
    }
    default: return jinja_operate(r, node->name, a, jinja_evaluate(r, node->b));
    }
}

static jinja_value evaluate_node(jinja_runtime *r, const jinja_node *node) {
    switch (node->kind) {
    case NODE_LITERAL: return node->value;
    case NODE_VARIABLE: return runtime_lookup(r, node->name);
    case NODE_LIST: return evaluate_list(r, node->list);
    case NODE_DICT: return evaluate_dict(r, node->list);
    case NODE_CAPTURE: return runtime_capture(r, node->b);
    case NODE_CALL:
    case NODE_METHOD:
    case NODE_FILTER:
    case NODE_TEST: return evaluate_call(r, node);
    default: return evaluate_with_operand(r, node);
    }
}

jinja_value jinja_evaluate(jinja_runtime *r, const jinja_node *node) {
    jinja_value value = runtime_descend(r) ? evaluate_node(r, node) : JINJA_NOTHING;
    r->depth--;
    return r->failed ? JINJA_NOTHING : value;
}
