/* The inside of the service, shared by its files and by nothing else.
 *
 * A failure that is the coordinator's own spoils the batch through store_fail, so handlers return nothing. */
#ifndef DROVER_COORDINATOR_SERVER_SERVICE_STATE_H
#define DROVER_COORDINATOR_SERVER_SERVICE_STATE_H

#include "coordinator/core/id_map.h"
#include "coordinator/core/view.h"
#include "coordinator/server/service.h"
#include "coordinator/server/swarms.h"
#include "coordinator/server/windows.h"

#define SERVICE_MAX_PROGRESS_BYTES 4096

/* Where an answer goes. */
typedef struct {
    transport_peer peer;
    uint64_t request;
    uint64_t session;
    bool client;
    uint32_t window;  /* for the answer to a transfer */
    const char *host; /* see transport_message; only while the message is being handled */
} return_address;

/* A blob of a submission that is waiting for its uploads. */
typedef struct {
    uint64_t token;
    hash256 hash;
} blob_claim;

/* A worker process. There is one for each worker that the core knows. */
typedef struct {
    uint64_t id;
    Drover__WorkerInfo *info; /* only a name and a host until it has joined */
    arena memory;
    bool joined;
    transport_peer peer;
    transport_peer bulk_peer;
    bool has_bulk_peer;
    swarm_worker listener; /* its card has no port unless it listens for other workers */
    int64_t attached_ms;
    uint32_t peers_linked, peers_relayed;
    bool drained;          /* it was told to drain */
    uint64_t last_request; /* of its latest Report */
    buffer progress;       /* its last Heartbeat, packed, with nothing but `running` */

    /* The Orders that this batch is gathering. */
    bool has_orders;
    buffer releases;    /* uint64_t */
    buffer assignments; /* uint64_t */
    buffer saved;       /* Drover__SavedCheckpoint */
    buffer members;     /* uint64_t: whose teams to send */
    buffer suspensions; /* uint64_t */
    bool unload;
} worker_session;

typedef struct {
    void (*work)(service_task *task); /* may touch only the task, its options and the blob store */
    void (*finish)(service *self, service_task *task);
    void (*clear)(service_task *task); /* may be NULL */
} task_kind;

/* The first member of each kind's own struct. */
struct service_task {
    const task_kind *kind;
    service_task *next;
    service_task *next_in_pool;
    const service_options *options;
    hash256 subject; /* tells a repeated request from a new one */
    buffer waiters;  /* return_address */
    bool started;
    bool obsolete; /* it will not be finished, only freed */
    arena memory;
    drover_status status;
    drover_error error;
};

struct service {
    service_options options;
    state_store *store;
    uint64_t epoch;
    uint32_t heartbeat_ms;
    service_time time;
    core_state *core;
    core_effects effects;
    id_map sessions;
    service_task *tasks;
    buffer held_requests;          /* status.c's */
    arena scratch;                 /* lasts for one message or task */
    struct collection *collection; /* gc.c's, while one is under way */
    struct backup *backup;         /* backup.c's, likewise */
    buffer claims;                 /* blob_claim */
    int64_t client_transfer_ms;    /* when a client last moved a blob or submitted */
    window_budget windows;
    swarm_set swarms;

    /* What waits for the commit. */
    buffer outbox;
    buffer unused_blobs; /* hash256: deleted if nothing uses them by then */
    bool has_new_round;  /* since the last tick */
    bool keys_changed;
};

/* ---- service.c ---- */

/* Spoils the batch if `memory` is NULL, and returns it. */
void *service_need(service *self, void *memory);

/* Spoils the batch, for lack of memory, unless `allocated`. Returns `allocated`. */
bool service_check(service *self, bool allocated);

/* Spoils the batch because the store holds what it never should. */
void service_damaged(service *self, uint64_t run);

/* These allocate in the scratch arena. A NULL message packs to no bytes. */
void *service_array(service *self, size_t count, size_t item_size);
store_bytes service_pack(service *self, const ProtobufCMessage *message);

/* For what the store holds. NULL if there are no bytes, or if the batch is now spoilt. */
void *service_unpack(service *self, const ProtobufCMessageDescriptor *type, store_bytes bytes, arena *memory);

