/* Conversations with a coordinator. The input is a series of messages, each after three bytes: its flags, and
 * its size, lowest byte first. Whatever they say, the service must go on, and restart from what it stored. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "coordinator/server/service.h"
#include "tests/fuzz/fuzz.h"

enum { FROM_CLIENT = 1, OTHER_PEER = 2, SAME_BATCH = 4, LEASE_PASSES = 8, RESTART = 16, HEAD_BYTES = 3 };
enum { LEASE_MS = 10000, MOST_NOOPS = 100 };

static drover_error err;
static buffer tasks;

/* Flushing the blobs of every input would take most of the time. */
int fsync(int fd) {
    (void)fd;
    return 0;
}

static void require(bool ok) {
    if (!ok) {
        fprintf(stderr, "%s\n", err.message);
        abort();
    }
}

static void check_message(void *user, const transport_peer *peer, const void *data, size_t size) {
    (void)user, (void)peer;
    arena memory = {0};
    require(codec_unpack(&drover__envelope__descriptor, data, size, &memory, &err) != NULL);
    arena_free(&memory);
}

static void queue_task(void *user, service_task *task) {
    (void)user;
    buffer_append(&tasks, (const void *)&task, sizeof(service_task *));
}

static drover_status ignore_keys(void *user, drover_error *error) {
    (void)user, (void)error;
    return DROVER_OK;
}

/* A million jobs are allowed, but slow. */
static drover_status plan_few(const Drover__Submission *submission, const Drover__WorkerInfo *const *workers,
                              size_t worker_count, job_plan *plan, drover_error *error) {
    Drover__Submission few = *submission;
    few.noop_jobs %= MOST_NOOPS;
    return plan_make(&few, workers, worker_count, plan, error);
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

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static blob_store blobs;
    char folder[PATH_MAX];
    log_set_level(LOG_LEVEL_ERROR);
    service_options options = {.blobs = &blobs,
                               .state_dir = "state",
                               .lease_ms = LEASE_MS,
                               .send = check_message,
                               .start_task = queue_task,
                               .keys_changed = ignore_keys,
                               .plan = plan_few,
                               .aggregate = aggregate_run};
    service_time time = {0, 1700000000000};
    service *coordinator = NULL;
    require(path_format(folder, &err, "%s.blobs", fuzz_file("state", "", 0)) == DROVER_OK &&
            blob_store_open(&blobs, folder, &err) == DROVER_OK &&
            store_open(STORE_IN_MEMORY, &options.store, &err) == DROVER_OK &&
            service_open(&options, time, &coordinator, &err) == DROVER_OK);
    for (size_t at = 0; at + HEAD_BYTES <= size;) {
        uint8_t flags = data[at];
        size_t length = data[at + 1] | (size_t)data[at + 2] << 8;
        at += HEAD_BYTES;
        transport_message message = {.data = data + at,
                                     .size = length < size - at ? length : size - at,
                                     .peer.bytes = {flags & (FROM_CLIENT | OTHER_PEER)},
                                     .role = flags & FROM_CLIENT ? KEY_ROLE_CLIENT : KEY_ROLE_WORKER};
        at += message.size;
        time.now_ms += flags & LEASE_PASSES ? LEASE_MS : 1;
        service_begin(coordinator, time);
        service_receive(coordinator, &message);
        if (!(flags & SAME_BATCH))
            settle(coordinator);
        if (flags & RESTART) {
            service_close(coordinator);
            store_rollback(options.store);
            require(service_open(&options, time, &coordinator, &err) == DROVER_OK);
            settle(coordinator);
        }
    }
    settle(coordinator);
    service_close(coordinator);
    store_close(options.store);
    require(file_remove_tree(folder, &err) == DROVER_OK);
    return 0;
}
