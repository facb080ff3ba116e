/* Carries out what the agent starts: fetches the inputs, has the executor run the job, and uploads what it
 * made. It never blocks. The shell polls its descriptors, and hands its events to the agent. */
#ifndef DROVER_WORKER_ATTEMPT_H
#define DROVER_WORKER_ATTEMPT_H

#include <poll.h>

#include "worker/courier.h"
#include "worker/executor/process.h"
#include "worker/peers/post.h"

#define ATTEMPT_FDS 2

typedef struct {
    const Drover__ExecutorSetup *setup;
    /* Both NULL where the executor works in the coordinator's own store. */
    cache *blobs;
    courier *carrier;
    post *mail; /* carries what the job and its team say to each other */
    /* Learns of each new executor, before that has a job. */
    void (*spawned)(void *context, pid_t executor);
    void *context;
} attempt_options;

typedef struct attempt_runner attempt_runner;

/* Borrows all that the options point to. Returns NULL when out of memory. */
attempt_runner *attempt_runner_create(const attempt_options *options);
/* Ends the executor. Close the courier first: its errand may be reading from here. */
void attempt_runner_destroy(attempt_runner *self);

/* The agent's effects. The assignment is borrowed until AGENT_ENDED. */
void attempt_start(attempt_runner *self, const Drover__Assignment *assignment);
void attempt_suspend(attempt_runner *self);
void attempt_abort(attempt_runner *self);
void attempt_set_team(attempt_runner *self, const Drover__Team *team);

/* Between attempts, ends the executor: to free its memory, or for the next to have another setup. */
void attempt_end_executor(attempt_runner *self);

/* NULL between attempts. */
const Drover__Assignment *attempt_current(const attempt_runner *self);
/* Hands the executor as much of its post as it will soon read. */
void attempt_deliver(attempt_runner *self);

/* Says what to wait for, and returns the latest time to wake. */
int64_t attempt_watch(const attempt_runner *self, struct pollfd fds[ATTEMPT_FDS]);
/* After the wait. `child_signal` tells of a SIGCHLD. */
void attempt_wake(attempt_runner *self, const struct pollfd fds[ATTEMPT_FDS], bool child_signal);
/* Returns false when there is nothing more until the next wake. The event is lent until the next call. */
bool attempt_next_event(attempt_runner *self, agent_event *event);

#endif
