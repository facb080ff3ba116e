#include "tests/coordinator/server/harness.h"

#include <string.h>

#include "common/clock.h"
#include "common/log.h"

harness rig;

static drover_status plan_chain(const Drover__Submission *submission,
                                const Drover__WorkerInfo *const *workers, size_t worker_count, job_plan *plan,
                                drover_error *err) {
    Drover__Submission noops = *submission;
    noops.noop_jobs = (uint32_t)strlen(submission->name);
    TRY(plan_make(&noops, workers, worker_count, plan, err));
    static uint32_t indexes[] = {0, 1, 2, 3, 4, 5, 6, 7};
    for (size_t i = 0; i < plan->count; i++) {
        Drover__Job *job = plan->jobs[i];
        job->noop->index = (uint32_t)submission->name[i];
        job->cacheable = true;
        job->max_helpers = submission->name[i] == 'H' || submission->name[i] == 'T';
        job->needs->team_size = submission->name[i] == 'T' ? 2 : 0;
        job->needs->numerics = submission->numerics;
        job->n_parents = i > 0;
        job->parents = i > 0 ? &indexes[i - 1] : NULL;
    }
    return DROVER_OK;
}

static void deliver(void *user, const transport_peer *peer, const void *data, size_t size) {
    (void)user;
    const void *message = codec_unpack(&drover__envelope__descriptor, data, size, &rig.memory, &test_err);
    ck_assert_ptr_nonnull(message);
    buffer_append(&rig.mail[peer->bytes[0]], (const void *)&message, sizeof message);
}

static void queue_task(void *user, service_task *task) {
    (void)user;
    rig.tasks[rig.task_count++] = task;
}

static drover_status count_key_change(void *user, drover_error *err) {
    (void)user, (void)err;
    rig.key_changes++;
    return DROVER_OK;
}

void shut_down(void) {
    service_close(rig.service);
    store_close(rig.store);
    rig.service = NULL;
    rig.store = NULL;
    rig.task_count = 0;
}

void boot(bool local) {
    log_set_level(LOG_LEVEL_ERROR);
    shut_down();
    ASSERT_OK(store_open(test_path("state.db"), &rig.store, &test_err));
    ASSERT_OK(blob_store_open(&rig.blobs, test_path("blobs"), &test_err));
    rig.options = (service_options){.store = rig.store,
                                    .blobs = &rig.blobs,
                                    .state_dir = "state",
                                    .lease_ms = HARNESS_LEASE_MS,
                                    .local = local,
                                    .random = (uint64_t)rig.boots++ << 40,
                                    .send = deliver,
                                    .start_task = queue_task,
                                    .keys_changed = count_key_change,
                                    .plan = plan_chain,
                                    .aggregate = aggregate_run};
    rig.time.unix_ms = clock_unix_ms();
    ASSERT_OK(service_open(&rig.options, rig.time, &rig.service, &test_err));
    settle();
}

void settle(void) {
    int64_t deadline_ms;
    ASSERT_OK(service_end(rig.service, &deadline_ms, &test_err));
    while ((rig.task_count > 0 && !rig.hold_tasks) || deadline_ms <= rig.time.now_ms) {
        service_task *task = rig.task_count > 0 && !rig.hold_tasks ? rig.tasks[--rig.task_count] : NULL;
        if (task) {
            service_task_work(task);
            service_finish_task(rig.service, task);
        }
        ASSERT_OK(service_end(rig.service, &deadline_ms, &test_err));
    }
}

void pass_time(int64_t duration_ms) {
    rig.time.now_ms += duration_ms;
    rig.time.unix_ms += duration_ms;
    service_begin(rig.service, rig.time);
    settle();
}

Drover__Envelope *last_mail(char peer) {
    buffer *mail = &rig.mail[(size_t)peer];
    size_t count = BUFFER_COUNT(mail, Drover__Envelope *);
    Drover__Envelope *last = count > 0 ? BUFFER_ITEMS(mail, Drover__Envelope *)[count - 1] : NULL;
    buffer_free(mail);
    return last;
}

