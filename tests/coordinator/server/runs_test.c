/* Runs from submission to outputs: the cache, checkpoints, restarts and what clients are told. */
#include <string.h>

#include "tests/coordinator/server/harness.h"

#define ASSERT_STATE(run, STATE) ck_assert_int_eq(status_of(run)->state, DROVER__RUN_STATUS__STATE__##STATE)

static const char *summary_in(const Drover__FetchReply *reply) {
    char path[PATH_MAX];
    hash256 hash = codec_blob_hash(codec_find_file(reply->files, reply->n_files, "summary.json"));
    return test_read(blob_store_path(&rig.blobs, &hash, path), NULL);
}

TEST(a_run_goes_from_submission_to_outputs) {
    boot(false);
    ck_assert_uint_eq(submit(chain("xy")), 1);
    ck_assert_str_eq(status_of(1)->waits[0]->reason, "no worker is connected");
    Drover__Assignment *second = finish('a', join('a', 2), put_blob("first"));
    ck_assert_uint_eq(second->parents[0]->files[0]->blob->size, 5);
    const Drover__FetchReply *early = fetch(1)->fetch_reply;
    ck_assert(early->partial);
    ASSERT_CONTAINS(summary_in(early), "\"succeeded\": 1");
    finish('a', second, NULL);
    boot(false);
    const Drover__FetchReply *whole = fetch(1)->fetch_reply;
    ck_assert(!whole->partial);
    ck_assert_str_eq(whole->output_dir, "runs/chain");
    ASSERT_CONTAINS(summary_in(whole), "\"status\": \"succeeded\"");
    ASSERT_CONTAINS(log_of(1), "noop #2|a|started\nnoop #2|a|succeeded in 1.0 s\n||the run succeeded\n");
    ASSERT_REFUSED(fetch(2), INPUT, "there is no run 2");
}

TEST(a_submission_sent_again_is_the_same_run) {
    boot(false);
    ck_assert_uint_eq(submit_with(chain("x"), 5, false)->run, 1);
    boot(false);
    ck_assert_uint_eq(submit_with(chain("x"), 5, false)->run, 1);
    ck_assert_uint_eq(submit_with(chain("x"), 6, false)->run, 2);
}

TEST(a_submission_is_refused_without_its_blobs_or_a_plan) {
    boot(false);
    Drover__Submission *submission = chain("x");
    submission->resolved_config = name_blob("config", 6);
    const Drover__SubmitReply *reply = submit_with(submission, 5, false);
    ck_assert_uint_eq(reply->run, 0);
    ck_assert_uint_eq(reply->n_missing, 1);
    put_blob("config");
    ck_assert_uint_eq(submit_with(submission, 5, false)->run, 1);
    Drover__SubmitRequest request = DROVER__SUBMIT_REQUEST__INIT;
    request.token = 6;
    request.submission = chain("");
    ASSERT_REFUSED(send_as(CLIENT, ENVELOPE(SUBMIT, submit, &request)), INPUT, "no jobs");
}

TEST(editing_a_job_reruns_it_and_what_follows_from_its_new_result) {
    boot(false);
    submit(chain("xyz"));
    finish('a', finish('a', finish('a', join('a', 2), put_blob("x")), put_blob("y")), put_blob("z"));
    submit(chain("xyz"));
    ck_assert_uint_eq(status_of(2)->counts->cached, 3);
    ASSERT_STATE(2, SUCCEEDED);

    submit(chain("xYz"));
    Drover__Assignment *edited = assignment_in(last_mail('a'));
    ck_assert_uint_eq(edited->job->noop->index, 'Y');
    Drover__Assignment *after = finish('a', edited, put_blob("Y"));
    ck_assert_uint_eq(after->job->noop->index, 'z');
    finish('a', after, NULL);
    ck_assert_uint_eq(status_of(3)->counts->cached, 1);
}

TEST(a_queued_job_takes_the_result_of_its_twin_in_another_run) {
    boot(false);
    submit(chain("x"));
    submit(chain("x"));
    ck_assert_ptr_null(finish('a', join('a', 2), put_blob("x")));
    ASSERT_STATE(2, SUCCEEDED);
    ck_assert(status_of(2)->jobs[0]->cached);
}

