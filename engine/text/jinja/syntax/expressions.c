/* From the tightest binding to the loosest: atoms, . [] (), a sign, | and is, **, * / // %, ~, + -,
 * comparisons, not, and, or, and last `if`. */
#include "engine/text/jinja/syntax/syntax.h"

static jinja_node *literal(jinja_parser *p, jinja_value value) {
    return parser_node(p, (jinja_node){.kind = NODE_LITERAL, .value = value});
}

static jinja_node *pair(jinja_parser *p, jinja_node_kind kind, const char *name, jinja_node *a,
                        jinja_node *b) {
    return parser_node(p, (jinja_node){.kind = kind, .name = name, .a = a, .b = b});
}

typedef enum { ITEMS_PLAIN, ITEMS_ARGUMENTS, ITEMS_PAIRS } item_style;

/* Parses what is between brackets, and the closing one. */
static jinja_node *parse_items(jinja_parser *p, const char *close, item_style style) {
    jinja_node *first = NULL, **next = &first;
    for (int count = 1; !p->failed && !parser_at(p, close); count++) {
        const char *keyword = NULL;
        if (style == ITEMS_ARGUMENTS && p->token->kind == TOKEN_NAME &&
            strcmp(p->token[1].spelling, "=") == 0) {
            keyword = p->token->spelling;
            p->token += 2;
        } else if (style == ITEMS_ARGUMENTS && (parser_at(p, "*") || parser_at(p, "**"))) {
            keyword = p->token++->spelling;
        }
        if (style == ITEMS_ARGUMENTS && count > JINJA_MAX_ARGUMENTS)
            parser_fail(p, "a call has more than %d arguments", JINJA_MAX_ARGUMENTS);
        *next = parse_expression(p);
        (*next)->keyword = keyword;
        next = &(*next)->next;
        if (style == ITEMS_PAIRS) {
            parser_expect(p, ":");
            *next = parse_expression(p);
            next = &(*next)->next;
        }
        if (!parser_accept(p, ","))
            break;
    }
    parser_expect(p, close);
    return first;
}

static jinja_node *tuple(jinja_parser *p, jinja_node *items) {
    return parser_node(p, (jinja_node){.kind = NODE_LIST, .list = items, .value.flavor = JINJA_TUPLE});
}

jinja_node *parse_tuple(jinja_parser *p, jinja_node *(*item)(jinja_parser *p)) {
    jinja_node *first = item(p);
    if (!parser_at(p, ","))
        return first;
    for (jinja_node *last = first;
         parser_accept(p, ",") && !parser_at(p, ")") && !parser_at(p, "%}") && !parser_at(p, "}}");)
        last = last->next = item(p);
    return tuple(p, first);
}

static jinja_node *parse_parenthesis(jinja_parser *p) {
    jinja_node *node = parser_at(p, ")") ? tuple(p, NULL) : parse_tuple(p, parse_expression);
    parser_expect(p, ")");
    return node;
}

static jinja_node *parse_atom(jinja_parser *p) {
    if (p->token->kind == TOKEN_LITERAL) {
        jinja_node *node = literal(p, p->token++->value);
        /* Strings side by side are one string. */
        while (p->token->kind == TOKEN_LITERAL && p->token->value.kind == JINJA_STRING &&
               p->token[-1].value.kind == JINJA_STRING)
            node = pair(p, NODE_OPERATOR, "~", node, literal(p, p->token++->value));
        return node;
    }
    if (parser_accept(p, "true") || parser_accept(p, "True"))
        return literal(p, jinja_boolean(true));
    if (parser_accept(p, "false") || parser_accept(p, "False"))
        return literal(p, jinja_boolean(false));
    if (parser_accept(p, "none") || parser_accept(p, "None"))
        return literal(p, (jinja_value){.kind = JINJA_NONE});
    if (parser_accept(p, "("))
        return parse_parenthesis(p);
    if (parser_accept(p, "["))
        return parser_node(p, (jinja_node){.kind = NODE_LIST, .list = parse_items(p, "]", ITEMS_PLAIN)});
    if (parser_accept(p, "{"))
        return parser_node(p, (jinja_node){.kind = NODE_DICT, .list = parse_items(p, "}", ITEMS_PAIRS)});
    return parser_node(p, (jinja_node){.kind = NODE_VARIABLE, .name = parser_name(p)});
}

static jinja_node *parse_bound(jinja_parser *p) {
    return parser_at(p, ":") || parser_at(p, "]") ? literal(p, (jinja_value){.kind = JINJA_NONE})
                                                  : parse_expression(p);
}

static jinja_node *parse_subscript(jinja_parser *p, jinja_node *subject) {
    if (parser_at(p, "]"))
        parser_fail(p, "a subscript is empty");
    jinja_node *start = parse_bound(p);
    if (parser_accept(p, "]"))
        return pair(p, NODE_ITEM, NULL, subject, start);
    parser_expect(p, ":");
    jinja_node *stop = start->next = parse_bound(p);
    if (!parser_at(p, "]"))
        parser_expect(p, ":");
    stop->next = parse_bound(p);
    parser_expect(p, "]");
    return parser_node(p, (jinja_node){.kind = NODE_SLICE, .a = subject, .list = start});
}

/* `subject` followed by a name and, if there are any, arguments in brackets. */
static jinja_node *parse_application(jinja_parser *p, jinja_node_kind kind, jinja_node *subject) {
    jinja_node *node = pair(p, kind, parser_name(p), subject, NULL);
    if (parser_accept(p, "("))
        node->list = parse_items(p, ")", ITEMS_ARGUMENTS);
    return node;
}

