#include "tests/support/fault.h"
#include "tests/support/test.h"
#include "tests/worker/stage/fake_job.h"
#include "worker/jobs/stage/history.h"

/* Written by the first release, after step 5 of fake_stage(). It is never made again. */
#define OLD_CHECKPOINT TEST_FIXTURES "/stages/checkpoint_format_1.bin"

enum { STEPS = 9, MICRO_BATCHES = 30, WHOLE_EPOCH = 10, LONG_EVALUATION_ROWS = 300 };

static job_context *finished_stage(void) {
    job_context *job = fake_stage();
    ASSERT_OK(fake_run(job));
    return job;
}

static void assert_same_run(job_context *job, job_context *expected) {
    hash256 hashes[] = {fake_result_hash(job), fake_result_hash(expected)};
    ck_assert(hash_equal(&hashes[0], &hashes[1]));
    static const char *const KEYS[] = {"step", "loss", "grad_norm", "learning_rate", "eval_loss"};
    for (size_t i = 0; i < ARRAY_COUNT(KEYS); i++) {
        size_t count, expected_count;
        const double *values = fake_metric(job, KEYS[i], &count);
        const double *expected_values = fake_metric(expected, KEYS[i], &expected_count);
        ck_assert_uint_eq(count, expected_count);
        ck_assert_mem_eq(values, expected_values, count * sizeof *values);
    }
}

static bool same_weights(const job_context *a, const job_context *b, const char *name) {
    const Drover__Blob *blobs[] = {codec_find_file(a->files, a->result.n_files, name),
                                   codec_find_file(b->files, b->result.n_files, name)};
    ck_assert(blobs[0] && blobs[1]);
    hash256 hashes[] = {codec_blob_hash(blobs[0]), codec_blob_hash(blobs[1])};
    return hash_equal(&hashes[0], &hashes[1]);
}

static double total_helped(job_context *job) {
    size_t count;
    const double *helped = fake_metric(job, "helped_micro_batches", &count);
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += helped[i];
    return total;
}

/* ---- Resuming ---- */

TEST(a_stage_stopped_before_any_micro_batch_resumes_to_the_same_bytes) {
    job_context *whole = finished_stage();
    for (size_t polls = 0; polls < MICRO_BATCHES; polls++) {
        job_context *job = fake_stage();
        job->polls_left = polls;
        ck_assert_int_eq(fake_run(job), DROVER_ERROR_INTERRUPTED);
        ck_assert_uint_eq(job->saved_step, polls / WHOLE_EPOCH * 3 + polls % WHOLE_EPOCH / 4);
        job->polls_left = SIZE_MAX;
        ASSERT_OK(fake_run(job));
        assert_same_run(job, whole);
        fake_free(job);
    }
    fake_free(whole);
}

TEST(a_stage_killed_after_its_last_checkpoint_repeats_no_line) {
    job_context *whole = finished_stage(), *job = fake_stage();
    job->stage.save_steps = 3;
    ASSERT_OK(fake_run(job));
    ck_assert_uint_eq(job->checkpoints, 2);
    ck_assert_uint_eq(job->saved_step, 6);
    ASSERT_OK(fake_run(job));
    assert_same_run(job, whole);
    fake_free(job);
    fake_free(whole);
}

/* Not by bytes: the numerics may have changed since. */
TEST(a_checkpoint_of_the_first_format_still_resumes) {
    job_context *whole = finished_stage(), *job = fake_stage();
    ASSERT_OK(file_read(OLD_CHECKPOINT, SIZE_MAX, &job->saved_state, &test_err));
    job->saved_step = 5;
    ASSERT_OK(fake_run(job));
    size_t count;
    const double *expected = fake_metric(whole, "loss", &count), *losses = fake_metric(job, "loss", &count);
    ck_assert_uint_eq(count, STEPS - 5);
    for (size_t i = 0; i < count; i++)
        ck_assert_double_eq_tol(losses[i], expected[5 + i], 1e-4);
    ck_assert_double_eq_tol(fake_outcome(job)->loss_total, fake_outcome(whole)->loss_total, 1e-3);
    ck_assert_uint_eq(fake_outcome(job)->n_eval_losses, fake_outcome(whole)->n_eval_losses);
    fake_free(job);
    fake_free(whole);
}

TEST_LOOP(a_checkpoint_that_does_not_fit_is_dropped_and_training_starts_again, 6) {
    job_context *whole = finished_stage(), *job = fake_stage();
    job->stage.save_steps = 5;
    ASSERT_OK(fake_run(job));
    buffer *state = &job->saved_state;
    const size_t spoilt_bytes[] = {0, 1, 8}, kept_bytes[] = {state->size / 2, state->size - 1};
    if (_i < 3) /* A tag, the format, and the trainer's own mark. */
        state->data[spoilt_bytes[_i]] ^= 2;
    else if (_i < 5)
        buffer_resize(state, kept_bytes[_i - 3]);
    else
        job->saved_step = 4;
    job->checkpoints = 0;
    ASSERT_OK(fake_run(job));
    ck_assert_uint_eq(job->checkpoints, 1);
    assert_same_run(job, whole);
    fake_free(job);
    fake_free(whole);
}

