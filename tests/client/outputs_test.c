#include "client/outputs.h"

#include <string.h>

#include "tests/support/test.h"

static drover_status write_named(output_folder *out, const char *name) {
    return outputs_write(out, name, &(buffer){.data = "ours", .size = 4}, &test_err);
}

static void write_all(const char *const *names, size_t count, bool remove_stale) {
    output_folder out;
    ASSERT_OK(outputs_open(&out, test_path("out"), &test_err));
    for (size_t i = 0; i < count; i++)
        ASSERT_OK(write_named(&out, names[i]));
    ASSERT_OK(outputs_close(&out, remove_stale, &test_err));
}

TEST(only_our_own_unchanged_files_go_stale) {
    const char *names[] = {"kept", "old/deep/stale", "edited", "shared/stale"};
    write_all(names, 4, true);
    test_write("out/edited", "theirs");
    test_write("out/shared/notes", "theirs");
    write_all(names, 1, false);
    ck_assert(file_exists(test_path("out/old/deep/stale")));
    write_all(names, 1, true);
    ck_assert(!file_exists(test_path("out/old")) && !file_exists(test_path("out/shared/stale")));
    ck_assert_str_eq(test_read(test_path("out/kept"), NULL), "ours");
    ck_assert_str_eq(test_read(test_path("out/edited"), NULL), "theirs");
    ck_assert_str_eq(test_read(test_path("out/shared/notes"), NULL), "theirs");
}

TEST(no_name_leaves_the_folder_or_reaches_the_state) {
    output_folder out;
    ASSERT_OK(outputs_open(&out, test_path("out"), &test_err));
    const char *names[] = {"../escaped", "a/../../escaped", test_path("escaped"), ".drover/state.db"};
    for (size_t i = 0; i < ARRAY_COUNT(names); i++)
        ASSERT_ERROR(write_named(&out, names[i]), DROVER_ERROR_FAILED, "not a name for an output file");
    ASSERT_OK(outputs_close(&out, true, &test_err));
    ck_assert(!file_exists(test_path("escaped")));
}
