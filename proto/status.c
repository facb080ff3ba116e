#include "proto/status.h"

#define WORD(words, index) ((size_t)(index) < ARRAY_COUNT(words) ? (words)[index] : "unknown")

const char *status_run_state(Drover__RunStatus__State state) {
    static const char *const WORDS[] = {"running", "running", "succeeded", "failed", "cancelled"};
    return WORD(WORDS, state);
}

const char *status_job_state(Drover__JobStatus__State state) {
    static const char *const WORDS[] = {"blocked", "queued",  "running",  "succeeded",
                                        "failed",  "skipped", "cancelled"};
    return WORD(WORDS, state);
}

const char *status_worker_state(Drover__WorkerStatus__State state) {
    static const char *const WORDS[] = {"idle", "busy", "helping", "draining", "set aside"};
    return WORD(WORDS, state);
}

static json_t *text_or_null(const char *text) {
    return json_from_text(text && text[0] ? text : NULL);
}

static json_t *count_or_null(uint64_t count) {
    return count ? json_integer((json_int_t)count) : json_null();
}

/* Takes both references; a failure at any point leaves NULL. */
static json_t *append(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

json_t *status_counts_json(const Drover__JobCounts *counts) {
    static const Drover__JobCounts NONE = DROVER__JOB_COUNTS__INIT;
    const Drover__JobCounts *c = counts ? counts : &NONE;
    return json_pack("{si si si si si si si si si si}", "total", c->total, "succeeded", c->succeeded,
                     "failed", c->failed, "cached", c->cached, "retried", c->retried, "skipped", c->skipped,
                     "cancelled", c->cancelled, "running", c->running, "queued", c->queued, "blocked",
                     c->blocked);
}

static json_t *progress_json(const Drover__Progress *progress) {
    if (!progress)
        return json_null();
    json_t *figures = json_object();
    for (size_t i = 0; i < progress->n_figures; i++)
        json_object_set_new(figures, progress->figures[i]->name,
                            json_from_double(progress->figures[i]->value));
    return json_pack("{sI sI so so so}", "done", (json_int_t)progress->done, "total",
                     (json_int_t)progress->total, "unit", text_or_null(progress->unit), "rate",
                     json_from_double(progress->rate), "figures", figures);
}

static json_t *jobs_json(Drover__JobStatus *const *jobs, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        const Drover__JobStatus *job = jobs[i];
        list = append(list, json_pack("{si so ss sb si so si si sf so so}", "index", job->index, "name",
                                      json_from_text(job->name), "status", status_job_state(job->state),
                                      "cached", job->cached, "attempts", job->attempts, "worker",
                                      text_or_null(job->worker), "helpers", job->helpers, "members",
                                      job->members, "elapsed_s", (double)job->elapsed_ms / 1000, "progress",
                                      progress_json(job->progress), "error", text_or_null(job->error)));
    }
    return list;
}

json_t *status_run_json(const Drover__RunStatus *run) {
    json_t *waits = json_array();
    for (size_t i = 0; i < run->n_waits; i++)
        waits =
            append(waits, json_pack("{so si so sb}", "reason", json_from_text(run->waits[i]->reason), "jobs",
                                    run->waits[i]->jobs, "example", text_or_null(run->waits[i]->example),
                                    "unplaceable", run->waits[i]->unplaceable));
    return json_pack("{sI so so si ss so so so so so so so}", "run", (json_int_t)run->run, "name",
                     json_from_text(run->name), "owner", text_or_null(run->owner), "priority", run->priority,
                     "status", status_run_state(run->state), "error", text_or_null(run->error),
                     "submitted_unix_ms", count_or_null(run->submitted_unix_ms), "ended_unix_ms",
                     count_or_null(run->ended_unix_ms), "jobs", status_counts_json(run->counts), "waiting",
                     waits, "running", jobs_json(run->running, run->n_running), "job_list",
                     jobs_json(run->jobs, run->n_jobs));
}

json_t *status_worker_json(const Drover__WorkerStatus *worker) {
    static const Drover__WorkerInfo UNKNOWN = DROVER__WORKER_INFO__INIT;
    const Drover__WorkerInfo *info = worker->info ? worker->info : &UNKNOWN;
    json_t *labels = json_object(), *gpus = json_array();
    for (size_t i = 0; i < info->n_labels; i++)
        json_object_set_new(labels, info->labels[i]->key, json_from_text(info->labels[i]->value));
    for (size_t i = 0; i < info->n_gpus; i++)
        gpus = append(gpus, json_from_text(info->gpus[i]));
    return json_pack(
        "{so ss so so si sI sb so so so sf sI sI si si so so so sb si si}", "name",
        json_from_text(info->name), "status", status_worker_state(worker->state), "cpu",
        json_from_text(info->cpu), "kernel", json_from_text(info->isa), "threads", info->threads,
        "memory_bytes", (json_int_t)info->memory_bytes, "allow_commands", info->commands, "version",
        json_from_text(info->version), "run", count_or_null(worker->run), "job", text_or_null(worker->job),
        "silent_s", (double)worker->silent_ms / 1000, "succeeded", (json_int_t)worker->succeeded, "failed",
        (json_int_t)worker->failed, "slots", info->slots ? info->slots : 1, "running", worker->running,
        "labels", labels, "gpus", gpus, "peer_address", text_or_null(worker->peer_address), "unreachable",
        worker->unreachable, "peers_linked", worker->peers_linked, "peers_relayed", worker->peers_relayed);
}
