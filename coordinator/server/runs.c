/* Stored runs: handing them to the core, cancelling and retrying them, and reading their logs. */
#include "coordinator/server/service_state.h"

#include "common/log.h"
#include "common/random.h"
#include "proto/released.h"

#define JOBS_PER_PAGE 512
#define LOG_ENTRIES_PER_REPLY 500

static void add_job(service *self, const store_job *row, arena *memory) {
    static const Drover__Needs nothing = DROVER__NEEDS__INIT;
    const Drover__Job *job = service_unpack(self, &drover__job__descriptor, row->spec, memory);
    if (!job || !job_follows_its_parents(job, row->id.index)) {
        service_damaged(self, row->id.run);
        return;
    }
    const Drover__Needs *needs = job->needs ? job->needs : &nothing;
    core_job_spec spec = {
        .needs = {.threads = needs->threads,
                  .memory_bytes = needs->memory_bytes,
                  .commands = needs->commands,
                  .exclusive = needs->exclusive,
                  .worker = needs->worker,
                  .cpu_model = needs->cpu,
                  .numerics = released_numerics(needs->numerics),
                  .labels = labels_text(self, needs->labels, needs->n_labels, memory),
                  .gpus = needs->gpus,
                  .retries = needs->retries,
                  .absent_timeout_s = needs->absent_timeout_s,
                  .team_size = needs->team_size,
                  .team_own_bytes = needs->team_bytes ? needs->team_bytes->own : 0,
                  .team_divided_bytes = needs->team_bytes ? needs->team_bytes->divided : 0},
        .affinity = affinity_number(job->affinity),
        .parents = job->parents,
        .parent_count = job->n_parents,
        .max_helpers = job->max_helpers,
        .cacheable = job->cacheable,
        .may_duplicate = job->may_duplicate,
        .may_displace = job->kind_case == DROVER__JOB__KIND_STAGE || job->max_helpers > 0,
        .record = row->record,
    };
    effects_queue(self, (core_event){.kind = CORE_ADD_JOB, .run = row->id.run, .spec = &spec});
}

bool job_follows_its_parents(const Drover__Job *job, size_t index) {
    for (size_t i = 0; i < job->n_parents; i++)
        if (job->parents[i] >= index)
            return false;
    return true;
}

store_job *run_read_page(service *self, const store_run *run, uint32_t first, arena *memory, size_t *count) {
    store_job *rows =
        store_read_jobs(self->store, (store_job_id){run->id, first}, JOBS_PER_PAGE, memory, count);
    if (*count == 0 || rows[*count - 1].id.index != first + *count - 1 || first + *count > run->job_count) {
        service_damaged(self, run->id);
        *count = 0;
    }
    return rows;
}

static void add_jobs(service *self, const store_run *run) {
    for (uint32_t next = 0; next < run->job_count && !store_failed(self->store);) {
        arena memory = {0};
        size_t count;
        const store_job *rows = run_read_page(self, run, next, &memory, &count);
        for (size_t i = 0; i < count; i++)
            add_job(self, &rows[i], &memory);
        next += (uint32_t)count;
        arena_free(&memory);
    }
}

static void adopt_attempts(service *self, uint64_t run) {
    size_t count;
    const store_attempt *attempts = store_read_live_attempts(self->store, run, &self->scratch, &count);
    for (size_t i = 0; i < count; i++) {
        const store_attempt *attempt = &attempts[i];
        if (!session_find(self, attempt->session)) {
            Drover__WorkerInfo info = DROVER__WORKER_INFO__INIT;
            info.name = (char *)attempt->worker;
            info.host = (char *)attempt->host;
            session_add(self, attempt->session, &info);
        }
        effects_queue(self, (core_event){.kind = CORE_ADOPT,
                                         .run = run,
                                         .job = attempt->job.index,
                                         .attempt = attempt->id,
                                         .session = attempt->session,
                                         .slot = attempt->slot,
                                         .offer = &(core_offer){.host = attempt->host}});
    }
}

