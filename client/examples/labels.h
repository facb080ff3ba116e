/* A column of labels. Only the whole of it tells which classes there are and what a list means, so values are
 * numbered as they come and joined to classes after the last row. */
#ifndef DROVER_CLIENT_EXAMPLES_LABELS_H
#define DROVER_CLIENT_EXAMPLES_LABELS_H

#include "client/examples/builder.h"
#include "client/examples/label_index.h"
#include "common/table.h"

/* The most rows times classes, where a row may have several. */
#define LABELS_MAX_TARGETS 250000000

typedef struct {
    examples_builder *b;
    const classify_labels *head; /* Or NULL. */
    label_index given, of_head;  /* Of the dataset's label_names, and of the head's. */

    text_table values; /* Distinct, and tidied: "1.0" is "1". */
    buffer places;     /* const char *: the file and line where each first stands. */
    buffer items;      /* uint32_t: the rows' values, end to end. */
    buffer counts;     /* uint32_t: how many each row has. */
    buffer scores;     /* float: one a row, in place of the last two. */
    bool lists;        /* Some row has a list. */
    buffer text;
} label_reader;

drover_status labels_open(label_reader *r, examples_builder *b, const classify_labels *head);
bool labels_are_scores(const label_reader *r);
/* Sets `*label` to 0, or to EXAMPLES_UNLABELLED. Such a row is counted on only under keep_unlabelled. `value`
 * may be NULL. */
drover_status labels_read(label_reader *r, const data_value *row, const data_value *value, int32_t *label);
/* Numbers the builder's labels by class, and sets the set's labelling. */
drover_status labels_finish(label_reader *r);
void labels_free(label_reader *r);

/* As numbers if they all are, which it returns, and otherwise by code point. */
bool labels_sort(const char **names, size_t count);

#endif
