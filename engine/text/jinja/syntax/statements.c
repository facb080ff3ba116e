#include <stdio.h>
#include <stdlib.h>

#include "engine/text/jinja/jinja.h"
#include "engine/text/jinja/syntax/syntax.h"

void parser_fail(jinja_parser *p, const char *format, ...) {
    if (p->failed)
        return;
    char message[DROVER_ERROR_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    error_write(p->err, DROVER_ERROR_INPUT, "line %d: %s", p->token->line, message);
    p->failed = true;
    p->token = p->end;
}

jinja_node *parser_node(jinja_parser *p, jinja_node node) {
    node.line = p->token->line;
    jinja_node *copy = p->failed ? NULL : arena_copy(p->memory, &node, sizeof node);
    if (!copy)
        parser_fail(p, "out of memory");
    return copy ? copy : &p->placeholder;
}

bool parser_descend(jinja_parser *p) {
    if (++p->nesting > JINJA_MAX_NESTING)
        parser_fail(p, "it nests more than %d deep", JINJA_MAX_NESTING);
    return !p->failed;
}

bool parser_at(const jinja_parser *p, const char *spelling) {
    return strcmp(p->token->spelling, spelling) == 0;
}

bool parser_accept(jinja_parser *p, const char *spelling) {
    bool found = parser_at(p, spelling);
    p->token += found;
    return found;
}

static const char *describe(const jinja_token *token) {
    return token->spelling[0] ? token->spelling : token->kind == TOKEN_END ? "the end" : "a literal";
}

void parser_expect(jinja_parser *p, const char *spelling) {
    if (!parser_accept(p, spelling))
        parser_fail(p, "expected %s but found %s", spelling, describe(p->token));
}

const char *parser_name(jinja_parser *p) {
    if (p->token->kind == TOKEN_NAME)
        return p->token++->spelling;
    parser_fail(p, "expected a name but found %s", describe(p->token));
    return "";
}

static jinja_node *parse_body(jinja_parser *p);

/* Parses from the end of an opening tag up to the name in the tag that closes or continues it. */
static jinja_node *parse_block(jinja_parser *p) {
    parser_accept(p, ":");
    parser_expect(p, "%}");
    jinja_node *body = parser_descend(p) ? parse_body(p) : NULL;
    p->nesting--;
    if (!parser_accept(p, "{%"))
        parser_fail(p, "a block is not closed");
    return body;
}

static jinja_node *parse_if(jinja_parser *p) {
    jinja_node *first = NULL, **next = &first;
    do {
        jinja_node *node = *next = parser_node(p, (jinja_node){.kind = NODE_IF});
        node->a = parse_disjunction(p);
        node->b = parse_block(p);
        next = &node->c;
    } while (parser_accept(p, "elif"));
    if (parser_accept(p, "else"))
        *next = parse_block(p);
    parser_expect(p, "endif");
    return first;
}

static jinja_node *parse_targets(jinja_parser *p) {
    jinja_node *first = NULL, **next = &first;
    bool bracketed = parser_accept(p, "(");
    do {
        *next = parser_node(p, (jinja_node){.kind = NODE_VARIABLE, .name = parser_name(p)});
        next = &(*next)->next;
    } while (parser_accept(p, ","));
    if (bracketed)
        parser_expect(p, ")");
    return first;
}

static jinja_node *parse_for(jinja_parser *p) {
    jinja_node *node = parser_node(p, (jinja_node){.kind = NODE_FOR});
    node->list = parse_targets(p);
    parser_expect(p, "in");
    node->a = parse_tuple(p, parse_disjunction);
    if (parser_accept(p, "if"))
        node->condition = parse_expression(p);
    p->loops++;
    node->b = parse_block(p);
    p->loops--;
    if (parser_accept(p, "else"))
        node->c = parse_block(p);
    parser_expect(p, "endfor");
    return node;
}

/* A block that `break` and `continue` may not leave. */
static jinja_node *parse_closed_block(jinja_parser *p, jinja_node_kind kind, const char *end) {
    int loops = p->loops;
    p->loops = 0;
    jinja_node *node = parser_node(p, (jinja_node){.kind = kind});
    node->b = parse_block(p);
    parser_expect(p, end);
    p->loops = loops;
    return node;
}

/* The text of a block, through the filters that stand before it if `filtered`. */
static jinja_node *parse_capture(jinja_parser *p, bool filtered, const char *end) {
    jinja_node *capture = parser_node(p, (jinja_node){.kind = NODE_CAPTURE});
    jinja_node *node = filtered ? parse_filters(p, capture) : capture;
    capture->b = parse_closed_block(p, NODE_CAPTURE, end)->b;
    return node;
}

static jinja_node *parse_set(jinja_parser *p) {
    jinja_node *node = parser_node(p, (jinja_node){.kind = NODE_SET});
    node->list = parse_targets(p);
    if (!node->list->next && parser_accept(p, ".")) {
        node->kind = NODE_SET_FIELD;
        node->b = node->list;
        node->name = parser_name(p);
    }
    node->a = parser_accept(p, "=") ? parse_tuple(p, parse_expression)
                                    : parse_capture(p, parser_accept(p, "|"), "endset");
    return node;
}

/* Names, each with an optional value, up to `close`. */
static jinja_node *parse_parameters(jinja_parser *p, const char *close) {
    jinja_node *first = NULL;
    for (jinja_node **next = &first; !p->failed && !parser_at(p, close); next = &(*next)->next) {
        *next = parser_node(p, (jinja_node){.kind = NODE_VARIABLE, .name = parser_name(p)});
        if (parser_accept(p, "="))
            (*next)->a = parse_expression(p);
        if (!parser_accept(p, ","))
            break;
    }
    return first;
}

static jinja_node *parse_signature(jinja_parser *p) {
    parser_expect(p, "(");
    jinja_node *parameters = parse_parameters(p, ")");
    parser_expect(p, ")");
    return parameters;
}

static jinja_node *parse_macro_body(jinja_parser *p, const char *name, jinja_node *parameters,
                                    const char *end) {
    jinja_node *macro = parse_closed_block(p, NODE_MACRO, end);
    macro->name = name;
    macro->list = parameters;
    return macro;
}

static jinja_node *parse_macro(jinja_parser *p) {
    jinja_node *target = parser_node(p, (jinja_node){.kind = NODE_VARIABLE, .name = parser_name(p)});
    jinja_node *macro = parse_macro_body(p, target->name, parse_signature(p), "endmacro");
    return parser_node(p, (jinja_node){.kind = NODE_SET, .list = target, .a = macro});
}

/* The block becomes a macro, which the call passes as `caller`. */
static jinja_node *parse_call(jinja_parser *p) {
    jinja_node *parameters = parser_at(p, "(") ? parse_signature(p) : NULL, *call = parse_expression(p);
    if (call->kind != NODE_CALL)
        parser_fail(p, "expected a call");
    jinja_node *caller = parse_macro_body(p, "caller", parameters, "endcall"), **last = &call->list;
    caller->keyword = "caller";
    while (!p->failed && *last)
        last = &(*last)->next;
    *last = caller;
    return parser_node(p, (jinja_node){.kind = NODE_PRINT, .a = call});
}

static jinja_node *parse_with(jinja_parser *p) {
    jinja_node *assignments = parse_parameters(p, "%}"), *node = parse_closed_block(p, NODE_SCOPE, "endwith");
    node->list = assignments;
    return node;
}

static jinja_node *parse_tag(jinja_parser *p) {
    if (parser_accept(p, "if"))
        return parse_if(p);
    if (parser_accept(p, "for"))
        return parse_for(p);
    if (parser_accept(p, "set"))
        return parse_set(p);
    if (parser_accept(p, "macro"))
        return parse_macro(p);
    if (parser_accept(p, "call"))
        return parse_call(p);
    if (parser_accept(p, "with"))
        return parse_with(p);
    if (parser_accept(p, "filter"))
        return parser_node(p, (jinja_node){.kind = NODE_PRINT, .a = parse_capture(p, true, "endfilter")});
    if (parser_accept(p, "generation"))
        return parse_closed_block(p, NODE_SCOPE, "endgeneration");
    jinja_node_kind kind = parser_at(p, "break") ? NODE_BREAK : NODE_CONTINUE;
    if (kind != NODE_BREAK && !parser_at(p, "continue"))
        parser_fail(p, "the tag %s is not supported", describe(p->token));
    if (p->loops == 0)
        parser_fail(p, "%s is outside a loop", describe(p->token));
    parser_name(p);
    return parser_node(p, (jinja_node){.kind = kind});
}

static bool at_end_of_block(const jinja_parser *p) {
    if (!parser_at(p, "{%"))
        return p->token->kind == TOKEN_END;
    const char *name = p->token[1].spelling;
    return strncmp(name, "end", 3) == 0 || strcmp(name, "else") == 0 || strcmp(name, "elif") == 0;
}

static jinja_node *parse_body(jinja_parser *p) {
    jinja_node *first = NULL;
    for (jinja_node **next = &first; !at_end_of_block(p); next = &(*next)->next) {
        if (parser_accept(p, "{%")) {
            *next = parse_tag(p);
            parser_expect(p, "%}");
            continue;
        }
        jinja_node *print = *next = parser_node(p, (jinja_node){.kind = NODE_PRINT});
        if (p->token->kind == TOKEN_TEXT) {
            print->a = parser_node(p, (jinja_node){.kind = NODE_LITERAL, .value = p->token++->value});
        } else {
            parser_expect(p, "{{");
            print->a = parse_tuple(p, parse_expression);
            parser_expect(p, "}}");
        }
    }
    return first;
}

static drover_status parse(jinja_template *template, const buffer *tokens, drover_error *err) {
    const jinja_token *first = BUFFER_ITEMS(tokens, jinja_token);
    jinja_parser p = {first, first + BUFFER_COUNT(tokens, jinja_token) - 1, &template->memory,
                      .dialect = template->dialect, .err = err};
    template->body = parse_body(&p);
    if (parser_accept(&p, "{%"))
        parser_fail(&p, "%s has no block to belong to", describe(p.token));
    TRY(arena_status(&template->memory, err));
    return p.failed ? DROVER_ERROR_INPUT : DROVER_OK;
}

drover_status jinja_compile(const char *source, size_t length, jinja_dialect dialect, jinja_template **out,
                            drover_error *err) {
    jinja_template *template = *out = calloc(1, sizeof **out);
    if (!template)
        return error_memory(err);
    template->dialect = dialect;
    drover_status status = jinja_lex(source, length, dialect, &template->memory, &template->tokens, err);
    if (status == DROVER_OK)
        status = parse(template, &template->tokens, err);
    if (status != DROVER_OK) {
        jinja_free(template);
        *out = NULL;
    }
    return status;
}

void jinja_free(jinja_template *template) {
    if (!template)
        return;
    arena_free(&template->memory);
    buffer_free(&template->tokens);
    free(template);
}

bool jinja_mentions(const jinja_template *template, const char *word) {
    const jinja_token *token = BUFFER_ITEMS(&template->tokens, jinja_token);
    for (; token->kind != TOKEN_END; token++)
        if (token->kind == TOKEN_NAME ? strcmp(token->spelling, word) == 0
                                      : token->kind == TOKEN_LITERAL && jinja_is_word(token->value, word))
            return true;
    return false;
}
