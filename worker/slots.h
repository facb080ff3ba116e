/* A worker's slots. Each runs one attempt at a time, with an executor, a courier and a job folder of its own,
 * which it gets on first use. Here a job's share becomes particular GPUs and NUMA nodes. */
#ifndef DROVER_WORKER_SLOTS_H
#define DROVER_WORKER_SLOTS_H

#include "worker/attempt.h"

#define SLOTS_MAX_FDS (AGENT_MAX_SLOTS * ATTEMPT_FDS)

typedef struct {
    const Drover__WorkerInfo *info;
    const blob_store *store;
    const char *scratch;
    cache *blobs; /* NULL where executors work in the coordinator's own store */
    const join_file *join;
    const blob_sharing *sharing; /* NULL unless the worker listens for others */
    post *mail;
} slots_options;

typedef struct slot_set slot_set;

/* Borrows all that the options point to. */
drover_status slots_open(const slots_options *options, slot_set **opened, drover_error *err);
void slots_close(slot_set *self);

drover_status slots_act(slot_set *self, const agent_action *action, drover_error *err);
/* Ends the executors of the idle ones. */
void slots_unload(slot_set *self);
void slots_deliver(slot_set *self);

bool slots_are_busy(const slot_set *self);
bool slots_are_in_a_team(const slot_set *self);

/* As for an attempt_runner. slots_watch returns how many descriptors it set, and may bring the deadline
 * forward. */
size_t slots_watch(const slot_set *self, struct pollfd fds[SLOTS_MAX_FDS], int64_t *deadline_ms);
void slots_wake(slot_set *self, const struct pollfd *fds, bool child_signal);
bool slots_next_event(slot_set *self, agent_event *event);

#endif
