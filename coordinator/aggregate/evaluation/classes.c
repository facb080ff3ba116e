#include "coordinator/aggregate/evaluation/classes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "coordinator/aggregate/figures.h"
#include "proto/requests.h"

#define FAR_BETTER 0.2 /* Of accuracy. */

/* ---- One row ---- */

static double log_probability(const float *logits, const uint32_t *classes, size_t count, int32_t class) {
    size_t best = requests_best_logit(logits, count), own = count;
    for (size_t i = 0; i < count; i++)
        if (classes[i] == (uint32_t) class && (own == count || logits[i] > logits[own]))
            own = i;
    if (own == count)
        return -INFINITY;
    /* Each sum leaves out its largest term, which is 1. */
    double top = logits[best], own_top = logits[own], others = 0, own_others = 0;
    for (size_t i = 0; i < count; i++) {
        others += i == best ? 0 : exp(logits[i] - top);
        own_others += i == own || classes[i] != (uint32_t) class ? 0 : exp(logits[i] - own_top);
    }
    return own_top - top - log1p(others) + log1p(own_others);
}

void classes_judge(const float *logits, const uint32_t *classes, size_t count, class_row *row) {
    row->prediction = (int32_t)classes[requests_best_logit(logits, count)];
    row->confidence = exp(log_probability(logits, classes, count, row->prediction));
    row->loss = row->label == CLASSES_UNLABELLED ? 0 : -log_probability(logits, classes, count, row->label);
}

size_t classes_calibration_bin(double confidence) {
    return (size_t)fmin(fmax(ceil(confidence * CLASSES_CALIBRATION_BINS), 1), CLASSES_CALIBRATION_BINS) - 1;
}

/* ---- All rows ---- */

typedef struct {
    uint64_t labelled, predicted, hits;
} class_tally;

typedef struct {
    int32_t label, prediction;
    uint64_t count;
} confusion_cell;

typedef struct {
    const class_set *set;
    class_tally *classes;
    confusion_cell *errors; /* The cells off the diagonal that are not 0, largest first. */
    size_t error_count;
    uint64_t scored, correct;
} confusion;

static int compare_cells(const void *left, const void *right) {
    const confusion_cell *a = left, *b = right;
    if (a->count != b->count)
        return a->count > b->count ? -1 : 1;
    return a->label != b->label ? a->label - b->label : a->prediction - b->prediction;
}

static void count_rows(confusion *c) {
    size_t wrong = 0;
    for (const class_row *row = c->set->rows; row < c->set->rows + c->set->count; row++) {
        if (row->label == CLASSES_UNLABELLED)
            continue;
        c->classes[row->label].labelled++;
        c->classes[row->prediction].predicted++;
        c->classes[row->label].hits += row->label == row->prediction;
        c->scored++;
        c->correct += row->label == row->prediction;
        if (row->label != row->prediction)
            c->errors[wrong++] = (confusion_cell){row->label, row->prediction, 1};
    }
    qsort(c->errors, wrong, sizeof *c->errors, compare_cells);
    for (size_t i = 0; i < wrong; i++) {
        confusion_cell *last = c->error_count ? &c->errors[c->error_count - 1] : NULL;
        if (last && last->label == c->errors[i].label && last->prediction == c->errors[i].prediction)
            last->count++;
        else
            c->errors[c->error_count++] = c->errors[i];
    }
    qsort(c->errors, c->error_count, sizeof *c->errors, compare_cells);
}

static double share(double part, uint64_t whole) {
    return whole ? part / (double)whole : NAN;
}

/* As in scikit-learn, a class that never occurs has 0. */
static double share_or_zero(uint64_t part, uint64_t whole) {
    return whole ? (double)part / (double)whole : 0;
}

static double f1(const class_tally *tally) {
    return share_or_zero(2 * tally->hits, tally->labelled + tally->predicted);
}

/* Over the classes that occur as a label or a prediction, as in scikit-learn. */
static double macro_f1(const confusion *c) {
    double sum = 0;
    uint64_t present = 0;
    for (const class_tally *tally = c->classes; tally < c->classes + c->set->class_count; tally++) {
        sum += f1(tally);
        present += tally->labelled + tally->predicted > 0;
    }
    return share(sum, present);
}

