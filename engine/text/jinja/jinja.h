/* Jinja, set up as transformers or as lm-evaluation-harness sets it up. What it lacks is an error that names
 * the line, never another result. Time, memory and depth are bounded whatever the template does.
 *
 * A compiled template never changes, and keeps no pointer to its source.
 */
#ifndef DROVER_ENGINE_TEXT_JINJA_JINJA_H
#define DROVER_ENGINE_TEXT_JINJA_JINJA_H

#include <time.h>

#include "engine/text/jinja/value.h"

typedef struct drover_template jinja_template;

drover_status jinja_compile(const char *source, size_t length, jinja_dialect dialect, jinja_template **out,
                            drover_error *err);
void jinja_free(jinja_template *template);
/* Whether a name or a string in its code is `word`. */
bool jinja_mentions(const jinja_template *template, const char *word);

/* Appends to `out`. `variables` is a dict, in which a later key wins; `today` is what strftime_now sees
 * in a chat template. */
drover_status jinja_render(const jinja_template *template, jinja_value variables, const struct tm *today,
                           buffer *out, drover_error *err);

#endif
