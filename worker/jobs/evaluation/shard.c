#include "worker/jobs/evaluation/shard.h"

#include "common/clock.h"

bool shard_report(const request_shard *shard, size_t done) {
    Drover__Figure correct = DROVER__FIGURE__INIT;
    correct.name = "correct";
    correct.value = (double)shard->correct;
    Drover__Figure scored = DROVER__FIGURE__INIT;
    scored.name = "scored";
    scored.value = (double)shard->scored;
    Drover__Figure *figures[] = {&correct, &scored};

    double rows = shard->count ? (double)done * shard->spec->rows / (double)shard->count : shard->spec->rows;
    Drover__Progress progress = DROVER__PROGRESS__INIT;
    progress.done = (uint64_t)rows;
    progress.total = shard->spec->rows;
    progress.unit = "row";
    progress.rate = done ? rows / (clock_now_s() - shard->started_s) : 0;
    progress.figures = figures;
    progress.n_figures = shard->spec->requests->n_example_labels ? ARRAY_COUNT(figures) : 0;
    job_progress(shard->job, &progress);
    return !job_stopping(shard->job);
}
