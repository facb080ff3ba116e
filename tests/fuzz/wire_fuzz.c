/* Conversations with a coordinator. The input is a series of messages, each after three bytes: its flags, and
 * its size, lowest byte first. Whatever they say, the service must go on, and restart from what it stored.
 * One worker's post, mailbox and lending get all that the coordinator sends, and what is flagged as from a
 * peer. scripts/reference/make_wire_seeds.py writes the seeds. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/log.h"
#include "coordinator/server/service.h"
#include "coordinator/store/sql.h"
#include "tests/fuzz/fuzz.h"
#include "worker/executor/mailbox.h"
#include "worker/peers/lending.h"
#include "worker/peers/post.h"

enum { FROM_CLIENT = 1, OTHER_PEER = 2, SAME_BATCH = 4, LEASE_PASSES = 8, RESTART = 16, FROM_PEER = 32 };
enum { HEAD_BYTES = 3, LEASE_MS = 10000, FEW = 100 };

static drover_error err;
static buffer tasks;

/* The first that a coordinator with no randomness gives out. */
#define FIRST_ATTEMPT (((uint64_t)1 << 61) + 1)

static struct {
    post *mail;
    lending loans;
    mailbox letters;
    int64_t now_ms;
} worker;

/* Flushing the blobs of every input would take most of the time. */
int fsync(int fd) {
    (void)fd;
    return 0;
}

/* Deep traces of each allocation, and a quarantine that outgrows the caches, would take a third of the time.
 * ASAN_OPTIONS=malloc_context_size=30 brings the traces back for an input that has failed. */
/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the names are ASan's and glibc's.
 */
const char *__asan_default_options(void);
const char *__asan_default_options(void) {
    return "malloc_context_size=2:quarantine_size_mb=4";
}

/* Most allocations are SQLite's own, which ASan cannot see it use. */
void *__libc_realloc(void *memory, size_t size);
void __libc_free(void *memory);
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

static void *resize_unwatched(void *memory, int size) {
    int64_t *block = __libc_realloc(memory ? (int64_t *)memory - 1 : NULL, sizeof *block + (size_t)size);
    if (block)
        *block++ = size;
    return block;
}

static void *allocate_unwatched(int size) {
    return resize_unwatched(NULL, size);
}

static void free_unwatched(void *memory) {
    __libc_free((int64_t *)memory - 1);
}

static int measure_unwatched(void *memory) {
    return (int)((int64_t *)memory)[-1];
}

static void require(bool ok) {
    if (!ok) {
        fprintf(stderr, "%s\n", err.message);
        abort();
    }
}

static uint64_t no_link(void *user, const peer_card *peer) {
    (void)user, (void)peer;
    return POST_NO_LINK;
}

static void lose_piece(void *user, const post_way *way, const Drover__Relay *piece) {
    (void)user, (void)way, (void)piece;
}

static bool lose_answer(void *user, const transport_peer *connection, Drover__Envelope *answer) {
    (void)user, (void)connection, (void)answer;
    return true;
}

/* A peer's key is all zeros. The worker's job sends back whatever it gets. */
static bool tell_worker(const void *data, size_t size, bool from_peer) {
    arena memory = {0};
    const Drover__Envelope *message = codec_unpack(&drover__envelope__descriptor, data, size, &memory, &err);
    Drover__Envelope__BodyCase body = message ? message->body_case : DROVER__ENVELOPE__BODY__NOT_SET;
    for (size_t i = 0; body == DROVER__ENVELOPE__BODY_ORDERS && i < message->orders->n_teams; i++)
        post_set_team(worker.mail, message->orders->teams[i], worker.now_ms);
    if (body == DROVER__ENVELOPE__BODY_RELAY)
        post_take(worker.mail, &(post_way){.kind = from_peer ? POST_ACCEPTED : POST_RELAY}, message->relay,
                  worker.now_ms);
    else if (body == DROVER__ENVELOPE__BODY_PASS)
        lending_add_pass(&worker.loans, message->pass, worker.now_ms);
    else if (body == DROVER__ENVELOPE__BODY_BLOB_GET)
        lending_take(&worker.loans, &(transport_message){0}, message, worker.now_ms);
    for (Drover__Mail mail = DROVER__MAIL__INIT; post_read(worker.mail, FIRST_ATTEMPT, &mail);) {
        mailbox_add(&worker.letters, mail.from, mail.data.data, mail.data.len, worker.now_ms);
        mail.to = &mail.from;
        mail.n_to = 1;
        post_write(worker.mail, FIRST_ATTEMPT, &mail);
    }
    post_advance(worker.mail, worker.now_ms);
    lending_advance(&worker.loans, worker.now_ms);
    arena_free(&memory);
    return message != NULL;
}

static void check_message(void *user, const transport_peer *peer, const void *data, size_t size) {
    (void)user, (void)peer;
    require(tell_worker(data, size, false));
}

static void queue_task(void *user, service_task *task) {
    (void)user;
    buffer_append(&tasks, (const void *)&task, sizeof(service_task *));
}

static drover_status ignore_keys(void *user, drover_error *error) {
    (void)user, (void)error;
    return DROVER_OK;
}