static jinja_node *parse_member(jinja_parser *p, jinja_node *subject) {
    if (p->token->kind == TOKEN_LITERAL && p->token->value.kind == JINJA_INTEGER)
        return pair(p, NODE_ITEM, NULL, subject, literal(p, p->token++->value));
    const char *name = parser_name(p);
    return parser_node(
        p, (jinja_node){.kind = NODE_ATTRIBUTE, .name = name, .value = jinja_word(name), .a = subject});
}

static jinja_node *parse_postfix(jinja_parser *p) {
    jinja_node *node = parse_atom(p);
    for (;;)
        if (parser_accept(p, "."))
            node = parse_member(p, node);
        else if (parser_accept(p, "["))
            node = parse_subscript(p, node);
        else if (parser_accept(p, "("))
            node = parser_node(
                p, (jinja_node){.kind = NODE_CALL, .a = node, .list = parse_items(p, ")", ITEMS_ARGUMENTS)});
        else
            return node;
}

static jinja_node *parse_signed(jinja_parser *p) {
    const char *sign = p->token->spelling;
    if (!parser_accept(p, "-") && !parser_accept(p, "+"))
        return parse_postfix(p);
    jinja_node *operand = parser_descend(p) ? parse_signed(p) : &p->placeholder;
    p->nesting--;
    return pair(p, NODE_OPERATOR, sign, literal(p, jinja_integer(0)), operand);
}

static jinja_node *parse_test(jinja_parser *p, jinja_node *subject) {
    bool negated = parser_accept(p, "not");
    jinja_node *test = parse_application(p, NODE_TEST, subject);
    /* One argument needs no brackets: `role is equalto "user"`. */
    bool bare = p->token[-1].kind == TOKEN_NAME &&
                (p->token->kind == TOKEN_LITERAL || parser_at(p, "[") || parser_at(p, "{") ||
                 (p->token->kind == TOKEN_NAME && !parser_at(p, "else") && !parser_at(p, "or") &&
                  !parser_at(p, "and")));
    if (bare)
        test->list = parse_postfix(p);
    return negated ? pair(p, NODE_NOT, NULL, test, NULL) : test;
}

jinja_node *parse_filters(jinja_parser *p, jinja_node *subject) {
    do {
        /* Some chat templates name a server's own filters, in branches that are seldom taken. */
        if (p->dialect == JINJA_FOR_TASKS && !jinja_has_filter(p->token->spelling, p->dialect))
            parser_fail(p, "the filter %s is not supported", p->token->spelling);
        subject = parse_application(p, NODE_FILTER, subject);
    } while (parser_accept(p, "|"));
    return subject;
}

static jinja_node *parse_filtered(jinja_parser *p) {
    jinja_node *node = parse_signed(p);
    for (;;)
        if (parser_accept(p, "|"))
            node = parse_filters(p, node);
        else if (parser_accept(p, "is"))
            node = parse_test(p, node);
        else
            return node;
}

/* The operator of the list, which ends with NULL, that comes next; NULL if none does. */
static const char *accept_any(jinja_parser *p, const char *const *operators) {
    while (*operators && !parser_accept(p, *operators))
        operators++;
    return *operators;
}

static jinja_node *parse_arithmetic(jinja_parser *p, size_t level) {
    static const char *const LEVELS[][6] = {{"+", "-"}, {"~"}, {"*", "//", "%", "/"}, {"**"}};
    if (level == ARRAY_COUNT(LEVELS))
        return parse_filtered(p);
    jinja_node *node = parse_arithmetic(p, level + 1);
    for (const char *name; (name = accept_any(p, LEVELS[level]));)
        node = pair(p, NODE_OPERATOR, name, node, parse_arithmetic(p, level + 1));
    return node;
}

static jinja_node *parse_comparison(jinja_parser *p) {
    static const char *const COMPARISONS[] = {"==", "!=", "<=", ">=", "<", ">", "in", NULL};
    jinja_node *left = parse_arithmetic(p, 0), *chain = NULL;
    for (;;) {
        bool negated = parser_at(p, "not") && strcmp(p->token[1].spelling, "in") == 0;
        p->token += negated;
        const char *name = accept_any(p, COMPARISONS);
        if (!name)
            return chain ? chain : left;
        /* a < b < c is a < b and b < c. */
        jinja_node *right = parse_arithmetic(p, 0), *link = pair(p, NODE_OPERATOR, name, left, right);
        link = negated ? pair(p, NODE_NOT, NULL, link, NULL) : link;
        chain = chain ? pair(p, NODE_AND, NULL, chain, link) : link;
        left = right;
    }
}

static jinja_node *parse_negation(jinja_parser *p) {
    if (!parser_accept(p, "not"))
        return parse_comparison(p);
    jinja_node *operand = parser_descend(p) ? parse_negation(p) : &p->placeholder;
    p->nesting--;
    return pair(p, NODE_NOT, NULL, operand, NULL);
}

static jinja_node *parse_conjunction(jinja_parser *p) {
    jinja_node *node = parse_negation(p);
    while (parser_accept(p, "and"))
        node = pair(p, NODE_AND, NULL, node, parse_negation(p));
    return node;
}

jinja_node *parse_disjunction(jinja_parser *p) {
    jinja_node *node = parse_conjunction(p);
    while (parser_accept(p, "or"))
        node = pair(p, NODE_OR, NULL, node, parse_conjunction(p));
    return node;
}

jinja_node *parse_expression(jinja_parser *p) {
    jinja_node *node = parser_descend(p) ? parse_disjunction(p) : &p->placeholder;
    while (parser_accept(p, "if")) {
        node = pair(p, NODE_CHOICE, NULL, parse_disjunction(p), node);
        node->c = parser_accept(p, "else") ? parse_expression(p) : literal(p, JINJA_NOTHING);
    }
    p->nesting--;
    return node;
}
