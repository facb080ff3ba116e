/* A run's output folder: made off the loop when its jobs are over, or sooner for a client that asks. */
#include "coordinator/server/service_state.h"

#include <malloc.h>

#include "common/log.h"
#include "coordinator/server/history.h"

#define MANY_JOBS 10000

/* Of a job's row, only what the outputs need: there may be a million. */
typedef struct {
    store_bytes spec;
    store_bytes output; /* its result if it succeeded, or else its checkpoint if it has one */
    store_bytes remains;
    const char *error;
    core_job_state state;
    bool cached;
} packed_job;

/* The rows are read on the loop, which has the only connection. Unpacking them is left to the task. */
typedef struct {
    service_task task;
    Drover__RunStatus *status;
    store_bytes submission;
    packed_job *rows;
    size_t job_count;
    const store_attempt *attempts;
    size_t attempt_count;
    aggregate_output output;
    char *output_dir;
    Drover__HistoryRun *record;
} aggregation;

/* Sorts the attempts by job, keeping their order. */
static void deal_attempts(const aggregation *work, aggregate_job *jobs, aggregate_attempt *dealt) {
    static const char *const outcomes[] = {"running",  "succeeded", "failed",   "failed",
                                           "returned", "lost",      "cancelled"};
    for (size_t i = 0; i < work->attempt_count; i++)
        jobs[work->attempts[i].job.index].attempt_count++;
    for (size_t i = 0, next = 0; i < work->job_count; i++) {
        jobs[i].attempts = dealt + next;
        next += jobs[i].attempt_count;
        jobs[i].attempt_count = 0;
    }
    for (size_t i = 0; i < work->attempt_count; i++) {
        const store_attempt *attempt = &work->attempts[i];
        aggregate_job *job = &jobs[attempt->job.index];
        dealt[(size_t)(job->attempts - dealt) + job->attempt_count++] =
            (aggregate_attempt){attempt->worker, outcomes[attempt->ending], (uint64_t)attempt->started_ms,
                                (uint64_t)attempt->ended_ms};
    }
}

static void *unpack(service_task *task, const ProtobufCMessageDescriptor *type, store_bytes bytes) {
    void *message = NULL;
    if (task->status == DROVER_OK &&
        !(message = codec_unpack_stored(type, bytes.data, bytes.size, &task->memory, &task->error)))
        task->status = error_status(&task->error);
    return message;
}

static void aggregate(service_task *task) {
    static const Drover__Result empty = DROVER__RESULT__INIT;
    aggregation *work = (aggregation *)task;
    /* This is the peak, and what other threads have freed is of no use to this one. */
    if (work->job_count >= MANY_JOBS)
        malloc_trim(0);
    aggregate_job *jobs = ARENA_NEW(&task->memory, aggregate_job, work->job_count);
    aggregate_attempt *attempts = ARENA_NEW(&task->memory, aggregate_attempt, work->attempt_count);
    if (!jobs || !attempts) {
        task->status = error_memory(&task->error);
        return;
    }
    deal_attempts(work, jobs, attempts);
    for (size_t i = 0; i < work->job_count; i++) {
        const packed_job *row = &work->rows[i];
        jobs[i].job = unpack(task, &drover__job__descriptor, row->spec);
        jobs[i].state = (Drover__JobStatus__State)row->state;
        jobs[i].cached = row->cached;
        jobs[i].error = row->error;
        if (row->remains.size > 0)
            jobs[i].remains = unpack(task, &drover__result__descriptor, row->remains);
        if (row->state == CORE_JOB_SUCCEEDED) {
            jobs[i].result =
                row->output.size > 0 ? unpack(task, &drover__result__descriptor, row->output) : &empty;
        } else if (row->output.size > 0) {
            jobs[i].checkpoint = unpack(task, &drover__checkpoint__descriptor, row->output);
        }
    }
    aggregate_input input = {.submission = unpack(task, &drover__submission__descriptor, work->submission),
                             .status = work->status,
                             .jobs = jobs,
                             .job_count = work->job_count,
                             .store = task->options->blobs};
    if (task->status == DROVER_OK) {
        work->output_dir = input.submission->output_dir;
        task->status = task->options->aggregate(&input, &work->output, &task->error);
    }
    if (task->status == DROVER_OK && work->status->state >= DROVER__RUN_STATUS__STATE__SUCCEEDED)
        work->record =
            history_read_outputs(task->options->blobs, work->output.files, work->output.count, &task->memory);
}

