/* Snapshots of runs, jobs and workers. The core knows what is live, and the store the rest. */
#include "coordinator/server/service_state.h"

#include <stdlib.h>
#include <string.h>

#include "coordinator/server/history.h"

#define ENDED_RUNS_LISTED 20
#define MAX_JOBS_LISTED 2000
#define MAX_RUNNING_LISTED 64
#define MAX_HELD_REQUESTS 1024
#define MAX_HOLD_MS 60000

typedef struct {
    return_address from;
    Drover__StatusRequest request;
    int64_t due_ms;
} held_request;

void status_fill_counts(Drover__JobCounts *out, const core_counts *counts) {
    out->blocked = counts->in_state[CORE_JOB_BLOCKED];
    out->queued = counts->in_state[CORE_JOB_QUEUED];
    out->running = counts->in_state[CORE_JOB_RUNNING];
    out->succeeded = counts->in_state[CORE_JOB_SUCCEEDED];
    out->failed = counts->in_state[CORE_JOB_FAILED];
    out->skipped = counts->in_state[CORE_JOB_SKIPPED];
    out->cancelled = counts->in_state[CORE_JOB_CANCELLED];
    out->total = out->blocked + out->queued + out->running + out->succeeded + out->failed + out->skipped +
                 out->cancelled;
    out->cached = counts->cached;
    out->retried = counts->retried;
}

static void add_waits(service *self, Drover__RunStatus *status, arena *memory) {
    core_wait waits[CORE_MAX_WAITS];
    size_t count = core_view_waits(self->core, status->run, waits);
    status->waits = ARENA_NEW(memory, Drover__WaitReason *, count);
    for (size_t i = 0; status->waits && i < count; i++) {
        Drover__WaitReason *wait = CODEC_NEW(memory, WaitReason, wait_reason);
        if (wait) {
            wait->reason = arena_strdup(memory, waits[i].reason);
            wait->jobs = waits[i].jobs;
            const store_job *row =
                store_read_job(self->store, (store_job_id){status->run, waits[i].example}, memory);
            const Drover__Job *job =
                row ? service_unpack(self, &drover__job__descriptor, row->spec, memory) : NULL;
            wait->example = job ? job->name : "";
            wait->needs = job ? job->needs : NULL;
            wait->unplaceable = waits[i].unplaceable;
            status->waits[status->n_waits++] = wait;
        }
    }
}

Drover__RunStatus *status_of_run(service *self, const store_run *run, arena *memory) {
    Drover__RunStatus *status = service_need(self, CODEC_NEW(memory, RunStatus, run_status));
    if (!status)
        return NULL;
    status->run = run->id;
    status->name = arena_strdup(memory, run->name);
    status->state = (Drover__RunStatus__State)run->state;
    status->error = arena_strdup(memory, run->error ? run->error : "");
    status->submitted_unix_ms = (uint64_t)run->submitted_ms;
    status->ended_unix_ms = (uint64_t)run->ended_ms;
    status->owner = arena_strdup(memory, run->owner ? run->owner : "");
    status->priority = run->priority;
    core_counts counts;
    if (!core_view_counts(self->core, run->id, &counts)) {
        status->counts = service_unpack(self, &drover__job_counts__descriptor, run->counts, memory);
    } else if ((status->counts = CODEC_NEW(memory, JobCounts, job_counts))) {
        status_fill_counts(status->counts, &counts);
        add_waits(self, status, memory);
    }
    if (service_check(self, !memory->failed) && !status->counts)
        service_damaged(self, run->id);
    return store_failed(self->store) ? NULL : status;
}

static Drover__Progress *live_progress(service *self, const worker_session *session, uint64_t attempt,
                                       arena *memory) {
    store_bytes bytes = {(const uint8_t *)session->progress.data, session->progress.size};
    const Drover__Heartbeat *beat = service_unpack(self, &drover__heartbeat__descriptor, bytes, memory);
    for (size_t i = 0; beat && i < beat->n_running; i++)
        if (beat->running[i]->attempt == attempt)
            return beat->running[i]->progress;
    return NULL;
}

static Drover__JobStatus *status_of_job(service *self, const store_job *row, arena *memory) {
    Drover__JobStatus *status = CODEC_NEW(memory, JobStatus, job_status);
    if (!status)
        return NULL;
    core_job_view view = {.record = row->record};
    core_view_job(self->core, row->id.run, row->id.index, &view);
    status->index = row->id.index;
    status->name = (char *)row->name;
    status->state = (Drover__JobStatus__State)view.record.state;
    status->cached = view.record.cached;
    status->attempts = view.record.attempts;
    status->error = (char *)row->outcome.error;
    status->worker = (char *)row->outcome.worker;
    status->elapsed_ms = row->outcome.elapsed_us / 1000;
    if (view.running.id) {
        const worker_session *session = session_find(self, view.running.session);
        status->worker = arena_strdup(memory, session->info->name);
        status->helpers = view.running.helper_count;
        status->members = view.running.team_size - 1;
        status->elapsed_ms = (uint64_t)(self->time.now_ms - view.running.started_ms);
        status->progress = live_progress(self, session, view.running.id, memory);
    } else {
        status->progress = service_unpack(self, &drover__progress__descriptor, row->outcome.progress, memory);
    }
    return status;
}

