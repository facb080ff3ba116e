#include "coordinator/aggregate/history/shifts.h"

#include <math.h>
#include <string.h>

#include "coordinator/aggregate/statistics.h"

/* Relative. A series that never varies gets this noise, so that any change in it is significant. */
#define LEAST_NOISE 1e-7
/* The median of |x - y|, for two normal draws with a deviation of 1. */
#define MEDIAN_STEP 0.9539
#define SPIKE_DEVIATIONS 8
#define LEAST_VALUES_FOR_SPIKES 8
#define LEAST_SERIES_FOR_PRIOR 8
#define MOST_DISCOUNT 1.5
#define MOST_PRIOR_FREEDOM 200

/* A series cut at cuts[0] = 0 < cuts[1] < ... < cuts[stretches] = count. */
typedef struct {
    measured_series *series;
    double *sums, *squares; /* [count + 1], of the transformed values before each index */
    size_t *cuts;
    size_t stretches;
} partition;

/* What a family says of the variance of any of its series, as if from a sample with this freedom. */
typedef struct {
    double variance, freedom;
} noise_prior;

/* A few runs say so little of their own noise that even a tenfold step could fail its test. Such a series is
 * also tested as if its noise were known to be near 10%. */
#define LEAST_TELLING_FREEDOM 6
static const noise_prior noisy_machine = {0.1 * 0.1, 4};

static double mean_of(const partition *p, size_t from, size_t to) {
    return (p->sums[to] - p->sums[from]) / (double)(to - from);
}

static double squared_error(const partition *p, size_t from, size_t to) {
    return fmax(0, p->squares[to] - p->squares[from] - mean_of(p, from, to) * (p->sums[to] - p->sums[from]));
}

static double own_freedom(const partition *p) {
    return (double)(p->series->count - p->stretches);
}

static double own_variance(const partition *p) {
    double error = 0;
    for (size_t i = 0; i < p->stretches; i++)
        error += squared_error(p, p->cuts[i], p->cuts[i + 1]);
    return fmax(error / fmax(own_freedom(p), 1), LEAST_NOISE * LEAST_NOISE);
}

/* ---- The first cuts ---- */

/* Differences of the results are relative changes. */
static void transform(const measured_series *s, double *out) {
    double least = INFINITY, largest = 0;
    for (size_t i = 0; i < s->count; i++) {
        least = fmin(least, s->values[i]);
        largest = fmax(largest, fabs(s->values[i]));
    }
    for (size_t i = 0; i < s->count; i++)
        out[i] = least > 0 ? log(s->values[i]) - log(least) : largest > 0 ? s->values[i] / largest : 0;
}

/* From the steps between neighbours, of which a shift changes only one. */
static double rough_noise(const double *values, size_t count, double *scratch) {
    for (size_t i = 1; i < count; i++)
        scratch[i - 1] = fabs(values[i] - values[i - 1]);
    statistics_median(scratch, count - 1);
    return fmax(scratch[(count - 2) / 2] / MEDIAN_STEP, LEAST_NOISE);
}

/* One bad night is no shift, and must not pass for the series' noise either. */
static void flatten_spikes(double *values, size_t count, double noise) {
    for (size_t i = 1; count >= LEAST_VALUES_FOR_SPIKES && i + 1 < count; i++) {
        double low = fmin(values[i - 1], values[i + 1]), high = fmax(values[i - 1], values[i + 1]);
        if (values[i] > high + SPIKE_DEVIATIONS * noise)
            values[i] = high;
        else if (values[i] < low - SPIKE_DEVIATIONS * noise)
            values[i] = low;
    }
}

/* Optimal partitioning: cost[end] is the least squared error of the first `end` values, plus a penalty a cut.
 */
static void cut_by_penalty(partition *p, double penalty, double *cost, size_t *last_cut) {
    size_t count = p->series->count;
    cost[0] = 0;
    for (size_t end = 1; end <= count; end++) {
        cost[end] = INFINITY;
        for (size_t start = 0; start < end; start++) {
            double total = cost[start] + squared_error(p, start, end) + penalty;
            if (total < cost[end]) {
                cost[end] = total;
                last_cut[end] = start;
            }
        }
    }
    p->stretches = 0;
    for (size_t end = count; end > 0; end = last_cut[end])
        p->stretches++;
    for (size_t i = p->stretches, end = count; i > 0; i--, end = last_cut[end])
        p->cuts[i] = end;
}

