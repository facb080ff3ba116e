#include "coordinator/aggregate/statistics.h"

#include <math.h>
#include <stdlib.h>

#define NORMAL_CRITICAL 1.959963984540054
#define FRACTION_MAX_TERMS 100000
#define BISECTIONS 200

static const statistics_interval no_interval = {NAN, NAN};

/* lgamma() writes a global, and aggregation runs on its own thread. Stirling's series is exact to double
 * precision from 16 up. */
static double log_gamma(double x) {
    double product = 1;
    while (x < 16) {
        product *= x;
        x += 1;
    }
    double r = 1 / (x * x);
    double series = (1.0 / 12 - r * (1.0 / 360 - r * (1.0 / 1260 - r * (1.0 / 1680 - r / 1188)))) / x;
    return (x - 0.5) * log(x) - x + 0.5 * log(2 * M_PI) + series - log(product);
}

static double off_zero(double value) {
    return fabs(value) < 1e-300 ? 1e-300 : value;
}

/* The incomplete beta function's continued fraction, by Lentz's method. */
static double beta_fraction(double a, double b, double x) {
    double c = 1;
    double d = 0;
    double value = 1;
    for (int term = 1; term < FRACTION_MAX_TERMS; term++) {
        double m = floor(term / 2.0);
        double numerator = term % 2 ? -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
                                    : m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m));
        d = 1 / off_zero(1 + numerator * d);
        c = off_zero(1 + numerator / c);
        value *= c * d;
        if (fabs(c * d - 1) < 1e-15)
            break;
    }
    return 1 / value;
}

static double regularised_beta(double a, double b, double x) {
    double scale = exp(log_gamma(a + b) - log_gamma(a) - log_gamma(b) + a * log(x) + b * log1p(-x));
    if (x < (a + 1) / (a + b + 2))
        return scale * beta_fraction(a, b, x) / a;
    return 1 - scale * beta_fraction(b, a, 1 - x) / b;
}

statistics_interval statistics_wilson(uint64_t successes, uint64_t trials) {
    if (trials == 0)
        return no_interval;
    double n = (double)trials;
    double share = (double)successes / n;
    double weight = NORMAL_CRITICAL * NORMAL_CRITICAL / n;
    double centre = (share + weight / 2) / (1 + weight);
    double reach = NORMAL_CRITICAL * sqrt((share * (1 - share) + weight / 4) / n) / (1 + weight);
    return (statistics_interval){successes == 0 ? 0 : centre - reach,
                                 successes == trials ? 1 : centre + reach};
}

double statistics_mcnemar(uint64_t gained, uint64_t lost) {
    if (gained == lost)
        return 1;
    double fewer = (double)(gained < lost ? gained : lost);
    double more = (double)(gained < lost ? lost : gained);
    return fmin(1, 2 * regularised_beta(more, fewer + 1, 0.5));
}

double statistics_t_p(double t, double degrees_of_freedom) {
    double x = degrees_of_freedom / (degrees_of_freedom + t * t);
    return t == 0 ? 1 : regularised_beta(degrees_of_freedom / 2, 0.5, x);
}

double statistics_f_p(double f, double between, double within) {
    return regularised_beta(within / 2, between / 2, within / (within + between * f));
}

double statistics_t_critical(double degrees_of_freedom) {
    double low = NORMAL_CRITICAL;
    double high = 13; /* Above the value for one degree of freedom. */
    for (int i = 0; i < BISECTIONS && high - low > 1e-13; i++) {
        double t = (low + high) / 2;
        if (statistics_t_p(t, degrees_of_freedom) > STATISTICS_ALPHA)
            low = t;
        else
            high = t;
    }
    return (low + high) / 2;
}

static statistics_interval t_interval(double mean, double variance_of_mean, double degrees_of_freedom) {
    double reach =
        variance_of_mean > 0 ? statistics_t_critical(degrees_of_freedom) * sqrt(variance_of_mean) : 0;
    return (statistics_interval){mean - reach, mean + reach};
}

statistics_interval statistics_paired_change(uint64_t gained, uint64_t lost, uint64_t pairs) {
    if (pairs < 2)
        return no_interval;
    double n = (double)pairs;
    double mean = ((double)gained - (double)lost) / n;
    double variance = ((double)(gained + lost) - n * mean * mean) / (n - 1);
    statistics_interval interval = t_interval(mean, variance / n, n - 1);
    return (statistics_interval){fmax(interval.low, -1), fmin(interval.high, 1)};
}

statistics_interval statistics_normal_interval(double value, double standard_error) {
    return (statistics_interval){value - NORMAL_CRITICAL * standard_error,
                                 value + NORMAL_CRITICAL * standard_error};
}

double statistics_normal_p(double value, double standard_error) {
    return value == 0 ? 1 : erfc(fabs(value) / standard_error / M_SQRT2);
}

static int compare_doubles(const void *left, const void *right) {
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

void statistics_sort(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare_doubles);
}

double statistics_median(double *values, size_t count) {
    statistics_sort(values, count);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

typedef struct {
    double mean, variance_of_mean;
} estimate;

/* Of the logarithms of values[i] / divisors[i]; `divisors` may be NULL. */
static estimate estimate_logarithm(const double *values, const double *divisors, size_t count) {
    double mean = 0;
    double squares = 0;
    for (size_t i = 0; i < count; i++) {
        double value = log(divisors ? values[i] / divisors[i] : values[i]);
        double step = value - mean;
        mean += step / (double)(i + 1);
        squares += step * (value - mean);
    }
    return (estimate){mean, squares / (double)(count - 1) / (double)count};
}

static statistics_interval exponentiate(statistics_interval interval) {
    return (statistics_interval){exp(interval.low), exp(interval.high)};
}

statistics_interval statistics_paired_ratio(const double *a, const double *b, size_t count) {
    if (count < 2)
        return no_interval;
    estimate ratio = estimate_logarithm(a, b, count);
    return exponentiate(t_interval(ratio.mean, ratio.variance_of_mean, (double)(count - 1)));
}

statistics_interval statistics_ratio(const double *a, size_t a_count, const double *b, size_t b_count) {
    if (a_count < 2 || b_count < 2)
        return no_interval;
    estimate x = estimate_logarithm(a, NULL, a_count);
    estimate y = estimate_logarithm(b, NULL, b_count);
    double variance = x.variance_of_mean + y.variance_of_mean;
    double spread = x.variance_of_mean * x.variance_of_mean / (double)(a_count - 1) +
                    y.variance_of_mean * y.variance_of_mean / (double)(b_count - 1);
    return exponentiate(t_interval(x.mean - y.mean, variance, spread > 0 ? variance * variance / spread : 1));
}