static void clear_aggregation(service_task *task) {
    aggregate_free(&((aggregation *)task)->output);
}

static store_bytes copy_bytes(arena *memory, store_bytes bytes) {
    return (store_bytes){bytes.size > 0 ? arena_copy(memory, bytes.data, bytes.size) : NULL, bytes.size};
}

static packed_job pack_job(service *self, const store_job *row, arena *page, arena *memory) {
    core_job_view view = {.record = row->record};
    core_view_job(self->core, row->id.run, row->id.index, &view);
    packed_job job = {
        .spec = copy_bytes(memory, row->spec), .state = view.record.state, .cached = view.record.cached};
    if (job.state == CORE_JOB_SUCCEEDED) {
        job.output = copy_bytes(memory, row->outcome.result);
        return job;
    }
    const store_checkpoint *saved = store_read_checkpoint(self->store, row->id, page);
    job.output = saved ? copy_bytes(memory, saved->checkpoint) : (store_bytes){0};
    if (job.state == CORE_JOB_FAILED) {
        job.error = arena_strdup(memory, row->outcome.error);
        job.remains = copy_bytes(memory, row->outcome.result);
    }
    return job;
}

static void read_jobs(service *self, aggregation *work, const store_run *run) {
    arena *memory = &work->task.memory;
    work->rows = ARENA_NEW(memory, packed_job, run->job_count);
    while (service_check(self, !memory->failed) && !store_failed(self->store) &&
           work->job_count < run->job_count) {
        arena page = {0};
        size_t count;
        const store_job *rows = run_read_page(self, run, (uint32_t)work->job_count, &page, &count);
        for (size_t i = 0; i < count; i++)
            work->rows[work->job_count++] = pack_job(self, &rows[i], &page, memory);
        arena_free(&page);
    }
}

static aggregation *begin_aggregation(service *self, const task_kind *kind, const store_run *run) {
    aggregation *work = task_add(self, kind, sizeof *work, task_subject(run->id));
    if (!work)
        return NULL;
    arena *memory = &work->task.memory;
    work->status = status_of_run(self, run, memory);
    work->submission = store_read_submission(self->store, run->id, memory);
    read_jobs(self, work, run);
    work->attempts =
        store_read_attempts(self->store, run->id, AGGREGATE_TIMELINE_JOBS, memory, &work->attempt_count);
    for (size_t i = 0; i < work->attempt_count; i++)
        if (work->attempts[i].job.index >= work->job_count)
            service_damaged(self, run->id);
    return store_failed(self->store) ? NULL : work;
}

/* A reply without its status, which is how outputs are stored. */
static Drover__FetchReply list_outputs(const aggregation *work) {
    Drover__FetchReply reply = DROVER__FETCH_REPLY__INIT;
    reply.files = work->output.files;
    reply.n_files = work->output.count;
    reply.output_dir = work->output_dir;
    return reply;
}

static void answer_waiters(service *self, service_task *task) {
    const aggregation *work = (aggregation *)task;
    if (task->status != DROVER_OK) {
        task_refuse(self, task, DROVER__REFUSAL__CODE__STORAGE);
        return;
    }
    Drover__FetchReply reply = list_outputs(work);
    reply.status = work->status;
    reply.partial = work->status->state < DROVER__RUN_STATUS__STATE__SUCCEEDED;
    task_answer(self, task, ENVELOPE(FETCH_REPLY, fetch_reply, &reply));
}

