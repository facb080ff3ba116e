#include <math.h>

#include "coordinator/aggregate/evaluation/merge.h"
#include "proto/codec.h"
#include "tests/support/test.h"

enum { ROWS = 7, SHARDS = 3 };

static char *labels[] = {"a", "b", "c"};
static struct {
    Drover__RequestJob job;
    Drover__Answers answers;
    hash256 hash;
    uint32_t numbers[ROWS];
    float logits[3 * ROWS];
} parts[SHARDS];
static merge_shard shards[SHARDS + 1];
static piece merged;
static arena memory;

/* Row r is in shard r % SHARDS, and its highest logit is number r / 3. */
static void score_shards(void) {
    for (uint32_t s = 0; s < SHARDS; s++) {
        Drover__RequestJob *job = &parts[s].job;
        drover__request_job__init(job);
        job->numbers = parts[s].numbers;
        for (uint32_t row = s; row < ROWS; row += SHARDS) {
            parts[s].logits[3 * job->n_numbers + row / 3] = 1;
            job->numbers[job->n_numbers++] = row;
        }
        parts[s].hash = codec_hash(&job->base, CODEC_WITHOUT_INCIDENTAL);
        Drover__Answers *answers = &parts[s].answers;
        drover__answers__init(answers);
        answers->job_hash = (ProtobufCBinaryData){HASH_BYTES, parts[s].hash.bytes};
        answers->numbers = job->numbers;
        answers->n_numbers = job->n_numbers;
        answers->logits = answers->log_probs = parts[s].logits;
        answers->n_logits = answers->n_log_probs = 3 * job->n_numbers;
        answers->labels = labels;
        answers->n_labels = answers->logit_count = 3;
        shards[s] = (merge_shard){job, answers};
    }
}

/* The task has the labels in another order and case. */
static drover_status merge(size_t shard_count, size_t row_count) {
    static char *task_labels[] = {"C", "A", "B"};
    Drover__Task *task = CODEC_NEW(&memory, Task, task);
    task->labels = task_labels;
    task->n_labels = 3;
    Drover__Scoring *scoring = CODEC_NEW(&memory, Scoring, scoring);
    scoring->requests = CODEC_NEW(&memory, Requests, requests);
    scoring->requests->kind = DROVER__REQUEST_KIND__REQUEST_KIND_LOGITS;
    merged = (piece){.task = task, .scoring = scoring, .row_count = row_count};
    TRY(merge_shards(&merged, shards, shard_count, &memory, &test_err));
    return merge_check_finite(&merged, &test_err);
}

TEST(shards_join_in_the_order_of_the_rows_and_of_the_tasks_labels) {
    score_shards();
    ASSERT_OK(merge(SHARDS, ROWS));
    for (size_t i = 0; i < ROWS; i++)
        ck_assert_float_eq(piece_logits(&merged, i)[(i / 3 + 1) % 3], 1);
    ck_assert_str_eq(merged.logit_labels[0], "C");
}

TEST(a_shard_may_have_its_labels_in_another_order) {
    score_shards();
    parts[1].answers.labels = (char *[]){"c", "b", "a"};
    ASSERT_OK(merge(SHARDS, ROWS));
    ck_assert_float_eq(piece_logits(&merged, 1)[0], 1);
    parts[1].answers.labels[1] = "d";
    ASSERT_ERROR(merge(SHARDS, ROWS), DROVER_ERROR_INPUT, "other labels");
}

TEST(a_missing_shard_is_refused) {
    score_shards();
    ASSERT_ERROR(merge(SHARDS - 1, ROWS), DROVER_ERROR_INPUT, "row 2 is missing");
}

TEST(a_repeated_shard_is_refused) {
    score_shards();
    shards[SHARDS] = shards[1];
    ASSERT_ERROR(merge(SHARDS + 1, ROWS), DROVER_ERROR_INPUT, "row 1 was scored twice");
}

TEST(a_shard_from_another_model_is_refused) {
    score_shards();
    Drover__Model model = DROVER__MODEL__INIT;
    model.precision = DROVER__PRECISION__PRECISION_INT8;
    parts[1].job.model = &model;
    ASSERT_ERROR(merge(SHARDS, ROWS), DROVER_ERROR_INPUT, "shard 2 is foreign");
}

TEST(a_shard_from_another_adapter_is_refused) {
    score_shards();
    parts[2].answers.parent_hash = parts[2].answers.job_hash;
    ASSERT_ERROR(merge(SHARDS, ROWS), DROVER_ERROR_INPUT, "another adapter");
}

TEST(a_shard_that_does_not_fit_its_task_is_refused) {
    score_shards();
    ASSERT_ERROR(merge(SHARDS, ROWS - 1), DROVER_ERROR_INPUT, "holds request 6");
    parts[0].answers.n_logits--;
    ASSERT_ERROR(merge(SHARDS, ROWS), DROVER_ERROR_INPUT, "shard 1 is foreign");
}

TEST(a_logit_that_is_not_finite_is_never_class_0) {
    score_shards();
    parts[1].logits[4] = NAN;
    ASSERT_ERROR(merge(SHARDS, ROWS), DROVER_ERROR_INPUT, "row 4 has a logit that is not finite");
}
