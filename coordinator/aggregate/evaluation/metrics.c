#include "coordinator/aggregate/evaluation/metrics.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/mnli.h"
#include "coordinator/aggregate/figures.h"
#include "coordinator/aggregate/statistics.h"

#define CALIBRATION_BINS 15
#define FAR_BETTER 0.2 /* Of accuracy. */

typedef struct {
    uint64_t cells[MNLI_LABELS][MNLI_LABELS]; /* Label by prediction. */
    uint64_t labelled[MNLI_LABELS], predicted[MNLI_LABELS];
    uint64_t scored, correct;
} confusion;

const char *validation_class_name(int32_t index) {
    return index == VALIDATION_UNLABELLED ? NULL : mnli_label_names[index];
}

int32_t validation_class_index(const char *name) {
    for (int32_t i = 0; name && i < MNLI_LABELS; i++)
        if (strcmp(name, mnli_label_names[i]) == 0)
            return i;
    return VALIDATION_UNLABELLED;
}

int32_t validation_predict(const float logits[MNLI_LABELS]) {
    int32_t best = 0;
    for (int32_t i = 1; i < MNLI_LABELS; i++)
        best = logits[i] > logits[best] ? i : best;
    return best;
}

static double log_probability(const validation_row *row, int32_t index) {
    double top = row->logits[row->prediction];
    double others = 0;
    for (int32_t i = 0; i < MNLI_LABELS; i++)
        others += i == row->prediction ? 0 : exp(row->logits[i] - top);
    return row->logits[index] - top - log1p(others);
}

static double confidence(const validation_row *row) {
    return exp(log_probability(row, row->prediction));
}

static confusion count_rows(const validation_row *rows, size_t count) {
    confusion counts = {0};
    for (const validation_row *row = rows; row < rows + count; row++) {
        if (row->label != VALIDATION_UNLABELLED) {
            counts.cells[row->label][row->prediction]++;
            counts.labelled[row->label]++;
            counts.predicted[row->prediction]++;
            counts.scored++;
            counts.correct += row->label == row->prediction;
        }
    }
    return counts;
}

static double share(double part, uint64_t whole) {
    return whole ? part / (double)whole : NAN;
}

/* As in scikit-learn, a class that never occurs has 0. */
static double share_or_zero(uint64_t part, uint64_t whole) {
    return whole ? (double)part / (double)whole : 0;
}

static double f1(const confusion *counts, int index) {
    return share_or_zero(2 * counts->cells[index][index], counts->labelled[index] + counts->predicted[index]);
}

/* Over the classes that occur as a label or a prediction, as in scikit-learn. */
static double macro_f1(const confusion *counts) {
    double sum = 0;
    uint64_t present = 0;
    for (int i = 0; i < MNLI_LABELS; i++) {
        sum += f1(counts, i);
        present += counts->labelled[i] + counts->predicted[i] > 0;
    }
    return share(sum, present);
}

static json_t *matrix(const confusion *counts) {
    json_t *lines = json_array();
    for (int i = 0; i < MNLI_LABELS; i++) {
        const uint64_t *line = counts->cells[i];
        figures_append(&lines,
                       json_pack("[III]", (json_int_t)line[0], (json_int_t)line[1], (json_int_t)line[2]));
    }
    return lines;
}

static json_t *by_class(const confusion *counts) {
    json_t *classes = json_object();
    for (int i = 0; i < MNLI_LABELS; i++) {
        uint64_t hits = counts->cells[i][i];
        figures_set(&classes, mnli_label_names[i],
                    json_pack("{sf sf sf sI}", "precision", share_or_zero(hits, counts->predicted[i]),
                              "recall", share_or_zero(hits, counts->labelled[i]), "f1", f1(counts, i),
                              "support", (json_int_t)counts->labelled[i]));
    }
    return classes;
}

static int32_t majority_class(const confusion *counts) {
    int32_t best = 0;
    for (int32_t i = 1; i < MNLI_LABELS; i++)
        best = counts->labelled[i] > counts->labelled[best] ? i : best;
    return best;
}

static double loss_sum(const validation_row *rows, size_t count) {
    double sum = 0;
    for (const validation_row *row = rows; row < rows + count; row++)
        sum -= row->label == VALIDATION_UNLABELLED ? 0 : log_probability(row, row->label);
    return sum;
}

/* The gap between confidence and correctness, summed within bins of confidence. A bin holds its upper edge.
 */
static double calibration_gap(const validation_row *rows, size_t count) {
    double gaps[CALIBRATION_BINS] = {0};
    for (const validation_row *row = rows; row < rows + count; row++) {
        if (row->label != VALIDATION_UNLABELLED) {
            double value = confidence(row);
            gaps[(int)ceil(value * CALIBRATION_BINS) - 1] += value - (row->label == row->prediction);
        }
    }
    double sum = 0;
    for (int i = 0; i < CALIBRATION_BINS; i++)
        sum += fabs(gaps[i]);
    return sum;
}

