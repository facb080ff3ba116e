/* Puts jobs that do nothing through a coordinator, for cluster.py, and prints what it saw as JSON.
 *
 *     cluster_load STATE_DIR JOBS [WORKERS]
 *
 * With WORKERS, this process is also that many workers, each on an encrypted connection of its own. They hold
 * their first jobs while status is timed against the full queue. Then they answer every job at once, but say
 * that it took a second, so that each has its own round trip and none is leased ahead. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "client/session.h"
#include "common/clock.h"
#include "common/file.h"
#include "common/random.h"
#include "common/text.h"
#include "coordinator/server/service.h"

enum { HEARTBEAT_MS = 1000, QUEUED_PROBES = 40, PROBE_GAP_MS = 50, MOST_PROBES = 100000 };

typedef struct {
    transport_link *link;
    uint64_t session;
    uint64_t epoch;
    uint64_t attempt, seal;
    bool reported;
    int64_t beat_ms;
} mock_worker;

typedef struct {
    mock_worker *workers;
    size_t count;
    atomic_size_t welcomed;
    atomic_bool working;
    atomic_bool over;
} fleet;

static drover_error err;

static void require(bool ok) {
    if (!ok) {
        fprintf(stderr, "cluster_load: %s\n", err.message);
        exit(1);
    }
}

static void send_from(const mock_worker *worker, Drover__Envelope *envelope) {
    uint8_t bytes[512];
    envelope->version = DROVER__PROTOCOL__PROTOCOL_VERSION;
    envelope->session = worker->session;
    envelope->epoch = worker->epoch;
    transport_link_send(worker->link, bytes, drover__envelope__pack(envelope, bytes));
}

static void say_hello(const mock_worker *worker) {
    char name[32];
    snprintf(name, sizeof name, "mock-%llu", (unsigned long long)worker->session);
    Drover__WorkerInfo info = DROVER__WORKER_INFO__INIT;
    info.name = info.host = name;
    info.threads = 1;
    Drover__Hello hello = DROVER__HELLO__INIT;
    hello.info = &info;
    send_from(worker, ENVELOPE(HELLO, hello, &hello));
}

static void report(mock_worker *worker, bool beat, bool working) {
    Drover__Heartbeat heartbeat = DROVER__HEARTBEAT__INIT;
    heartbeat.held = &worker->attempt;
    heartbeat.n_held = worker->attempt != 0;
    Drover__AttemptOutcome outcome = DROVER__ATTEMPT_OUTCOME__INIT;
    outcome.attempt = worker->attempt;
    outcome.seal = worker->seal;
    outcome.kind = DROVER__ATTEMPT_OUTCOME__KIND__SUCCEEDED;
    outcome.elapsed_us = 1000000;
    Drover__Report message = DROVER__REPORT__INIT;
    message.heartbeat = beat ? &heartbeat : NULL;
    message.outcomes = (Drover__AttemptOutcome *[]){&outcome};
    message.n_outcomes = working && worker->attempt;
    worker->reported = message.n_outcomes > 0;
    send_from(worker, ENVELOPE(REPORT, report, &message));
}

static void obey(fleet *all, mock_worker *worker, const Drover__Envelope *message) {
    if (message->body_case == DROVER__ENVELOPE__BODY_WELCOME) {
        all->welcomed += worker->epoch == 0;
        worker->epoch = message->epoch;
        return;
    }
    if (message->body_case != DROVER__ENVELOPE__BODY_ORDERS) {
        fprintf(stderr, "cluster_load: a worker was refused\n");
        exit(1);
    }
    for (size_t i = 0; i < message->orders->n_release; i++)
        worker->attempt = message->orders->release[i] == worker->attempt ? 0 : worker->attempt;
    if (message->orders->n_assignments > 0) {
        worker->attempt = message->orders->assignments[0]->attempt;
        worker->seal = message->orders->assignments[0]->seal;
        worker->reported = false;
    }
}

/* Returns whether a message came. */
static bool tend(fleet *all, mock_worker *worker, int64_t now_ms) {
    drover_error unused;
    if (transport_link_state(worker->link) != TRANSPORT_CONNECTED) {
        (void)transport_link_wait(worker->link, NULL, 0, 0, &unused);
        return false;
    }
    bool heard = false;
    for (transport_message raw; transport_link_receive(worker->link, &raw); heard = true) {
        arena memory = {0};
        obey(all, worker, codec_unpack(&drover__envelope__descriptor, raw.data, raw.size, &memory, &unused));
        arena_free(&memory);
    }
    bool beat = now_ms >= worker->beat_ms;
    bool working = all->working;
    worker->beat_ms = beat ? now_ms + HEARTBEAT_MS : worker->beat_ms;
    if (beat && !worker->epoch)
        say_hello(worker);
    else if (beat || (working && worker->attempt && !worker->reported))
        report(worker, beat, working);
    return heard;
}

