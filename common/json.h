/* JSON as Jansson's trees: read by common/json_reader.h, with errors that name the file, and written with
 * reals in their fewest digits. Objects keep the order in which their keys were set. */
#ifndef DROVER_COMMON_JSON_H
#define DROVER_COMMON_JSON_H

#include <jansson.h>
#include <stdbool.h>

#include "common/json_reader.h"

/* NaN and the infinities become null. */
json_t *json_from_double(double value);
/* Written with the fewest digits that read back as the same float. */
json_t *json_from_float(float value);
/* NULL becomes null, and bytes that are not UTF-8 become U+FFFD. */
json_t *json_from_text(const char *text);

/* Any number. Unlike json_number_value it knows the integers from 2^63 to 2^64, which Jansson cannot hold. */
double json_as_double(const json_t *value, double otherwise);

/* The member `key`, or `otherwise` if it is absent or of another type. `object` may be NULL. */
const char *json_get_text(const json_t *object, const char *key, const char *otherwise);
double json_get_double(const json_t *object, const char *key, double otherwise);
json_int_t json_get_integer(const json_t *object, const char *key, json_int_t otherwise);

/* Any JSON value, after an optional BOM. Errors start with `name`, the line and the column. An integer beyond
 * 64 bits becomes a real. Of a key that is given twice the last counts, which json_parse_unique refuses. */
drover_status json_parse(const char *name, const char *text, size_t length, json_t **value,
                         drover_error *err);
drover_status json_parse_unique(const char *name, const char *text, size_t length, json_t **value,
                                drover_error *err);
drover_status json_read_file(const char *path, size_t max_bytes, json_t **value, drover_error *err);
/* NULL if the text is not JSON. */
json_t *json_try_parse(const char *text, size_t length);

/* For a file of which only parts become trees. The reader starts after any BOM, and has failed already if the
 * text is not UTF-8. */
json_reader json_reader_over_file(const char *text, size_t length);
/* The value that `token` began, or NULL once the reader has failed. */
json_t *json_read_tree(json_reader *r, json_token token);
/* The failure of a reader over `text`, as json_parse reports it. */
drover_status json_reader_error(const json_reader *r, const char *name, const char *text, drover_error *err);

/* An indent of 0 writes one line. No line feed follows. A NULL `value` fails the buffer. */
void json_write(buffer *out, const json_t *value, int indent);
void json_write_string(buffer *out, const char *text, size_t length);
/* Indented, with a final line feed, and atomically. */
drover_status json_write_file(const char *path, const json_t *value, drover_error *err);

#endif
