/* Timings and commands to the summary's "sweep" and "recommendations", sweep.csv and sweep_metrics.jsonl. */
#include "coordinator/aggregate/aggregator.h"
#include "coordinator/aggregate/figures.h"
#include "coordinator/aggregate/sweep/advice.h"
#include "coordinator/aggregate/sweep/commands.h"
#include "coordinator/aggregate/sweep/rows.h"
#include "coordinator/aggregate/sweep/workers.h"

static drover_status add_timings(aggregator *a, const aggregate_job *job, json_t *rows, buffer *windows,
                                 drover_error *err) {
    json_t *timings = NULL;
    TRY(aggregator_read_json(a, job, "timings.json", &timings, err));
    drover_status status = sweep_rows_append(job->job->sweep, a->variant->sweep->bounds, timings, rows, err);
    json_decref(timings);
    if (status != DROVER_OK)
        return error_wrap(err, "%s", job->job->name);
    return aggregator_read_lines(a, job, windows, err);
}

static drover_status add_timing_jobs(aggregator *a, json_t *rows, drover_error *err) {
    size_t count = 0;
    const aggregate_use *uses = aggregator_uses(a, DROVER__JOB__KIND_SWEEP, &count);
    buffer windows = {0};
    drover_status status = DROVER_OK;
    for (size_t i = 0; status == DROVER_OK && i < count; i++)
        if (uses[i].job->result)
            status = add_timings(a, uses[i].job, rows, &windows, err);
    if (status == DROVER_OK && windows.size > 0)
        status = aggregator_add_file(a, "sweep_metrics.jsonl", &windows, err);
    buffer_free(&windows);
    return status;
}

static drover_status add_advice(aggregator *a, const json_t *rows, drover_error *err) {
    json_t *advice =
        sweep_advise(rows, a->variant->sweep->placement == DROVER__SWEEP_SPEC__PLACEMENT__EVERY_WORKER);
    if (json_object_set_new(a->summary, "recommendations", advice) != 0)
        return error_memory(err);
    for (size_t i = 0; i < json_array_size(advice); i++) {
        const json_t *entry = json_array_get(advice, i);
        if (*figures_text(entry, "ratios"))
            aggregator_find(a, "%s", figures_text(entry, "ratios"));
        aggregator_find(a, "%s", figures_text(entry, "sentence"));
    }
    return DROVER_OK;
}

drover_status aggregate_sweep(aggregator *a, drover_error *err) {
    const Drover__SweepSpec *spec = a->variant->sweep;
    for (size_t i = 0; i < spec->n_notes; i++)
        aggregator_warn(a, "%s", spec->notes[i]);
    json_t *rows = json_object_get(a->summary, "sweep");
    TRY(add_timing_jobs(a, rows, err));
    TRY(add_advice(a, rows, err));
    TRY(sweep_add_commands(a, rows, err));
    TRY(sweep_review_workers(a, rows, err));
    buffer table = {0};
    sweep_rows_write_csv(rows, &table);
    drover_status status = aggregator_add_file(a, "sweep.csv", &table, err);
    buffer_free(&table);
    return status;
}