static void *run_fleet(void *user) {
    fleet *all = user;
    while (!all->over) {
        bool heard = false;
        int64_t now_ms = clock_now_ms();
        for (size_t i = 0; i < all->count; i++)
            heard |= tend(all, &all->workers[i], now_ms);
        clock_sleep_ms(heard ? 0 : 5);
    }
    return NULL;
}

static void connect_fleet(fleet *all, const char *state_dir, pthread_t *thread) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    char path[PATH_MAX];
    join_file join;
    require(path_join(path, state_dir, "worker.join", &err) == DROVER_OK &&
            join_read(path, &join, &err) == DROVER_OK);
    for (size_t i = 0; i < all->count; i++) {
        all->workers[i].session = i + 1;
        require(transport_link_open(&join, &all->workers[i].link, &err) == DROVER_OK);
    }
    require(pthread_create(thread, NULL, run_fleet, all) == 0);
    while (all->welcomed < all->count)
        clock_sleep_ms(PROBE_GAP_MS);
}

static uint64_t submit(session *client, uint32_t jobs) {
    Drover__Submission submission = DROVER__SUBMISSION__INIT;
    submission.name = "nothing";
    submission.noop_jobs = jobs;
    Drover__SubmitRequest request = DROVER__SUBMIT_REQUEST__INIT;
    random_secret(&request.token, sizeof request.token);
    request.submission = &submission;
    arena memory = {0};
    const Drover__SubmitReply *reply = SESSION_CALL(client, &request, submit_reply, &memory, &err);
    require(reply != NULL);
    uint64_t run = reply->run;
    arena_free(&memory);
    return run;
}

/* Prints the seconds that each of at most `most` requests took, until every job has succeeded once. */
static void watch(session *client, uint64_t run, uint32_t hold_ms, size_t most, const char *name) {
    printf("\"%s\": [", name);
    bool ended = false;
    for (size_t i = 0; i < most && !ended; i++) {
        arena memory = {0};
        Drover__RunStatus *status;
        clock_sleep_ms(hold_ms ? 0 : PROBE_GAP_MS);
        double start_s = clock_now_s();
        require(session_run_status(client, run, 100, hold_ms, &memory, &status, &err) == DROVER_OK);
        printf("%s%.6f", i > 0 ? ", " : "", clock_now_s() - start_s);
        ended = status->state == DROVER__RUN_STATUS__STATE__SUCCEEDED;
        (void)error_input(&err, "a job failed, or was cached or retried");
        require(status->state <= DROVER__RUN_STATUS__STATE__SUCCEEDED && !status->counts->cached &&
                !status->counts->retried);
        arena_free(&memory);
    }
    printf("], ");
}

int main(int argc, char **argv) {
    uint64_t jobs;
    uint64_t workers = 0;
    (void)error_input(&err, "usage: cluster_load STATE_DIR JOBS [WORKERS]");
    require(argc >= 3 && text_to_u64(argv[2], &jobs) && (argc == 3 || text_to_u64(argv[3], &workers)));
    char path[PATH_MAX];
    session *client;
    require(path_join(path, argv[1], "client.join", &err) == DROVER_OK &&
            session_open(&(session_options){.join_path = path}, &client, &err) == DROVER_OK);
    static fleet all;
    all.count = workers;
    all.workers = calloc(workers + 1, sizeof *all.workers);
    require(all.workers != NULL);
    pthread_t thread;
    connect_fleet(&all, argv[1], &thread);

    /* The empty line says that the workers have connected. */
    printf("\n");
    fflush(stdout);
    printf("{");
    double start_s = clock_now_s();
    uint64_t run = submit(client, (uint32_t)jobs);
    if (workers > 0) {
        double held_s = clock_now_s();
        watch(client, run, 0, QUEUED_PROBES, "status_queued_s");
        start_s += clock_now_s() - held_s;
        all.working = true;
    }
    watch(client, run, workers > 0 ? 0 : 1000, MOST_PROBES, "status_working_s");
    printf("\"seconds\": %.6f}\n", clock_now_s() - start_s);
    all.over = true;
    pthread_join(thread, NULL);
    session_close(client);
    return 0;
}
