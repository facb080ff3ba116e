#include "coordinator/server/live.h"

#include <stdio.h>
#include <string.h>

#include "common/clock.h"
#include "common/version.h"
#include "proto/status.h"

#define SAMPLE_MS 250

/* Every run that `drover status` lists, each with its running jobs. */
static Drover__StatusReply *read_runs(live_view *view, arena *memory, drover_error *err) {
    Drover__StatusRequest request = DROVER__STATUS_REQUEST__INIT;
    Drover__StatusReply *all = service_status(view->source, &request, memory, err);
    for (size_t i = 0; all && i < all->n_runs; i++) {
        if (!all->runs[i]->counts->running)
            continue;
        request.run = all->runs[i]->run;
        const Drover__StatusReply *one = service_status(view->source, &request, memory, err);
        if (!one)
            return NULL;
        all->runs[i] = one->runs[0];
    }
    return all;
}

/* A new curve takes the place of the one that has rested longest. NULL if all are in use. */
static live_curve *curve_of(live_view *view, uint64_t run, const Drover__JobStatus *job) {
    live_curve *oldest = view->curves;
    for (live_curve *kept = view->curves; kept < view->curves + LIVE_MAX_CURVES; kept++) {
        if (kept->run == run && kept->job == job->index)
            return kept;
        oldest = kept->sampled_ms < oldest->sampled_ms ? kept : oldest;
    }
    if (oldest->run && view->sampled_ms - oldest->sampled_ms < 10 * SAMPLE_MS)
        return NULL;
    *oldest = (live_curve){.run = run, .job = job->index};
    snprintf(oldest->name, sizeof oldest->name, "%s", job->name);
    return oldest;
}

static void sample_job(live_view *view, uint64_t run, const Drover__JobStatus *job) {
    for (size_t i = 0; job->progress && i < job->progress->n_figures; i++) {
        const Drover__Figure *figure = job->progress->figures[i];
        live_curve *kept = strcmp(figure->name, "loss") == 0 ? curve_of(view, run, job) : NULL;
        if (!kept)
            continue;
        kept->sampled_ms = view->sampled_ms;
        /* A retry goes back to its checkpoint. */
        double step = (double)job->progress->done;
        curve_rewind(&kept->loss, step + 1);
        if (kept->loss.count == 0 || kept->loss.points[kept->loss.count - 1].x < step)
            curve_add(&kept->loss, step, figure->value);
    }
}

void live_sample(live_view *view) {
    if (clock_now_ms() - view->sampled_ms < SAMPLE_MS)
        return;
    view->sampled_ms = clock_now_ms();
    arena memory = {0};
    drover_error ignored; /* It has spoilt the next batch, which reports it. */
    const Drover__StatusReply *reply = read_runs(view, &memory, &ignored);
    for (size_t i = 0; reply && i < reply->n_runs; i++)
        for (size_t j = 0; j < reply->runs[i]->n_running; j++)
            sample_job(view, reply->runs[i]->run, reply->runs[i]->running[j]);
    arena_free(&memory);
}

static json_t *snapshot_json(const Drover__StatusReply *status, const Drover__WorkersReply *joined) {
    json_t *runs = json_array(), *workers = json_array();
    int failed = 0;
    for (size_t i = 0; i < status->n_runs; i++)
        failed |= json_array_append_new(runs, status_run_json(status->runs[i]));
    for (size_t i = 0; i < joined->n_workers; i++)
        failed |= json_array_append_new(workers, status_worker_json(joined->workers[i]));
    json_t *snapshot = json_pack("{ss ss sI so so}", "version", version_number, "commit", version_commit,
                                 "unix_ms", (json_int_t)clock_unix_ms(), "runs", runs, "workers", workers);
    if (!failed)
        return snapshot;
    json_decref(snapshot);
    return NULL;
}

json_t *live_snapshot(live_view *view, drover_error *err) {
    arena memory = {0};
    const Drover__StatusReply *status = read_runs(view, &memory, err);
    const Drover__WorkersReply *workers = status ? service_workers(view->source, &memory, err) : NULL;
    json_t *snapshot = workers ? snapshot_json(status, workers) : NULL;
    if (workers && !snapshot)
        (void)error_memory(err);
    arena_free(&memory);
    return snapshot;
}

drover_status live_write_json(live_view *view, buffer *out, drover_error *err) {
    json_t *snapshot = live_snapshot(view, err);
    if (!snapshot)
        return error_status(err);
    json_t *curves = json_array();
    for (const live_curve *kept = view->curves; kept < view->curves + LIVE_MAX_CURVES; kept++)
        out->failed |=
            kept->run &&
            json_array_append_new(curves, json_pack("{sI si so so}", "run", (json_int_t)kept->run, "index",
                                                    kept->job, "name", json_from_text(kept->name), "loss",
                                                    curve_json(&kept->loss))) != 0;
    out->failed |= json_object_set_new(snapshot, "curves", curves) != 0;
    json_write(out, snapshot, 0);
    buffer_append_byte(out, '\n');
    json_decref(snapshot);
    return buffer_status(out, err);
}
