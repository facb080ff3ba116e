#include <string.h>

#include "tests/support/test.h"
#include "worker/jobs/stage/batches.h"
#include "worker/jobs/stage/shares.h"

enum { ROWS = 10, EPOCHS = 3 };

typedef struct {
    Drover__StageJob spec;
    drover_example rows[ROWS];
    stage_batches batches;
    arena memory;
} fixture;

static void open_fixture(fixture *f, size_t count, uint32_t batch_size, uint32_t micro_batch_size) {
    static const int32_t TOKENS[ROWS + 2] = {0};
    *f = (fixture){.spec = DROVER__STAGE_JOB__INIT};
    f->spec.batch_size = batch_size;
    f->spec.micro_batch_size = micro_batch_size;
    for (uint32_t i = 0; i < ROWS; i++)
        f->rows[i] = (drover_example){.tokens = TOKENS, .length = i + 2, .id = i};
    ASSERT_OK(stage_batches_init(&f->batches, &f->spec, f->rows, count, &f->memory, &test_err));
}

/* The rows' ids in an epoch of two updates, as digits. */
static void epoch_order(uint64_t seed, uint32_t stage, uint64_t first_step, uint64_t epoch, char *order) {
    fixture f;
    open_fixture(&f, ROWS, ROWS / 2, 1);
    f.spec.shuffle = true;
    f.spec.seed = seed;
    f.spec.index = stage;
    for (uint64_t step = first_step; step <= 2 * epoch; step++) {
        stage_batches_select(&f.batches, step);
        for (size_t i = 0; f.batches.epoch == epoch && i < f.batches.count; i++)
            *order++ = (char)('0' + f.batches.rows[i].id);
    }
    *order = '\0';
    arena_free(&f.memory);
}

TEST(the_last_update_of_an_epoch_takes_the_remainder_with_its_own_count) {
    fixture f;
    open_fixture(&f, 5, 4, 1);
    static const size_t COUNTS[] = {4, 1, 4}, TARGETS[] = {1 + 2 + 3 + 4, 5, 1 + 2 + 3 + 4};
    for (size_t i = 0; i < ARRAY_COUNT(COUNTS); i++) {
        stage_batches_select(&f.batches, i + 1);
        ck_assert_uint_eq(f.batches.count, COUNTS[i]);
        ck_assert_uint_eq(f.batches.micro_batches, COUNTS[i]);
        ck_assert_uint_eq(f.batches.targets, TARGETS[i]);
        ck_assert_uint_eq(f.batches.epoch, i / 2 + 1);
    }
    arena_free(&f.memory);
}

TEST(the_last_micro_batch_may_be_short) {
    fixture f;
    open_fixture(&f, ROWS, 5, 3);
    stage_batches_select(&f.batches, 2);
    size_t count;
    ck_assert_uint_eq(stage_batches_most_micro(&f.batches), 2);
    ck_assert_uint_eq(stage_batches_micro(&f.batches, 1, &count)->id, 8);
    ck_assert_uint_eq(count, 2);
    ck_assert_uint_eq(stage_batches_tokens(&f.batches, 1), 10 + 11);
    arena_free(&f.memory);
}

TEST(each_epoch_has_every_row_in_an_order_of_its_own) {
    char orders[EPOCHS + 2][ROWS + 1];
    for (uint64_t epoch = 1; epoch <= EPOCHS; epoch++)
        epoch_order(42, 0, 1, epoch, orders[epoch - 1]);
    epoch_order(43, 0, 1, 1, orders[EPOCHS]);
    epoch_order(42, 1, 1, 1, orders[EPOCHS + 1]);
    for (size_t i = 0; i < ARRAY_COUNT(orders); i++) {
        ck_assert_uint_eq(strspn("0123456789", orders[i]), ROWS);
        for (size_t j = 0; j < i; j++)
            ck_assert_str_ne(orders[i], orders[j]);
    }
}

TEST(starting_inside_the_second_epoch_gives_that_epochs_rows) {
    char whole[ROWS + 1], resumed[ROWS + 1];
    epoch_order(42, 0, 1, 2, whole);
    epoch_order(42, 0, 4, 2, resumed);
    ck_assert_str_eq(resumed, whole + ROWS / 2);
}

static void expect_ends(const uint64_t *tokens, size_t first, size_t count, stage_share *shares,
                        const char *ends) {
    stage_shares_divide(tokens, first, count, shares, strlen(ends));
    for (size_t i = 0; ends[i]; i++)
        ck_assert_uint_eq(shares[i].end, (size_t)(ends[i] - '0'));
}

static const uint64_t EQUAL[] = {5, 5, 5, 5, 5, 5, 5, 5};

TEST(shares_even_out_unequal_micro_batches) {
    expect_ends((const uint64_t[]){10, 10, 10, 10, 40}, 0, 5, (stage_share[]){{1, 0, 0}, {1, 0, 0}}, "45");
    expect_ends((const uint64_t[]){30, 10, 10, 10}, 0, 4, (stage_share[]){{1, 0, 0}, {1, 0, 0}}, "14");
    expect_ends(EQUAL, 5, 8, (stage_share[]){{1, 0, 0}, {1, 0, 0}, {1, 0, 0}}, "678");
}

TEST(shares_follow_speed_and_leave_out_the_very_slow_and_the_very_far) {
    expect_ends(EQUAL, 0, 8, (stage_share[]){{10, 0, 0}, {30, 0, 0}, {1, 0, 0}}, "288");
    expect_ends(EQUAL, 0, 8, (stage_share[]){{10, 0, 0}, {1, 0, 0}, {30, 0, 0}}, "228");
    expect_ends(EQUAL, 0, 8, (stage_share[]){{10, 0, 0}, {10, 4, 0}, {10, 0, 0}}, "448");
    expect_ends(EQUAL, 0, 8, (stage_share[]){{1, 0, 0}, {1000, 0, 0}}, "18");
}

TEST(shares_end_at_round_numbers_where_that_costs_little) {
    uint64_t tokens[64];
    stage_share shares[32];
    for (size_t i = 0; i < 64; i++) {
        tokens[i] = 100;
        shares[i / 2] = (stage_share){200 + (double)(i * 7 % 20), .delay_s = i < 2 ? 0 : 0.28};
    }
    stage_shares_divide(tokens, 0, 64, shares, 32);
    for (size_t i = 0; i < 32; i++)
        ck_assert_uint_eq(shares[i].end, 2 * i + 2);
    stage_share pair[] = {{105, 0, 0}, {100, 0, 0}};
    stage_shares_divide(tokens, 0, 64, pair, 2);
    ck_assert_uint_eq(pair[0].end, 32);
}
