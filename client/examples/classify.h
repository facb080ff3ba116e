/* Labelled rows: single texts or pairs, each with a class, several classes or a score.
 *
 * examples_load reads them for CONFIG_TASK_CLASSIFY, CONFIG_TASK_REGRESS and CONFIG_TASK_MNLI, which is the
 * case of pairs with three fixed classes and, for a decoder, a prompt. It fills the set's `labels`, `groups`,
 * `digest` and `labelling`; with keep_text, `inputs` has the texts and `references` the second texts, or "".
 *
 * With prompts_only, labels are not read and only the tokens are filled.
 *
 * To score a head, pass its labels as examples_options.head. The file's labels are then joined to those by
 * name, else by number, the head decides between classes, several classes and a score, and a label that it
 * lacks is an error that names it. Without a head they are the dataset's label_names, else the file's,
 * sorted.
 */
#ifndef DROVER_CLIENT_EXAMPLES_CLASSIFY_H
#define DROVER_CLIENT_EXAMPLES_CLASSIFY_H

#include <stdint.h>

#include "common/buffer.h"

/* transformers' problem_type: single_label_classification, multi_label_classification and regression. */
typedef enum { CLASSIFY_SINGLE, CLASSIFY_MULTI, CLASSIFY_SCORE } classify_kind;

typedef struct {
    classify_kind kind;
    size_t count; /* 0: there is no head. A score has 1. */
    const char *const *names;
    /* The templates and the column of labels that it was trained with, or NULL. They serve a dataset that
     * gives none of its own. */
    const char *text, *text_pair, *column;
    /* A decoder's head for MNLI's labels that has no `text` reads pairs in this prompt; NULL: the harness's.
     */
    const char *mnli_template;
} classify_labels;

/* What a set's labels mean. The set owns all of it. */
typedef struct {
    /* CLASSIFY_SINGLE: a row's label is an index into these. Otherwise it is 0, and `targets` has the rest.
     * Either way it is EXAMPLES_UNLABELLED for a row without one, which only keep_unlabelled keeps. */
    classify_labels classes;
    /* [rows, classes.count]: 1 for each class that the row has and else 0, or its score. NULL for SINGLE. */
    const float *targets;
    /* NULL if logit i stands for class i. Otherwise [logits]: the class that each counts as. A file of
     * entailment and not_entailment has two classes, and both neutral and contradiction count as the second.
     * The logits are the head's or, for CONFIG_TASK_MNLI, entailment's, neutral's and contradiction's. */
    const uint32_t *logit_classes;
} classify_labelling;

/* Whether its names are only transformers' stand-ins: LABEL_0, LABEL_1 and so on. */
bool classify_is_unnamed(const classify_labels *head);
/* Appends a row's class, classes or score, safe for a terminal. */
void classify_append_label(const classify_labelling *labelling, int32_t label, size_t row, buffer *out);

#endif
