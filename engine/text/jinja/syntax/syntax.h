/* A template's tokens and its tree, which live in the template's arena. The parser keeps its first error, and
 * from then on sees only the end of the input and makes only placeholder nodes, so no step needs a check.
 */
#ifndef DROVER_ENGINE_TEXT_JINJA_SYNTAX_SYNTAX_H
#define DROVER_ENGINE_TEXT_JINJA_SYNTAX_SYNTAX_H

#include "engine/text/jinja/value.h"

enum { JINJA_MAX_SOURCE_BYTES = 1 << 20, JINJA_MAX_NESTING = 100, JINJA_MAX_ARGUMENTS = 64 };

typedef enum {
    TOKEN_END,
    TOKEN_TEXT,    /* Between tags. */
    TOKEN_LITERAL, /* A string or a number. */
    TOKEN_NAME,
    TOKEN_SYMBOL, /* Operators, and "{{", "}}", "{%" and "%}". */
} jinja_token_kind;

typedef struct {
    jinja_token_kind kind;
    int line;
    const char *spelling; /* Of a name or a symbol; else "". */
    jinja_value value;    /* Of text or a literal. */
} jinja_token;

/* Appends jinja_tokens, the last of which is TOKEN_END. */
drover_status jinja_lex(const char *source, size_t length, jinja_dialect dialect, arena *memory,
                        buffer *tokens, drover_error *err);

/* The comments give the use of `a`, `b`, `c` and `list`. */
typedef enum {
    NODE_LITERAL,
    NODE_VARIABLE,
    NODE_LIST,      /* list: items; `value` has the flavor */
    NODE_DICT,      /* list: keys and values in turn */
    NODE_ITEM,      /* a[b] */
    NODE_ATTRIBUTE, /* a.name, with the name in `value` too */
    NODE_SLICE,     /* a[list], of three, with none for those left out */
    NODE_CALL,      /* a(list) */
    NODE_FILTER,    /* a | name(list) */
    NODE_TEST,      /* a is name(list) */
    NODE_NOT,       /* not a */
    NODE_AND,       /* a and b */
    NODE_OR,        /* a or b */
    NODE_OPERATOR,  /* a name b */
    NODE_CHOICE,    /* b if a else c */
    NODE_CAPTURE,   /* The text of the statements b. */
    NODE_MACRO,     /* name(list): b. Each of the list has a name, and in `a` any default. */
    NODE_PRINT,     /* {{ a }} */
    NODE_IF,        /* if a: b, else c */
    NODE_FOR,       /* for list in a if `condition`: b, else c */
    NODE_SET,       /* set list = a */
    NODE_SET_FIELD, /* set b.name = a */
    NODE_SCOPE,     /* The statements b, after the assignments `list`. */
    NODE_BREAK,
    NODE_CONTINUE,
} jinja_node_kind;

typedef struct jinja_node {
    jinja_node_kind kind;
    int line;
    const char *name;
    const char *keyword; /* Of an argument that is passed by name; or "*" or "**". */
    jinja_value value;
    struct jinja_node *a, *b, *c, *list, *condition;
    struct jinja_node *next; /* In a list, or among statements. */
} jinja_node;

struct drover_template {
    jinja_dialect dialect;
    buffer tokens;
    arena memory;
    const jinja_node *body;
};

typedef struct {
    const jinja_token *token, *end;
    arena *memory;
    jinja_node placeholder;
    jinja_dialect dialect;
    int nesting, loops;
    bool failed;
    drover_error *err;
} jinja_parser;

bool jinja_has_filter(const char *name, jinja_dialect dialect);

void parser_fail(jinja_parser *p, const char *format, ...) PRINTF_LIKE(2, 3);
jinja_node *parser_node(jinja_parser *p, jinja_node node);
/* Counts a level of nesting, which the caller takes off again. False past the limit. */
bool parser_descend(jinja_parser *p);

/* Each takes the spelling of a name or of a symbol. */
bool parser_at(const jinja_parser *p, const char *spelling);
bool parser_accept(jinja_parser *p, const char *spelling);
void parser_expect(jinja_parser *p, const char *spelling);
const char *parser_name(jinja_parser *p);

jinja_node *parse_expression(jinja_parser *p);
/* One `item`, or a tuple of several without brackets. */
jinja_node *parse_tuple(jinja_parser *p, jinja_node *(*item)(jinja_parser *p));
/* A filter's name and arguments, and any further filters. */
jinja_node *parse_filters(jinja_parser *p, jinja_node *subject);
/* The same without a trailing `if`, which after `for ... in` means something else. */
jinja_node *parse_disjunction(jinja_parser *p);

#endif