/* Fills in the envelope's head, and queues it until the commit. */
void service_send(service *self, const return_address *to, Drover__Envelope *envelope);
void service_refuse(service *self, const return_address *to, Drover__Refusal__Code code, const char *format,
                    ...) PRINTF_LIKE(4, 5);

/* ---- tasks.c ---- */

/* `size` is that of the kind's struct, which comes zeroed. It starts after the commit. */
void *task_add(service *self, const task_kind *kind, size_t size, hash256 subject);
service_task *task_find(const service *self, const task_kind *kind, hash256 subject);
hash256 task_subject(uint64_t number);
void task_add_waiter(service *self, service_task *task, const return_address *waiter);
void task_answer(service *self, const service_task *task, Drover__Envelope *envelope);
void task_refuse(service *self, const service_task *task, Drover__Refusal__Code code);
void tasks_start(service *self);
void tasks_free(service *self);

/* ---- effects.c ---- */

/* What the message behind an event brought with it. */
typedef struct {
    const Drover__AttemptOutcome *outcome;
    const Drover__Checkpoint *checkpoint;
} event_cargo;

/* Steps the core, leaving the effects to whoever carries out the current ones. */
void effects_queue(service *self, core_event event);
void effects_carry_out(service *self, event_cargo cargo);

/* Both of those, for an event without cargo. */
void service_step(service *self, core_event event);

/* Adds a line to a run's log. The index may be STORE_WHOLE_RUN, and `worker` NULL. */
void run_log(service *self, store_job_id job, const char *worker, const char *format, ...) PRINTF_LIKE(4, 5);

/* ---- results.c ---- */

/* Reads a job and its parents' results into the scratch arena. False if the batch is spoilt. */
bool results_read_job(service *self, store_job_id id, Drover__Job **job, Drover__Result ***parents);
void results_look_up(service *self, store_job_id id);
void results_accept(service *self, store_job_id id, const store_outcome *outcome,
                    const Drover__Result *result);
void results_save_checkpoint(service *self, store_job_id id, uint64_t attempt,
                             const Drover__Checkpoint *checkpoint);
/* The job's checkpoint, or NULL. One that has lost a blob is dropped, and `dropped`, unless NULL, says so. */
Drover__Checkpoint *results_read_checkpoint(service *self, store_job_id id, bool *dropped);
void results_use_blobs(service *self, store_job_id owner, const ProtobufCMessage *message);

/* Appends a `const Drover__Blob *` for each that the blob store lacks, if `missing` is not NULL. */
bool results_have_blobs(const service *self, const ProtobufCMessage *message, buffer *missing);

/* ---- sessions.c ---- */

worker_session *session_find(const service *self, uint64_t id);
/* NULL unless the sender has been welcomed in this epoch. */
worker_session *session_of_sender(const service *self, const Drover__Envelope *message);
worker_session *session_add(service *self, uint64_t id, const Drover__WorkerInfo *info);
void session_remove(service *self, worker_session *session);
size_t sessions_joined(const service *self);
void on_hello(service *self, const return_address *from, const Drover__Envelope *message);
void on_report(service *self, const return_address *from, const Drover__Envelope *message);
void on_drain(service *self, const return_address *from, const Drover__Envelope *message);

/* What the core is told of a Job.affinity. */
uint64_t affinity_number(ProtobufCBinaryData affinity);

/* What it is told of labels, in `memory`. */
const char *labels_text(service *self, Drover__Label *const *labels, size_t count, arena *memory);

/* ---- links.c ---- */

void links_take_hello(worker_session *session, const return_address *from, const Drover__Hello *hello);
void links_describe(service *self, const worker_session *session, Drover__WorkerStatus *status,
                    arena *memory);

/* NULL if the attempt is not live, or if the batch is spoilt. */
Drover__Team *links_make_team(service *self, const worker_session *session, uint64_t attempt);
/* These order teams: for the whole circle of a new attempt, and for what a worker is running. */
void links_introduce(service *self, const worker_session *session, uint64_t attempt);
void links_repeat_teams(service *self, worker_session *session);

void on_attach(service *self, const return_address *from, const Drover__Envelope *message);
void on_relay(service *self, const return_address *from, const Drover__Envelope *message);
void on_find_source(service *self, const return_address *from, const Drover__Envelope *message);