TEST(a_checkpoint_is_the_message_that_the_schema_describes) {
    job_context *job = fake_stage();
    job->stage.save_steps = 5;
    ASSERT_OK(fake_run(job));
    const Drover__StageCheckpoint *message =
        codec_unpack(&drover__stage_checkpoint__descriptor, job->saved_state.data, job->saved_state.size,
                     &job->memory, &test_err);
    ck_assert(message && message->format == 1 && message->outcome->steps == 5);
    ck_assert(message->best_parameters.len > 0 && message->trainer.len > 3 * message->best_parameters.len);
    fake_free(job);
}

/* ---- Evaluation during training ---- */

TEST(evaluating_more_often_changes_nothing) {
    job_context *never = fake_stage(), *always = fake_stage();
    never->stage.keep_best = always->stage.keep_best = false;
    never->stage.eval_steps = 0;
    always->stage.eval_steps = 1;
    ASSERT_OK(fake_run(never));
    ASSERT_OK(fake_run(always));
    ck_assert_uint_eq(fake_outcome(always)->n_eval_losses, STEPS);
    ck_assert(same_weights(never, always, "adapter/adapter_model.safetensors"));
    fake_free(always);
    fake_free(never);
}

TEST(a_stop_is_heeded_inside_an_evaluation_and_costs_one_update) {
    job_context *whole = fake_stage(), *job = fake_stage();
    whole->stage.steps = job->stage.steps = 2;
    fake_set_eval_rows(whole, LONG_EVALUATION_ROWS);
    fake_set_eval_rows(job, LONG_EVALUATION_ROWS);
    ASSERT_OK(fake_run(whole));
    job->polls_left = 2 * (size_t)job->stage.batch_size;
    ASSERT_ERROR(fake_run(job), DROVER_ERROR_INTERRUPTED, "the evaluation");
    ck_assert_uint_eq(job->saved_step, 1);
    job->polls_left = SIZE_MAX;
    ASSERT_OK(fake_run(job));
    assert_same_run(job, whole);
    fake_free(job);
    fake_free(whole);
}

TEST(keep_best_saves_the_adapter_of_the_lowest_evaluation) {
    job_context *job = fake_stage(), *shorter = fake_stage();
    job->stage.learning_rate = 1;
    job->stage.schedule = DROVER__STAGE_SCHEDULE__STAGE_SCHEDULE_CONSTANT;
    ASSERT_OK(fake_run(job));
    const Drover__StageOutcome *outcome = fake_outcome(job);
    static const uint64_t EVALUATED[] = {2, 4, 6, 8, STEPS};
    ck_assert_uint_eq(outcome->n_eval_steps, ARRAY_COUNT(EVALUATED));
    for (size_t i = 0; i < ARRAY_COUNT(EVALUATED); i++)
        ck_assert_uint_eq(outcome->eval_steps[i], EVALUATED[i]);
    ck_assert_uint_lt(outcome->kept_step, STEPS);
    for (size_t i = 0; i < outcome->n_eval_losses; i++)
        ck_assert_double_ge(outcome->eval_losses[i], outcome->eval_losses[outcome->kept_step / 2 - 1]);

    shorter->stage = job->stage;
    shorter->stage.steps = outcome->kept_step;
    shorter->stage.keep_best = false;
    ASSERT_OK(fake_run(shorter));
    ck_assert(same_weights(job, shorter, "adapter/adapter_model.safetensors"));
    fake_free(shorter);
    fake_free(job);
}

TEST(early_stopping_counts_evaluations_across_a_resume) {
    job_context *job = fake_stage();
    job->stage.patience = 2;
    job->stage.min_gain = 100;
    job->polls_left = WHOLE_EPOCH + 4;
    ck_assert_int_eq(fake_run(job), DROVER_ERROR_INTERRUPTED);
    job->polls_left = SIZE_MAX;
    ASSERT_OK(fake_run(job));
    ck_assert_uint_eq(fake_outcome(job)->steps, 6);
    fake_free(job);
}

TEST(a_gain_is_measured_from_the_lowest_loss_so_far) {
    static const double LOSSES[] = {3, 2, 2.5, 2.25, 1.95, 1.5};
    static const size_t STALLS[] = {0, 0, 1, 2, 3, 0};
    stage_history history = {0};
    for (size_t i = 0; i < ARRAY_COUNT(LOSSES); i++) {
        buffer_append(&history.eval_losses, &LOSSES[i], sizeof *LOSSES);
        ck_assert_uint_eq(stage_history_stalls(&history, 0.1), STALLS[i]);
    }
    stage_history_free(&history);
}

