/* Builds JSON for figures that may be missing. A builder that cannot add a value releases its container and
 * leaves NULL there, as it does when the value is NULL; so a whole tree is checked once, at the end. */
#ifndef DROVER_COORDINATOR_AGGREGATE_FIGURES_H
#define DROVER_COORDINATOR_AGGREGATE_FIGURES_H

#include <stdint.h>

#include "common/json.h"
#include "coordinator/aggregate/statistics.h"

/* Each takes over the reference to its last argument. */
void figures_set(json_t **object, const char *key, json_t *value);
void figures_append(json_t **array, json_t *value);
void figures_merge(json_t **object, json_t *members);

/* Appends the value as a line of JSON Lines, and releases it. NULL fails the buffer. */
void figures_write_line(buffer *out, json_t *value);

/* Null unless both ends are finite. */
json_t *figures_interval(statistics_interval interval);
json_t *figures_count(uint64_t value);

/* NaN where `key` holds no number. */
double figures_get(const json_t *object, const char *key);
/* "" where `key` holds no string. */
const char *figures_text(const json_t *object, const char *key);
/* Whether a list holds this string. */
bool figures_has_text(const json_t *list, const char *text);
/* Whether two objects have the same text under `key`. */
bool figures_same(const json_t *a, const json_t *b, const char *key);
/* An object that lists the entries under their text for `key`, all in order. NULL if memory runs out. */
json_t *figures_group(const json_t *entries, const char *key);
/* Among one task's entries, its result: that of the last target, in the first precision. */
const json_t *figures_headline(const json_t *entries);

#endif