/* ---- outcomes.c ---- */

void outcomes_take(service *self, uint64_t session, const Drover__Report *report);

/* ---- orders.c ---- */

void orders_add_team(service *self, worker_session *session, uint64_t attempt);
void orders_clear(worker_session *session);
void orders_send(service *self, worker_session *session);

/* ---- runs.c ---- */

/* Gives the core a stored run, with its leases. */
void run_load(service *self, const store_run *run);
/* The same while effects are being carried out, which its own then join. */
void run_queue(service *self, const store_run *run);

/* The next few jobs, of which there must be one. None if the batch is spoilt. */
store_job *run_read_page(service *self, const store_run *run, uint32_t first, arena *memory, size_t *count);

bool job_follows_its_parents(const Drover__Job *job, size_t index);
void run_cancel_jobs(service *self, const store_run *run);

/* Refuses the request if there is no such run, or if `token` is neither 0 nor the run's. */
store_run *run_require(service *self, const return_address *from, uint64_t run, uint64_t token);
void on_cancel(service *self, const return_address *from, const Drover__Envelope *message);
void on_retry(service *self, const return_address *from, const Drover__Envelope *message);
void on_logs(service *self, const return_address *from, const Drover__Envelope *message);

/* ---- submit.c ---- */

/* Copies of those that a plan may place jobs on. */
const Drover__WorkerInfo **run_list_workers(service *self, arena *memory, size_t *count);
drover_status run_check_plan(const job_plan *plan, drover_error *err);
/* Those from index `first`. */
void run_store_jobs(service *self, uint64_t run, const job_plan *plan, uint32_t first);
void on_submit(service *self, const return_address *from, const Drover__Envelope *message);

/* ---- rounds.c ---- */

/* For a run whose jobs have all ended. Returns whether it has been given more. */
bool rounds_continue(service *self, uint64_t run, const core_counts *counts);

/* ---- outputs.c ---- */

void outputs_begin(service *self, uint64_t run, const core_counts *counts);
void outputs_resume(service *self, const store_run *run);
void outputs_abandon(service *self, uint64_t run);
bool outputs_are_being_made(const service *self);
void on_fetch(service *self, const return_address *from, const Drover__Envelope *message);

/* ---- status.c ---- */

void status_fill_counts(Drover__JobCounts *out, const core_counts *counts);

/* Without its lists of jobs. NULL if the batch is spoilt. */
Drover__RunStatus *status_of_run(service *self, const store_run *run, arena *memory);
void status_answer(service *self, const return_address *to, const Drover__StatusRequest *request);

/* Returns when the next one is due. */
int64_t status_answer_held(service *self);
void on_status(service *self, const return_address *from, const Drover__Envelope *message);
void on_history(service *self, const return_address *from, const Drover__Envelope *message);
void on_workers(service *self, const return_address *from, const Drover__Envelope *message);

/* ---- transfers.c, gc.c, backup.c and keyring.c ---- */

/* What its link may have in flight after this message, if that is part of a transfer; otherwise 0. */
uint32_t transfers_grant_window(service *self, const transport_peer *link, const Drover__Envelope *message);
void on_blob_get(service *self, const return_address *from, const Drover__Envelope *message);
void on_blob_put(service *self, const return_address *from, const Drover__Envelope *message);
void on_bundle_get(service *self, const return_address *from, const Drover__Envelope *message);
void on_bundle(service *self, const return_address *from, const Drover__Envelope *message);
void on_backup(service *self, const return_address *from, const Drover__Envelope *message);
void on_gc(service *self, const return_address *from, const Drover__Envelope *message);
void on_rotate(service *self, const return_address *from, const Drover__Envelope *message);

/* Keeps the blobs of a submission from collection until it is made again, with NULL, or is long abandoned. */
void gc_claim(service *self, uint64_t token, const Drover__Submission *submission);

/* The blob, which may be NULL, is deleted after the commit unless something uses it. */
void gc_offer(service *self, const Drover__Blob *blob);

/* After the commit, each does a little of its work, and returns whether there is more. */
bool gc_advance(service *self);
bool backup_advance(service *self);
void gc_free(service *self);
void backup_free(service *self);

#endif
