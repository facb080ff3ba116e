/* From a row's replies to its answer, and whether that is the right one, as lm-evaluation-harness has both.
 * Errors stay in the workshop. */
#ifndef DROVER_PROTO_REPLIES_FILTERS_H
#define DROVER_PROTO_REPLIES_FILTERS_H

#include "proto/replies/texts.h"
#include "proto/schemas/evaluation.pb-c.h"

/* The first reply that is left after the chain, which may be NULL for none. NULL if it found no answer. */
const char *filters_apply(text_workshop *w, const Drover__FilterChain *chain, const Drover__TaskRow *row,
                          char *const *replies, size_t count);

/* A reference after those of the chain's filters that read references too. */
const char *filters_reference(text_workshop *w, const Drover__FilterChain *chain, const char *reference);

/* exact_match under the metric's options. NULL matches nothing. */
bool filters_match(text_workshop *w, const Drover__Metric *options, const char *answer,
                   const char *reference);

#endif
