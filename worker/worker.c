#include "worker/worker.h"

#include <drover/context.h>
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/random.h"
#include "common/text.h"
#include "common/version.h"
#include "worker/machine.h"
#include "worker/peers/peers.h"
#include "worker/scratch.h"
#include "worker/slots.h"
#include "worker/uplink.h"

/* So that a flood of relays cannot keep the agent from its deadlines. */
#define MESSAGES_PER_TURN 64
/* Asking ZeroMQ for news costs more than a job this short, so it is asked once for several of them. */
#define BRIEF_US 1000
#define BRIEF_JOBS_PER_TURN 16

/* With --slots auto, the most threads for one of the engine's jobs: beyond this, more jobs gain more. */
#define AUTO_ENGINE_THREADS 8

typedef struct {
    char host[ADDRESS_HOST_BYTES], cpu[MACHINE_CPU_NAME_BYTES];
    char kernel[MACHINE_CPU_NAME_BYTES], governor[MACHINE_CPU_NAME_BYTES];
    Drover__WorkerInfo info;
    blob_store store;
    scratch_folder scratch;
    cache *blobs;
    slot_set *slots;
    uplink links;
    peer_set *peers;
    blob_sharing sharing;
    agent *core;
    int64_t deadline_ms, peers_due_ms;
    bool brief; /* the last attempt was */
    int stops_taken;
    bool left;
} worker;

/* ---- Signals ---- */

static struct {
    int wake_fd;
    atomic_int interrupts;
    atomic_bool terminated, child_ended;
} signals = {.wake_fd = -1};

static void note_signal(int number) {
    int saved = errno;
    if (number == SIGINT)
        signals.interrupts++;
    else if (number == SIGCHLD)
        signals.child_ended = true;
    else
        signals.terminated = true;
    eventfd_write(signals.wake_fd, 1);
    errno = saved;
}

static drover_status catch_signals(drover_error *err) {
    signals.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (signals.wake_fd < 0)
        return error_errno(err, "cannot watch for signals");
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART | SA_NOCLDSTOP}, hangup;
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGCHLD, &action, NULL);
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) /* nohup is respected */
        sigaction(SIGHUP, &action, NULL);
    signal(SIGPIPE, SIG_IGN);
    return DROVER_OK;
}

/* Only a second Ctrl-C hurries it: batch systems and their wrappers often deliver SIGTERM more than once. */
static int stops_asked(void) {
    return signals.interrupts > 0 ? signals.interrupts : signals.terminated;
}

/* ---- Stepping ---- */

static drover_status step(worker *self, agent_event event, drover_error *err) {
    if (self->left)
        return DROVER_OK;
    agent_effects effects;
    event.now_ms = clock_now_ms();
    TRY(agent_step(self->core, &event, &effects, err));
    if (effects.notice)
        log_info("%s", effects.notice);
    for (size_t i = 0; i < effects.action_count; i++)
        TRY(slots_act(self->slots, &effects.actions[i], err));
    if (effects.unload)
        slots_unload(self->slots);
    if (effects.send)
        uplink_send(&self->links, effects.send);
    if (effects.redial)
        uplink_redial(&self->links);
    self->left = effects.leave;
    self->deadline_ms = effects.deadline_ms;
    return DROVER_OK;
}

static drover_status watch_connection(worker *self, drover_error *err) {
    switch (uplink_poll(&self->links, err)) {
    case UPLINK_CONNECTED: return step(self, (agent_event){.kind = AGENT_CONNECTED}, err);
    case UPLINK_LOST: return step(self, (agent_event){.kind = AGENT_DISCONNECTED}, err);
    case UPLINK_REFUSED: return uplink_reload(&self->links) ? DROVER_OK : error_status(err);
    default: return DROVER_OK;
    }
}

static drover_status take_messages(worker *self, drover_error *err) {
    const Drover__Envelope *message;
    for (int i = 0; i < MESSAGES_PER_TURN && (message = uplink_receive(&self->links)); i++) {
        bool key_refused = message->body_case == DROVER__ENVELOPE__BODY_REFUSAL &&
                           message->refusal->code == DROVER__REFUSAL__CODE__KEY;
        if (!peers_take(self->peers, message) && (!key_refused || !uplink_reload(&self->links)))
            TRY(step(self, (agent_event){.kind = AGENT_MESSAGE, .message = message}, err));
    }
    return DROVER_OK;
}

