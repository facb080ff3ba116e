/* A cursor over JSON text, for a tokenizer's vocabulary and merges. Building a tree of their hundreds of
 * thousands of strings would take longer than all else that comes before a model's first token.
 * It borrows the text, which is valid UTF-8 and ends in NUL. After a call fails, `at` is near the fault.
 */
#ifndef DROVER_ENGINE_TEXT_JSON_SCAN_H
#define DROVER_ENGINE_TEXT_JSON_SCAN_H

#include <stdint.h>

#include "common/buffer.h"

typedef struct {
    const char *text;
    size_t at;
} json_scan;

/* Moves past `c` if it comes next. Every call skips whitespace first. */
bool json_scan_accept(json_scan *s, char c);
/* Appends the string's text. */
bool json_scan_string(json_scan *s, buffer *out);
bool json_scan_id(json_scan *s, int64_t *out);

/* These two match brackets and quotes, and check nothing else. */
bool json_scan_skip(json_scan *s);
/* From the start of an object, moves to the value of `key`, which the text must spell without escapes. */
bool json_scan_member(json_scan *s, const char *key);

/* The line of `at`, from 1. */
size_t json_scan_line(const json_scan *s);

#endif
