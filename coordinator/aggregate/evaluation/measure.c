#include "coordinator/aggregate/evaluation/measure.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/random.h"
#include "coordinator/aggregate/evaluation/formulas.h"
#include "coordinator/aggregate/evaluation/translation.h"
#include "coordinator/aggregate/figures.h"

/* A large task gets fewer resamples, so that it reads about RESAMPLED_TERMS in all. */
enum { MOST_RESAMPLES = 1999, LEAST_RESAMPLES = 199, RESAMPLED_TERMS = 1 << 24 };

bool measure_is_share(const metric_info *metric) {
    return metric->kind <= METRIC_EXACT_MATCH;
}

size_t measure_width(const metric_info *metric, bool multi_label) {
    switch (metric->kind) {
    case METRIC_BRIER_SCORE:
    case METRIC_PERPLEXITY:
    case METRIC_REWARD_MARGIN:
    case METRIC_REWARD_CHOSEN:
    case METRIC_REWARD_REJECTED:
    case METRIC_RMSE: return 1;
    case METRIC_BLEU:
    case METRIC_CHRF:
    case METRIC_TER: return TRANSLATION_COUNTS;
    case METRIC_MACRO_F1: return multi_label ? 0 : 2;
    default: return measure_is_share(metric) ? 1 : 2;
    }
}

/* One measure, or two with the second's rows after the first's. */
typedef struct {
    formula f;
    size_t rows; /* Of one. */
    size_t resamples;
    uint32_t *weights;
    double *values; /* [resamples] */
    random_stream random;
    arena memory;
} resampler;

static bool begin(resampler *r, const measure *all, size_t rows) {
    size_t affordable = RESAMPLED_TERMS / (rows * all->width + 1);
    r->rows = rows;
    r->resamples = affordable > MOST_RESAMPLES    ? MOST_RESAMPLES
                   : affordable < LEAST_RESAMPLES ? LEAST_RESAMPLES
                                                  : affordable;
    r->random.key = rows;
    r->weights = ARENA_NEW(&r->memory, uint32_t, all->count);
    r->values = ARENA_NEW(&r->memory, double, r->resamples);
    return formula_prepare(&r->f, all, &r->memory);
}

static void take_all(resampler *r) {
    for (size_t i = 0; i < r->f.m->count; i++)
        r->weights[i] = i < r->rows;
}

/* As many of the first measure's rows as it has, with replacement. */
static void draw(resampler *r) {
    memset(r->weights, 0, r->f.m->count * sizeof *r->weights);
    for (size_t i = 0; i < r->rows; i++)
        r->weights[(random_next(&r->random) >> 32) * r->rows >> 32]++;
}

/* The bootstrap's percentile interval. A biased metric, such as calibration error, can leave its own value
 * outside that, so the interval is widened to hold it. */
static measure_estimate summarise(const resampler *r, double value) {
    size_t count = 0;
    for (size_t i = 0; r->rows > 1 && i < r->resamples; i++)
        if (isfinite(r->values[i]))
            r->values[count++] = r->values[i];
    if (2 * count < r->resamples || !isfinite(value))
        return (measure_estimate){value, NAN, {NAN, NAN}};
    double mean = 0, squares = 0;
    statistics_sort(r->values, count);
    for (size_t i = 0; i < count; i++)
        mean += r->values[i] / (double)count;
    for (size_t i = 0; i < count; i++)
        squares += (r->values[i] - mean) * (r->values[i] - mean);
    size_t tail = (size_t)((double)count * STATISTICS_ALPHA / 2);
    return (measure_estimate){value,
                              sqrt(squares / (double)(count - 1)),
                              {fmin(r->values[tail], value), fmax(r->values[count - 1 - tail], value)}};
}

static uint64_t count_right(const measure *m) {
    uint64_t right = 0;
    for (size_t i = 0; i < m->count; i++)
        right += m->terms[i] == 1;
    return right;
}

bool measure_estimate_value(measure *m) {
    if (measure_is_share(m->metric)) {
        double rows = (double)m->count, share = (double)count_right(m) / rows;
        m->estimate = (measure_estimate){share, sqrt(share * (1 - share) / (rows - 1)),
                                         statistics_wilson(count_right(m), m->count)};
        return true;
    }
    resampler r = {0};
    bool ready = begin(&r, m, m->count);
    if (ready) {
        take_all(&r);
        double value = formula_value(&r.f, r.weights);
        for (size_t i = 0; i < r.resamples; i++) {
            draw(&r);
            r.values[i] = formula_value(&r.f, r.weights);
        }
        m->estimate = summarise(&r, value);
    }
    arena_free(&r.memory);
    return ready;
}