static void relay(void *context, const Drover__Relay *piece) {
    worker *self = context;
    uplink_relay(&self->links, agent_epoch(self->core), piece);
}

static drover_status wait_for_news(worker *self, drover_error *err) {
    struct pollfd fds[SLOTS_MAX_FDS + 1];
    int64_t deadline_ms = self->deadline_ms < self->peers_due_ms ? self->deadline_ms : self->peers_due_ms;
    size_t count = slots_watch(self->slots, fds, &deadline_ms);
    fds[count] = (struct pollfd){.fd = signals.wake_fd, .events = POLLIN};
    int64_t left_ms = deadline_ms - clock_now_ms();
    transport_link *links[TRANSPORT_MAX_WAIT_LINKS];
    size_t link_count = uplink_links(&self->links, links);
    link_count += peers_links(self->peers, links + link_count);
    TRY(transport_wait(peers_listener(self->peers), links, link_count, fds, count + 1,
                       left_ms <= 0 ? 0 : (int)(left_ms % INT32_MAX), err));
    eventfd_t wakes;
    if (fds[count].revents)
        eventfd_read(signals.wake_fd, &wakes);
    slots_wake(self->slots, fds, atomic_exchange(&signals.child_ended, false));
    return DROVER_OK;
}

static drover_status take_attempt_events(worker *self, drover_error *err) {
    agent_event event;
    while (!self->left && slots_next_event(self->slots, &event)) {
        if (event.kind == AGENT_ENDED)
            self->brief = event.outcome->elapsed_us < BRIEF_US;
        TRY(step(self, event, err));
    }
    return DROVER_OK;
}

static drover_status follow_brief_jobs(worker *self, drover_error *err) {
    for (int i = 0; i < BRIEF_JOBS_PER_TURN && self->brief && slots_are_busy(self->slots); i++) {
        struct pollfd fds[SLOTS_MAX_FDS];
        int64_t unused = 0;
        self->brief = poll(fds, slots_watch(self->slots, fds, &unused), BRIEF_US / 1000) > 0;
        slots_wake(self->slots, fds, false);
        TRY(take_attempt_events(self, err));
    }
    return DROVER_OK;
}

static drover_status take_turn(worker *self, drover_error *err) {
    TRY(wait_for_news(self, err));
    for (; self->stops_taken < stops_asked(); self->stops_taken++)
        TRY(step(self, (agent_event){.kind = AGENT_STOP}, err));
    TRY(watch_connection(self, err));
    TRY(take_messages(self, err));
    peers_receive(self->peers);
    if (clock_now_ms() >= self->deadline_ms)
        TRY(step(self, (agent_event){.kind = AGENT_TICK}, err));
    TRY(take_attempt_events(self, err));
    TRY(follow_brief_jobs(self, err));
    if (slots_are_in_a_team(self->slots))
        uplink_attach(&self->links, agent_epoch(self->core), peers_post(self->peers));
    slots_deliver(self->slots);
    self->peers_due_ms = peers_advance(self->peers);
    return DROVER_OK;
}

/* ---- Starting and ending ---- */

static drover_status describe(worker *self, const worker_options *options, drover_error *err) {
    const char *isa = drover_default_isa();
    if (!isa)
        return error_input(err, "DROVER_ISA names a kernel set that this CPU cannot run");
    if (gethostname(self->host, sizeof self->host - 1) != 0)
        return error_errno(err, "cannot read the host name");
    machine_cpu_name(self->cpu);
    machine_limits limits = machine_read_limits();
    Drover__WorkerInfo *info = &self->info;
    drover__worker_info__init(info);
    info->name = options->name ? (char *)options->name : self->host;
    info->host = self->host;
    info->cpu = self->cpu;
    info->isa = (char *)isa;
    info->threads = options->threads ? options->threads : limits.threads;
    if (info->threads > DROVER_MAX_THREADS)
        info->threads = DROVER_MAX_THREADS;
    info->memory_bytes = options->memory_bytes ? options->memory_bytes : limits.memory_bytes;
    info->commands = options->allow_commands;
    info->numerics = DROVER_NUMERICS_VERSION;
    info->version = (char *)version_number;
    info->cores = (uint32_t)sysconf(_SC_NPROCESSORS_ONLN);
    info->machine_memory_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    /* The workers of `drover run` have one budget, and others each their own. */
    info->host_memory_bytes = options->blobs_dir ? info->memory_bytes : info->machine_memory_bytes;
    info->labels = options->labels;
    info->n_labels = options->label_count;
    info->gpus = options->gpus;
    info->n_gpus = options->gpu_count;
    info->slots = options->slots ? options->slots : 1;
    if (options->slots == WORKER_AUTO_SLOTS) {
        info->slots = info->threads < WORKER_MAX_SLOTS ? info->threads : WORKER_MAX_SLOTS;
        info->engine_threads =
            info->threads / ((info->threads + AUTO_ENGINE_THREADS - 1) / AUTO_ENGINE_THREADS);
    }
    machine_kernel(info->kernel = self->kernel);
    machine_governor(info->governor = self->governor);
    return DROVER_OK;
}

