/* One rendering of a template. It owns the values that it makes. It keeps its first error, and from then on
 * every step does nothing and gives an undefined value, so callers check only before they loop or allocate.
 */
#ifndef DROVER_ENGINE_TEXT_JINJA_RUNTIME_H
#define DROVER_ENGINE_TEXT_JINJA_RUNTIME_H

#include <time.h>

#include "engine/text/jinja/syntax/syntax.h"

enum { JINJA_MAX_STEPS = 20 << 20, JINJA_MAX_BYTES = 256 << 20, JINJA_MAX_DEPTH = 400 };
/* Comparing or searching this many bytes counts as one step. */
enum { JINJA_BYTES_PER_STEP = 64 };

/* It lives on the C stack, for as long as its block runs. */
typedef struct jinja_scope {
    struct jinja_scope *parent; /* The block round it in the source, whose names it sees. */
    struct jinja_scope *caller; /* The one that was running when it began. */
    size_t number;
    size_t first, count; /* Its pairs among the runtime's variables. */
} jinja_scope;

typedef struct {
    jinja_dialect dialect;
    arena memory;
    buffer *out;
    buffer scratch;   /* For a string that is being built; no evaluation happens meanwhile. */
    buffer variables; /* Pairs of values, as in a dict: the innermost scope is last. */
    jinja_scope *scope;
    size_t scopes_made;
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

typedef struct {
    const char *name;
    jinja_value (*run)(jinja_runtime *r, const jinja_call *call);
} jinja_builtin;

static inline bool call_is(const jinja_call *call, const char *name) {
    return strcmp(call->name, name) == 0;
}

/* ---- runtime.c ---- */

jinja_value runtime_fail(jinja_runtime *r, const char *format, ...) PRINTF_LIKE(2, 3);
/* Fails with "cannot ACTION a list", or says that the value is undefined. */
jinja_value runtime_refuse(jinja_runtime *r, const char *action, jinja_value v);
/* Fails if `v` is undefined where that is an error. Returns whether the rendering may go on. */
bool runtime_use(jinja_runtime *r, jinja_value v);
bool runtime_truth(jinja_runtime *r, jinja_value v);
/* Counts work. These return whether the rendering may go on. */
bool runtime_spend(jinja_runtime *r, size_t steps);
bool runtime_append(jinja_runtime *r, buffer *out, const char *text, size_t length);
bool runtime_put(jinja_runtime *r, buffer *out, const char *text);
/* Also counts a level of depth, which the caller takes off again. */
bool runtime_descend(jinja_runtime *r);

/* A list or a dict with room for `count` items or pairs. After a failure it has none. */
jinja_value runtime_container(jinja_runtime *r, jinja_kind kind, size_t count);
/* A namespace or a generator that holds `content`. */
jinja_value runtime_box(jinja_runtime *r, jinja_kind kind, jinja_value content);
/* The string with a NUL after it; "" after a failure, such as that `v` is no string. */
const char *runtime_c_string(jinja_runtime *r, jinja_value v);
/* `otherwise` if `v` is none or was left out. */
int64_t runtime_integer(jinja_runtime *r, jinja_value v, int64_t otherwise);
/* Moves what `text` holds from `start` on into a string. */
jinja_value runtime_take_string(jinja_runtime *r, buffer *text, size_t start);
/* Gives the arguments, in the order of `names` (such as "value indent"), and undefined for those left out. */
bool runtime_arguments(jinja_runtime *r, const jinja_call *call, const char *names, jinja_value *out);

/* The entry of a table, which ends with {0}, that has the name; NULL if none does. */
const jinja_builtin *runtime_find(const jinja_builtin *builtins, const char *name);

/* ---- render.c ---- */

jinja_value runtime_lookup(jinja_runtime *r, const char *name);
jinja_value runtime_capture(jinja_runtime *r, const jinja_node *body);
/* The call's subject is the macro. */
jinja_value runtime_call_macro(jinja_runtime *r, const jinja_call *call);

/* ---- evaluate.c ---- */

jinja_value jinja_evaluate(jinja_runtime *r, const jinja_node *node);

/* ---- operators.c ---- */

jinja_value jinja_operate(jinja_runtime *r, const char *name, jinja_value a, jinja_value b);
bool jinja_equal(jinja_runtime *r, jinja_value a, jinja_value b);
/* Below, at or above 0. */
int jinja_order(jinja_runtime *r, jinja_value a, jinja_value b);

/* ---- items.c ---- */

/* NULL if the dict lacks it. */
jinja_value *jinja_find_key(jinja_runtime *r, jinja_value dict, jinja_value key);
/* a[b] looks for an item and then for a method; a.b the other way round. */
jinja_value jinja_item(jinja_runtime *r, jinja_value subject, jinja_value key);
jinja_value jinja_attribute(jinja_runtime *r, jinja_value subject, jinja_value name);
jinja_value jinja_slice(jinja_runtime *r, jinja_value subject, const jinja_value bounds[3]);
/* How many of 0, step, 2 * step and so on come before `span`. */
size_t jinja_step_count(int64_t span, int64_t step);
/* What iterating over `v` gives, as a list. It uses a generator up. */
jinja_value jinja_elements(jinja_runtime *r, jinja_value v);
/* A copy of `dict` in which `key` has `value`. */
jinja_value jinja_with_pair(jinja_runtime *r, jinja_value dict, jinja_value key, jinja_value value);

/* ---- print.c ---- */

void jinja_print(jinja_runtime *r, buffer *out, jinja_value v);
void jinja_print_repr(jinja_runtime *r, buffer *out, jinja_value v);
/* Escaped for HTML, unless it is markup. */
void jinja_print_escaped(jinja_runtime *r, buffer *out, jinja_value string);
jinja_value jinja_to_string(jinja_runtime *r, jinja_value v);

/* ---- json.c ---- */

jinja_value jinja_tojson(jinja_runtime *r, const jinja_call *call);

/* ---- builtins/ ---- */

extern const jinja_builtin JINJA_STRING_METHODS[], JINJA_SEQUENCE_FILTERS[];

jinja_value jinja_method(jinja_runtime *r, const jinja_call *call);
jinja_value jinja_filter(jinja_runtime *r, const jinja_call *call);
jinja_value jinja_test(jinja_runtime *r, const jinja_call *call);
bool jinja_has_function(const char *name, jinja_dialect dialect);
jinja_value jinja_function(jinja_runtime *r, const jinja_call *call);

/* The pairs of a dict, as tuples. */
jinja_value jinja_dict_items(jinja_runtime *r, jinja_value dict);
/* Sorts a copy by the keys, of which there is one for each item. Equal ones keep their order. */
jinja_value jinja_sorted(jinja_runtime *r, jinja_value list, jinja_value keys, bool reverse);
/* `how` is "upper", "lower", "capitalize" or "title". */
jinja_value jinja_change_case(jinja_runtime *r, jinja_value string, const char *how);
/* Python's `format % arguments`, and format.format(...). */
jinja_value jinja_format_percent(jinja_runtime *r, jinja_value format, jinja_value arguments);
jinja_value jinja_format_braces(jinja_runtime *r, const jinja_call *call);

#endif