static int by_index(const void *a, const void *b) {
    uint32_t first = (*(Drover__JobStatus *const *)a)->index;
    uint32_t second = (*(Drover__JobStatus *const *)b)->index;
    return (first > second) - (first < second);
}

static void add_if_running(service *self, Drover__RunStatus *status, uint64_t session, uint32_t slot,
                           arena *memory) {
    core_attempt_view attempt;
    core_job_view job;
    /* A job with helpers or a duplicate is listed once, for its first attempt. */
    if (!core_view_slot(self->core, session, slot, &attempt) || attempt.run != status->run ||
        !core_view_job(self->core, status->run, attempt.job, &job) || job.running.id != attempt.id)
        return;
    const store_job *row = store_read_job(self->store, (store_job_id){status->run, attempt.job}, memory);
    Drover__JobStatus *running = row ? status_of_job(self, row, memory) : NULL;
    if (running)
        status->running[status->n_running++] = running;
}

static void add_running_jobs(service *self, Drover__RunStatus *status, arena *memory) {
    status->running = ARENA_NEW(memory, Drover__JobStatus *, MAX_RUNNING_LISTED);
    if (!status->running)
        return;
    for (size_t i = 0; i < self->sessions.count && status->n_running < MAX_RUNNING_LISTED; i++) {
        core_worker_view worker = {0};
        core_view_worker(self->core, self->sessions.entries[i].id, &worker);
        for (uint32_t slot = 0; slot < worker.slots && status->n_running < MAX_RUNNING_LISTED; slot++)
            add_if_running(self, status, self->sessions.entries[i].id, slot, memory);
    }
    qsort((void *)status->running, status->n_running, sizeof(Drover__JobStatus *), by_index);
}

static void add_page_of_jobs(service *self, Drover__RunStatus *status, const Drover__StatusRequest *request,
                             arena *memory) {
    uint32_t most = request->max_jobs < MAX_JOBS_LISTED ? request->max_jobs : MAX_JOBS_LISTED;
    size_t count;
    const store_job *rows =
        store_read_jobs(self->store, (store_job_id){status->run, request->first_job}, most, memory, &count);
    status->jobs = ARENA_NEW(memory, Drover__JobStatus *, count);
    while (status->jobs && status->n_jobs < count) {
        status->jobs[status->n_jobs] = status_of_job(self, &rows[status->n_jobs], memory);
        status->n_jobs++;
    }
}

/* The end of a snapshot: it is whole unless the batch is spoilt. */
static void *checked(service *self, void *snapshot, const arena *memory, drover_error *err) {
    service_check(self, !memory->failed);
    return store_status(self->store, err) == DROVER_OK ? snapshot : NULL;
}

Drover__StatusReply *service_status(service *self, const Drover__StatusRequest *request, arena *memory,
                                    drover_error *err) {
    size_t count = 1;
    const store_run *runs = request->run ? store_read_run(self->store, request->run, memory)
                                         : store_read_runs(self->store, ENDED_RUNS_LISTED, memory, &count);
    if (request->run && !runs && !store_failed(self->store)) {
        (void)error_input(err, "there is no run %llu", (unsigned long long)request->run);
        return NULL;
    }
    Drover__StatusReply *reply = CODEC_NEW(memory, StatusReply, status_reply);
    if (reply && (reply->runs = ARENA_NEW(memory, Drover__RunStatus *, count))) {
        reply->workers = (uint32_t)sessions_joined(self);
        for (size_t i = 0; runs && i < count; i++) {
            Drover__RunStatus *status = reply->runs[reply->n_runs++] = status_of_run(self, &runs[i], memory);
            if (status && request->run) {
                add_running_jobs(self, status, memory);
                add_page_of_jobs(self, status, request, memory);
            }
        }
    }
    return checked(self, reply, memory, err);
}

void status_answer(service *self, const return_address *to, const Drover__StatusRequest *request) {
    drover_error err;
    arena memory = {0};
    Drover__StatusReply *reply = service_status(self, request, &memory, &err);
    if (reply)
        service_send(self, to, ENVELOPE(STATUS_REPLY, status_reply, reply));
    else
        service_refuse(self, to, DROVER__REFUSAL__CODE__INPUT, "%s", err.message);
    arena_free(&memory);
}

