/* Replies and references, cleaned as Python would clean them. Texts are valid UTF-8. Results are in the
 * workshop's memory. After its first error a workshop keeps that, and its functions return "". */
#ifndef DROVER_PROTO_REPLIES_TEXTS_H
#define DROVER_PROTO_REPLIES_TEXTS_H

#include "common/arena.h"
#include "common/regex.h"
#include "common/table.h"

/* Start from {memory}. */
typedef struct {
    arena *memory;
    text_table patterns;
    buffer regexes; /* regex *, numbered as the patterns */
    drover_error error;
} text_workshop;

/* Returns the first error, if there was one. */
drover_status texts_close(text_workshop *w, drover_error *err);

/* Compiled once, or NULL. */
regex *texts_regex(text_workshop *w, const char *pattern);

const char *texts_slice(text_workshop *w, const char *text, size_t start, size_t end);
const char *texts_strip(text_workshop *w, const char *text);
/* Without the matches of each pattern in turn. */
const char *texts_remove(text_workshop *w, const char *text, char *const *patterns, size_t count);

typedef enum {
    TEXTS_LOWER = 1,
    TEXTS_UPPER = 2,
    TEXTS_NO_ASCII_PUNCTUATION = 4,
    TEXTS_NO_PUNCTUATION = 8, /* Unicode's, which leaves symbols such as $ */
    TEXTS_NO_DIGITS = 16,
} texts_change;

const char *texts_convert(text_workshop *w, const char *text, unsigned changes);

/* One spelling for each decimal number: "$1,000.50" and "1000.5" both give "1000.5". NULL for other text. */
const char *texts_number(text_workshop *w, const char *text);

size_t texts_code_points(const char *text);

#endif