/* ---- Two measures ---- */

json_t *measure_difference_json(const char *name, size_t rows, double a, double b,
                                measure_estimate difference, const char *test, double p) {
    bool worse = metric_find(name)->lower_is_better ? difference.value > 0 : difference.value < 0;
    return json_pack("{so so so so so so so ss so sb sb}", "metric", json_from_text(name), "rows",
                     figures_count(rows), "value_a", json_from_double(a), "value_b", json_from_double(b),
                     "difference", json_from_double(difference.value), "ci95",
                     figures_interval(difference.interval), "stderr",
                     json_from_double(difference.standard_error), "test", test, "p", json_from_double(p),
                     "significant", p < STATISTICS_ALPHA, "regression", p < STATISTICS_ALPHA && worse);
}

static json_t *share_difference(const measure *a, const measure *b) {
    json_t *gained = json_array(), *lost = json_array();
    for (size_t i = 0; i < a->count; i++)
        if ((a->terms[i] == 1) != (b->terms[i] == 1))
            figures_append(b->terms[i] == 1 ? &gained : &lost, figures_count(a->rows[i]));
    uint64_t wins = json_array_size(gained), losses = json_array_size(lost);
    double rows = (double)a->count, mean = ((double)wins - (double)losses) / rows;
    measure_estimate change = {mean, sqrt(((double)(wins + losses) / rows - mean * mean) / (rows - 1)),
                               statistics_paired_change(wins, losses, a->count)};
    json_t *all = measure_difference_json(b->name, a->count, (double)count_right(a) / rows,
                                          (double)count_right(b) / rows, change, "mcnemar",
                                          statistics_mcnemar(wins, losses));
    figures_merge(&all, json_pack("{so so s{so so}}", "gained", figures_count(wins), "lost",
                                  figures_count(losses), "flipped", "gained", gained, "lost", lost));
    return all;
}

/* What the metric gains when each row that has a weight is exchanged for its twin. Leaves them exchanged. */
static double gain_by_exchange(resampler *r, double *before) {
    *before = formula_value(&r->f, r->weights);
    for (size_t i = 0; i < r->rows; i++) {
        uint32_t weight = r->weights[i];
        r->weights[i] = r->weights[r->rows + i];
        r->weights[r->rows + i] = weight;
    }
    return formula_value(&r->f, r->weights) - *before;
}

/* If neither is the better, it is chance which of a row's two answers belongs to which. */
static double permutation_p(resampler *r, double observed) {
    size_t as_far = 1;
    for (size_t trial = 0; trial < r->resamples; trial++) {
        for (size_t i = 0; i < r->rows; i++) {
            r->weights[i] = (uint32_t)(random_next(&r->random) >> 63);
            r->weights[r->rows + i] = !r->weights[i];
        }
        double unused;
        as_far += !(fabs(gain_by_exchange(r, &unused)) < fabs(observed) * (1 - 1e-9));
    }
    return isfinite(observed) ? (double)as_far / (double)(r->resamples + 1) : NAN;
}

static json_t *resampled_difference(resampler *r, const char *name) {
    double a, b, unused;
    take_all(r);
    double observed = gain_by_exchange(r, &a);
    b = formula_value(&r->f, r->weights);
    for (size_t i = 0; i < r->resamples; i++) {
        draw(r);
        r->values[i] = gain_by_exchange(r, &unused);
    }
    measure_estimate change = summarise(r, observed);
    return measure_difference_json(name, r->rows, a, b, change, "permutation", permutation_p(r, observed));
}

json_t *measure_difference(const measure *a, const measure *b) {
    if (measure_is_share(a->metric))
        return share_difference(a, b);
    resampler r = {0};
    measure both = *a;
    size_t terms = a->count * a->width;
    both.count = 2 * a->count;
    both.terms = ARENA_NEW(&r.memory, double, 2 * terms);
    json_t *all = NULL;
    if (both.terms) {
        memcpy(both.terms, a->terms, terms * sizeof *both.terms);
        memcpy(both.terms + terms, b->terms, terms * sizeof *both.terms);
        all = begin(&r, &both, a->count) ? resampled_difference(&r, b->name) : NULL;
    }
    arena_free(&r.memory);
    return all;
}
