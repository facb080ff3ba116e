/* Jinja templates as lm-evaluation-harness sets them up: an undefined value is an error, whitespace round
 * tags and the last line feed are kept, and `regex_replace` is a filter. Values print as in Python.
 *
 * A compiled template never changes, so threads may share it. It keeps no pointer to its source. Errors
 * start with the template's line.
 */
#ifndef DROVER_TEMPLATE_H
#define DROVER_TEMPLATE_H

#include <stddef.h>

#include <drover/error.h>

typedef struct drover_template drover_template;

drover_status drover_template_compile(const char *source, size_t length, drover_template **out,
                                      drover_error *err);
void drover_template_free(drover_template *compiled);

/* The variables are the members of a JSON object. `*text` ends in NUL and is the caller's to free().
 * `length` may be NULL. */
drover_status drover_template_render(const drover_template *compiled, const char *variables_json,
                                     size_t json_length, char **text, size_t *length, drover_error *err);

#endif
