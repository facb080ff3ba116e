/* Intervals and tests. Every interval is two-sided, at 95%, and NaN at both ends where the sample is too
 * small to give one. Nothing here allocates. */
#ifndef DROVER_COORDINATOR_AGGREGATE_STATISTICS_H
#define DROVER_COORDINATOR_AGGREGATE_STATISTICS_H

#include <stddef.h>
#include <stdint.h>

#define STATISTICS_ALPHA 0.05

typedef struct {
    double low, high;
} statistics_interval;

/* Wilson's score interval for a share. */
statistics_interval statistics_wilson(uint64_t successes, uint64_t trials);

/* The p-value of McNemar's exact test, from the two kinds of pair that disagree. */
double statistics_mcnemar(uint64_t gained, uint64_t lost);

/* The paired t interval of (gained - lost) / pairs: the change in a share that is measured twice on the
 * same rows. */
statistics_interval statistics_paired_change(uint64_t gained, uint64_t lost, uint64_t pairs);

/* The value that Student's t exceeds, in either direction, with probability STATISTICS_ALPHA. */
double statistics_t_critical(double degrees_of_freedom);

/* The probability that Student's t is further from 0 than `t`. */
double statistics_t_p(double t, double degrees_of_freedom);

/* The probability that Fisher's F, with these degrees of freedom, exceeds `f`. */
double statistics_f_p(double f, double between, double within);

/* For an estimate that is normally distributed: its interval, and the p-value of its being 0. */
statistics_interval statistics_normal_interval(double value, double standard_error);
double statistics_normal_p(double value, double standard_error);

void statistics_sort(double *values, size_t count);

/* Sorts `values`, of which there must be at least one. */
double statistics_median(double *values, size_t count);

/* The t interval of the geometric mean of a[i] / b[i], for positive values that were measured in pairs. */
statistics_interval statistics_paired_ratio(const double *a, const double *b, size_t count);

/* Welch's interval of the ratio of the geometric means of two separate samples of positive values. */
statistics_interval statistics_ratio(const double *a, size_t a_count, const double *b, size_t b_count);

#endif
