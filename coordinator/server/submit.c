/* Submissions: planned off the loop, then stored and scheduled in one batch. */
#include "coordinator/server/service_state.h"

#include <stdlib.h>
#include <string.h>

#include "common/log.h"
#include "common/table.h"

#define MAX_JOB_BYTES (TRANSPORT_MAX_MESSAGE_BYTES / 2)
#define MAX_NAME_BYTES 200
#define MAX_OWNER_BYTES 64

typedef struct {
    service_task task;
    Drover__SubmitRequest *request;
    const Drover__WorkerInfo **workers;
    size_t worker_count;
    job_plan plan;
} planning;

static void answer_run(service *self, const return_address *to, uint64_t run, bool resumed) {
    Drover__SubmitReply reply = DROVER__SUBMIT_REPLY__INIT;
    reply.run = run;
    reply.resumed = resumed;
    service_send(self, to, ENVELOPE(SUBMITTED, submitted, &reply));
}

/* Returns whether it answered, which it does if any blob is missing. */
static bool ask_for_blobs(service *self, const return_address *to, const Drover__SubmitRequest *request) {
    buffer missing = {0};
    bool complete = results_have_blobs(self, &request->submission->base, &missing);
    gc_claim(self, request->token, complete ? NULL : request->submission);
    if (!complete && service_check(self, !missing.failed)) {
        Drover__SubmitReply reply = DROVER__SUBMIT_REPLY__INIT;
        reply.missing = BUFFER_ITEMS(&missing, Drover__Blob *);
        text_table listed = {0};
        for (size_t i = 0; i < BUFFER_COUNT(&missing, Drover__Blob *); i++)
            if (text_table_add(&listed, reply.missing[i]->hash.data, HASH_BYTES) >= reply.n_missing)
                reply.missing[reply.n_missing++] = reply.missing[i];
        service_check(self, text_table_count(&listed) == reply.n_missing);
        text_table_free(&listed);
        service_send(self, to, ENVELOPE(SUBMITTED, submitted, &reply));
    }
    buffer_free(&missing);
    return !complete;
}

/* Only those of an earlier `drover run`. */
static void cancel_all_but(service *self, uint64_t kept) {
    size_t count;
    const store_run *runs = store_read_runs(self->store, 0, &self->scratch, &count);
    for (size_t i = 0; i < count; i++)
        if (runs[i].id != kept && runs[i].origin == STORE_FROM_RUN)
            run_cancel_jobs(self, &runs[i]);
}

drover_status run_check_plan(const job_plan *plan, drover_error *err) {
    for (size_t i = 0; i < plan->count; i++) {
        const Drover__Job *job = plan->jobs[i];
        if (drover__job__get_packed_size(job) > MAX_JOB_BYTES)
            return error_input(err, "the job '%s' is too large to send", job->name);
        if (!job_follows_its_parents(job, i)) {
            return error_set(err, DROVER_ERROR_FAILED, "the job '%s' was planned before its parent",
                             job->name);
        }
    }
    return DROVER_OK;
}

static void plan_submission(service_task *task) {
    planning *work = (planning *)task;
    task->status = task->options->plan(work->request->submission, work->workers, work->worker_count,
                                       &work->plan, &task->error);
    if (task->status == DROVER_OK)
        task->status = run_check_plan(&work->plan, &task->error);
}

void run_store_jobs(service *self, uint64_t run, const job_plan *plan, uint32_t first) {
    buffer spec = {0};
    for (uint32_t i = first; i < plan->count && !store_failed(self->store); i++) {
        store_job_id id = {run, i};
        codec_pack(&plan->jobs[i]->base, &spec);
        if (service_check(self, !spec.failed)) {
            store_add_job(self->store, id, plan->jobs[i]->name,
                          (store_bytes){(const uint8_t *)buffer_text(&spec), spec.size});
            buffer_resize(&spec, 0);
        }
        const Drover__Checkpoint *start = plan->starts ? plan->starts[i] : NULL;
        if (start) {
            store_write_checkpoint(
                self->store, id, NULL,
                &(store_checkpoint){.step = start->step, .checkpoint = service_pack(self, &start->base)});
            results_use_blobs(self, id, &start->base);
        }
    }
    buffer_free(&spec);
}

static uint64_t add_run(service *self, const planning *work) {
    const Drover__Submission *submission = work->request->submission;
    store_run run = {.token = work->request->token,
                     .digest = codec_hash(&submission->base, CODEC_ALL_FIELDS),
                     .name = arena_printf(&self->scratch, "%.*s", MAX_NAME_BYTES, submission->name),
                     .job_count = (uint32_t)work->plan.count,
                     .submitted_ms = self->time.unix_ms,
                     .owner = work->request->owner,
                     .priority = work->request->priority,
                     .origin = self->options.local ? STORE_FROM_RUN : STORE_FROM_SUBMIT};
    if (!service_check(self, run.name != NULL))
        return 0;
    store_add_run(self->store, &run, service_pack(self, &submission->base));
    store_job_id whole = {run.id, STORE_WHOLE_RUN};
    results_use_blobs(self, whole, &submission->base);
    run_store_jobs(self, run.id, &work->plan, 0);
    const char *plural = run.job_count == 1 ? "" : "s";
    log_info("run %llu (%s) was submitted, with %u job%s", (unsigned long long)run.id, run.name,
             run.job_count, plural);
    run_log(self, whole, NULL, "submitted, with %u job%s", run.job_count, plural);
    run_load(self, &run);
    return run.id;
}

