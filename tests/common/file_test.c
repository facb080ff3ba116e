#include "common/file.h"

#include <drover/files.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/fault.h"
#include "tests/support/test.h"

TEST(a_failed_write_leaves_the_old_file_or_the_new_and_nothing_else) {
    size_t n = 0;
    for (;; n++) {
        const char *path = test_write("kept", "old");
        fault_arm(FAULT_WRITE, n);
        drover_status status = file_write(path, "new", 3, 0600, &test_err);
        if (!fault_disarm())
            break;
        ASSERT_ERROR(status, DROVER_ERROR_IO, "kept: No space left");
        ck_assert_str_eq(test_read(path, NULL), n < 3 ? "old" : "new");
        drover_files files;
        ASSERT_OK(drover_files_from_folder(test_path(""), &files, &test_err));
        ck_assert_uint_eq(files.count, 1);
        drover_files_free(&files);
    }
    ck_assert_uint_eq(n, 4);
    struct stat info;
    ck_assert_int_eq(stat(test_path("kept"), &info), 0);
    ck_assert_uint_eq(info.st_mode & 0777, 0600);
}

TEST(reading_stops_at_the_limit_even_without_a_size) {
    buffer text = {0};
    ASSERT_OK(file_read(test_write("five", "12345"), 5, &text, &test_err));
    ck_assert_str_eq(text.data, "12345");
    ASSERT_ERROR(file_read(test_path("five"), 4, &text, &test_err), DROVER_ERROR_INPUT, "limit of 4");
    ASSERT_ERROR(file_read("/dev/zero", 100000, &text, &test_err), DROVER_ERROR_INPUT, "limit");
    ASSERT_ERROR(file_read(test_path("absent"), 4, &text, &test_err), DROVER_ERROR_INPUT, "absent: No such");
    buffer_free(&text);
}

TEST(only_paths_below_a_folder_stay_inside) {
    const char *inside[] = {"a", "a/b.c", ".hidden", "...", "a/..b"};
    const char *outside[] = {"", "/a", "..", "a/../b", "a//b", "a/", "./a", "a\nb"};
    for (size_t i = 0; i < ARRAY_COUNT(inside); i++)
        ck_assert_msg(path_stays_inside(inside[i]), "%s", inside[i]);
    for (size_t i = 0; i < ARRAY_COUNT(outside); i++)
        ck_assert_msg(!path_stays_inside(outside[i]), "%s", outside[i]);
}

TEST(removing_a_tree_follows_no_link) {
    test_write("other/kept", "x");
    test_write("tree/a/b", "x");
    ck_assert_int_eq(symlink(test_path("other"), test_path("tree/link")), 0);
    ASSERT_OK(file_remove_tree(test_path("tree"), &test_err));
    ck_assert(!file_exists(test_path("tree")));
    ck_assert(file_exists(test_path("other/kept")));
}
