/* The labels of natural language inference, in the spellings of MNLI, SNLI, ANLI, RTE, WNLI and HANS. */
#ifndef DROVER_CLIENT_EXAMPLES_MNLI_H
#define DROVER_CLIENT_EXAMPLES_MNLI_H

#include "client/examples/builder.h"
#include "common/mnli.h"

enum { MNLI_NOT_ENTAILMENT = MNLI_LABELS };

/* Start from {0}. */
typedef struct {
    bool seen[MNLI_LABELS + 1];
    bool assumed; /* A number was read as GLUE's MNLI has it, for want of label_names. */
} mnli_reader;

/* Whether a head has just the three labels. If so, `places` says where each stands in it. */
bool mnli_find_labels(const classify_labels *head, uint32_t places[MNLI_LABELS]);
/* The same for three names. On failure `places` means nothing. */
bool mnli_place_names(const char *const *names, uint32_t places[MNLI_LABELS]);

/* EXAMPLES_ENTAILMENT and so on, MNLI_NOT_ENTAILMENT or EXAMPLES_UNLABELLED. `value` may be NULL. */
drover_status mnli_read_label(mnli_reader *r, const examples_builder *b, const data_value *value,
                              int32_t *label);
/* Renumbers the labels so read for a head with these places, and sets the set's labelling. */
drover_status mnli_finish_labels(const mnli_reader *r, examples_builder *b,
                                 const uint32_t places[MNLI_LABELS]);

#endif