static void finish_planning(service *self, service_task *task) {
    const planning *work = (planning *)task;
    const return_address *waiters = BUFFER_ITEMS(&task->waiters, return_address);
    size_t waiter_count = BUFFER_COUNT(&task->waiters, return_address);
    if (task->status != DROVER_OK) {
        task_refuse(self, task,
                    task->status == DROVER_ERROR_INPUT ? DROVER__REFUSAL__CODE__INPUT
                                                       : DROVER__REFUSAL__CODE__FAILED);
        return;
    }
    /* A collection may have taken a blob meanwhile. */
    if (waiter_count == 0 || ask_for_blobs(self, &waiters[waiter_count - 1], work->request))
        return;
    if (work->request->sole)
        cancel_all_but(self, 0);
    uint64_t run = add_run(self, work);
    service_step(self, (core_event){.kind = CORE_RESUME, .run = work->request->sole ? run : 0});
    for (size_t i = 0; i < waiter_count; i++)
        answer_run(self, &waiters[i], run, false);
}

static void clear_planning(service_task *task) {
    plan_free(&((planning *)task)->plan);
}

static const task_kind planning_kind = {plan_submission, finish_planning, clear_planning};

static int by_name(const void *a, const void *b) {
    return strcmp((*(const Drover__WorkerInfo *const *)a)->name,
                  (*(const Drover__WorkerInfo *const *)b)->name);
}

const Drover__WorkerInfo **run_list_workers(service *self, arena *memory, size_t *count) {
    drover_error unused;
    *count = 0;
    const Drover__WorkerInfo **workers = (const Drover__WorkerInfo **)service_need(
        self, arena_array(memory, self->sessions.count, sizeof(void *)));
    for (size_t i = 0; workers && i < self->sessions.count; i++) {
        const worker_session *session = self->sessions.entries[i].value;
        core_worker_view view;
        if (core_view_worker(self->core, session->id, &view) && view.joined && !view.draining)
            workers[(*count)++] = service_need(self, codec_clone(&session->info->base, memory, &unused));
    }
    /* Sessions are in a random order, and a sweep's rows should keep theirs from one run to the next. */
    if (workers && !store_failed(self->store))
        qsort((void *)workers, *count, sizeof(void *), by_name);
    return workers;
}

static service_task *begin_planning(service *self, const Drover__SubmitRequest *request) {
    planning *work = task_add(self, &planning_kind, sizeof *work, task_subject(request->token));
    if (!work)
        return NULL;
    drover_error unused;
    arena *memory = &work->task.memory;
    work->request = service_need(self, codec_clone(&request->base, memory, &unused));
    work->workers = run_list_workers(self, memory, &work->worker_count);
    return &work->task;
}

/* A run that was planned for other workers is better planned again: the cache keeps what it has done. */
static bool suits_the_workers(const service *self, uint64_t run) {
    core_wait waits[CORE_MAX_WAITS];
    return sessions_joined(self) == 0 || core_view_waits(self->core, run, waits) == 0 ||
           !waits[0].unplaceable;
}

static uint64_t find_resumable(service *self, const Drover__Submission *submission) {
    hash256 digest = codec_hash(&submission->base, CODEC_ALL_FIELDS);
    size_t count;
    const store_run *runs = store_read_runs(self->store, 0, &self->scratch, &count);
    while (count-- > 0) {
        const store_run *run = &runs[count];
        const Drover__RunStatus *status =
            hash_equal(&run->digest, &digest) ? status_of_run(self, run, &self->scratch) : NULL;
        if (status && status->counts->cancelled == 0 && suits_the_workers(self, run->id))
            return run->id;
    }
    return 0;
}

void on_submit(service *self, const return_address *from, const Drover__Envelope *message) {
    const Drover__SubmitRequest *request = message->submit;
    if (!request->token || !request->submission) {
        service_refuse(self, from, DROVER__REFUSAL__CODE__INPUT,
                       "a submission needs a token and an experiment");
        return;
    }
    if (strlen(request->owner) > MAX_OWNER_BYTES || (request->sole && !self->options.local)) {
        service_refuse(self, from, DROVER__REFUSAL__CODE__INPUT,
                       "an owner's name has at most %d bytes, and a cluster's runs are never sole",
                       MAX_OWNER_BYTES);
        return;
    }
    uint64_t run = store_find_token(self->store, request->token);
    if (run) {
        answer_run(self, from, run, false);
        return;
    }
    if (ask_for_blobs(self, from, request))
        return;
    service_task *task = task_find(self, &planning_kind, task_subject(request->token));
    if (!task && request->sole && (run = find_resumable(self, request->submission))) {
        cancel_all_but(self, run);
        run_log(self, (store_job_id){run, STORE_WHOLE_RUN}, NULL, "resumed");
        service_step(self, (core_event){.kind = CORE_RETRY, .run = run});
        service_step(self, (core_event){.kind = CORE_RESUME, .run = run});
        answer_run(self, from, run, true);
    } else if (task || (task = begin_planning(self, request))) {
        task_add_waiter(self, task, from);
    }
}
