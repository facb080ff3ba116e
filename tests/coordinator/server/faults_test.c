/* Fails the Nth write and the Nth allocation, for every N, in one run's life through the service and SQLite.
 */
#include <string.h>
#include <unistd.h>

#include "common/random.h"
#include "coordinator/store/sql.h"
#include "tests/coordinator/server/harness.h"
#include "tests/support/fault.h"

enum { STEPS = 10 };

/* Made beforehand, since nothing but the code under test may allocate while a fault is armed. */
static struct {
    uint8_t bytes[256];
    transport_message message; /* with no data, the step finishes a task */
} script[STEPS];
static size_t messages_sent;
static service_options usual_options;

static void write_step(size_t step, key_role role, Drover__Envelope *envelope) {
    envelope->version = DROVER__PROTOCOL__PROTOCOL_VERSION;
    envelope->epoch = 1;
    envelope->session = 'a';
    script[step].message = (transport_message){.data = script[step].bytes,
                                               .size = drover__envelope__pack(envelope, script[step].bytes),
                                               .role = role};
}

static void write_report(size_t step, uint32_t job, uint64_t attempt, bool succeeds) {
    Drover__Checkpoint checkpoint = DROVER__CHECKPOINT__INIT;
    checkpoint.step = 1;
    Drover__CheckpointReport saved = DROVER__CHECKPOINT_REPORT__INIT;
    Drover__AttemptOutcome outcome = DROVER__ATTEMPT_OUTCOME__INIT;
    outcome.attempt = saved.attempt = (1ULL << 61) + attempt;
    outcome.seal = saved.seal = random_at(1, 1) + job;
    saved.checkpoint = &checkpoint;
    outcome.kind =
        succeeds ? DROVER__ATTEMPT_OUTCOME__KIND__SUCCEEDED : DROVER__ATTEMPT_OUTCOME__KIND__FAILED;
    Drover__Report report = DROVER__REPORT__INIT;
    report.checkpoints = (Drover__CheckpointReport *[]){&saved};
    report.outcomes = (Drover__AttemptOutcome *[]){&outcome};
    report.n_checkpoints = report.n_outcomes = 1;
    write_step(step, KEY_ROLE_WORKER, ENVELOPE(REPORT, report, &report));
}

static void write_script(void) {
    Drover__SubmitRequest request = DROVER__SUBMIT_REQUEST__INIT;
    request.token = 1;
    request.submission = chain("xy");
    write_step(0, KEY_ROLE_CLIENT, ENVELOPE(SUBMIT, submit, &request));
    Drover__WorkerInfo info = DROVER__WORKER_INFO__INIT;
    info.name = "a";
    info.threads = info.numerics = 2;
    Drover__Hello hello = DROVER__HELLO__INIT;
    hello.info = &info;
    write_step(2, KEY_ROLE_WORKER, ENVELOPE(HELLO, hello, &hello));
    write_report(3, 0, 1, false);
    Drover__StatusRequest status = DROVER__STATUS_REQUEST__INIT;
    status.run = 1;
    status.max_jobs = 9;
    write_step(4, KEY_ROLE_CLIENT, ENVELOPE(STATUS, status, &status));
    write_report(5, 0, 2, true);
    write_report(6, 1, 3, true);
    Drover__GcRequest gc = DROVER__GC_REQUEST__INIT;
    write_step(8, KEY_ROLE_CLIENT, ENVELOPE(GC, gc, &gc));
}

static void count_message(void *user, const transport_peer *peer, const void *data, size_t size) {
    (void)user, (void)peer, (void)data, (void)size;
    messages_sent++;
}

static drover_status aggregate_nothing(const aggregate_input *input, aggregate_output *output,
                                       drover_error *err) {
    (void)input, (void)err;
    *output = (aggregate_output){0};
    return DROVER_OK;
}

static drover_status open_service(const char *path) {
    int64_t deadline_ms;
    TRY(store_open(path, &rig.store, &test_err));
    rig.options.store = rig.store;
    TRY(service_open(&rig.options, rig.time, &rig.service, &test_err));
    return service_end(rig.service, &deadline_ms, &test_err);
}

static drover_status play_step(size_t step) {
    messages_sent = 0;
    if (script[step].message.data) {
        service_receive(rig.service, &script[step].message);
    } else if (rig.task_count > 0) {
        service_task_work(rig.tasks[--rig.task_count]);
        service_finish_task(rig.service, rig.tasks[rig.task_count]);
    }
    int64_t deadline_ms;
    return service_end(rig.service, &deadline_ms, &test_err);
}

