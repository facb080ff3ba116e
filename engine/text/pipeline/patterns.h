/* Finds what a pre-tokenizer splits on, or a normalizer replaces. The regexes of the families that Drover
 * runs are matched by code of their own, which is many times faster than a regex engine; any other goes to
 * Oniguruma, as in the reference. A pattern owns its regex and is used by one thread at a time.
 */
#ifndef DROVER_ENGINE_TEXT_PIPELINE_PATTERNS_H
#define DROVER_ENGINE_TEXT_PIPELINE_PATTERNS_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/regex.h"

typedef enum {
    PATTERN_GPT2,
    PATTERN_QWEN2,
    PATTERN_LLAMA3,
    PATTERN_WORDS,     /* \w+|[^\w\s]+ */
    PATTERN_CHARACTER, /* One character of a class. */
    PATTERN_LITERAL,
    PATTERN_REGEX,
} pattern_kind;

typedef struct {
    pattern_kind kind;
    unsigned character_class;
    regex *regex;
    buffer source; /* Of a literal or a regex. */
    uint16_t ascii_class[128];
} pattern;

/* `character_class` is a UNICODE_* bit for PATTERN_CHARACTER, else 0. */
void pattern_init(pattern *p, pattern_kind kind, unsigned character_class);
/* With `literal`, the source stands for itself. Free `p` on failure too. */
drover_status pattern_compile(pattern *p, const char *source, size_t length, bool literal, drover_error *err);
/* The same from the "pattern" member of a part of tokenizer.json. */
drover_status pattern_parse(pattern *p, const json_t *spec, drover_error *err);
void pattern_free(pattern *p);
/* The regex of PATTERN_GPT2, PATTERN_QWEN2 or PATTERN_LLAMA3. */
const char *pattern_source(pattern_kind kind);

/* Whether it matches at every position, as the three known regexes do. */
static inline bool pattern_covers_text(const pattern *p) {
    return p->kind <= PATTERN_LLAMA3;
}

/* For such a pattern: the end of the match at `at`, which is below `length`. */
size_t pattern_match_end(const pattern *p, const char *text, size_t length, size_t at);

/* The first match that starts at or after `from`, which is below `length`. Both ends are `length` if there
 * is none. Only a regex can fail, or match nothing. */
drover_status pattern_find(const pattern *p, const char *text, size_t length, size_t from, size_t *start,
                           size_t *end, drover_error *err);

#endif