TEST(a_result_whose_blob_has_gone_is_not_reused) {
    boot(false);
    submit(chain("x"));
    finish('a', join('a', 2), put_blob("x"));
    hash256 hash = hash_bytes("x", 1);
    ASSERT_OK(blob_store_remove(&rig.blobs, &hash, &test_err));
    submit(chain("x"));
    ck_assert_ptr_nonnull(assignment_in(last_mail('a')));
}

TEST(another_numerics_version_takes_the_checkpoint_but_not_the_result) {
    boot(false);
    submit(chain("xy"));
    save('a', finish('a', join('a', 2), put_blob("x")), 7, put_blob("state"));
    cancel(1);
    Drover__Submission *newer = chain("xy");
    newer->numerics = 3;
    submit(newer);
    ASSERT_CONTAINS(status_of(2)->waits[0]->reason, "numerics version 3");
    Drover__Assignment *resumed = finish('b', join('b', 3), put_blob("x"));
    ck_assert_uint_eq(resumed->checkpoint->step, 7);

    Drover__Result mixed = DROVER__RESULT__INIT;
    mixed.uncacheable = true;
    report_outcome('b', (Drover__AttemptOutcome){.attempt = resumed->attempt,
                                                 .seal = resumed->seal,
                                                 .kind = DROVER__ATTEMPT_OUTCOME__KIND__SUCCEEDED,
                                                 .result = &mixed});
    ASSERT_STATE(2, SUCCEEDED);
    submit(newer);
    ck_assert_uint_eq(status_of(3)->counts->cached, 1);
    ck_assert_uint_eq(status_of(3)->counts->running, 1);
}

TEST(what_the_release_left_queued_runs_on_upgraded_workers) {
    boot(false);
    Drover__Submission *old = chain("x");
    old->numerics = 1;
    submit(old);
    ck_assert_ptr_null(join('a', 3));
    ck_assert_ptr_nonnull(join('b', 2));
}

TEST(only_the_latest_checkpoint_is_kept_and_only_from_the_live_attempt) {
    boot(false);
    submit(chain("x"));
    Drover__Assignment *first = join('a', 2);
    Drover__Blob *early = put_blob("early");
    Drover__Blob *late = put_blob("late");
    save('a', first, 1, early);
    ck_assert_uint_eq(save('a', first, 2, late)->orders->saved[0]->step, 2);
    ck_assert(!blob_store_has(&rig.blobs, early));
    save('a', first, 1, put_blob("repeated"));
    ck_assert_ptr_null(save('a', first, 3, name_blob("absent", 6)));

    pass_time(HARNESS_LEASE_MS);
    ASSERT_REFUSED(save('a', first, 4, put_blob("stale")), REJOIN, "does not know");
    Drover__Assignment *second = join('a', 2);
    ck_assert_uint_eq(second->checkpoint->step, 2);
    const Drover__Orders *orders = save('a', first, 4, put_blob("stale"))->orders;
    ck_assert_uint_eq(orders->n_saved, 0);
    ck_assert_uint_eq(orders->release[0], first->attempt);
    ck_assert(!blob_store_has(&rig.blobs, name_blob("stale", 5)));
    finish('a', second, NULL);
    ck_assert(!blob_store_has(&rig.blobs, late));
    ASSERT_CONTAINS(log_of(1), "lost: the worker 'a' fell silent");
}

TEST(a_restarted_coordinator_adopts_a_running_job) {
    boot(false);
    submit(chain("xy"));
    Drover__Assignment *running = join('a', 2);
    boot(false);
    ck_assert_ptr_null(join('b', 2));
    ck_assert_str_eq(status_of(1)->running[0]->worker, "a");
    ASSERT_REFUSED(save('a', running, 1, NULL), REJOIN, "does not know");
    ck_assert_ptr_null(join('a', 2));
    ck_assert_ptr_nonnull(finish('a', running, NULL));
    ck_assert_uint_eq(status_of(1)->counts->retried, 0);
}