static json_t *by_genre(const validation_row *rows, size_t count, char *const *genres, size_t genre_count) {
    if (genre_count == 0)
        return json_null();
    struct tally {
        uint64_t scored, correct;
    } *tallies = calloc(genre_count, sizeof *tallies);
    if (!tallies)
        return NULL;
    for (const validation_row *row = rows; row < rows + count; row++) {
        tallies[row->genre].scored += row->label != VALIDATION_UNLABELLED;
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

static json_t *confident_errors(const validation_row *rows, size_t count) {
    const validation_row *worst[VALIDATION_CONFIDENT_ERRORS + 1];
    size_t kept = 0;
    for (const validation_row *row = rows; row < rows + count; row++) {
        if (row->label == VALIDATION_UNLABELLED || row->label == row->prediction)
            continue;
        size_t place = kept;
        for (; place > 0 && confidence(worst[place - 1]) < confidence(row); place--)
            worst[place] = worst[place - 1];
        worst[place] = row;
        kept += kept < VALIDATION_CONFIDENT_ERRORS;
    }
    json_t *errors = json_array();
    for (size_t i = 0; i < kept; i++) {
        figures_append(&errors,
                       json_pack("{sI ss ss sf}", "index", (json_int_t)(worst[i] - rows), "label",
                                 mnli_label_names[worst[i]->label], "prediction",
                                 mnli_label_names[worst[i]->prediction], "confidence", confidence(worst[i])));
    }
    return errors;
}

json_t *validation_metrics(const validation_row *rows, size_t count, char *const *genres,
                           size_t genre_count) {
    confusion counts = count_rows(rows, count);
    bool labelled = counts.scored > 0;
    int32_t majority = majority_class(&counts);
    json_t *all = json_object();
    figures_set(&all, "rows", figures_count(count));
    figures_set(&all, "scored", figures_count(counts.scored));
    figures_set(&all, "unlabelled", figures_count(count - counts.scored));
    figures_set(&all, "correct", figures_count(counts.correct));
    figures_set(&all, "accuracy", json_from_double(share((double)counts.correct, counts.scored)));
    figures_set(&all, "ci95", figures_interval(statistics_wilson(counts.correct, counts.scored)));
    figures_set(&all, "confusion", labelled ? matrix(&counts) : json_null());
    figures_set(&all, "by_class", labelled ? by_class(&counts) : json_null());
    figures_set(&all, "macro_f1", json_from_double(macro_f1(&counts)));
    figures_set(&all, "loss", json_from_double(share(loss_sum(rows, count), counts.scored)));
    figures_set(&all, "calibration_error",
                json_from_double(share(calibration_gap(rows, count), counts.scored)));
    figures_set(&all, "by_genre", by_genre(rows, count, genres, labelled ? genre_count : 0));
    figures_set(&all, "majority_label", labelled ? json_string(mnli_label_names[majority]) : json_null());
    figures_set(&all, "majority_baseline",
                json_from_double(share((double)counts.labelled[majority], counts.scored)));
    figures_set(&all, "confident_errors", confident_errors(rows, count));
    return all;
}

bool validation_better_order(const validation_row *rows, size_t count, int32_t renamed[MNLI_LABELS],
                             double *accuracy) {
    static const int32_t orders[][MNLI_LABELS] = {{0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};
    confusion counts = count_rows(rows, count);
    uint64_t best = 0;
    for (size_t order = 0; order < sizeof orders / sizeof *orders; order++) {
        uint64_t correct = 0;
        for (int i = 0; i < MNLI_LABELS; i++)
            correct += counts.cells[orders[order][i]][i];
        if (correct > best) {
            best = correct;
            memcpy(renamed, orders[order], sizeof orders[order]);
        }
    }
    *accuracy = share((double)best, counts.scored);
    /* On few rows some order beats a guessing model by luck, so the better one must be clear of chance. */
    return *accuracy >= share((double)counts.correct, counts.scored) + FAR_BETTER &&
           statistics_wilson(best, counts.scored).low > 0.4;
}

json_t *validation_difference(const validation_row *a, const validation_row *b, size_t count) {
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
    confusion first = count_rows(a, count);
    uint64_t scored = first.scored;
    uint64_t wins = json_array_size(gained);
    uint64_t losses = json_array_size(lost);
    double p_value = scored ? statistics_mcnemar(wins, losses) : NAN;

    json_t *all = json_object();
    figures_set(&all, "rows", figures_count(count));
    figures_set(&all, "scored", figures_count(scored));
    figures_set(&all, "accuracy_a", json_from_double(share((double)first.correct, scored)));
    figures_set(&all, "accuracy_b", json_from_double(share((double)(first.correct + wins - losses), scored)));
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

void validation_write_difference(const json_t *difference, const char *a, const char *b, buffer *out) {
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