/* `scratch` has room for twice the longest series, and `indexes` for once. */
static bool begin_partition(partition *p, arena *memory, double *scratch, size_t *indexes) {
    size_t count = p->series->count;
    p->sums = ARENA_NEW(memory, double, count + 1);
    p->squares = ARENA_NEW(memory, double, count + 1);
    p->cuts = ARENA_NEW(memory, size_t, count + 1);
    if (!p->sums || !p->squares || !p->cuts)
        return false;
    transform(p->series, scratch);
    double noise = rough_noise(scratch, count, scratch + count);
    flatten_spikes(scratch, count, noise);
    for (size_t i = 0; i < count; i++) {
        p->sums[i + 1] = p->sums[i] + scratch[i];
        p->squares[i + 1] = p->squares[i] + scratch[i] * scratch[i];
    }
    /* The second term outweighs rounding in the sums. */
    cut_by_penalty(p, 4 * log((double)count) * noise * noise + 1e-12 * p->squares[count], scratch, indexes);
    return true;
}

/* ---- The noise of a family ---- */

/* Smyth's moderated t (2004). The logarithm of a sample variance with f degrees of freedom is too low by
 * about 1/f + 1/(3 f^2), and has a variance of about 2/f + 2/f^2 + 4/(3 f^3). What spread is left between the
 * series is real, and the less there is, the more the family's variance is worth. */
static noise_prior estimate_prior(const partition *all, size_t count, unsigned family) {
    double n = 0, sum = 0, squares = 0, expected = 0;
    for (const partition *p = all; p < all + count; p++) {
        double f = own_freedom(p);
        if (p->series->family != family || f < 2 || own_variance(p) <= LEAST_NOISE * LEAST_NOISE)
            continue;
        double logarithm = log(own_variance(p)) + 1 / f + 1 / (3 * f * f);
        n++;
        sum += logarithm;
        squares += logarithm * logarithm;
        expected += 2 / f + 2 / (f * f) + 4 / (3 * f * f * f);
    }
    if (n < LEAST_SERIES_FOR_PRIOR)
        return (noise_prior){0};
    double real_spread = (squares - sum * sum / n) / (n - 1) - expected / n;
    /* The family's mean is itself an estimate. */
    double freedom = fmin(2 / (fmax(real_spread, 0) + expected / n / n), MOST_PRIOR_FREEDOM);
    return (noise_prior){exp(sum / n), freedom};
}

/* ---- Testing the cuts ---- */

/* A series' variance is drawn towards its family's, but not far down: it may be the one noisy series there.
 */
static double p_of_cut(const partition *p, size_t cut, double own, noise_prior prior) {
    double freedom = own_freedom(p) + prior.freedom;
    if (freedom < 1)
        return 1;
    double variance =
        fmax(own / MOST_DISCOUNT, (own * own_freedom(p) + prior.variance * prior.freedom) / freedom);
    size_t from = p->cuts[cut - 1], at = p->cuts[cut], to = p->cuts[cut + 1];
    double error = sqrt(variance * (1 / (double)(at - from) + 1 / (double)(to - at)));
    return statistics_t_p(fabs(mean_of(p, at, to) - mean_of(p, from, at)) / error, freedom);
}

static double level(const partition *p, size_t stretch, double *scratch) {
    size_t count = p->cuts[stretch + 1] - p->cuts[stretch];
    return statistics_median(memcpy(scratch, p->series->values + p->cuts[stretch], count * sizeof *scratch),
                             count);
}

/* `own` is own_variance, which takes a pass over all the stretches. */
static series_shift describe_cut(const partition *p, size_t cut, double own, noise_prior prior, double places,
                                 double *scratch) {
    series_shift shift = {p->cuts[cut], level(p, cut - 1, scratch), level(p, cut, scratch),
                          p_of_cut(p, cut, own, prior) * places};
    if (own_freedom(p) < LEAST_TELLING_FREEDOM)
        shift.p = fmin(shift.p, p_of_cut(p, cut, own, noisy_machine) * places);
    double change = fabs(shift.after - shift.before);
    if (change <= p->series->resolution || change <= p->series->threshold * fabs(shift.before))
        shift.p = fmax(shift.p, 1);
    return shift;
}