void run_queue(service *self, const store_run *run) {
    effects_queue(self, (core_event){.kind = CORE_ADD_RUN,
                                     .run = run->id,
                                     .job_count = run->job_count,
                                     .seal = random_at(run->token, run->id),
                                     .owner = run->owner,
                                     .priority = run->priority});
    add_jobs(self, run);
    adopt_attempts(self, run->id);
}

void run_load(service *self, const store_run *run) {
    run_queue(self, run);
    effects_carry_out(self, (event_cargo){0});
}

store_run *run_require(service *self, const return_address *from, uint64_t run, uint64_t token) {
    store_run *found = store_read_run(self->store, run, &self->scratch);
    if (found && (!token || token == found->token))
        return found;
    service_refuse(self, from, DROVER__REFUSAL__CODE__INPUT,
                   found ? "run %llu is now another: the coordinator's state was put back, so submit again"
                         : "there is no run %llu",
                   (unsigned long long)run);
    return NULL;
}

void run_cancel_jobs(service *self, const store_run *run) {
    if (core_has_run(self->core, run->id)) {
        run_log(self, (store_job_id){run->id, STORE_WHOLE_RUN}, NULL, "cancelling");
        service_step(self, (core_event){.kind = CORE_CANCEL, .run = run->id});
    }
}

static void answer_with_status(service *self, const return_address *to, uint64_t run) {
    Drover__StatusRequest request = DROVER__STATUS_REQUEST__INIT;
    request.run = run;
    status_answer(self, to, &request);
}

void on_cancel(service *self, const return_address *from, const Drover__Envelope *message) {
    const store_run *run = run_require(self, from, message->cancel->run, 0);
    if (run) {
        run_cancel_jobs(self, run);
        answer_with_status(self, from, run->id);
    }
}

void on_retry(service *self, const return_address *from, const Drover__Envelope *message) {
    store_run *run = run_require(self, from, message->retry->run, 0);
    if (!run)
        return;
    if (run->state != STORE_RUN_RUNNING && run->state != STORE_RUN_SUCCEEDED) {
        outputs_abandon(self, run->id);
        run->state = STORE_RUN_RUNNING;
        run->error = NULL;
        run->ended_ms = 0;
        store_update_run(self->store, run);
        run_load(self, run);
    }
    if (run->state == STORE_RUN_RUNNING) {
        log_info("run %llu is retried", (unsigned long long)run->id);
        run_log(self, (store_job_id){run->id, STORE_WHOLE_RUN}, NULL, "retrying");
        service_step(self, (core_event){.kind = CORE_RETRY, .run = run->id});
    }
    answer_with_status(self, from, run->id);
}

void on_logs(service *self, const return_address *from, const Drover__Envelope *message) {
    const store_run *run = run_require(self, from, message->logs->run, 0);
    if (!run)
        return;
    Drover__LogsReply reply = DROVER__LOGS_REPLY__INIT;
    const store_log_entry *rows = store_read_log(self->store, run->id, message->logs->after,
                                                 LOG_ENTRIES_PER_REPLY, &self->scratch, &reply.n_entries);
    Drover__LogEntry *entries = service_array(self, reply.n_entries, sizeof *entries);
    reply.entries = (Drover__LogEntry **)service_array(self, reply.n_entries, sizeof(void *));
    if (!entries || !reply.entries)
        return;
    for (size_t i = 0; i < reply.n_entries; i++) {
        drover__log_entry__init(&entries[i]);
        entries[i].sequence = rows[i].sequence;
        entries[i].unix_ms = (uint64_t)rows[i].at_ms;
        entries[i].job = (char *)rows[i].job;
        entries[i].worker = (char *)rows[i].worker;
        entries[i].text = (char *)rows[i].text;
        reply.entries[i] = &entries[i];
    }
    reply.more = reply.n_entries == LOG_ENTRIES_PER_REPLY;
    reply.ended = store_run_has_ended(run);
    service_send(self, from, ENVELOPE(LOGS_REPLY, logs_reply, &reply));
}
