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
    for (size_t i = 0; i < parts.count && !r->failed; i += 2)
        dict = jinja_with_pair(r, dict, parts.items[i], parts.items[i + 1]);
    return dict;
}

static size_t spread_count(const jinja_node *node, jinja_value value) {
    return node->keyword && node->keyword[0] == '*' ? value.count : 1;
}

/* Turns *list and **dict into the arguments that they stand for. */
static void spread_arguments(jinja_runtime *r, jinja_call *call) {
    size_t count = 0, i = 0;
    bool spreads = false;
    for (const jinja_node *node = call->nodes; node; node = node->next, i++) {
        bool starred = node->keyword && node->keyword[0] == '*';
        if (starred && call->values[i].kind != (node->keyword[1] ? JINJA_DICT : JINJA_LIST))
            runtime_refuse(r, "take arguments from", call->values[i]);
        spreads |= starred;
        count += spread_count(node, call->values[i]);
    }
    if (!spreads)
        return;
    if (count > JINJA_MAX_ARGUMENTS)
        runtime_fail(r, "a call has more than %d arguments", JINJA_MAX_ARGUMENTS);
    jinja_value values = runtime_container(r, JINJA_LIST, count);
    jinja_node *nodes = r->failed ? NULL : ARENA_NEW(&r->memory, jinja_node, count);
    r->failed |= !nodes;
    const jinja_value *given = call->values;
    i = 0;
    for (const jinja_node *node = call->nodes; node && nodes; node = node->next, given++) {
        for (size_t part = 0; part < spread_count(node, *given); part++, i++) {
            nodes[i] = *node;
            nodes[i].next = i + 1 < count ? &nodes[i + 1] : NULL;
            values.items[i] = *given;
            if (!node->keyword || node->keyword[0] != '*')
                continue;
            nodes[i].keyword = given->kind == JINJA_DICT ? runtime_c_string(r, given->items[2 * part]) : NULL;
            values.items[i] = given->items[given->kind == JINJA_DICT ? 2 * part + 1 : part];
        }
    }
    *call = (jinja_call){call->name, call->subject, count, count ? nodes : NULL, values.items};
}

static jinja_value evaluate_call(jinja_runtime *r, const jinja_node *node) {
    jinja_value subject = jinja_evaluate(r, node->a), arguments = evaluate_list(r, node->list);
    if (r->failed)
        return JINJA_NOTHING;
    r->line = node->line;
    jinja_call call = {node->name, subject, arguments.count, node->list, arguments.items};
    spread_arguments(r, &call);
    if (r->failed)
        return JINJA_NOTHING;
    if (node->kind != NODE_CALL)
        return (node->kind == NODE_FILTER ? jinja_filter : jinja_test)(r, &call);
    switch (subject.kind) {
    case JINJA_MACRO: return runtime_call_macro(r, &call);
    case JINJA_FUNCTION: call.name = subject.text; return jinja_function(r, &call);
    case JINJA_METHOD:
        call.subject = subject.items[0];
        call.name = runtime_c_string(r, subject.items[1]);
        return jinja_method(r, &call);
    default:
        if (subject.kind != JINJA_UNDEFINED || !node->a->name)
            return runtime_refuse(r, "call", subject);
        return runtime_fail(r, "the %s %s is not supported",
                            node->a->kind == NODE_ATTRIBUTE ? "method" : "function", node->a->name);
    }
}

static jinja_value evaluate_with_operand(jinja_runtime *r, const jinja_node *node) {
    jinja_value a = jinja_evaluate(r, node->a);
    switch (node->kind) {
    case NODE_NOT: return jinja_boolean(!runtime_truth(r, a));
    case NODE_AND: return runtime_truth(r, a) ? jinja_evaluate(r, node->b) : a;
    case NODE_OR: return runtime_truth(r, a) ? a : jinja_evaluate(r, node->b);
    case NODE_CHOICE: return jinja_evaluate(r, runtime_truth(r, a) ? node->b : node->c);
    case NODE_ITEM: return jinja_item(r, a, jinja_evaluate(r, node->b));
    case NODE_ATTRIBUTE: return jinja_attribute(r, a, node->value);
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
    case NODE_LIST: return jinja_flavored(evaluate_list(r, node->list), node->value.flavor);
    case NODE_DICT: return evaluate_dict(r, node->list);
    case NODE_CAPTURE: return runtime_capture(r, node->b);
    case NODE_MACRO: return (jinja_value){JINJA_MACRO, r->scope->number, .macro = node};
    case NODE_CALL:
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