static void move_to_best_place(partition *p, size_t cut) {
    if (cut == 0 || cut >= p->stretches)
        return;
    size_t from = p->cuts[cut - 1], to = p->cuts[cut + 1];
    double least = INFINITY;
    for (size_t at = from + 1; at < to; at++) {
        double error = squared_error(p, from, at) + squared_error(p, at, to);
        if (error < least) {
            least = error;
            p->cuts[cut] = at;
        }
    }
}

/* Where two places fit nearly alike, the median of the likelihood is far from the truth less often than its
 * peak. */
static void move_to_median_place(partition *p, size_t cut, double *weights) {
    size_t from = p->cuts[cut - 1], to = p->cuts[cut + 1];
    double variance = own_variance(p), least = INFINITY, total = 0;
    for (size_t at = from + 1; at < to; at++) {
        weights[at] = squared_error(p, from, at) + squared_error(p, at, to);
        least = fmin(least, weights[at]);
    }
    for (size_t at = from + 1; at < to; at++)
        weights[at] = total += exp((least - weights[at]) / (2 * variance));
    for (p->cuts[cut] = from + 1; weights[p->cuts[cut]] < total / 2;)
        p->cuts[cut]++;
}

/* Drops the weakest cut until every one passes. */
static bool keep_significant(partition *p, noise_prior prior, double places, arena *memory, double *scratch) {
    /* The penalty rests on a rough noise, so the best single cut always gets its test. */
    if (p->stretches == 1) {
        p->cuts[++p->stretches] = p->series->count;
        p->cuts[1] = 1;
        move_to_best_place(p, 1);
    }
    series_shift *shifts = p->series->shifts = ARENA_NEW(memory, series_shift, p->stretches);
    while (shifts && p->stretches > 1) {
        size_t weakest = 1;
        double own = own_variance(p);
        for (size_t cut = 1; cut < p->stretches; cut++) {
            shifts[cut - 1] = describe_cut(p, cut, own, prior, places, scratch);
            weakest = shifts[cut - 1].p > shifts[weakest - 1].p ? cut : weakest;
        }
        /* Several cuts can be chosen in more ways than one can, and each takes some of the noise with it. */
        if (shifts[weakest - 1].p * (p->stretches > 2 ? (double)p->series->count : 1) <= SHIFTS_ALPHA)
            break;
        memmove(p->cuts + weakest, p->cuts + weakest + 1, (p->stretches-- - weakest) * sizeof *p->cuts);
        move_to_best_place(p, weakest - 1);
        move_to_best_place(p, weakest);
    }
    for (size_t cut = 1; shifts && cut < p->stretches; cut++) {
        move_to_median_place(p, cut, scratch);
        shifts[cut - 1].at = p->cuts[cut];
    }
    p->series->shift_count = p->stretches - 1;
    return shifts != NULL;
}

drover_status shifts_find(measured_series *all, size_t count, arena *memory, drover_error *err) {
    size_t longest = 0, tested = 0;
    for (size_t i = 0; i < count; i++)
        longest = all[i].count > longest ? all[i].count : longest;
    arena work = {0};
    partition *partitions = ARENA_NEW(&work, partition, count);
    double *scratch = ARENA_NEW(&work, double, 2 * longest + 1), places = 0;
    size_t *indexes = ARENA_NEW(&work, size_t, longest + 1);
    bool whole = partitions && scratch && indexes;
    for (size_t i = 0; whole && i < count; i++) {
        all[i].shift_count = 0;
        if (all[i].count < 2)
            continue;
        partition *p = &partitions[tested++];
        p->series = &all[i];
        whole = begin_partition(p, &work, scratch, indexes);
        bool varies = whole && (p->stretches > 1 || squared_error(p, 0, all[i].count) > 0);
        places += varies ? (double)all[i].count - 1 : 0;
    }
    noise_prior priors[SHIFTS_FAMILIES];
    for (unsigned family = 0; whole && family < SHIFTS_FAMILIES; family++)
        priors[family] = estimate_prior(partitions, tested, family);
    for (size_t i = 0; whole && i < tested; i++)
        whole =
            keep_significant(&partitions[i], priors[partitions[i].series->family], places, memory, scratch);
    arena_free(&work);
    return whole ? DROVER_OK : error_memory(err);
}