static void end_run(service *self, service_task *task) {
    static const char *const words[] = {"succeeded", "failed", "was cancelled"};
    aggregation *work = (aggregation *)task;
    Drover__RunStatus *status = work->status;
    store_run *run = store_read_run(self->store, status->run, &self->scratch);
    if (!run)
        return;
    store_job_id whole = {run->id, STORE_WHOLE_RUN};
    if (task->status == DROVER_OK) {
        Drover__FetchReply outputs = list_outputs(work);
        store_write_outputs(self->store, run->id, service_pack(self, &outputs.base));
        results_use_blobs(self, whole, &outputs.base);
    } else {
        error_prepend(&task->error, "cannot make the run's outputs");
    }
    const char *problem = task->status != DROVER_OK ? task->error.message : work->output.refusal;
    if (problem && status->state == DROVER__RUN_STATUS__STATE__SUCCEEDED) {
        status->state = DROVER__RUN_STATUS__STATE__FAILED;
        status->error = (char *)problem;
    }
    run->state = (store_run_state)status->state;
    run->error = status->error;
    store_update_run(self->store, run);
    history_keep(self, run, work->record);
    const char *word = words[run->state - STORE_RUN_SUCCEEDED];
    const char *colon = run->error[0] ? ": " : "";
    log_info("run %llu (%s) %s%s%s", (unsigned long long)run->id, run->name, word, colon, run->error);
    run_log(self, whole, NULL, "the run %s%s%s", word, colon, run->error);
    answer_waiters(self, task);
}

static const task_kind final_kind = {aggregate, end_run, clear_aggregation};
static const task_kind partial_kind = {aggregate, answer_waiters, clear_aggregation};
/* Of a run that has ended. A partial one that began before the end will not do for that. */
static const task_kind remaking_kind = {aggregate, answer_waiters, clear_aggregation};

void outputs_resume(service *self, const store_run *run) {
    aggregation *work = begin_aggregation(self, &final_kind, run);
    if (!work)
        return;
    const Drover__JobCounts *counts = work->status->counts;
    work->status->state = counts->cancelled > 0               ? DROVER__RUN_STATUS__STATE__CANCELLED
                          : counts->succeeded < counts->total ? DROVER__RUN_STATUS__STATE__FAILED
                                                              : DROVER__RUN_STATUS__STATE__SUCCEEDED;
}

void outputs_begin(service *self, uint64_t run_id, const core_counts *counts) {
    store_run *run = store_read_run(self->store, run_id, &self->scratch);
    if (!run)
        return;
    Drover__JobCounts packed = DROVER__JOB_COUNTS__INIT;
    status_fill_counts(&packed, counts);
    const store_job *failure =
        packed.failed > 0 ? store_find_failure(self->store, run_id, &self->scratch) : NULL;
    run->error =
        failure ? arena_printf(&self->scratch, "%s: %s", failure->name, failure->outcome.error) : NULL;
    run->state = STORE_RUN_FINISHING;
    run->ended_ms = self->time.unix_ms;
    run->counts = service_pack(self, &packed.base);
    store_update_run(self->store, run);
    outputs_resume(self, run);
}

void outputs_abandon(service *self, uint64_t run) {
    const task_kind *kinds[] = {&final_kind, &remaking_kind};
    for (size_t i = 0; i < ARRAY_COUNT(kinds); i++) {
        service_task *task = task_find(self, kinds[i], task_subject(run));
        if (task)
            task->obsolete = true;
    }
    store_write_outputs(self->store, run, (store_bytes){0});
}

bool outputs_are_being_made(const service *self) {
    const service_task *task = self->tasks;
    while (task && task->kind->work != aggregate)
        task = task->next;
    return task != NULL;
}

void on_fetch(service *self, const return_address *from, const Drover__Envelope *message) {
    const store_run *run = run_require(self, from, message->fetch->run, message->fetch->token);
    if (!run)
        return;
    Drover__FetchReply *reply =
        service_unpack(self, &drover__fetch_reply__descriptor,
                       store_read_outputs(self->store, run->id, &self->scratch), &self->scratch);
    /* Outputs that could not be written, or that have gone, are made again. */
    if (reply && results_have_blobs(self, &reply->base, NULL)) {
        reply->status = status_of_run(self, run, &self->scratch);
        service_send(self, from, ENVELOPE(FETCH_REPLY, fetch_reply, reply));
        return;
    }
    service_task *task = task_find(self, &final_kind, task_subject(run->id));
    const task_kind *kind = store_run_has_ended(run) ? &remaking_kind : &partial_kind;
    if (task || (task = task_find(self, kind, task_subject(run->id))) ||
        (task = (service_task *)begin_aggregation(self, kind, run)))
        task_add_waiter(self, task, from);
}
