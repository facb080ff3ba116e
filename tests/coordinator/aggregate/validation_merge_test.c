#include <math.h>

#include "coordinator/aggregate/evaluation/merge.h"
#include "tests/support/test.h"

enum { ROWS = 7, SHARDS = 3 };

static struct {
    Drover__ValidationJob job;
    Drover__ValidationScores scores;
    hash256 hash;
    uint32_t rows[ROWS];
    float logits[3 * ROWS];
} parts[SHARDS];
static validation_shard shards[SHARDS + 1];
static validation_row rows[ROWS];

/* Row r is in shard r % SHARDS, and its highest logit is that of class r / 3. */
static void score_shards(void) {
    for (uint32_t s = 0; s < SHARDS; s++) {
        Drover__ValidationJob *job = &parts[s].job;
        drover__validation_job__init(job);
        job->rows = parts[s].rows;
        for (uint32_t row = s; row < ROWS; row += SHARDS) {
            parts[s].logits[3 * job->n_rows + row / 3] = 1;
            job->rows[job->n_rows++] = row;
        }
        parts[s].hash = codec_hash(&job->base, CODEC_WITHOUT_INCIDENTAL);
        Drover__ValidationScores *scores = &parts[s].scores;
        drover__validation_scores__init(scores);
        scores->job_hash = (ProtobufCBinaryData){HASH_BYTES, parts[s].hash.bytes};
        scores->rows = job->rows;
        scores->n_rows = job->n_rows;
        scores->logits = parts[s].logits;
        scores->n_logits = 3 * job->n_rows;
        shards[s] = (validation_shard){job, scores};
    }
}

static drover_status merge(size_t shard_count, size_t row_count) {
    Drover__ValidationSplit split = DROVER__VALIDATION_SPLIT__INIT;
    split.labels = (int32_t[ROWS]){0, 1, 2, -1, 0, 1, 2};
    split.n_labels = row_count;
    return validation_merge(&split, shards, shard_count, rows, &test_err);
}

TEST(shards_join_in_file_order) {
    score_shards();
    ASSERT_OK(merge(SHARDS, ROWS));
    for (int32_t i = 0; i < ROWS; i++)
        ck_assert_int_eq(rows[i].prediction, i / 3);
    ck_assert_int_eq(rows[3].label, VALIDATION_UNLABELLED);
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
    parts[2].scores.parent_hash = parts[2].scores.job_hash;
    ASSERT_ERROR(merge(SHARDS, ROWS), DROVER_ERROR_INPUT, "another adapter");
}

TEST(a_shard_that_does_not_fit_its_split_is_refused) {
    score_shards();
    ASSERT_ERROR(merge(SHARDS, ROWS - 1), DROVER_ERROR_INPUT, "holds row 6");
    parts[0].scores.n_logits--;
    ASSERT_ERROR(merge(SHARDS, ROWS), DROVER_ERROR_INPUT, "shard 1 is foreign");
}

TEST(a_logit_that_is_not_finite_is_never_class_0) {
    score_shards();
    parts[1].logits[4] = NAN;
    ASSERT_ERROR(merge(SHARDS, ROWS), DROVER_ERROR_INPUT, "row 4 has a logit that is not finite");
}