TEST(a_restart_finishes_outputs_that_were_being_made) {
    boot(false);
    submit(chain("x"));
    rig.hold_tasks = true;
    finish('a', join('a', 2), NULL);
    ASSERT_STATE(1, FINISHING);
    rig.hold_tasks = false;
    boot(false);
    ASSERT_STATE(1, SUCCEEDED);
}

TEST(a_local_run_resumes_its_own_submission_and_cancels_the_rest) {
    boot(true);
    submit(chain("x"));
    submit(chain("y"));
    save('a', join('a', 2), 3, NULL);
    boot(true);
    ck_assert_ptr_null(join('b', 2));
    const Drover__SubmitReply *reply = submit_with(chain("x"), 9, true);
    ck_assert(reply->run == 1 && reply->resumed);
    ck_assert_uint_eq(assignment_in(last_mail('b'))->checkpoint->step, 3);
    ASSERT_STATE(2, CANCELLED);
    ck_assert_uint_eq(submit_with(chain("z"), 10, true)->run, 3);
    ASSERT_STATE(1, CANCELLED);
}

TEST(a_failed_run_names_the_cause_and_can_be_retried) {
    boot(false);
    submit(chain("xy"));
    const Drover__Assignment *first = join('a', 2);
    report_outcome('a', (Drover__AttemptOutcome){.attempt = first->attempt,
                                                 .seal = first->seal,
                                                 .kind = DROVER__ATTEMPT_OUTCOME__KIND__REJECTED,
                                                 .error = "boom"});
    ASSERT_STATE(1, FAILED);
    ck_assert_str_eq(status_of(1)->error, "noop #1: boom");
    ck_assert_uint_eq(status_of(1)->counts->skipped, 1);
    ASSERT_CONTAINS(summary_in(fetch(1)->fetch_reply), "\"status\": \"failed\"");
    ck_assert_uint_eq(retry(1)->counts->queued, 1);
    finish('a', finish('a', assignment_in(last_mail('a')), NULL), NULL);
    ASSERT_CONTAINS(summary_in(fetch(1)->fetch_reply), "\"status\": \"succeeded\"");
    ck_assert_str_eq(status_of(1)->error, "");
    ck_assert_str_eq(status_of(1)->jobs[0]->error, "");
}

TEST(a_retry_voids_the_outputs_that_were_being_made) {
    boot(false);
    submit(chain("x"));
    rig.hold_tasks = true;
    cancel(1);
    retry(1);
    rig.hold_tasks = false;
    settle();
    ASSERT_STATE(1, RUNNING);
}

TEST(a_result_without_its_blob_is_a_failed_attempt) {
    boot(false);
    submit(chain("x"));
    ck_assert_ptr_nonnull(finish('a', join('a', 2), name_blob("absent", 6)));
    ASSERT_CONTAINS(status_of(1)->jobs[0]->error, "does not have");
}

static drover_status aggregate_on_a_full_disk(const aggregate_input *input, aggregate_output *output,
                                              drover_error *err) {
    (void)input;
    *output = (aggregate_output){0};
    return error_set(err, DROVER_ERROR_IO, "No space left on device");
}

TEST(outputs_that_could_not_be_written_are_made_by_a_retry) {
    boot(false);
    service_close(rig.service);
    rig.options.aggregate = aggregate_on_a_full_disk;
    ASSERT_OK(service_open(&rig.options, rig.time, &rig.service, &test_err));
    submit(chain("x"));
    finish('a', join('a', 2), NULL);
    ASSERT_STATE(1, FAILED);
    ASSERT_CONTAINS(status_of(1)->error, "No space left");
    ASSERT_REFUSED(fetch(1), STORAGE, "No space left");
    boot(false);
    retry(1);
    ASSERT_STATE(1, SUCCEEDED);
}

