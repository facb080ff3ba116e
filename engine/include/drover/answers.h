/* Finds the answer in a reply, so that replies can be compared by their answers alone. A finder owns its
 * regex and is used by one thread at a time. */
#ifndef DROVER_ANSWERS_H
#define DROVER_ANSWERS_H

#include <stddef.h>

#include <drover/error.h>

typedef struct drover_answer_finder drover_answer_finder;

/* The answer is the first group of `pattern`'s first match, or all of that match if it has no group. With a
 * NULL or empty pattern it is the whole reply. */
drover_status drover_answer_finder_create(const char *pattern, drover_answer_finder **finder,
                                          drover_error *err);
void drover_answer_finder_free(drover_answer_finder *finder);

/* `reply` is valid UTF-8. `*answer` points into it, less any white space at either end, or is NULL if the
 * pattern does not match. */
drover_status drover_answer_find(drover_answer_finder *finder, const char *reply, const char **answer,
                                 size_t *length, drover_error *err);

#endif
