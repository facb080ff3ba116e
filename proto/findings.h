/* What a summary's figures show, as sentences. The aggregator puts them in summary.json, and the report adds
 * them to a summary of release 0.1, which has none. */
#ifndef DROVER_PROTO_FINDINGS_H
#define DROVER_PROTO_FINDINGS_H

#include "common/json.h"

enum { FINDINGS_VALUE_BYTES = 32 };

/* A metric's value as people read it: "43.8%", "40.06" or "-". Returns `text`. */
const char *findings_value(const char *metric, double value, char text[FINDINGS_VALUE_BYTES]);

/* Puts sentences on the stages, forgetting, MNLI and commands before the summary's "findings". */
drover_status findings_add(json_t *summary, drover_error *err);

#endif
