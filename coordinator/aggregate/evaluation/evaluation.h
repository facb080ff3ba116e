/* The scores of every stage's eval_dataset after every stage. A cell is reported only when all its shards
 * are there, and is summed in the order of its rows. */
#ifndef DROVER_COORDINATOR_AGGREGATE_EVALUATION_EVALUATION_H
#define DROVER_COORDINATOR_AGGREGATE_EVALUATION_EVALUATION_H

#include "coordinator/aggregate/aggregator.h"

/* Sets the summary's "forgetting" and "samples", and each stage's own scores in "stages", which must already
 * have an entry a stage. Adds the files of replies. */
drover_status aggregate_evaluations(aggregator *a, drover_error *err);

/* One of a result's files as a message in a->memory, or NULL. */
void *evaluation_read_message(const aggregator *a, const aggregate_job *job, const char *name,
                              const ProtobufCMessageDescriptor *type, drover_error *err);

#endif
