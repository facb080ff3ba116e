/* The one JSON parser: a cursor that yields a value at a time. Trees (common/json.h), data rows and
 * vocabularies are each built straight from it, which docs/architecture.md justifies by a timing.
 *
 *     json_reader r = json_reader_over(text, length);
 *     if (json_next(&r) == JSON_TOKEN_OBJECT)
 *         for (json_token t; (t = json_next(&r)) > JSON_TOKEN_CLOSE;)
 *             ... r.key, and r.text or json_skip(&r, t) ...
 *     json_reader_free(&r);
 *
 * It borrows the text, needs no NUL after it, and leaves checking that it is UTF-8 to the caller.
 */
#ifndef DROVER_COMMON_JSON_READER_H
#define DROVER_COMMON_JSON_READER_H

#include <stdint.h>

#include "common/buffer.h"

#define JSON_MAX_DEPTH 256

typedef enum {
    JSON_TOKEN_FAILED, /* and so is every later one */
    JSON_TOKEN_CLOSE,  /* of the innermost array or object */
    JSON_TOKEN_NULL,
    JSON_TOKEN_FALSE,
    JSON_TOKEN_TRUE,
    JSON_TOKEN_NUMBER,
    JSON_TOKEN_STRING,
    JSON_TOKEN_ARRAY, /* its items follow, then a close */
    JSON_TOKEN_OBJECT,
} json_token;

typedef struct {
    const char *at, *end;
    uint32_t line; /* of `at`, from 1 */
    /* As Python and people write rows: NaN, which is null; Infinity; leading zeros; a comma before a close;
     * tabs and other controls in strings. */
    bool lenient;

    /* These last until the next call, and no NUL follows them. */
    const char *key; /* NULL outside an object */
    size_t key_length;
    const char *text; /* a string, unescaped; a number or a word, as written */
    size_t length;

    const char *problem; /* what is wrong at `at`; NULL after a failure means that memory ran out */

    bool failed, after_value;
    uint32_t depth;
    char closers[JSON_MAX_DEPTH];
    buffer unescaped_key, unescaped_text;
} json_reader;

json_reader json_reader_over(const char *text, size_t length);
void json_reader_free(json_reader *r);

json_token json_next(json_reader *r);
/* Moves past the rest of the value that `token` began. */
bool json_skip(json_reader *r, json_token token);
/* After the outermost value: fails if more than white space follows. */
bool json_finish(json_reader *r);
/* For a caller's own objection. `problem` is static, or NULL for want of memory. Returns JSON_TOKEN_FAILED.
 */
json_token json_fail(json_reader *r, const char *problem);

bool json_key_is(const json_reader *r, const char *name);
/* Whether the number just read is a whole one, written as such, that fits. */
bool json_whole_number(const json_reader *r, int64_t *value);

#endif
