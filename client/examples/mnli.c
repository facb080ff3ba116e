#include "client/examples/mnli.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char *const TWO_CLASSES[] = {"entailment", "not_entailment"};

bool mnli_place_names(const char *const *names, uint32_t places[MNLI_LABELS]) {
    for (size_t label = 0; label < MNLI_LABELS; label++)
        for (places[label] = 0; strcasecmp(names[places[label]], mnli_label_names[label]) != 0;)
            if (++places[label] == MNLI_LABELS)
                return false;
    return true;
}

bool mnli_find_labels(const classify_labels *head, uint32_t places[MNLI_LABELS]) {
    return head->kind == CLASSIFY_SINGLE && head->count == MNLI_LABELS &&
           mnli_place_names(head->names, places);
}

static int32_t label_by_name(const char *text) {
    static const char *const SPELLINGS[][4] = {
        [EXAMPLES_ENTAILMENT] = {"entailment", "e", "entails"},
        [EXAMPLES_NEUTRAL] = {"neutral", "n"},
        [EXAMPLES_CONTRADICTION] = {"contradiction", "c", "contradictory"},
        [MNLI_NOT_ENTAILMENT] = {"not_entailment", "non_entailment", "no_entailment"}};
    for (int32_t label = 0; label < (int32_t)ARRAY_COUNT(SPELLINGS); label++)
        for (const char *const *name = SPELLINGS[label]; *name; name++)
            if (data_same_name(text, *name))
                return label;
    return EXAMPLES_UNLABELLED;
}

static drover_status label_by_number(mnli_reader *r, const examples_builder *b, const char *text,
                                     int32_t *label) {
    const config_strings *names = &b->dataset->label_names;
    size_t count = names->count ? names->count : MNLI_LABELS;
    char *end;
    double number = strtod(text, &end);
    bool numeric = end > text && !end[strspn(end, " \t")];
    if (numeric && number == -1)
        return DROVER_OK;
    if (numeric && number >= 0 && number < (double)count && number == (int)number) {
        r->assumed |= !names->count;
        *label = names->count ? label_by_name(names->items[(int)number]) : (int32_t)number;
    }
    if (*label != EXAMPLES_UNLABELLED)
        return DROVER_OK;
    return error_input(
        b->err,
        "the label '%.60s' is not entailment, neutral or contradiction, nor %s, nor - or -1 for "
        "none",
        text, count == 2 ? "0 or 1" : "0, 1 or 2");
}

drover_status mnli_read_label(mnli_reader *r, const examples_builder *b, const data_value *value,
                              int32_t *label) {
    *label = EXAMPLES_UNLABELLED;
    /* As names, "" and "-" are the same. */
    if (!value || value->kind == DATA_NULL || (value->kind == DATA_TEXT && data_same_name(value->text, "-")))
        return DROVER_OK;
    if ((*label = label_by_name(value->text)) == EXAMPLES_UNLABELLED)
        TRY(label_by_number(r, b, value->text, label));
    if (*label == EXAMPLES_UNLABELLED)
        return DROVER_OK;
    r->seen[*label] = true;
    if (r->seen[MNLI_NOT_ENTAILMENT] && (r->seen[EXAMPLES_NEUTRAL] || r->seen[EXAMPLES_CONTRADICTION]))
        return error_input(b->err, "the labels mix not_entailment with neutral or contradiction");
    return DROVER_OK;
}

drover_status mnli_finish_labels(const mnli_reader *r, examples_builder *b,
                                 const uint32_t places[MNLI_LABELS]) {
    int32_t *labels = BUFFER_ITEMS(&b->arrays->labels, int32_t);
    bool two = r->seen[MNLI_NOT_ENTAILMENT] || b->dataset->label_names.count == 2;
    for (size_t i = 0; i < BUFFER_COUNT(&b->arrays->labels, int32_t); i++)
        if (labels[i] != EXAMPLES_UNLABELLED)
            labels[i] = two ? labels[i] != EXAMPLES_ENTAILMENT : (int32_t)places[labels[i]];
    const char **names = ARENA_NEW(&b->arrays->text, const char *, MNLI_LABELS);
    uint32_t *classes = ARENA_NEW(&b->arrays->text, uint32_t, MNLI_LABELS);
    if (!names || !classes)
        return error_memory(b->err);
    const classify_labels *head = b->options->task == CONFIG_TASK_MNLI ? NULL : b->options->head;
    for (size_t label = 0; label < MNLI_LABELS; label++) {
        names[label] = head ? arena_strdup(&b->arrays->text, head->names[label]) : mnli_label_names[label];
        classes[places[label]] = label != EXAMPLES_ENTAILMENT;
    }
    b->set->labelling =
        two ? (classify_labelling){.classes = {.count = 2, .names = TWO_CLASSES}, .logit_classes = classes}
            : (classify_labelling){.classes = {.count = MNLI_LABELS, .names = names}};
    if (r->assumed && r->seen[EXAMPLES_ENTAILMENT] && r->seen[EXAMPLES_NEUTRAL] &&
        !r->seen[EXAMPLES_CONTRADICTION])
        examples_warn(
            b, "only the labels 0 and 1 occur, and are read as entailment and neutral; for two classes "
               "give label_names: [entailment, not_entailment] as in RTE, or [not_entailment, "
               "entailment] as in WNLI");
    else if (r->assumed && (places[EXAMPLES_ENTAILMENT] != 0 || places[EXAMPLES_NEUTRAL] != 1))
        examples_warn(
            b, "0, 1 and 2 are read as entailment, neutral and contradiction, which is not the order of "
               "the classifier's labels; label_names says otherwise");
    return DROVER_OK;
}
