#include "coordinator/aggregate/evaluation/samples.h"

#include <math.h>

#include "coordinator/aggregate/evaluation/judge.h"
#include "coordinator/aggregate/evaluation/preference.h"
#include "coordinator/aggregate/figures.h"

#define OUTPUT(name) DROVER__TASK_OUTPUT__TASK_OUTPUT_##name

const char *samples_output_name(Drover__TaskOutput output) {
    static const char *const names[] = {"multiple_choice", "loglikelihood", "loglikelihood_rolling",
                                        "generate_until",  "classify",      "multi_label",
                                        "regress",         "preference"};
    return names[output];
}

/* ---- Figures ---- */

json_t *samples_metrics(const piece *p) {
    json_t *values = json_object(), *intervals = json_object(), *errors = json_object(),
           *lower = json_array();
    for (const measure *m = p->measures; m < p->measures + p->measure_count; m++) {
        figures_set(&values, m->name, json_from_double(m->estimate.value));
        figures_set(&intervals, m->name, figures_interval(m->estimate.interval));
        figures_set(&errors, m->name, json_from_double(m->estimate.standard_error));
        if (m->metric->lower_is_better)
            figures_append(&lower, json_from_text(m->name));
    }
    return json_pack("{so so so so}", "metrics", values, "ci95", intervals, "stderr", errors,
                     "lower_is_better", lower);
}

static json_t *multi_label_classes(const piece *p) {
    json_t *classes = json_object();
    for (size_t i = 0; i < p->answers.logit_count; i++) {
        double hits = 0, labelled = 0, predicted = 0;
        for (size_t row = 0; row < p->row_count; row++) {
            bool label = judge_has_label(p, row, i), said = piece_logits(p, row)[i] > 0;
            hits += label && said;
            labelled += label;
            predicted += said && !p->rows[row]->unlabelled;
        }
        figures_set(&classes, p->logit_labels[i],
                    json_pack("{sf sf sf sI}", "precision", hits / fmax(predicted, 1), "recall",
                              hits / fmax(labelled, 1), "f1", 2 * hits / fmax(labelled + predicted, 1),
                              "support", (json_int_t)labelled));
    }
    return json_pack("{so}", "by_class", classes);
}

json_t *samples_classes(const piece *p, const char *text_key, const char *pair_key) {
    if (p->task->output == OUTPUT(MULTI_LABEL))
        return multi_label_classes(p);
    if (p->task->output != OUTPUT(CLASSIFY))
        return json_null();
    json_t *all = classes_figures(&(class_set){p->classes, p->row_count, p->class_names, p->class_count,
                                               p->task->genres, p->task->n_genres});
    const json_t *errors = json_object_get(all, "confident_errors");
    for (size_t i = 0; i < json_array_size(errors); i++) {
        json_t *item = json_array_get(errors, i);
        const Drover__TaskRow *row = p->rows[json_get_integer(item, "index", 0)];
        if (json_object_update_new(item, json_pack("{so so}", text_key, json_from_text(row->text), pair_key,
                                                   json_from_text(row->text_pair))) != 0) {
            json_decref(all);
            return NULL;
        }
    }
    return all;
}

/* ---- Rows ---- */

static json_t *number(double value) {
    return value == floor(value) && fabs(value) < 0x1p53 ? json_integer((json_int_t)value)
                                                         : json_from_double(value);
}

/* None is null, one is itself, and several are a list. */
static json_t *one_or_list(json_t *list) {
    if (!list || json_array_size(list) > 1)
        return list;
    json_t *only = json_array_size(list) ? json_incref(json_array_get(list, 0)) : json_null();
    json_decref(list);
    return only;
}

static json_t *texts_json(char *const *texts, const uint32_t *indexes, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        figures_append(&list, json_from_text(texts[indexes ? indexes[i] : i]));
    return list;
}

json_t *samples_label_text(const piece *p, size_t index) {
    const Drover__TaskRow *row = p->rows[index];
    if (row->unlabelled)
        return json_null();
    switch (p->task->output) {
    case OUTPUT(MULTIPLE_CHOICE): return one_or_list(texts_json(row->choices, row->gold, row->n_gold));
    case OUTPUT(CLASSIFY): return one_or_list(texts_json(p->class_names, row->gold, row->n_gold));
    case OUTPUT(MULTI_LABEL): return texts_json(p->class_names, row->gold, row->n_gold);
    case OUTPUT(REGRESS): return json_from_float((float)row->score);
    default: return one_or_list(texts_json(row->references, NULL, row->n_references));
    }
}