static drover_status open_folders(worker *self, const worker_options *options, drover_error *err) {
    if (options->blobs_dir) {
        TRY(blob_store_open(&self->store, options->blobs_dir, err));
    } else {
        TRY(cache_open(options->cache_dir, options->cache_bytes, &self->blobs, err));
        self->store = *cache_store(self->blobs);
    }
    char top[PATH_MAX], scratch[PATH_MAX];
    TRY(path_parent(top, self->store.folder, err));
    TRY(path_join(scratch, top, "scratch", err));
    return scratch_open(&self->scratch, scratch, err);
}

static drover_status open_worker(worker *self, const worker_options *options, drover_error *err) {
    uint64_t session;
    random_secret(&session, sizeof session);
    session |= 1;
    TRY(catch_signals(err));
    TRY(describe(self, options, err));
    TRY(uplink_open(&self->links, options->join_path, session, err));
    TRY(open_folders(self, options, err));
    TRY(peers_open(
        &(peers_options){options->peer_listen, &self->links.join.address, &self->store, relay, self},
        &self->peers, err));
    const key_pair *keys = peers_keys(self->peers);
    self->sharing = (blob_sharing){session, keys};

    TRY(slots_open(&(slots_options){.info = &self->info,
                                    .store = &self->store,
                                    .scratch = self->scratch.path,
                                    .blobs = self->blobs,
                                    .join = &self->links.join,
                                    .sharing = keys ? &self->sharing : NULL,
                                    .mail = peers_post(self->peers)},
                   &self->slots, err));
    self->core = agent_create(&(agent_options){.info = &self->info,
                                               .peer = peers_self(self->peers),
                                               .session = session,
                                               .idle_timeout_ms = options->idle_timeout_ms,
                                               .time_limit_ms = options->time_limit_ms},
                              clock_now_ms());
    if (!self->core)
        return error_memory(err);

    char memory[TEXT_NUMBER_BYTES], address[ADDRESS_TEXT_BYTES];
    char slots[TEXT_NUMBER_BYTES] = "";
    if (self->info.slots > 1)
        snprintf(slots, sizeof slots, ", %" PRIu32 " slots", self->info.slots);
    address_format(&self->links.join.address, address);
    log_info("worker %s: %" PRIu32 " thread%s, %s, %s kernels%s%s; dialling %s", self->info.name,
             self->info.threads, self->info.threads == 1 ? "" : "s",
             text_from_bytes(self->info.memory_bytes, memory), self->info.isa, slots,
             options->allow_commands ? ", commands allowed" : "", address);
    if (keys)
        log_info("listening for other workers on port %" PRIu32, peers_self(self->peers)->port);
    return step(self, (agent_event){.kind = AGENT_DISCONNECTED}, err);
}

drover_status worker_run(const worker_options *options, drover_error *err) {
    worker *self = calloc(1, sizeof *self);
    if (!self)
        return error_memory(err);
    drover_status status = open_worker(self, options, err);
    while (status == DROVER_OK && !self->left)
        status = take_turn(self, err);
    if (status == DROVER_OK && signals.interrupts > 0)
        status = error_set(err, DROVER_ERROR_INTERRUPTED, "%s", "");
    else if (status == DROVER_OK && !signals.terminated && !self->links.ever_connected)
        status = transport_link_explain(self->links.control, err);

    slots_close(self->slots);
    peers_close(self->peers);
    agent_destroy(self->core);
    uplink_close(&self->links);
    cache_close(self->blobs);
    scratch_close(&self->scratch);
    free(self);
    return status;
}
