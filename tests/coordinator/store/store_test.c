#include <malloc.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "coordinator/store/sql.h"
#include "tests/support/fault.h"
#include "tests/support/test.h"

static state_store *open_store(void) {
    state_store *store;
    ASSERT_OK(store_open(test_path("state.db"), &store, &test_err));
    return store;
}

static void tamper(const char *text) {
    sqlite3 *db;
    sqlite3_open(test_path("state.db"), &db);
    ck_assert_int_eq(sqlite3_exec(db, text, NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(db);
}

static void assert_refused_untouched(const char *part) {
    size_t size;
    size_t size_after;
    const char *before = test_read(test_path("state.db"), &size);
    state_store *store;
    ASSERT_ERROR(store_open(test_path("state.db"), &store, &test_err), DROVER_ERROR_INPUT, part);
    const char *after = test_read(test_path("state.db"), &size_after);
    ck_assert_uint_eq(size, size_after);
    ck_assert_mem_eq(before, after, size);
}

TEST(only_a_commit_lasts) {
    state_store *store = open_store();
    store_write_setting(store, "kept", 1);
    ASSERT_OK(store_commit(store, &test_err));
    store_write_setting(store, "dropped", 2);
    ck_assert_int_eq(store_read_setting(store, "dropped"), 2);
    store_close(store);
    store = open_store();
    ck_assert_int_eq(store_read_setting(store, "kept"), 1);
    ck_assert_int_eq(store_read_setting(store, "dropped"), 0);
    ck_assert_int_eq(sql_read_integer(store, (sql_statement){.text = "PRAGMA synchronous"}), 2);
    store_close(store);
}

TEST(one_error_spoils_the_whole_batch) {
    state_store *store = open_store();
    store_write_setting(store, "before", 1);
    for (int i = 0; i < 2; i++)
        store_add_job(store, (store_job_id){1, 0}, "twice", (store_bytes){(const uint8_t *)"", 0});
    store_write_setting(store, "after", 1);
    ck_assert(store_blob_is_used(store, &(hash256){{0}}));
    ASSERT_ERROR(store_commit(store, &test_err), DROVER_ERROR_IO, "UNIQUE");
    store_rollback(store);
    ck_assert_int_eq(store_read_setting(store, "before") + store_read_setting(store, "after"), 0);
    store_close(store);
}

TEST(the_database_and_its_journal_are_private) {
    state_store *store = open_store();
    struct stat info;
    ck_assert(stat(test_path("state.db"), &info) == 0 && (info.st_mode & 0777) == 0600);
    ck_assert(stat(test_path("state.db-wal"), &info) == 0 && (info.st_mode & 0777) == 0600);
    store_close(store);
}

TEST(a_newer_database_is_refused_and_untouched) {
    store_close(open_store());
    tamper("PRAGMA journal_mode = DELETE; PRAGMA user_version = 99");
    assert_refused_untouched("newer Drover (state version 99");
}

TEST(another_programs_database_is_refused_and_untouched) {
    tamper("CREATE TABLE theirs (x)");
    assert_refused_untouched("not a state database");
    test_write("state.db", "This is not a database, though it has that name and is long enough to be one.");
    assert_refused_untouched("not a state database");
}

TEST(a_value_out_of_range_is_damage) {
    store_close(open_store());
    tamper("INSERT INTO jobs (id, name, state, spec) VALUES (1 << 32, 'job', 99, '')");
    state_store *store = open_store();
    arena memory = {0};
    ck_assert_ptr_null(store_read_job(store, (store_job_id){1, 0}, &memory));
    ASSERT_ERROR(store_commit(store, &test_err), DROVER_ERROR_INPUT, "damaged");
    arena_free(&memory);
    store_close(store);
}

TEST(an_id_too_large_for_a_run_finds_nothing) {
    state_store *store = open_store();
    store_run run = {.token = UINT64_MAX, .name = "run"};
    store_add_run(store, &run, (store_bytes){(const uint8_t *)"", 0});
    arena memory = {0};
    ck_assert_uint_eq(store_read_run(store, 1, &memory)->token, UINT64_MAX);
    ck_assert_ptr_null(store_read_run(store, (1ULL << 32) + 1, &memory));
    arena_free(&memory);
    store_close(store);
}

TEST(network_file_systems_are_told_from_local_ones) {
    ck_assert(store_is_network_file_system(0x6969) && store_is_network_file_system(0x0bd00bd0));
    ck_assert(!store_is_network_file_system(0xef53) && !store_is_network_file_system(0x58465342));
}

/* These bring SQLite's own allocations within reach of tests/support/fault.c. */
static void *allocate(int size) {
    return malloc((size_t)size);
}

static void *reallocate(void *memory, int size) {
    return realloc(memory, (size_t)size);
}

static int size_of(void *memory) {
    return (int)malloc_usable_size(memory);
}

static int as_asked(int size) {
    return size;
}

static int start(void *user) {
    (void)user;
    return SQLITE_OK;
}

static drover_status write_and_read_a_job(state_store *store, arena *memory, const store_job **job) {
    store_add_job(store, (store_job_id){1, 0}, "job", (store_bytes){(const uint8_t *)"spec", 4});
    store_write_outcome(store, (store_job_id){1, 0}, &(store_outcome){.worker = "a"});
    *job = store_read_job(store, (store_job_id){1, 0}, memory);
    return store_commit(store, &test_err);
}

TEST(a_failed_allocation_inside_sqlite_is_an_error_and_never_a_wrong_answer) {
    sqlite3_shutdown();
    sqlite3_mem_methods methods = {allocate, free, reallocate, size_of, as_asked, start, NULL, NULL};
    ck_assert_int_eq(sqlite3_config(SQLITE_CONFIG_MALLOC, &methods), SQLITE_OK);
    /* Making the schema takes thousands of allocations, all inside one call, so those are sampled. */
    for (size_t n = 0, failed = true; failed; n += n < 100 ? 1 : 23) {
        state_store *store = NULL;
        fault_arm(FAULT_ALLOCATION, n);
        drover_status status = store_open(STORE_IN_MEMORY, &store, &test_err);
        failed = fault_disarm();
        ck_assert_msg(status == DROVER_OK || (failed && status == DROVER_ERROR_MEMORY), "allocation %zu: %s",
                      n, test_err.message);
        store_close(store);
    }
    size_t n = 0;
    for (bool failed = true; failed; n++) {
        state_store *store;
        ASSERT_OK(store_open(STORE_IN_MEMORY, &store, &test_err));
        arena memory = {0};
        const store_job *job;
        fault_arm(FAULT_ALLOCATION, n);
        drover_status status = write_and_read_a_job(store, &memory, &job);
        failed = fault_disarm();
        bool right = status == DROVER_OK ? job && job->spec.size == 4 && job->outcome.worker[0] == 'a'
                                         : failed && status == DROVER_ERROR_MEMORY;
        ck_assert_msg(right, "allocation %zu: %s", n, test_err.message);
        arena_free(&memory);
        store_close(store);
    }
    ck_assert_uint_gt(n, 50);
}
