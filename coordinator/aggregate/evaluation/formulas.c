#include "coordinator/aggregate/evaluation/formulas.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "coordinator/aggregate/evaluation/classes.h"
#include "coordinator/aggregate/evaluation/translation.h"

struct ranked {
    double value;
    size_t row;
};

static bool counts_classes(const measure *m) {
    metric_kind kind = m->metric->kind;
    return !m->multi_label && (kind == METRIC_F1 || kind == METRIC_MACRO_F1 || kind == METRIC_MCC);
}

static int compare_ranked(const void *left, const void *right) {
    const struct ranked *a = left, *b = right;
    return a->value != b->value ? (a->value > b->value) - (a->value < b->value)
                                : (a->row > b->row) - (a->row < b->row);
}

/* Terms may come from a file. */
static size_t class_of(double term) {
    return term >= 0 && term < MEASURE_MAX_CLASSES ? (size_t)term : 0;
}

bool formula_prepare(formula *f, const measure *m, arena *memory) {
    *f = (formula){.m = m, .classes = m->multi_label ? m->width : 2};
    for (size_t i = 0; counts_classes(m) && i < 2 * m->count; i++)
        f->classes = class_of(m->terms[i]) < f->classes ? f->classes : class_of(m->terms[i]) + 1;
    f->sums = ARENA_NEW(memory, double, 4 * f->classes + m->width);
    if (m->metric->kind != METRIC_SPEARMAN)
        return !memory->failed;
    f->ranks = ARENA_NEW(memory, double, 2 * m->count);
    for (size_t side = 0; side < 2; side++) {
        struct ranked *order = f->orders[side] = ARENA_NEW(memory, struct ranked, m->count);
        for (size_t i = 0; order && i < m->count; i++)
            order[i] = (struct ranked){m->terms[2 * i + side], i};
        if (order)
            qsort(order, m->count, sizeof *order, compare_ranked);
    }
    return !memory->failed;
}

/* ---- Sums ---- */

/* Leaves each column's sum in f->sums, and returns the number of rows. */
static double sum_terms(const formula *f, const uint32_t *weights) {
    size_t width = f->m->width;
    double rows = 0;
    memset(f->sums, 0, width * sizeof *f->sums);
    for (size_t i = 0; i < f->m->count; i++) {
        rows += weights[i];
        for (size_t j = 0; weights[i] && j < width; j++)
            f->sums[j] += weights[i] * f->m->terms[i * width + j];
    }
    return rows;
}

static double from_sums(const formula *f, const uint32_t *weights) {
    double rows = sum_terms(f, weights);
    const double *sums = f->sums;
    switch (f->m->metric->kind) {
    case METRIC_PERPLEXITY: return exp(-sums[0] / rows);
    case METRIC_WORD_PERPLEXITY:
    case METRIC_BYTE_PERPLEXITY: return exp(-sums[0] / sums[1]);
    case METRIC_BITS_PER_BYTE: return -sums[0] / sums[1] / M_LN2;
    case METRIC_LOSS: return sums[0] / sums[1];
    case METRIC_MICRO_F1: return sums[1] > 0 ? sums[0] / sums[1] : 0;
    case METRIC_RMSE: return sqrt(sums[0] / rows);
    case METRIC_BLEU:
    case METRIC_CHRF:
    case METRIC_TER: return translation_score(f->m->metric->kind, sums);
    default: return sums[0] / rows;
    }
}

/* ---- Classes, as scikit-learn has them: what would be 0 / 0 is 0 ---- */

static double f1(double hits, double labelled, double predicted) {
    return hits > 0 ? 2 * hits / (labelled + predicted) : 0;
}

