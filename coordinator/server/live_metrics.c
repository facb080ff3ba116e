/* A snapshot in Prometheus's text format. */
#include <math.h>
#include <string.h>

#include "common/text.h"
#include "coordinator/server/live.h"
#include "proto/status.h"

typedef struct {
    buffer *out;
    const char *metric;
    buffer labels; /* of the sample being made, each followed by a comma */
} exposition;

static void begin_metric(exposition *e, const char *name, const char *help) {
    e->metric = name;
    buffer_printf(e->out, "# HELP drover_%s %s\n# TYPE drover_%s %s\n", name, help, name,
                  text_ends_with(name, "_total") ? "counter" : "gauge");
}

static void add_label(exposition *e, const char *name, const char *text) {
    buffer safe = {0};
    text_append_terminal(&safe, text, strlen(text), false);
    buffer_printf(&e->labels, "%s=\"", name);
    for (const char *c = buffer_text(&safe); *c; c++) {
        if (*c == '"' || *c == '\\')
            buffer_append_byte(&e->labels, '\\');
        buffer_append_byte(&e->labels, *c);
    }
    buffer_append_text(&e->labels, "\",");
    e->labels.failed |= safe.failed;
    buffer_free(&safe);
}

static void add_number_label(exposition *e, const char *name, json_int_t number) {
    buffer_printf(&e->labels, "%s=\"%lld\",", name, number);
}

/* Uses up the labels. A value that is not finite gives no sample. */
static void add_sample(exposition *e, double value) {
    char text[TEXT_NUMBER_BYTES];
    if (isfinite(value) && e->labels.size)
        buffer_printf(e->out, "drover_%s{%.*s} %s\n", e->metric, (int)e->labels.size - 1, e->labels.data,
                      text_from_double(value, text));
    e->out->failed |= e->labels.failed;
    buffer_free(&e->labels);
}

static void add_census(exposition *e, const json_t *rows, const char *status) {
    double count = 0;
    for (size_t i = 0; i < json_array_size(rows); i++)
        count += strcmp(json_get_text(json_array_get(rows, i), "status", ""), status) == 0;
    add_label(e, "status", status);
    add_sample(e, count);
}

/* ---- Runs ---- */

static void label_run(exposition *e, const json_t *run) {
    add_number_label(e, "run", json_get_integer(run, "run", 0));
    add_label(e, "name", json_get_text(run, "name", ""));
}

/* Prometheus keeps the label "job" for itself. */
static void add_running_jobs(exposition *e, const json_t *runs, double (*value_of)(const json_t *job)) {
    size_t i, j;
    json_t *run, *job;
    json_array_foreach(runs, i, run) {
        json_array_foreach(json_object_get(run, "running"), j, job) {
            label_run(e, run);
            add_number_label(e, "index", json_get_integer(job, "index", 0));
            add_label(e, "job_name", json_get_text(job, "name", ""));
            add_sample(e, value_of(job));
        }
    }
}

static double elapsed_s(const json_t *job) {
    return json_get_double(job, "elapsed_s", NAN);
}

static double share_done(const json_t *job) {
    const json_t *progress = json_object_get(job, "progress");
    double total = json_get_double(progress, "total", 0);
    return total > 0 ? json_get_double(progress, "done", 0) / total : NAN;
}

static double latest_loss(const json_t *job) {
    return json_get_double(json_object_get(json_object_get(job, "progress"), "figures"), "loss", NAN);
}

static void add_runs(exposition *e, const json_t *runs) {
    size_t i;
    json_t *run;
    begin_metric(e, "runs", "Runs that have not ended, and the latest that have.");
    for (int state = DROVER__RUN_STATUS__STATE__FINISHING; state <= DROVER__RUN_STATUS__STATE__CANCELLED;
         state++)
        add_census(e, runs, status_run_state((Drover__RunStatus__State)state));
    begin_metric(e, "run_jobs", "The jobs of each of those runs.");
    json_array_foreach(runs, i, run) {
        for (int state = 0; state <= DROVER__JOB_STATUS__STATE__CANCELLED; state++) {
            const char *status = status_job_state((Drover__JobStatus__State)state);
            label_run(e, run);
            add_label(e, "status", status);
            add_sample(e, json_get_double(json_object_get(run, "jobs"), status, 0));
        }
    }
    begin_metric(e, "run_retries_total", "Attempts after a job's first.");
    json_array_foreach(runs, i, run) {
        label_run(e, run);
        add_sample(e, json_get_double(json_object_get(run, "jobs"), "retried", 0));
    }
    begin_metric(e, "job_elapsed_seconds", "How long a running job's attempt has taken so far.");
    add_running_jobs(e, runs, elapsed_s);
    begin_metric(e, "job_progress_ratio", "How much of a running job is done.");
    add_running_jobs(e, runs, share_done);
    begin_metric(e, "job_loss", "The latest training loss of a running job.");
    add_running_jobs(e, runs, latest_loss);
}

/* ---- Workers ---- */

/* They come in order of name, and series must differ even where names do not. */
static void add_each_worker(exposition *e, const json_t *workers, const char *key) {
    size_t i;
    json_t *worker, *previous = NULL;
    json_int_t namesakes = 0;
    json_array_foreach(workers, i, worker) {
        namesakes = json_equal(previous, json_object_get(worker, "name")) ? namesakes + 1 : 0;
        previous = json_object_get(worker, "name");
        add_label(e, "worker", json_get_text(worker, "name", ""));
        if (namesakes)
            add_number_label(e, "namesake", namesakes);
        add_sample(e, json_get_double(worker, key, NAN));
    }
}

static void add_workers(exposition *e, const json_t *workers) {
    static const char *const METRICS[][3] = {
        {"worker_threads", "threads", "The threads that a worker offers."},
        {"worker_silent_seconds", "silent_s", "The time since a worker was last heard."},
        {"worker_succeeded_jobs_total", "succeeded", "Jobs that succeeded on a worker since it joined."},
        {"worker_failed_jobs_total", "failed", "Jobs that failed on a worker since it joined."},
    };
    begin_metric(e, "workers", "Workers that have joined.");
    for (int state = 0; state <= DROVER__WORKER_STATUS__STATE__SET_ASIDE; state++)
        add_census(e, workers, status_worker_state((Drover__WorkerStatus__State)state));
    for (size_t i = 0; i < ARRAY_COUNT(METRICS); i++) {
        begin_metric(e, METRICS[i][0], METRICS[i][2]);
        add_each_worker(e, workers, METRICS[i][1]);
    }
}

drover_status live_write_metrics(live_view *view, buffer *out, drover_error *err) {
    json_t *snapshot = live_snapshot(view, err);
    if (!snapshot)
        return error_status(err);
    exposition e = {.out = out};
    begin_metric(&e, "build_info", "The coordinator's version.");
    add_label(&e, "version", json_get_text(snapshot, "version", ""));
    add_label(&e, "commit", json_get_text(snapshot, "commit", ""));
    add_sample(&e, 1);
    add_runs(&e, json_object_get(snapshot, "runs"));
    add_workers(&e, json_object_get(snapshot, "workers"));
    json_decref(snapshot);
    return buffer_status(out, err);
}