Drover__Envelope *send_bytes(char peer, key_role role, const void *data, size_t size) {
    last_mail(peer);
    service_receive(rig.service,
                    &(transport_message){data, size, {{(uint8_t)peer}}, .role = role, .host = rig.host});
    settle();
    return last_mail(peer);
}

Drover__Envelope *send_as(char peer, Drover__Envelope *envelope) {
    envelope->version = DROVER__PROTOCOL__PROTOCOL_VERSION;
    if (peer != CLIENT) {
        envelope->session = envelope->session ? envelope->session : (uint64_t)peer;
        envelope->epoch = rig.epoch;
    }
    buffer bytes = {0};
    codec_pack(&envelope->base, &bytes);
    Drover__Envelope *reply =
        send_bytes(peer, peer == CLIENT ? KEY_ROLE_CLIENT : KEY_ROLE_WORKER, bytes.data, bytes.size);
    buffer_free(&bytes);
    return reply;
}

void assert_refused(const Drover__Envelope *reply, Drover__Refusal__Code code, const char *part) {
    ck_assert_msg(reply && reply->body_case == DROVER__ENVELOPE__BODY_REFUSAL, "no refusal with \"%s\"",
                  part);
    ASSERT_CONTAINS(reply->refusal->message, part);
    ck_assert_int_eq(reply->refusal->code, code);
}

static Drover__Envelope *ask(Drover__Envelope *request, Drover__Envelope__BodyCase expected) {
    Drover__Envelope *reply = send_as(CLIENT, request);
    ck_assert_msg(reply && reply->body_case == expected, "%s",
                  reply && reply->body_case == DROVER__ENVELOPE__BODY_REFUSAL ? reply->refusal->message
                                                                              : "no answer");
    return reply;
}

Drover__Blob *put_blob(const char *text) {
    Drover__Blob *blob;
    ASSERT_OK(blob_store_put(&rig.blobs, text, strlen(text), &rig.memory, &blob, &test_err));
    return blob;
}

Drover__Blob *name_blob(const void *data, size_t size) {
    hash256 hash = hash_bytes(data, size);
    return codec_new_blob(&rig.memory, &hash, size);
}

Drover__Submission *chain(const char *letters) {
    Drover__Submission *submission = CODEC_NEW(&rig.memory, Submission, submission);
    submission->name = (char *)letters;
    submission->output_dir = "runs/chain";
    submission->numerics = 2;
    return submission;
}

Drover__SubmitReply *submit_with(Drover__Submission *submission, uint64_t token, bool sole) {
    Drover__SubmitRequest request = DROVER__SUBMIT_REQUEST__INIT;
    request.token = token;
    request.submission = submission;
    request.sole = sole;
    return ask(ENVELOPE(SUBMIT, submit, &request), DROVER__ENVELOPE__BODY_SUBMITTED)->submitted;
}

uint64_t submit(Drover__Submission *submission) {
    return submit_with(submission, UINT64_MAX - rig.next_token++, false)->run;
}

Drover__RunStatus *status_of(uint64_t run) {
    Drover__StatusRequest request = DROVER__STATUS_REQUEST__INIT;
    request.run = run;
    request.max_jobs = 100;
    return ask(ENVELOPE(STATUS, status, &request), DROVER__ENVELOPE__BODY_STATUS_REPLY)
        ->status_reply->runs[0];
}

Drover__RunStatus *cancel(uint64_t run) {
    Drover__CancelRequest request = DROVER__CANCEL_REQUEST__INIT;
    request.run = run;
    return ask(ENVELOPE(CANCEL, cancel, &request), DROVER__ENVELOPE__BODY_STATUS_REPLY)
        ->status_reply->runs[0];
}