static double from_classes(const formula *f, const uint32_t *weights) {
    double *hits = f->sums, *labelled = hits + f->classes, *predicted = labelled + f->classes;
    memset(f->sums, 0, 3 * f->classes * sizeof *f->sums);
    for (size_t i = 0; i < f->m->count; i++) {
        size_t label = class_of(f->m->terms[2 * i]), prediction = class_of(f->m->terms[2 * i + 1]);
        labelled[label] += weights[i];
        predicted[prediction] += weights[i];
        hits[label] += label == prediction ? weights[i] : 0;
    }
    if (f->m->metric->kind == METRIC_F1)
        return f1(hits[1], labelled[1], predicted[1]);
    double f1_sum = 0, present = 0, rows = 0, right = 0, both = 0, label_squares = 0, predicted_squares = 0;
    for (size_t i = 0; i < f->classes; i++) {
        f1_sum += f1(hits[i], labelled[i], predicted[i]);
        present += labelled[i] + predicted[i] > 0;
        rows += labelled[i];
        right += hits[i];
        both += labelled[i] * predicted[i];
        label_squares += labelled[i] * labelled[i];
        predicted_squares += predicted[i] * predicted[i];
    }
    if (f->m->metric->kind == METRIC_MACRO_F1)
        return f1_sum / present;
    double spread = (rows * rows - label_squares) * (rows * rows - predicted_squares);
    return spread > 0 ? (right * rows - both) / sqrt(spread) : 0;
}

static double multi_label_macro_f1(const formula *f, const uint32_t *weights) {
    size_t width = f->m->width;
    memset(f->sums, 0, 4 * width * sizeof *f->sums);
    for (size_t i = 0; i < f->m->count; i++)
        for (size_t j = 0; weights[i] && j < width; j++)
            f->sums[4 * j + class_of(f->m->terms[i * width + j]) % 4] += weights[i];
    double sum = 0;
    for (const double *cells = f->sums; cells < f->sums + 4 * width; cells += 4)
        sum += f1(cells[3], cells[3] + cells[1], cells[3] + cells[2]);
    return sum / (double)width;
}

static double calibration_error(const measure *m, const uint32_t *weights) {
    double gaps[CLASSES_CALIBRATION_BINS] = {0}, rows = 0, sum = 0;
    for (size_t i = 0; i < m->count; i++) {
        if (weights[i])
            gaps[classes_calibration_bin(m->terms[2 * i])] +=
                weights[i] * (m->terms[2 * i] - m->terms[2 * i + 1]);
        rows += weights[i];
    }
    for (size_t i = 0; i < CLASSES_CALIBRATION_BINS; i++)
        sum += fabs(gaps[i]);
    return sum / rows;
}

/* ---- Correlations ---- */

static double correlation(const double *pairs, size_t count, const uint32_t *weights) {
    double rows = 0, mean_x = 0, mean_y = 0, xx = 0, yy = 0, xy = 0;
    for (size_t i = 0; i < count; i++) {
        rows += weights[i];
        mean_x += weights[i] * pairs[2 * i];
        mean_y += weights[i] * pairs[2 * i + 1];
    }
    for (size_t i = 0; i < count; i++) {
        double x = pairs[2 * i] - mean_x / rows, y = pairs[2 * i + 1] - mean_y / rows;
        xx += weights[i] * x * x;
        yy += weights[i] * y * y;
        xy += weights[i] * x * y;
    }
    return xx > 0 && yy > 0 ? fmax(fmin(xy / sqrt(xx * yy), 1), -1) : NAN;
}

/* Equal values share the mean of their ranks. */
static void rank(const formula *f, size_t side, const uint32_t *weights) {
    const struct ranked *order = f->orders[side];
    double below = 0;
    for (size_t start = 0, end = 0; start < f->m->count; start = end) {
        double tied = weights[order[end++].row];
        while (end < f->m->count && order[end].value == order[start].value)
            tied += weights[order[end++].row];
        for (size_t i = start; i < end; i++)
            f->ranks[2 * order[i].row + side] = below + tied / 2;
        below += tied;
    }
}

double formula_value(const formula *f, const uint32_t *weights) {
    const measure *m = f->m;
    if (counts_classes(m))
        return from_classes(f, weights);
    switch (m->metric->kind) {
    case METRIC_MACRO_F1: return multi_label_macro_f1(f, weights);
    case METRIC_CALIBRATION_ERROR: return calibration_error(m, weights);
    case METRIC_PEARSON: return correlation(m->terms, m->count, weights);
    case METRIC_SPEARMAN:
        rank(f, 0, weights);
        rank(f, 1, weights);
        return correlation(f->ranks, m->count, weights);
    default: return from_sums(f, weights);
    }
}