/* Label by prediction. */
static json_t *matrix(const confusion *c) {
    json_t *lines = json_array();
    for (size_t i = 0; i < c->set->class_count; i++) {
        json_t *line = json_array();
        for (size_t j = 0; j < c->set->class_count; j++)
            figures_append(&line, figures_count(i == j ? c->classes[i].hits : 0));
        figures_append(&lines, line);
    }
    for (const confusion_cell *cell = c->errors; lines && cell < c->errors + c->error_count; cell++) {
        json_t *line = json_array_get(lines, (size_t)cell->label);
        json_integer_set(json_array_get(line, (size_t)cell->prediction), (json_int_t)cell->count);
    }
    return lines;
}

static json_t *commonest_confusions(const confusion *c) {
    json_t *list = json_array();
    for (size_t i = 0; i < c->error_count && i < CLASSES_CONFUSIONS; i++) {
        figures_append(&list,
                       json_pack("{so so so}", "label", json_from_text(c->set->names[c->errors[i].label]),
                                 "prediction", json_from_text(c->set->names[c->errors[i].prediction]), "rows",
                                 figures_count(c->errors[i].count)));
    }
    return list;
}

static json_t *by_class(const confusion *c) {
    json_t *classes = json_object();
    for (size_t i = 0; i < c->set->class_count; i++) {
        const class_tally *tally = &c->classes[i];
        figures_set(&classes, c->set->names[i],
                    json_pack("{sf sf sf sI}", "precision", share_or_zero(tally->hits, tally->predicted),
                              "recall", share_or_zero(tally->hits, tally->labelled), "f1", f1(tally),
                              "support", (json_int_t)tally->labelled));
    }
    return classes;
}

static size_t majority_class(const confusion *c) {
    size_t best = 0;
    for (size_t i = 1; i < c->set->class_count; i++)
        best = c->classes[i].labelled > c->classes[best].labelled ? i : best;
    return best;
}

static double loss_sum(const class_row *rows, size_t count) {
    double sum = 0;
    for (const class_row *row = rows; row < rows + count; row++)
        sum += row->loss;
    return sum;
}

/* The gap between confidence and correctness, summed within bins of confidence. */
static double calibration_gap(const class_row *rows, size_t count) {
    double gaps[CLASSES_CALIBRATION_BINS] = {0};
    for (const class_row *row = rows; row < rows + count; row++)
        if (row->label != CLASSES_UNLABELLED)
            gaps[classes_calibration_bin(row->confidence)] +=
                row->confidence - (row->label == row->prediction);
    double sum = 0;
    for (int i = 0; i < CLASSES_CALIBRATION_BINS; i++)
        sum += fabs(gaps[i]);
    return sum;
}

/* The bins that hold any row. */
static json_t *calibration_bins(const class_row *rows, size_t count) {
    struct {
        uint64_t rows, right;
        double confidence;
    } bins[CLASSES_CALIBRATION_BINS] = {0};
    for (const class_row *row = rows; row < rows + count; row++) {
        size_t bin = classes_calibration_bin(row->confidence);
        bins[bin].rows += row->label != CLASSES_UNLABELLED;
        bins[bin].right += row->label == row->prediction;
        bins[bin].confidence += row->label != CLASSES_UNLABELLED ? row->confidence : 0;
    }
    json_t *list = json_array();
    for (size_t i = 0; i < CLASSES_CALIBRATION_BINS; i++) {
        if (bins[i].rows > 0) {
            figures_append(&list, json_pack("{so sf sf}", "rows", figures_count(bins[i].rows), "confidence",
                                            share(bins[i].confidence, bins[i].rows), "accuracy",
                                            share((double)bins[i].right, bins[i].rows)));
        }
    }
    return list;
}

