#include "worker/jobs/sweep/training.h"

#include <math.h>

#include "worker/jobs/resident.h"

static json_t *describe_window(const struct sweep_training *training, uint64_t total) {
    const sweep_step *sum = &training->window;
    double steps = (double)training->window_steps;
    return json_pack("{sI sI so sf sf sf so sf}", "step", (json_int_t)training->steps_done, "total",
                     (json_int_t)total, "loss", json_from_double(sum->loss / steps), "avg_reader_cost",
                     sum->reader_s / steps, "avg_batch_cost", sum->batch_s / steps, "avg_samples",
                     (double)sum->samples / steps, "ips", json_from_double((double)sum->units / sum->batch_s),
                     "peak_rss_mb", resident_peak_mb());
}

void sweep_trial_step(sweep_trial *trial, const sweep_step *step) {
    struct sweep_training *training = trial->training;
    trial->units += step->units;
    trial->non_finite += !isfinite(step->loss);
    training->failed |= json_array_append_new(training->losses, json_from_double(step->loss)) != 0;

    sweep_step *sum = &training->window;
    sum->loss += step->loss;
    sum->reader_s += step->reader_s;
    sum->batch_s += step->batch_s;
    sum->samples += step->samples;
    sum->units += step->units;
    training->steps_done++;
    training->window_steps++;
    uint64_t total = ((uint64_t)trial->rounds->warmup + trial->rounds->repeats) * trial->rounds->train_steps;
    if (training->window_steps >= trial->rounds->log_steps || training->steps_done == total) {
        training->failed |= json_array_append_new(training->windows, describe_window(training, total)) != 0;
        training->window_steps = 0;
        *sum = (sweep_step){0};
    }
}
