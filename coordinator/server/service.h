/* The coordinator's side of the protocol, without sockets, clocks or threads: bytes in, bytes out.
 *
 * It turns messages into events for the core, and the core's effects into writes and messages. Work comes in
 * batches: service_begin, any number of service_receive and service_finish_task, then service_end.
 *
 * Invariants:
 * - Commit, then send. Only service_end sends, starts tasks or deletes blobs, and only after its commit.
 * - If service_end fails, the service can only be closed. A new one carries on from the last commit.
 * - Every message is authorised by the role of its key, and nothing in one becomes a path.
 *
 * A service belongs to one thread. It borrows its store, its blob store and its options' strings. */
#ifndef DROVER_COORDINATOR_SERVER_SERVICE_H
#define DROVER_COORDINATOR_SERVER_SERVICE_H

#include "coordinator/aggregate/aggregate.h"
#include "coordinator/plan/plan.h"
#include "coordinator/store/store.h"
#include "proto/schemas/wire.pb-c.h"
#include "proto/transport/transport.h"

#define SERVICE_DEFAULT_LEASE_MS 10000

/* An envelope around one message, which lasts to the end of the block: ENVELOPE(HELLO, hello, &hello). */
#define ENVELOPE(CASE, member, message)                                                                      \
    (&(Drover__Envelope){.base.descriptor = &drover__envelope__descriptor,                                   \
                         .body_case = DROVER__ENVELOPE__BODY_##CASE,                                         \
                         .member = (message)})

typedef struct service service;

/* Slow work: planning, aggregating or hashing. The service owns it. */
typedef struct service_task service_task;

typedef struct {
    state_store *store;
    const blob_store *blobs;
    const char *state_dir; /* for messages */
    uint32_t lease_ms;
    bool local;      /* see server_options */
    uint64_t random; /* never drawn before: the state cannot tell which attempt numbers have been used */

    void *user;
    void (*send)(void *user, const transport_peer *peer, const void *data, size_t size);
    /* Must lead to service_task_work, on any thread, and then service_finish_task. */
    void (*start_task)(void *user, service_task *task);
    /* New keys have been committed. */
    drover_status (*keys_changed)(void *user, drover_error *err);

    /* plan_make and aggregate_run, but for tests. */
    drover_status (*plan)(const Drover__Submission *submission, const Drover__WorkerInfo *const *workers,
                          size_t worker_count, job_plan *plan, drover_error *err);
    drover_status (*aggregate)(const aggregate_input *input, aggregate_output *output, drover_error *err);
} service_options;

typedef struct {
    int64_t now_ms; /* never decreases */
    int64_t unix_ms;
} service_time;

/* Takes up the unfinished runs and their leases. That opens the first batch: follow it with service_end. */
drover_status service_open(const service_options *options, service_time time, service **opened,
                           drover_error *err);

/* No task may be at work. Frees those that were not finished. */
void service_close(service *self);

void service_begin(service *self, service_time time);
void service_receive(service *self, const transport_message *message);
void service_task_work(service_task *task);
void service_finish_task(service *self, service_task *task);

/* Whether so much waits to be sent that the batch should end. */
bool service_batch_is_full(const service *self);

/* Sets the time by which the next batch is due, even an empty one. */
drover_status service_end(service *self, int64_t *deadline_ms, drover_error *err);

/* Snapshots, as a client would get them. Between batches they show only what is committed. They are made in
 * `memory`, share nothing with the service, and are NULL on failure. */
Drover__StatusReply *service_status(service *self, const Drover__StatusRequest *request, arena *memory,
                                    drover_error *err);
Drover__WorkersReply *service_workers(service *self, arena *memory, drover_error *err);

#endif
