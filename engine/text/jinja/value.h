/* A template's values. They are passed by copy and borrow their contents, which only a namespace
 * and a generator change. */
#ifndef DROVER_ENGINE_TEXT_JINJA_VALUE_H
#define DROVER_ENGINE_TEXT_JINJA_VALUE_H

#include <stdint.h>
#include <string.h>

#include "common/arena.h"
#include "common/buffer.h"

typedef enum { JINJA_FOR_CHATS, JINJA_FOR_TASKS } jinja_dialect;

typedef enum {
    JINJA_UNDEFINED, /* `text` is NULL, or the name that was looked for. */
    JINJA_NONE,
    JINJA_BOOLEAN,
    JINJA_INTEGER,
    JINJA_FLOAT,
    JINJA_DIGITS, /* An integer from JSON that needs more than 64 bits, as text. It can only be printed. */
    JINJA_STRING, /* `count` bytes of UTF-8, with no NUL after them. */
    JINJA_LIST,
    JINJA_DICT,      /* `count` pairs of items: a string or an integer, and its value. */
    JINJA_NAMESPACE, /* One item: a dict, which assignments replace. */
    JINJA_GENERATOR, /* One item: a list of what has not been taken yet. */
    JINJA_LOOP,      /* Two items: the list, and the index in it. */
    JINJA_FUNCTION,  /* `text` is its name. */
    JINJA_METHOD,    /* Two items: its subject, and its name. */
    JINJA_MACRO,     /* `count` is the number of the scope that defined it. */
} jinja_kind;

/* Python's types that act like a list or a string, but not in everything. */
typedef enum {
    JINJA_PLAIN,
    JINJA_TUPLE,
    JINJA_RANGE,
    JINJA_VIEW,   /* A dict's keys, values or items. */
    JINJA_MARKUP, /* A string marked `safe`. Adding another to it escapes that one for HTML. */
} jinja_flavor;

typedef struct jinja_value {
    jinja_kind kind;
    size_t count;
    union {
        int64_t integer;
        double real;
        const char *text;
        struct jinja_value *items;
        const struct jinja_node *macro;
    };
    jinja_flavor flavor;
} jinja_value;

#define JINJA_NOTHING ((jinja_value){.kind = JINJA_UNDEFINED})

static inline jinja_value jinja_boolean(bool value) {
    return (jinja_value){JINJA_BOOLEAN, .integer = value};
}

static inline jinja_value jinja_integer(int64_t value) {
    return (jinja_value){JINJA_INTEGER, .integer = value};
}

static inline jinja_value jinja_float(double value) {
    return (jinja_value){JINJA_FLOAT, .real = value};
}

static inline jinja_value jinja_string(const char *text, size_t length) {
    return (jinja_value){JINJA_STRING, length, .text = text};
}

static inline jinja_value jinja_word(const char *text) {
    return jinja_string(text, strlen(text));
}

static inline jinja_value jinja_flavored(jinja_value v, jinja_flavor flavor) {
    v.flavor = flavor;
    return v;
}

static inline bool jinja_is_absent(jinja_value v) {
    return v.kind == JINJA_UNDEFINED || v.kind == JINJA_NONE;
}

static inline bool jinja_is_whole(jinja_value v) {
    return v.kind == JINJA_INTEGER || v.kind == JINJA_BOOLEAN;
}

static inline bool jinja_is_number(jinja_value v) {
    return jinja_is_whole(v) || v.kind == JINJA_FLOAT;
}

static inline double jinja_real(jinja_value number) {
    return number.kind == JINJA_FLOAT ? number.real : (double)number.integer;
}

static inline bool jinja_is_word(jinja_value v, const char *word) {
    return v.kind == JINJA_STRING && v.count == strlen(word) && memcmp(v.text, word, v.count) == 0;
}

/* For messages: "a string". */
const char *jinja_kind_name(jinja_value v);
/* The value of a dict's last pair with that key, or NULL. */
jinja_value *jinja_dict_find(jinja_value dict, jinja_value key);

/* A dict's value for that key; undefined if it lacks one, or is no dict. */
jinja_value jinja_member(jinja_value dict, const char *key);

/* Reads JSON text, which must be a list or a dict as `kind` says. Errors start with `name`. */
drover_status jinja_parse_json(const char *name, const char *text, size_t length, jinja_kind kind,
                               arena *memory, jinja_value *out, drover_error *err);

/* Whether Python counts the character at `text` as whitespace. */
bool jinja_is_space(const char *text);

#endif
