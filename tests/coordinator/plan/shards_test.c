#include "common/random.h"
#include "coordinator/plan/evaluation/shards.h"
#include "tests/support/test.h"

enum { ROWS = 3000 };

static uint32_t groups[ROWS], costs[ROWS], shard_of[ROWS];
static arena memory;

/* Checks that every row is in exactly one shard, and that no shard is empty. */
static row_shards divide(size_t count, uint32_t shard_rows) {
    row_shards shards;
    ASSERT_OK(row_shards_make(groups, costs, count, shard_rows, &memory, &shards, &test_err));
    ck_assert_uint_le(shards.count, (count + shard_rows - 1) / shard_rows);
    ck_assert_uint_eq(shards.starts[0], 0);
    ck_assert_uint_eq(shards.starts[shards.count], count);
    bool seen[ROWS] = {false};
    size_t faults = 0;
    for (uint32_t shard = 0; shard < shards.count; shard++) {
        faults += shards.starts[shard] >= shards.starts[shard + 1];
        for (size_t i = shards.starts[shard]; i < shards.starts[shard + 1]; i++) {
            faults += shards.rows[i] >= count || seen[shards.rows[i]];
            seen[shards.rows[i]] = true;
            shard_of[shards.rows[i]] = shard;
        }
    }
    ck_assert_uint_eq(faults, 0);
    return shards;
}

TEST(every_row_is_in_one_shard_for_any_sizes) {
    random_stream random = {.key = 1};
    for (size_t count = 1; count < 24; count++) {
        for (uint32_t shard_rows = 1; shard_rows <= count + 1; shard_rows++) {
            for (size_t i = 0; i < count; i++) {
                groups[i] = (uint32_t)random_below(&random, i / 2 + 1);
                costs[i] = 1 + (uint32_t)random_below(&random, random_below(&random, 8) ? 9 : 500);
            }
            divide(count, shard_rows);
        }
    }
}

TEST(shards_are_balanced_by_tokens_and_keep_premises_together) {
    uint64_t total = 0;
    for (uint32_t i = 0; i < ROWS; i++) {
        groups[i] = i % 1000; /* A premise's three rows lie far apart. */
        costs[i] = groups[i] < 200 ? 100 : 10;
        total += costs[i];
    }
    row_shards shards = divide(ROWS, 250);
    ck_assert_uint_eq(shards.count, 12);
    uint64_t sums[12] = {0};
    size_t parted = 0;
    for (uint32_t i = 0; i < ROWS; i++) {
        sums[shard_of[i]] += costs[i];
        parted += shard_of[i] != shard_of[groups[i]];
    }
    ck_assert_uint_eq(parted, 0);
    for (size_t i = 0; i < shards.count; i++)
        ck_assert_double_eq_tol((double)sums[i], (double)total / 12, 300); /* The largest group. */
}

TEST(a_premise_with_more_rows_than_a_shard_is_divided) {
    for (uint32_t i = 0; i < 100; i++)
        costs[i] = 1 + i % 7;
    ck_assert_uint_eq(divide(100, 25).count, 4);
    ck_assert_uint_eq(divide(100, 1).count, 100);
}

TEST(a_malformed_index_is_refused) {
    row_shards shards;
    groups[1] = 2;
    ASSERT_ERROR(row_shards_make(groups, costs, 2, 1, &memory, &shards, &test_err), DROVER_ERROR_INPUT,
                 "group 2");
    ASSERT_ERROR(row_shards_make(groups, costs, 3, 0, &memory, &shards, &test_err), DROVER_ERROR_INPUT,
                 "one row");
}