static json_t *by_genre(const class_row *rows, size_t count, char *const *genres, size_t genre_count) {
    if (genre_count == 0)
        return json_null();
    struct tally {
        uint64_t scored, correct;
    } *tallies = calloc(genre_count, sizeof *tallies);
    if (!tallies)
        return NULL;
    for (const class_row *row = rows; row < rows + count; row++) {
        tallies[row->genre].scored += row->label != CLASSES_UNLABELLED;
        tallies[row->genre].correct += row->label == row->prediction;
    }
    json_t *all = json_object();
    for (size_t i = 0; i < genre_count; i++) {
        struct tally tally = tallies[i];
        figures_set(&all, genres[i],
                    json_pack("{sI sI so so}", "scored", (json_int_t)tally.scored, "correct",
                              (json_int_t)tally.correct, "accuracy",
                              json_from_double(share((double)tally.correct, tally.scored)), "ci95",
                              figures_interval(statistics_wilson(tally.correct, tally.scored))));
    }
    free(tallies);
    return all;
}

static json_t *confident_errors(const class_row *rows, size_t count, char *const *names) {
    const class_row *worst[CLASSES_CONFIDENT_ERRORS + 1];
    size_t kept = 0;
    for (const class_row *row = rows; row < rows + count; row++) {
        if (row->label == CLASSES_UNLABELLED || row->label == row->prediction)
            continue;
        size_t place = kept;
        for (; place > 0 && worst[place - 1]->confidence < row->confidence; place--)
            worst[place] = worst[place - 1];
        worst[place] = row;
        kept += kept < CLASSES_CONFIDENT_ERRORS;
    }
    json_t *errors = json_array();
    for (size_t i = 0; i < kept; i++) {
        figures_append(&errors, json_pack("{sI so so sf}", "index", (json_int_t)(worst[i] - rows), "label",
                                          json_from_text(names[worst[i]->label]), "prediction",
                                          json_from_text(names[worst[i]->prediction]), "confidence",
                                          worst[i]->confidence));
    }
    return errors;
}

static json_t *all_figures(const confusion *c) {
    const class_set *set = c->set;
    bool labelled = c->scored > 0;
    size_t majority = majority_class(c);
    json_t *all = json_object();
    figures_set(&all, "rows", figures_count(set->count));
    figures_set(&all, "scored", figures_count(c->scored));
    figures_set(&all, "unlabelled", figures_count(set->count - c->scored));
    figures_set(&all, "correct", figures_count(c->correct));
    figures_set(&all, "accuracy", json_from_double(share((double)c->correct, c->scored)));
    figures_set(&all, "ci95", figures_interval(statistics_wilson(c->correct, c->scored)));
    json_t *labels = json_array();
    for (size_t i = 0; i < set->class_count; i++)
        figures_append(&labels, json_from_text(set->names[i]));
    figures_set(&all, "labels", labels);
    figures_set(&all, "confusion",
                labelled && set->class_count <= CLASSES_MOST_IN_MATRIX ? matrix(c) : json_null());
    figures_set(&all, "confusions", commonest_confusions(c));
    figures_set(&all, "by_class", labelled ? by_class(c) : json_null());
    figures_set(&all, "macro_f1", json_from_double(macro_f1(c)));
    figures_set(&all, "loss", json_from_double(share(loss_sum(set->rows, set->count), c->scored)));
    figures_set(&all, "calibration_error",
                json_from_double(share(calibration_gap(set->rows, set->count), c->scored)));
    figures_set(&all, "calibration", calibration_bins(set->rows, set->count));
    figures_set(&all, "by_genre",
                by_genre(set->rows, set->count, set->genres, labelled ? set->genre_count : 0));
    figures_set(&all, "majority_label", json_from_text(labelled ? set->names[majority] : NULL));
    figures_set(&all, "majority_baseline",
                json_from_double(share((double)c->classes[majority].labelled, c->scored)));
    figures_set(&all, "confident_errors", confident_errors(set->rows, set->count, set->names));
    return all;
}

json_t *classes_figures(const class_set *set) {
    confusion c = {.set = set,
                   .classes = calloc(set->class_count + 1, sizeof *c.classes),
                   .errors = calloc(set->count + 1, sizeof *c.errors)};
    json_t *all = NULL;
    if (c.classes && c.errors) {
        count_rows(&c);
        all = all_figures(&c);
    }
    free(c.classes);
    free(c.errors);
    return all;
}

/* ---- Other readings of the same rows ---- */

