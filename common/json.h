/* What Jansson lacks: errors that name the file, reals in their fewest digits, and makers that take any
 * value. Objects are written in the order in which their keys were set. */
#ifndef DROVER_COMMON_JSON_H
#define DROVER_COMMON_JSON_H

#include <jansson.h>
#include <stdbool.h>

#include "common/buffer.h"

/* NaN and the infinities become null. */
json_t *json_from_double(double value);
/* Written with the fewest digits that read back as the same float. */
json_t *json_from_float(float value);
/* NULL becomes null, and bytes that are not UTF-8 become U+FFFD. */
json_t *json_from_text(const char *text);

/* The member `key`, or `otherwise` if it is absent or of another type. `object` may be NULL. */
const char *json_get_text(const json_t *object, const char *key, const char *otherwise);
double json_get_double(const json_t *object, const char *key, double otherwise);
json_int_t json_get_integer(const json_t *object, const char *key, json_int_t otherwise);

/* Any JSON value, after an optional BOM. Errors start with `name`, the line and the column. */
drover_status json_parse(const char *name, const char *text, size_t length, json_t **value,
                         drover_error *err);
drover_status json_read_file(const char *path, size_t max_bytes, json_t **value, drover_error *err);

/* An indent of 0 writes one line. No line feed follows. A NULL `value` fails the buffer. */
void json_write(buffer *out, const json_t *value, int indent);
void json_write_string(buffer *out, const char *text, size_t length);
/* Indented, with a final line feed, and atomically. */
drover_status json_write_file(const char *path, const json_t *value, drover_error *err);

#endif
