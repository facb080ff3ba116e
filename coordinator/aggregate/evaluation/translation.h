/* BLEU, chrF and TER as sacreBLEU's corpus_bleu, corpus_chrf and corpus_ter give them with their defaults, on
 * a scale of 100. Each is a function of counts that add up over rows, so rows can be resampled. */
#ifndef DROVER_COORDINATOR_AGGREGATE_EVALUATION_TRANSLATION_H
#define DROVER_COORDINATOR_AGGREGATE_EVALUATION_TRANSLATION_H

#include "common/error.h"
#include "proto/metrics.h"

enum { TRANSLATION_COUNTS = 18 };

/* `kind` is METRIC_BLEU, METRIC_CHRF or METRIC_TER. The texts are valid UTF-8. Fails only for want of memory.
 */
drover_status translation_counts(metric_kind kind, const char *reply, char *const *references, size_t count,
                                 double counts[TRANSLATION_COUNTS], drover_error *err);
double translation_score(metric_kind kind, const double sums[TRANSLATION_COUNTS]);

#endif
