#include "tests/support/test.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/arena.h"
#include "common/file.h"

enum { MOST_TESTS = 2048, HANG_TIMEOUT_S = 600 };

drover_error test_err;

static struct {
    const TTest *test;
    int count;
} registered[MOST_TESTS];
static size_t registered_count;

static char root[PATH_MAX], folder[PATH_MAX];
static arena memory;

void test_register(const TTest *test, int count) {
    if (registered_count == MOST_TESTS)
        abort();
    registered[registered_count].test = test;
    registered[registered_count++].count = count;
}

void test_assert_contains(const char *text, const char *part, const char *file, int line) {
    ck_assert_msg(text && strstr(text, part), "%s:%d: \"%s\" is not in \"%.2000s\"", file, line, part,
                  text ? text : "(null)");
}

const char *test_path(const char *name) {
    if (!folder[0])
        ASSERT_OK(file_make_temporary_folder(root, folder, &test_err));
    return arena_printf(&memory, "%s%s%s", folder, name[0] ? "/" : "", name);
}

const char *test_write_bytes(const char *name, const void *data, size_t size) {
    const char *path = test_path(name);
    char parent[PATH_MAX];
    ASSERT_OK(path_parent(parent, path, &test_err));
    ASSERT_OK(file_make_folders(parent, &test_err));
    FILE *file = fopen(path, "wb");
    ck_assert(file && (size == 0 || fwrite(data, size, 1, file) == 1) && fclose(file) == 0);
    return path;
}

const char *test_write(const char *name, const char *text) {
    return test_write_bytes(name, text, strlen(text));
}

const char *test_read(const char *path, size_t *size) {
    buffer contents = {0};
    ASSERT_OK(file_read(path, SIZE_MAX, &contents, &test_err));
    const char *copy = arena_copy(&memory, contents.data, contents.size);
    if (size)
        *size = contents.size;
    buffer_free(&contents);
    return copy;
}

static void end_test(void) {
    arena_free(&memory);
    folder[0] = '\0';
}

int main(int argc, char **argv) {
    if (file_make_temporary_folder(NULL, root, &test_err) != DROVER_OK) {
        fprintf(stderr, "%s\n", test_err.message);
        return EXIT_FAILURE;
    }
    const char *filter = argc > 1 ? argv[1] : "";
    Suite *suite = suite_create(path_name(argv[0]));
    TCase *tests = tcase_create("all");
    tcase_set_timeout(tests, HANG_TIMEOUT_S);
    tcase_add_checked_fixture(tests, NULL, end_test);
    for (size_t i = 0; i < registered_count; i++) {
        const TTest *test = registered[i].test;
        if (strstr(test->name, filter) || strstr(path_name(test->file), filter))
            tcase_add_loop_test(tests, test, 0, registered[i].count);
    }
    suite_add_tcase(suite, tests);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    file_remove_tree(root, &test_err);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
