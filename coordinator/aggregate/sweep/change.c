#include "coordinator/aggregate/sweep/change.h"

#include <math.h>
#include <string.h>

#include "common/arena.h"
#include "coordinator/aggregate/sweep/rows.h"

#define SINGLE_FACTOR 2
#define LEAST_TRIMMED 8 /* rounds; fewer have none to spare */

static double round_of(const json_t *rounds, size_t index) {
    return json_as_double(json_array_get(rounds, index), NAN);
}

typedef struct {
    double *values;
    size_t count;
    double median, min, max;
} sample;

/* The rounds that have a number, here and in `partner` if that is not NULL. Empty if memory runs out. */
static sample read_sample(const json_t *rounds, const json_t *partner, arena *memory) {
    sample s = {.values = ARENA_NEW(memory, double, json_array_size(rounds))};
    for (size_t i = 0; s.values && i < json_array_size(rounds); i++)
        if (!isnan(round_of(rounds, i)) && (!partner || !isnan(round_of(partner, i))))
            s.values[s.count++] = round_of(rounds, i);
    double *sorted = s.count ? arena_copy(memory, s.values, s.count * sizeof *sorted) : NULL;
    if (!sorted)
        return (sample){0};
    s.median = statistics_median(sorted, s.count);
    s.min = sorted[0];
    s.max = sorted[s.count - 1];
    return s;
}

/* The round that has this value, as it was written, if there is one. */
static json_t *as_written(json_t *rounds, double value) {
    for (size_t i = 0; i < json_array_size(rounds); i++)
        if (round_of(rounds, i) == value)
            return json_incref(json_array_get(rounds, i));
    return json_from_double(value);
}

json_t *sweep_statistics(json_t *rounds) {
    arena memory = {0};
    sample s = read_sample(rounds, NULL, &memory);
    bool failed = memory.failed;
    arena_free(&memory);
    if (s.count == 0)
        return failed ? NULL : json_null();
    return json_pack("{so so so sO}", "median", as_written(rounds, s.median), "min",
                     as_written(rounds, s.min), "max", as_written(rounds, s.max), "values", rounds);
}

/* Tukey and McLaughlin's t interval for the mean of the logarithms without the lowest and highest fifth, so
 * that a round in which the machine stalled hides no change. Its error comes from the winsorised values, in
 * which those fifths are moved to the ends of the rest. */
static statistics_interval trimmed_interval(const double *sorted, size_t count) {
    size_t cut = count < LEAST_TRIMMED ? 0 : count / 5, kept = count - 2 * cut;
    double low = log(sorted[cut]), high = log(sorted[count - 1 - cut]), sum = 0, squares = 0;
    for (size_t i = cut; i < count - cut; i++)
        sum += log(sorted[i]);
    double winsorised_mean = (sum + (double)cut * (low + high)) / (double)count, mean = sum / (double)kept;
    for (size_t i = 0; i < count; i++)
        squares += pow(fmin(fmax(log(sorted[i]), low), high) - winsorised_mean, 2);
    double reach = statistics_t_critical((double)kept - 1) * sqrt(squares / (double)(kept * (kept - 1)));
    return (statistics_interval){exp(mean - reach), exp(mean + reach)};
}

static void compare_positive(sample a, sample b, sweep_change *change) {
    if (change->paired) {
        for (size_t i = 0; i < a.count; i++)
            a.values[i] /= b.values[i];
        change->ratio = statistics_median(a.values, a.count);
        if (a.count > 1) {
            statistics_interval interval = trimmed_interval(a.values, a.count);
            change->interval =
                (statistics_interval){fmin(interval.low, change->ratio), fmax(interval.high, change->ratio)};
        }
        return;
    }
    statistics_interval means = statistics_ratio(a.values, a.count, b.values, b.count);
    double reach = sqrt(means.high / means.low);
    change->ratio = statistics_median(a.values, a.count) / statistics_median(b.values, b.count);
    change->interval = (statistics_interval){change->ratio / reach, change->ratio * reach};
}

/* Zero and negative values have no logarithm. The log ratios of their exponentials are their differences, so
 * the same intervals serve. `unit` keeps the exponentials finite. */
static void compare_signed(sample a, sample b, sweep_change *change) {
    double unit = fmax(fmax(fabs(a.min), fabs(a.max)), fmax(fabs(b.min), fabs(b.max)));
    for (size_t i = 0; i < a.count; i++)
        a.values[i] = unit > 0 ? exp(a.values[i] / unit) : 1;
    for (size_t i = 0; i < b.count; i++)
        b.values[i] = unit > 0 ? exp(b.values[i] / unit) : 1;
    compare_positive(a, b, change);
    double scale = b.median != 0 ? unit / fabs(b.median) : 1;
    change->ratio = 1 + scale * log(change->ratio);
    change->interval =
        (statistics_interval){1 + scale * log(change->interval.low), 1 + scale * log(change->interval.high)};
}

drover_status sweep_measure_change(const json_t *rounds, const json_t *reference, bool paired,
                                   sweep_change *change, drover_error *err) {
    arena memory = {0};
    sample a = read_sample(rounds, paired ? reference : NULL, &memory);
    sample b = read_sample(reference, paired ? rounds : NULL, &memory);
    *change = (sweep_change){NAN, {NAN, NAN}, a.median - b.median, paired};
    if (a.count > 0 && b.count > 0)
        (a.min > 0 && b.min > 0 ? compare_positive : compare_signed)(a, b, change);
    drover_status status = arena_status(&memory, err);
    arena_free(&memory);
    return status;
}

int sweep_change_direction(const sweep_change *change, double threshold, double single_noise) {
    double factor = 1 + threshold, low = change->interval.low, high = change->interval.high;
    if (isnan(low)) {
        factor = fabs(change->difference) > single_noise ? fmax(factor, SINGLE_FACTOR) : NAN;
        low = high = change->ratio;
    } else if (change->paired && (low > 1 || high < 1)) {
        low = high = change->ratio;
    }
    return (low > factor) - (high < 1 / factor);
}

static const char *unchanged(const sweep_change *change) {
    return isnan(change->interval.low) ? SWEEP_ONCE : SWEEP_NOISE;
}

const char *sweep_time_verdict(const sweep_change *change, double threshold) {
    int direction = sweep_change_direction(change, threshold, SWEEP_SINGLE_NOISE_S);
    return direction > 0 ? SWEEP_SLOWER : direction < 0 ? SWEEP_FASTER : unchanged(change);
}

const char *sweep_metric_verdict(const sweep_change *change, double threshold, const char *better) {
    int gain = sweep_change_direction(change, threshold, 0) * (strcmp(better, "higher") == 0 ? 1 : -1);
    return gain > 0 ? SWEEP_BETTER : gain < 0 ? SWEEP_WORSE : unchanged(change);
}

bool sweep_memory_grew(double peak_mb, double reference_mb, double threshold) {
    return peak_mb > reference_mb * (1 + threshold) + SWEEP_MEMORY_NOISE_MB;
}
