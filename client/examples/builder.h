/* What the parts of examples_load share. Rows arrive one at a time, already picked and in order; a task turns
 * each into tokens and appends them. A task's errors do not name the row: the caller puts its place first.
 */
#ifndef DROVER_CLIENT_EXAMPLES_BUILDER_H
#define DROVER_CLIENT_EXAMPLES_BUILDER_H

#include "client/dataset/dataset.h"
#include "client/examples/examples.h"

#define EXAMPLES_MAX_TOKENS 1000000000

/* The arrays of an `examples`, while they grow and afterwards. */
struct examples_memory {
    buffer tokens, flags, lengths, lines, files, prompt_lengths, cuts;
    buffer labels, groups, genres, genre_names, inputs, references, warnings;
    arena text, row_texts; /* A flush empties the second. */
};

typedef struct {
    const config_dataset *dataset;
    const examples_options *options;
    const char *path; /* The dataset's, for errors. */
    examples *set;
    struct examples_memory *arrays;
    arena memory;    /* For what a task needs until the last row. */
    buffer wanted;   /* const char *: the columns that the task may ask for. */
    buffer optional; /* const char *: those that it uses if they are there. */
    dataset_reader reader;
    dataset_unused unused;
    /* Set where the task recognised the columns, rather than being told them: the rest are then named. */
    bool names_unused;
    bool flushed;
    drover_tokens encoded;
    drover_error *err;
} examples_builder;

/* examples_load for one path, without mix or replay. */
drover_status examples_load_files(const config_dataset *dataset, const examples_options *options,
                                  examples *out, drover_error *err);
/* Points the set to its arrays as they stand. */
drover_status examples_publish(examples *set, drover_error *err);

/* Adds the column that `path` starts with to those wanted. */
drover_status examples_want(examples_builder *b, const char *path);
/* Visits the rows that sort_by, offset and limit leave. */
drover_status examples_read_rows(examples_builder *b, data_visit *visit, void *user);

/* Adds to what examples_warning says. */
void examples_warn(examples_builder *b, const char *format, ...) PRINTF_LIKE(2, 3);

/* Appends an example. Its flags are zero, for the task to fill. */
drover_status examples_append(examples_builder *b, const data_value *row, const int32_t *tokens,
                              size_t length, bool cut, uint8_t **flags);
/* With keep_text, appends that example's texts. */
void examples_append_text(examples_builder *b, const char *input, const char *reference);

drover_status examples_build_causal_lm(examples_builder *b);
drover_status examples_build_classify(examples_builder *b);

/* Text with {column} fields; {{ and }} are braces. */
typedef struct examples_template {
    const char *literal;
    const char *field; /* Follows the literal; NULL in the last part. */
    const struct examples_template *next;
} examples_template;

/* `key` names the template in errors. */
drover_status examples_template_parse(arena *memory, const char *key, const char *text,
                                      const examples_template **out, drover_error *err);
/* Parses it, and wants its columns. NULL text gives NULL. */
drover_status examples_template_open(examples_builder *b, const char *key, const char *text,
                                     const examples_template **out);
/* Replaces the contents of `out`. A missing or null column is an error. */
drover_status examples_template_fill(const examples_template *template, const data_value *row, buffer *out,
                                     drover_error *err);

#endif