/* ---- Helpers ---- */

/* Updates of `micro_batches`, and then one of the 24 rows' remainder. */
static job_context *wide_stage(uint32_t micro_batches, int helpers) {
    job_context *job = fake_stage();
    fake_set_eval_rows(job, 24);
    job->stage.examples = job->stage.eval_examples;
    job->stage.batch_size = micro_batches;
    job->stage.eval_steps = 0;
    job->stage.steps = 3;
    for (int i = 0; i < helpers; i++)
        fake_add_helper(job);
    return job;
}

TEST_LOOP(helpers_change_no_byte, FAKE_MOST_HELPERS) {
    static const uint32_t SIZES[] = {4, 13, 16, 23};
    for (size_t i = 0; i < ARRAY_COUNT(SIZES); i++) {
        job_context *alone = wide_stage(SIZES[i], 0), *job = wide_stage(SIZES[i], _i + 1);
        ASSERT_OK(fake_run(alone));
        ASSERT_OK(fake_run(job));
        assert_same_run(job, alone);
        ck_assert_double_gt(total_helped(job), 0);
        fake_free(job);
        fake_free(alone);
    }
}

TEST(helpers_send_sums_and_not_each_gradient) {
    job_context *job = wide_stage(24, 1);
    job->stage.steps = 1;
    ASSERT_OK(fake_run(job));
    ck_assert_double_ge(total_helped(job), 8);
    ck_assert_uint_le(job->helpers[0]->sums_sent, 3);
    fake_free(job);
}

/* It dies before its weights, while passing them on, before its sum, or after. Those below it wait in vain.
 */
TEST_LOOP(a_helper_that_dies_unnoticed_changes_no_byte, 4) {
    job_context *alone = wide_stage(16, 0), *job = wide_stage(16, 5);
    job->helpers[1]->last_send = job->helpers[3]->last_send = (size_t)_i + 1;
    ASSERT_OK(fake_run(alone));
    ASSERT_OK(fake_run(job));
    assert_same_run(job, alone);
    size_t count;
    ck_assert_double_gt(fake_metric(job, "helped_micro_batches", &count)[0], 0);
    fake_free(job);
    fake_free(alone);
}

/* The leader has all of that one's sums, and the helper below it waits and still speaks. */
TEST_LOOP(a_helper_that_dies_after_its_sum_but_before_passing_on_the_weights_stops_nothing, 2) {
    uint32_t micro_batches = _i ? 11 : 5;
    job_context *alone = wide_stage(micro_batches, 0), *job = wide_stage(micro_batches, 3);
    alone->stage.steps = job->stage.steps = 2;
    for (size_t i = 0; i < job->helper_count; i++)
        job->helpers[i]->loses_weights = true;
    job->polls_left = 500;
    ASSERT_OK(fake_run(alone));
    ASSERT_OK(fake_run(job));
    assert_same_run(job, alone);
    ck_assert(job->helpers[0]->lost_weights || job->helpers[1]->lost_weights ||
              job->helpers[2]->lost_weights);
    fake_free(job);
    fake_free(alone);
}

TEST(a_helper_may_join_a_resumed_stacked_stage) {
    job_context *first = finished_stage(), *alone = fake_stage(), *job = fake_stage();
    alone->parent = job->parent = &first->result;
    ASSERT_OK(fake_run(alone));
    job->polls_left = WHOLE_EPOCH + 5;
    ck_assert_int_eq(fake_run(job), DROVER_ERROR_INTERRUPTED);
    job->polls_left = SIZE_MAX;
    fake_add_helper(job);
    ASSERT_OK(fake_run(job));
    assert_same_run(job, alone);
    ck_assert_uint_gt(job->helpers[0]->sends, 1);
    fake_free(job);
    fake_free(alone);
    fake_free(first);
}

/* ---- Failures ---- */

TEST(a_stage_survives_each_failed_allocation) {
    job_context *first = finished_stage();
    for (size_t n = 0;; n += 1 + n / 16) {
        job_context *job = fake_stage();
        job->parent = &first->result;
        job->stage.steps = 2;
        job->stage.save_steps = 1;
        fault_arm(FAULT_ALLOCATION, n);
        drover_status status = job_run_stage(job, &test_err);
        bool failed = fault_disarm();
        fake_free(job);
        ck_assert_msg(status == (failed ? DROVER_ERROR_MEMORY : DROVER_OK), "allocation %zu: %s", n,
                      test_err.message);
        if (!failed)
            break;
    }
    fake_free(first);
}
