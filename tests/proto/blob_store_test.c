#include "proto/blobs/store.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "proto/schemas/evaluation.pb-c.h"
#include "tests/support/fault.h"
#include "tests/support/test.h"

static blob_store store;
static arena memory;

static Drover__Blob *open_with_name_of_hello(char path[PATH_MAX]) {
    ASSERT_OK(blob_store_open(&store, test_path("blobs"), &test_err));
    hash256 hash = hash_bytes("hello", 5);
    blob_store_path(&store, &hash, path);
    return codec_new_blob(&memory, &hash, 5);
}

TEST(a_corrupt_blob_is_refused_and_a_put_mends_it) {
    char path[PATH_MAX];
    Drover__Blob *blob = open_with_name_of_hello(path);
    ASSERT_OK(file_write(path, "jello", 5, 0666, &test_err));
    buffer bytes = {0};
    ASSERT_ERROR(blob_store_read(&store, blob, &bytes, &test_err), DROVER_ERROR_IO, "corrupt");
    buffer_free(&bytes);
    ASSERT_OK(blob_store_put(&store, "hello", 5, &memory, &blob, &test_err));
    ck_assert_str_eq(test_read(path, NULL), "hello");
}

TEST(only_the_right_bytes_are_adopted) {
    char path[PATH_MAX];
    Drover__Blob *blob = open_with_name_of_hello(path);
    ASSERT_ERROR(blob_store_adopt(&store, test_write("in", "jello"), blob, &test_err), DROVER_ERROR_INPUT,
                 "hash");
    ck_assert(!blob_store_has(&store, blob) && !file_exists(test_path("in")));
    ASSERT_OK(blob_store_adopt(&store, test_write("in", "hello"), blob, &test_err));
    ck_assert(blob_store_has(&store, blob));
}

TEST(a_lent_file_is_absent_once_changed_and_is_never_removed) {
    char path[PATH_MAX];
    Drover__Blob *blob = open_with_name_of_hello(path);
    const char *lent = test_write("model", "hello");
    ASSERT_OK(blob_store_link(&store, lent, blob, &test_err));
    ck_assert(blob_store_has(&store, blob));
    ck_assert_int_eq(utimensat(AT_FDCWD, lent, (struct timespec[]){{1, 0}, {1, 0}}, 0), 0);
    ck_assert(!blob_store_has(&store, blob));
    hash256 hash = codec_blob_hash(blob);
    ASSERT_OK(blob_store_remove(&store, &hash, &test_err));
    ck_assert(!file_exists(path) && file_exists(lent));
}

TEST(a_failed_put_leaves_no_partial_entry) {
    char path[PATH_MAX];
    Drover__Blob *blob = open_with_name_of_hello(path);
    for (size_t n = 0; n < 3; n++) {
        fault_arm(FAULT_WRITE, n);
        drover_status status = blob_store_put(&store, "hello", 5, &memory, &blob, &test_err);
        ck_assert(fault_disarm());
        ASSERT_ERROR(status, DROVER_ERROR_IO, "No space");
        buffer entries = {0};
        ASSERT_OK(blob_store_list(&store, &entries, &test_err));
        ck_assert_uint_eq(entries.size, 0);
    }
}

/* As those of an eval_dataset that is scored only by its loss. */
TEST(rows_that_take_two_bytes_each_can_be_read_back_and_copied) {
    enum { ROWS = 100000 };
    char path[PATH_MAX];
    Drover__Blob *blob = open_with_name_of_hello(path);
    buffer bytes = {0};
    for (int i = 0; i < ROWS; i++)
        buffer_append(&bytes, "\x0a\x00", 2);
    ASSERT_OK(blob_store_put(&store, bytes.data, bytes.size, &memory, &blob, &test_err));
    buffer_free(&bytes);
    const Drover__TaskRows *rows =
        blob_store_read_message(&store, blob, &drover__task_rows__descriptor, &memory, &test_err);
    ck_assert_msg(rows && (rows = codec_clone(&rows->base, &memory, &test_err)), "%s", test_err.message);
    ck_assert_uint_eq(rows->n_rows, ROWS);
}
