/* What the aggregators share. Each turns the jobs for its section of one variant into files and into keys of
 * that variant's summary. Any job may lack its result: an aggregator reports what there is. */
#ifndef DROVER_COORDINATOR_AGGREGATE_AGGREGATOR_H
#define DROVER_COORDINATOR_AGGREGATE_AGGREGATOR_H

#include "common/json.h"
#include "coordinator/aggregate/aggregate.h"

/* One role of one job. */
typedef struct {
    const aggregate_job *job;
    const uint32_t *place; /* As its splitter gave it. */
    size_t place_count;
} aggregate_use;

typedef struct {
    const Drover__Variant *variant;
    const aggregate_use *uses; /* The variant's, of every kind, in order of kind and then of place. */
    size_t use_count;
    const blob_store *store;
    arena *memory; /* Lasts until the variant is done. */
    /* Has "validation_accuracy" as null, and "sweep", "stages", "validation", "evaluation" and
     * "evaluation_comparisons" as empty arrays. */
    json_t *summary;

    struct aggregate_builder *builder;
} aggregator;

/* The run of uses whose job is of this kind. */
const aggregate_use *aggregator_uses(const aggregator *a, Drover__Job__KindCase kind, size_t *count);

/* Names are relative to the variant's folder. */
drover_status aggregator_add_blob(aggregator *a, const char *name, const Drover__Blob *blob,
                                  drover_error *err);
/* Fails if the buffer has. */
drover_status aggregator_add_file(aggregator *a, const char *name, const buffer *contents, drover_error *err);
/* Adds the value as an indented file, and releases it. NULL means that memory ran out. */
drover_status aggregator_add_json(aggregator *a, const char *name, json_t *value, drover_error *err);

/* Appends a job's metric lines: its result's, or else those up to its last checkpoint. */
drover_status aggregator_read_lines(const aggregator *a, const aggregate_job *job, buffer *out,
                                    drover_error *err);
/* Parses one of a result's files. It is an input error if the job has none of that name. */
drover_status aggregator_read_json(const aggregator *a, const aggregate_job *job, const char *name,
                                   json_t **value, drover_error *err);

/* The same as a message in a->memory, or NULL. */
void *aggregator_read_message(const aggregator *a, const aggregate_job *job, const char *name,
                              const ProtobufCMessageDescriptor *type, drover_error *err);

/* Add a sentence to the summary's "findings" or "warnings", which the terminal and the report show. A job's
 * notes become warnings without this. */
void aggregator_find(aggregator *a, const char *format, ...) PRINTF_LIKE(2, 3);
void aggregator_warn(aggregator *a, const char *format, ...) PRINTF_LIKE(2, 3);

/* The aggregators. Each is called only if its section is there. An input error fails the run, but the others
 * still report. */
drover_status aggregate_sweep(aggregator *a, drover_error *err);
drover_status aggregate_stages(aggregator *a, drover_error *err);
/* After the stages, whose entries it completes. */
drover_status aggregate_evaluation(aggregator *a, drover_error *err);

/* For a grid: `summaries` holds each variant's summary, with its "variant" and "grid". Sets "variants" in
 * `top`, best first, and "validation_accuracy" to the best one's. */
drover_status aggregate_rank_variants(const json_t *summaries, json_t *top, drover_error *err);

#endif