static uint64_t count_right(const class_row *rows, size_t count, const int32_t *renamed, uint64_t *scored) {
    uint64_t right = 0;
    *scored = 0;
    for (const class_row *row = rows; row < rows + count; row++) {
        *scored += row->label != CLASSES_UNLABELLED;
        right += row->label == (renamed ? renamed[row->prediction] : row->prediction);
    }
    return right;
}

bool classes_better_order(const class_row *rows, size_t count, int32_t renamed[3], double *accuracy) {
    static const int32_t orders[][3] = {{0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};
    uint64_t scored, best = 0, correct = count_right(rows, count, NULL, &scored);
    for (size_t order = 0; order < ARRAY_COUNT(orders); order++) {
        uint64_t right = count_right(rows, count, orders[order], &scored);
        if (right > best) {
            best = right;
            memcpy(renamed, orders[order], sizeof orders[order]);
        }
    }
    *accuracy = share((double)best, scored);
    /* On few rows some order beats a guessing model by luck, so the better one must be clear of chance. */
    return *accuracy >= share((double)correct, scored) + FAR_BETTER &&
           statistics_wilson(best, scored).low > 0.4;
}

json_t *classes_difference(const class_row *a, const class_row *b, size_t count) {
    json_t *gained = json_array();
    json_t *lost = json_array();
    json_t *other = json_array();
    for (size_t i = 0; i < count; i++) {
        if (a[i].prediction != b[i].prediction) {
            json_t **kind = b[i].prediction == b[i].label   ? &gained
                            : a[i].prediction == a[i].label ? &lost
                                                            : &other;
            figures_append(kind, figures_count(i));
        }
    }
    uint64_t scored, correct = count_right(a, count, NULL, &scored);
    uint64_t wins = json_array_size(gained);
    uint64_t losses = json_array_size(lost);
    double p_value = scored ? statistics_mcnemar(wins, losses) : NAN;

    json_t *all = json_object();
    figures_set(&all, "rows", figures_count(count));
    figures_set(&all, "scored", figures_count(scored));
    figures_set(&all, "accuracy_a", json_from_double(share((double)correct, scored)));
    figures_set(&all, "accuracy_b", json_from_double(share((double)(correct + wins - losses), scored)));
    figures_set(&all, "difference", json_from_double(share((double)wins - (double)losses, scored)));
    figures_set(&all, "ci95", figures_interval(statistics_paired_change(wins, losses, scored)));
    figures_set(&all, "mcnemar_p", json_from_double(p_value));
    figures_set(&all, "significant", json_boolean(p_value < STATISTICS_ALPHA));
    figures_set(&all, "gained", figures_count(wins));
    figures_set(&all, "lost", figures_count(losses));
    figures_set(&all, "changed", figures_count(wins + losses + json_array_size(other)));
    figures_set(&all, "flipped", json_pack("{so so so}", "gained", gained, "lost", lost, "other", other));
    return all;
}

void classes_write_difference(const json_t *difference, const char *a, const char *b, buffer *out) {
    double changed = figures_get(difference, "changed");
    double points = 100 * figures_get(difference, "difference");
    if (changed == 0) {
        buffer_printf(out, "%s makes the same predictions as %s.", b, a);
        return;
    }
    if (isnan(points)) {
        buffer_printf(out, "%s and %s differ on %.0f of %.0f unlabelled rows.", b, a, changed,
                      figures_get(difference, "rows"));
        return;
    }
    if (points == 0)
        buffer_printf(out, "%s is level with %s (", b, a);
    else
        buffer_printf(out, "%s is %.2f points %s %s (", b, fabs(points), points < 0 ? "below" : "above", a);
    const json_t *interval = json_object_get(difference, "ci95");
    if (json_is_array(interval)) {
        buffer_printf(out, "95%% interval %+.2f to %+.2f; ",
                      100 * json_number_value(json_array_get(interval, 0)),
                      100 * json_number_value(json_array_get(interval, 1)));
    }
    buffer_printf(
        out, "%.0f rows gained, %.0f lost; McNemar's p = %.2g): %s.", figures_get(difference, "gained"),
        figures_get(difference, "lost"), figures_get(difference, "mcnemar_p"),
        json_is_true(json_object_get(difference, "significant")) ? "a real difference" : "within the noise");
}