json_t *samples_prediction_text(const piece *p, size_t row) {
    switch (p->task->output) {
    case OUTPUT(MULTIPLE_CHOICE): return json_from_text(p->rows[row]->choices[p->classes[row].prediction]);
    case OUTPUT(CLASSIFY): return json_from_text(p->class_names[p->classes[row].prediction]);
    case OUTPUT(GENERATE_UNTIL): return json_from_text(p->filtered[row]);
    case OUTPUT(REGRESS): return json_from_float(piece_logits(p, row)[0]);
    case OUTPUT(MULTI_LABEL): break;
    default: return json_null();
    }
    json_t *labels = json_array();
    for (size_t i = 0; i < p->answers.logit_count; i++)
        if (piece_logits(p, row)[i] > 0)
            figures_append(&labels, json_from_text(p->logit_labels[i]));
    return labels;
}

static json_t *choices_line(const piece *p, size_t index) {
    const Drover__TaskRow *row = p->rows[index];
    json_t *scores = json_array(), *gold = json_array();
    for (size_t i = 0; i < row->n_choices; i++)
        figures_append(&scores, json_from_double(p->answers.loglikelihoods[p->first[index] + i]));
    for (size_t i = 0; i < row->n_gold && !row->unlabelled; i++)
        figures_append(&gold, figures_count(row->gold[i]));
    return json_pack("{so si so}", "loglikelihoods", scores, "prediction", p->classes[index].prediction,
                     "label", one_or_list(gold));
}

static json_t *likelihood_line(const piece *p, size_t row) {
    json_t *line = json_pack("{s[o]}", "loglikelihoods", json_from_double(judge_loglikelihood(p, row)));
    if (p->task->output == OUTPUT(LOGLIKELIHOOD)) {
        figures_set(&line, "greedy", json_boolean(p->answers.greedy[p->first[row]]));
        figures_set(&line, "label", samples_label_text(p, row));
    }
    return line;
}

static json_t *reply_line(const piece *p, size_t row) {
    size_t first = p->first[row], count = p->first[row + 1] - first;
    json_t *line = json_pack("{so sb}", "reply", json_from_text(p->answers.replies[first]), "cut",
                             p->answers.cut[first]);
    if (count > 1)
        figures_set(&line, "replies", texts_json(p->answers.replies + first, NULL, count));
    if (p->task->n_filters > 1) {
        json_t *answers = json_object();
        for (size_t i = 0; i < p->task->n_filters; i++)
            figures_set(&answers, p->task->filters[i]->name,
                        json_from_text(p->filtered[i * p->row_count + row]));
        figures_set(&line, "filtered", answers);
    }
    if (p->task->n_filters > 0 || !p->rows[row]->unlabelled)
        figures_set(&line, "prediction", samples_prediction_text(p, row));
    return line;
}

json_t *samples_logits(const piece *p, size_t row) {
    json_t *logits = json_object();
    for (size_t i = 0; i < p->answers.logit_count; i++)
        figures_set(&logits, p->logit_labels[i], json_from_float(piece_logits(p, row)[i]));
    return logits;
}

static json_t *logits_line(const piece *p, size_t row) {
    return json_pack("{so so}", "prediction", samples_prediction_text(p, row), "logits",
                     samples_logits(p, row));
}

json_t *samples_terms(const piece *p, size_t place) {
    json_t *all = json_object();
    for (const measure *m = p->measures; m < p->measures + p->measure_count; m++) {
        json_t *terms = json_array();
        for (size_t i = 0; i < m->width; i++)
            figures_append(&terms, number(m->terms[place * m->width + i]));
        figures_set(&all, m->name, one_or_list(terms));
    }
    return all;
}

static json_t *row_line(const piece *p, size_t row) {
    json_t *line = json_pack("{so}", "index", figures_count(row));
    if (p->answers.loglikelihoods) {
        figures_merge(&line, p->reference ? preference_line(p, row)
                             : p->classes ? choices_line(p, row)
                                          : likelihood_line(p, row));
        return line;
    }
    figures_merge(&line, p->answers.replies ? reply_line(p, row) : logits_line(p, row));
    if (p->measure_count > 0)
        figures_set(&line, "label", samples_label_text(p, row));
    return line;
}

drover_status samples_add_file(aggregator *a, const piece *p, const char *name, drover_error *err) {
    buffer lines = {0};
    for (size_t row = 0, place = 0; row < p->row_count; row++) {
        json_t *line = row_line(p, row);
        if (p->measure_count > 0 && place < p->measures->count && p->measures->rows[place] == row)
            figures_set(&line, "terms", samples_terms(p, place++));
        figures_write_line(&lines, line);
    }
    drover_status status = aggregator_add_file(a, name, &lines, err);
    buffer_free(&lines);
    return status;
}