/* A million jobs are allowed, and as many requests for a row, but slow. A job that is alone takes helpers. */
static drover_status plan_few(const Drover__Submission *submission, const Drover__WorkerInfo *const *workers,
                              size_t worker_count, job_plan *plan, drover_error *error) {
    Drover__Submission few = *submission;
    few.noop_jobs %= FEW;
    for (size_t i = 0; i < few.n_variants; i++) {
        const Drover__TasksSpec *spec = few.variants[i]->evaluation;
        for (size_t j = 0; spec && j < spec->n_scorings; j++)
            for (size_t row = 0; row < spec->scorings[j]->n_request_counts; row++)
                spec->scorings[j]->request_counts[row] %= FEW;
    }
    TRY(plan_make(&few, workers, worker_count, plan, error));
    if (plan->count == 1)
        plan->jobs[0]->max_helpers = 2;
    return DROVER_OK;
}

static void settle(service *coordinator) {
    int64_t deadline_ms;
    require(service_end(coordinator, &deadline_ms, &err) == DROVER_OK);
    for (size_t i = 0; i < BUFFER_COUNT(&tasks, service_task *); i++) {
        service_task *task = BUFFER_ITEMS(&tasks, service_task *)[i];
        service_task_work(task);
        service_finish_task(coordinator, task);
        require(service_end(coordinator, &deadline_ms, &err) == DROVER_OK);
    }
    buffer_free(&tasks);
}

/* ---- One store and one blob folder serve all inputs: making them takes far longer than a conversation. ----
 */

static state_store *store;
static blob_store blobs;
static arena kept;
static const char **deletions; /* a statement for each table */
static size_t table_count;

static void read_deletion(sql_row *row, void *item) {
    *(const char **)item = row_text(row);
}

static void open_state(void) {
    char folder[PATH_MAX];
    log_set_level(LOG_LEVEL_ERROR);
    sqlite3_mem_methods memory;
    sqlite3_config(SQLITE_CONFIG_GETMALLOC, &memory);
    memory.xMalloc = allocate_unwatched;
    memory.xRealloc = resize_unwatched;
    memory.xFree = free_unwatched;
    memory.xSize = measure_unwatched;
    sqlite3_config(SQLITE_CONFIG_MALLOC, &memory);
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
    require(path_format(folder, &err, "%s.blobs", fuzz_file("state", "", 0)) == DROVER_OK &&
            blob_store_open(&blobs, folder, &err) == DROVER_OK &&
            store_open(STORE_IN_MEMORY, &store, &err) == DROVER_OK);
    deletions = (const char **)sql_read(
        store,
        (sql_statement){.text = "SELECT 'DELETE FROM ' || name FROM sqlite_schema WHERE type = 'table'"},
        read_deletion, sizeof(char *), &kept, &table_count);
}

static void clear_state(void) {
    for (size_t i = 0; i < table_count; i++)
        sql_write(store, (sql_statement){.text = deletions[i]});
    require(store_commit(store, &err) == DROVER_OK);
    /* A time of 0 marks the folder as empty, until a file is made in it. */
    struct stat info;
    if (stat(blobs.folder, &info) == 0 && info.st_mtime == 0)
        return;
    buffer entries = {0};
    require(blob_store_list(&blobs, &entries, &err) == DROVER_OK);
    BUFFER_EACH (blob_store_entry, entry, &entries)
        require(blob_store_remove_entry(&blobs, entry, &err) == DROVER_OK);
    buffer_free(&entries);
    utimensat(AT_FDCWD, blobs.folder, (struct timespec[2]){0}, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!store)
        open_state();
    service_options options = {.store = store,
                               .blobs = &blobs,
                               .state_dir = "state",
                               .lease_ms = LEASE_MS,
                               .send = check_message,
                               .start_task = queue_task,
                               .keys_changed = ignore_keys,
                               .plan = plan_few,
                               .aggregate = aggregate_run};
    service_time time = {0, 1700000000000};
    service *coordinator = NULL;
    require(service_open(&options, time, &coordinator, &err) == DROVER_OK);
    worker.loans = (lending){&blobs, .send = lose_answer};
    worker.mail = post_create(&(post_carrier){no_link, .send = lose_piece});
    require(worker.mail && post_open(worker.mail, FIRST_ATTEMPT));
    for (size_t at = 0; at + HEAD_BYTES <= size;) {
        uint8_t flags = data[at];
        size_t length = data[at + 1] | (size_t)data[at + 2] << 8;
        at += HEAD_BYTES;
        transport_message message = {.data = data + at,
                                     .size = length < size - at ? length : size - at,
                                     .host = "192.0.2.1",
                                     .peer.bytes = {flags & (FROM_CLIENT | OTHER_PEER)},
                                     .role = flags & FROM_CLIENT ? KEY_ROLE_CLIENT : KEY_ROLE_WORKER};
        at += message.size;
        time.now_ms += flags & LEASE_PASSES ? LEASE_MS : 1;
        worker.now_ms = time.now_ms;
        service_begin(coordinator, time);
        if (flags & FROM_PEER)
            tell_worker(message.data, message.size, true);
        else
            service_receive(coordinator, &message);
        if (!(flags & SAME_BATCH))
            settle(coordinator);
        if (flags & RESTART) {
            service_close(coordinator);
            store_rollback(store);
            options.random += (uint64_t)1 << 24; /* or it would give out the same attempts again */
            require(service_open(&options, time, &coordinator, &err) == DROVER_OK);
            settle(coordinator);
        }
    }
    settle(coordinator);
    service_close(coordinator);
    post_destroy(worker.mail);
    lending_free(&worker.loans);
    mailbox_free(&worker.letters);
    clear_state();
    return 0;
}
