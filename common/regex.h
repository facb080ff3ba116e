/* Regular expressions, by Oniguruma. Text is valid UTF-8, and places in it are counted in bytes. A search
 * that backtracks without end is an input error, whose message the caller gives its context. A regex holds
 * its last match, so one thread at a time uses it.
 *
 *     regex_scan scan = {re, text, length};
 *     while (regex_next(&scan, err) == DROVER_OK && scan.found)
 *         use(regex_group(re, 0));
 */
#ifndef DROVER_COMMON_REGEX_H
#define DROVER_COMMON_REGEX_H

#include "common/buffer.h"

enum { REGEX_MAX_BYTES = 32 << 10 };

typedef enum {
    REGEX_PYTHON,       /* As `re` has them. */
    REGEX_PYTHON_BYTES, /* The same, over any bytes. */
    REGEX_RUBY,         /* As `tokenizers` has them. */
} regex_syntax;

typedef struct regex regex;

/* `*out` is NULL after a failure. */
drover_status regex_compile(const char *pattern, size_t length, regex_syntax syntax, regex **out,
                            drover_error *err);
void regex_free(regex *re);
/* The whole match is not counted. */
size_t regex_group_count(const regex *re);

/* The first match that starts at or after `from`. */
drover_status regex_search(regex *re, const char *text, size_t length, size_t from, bool *found,
                           drover_error *err);
/* A match at the start of the text, as Python's re.match. */
drover_status regex_match(regex *re, const char *text, size_t length, bool *found, drover_error *err);

typedef struct {
    size_t start, end; /* Both are 0 if the group took no part. */
    bool matched;
} regex_span;

/* A group of the last match; 0 is all of it. */
regex_span regex_group(const regex *re, size_t group);

/* The matches that Python's finditer and findall give. Set the first three fields, and zero the rest. */
typedef struct {
    regex *re;
    const char *text;
    size_t length, at;
    bool found, after_empty;
} regex_scan;

drover_status regex_next(regex_scan *scan, drover_error *err);

/* Appends what Python's re.sub gives. `replacement` may hold \1, \g<1>, \g<name> and escapes such as \n.
 * A `count` of 0 replaces every match. */
drover_status regex_replace(regex *re, const char *text, size_t length, const char *replacement, size_t count,
                            buffer *out, drover_error *err);

#endif