static bool is_unfinished(service *self, uint64_t id) {
    if (core_has_run(self->core, id))
        return true;
    const store_run *run = store_read_run(self->store, id, &self->scratch);
    return run && !store_run_has_ended(run);
}

void on_status(service *self, const return_address *from, const Drover__Envelope *message) {
    const Drover__StatusRequest *request = message->status;
    if (request->token && !run_require(self, from, request->run, request->token))
        return;
    if (request->hold_ms == 0 || BUFFER_COUNT(&self->held_requests, held_request) >= MAX_HELD_REQUESTS) {
        status_answer(self, from, request);
        return;
    }
    held_request *held = service_need(self, BUFFER_PUSH(&self->held_requests, held_request));
    if (held) {
        held->from = *from;
        held->due_ms = self->time.now_ms + (request->hold_ms < MAX_HOLD_MS ? request->hold_ms : MAX_HOLD_MS);
        drover__status_request__init(&held->request);
        held->request.run = request->run;
        held->request.first_job = request->first_job;
        held->request.max_jobs = request->max_jobs;
    }
}

int64_t status_answer_held(service *self) {
    held_request *held = BUFFER_ITEMS(&self->held_requests, held_request);
    size_t count = BUFFER_COUNT(&self->held_requests, held_request);
    size_t kept = 0;
    int64_t next_ms = CORE_NO_DEADLINE;
    for (size_t i = 0; i < count; i++) {
        if (self->time.now_ms < held[i].due_ms && is_unfinished(self, held[i].request.run)) {
            next_ms = held[i].due_ms < next_ms ? held[i].due_ms : next_ms;
            held[kept++] = held[i];
        } else {
            status_answer(self, &held[i].from, &held[i].request);
        }
    }
    if (kept < count)
        buffer_resize(&self->held_requests, kept * sizeof *held);
    return next_ms;
}

static Drover__WorkerStatus__State state_of_worker(const core_worker_view *view) {
    if (view->draining)
        return DROVER__WORKER_STATUS__STATE__DRAINING;
    if (view->set_aside)
        return DROVER__WORKER_STATUS__STATE__SET_ASIDE;
    if (view->jobs > 0)
        return DROVER__WORKER_STATUS__STATE__BUSY;
    return view->helping > 0 ? DROVER__WORKER_STATUS__STATE__HELPING : DROVER__WORKER_STATUS__STATE__IDLE;
}

static int by_name(const void *a, const void *b) {
    return strcmp((*(Drover__WorkerStatus *const *)a)->info->name,
                  (*(Drover__WorkerStatus *const *)b)->info->name);
}

Drover__WorkersReply *service_workers(service *self, arena *memory, drover_error *err) {
    Drover__WorkersReply *reply = CODEC_NEW(memory, WorkersReply, workers_reply);
    if (!reply || !(reply->workers = ARENA_NEW(memory, Drover__WorkerStatus *, self->sessions.count)))
        return checked(self, NULL, memory, err);
    for (size_t i = 0; i < self->sessions.count; i++) {
        const worker_session *session = self->sessions.entries[i].value;
        core_worker_view view;
        if (!core_view_worker(self->core, session->id, &view) || !view.joined)
            continue;
        Drover__WorkerStatus *status = CODEC_NEW(memory, WorkerStatus, worker_status);
        if (!status || !(status->info = service_need(self, codec_clone(&session->info->base, memory, err))))
            break;
        status->state = state_of_worker(&view);
        core_attempt_view first = {0};
        for (uint32_t slot = 0; slot < view.slots && !first.id; slot++)
            core_view_slot(self->core, session->id, slot, &first);
        status->run = first.run;
        status->job = store_read_job_name(self->store, (store_job_id){first.run, first.job}, memory);
        status->running = view.jobs + view.helping;
        status->silent_ms = (uint64_t)(self->time.now_ms - view.seen_ms);
        status->succeeded = view.succeeded;
        status->failed = view.failed;
        links_describe(self, session, status, memory);
        reply->workers[reply->n_workers++] = status;
    }
    qsort((void *)reply->workers, reply->n_workers, sizeof(Drover__WorkerStatus *), by_name);
    return checked(self, reply, memory, err);
}

void on_workers(service *self, const return_address *from, const Drover__Envelope *message) {
    (void)message;
    drover_error unused;
    Drover__WorkersReply *reply = service_workers(self, &self->scratch, &unused);
    if (reply)
        service_send(self, from, ENVELOPE(WORKERS_REPLY, workers_reply, reply));
}

void on_history(service *self, const return_address *from, const Drover__Envelope *message) {
    Drover__HistoryReply *reply = history_read(self, message->history, &self->scratch);
    if (reply)
        service_send(self, from, ENVELOPE(HISTORY_REPLY, history_reply, reply));
}
