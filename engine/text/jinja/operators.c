/* Python's operators. */
#include <math.h>

#include "engine/text/jinja/runtime.h"

static int compare_strings(jinja_runtime *r, jinja_value a, jinja_value b) {
    size_t common = a.count < b.count ? a.count : b.count;
    int order = runtime_spend(r, common / JINJA_BYTES_PER_STEP) ? memcmp(a.text, b.text, common) : 0;
    return order ? order : (a.count > b.count) - (a.count < b.count);
}

bool jinja_equal(jinja_runtime *r, jinja_value a, jinja_value b) {
    if (jinja_is_number(a) && jinja_is_number(b))
        return jinja_is_whole(a) && jinja_is_whole(b) ? a.integer == b.integer
                                                      : jinja_real(a) == jinja_real(b);
    if (a.kind != b.kind || jinja_is_absent(a))
        return runtime_use(r, a) && runtime_use(r, b) && a.kind == b.kind;
    if (a.kind == JINJA_STRING || a.kind == JINJA_FUNCTION || a.kind == JINJA_DIGITS)
        return a.count == b.count && compare_strings(r, a, b) == 0;
    if (a.kind != JINJA_LIST && a.kind != JINJA_DICT)
        return a.items == b.items;
    if (a.flavor == JINJA_VIEW && b.flavor == JINJA_VIEW)
        runtime_refuse(r, "compare", a);
    bool same = runtime_descend(r) && a.count == b.count && a.flavor == b.flavor;
    for (size_t i = 0; same && i < a.count; i++) {
        const jinja_value *other = a.kind == JINJA_LIST ? &b.items[i] : jinja_find_key(r, b, a.items[2 * i]);
        same = other && runtime_spend(r, 1) &&
               jinja_equal(r, a.items[a.kind == JINJA_LIST ? i : 2 * i + 1], *other);
    }
    r->depth--;
    return same;
}

static jinja_value refuse_operands(jinja_runtime *r, const char *name, jinja_value a, jinja_value b) {
    if (a.kind == JINJA_UNDEFINED || b.kind == JINJA_UNDEFINED)
        return runtime_refuse(r, "compute with", a.kind == JINJA_UNDEFINED ? a : b);
    return runtime_fail(r, "cannot apply %s to %s and %s", name, jinja_kind_name(a), jinja_kind_name(b));
}

static bool are_sequences(jinja_value a, jinja_value b) {
    return a.kind == JINJA_LIST && b.kind == JINJA_LIST && a.flavor == b.flavor && a.flavor <= JINJA_TUPLE;
}

int jinja_order(jinja_runtime *r, jinja_value a, jinja_value b) {
    if (jinja_is_whole(a) && jinja_is_whole(b))
        return (a.integer > b.integer) - (a.integer < b.integer);
    if (jinja_is_number(a) && jinja_is_number(b) && !isunordered(jinja_real(a), jinja_real(b)))
        return (jinja_real(a) > jinja_real(b)) - (jinja_real(a) < jinja_real(b));
    if (a.kind == JINJA_STRING && b.kind == JINJA_STRING)
        return compare_strings(r, a, b);
    if (!are_sequences(a, b)) {
        refuse_operands(r, "<", a, b);
        return 0;
    }
    size_t i = 0;
    while (i < a.count && i < b.count && runtime_spend(r, 1) && jinja_equal(r, a.items[i], b.items[i]))
        i++;
    int order = runtime_descend(r) && i < a.count && i < b.count ? jinja_order(r, a.items[i], b.items[i])
                                                                 : (a.count > b.count) - (a.count < b.count);
    r->depth--;
    return order;
}

static jinja_value contains(jinja_runtime *r, jinja_value whole, jinja_value part) {
    if (whole.kind == JINJA_DICT)
        return jinja_boolean(jinja_find_key(r, whole, part));
    if (whole.kind == JINJA_STRING && part.kind != JINJA_STRING)
        return runtime_refuse(r, "search a string for", part);
    if (whole.kind == JINJA_STRING)
        return jinja_boolean(runtime_spend(r, whole.count / JINJA_BYTES_PER_STEP) &&
                             memmem(whole.text, whole.count, part.text, part.count));
    jinja_value elements = jinja_elements(r, whole);
    for (size_t i = 0; i < elements.count && runtime_spend(r, 1); i++) {
        if (!jinja_equal(r, elements.items[i], part))
            continue;
        if (whole.kind == JINJA_GENERATOR)
            whole.items[0] =
                (jinja_value){JINJA_LIST, elements.count - i - 1, .items = elements.items + i + 1};
        return jinja_boolean(true);
    }
    return jinja_boolean(false);
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
    bool overflows = false;
    for (*result = 1; exponent > 0 && !overflows; exponent /= 2) {
        overflows = exponent % 2 && __builtin_mul_overflow(*result, base, result);
        overflows |= exponent > 1 && __builtin_mul_overflow(base, base, &base);
    }
    return overflows;
}

