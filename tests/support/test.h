/* Check tests that register themselves: `TEST(name) { ... }`. Each runs in a process of its own.
 *
 * A test program runs the tests whose name or file contains its argument, or all of them. CK_FORK=no keeps
 * them in one process, for a debugger. Every ck_assert costs a system call, so count in hot loops instead.
 */
#ifndef DROVER_TESTS_SUPPORT_TEST_H
#define DROVER_TESTS_SUPPORT_TEST_H

#include <check.h>
#include <stddef.h>

#include "common/error.h"

/* Runs the body `count` times, with `_i` from 0. */
#define TEST_LOOP(name, count)                                                                               \
    static void test_body_##name(int _i);                                                                    \
    __attribute__((constructor)) static void test_register_##name(void) {                                    \
        static const TTest test = {#name, test_body_##name, __FILE__, __LINE__};                             \
        test_register(&test, (int)(count));                                                                  \
    }                                                                                                        \
    static void test_body_##name(int _i __attribute__((unused)))
#define TEST(name) TEST_LOOP(name, 1)

void test_register(const TTest *test, int count);

/* For the call's last argument in the next two: ASSERT_OK(file_make_folders(path, &test_err)). */
extern drover_error test_err;

#define ASSERT_OK(call) ck_assert_msg((call) == DROVER_OK, "%s failed: %s", #call, test_err.message)
#define ASSERT_ERROR(call, expected_status, part)                                                            \
    do {                                                                                                     \
        ck_assert_int_eq((call), (expected_status));                                                         \
        ASSERT_CONTAINS(test_err.message, part);                                                             \
    } while (0)
#define ASSERT_CONTAINS(text, part) test_assert_contains((text), (part), __FILE__, __LINE__)
void test_assert_contains(const char *text, const char *part, const char *file, int line);

/* These return memory that lasts as long as the test. TEST_FIXTURES is the path of tests/fixtures. */

/* A path in this test's own folder, which is removed afterwards; "" gives the folder. */
const char *test_path(const char *name);
/* Write a file there, making its folders, and return its path. */
const char *test_write(const char *name, const char *text);
const char *test_write_bytes(const char *name, const void *data, size_t size);
/* The contents of any file, followed by a NUL. `size` may be NULL. */
const char *test_read(const char *path, size_t *size);

#endif