TEST(status_shows_live_progress_and_can_wait_for_the_end) {
    boot(false);
    submit(chain("x"));
    Drover__Assignment *running = join('a', 2);
    Drover__Progress progress = DROVER__PROGRESS__INIT;
    progress.done = 4;
    Drover__Heartbeat heartbeat = DROVER__HEARTBEAT__INIT;
    Drover__AttemptProgress entry = DROVER__ATTEMPT_PROGRESS__INIT;
    entry.attempt = running->attempt;
    entry.progress = &progress;
    heartbeat.running = (Drover__AttemptProgress *[]){&entry};
    heartbeat.n_running = 1;
    Drover__Report report = DROVER__REPORT__INIT;
    report.heartbeat = &heartbeat;
    ck_assert_ptr_nonnull(send_as('a', ENVELOPE(REPORT, report, &report)));
    ck_assert_uint_eq(status_of(1)->running[0]->progress->done, 4);
    Drover__WorkersRequest nothing = DROVER__WORKERS_REQUEST__INIT;
    ck_assert_str_eq(send_as(CLIENT, ENVELOPE(WORKERS, workers, &nothing))->workers_reply->workers[0]->job,
                     "noop #1");

    Drover__StatusRequest request = DROVER__STATUS_REQUEST__INIT;
    request.run = 1;
    request.hold_ms = 500;
    ck_assert_ptr_null(send_as(CLIENT, ENVELOPE(STATUS, status, &request)));
    pass_time(500);
    ck_assert_uint_eq(last_mail(CLIENT)->status_reply->runs[0]->counts->running, 1);
    ck_assert_ptr_null(send_as(CLIENT, ENVELOPE(STATUS, status, &request)));
    progress.done = 9;
    report_outcome('a', (Drover__AttemptOutcome){.attempt = running->attempt,
                                                 .seal = running->seal,
                                                 .kind = DROVER__ATTEMPT_OUTCOME__KIND__SUCCEEDED,
                                                 .progress = &progress});
    ck_assert_int_eq(last_mail(CLIENT)->status_reply->runs[0]->state, DROVER__RUN_STATUS__STATE__SUCCEEDED);
    ck_assert_uint_eq(status_of(submit(chain("x")))->jobs[0]->progress->done, 9);
}

TEST(a_fetch_sent_again_waits_for_the_outputs_that_are_being_made_again) {
    boot(false);
    submit(chain("x"));
    finish('a', join('a', 2), NULL);
    hash256 lost = codec_blob_hash(fetch(1)->fetch_reply->files[0]->blob);
    ASSERT_OK(blob_store_remove(&rig.blobs, &lost, &test_err));
    rig.hold_tasks = true;
    ck_assert(!fetch(1) && !fetch(1));
    ck_assert_uint_eq(rig.task_count, 1);
    rig.hold_tasks = false;
    settle();
    ck_assert(!last_mail(CLIENT)->fetch_reply->partial);
}

/* The padding lets the frame unpack to more than the submission alone could. */
TEST(a_submission_that_was_unpacked_can_be_copied_stored_and_read_back) {
    enum { SOURCES = 400000, PADDING_BYTES = 2 << 20, UNUSED_FIELD = 99 };
    boot(false);
    Drover__SubmitRequest request = DROVER__SUBMIT_REQUEST__INIT;
    request.token = 1;
    request.submission = chain("x");
    request.submission->sources = ARENA_NEW(&rig.memory, Drover__Source *, SOURCES);
    for (Drover__Source *empty = CODEC_NEW(&rig.memory, Source, source);
         request.submission->n_sources < SOURCES;)
        request.submission->sources[request.submission->n_sources++] = empty;
    Drover__Envelope *envelope = ENVELOPE(SUBMIT, submit, &request);
    uint8_t *padding = arena_alloc(&rig.memory, PADDING_BYTES + 4);
    memcpy(padding, (uint8_t[]){0x80, 0x80, 0x80, 1}, 4); /* its length */
    envelope->base.n_unknown_fields = 1;
    envelope->base.unknown_fields = &(ProtobufCMessageUnknownField){
        UNUSED_FIELD, PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED, PADDING_BYTES + 4, padding};
    ck_assert_uint_eq(send_as(CLIENT, envelope)->submitted->run, 1);
    rig.options.aggregate = aggregate_on_a_full_disk;
    service_close(rig.service);
    ASSERT_OK(service_open(&rig.options, rig.time, &rig.service, &test_err));
    cancel(1);
    ASSERT_REFUSED(fetch(1), STORAGE, "No space left");
}