Drover__RunStatus *retry(uint64_t run) {
    Drover__RetryRequest request = DROVER__RETRY_REQUEST__INIT;
    request.run = run;
    return ask(ENVELOPE(RETRY, retry, &request), DROVER__ENVELOPE__BODY_STATUS_REPLY)->status_reply->runs[0];
}

Drover__Envelope *fetch(uint64_t run) {
    Drover__FetchRequest request = DROVER__FETCH_REQUEST__INIT;
    request.run = run;
    return send_as(CLIENT, ENVELOPE(FETCH, fetch, &request));
}

const char *log_of(uint64_t run) {
    Drover__LogsRequest request = DROVER__LOGS_REQUEST__INIT;
    request.run = run;
    const Drover__LogsReply *reply =
        ask(ENVELOPE(LOGS, logs, &request), DROVER__ENVELOPE__BODY_LOGS_REPLY)->logs_reply;
    const char *text = "";
    for (size_t i = 0; i < reply->n_entries; i++) {
        const Drover__LogEntry *entry = reply->entries[i];
        text = arena_printf(&rig.memory, "%s%s|%s|%s\n", text, entry->job, entry->worker, entry->text);
    }
    return text;
}

Drover__Assignment *assignment_in(const Drover__Envelope *orders) {
    bool assigns =
        orders && orders->body_case == DROVER__ENVELOPE__BODY_ORDERS && orders->orders->n_assignments > 0;
    return assigns ? orders->orders->assignments[0] : NULL;
}

Drover__Assignment *join(char worker, uint32_t numerics) {
    Drover__WorkerInfo info = DROVER__WORKER_INFO__INIT;
    info.name = info.host = (char[]){worker, '\0'};
    info.threads = 1;
    info.numerics = numerics;
    Drover__Hello hello = DROVER__HELLO__INIT;
    hello.info = &info;
    const Drover__Envelope *reply = send_as(worker, ENVELOPE(HELLO, hello, &hello));
    rig.epoch = reply->epoch;
    return assignment_in(reply);
}

Drover__Assignment *report_outcome(char worker, Drover__AttemptOutcome outcome) {
    outcome.base.descriptor = &drover__attempt_outcome__descriptor;
    outcome.elapsed_us = 1000000;
    Drover__Report report = DROVER__REPORT__INIT;
    report.outcomes = (Drover__AttemptOutcome *[]){&outcome};
    report.n_outcomes = 1;
    return assignment_in(send_as(worker, ENVELOPE(REPORT, report, &report)));
}

Drover__Assignment *finish(char worker, const Drover__Assignment *assignment, Drover__Blob *file) {
    ck_assert_ptr_nonnull(assignment);
    Drover__Result result = DROVER__RESULT__INIT;
    result.files = (Drover__File *[]){codec_new_file(&rig.memory, "file", file)};
    result.n_files = file != NULL;
    return report_outcome(worker, (Drover__AttemptOutcome){.attempt = assignment->attempt,
                                                           .seal = assignment->seal,
                                                           .kind = DROVER__ATTEMPT_OUTCOME__KIND__SUCCEEDED,
                                                           .result = &result});
}

Drover__Envelope *save(char worker, const Drover__Assignment *assignment, uint64_t step,
                       Drover__Blob *state) {
    Drover__Checkpoint checkpoint = DROVER__CHECKPOINT__INIT;
    checkpoint.step = step;
    checkpoint.state = state;
    Drover__CheckpointReport item = DROVER__CHECKPOINT_REPORT__INIT;
    item.attempt = assignment->attempt;
    item.seal = assignment->seal;
    item.checkpoint = &checkpoint;
    Drover__Report report = DROVER__REPORT__INIT;
    report.checkpoints = (Drover__CheckpointReport *[]){&item};
    report.n_checkpoints = 1;
    return send_as(worker, ENVELOPE(REPORT, report, &report));
}
