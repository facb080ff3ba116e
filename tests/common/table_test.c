#include "common/table.h"
#include "tests/support/fault.h"
#include "tests/support/test.h"

TEST(items_with_one_hash_are_all_found_after_growth) {
    table t = {0};
    ck_assert(!table_next((table_search[]){table_find(&t, 7)}));
    for (uint32_t item = 0; item < 300; item++)
        ck_assert(table_add(&t, item % 3 ? item + 1000 : UINT32_MAX, item));
    uint32_t count = 0, sum = 0;
    for (table_search s = table_find(&t, UINT32_MAX); table_next(&s); count++)
        sum += s.item;
    ck_assert_uint_eq(count, 100);
    ck_assert_uint_eq(sum, 3 * 99 * 100 / 2);
    table_free(&t);
}

TEST(texts_are_numbered_as_they_first_appear) {
    text_table t = {0};
    ck_assert_uint_eq(text_table_add(&t, "a\0b", 3), 0);
    ck_assert_uint_eq(text_table_add(&t, "", 0), 1);
    ck_assert_uint_eq(text_table_add(&t, "a", 1), 2);
    size_t wrong = 0, length;
    for (uint64_t i = 0; i < 20000; i++)
        wrong += text_table_add(&t, (uint64_t[]){i % 10000}, 8) != 3 + i % 10000;
    ck_assert_uint_eq(wrong, 0);
    ck_assert_uint_eq(text_table_find(&t, "", 0), 1);
    ck_assert_uint_eq(text_table_find(&t, "a\0c", 3), TABLE_NONE);
    ck_assert_str_eq(text_table_at(&t, 2, &length), "a");
    ck_assert_uint_eq(length, 1);
    text_table_free(&t);
}

TEST_LOOP(a_text_that_memory_fails_for_is_not_added, 3) {
    text_table t = {0};
    fault_arm(FAULT_ALLOCATION, _i);
    uint32_t number = text_table_add(&t, "a", 1);
    ck_assert(fault_disarm());
    ck_assert_uint_eq(number, TABLE_NONE);
    ck_assert_uint_eq(text_table_count(&t), 0);
    text_table_free(&t);
}
