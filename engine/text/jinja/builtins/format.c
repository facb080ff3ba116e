/* Python's two ways to format a string, with their usual fields. Any other is refused. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "engine/text/jinja/runtime.h"
#include "engine/text/unicode.h"

enum { MAX_WIDTH = 1000, MAX_PRECISION = 100 };

typedef struct {
    char align; /* '<', '>', or 0 for the value's usual one. */
    bool zeros;
    int width, precision; /* -1 where none is given. */
    char type;            /* One of "sdfr", or 0. */
} field;

static int read_count(const char **at, int most) {
    int count = -1;
    for (; **at >= '0' && **at <= '9' && count <= most; ++*at)
        count = 10 * (count < 0 ? 0 : count) + (**at - '0');
    return count;
}

/* [0][width][.precision][type] */
static void read_field(jinja_runtime *r, const char **at, field *f) {
    f->zeros = **at == '0';
    f->width = read_count(at, MAX_WIDTH);
    f->precision = -1;
    if (**at == '.') {
        ++*at;
        f->precision = read_count(at, MAX_PRECISION);
    }
    if (**at && strchr("sdfr", **at))
        f->type = *(*at)++;
    if (f->width > MAX_WIDTH || f->precision > MAX_PRECISION || (f->precision >= 0 && f->type != 'f') ||
        (f->zeros && (f->align || (f->type != 'd' && f->type != 'f'))))
        runtime_fail(r, "a field of the format is not supported");
}

static void write_field(jinja_runtime *r, field f, jinja_value v) {
    char digits[MAX_WIDTH + 512];
    size_t start = r->scratch.size;
    bool right = f.align ? f.align == '>' : jinja_is_number(v);
    int zeros = f.zeros ? f.width : 0;
    if (r->failed)
        return;
    if (f.type == 'd' && jinja_is_whole(v)) {
        snprintf(digits, sizeof digits, "%0*" PRId64, zeros, v.integer);
        v = jinja_word(digits);
    } else if (f.type == 'f' && jinja_is_number(v) && isfinite(jinja_real(v))) {
        snprintf(digits, sizeof digits, "%0*.*f", zeros, f.precision < 0 ? 6 : f.precision, jinja_real(v));
        v = jinja_word(digits);
    } else if (f.type == 'd' || f.type == 'f') {
        runtime_refuse(r, "format a number from", v);
    }
    (f.type == 'r' ? jinja_print_repr : jinja_print)(r, &r->scratch, v);
    if (f.width <= 0)
        return;
    jinja_value text = runtime_take_string(r, &r->scratch, start);
    jinja_print(r, &r->scratch, right ? JINJA_NOTHING : text);
    for (size_t i = unicode_count(text.text, text.count); i < (size_t)f.width; i++)
        runtime_put(r, &r->scratch, " ");
    jinja_print(r, &r->scratch, right ? text : JINJA_NOTHING);
}

jinja_value jinja_format_percent(jinja_runtime *r, jinja_value format, jinja_value arguments) {
    if (arguments.flavor != JINJA_TUPLE)
        arguments = runtime_box(r, JINJA_LIST, arguments);
    size_t used = 0;
    for (const char *at = runtime_c_string(r, format), *end = at + format.count; !r->failed && at < end;) {
        if (*at++ != '%' || *at == '%') {
            runtime_append(r, &r->scratch, at - 1, 1);
            at += at[-1] == '%';
            continue;
        }
        field f = {.align = *at == '-' ? '<' : 0};
        at += *at == '-';
        read_field(r, &at, &f);
        f.align = f.align ? f.align : '>';
        if (!f.type)
            return runtime_fail(r, "a field of the format is not supported");
        if (used++ < arguments.count)
            write_field(r, f, arguments.items[used - 1]);
    }
    return used == arguments.count
               ? runtime_take_string(r, &r->scratch, 0)
               : runtime_fail(r, "a format has %zu fields for %zu values", used, arguments.count);
}

/* Reads a field's name or number, and gives that argument. */
static jinja_value read_argument(jinja_runtime *r, const jinja_call *call, const char **at, int *next) {
    int position = read_count(at, JINJA_MAX_ARGUMENTS), i = 0;
    jinja_value name = jinja_string(*at, strcspn(*at, ":}"));
    *at += name.count;
    position = position < 0 && name.count == 0 ? (*next)++ : position;
    for (const jinja_node *node = call->nodes; node; node = node->next, i++)
        if (node->keyword ? position < 0 && jinja_is_word(name, node->keyword) : i == position && !name.count)
            return call->values[i];
    return runtime_fail(r, "a field of the format has no argument, or is not supported");
}

jinja_value jinja_format_braces(jinja_runtime *r, const jinja_call *call) {
    int next = 0;
    for (const char *at = runtime_c_string(r, call->subject), *end = at + call->subject.count;
         !r->failed && at < end;) {
        char c = *at++;
        if ((c != '{' && c != '}') || *at == c) {
            runtime_append(r, &r->scratch, &c, 1);
            at += c == '{' || c == '}';
            continue;
        }
        jinja_value v = read_argument(r, call, &at, &next);
        field f = {0};
        if (*at == ':') {
            f.align = *++at == '<' || *at == '>' ? *at++ : 0;
            read_field(r, &at, &f);
        }
        if (c == '}' || *at++ != '}' || (f.width > 0 && v.kind == JINJA_BOOLEAN))
            return runtime_fail(r, "a field of the format is not supported");
        write_field(r, f, v);
    }
    return runtime_take_string(r, &r->scratch, 0);
}