/* Sets `*done` to the number of steps that succeeded. */
static drover_status play(const char *path, size_t steps, size_t *done) {
    *done = messages_sent = 0;
    drover_status status = open_service(path);
    while (status == DROVER_OK && *done < steps && (status = play_step(*done)) == DROVER_OK)
        ++*done;
    return status;
}

static void prepare(void) {
    boot(false);
    shut_down();
    rig.options.aggregate = aggregate_nothing;
    usual_options = rig.options;
    rig.options.send = count_message;
    write_script();
}

static int hash_row(void *user, int count, char **values, char **names) {
    (void)names;
    for (int i = 0; i < count; i++)
        hasher_add_field(user, values[i], values[i] ? strlen(values[i]) : 0);
    return 0;
}

/* Also checks the database's integrity, whose verdict goes into the hash. */
static hash256 contents(void) {
    hasher h;
    hasher_begin(&h);
    ck_assert_int_eq(
        sqlite3_exec(rig.store->db,
                     "PRAGMA integrity_check; SELECT * FROM runs; SELECT * FROM jobs; SELECT * FROM attempts;"
                     "SELECT * FROM checkpoints; SELECT * FROM log",
                     hash_row, &h, NULL),
        SQLITE_OK);
    return hasher_end(&h);
}

/* SQLite's own calls to the system do not pass through tests/support/fault.c, but these do. */
static ssize_t write_at(int fd, const void *data, size_t size, off_t offset) {
    return pwrite(fd, data, size, offset);
}

/* No power fails here, and thousands of real flushes would take most of a minute. SQLite finds this one. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's name is reserved. */
int fdatasync(int fd) {
    (void)fd;
    return 0;
}

TEST(a_failed_write_commits_nothing_of_its_batch_and_sends_nothing) {
    prepare();
    hash256 after[STEPS + 1];
    size_t done;
    for (size_t steps = 0; steps <= STEPS; steps++) {
        ASSERT_OK(play(STORE_IN_MEMORY, steps, &done));
        after[steps] = contents();
        ck_assert(steps != 8 || store_read_run(rig.store, 1, &rig.memory)->state == STORE_RUN_SUCCEEDED);
        shut_down();
    }
    sqlite3_vfs *system = sqlite3_vfs_find(NULL);
    system->xSetSystemCall(system, "pwrite64", (sqlite3_syscall_ptr)write_at);
    system->xSetSystemCall(system, "pwrite", (sqlite3_syscall_ptr)write_at);
    const char *path = test_path("faulty.db");
    size_t n = 0;
    for (;; n++) {
        unlink(path);
        fault_arm(FAULT_WRITE, n);
        drover_status status = play(path, STEPS, &done);
        if (!fault_disarm())
            break;
        ck_assert_msg(status == DROVER_ERROR_IO && messages_sent == 0, "write %zu: status %d", n, status);
        ASSERT_CONTAINS(test_err.message, "the disk is full");
        shut_down();
        ASSERT_OK(store_open(path, &rig.store, &test_err));
        hash256 found = contents();
        ck_assert_msg(hash_equal(&found, &after[done]), "write %zu left step %zu half done", n, done);
        shut_down();
    }
    ck_assert_uint_gt(n, 100);
}

/* Whatever was committed must be something that a new service can finish. */
static void assert_recovers(void) {
    service_close(rig.service);
    rig.task_count = 0;
    store_rollback(rig.store);
    service_options options = usual_options;
    options.store = rig.store;
    options.local = true;
    options.random = UINT64_MAX;
    ASSERT_OK(service_open(&options, rig.time, &rig.service, &test_err));
    join('b', 2);
    uint64_t run = submit_with(chain("xy"), 2, true)->run;
    for (Drover__Assignment *next = assignment_in(last_mail('b')); next;)
        next = finish('b', next, NULL);
    ck_assert_int_eq(status_of(run)->state, DROVER__RUN_STATUS__STATE__SUCCEEDED);
}

TEST(a_failed_allocation_stops_the_service_cleanly_or_refuses_one_request) {
    prepare();
    size_t n = 0;
    for (;; n++) {
        size_t done;
        fault_arm(FAULT_ALLOCATION, n);
        drover_status status = play(STORE_IN_MEMORY, STEPS, &done);
        if (!fault_disarm()) {
            ck_assert_uint_eq(done, STEPS);
            break;
        }
        ck_assert_msg(status == DROVER_OK || (status == DROVER_ERROR_MEMORY && messages_sent == 0),
                      "allocation %zu: %s", n, test_err.message);
        if (rig.store)
            assert_recovers();
        shut_down();
    }
    ck_assert_uint_gt(n, 50);
}
