/* A figure's rounds beside those of a reference: a baseline, an earlier run or a like machine.
 *
 * Rounds are JSON arrays, in which anything but a number is a round without the figure. */
#ifndef DROVER_COORDINATOR_AGGREGATE_SWEEP_CHANGE_H
#define DROVER_COORDINATOR_AGGREGATE_SWEEP_CHANGE_H

#include "coordinator/aggregate/figures.h"

/* The least changes that mean anything. Peak memory moves with the allocator and the libraries that are
 * loaded, and a time that was taken once with whatever else the machine did. */
#define SWEEP_MEMORY_NOISE_MB 16
#define SWEEP_SINGLE_NOISE_S 0.1

/* A ratio is 1 + (value - reference) / |reference|, so that above 1 is a rise whatever the signs. */
typedef struct {
    double ratio; /* NaN if either side has no number */
    statistics_interval interval;
    double difference; /* of the medians */
    bool paired;
} sweep_change;

/* {"median", "min", "max", "values"}, where a figure that never varies keeps all its digits. JSON's null if
 * there is no number, and NULL if memory runs out. */
json_t *sweep_statistics(json_t *rounds);

/* For rounds that were taken in turns: the median of their ratios, and the t interval of the log ratios,
 * widened if need be to hold it. Otherwise: the ratio of the medians, with Welch's interval centred on it. */
drover_status sweep_measure_change(const json_t *rounds, const json_t *reference, bool paired,
                                   sweep_change *change, drover_error *err);

/* 1 if it rose by more than `threshold`, a share; -1 if it fell by that; otherwise 0.
 *
 * Turns share their conditions, so it is enough that the ratio is beyond the threshold and the interval
 * leaves out 1. Separate runs do not, and the whole interval must be beyond it. Without an interval, only a
 * factor of two that is also more than `single_noise` counts. */
int sweep_change_direction(const sweep_change *change, double threshold, double single_noise);

/* The verdict on a time, and on a metric of which `better` is "higher" or "lower". */
const char *sweep_time_verdict(const sweep_change *change, double threshold);
const char *sweep_metric_verdict(const sweep_change *change, double threshold, const char *better);
#define SWEEP_BETTER "better"
#define SWEEP_WORSE "worse"
#define SWEEP_ONCE "timed once"

bool sweep_memory_grew(double peak_mb, double reference_mb, double threshold);

#endif
