/* One rendering of a template. It owns the values that it makes. It keeps its first error, and from then on
 * every step does nothing and gives an undefined value, so callers check only before they loop or allocate.
 */
#ifndef DROVER_ENGINE_TEXT_JINJA_RUNTIME_H
#define DROVER_ENGINE_TEXT_JINJA_RUNTIME_H

#include <time.h>

#include "engine/text/jinja/syntax/syntax.h"

enum { JINJA_MAX_STEPS = 20 << 20, JINJA_MAX_BYTES = 256 << 20, JINJA_MAX_DEPTH = 400 };

typedef struct {
    arena memory;
    buffer *out;
    buffer scratch;   /* For a string that is being built; no evaluation happens meanwhile. */
    buffer variables; /* Pairs of values, as in a dict: the innermost scope is last. */
    size_t scope;     /* The first pair of that scope. */
    jinja_value globals;
    const struct tm *today;
    size_t steps;
    int depth, line;
    bool failed;
    drover_error *err;
} jinja_runtime;

typedef struct {
    const char *name;    /* Of the function, method, filter or test. */
    jinja_value subject; /* What a method, filter or test is applied to. */
    size_t count;
    const jinja_node *nodes; /* For their keywords. */
    jinja_value *values;
} jinja_call;

/* ---- runtime.c ---- */

jinja_value runtime_fail(jinja_runtime *r, const char *format, ...) PRINTF_LIKE(2, 3);
/* Fails with "cannot ACTION a list", or says that the value is undefined. */
jinja_value runtime_refuse(jinja_runtime *r, const char *action, jinja_value v);
/* Counts work. These return whether the rendering may go on. */
bool runtime_spend(jinja_runtime *r, size_t steps);
bool runtime_append(jinja_runtime *r, buffer *out, const char *text, size_t length);
/* Also counts a level of depth, which the caller takes off again. */
bool runtime_descend(jinja_runtime *r);

/* A list or a dict with room for `count` items or pairs. After a failure it has none. */
jinja_value runtime_container(jinja_runtime *r, jinja_kind kind, size_t count);
/* Moves what `text` holds from `start` on into a string. */
jinja_value runtime_take_string(jinja_runtime *r, buffer *text, size_t start);
/* Gives the arguments, in the order of `names` (such as "value indent"), and undefined for those left out. */
bool runtime_arguments(jinja_runtime *r, const jinja_call *call, const char *names, jinja_value *out);

/* ---- render.c ---- */

jinja_value runtime_lookup(jinja_runtime *r, const char *name);
jinja_value runtime_capture(jinja_runtime *r, const jinja_node *body);

/* ---- evaluate.c ---- */

jinja_value jinja_evaluate(jinja_runtime *r, const jinja_node *node);

/* ---- operators.c ---- */

jinja_value jinja_operate(jinja_runtime *r, const char *name, jinja_value a, jinja_value b);
jinja_value jinja_item(jinja_runtime *r, jinja_value subject, jinja_value key);
jinja_value jinja_slice(jinja_runtime *r, jinja_value subject, const jinja_value bounds[3]);
/* How many of 0, step, 2 * step and so on come before `span`. */
size_t jinja_step_count(int64_t span, int64_t step);
/* What iterating over `v` gives, as a list. */
jinja_value jinja_elements(jinja_runtime *r, jinja_value v);
/* A copy of `dict` in which `key` has `value`. */
jinja_value jinja_with_pair(jinja_runtime *r, jinja_value dict, jinja_value key, jinja_value value);

/* ---- print.c ---- */

void jinja_print(jinja_runtime *r, buffer *out, jinja_value v);
jinja_value jinja_to_string(jinja_runtime *r, jinja_value v);
/* A negative `indent` writes one line. */
jinja_value jinja_to_json(jinja_runtime *r, jinja_value v, int64_t indent);

/* ---- strings.c, builtins.c ---- */

jinja_value jinja_string_method(jinja_runtime *r, const jinja_call *call);
jinja_value jinja_method(jinja_runtime *r, const jinja_call *call);
jinja_value jinja_filter(jinja_runtime *r, const jinja_call *call);
jinja_value jinja_test(jinja_runtime *r, const jinja_call *call);
bool jinja_has_function(const char *name);
jinja_value jinja_function(jinja_runtime *r, const jinja_call *call);

#endif