/* In both of these, Python rounds a quotient down, where C rounds towards zero. */
static jinja_value calculate_whole(jinja_runtime *r, const char *name, int64_t a, int64_t b) {
    int64_t result = 0;
    bool overflows;
    if (name[0] == '/' || name[0] == '%') {
        overflows = a == INT64_MIN && b == -1;
        bool adjust = !overflows && a % b != 0 && (a < 0) != (b < 0);
        if (!overflows)
            result = name[0] == '/' ? a / b - adjust : a % b + (adjust ? b : 0);
    } else {
        overflows = name[0] == '+'   ? __builtin_add_overflow(a, b, &result)
                    : name[0] == '-' ? __builtin_sub_overflow(a, b, &result)
                    : name[1]        ? power_overflows(a, b, &result)
                                     : __builtin_mul_overflow(a, b, &result);
    }
    return overflows ? runtime_fail(r, "an integer needs more than 64 bits") : jinja_integer(result);
}

static double calculate_real(const char *name, double a, double b) {
    switch (name[0]) {
    case '+': return a + b;
    case '-': return a - b;
    case '*': return name[1] ? pow(a, b) : a * b;
    default: break;
    }
    double rest = fmod(a, b);
    rest = rest == 0 ? copysign(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
    return name[0] == '%' ? rest : name[1] ? copysign(round((a - rest) / b), a / b) : a / b;
}

static jinja_value calculate(jinja_runtime *r, const char *name, jinja_value a, jinja_value b) {
    if ((name[0] == '/' || name[0] == '%') && jinja_real(b) == 0)
        return runtime_fail(r, "division by zero");
    bool is_power = strcmp(name, "**") == 0;
    if (jinja_is_whole(a) && jinja_is_whole(b) && strcmp(name, "/") != 0 && !(is_power && b.integer < 0))
        return calculate_whole(r, name, a.integer, b.integer);
    double result = calculate_real(name, jinja_real(a), jinja_real(b));
    return is_power && !isfinite(result) ? runtime_fail(r, "a power is not a finite number")
                                         : jinja_float(result);
}

static jinja_value join_lists(jinja_runtime *r, jinja_value a, jinja_value b) {
    jinja_value joined = runtime_container(r, JINJA_LIST, a.count + b.count);
    for (size_t i = 0; i < joined.count; i++)
        joined.items[i] = i < a.count ? a.items[i] : b.items[i - a.count];
    return jinja_flavored(joined, a.flavor);
}

static jinja_value join_strings(jinja_runtime *r, jinja_value a, jinja_value b, bool as_markup) {
    (as_markup ? jinja_print_escaped : jinja_print)(r, &r->scratch, a);
    (as_markup ? jinja_print_escaped : jinja_print)(r, &r->scratch, b);
    return jinja_flavored(runtime_take_string(r, &r->scratch, 0), as_markup ? JINJA_MARKUP : JINJA_PLAIN);
}

static jinja_value repeat(jinja_runtime *r, jinja_value v, int64_t times) {
    if (v.kind == JINJA_STRING) {
        while (v.count > 0 && times-- > 0 && runtime_append(r, &r->scratch, v.text, v.count))
            continue;
        return jinja_flavored(runtime_take_string(r, &r->scratch, 0), v.flavor);
    }
    size_t most = times < 0 ? 0 : times < JINJA_MAX_BYTES ? (size_t)times : JINJA_MAX_BYTES;
    jinja_value list = runtime_container(r, JINJA_LIST, v.count * most);
    for (size_t i = 0; v.count > 0 && i < list.count; i++)
        list.items[i] = v.items[i % v.count];
    return jinja_flavored(list, v.flavor);
}

jinja_value jinja_operate(jinja_runtime *r, const char *name, jinja_value a, jinja_value b) {
    if (name[0] == '=' || name[0] == '!')
        return jinja_boolean(jinja_equal(r, a, b) == (name[0] == '='));
    if (name[0] == 'i')
        return contains(r, b, a);
    if (name[0] == '<' || name[0] == '>') {
        int order = jinja_order(r, a, b);
        return jinja_boolean(order == 0 ? name[1] == '=' : (order < 0) == (name[0] == '<'));
    }
    if (name[0] == '~' || (name[0] == '+' && a.kind == JINJA_STRING && b.kind == JINJA_STRING))
        return join_strings(r, a, b, name[0] == '+' && (a.flavor || b.flavor));
    if (jinja_is_number(a) && jinja_is_number(b))
        return calculate(r, name, a, b);
    if (name[0] == '+' && are_sequences(a, b))
        return join_lists(r, a, b);
    if (name[0] == '%' && a.kind == JINJA_STRING && !a.flavor)
        return jinja_format_percent(r, a, b);
    jinja_value part = jinja_is_whole(a) ? b : a, times = jinja_is_whole(a) ? a : b;
    if (strcmp(name, "*") == 0 && jinja_is_whole(times) &&
        (part.kind == JINJA_STRING || are_sequences(part, part)))
        return repeat(r, part, times.integer);
    return refuse_operands(r, name, a, b);
}
