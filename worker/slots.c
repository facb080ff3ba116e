#include "worker/slots.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/log.h"
#include "common/text.h"
#include "worker/numa.h"

/* A slot's channel, courier, link and pins. */
#define DESCRIPTORS_A_SLOT 16

/* An executor is made for one share, and is replaced for another. */
typedef struct {
    uint32_t threads;
    uint64_t memory_bytes;
    uint64_t gpus; /* a bit for each of the worker's */
    numa_nodes nodes;
} share;

typedef struct {
    slot_set *set;
    cache *blobs;
    courier *carrier;
    attempt_runner *runner;
    share granted;
    Drover__WorkerInfo info;
    Drover__ExecutorSetup setup;
    buffer gpu_names;
    char job_folder[PATH_MAX];
    const char *job_name; /* of the running attempt, if it is worth logging */
} slot;

struct slot_set {
    slots_options options;
    numa_map *numa;
    uint64_t busy_gpus;
    slot *by_number[AGENT_MAX_SLOTS];
    slot *opened[AGENT_MAX_SLOTS];
    uint32_t numbers[AGENT_MAX_SLOTS]; /* of those */
    size_t count;
    size_t turn; /* the one that is being asked for events */
};

/* Only as far as is needed: commands inherit the limit, and some rely on its being low. */
static void allow_descriptors(uint32_t slots) {
    struct rlimit limit;
    rlim_t wanted = (rlim_t)(slots + 8) * DESCRIPTORS_A_SLOT;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted)
        return;
    limit.rlim_cur = wanted < limit.rlim_max ? wanted : limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

static void bind_executor(void *context, pid_t executor) {
    const slot *s = context;
    numa_bind(s->set->numa, executor, s->granted.nodes);
}

/* After a failure the set can only be closed. */
static drover_status open_slot(slot_set *self, uint32_t number, drover_error *err) {
    const slots_options *options = &self->options;
    slot *s = self->by_number[number] = calloc(1, sizeof *s);
    if (!s)
        return error_memory(err);
    self->numbers[self->count] = number;
    self->opened[self->count++] = s;
    s->set = self;
    s->info = *options->info;
    drover__executor_setup__init(&s->setup);
    s->setup.worker = &s->info;
    s->setup.worker_pid = (uint32_t)getpid();
    s->setup.store = (char *)options->store->folder;
    s->setup.job_folder = s->job_folder;
    TRY(path_format(s->job_folder, err, "%s/job-%" PRIu32, options->scratch, number));
    if (options->blobs) {
        s->setup.join_path = (char *)options->join->path;
        TRY(cache_share(options->blobs, &s->blobs, err));
        TRY(courier_open(options->join, options->sharing, s->blobs, &s->carrier, err));
    }
    s->runner = attempt_runner_create(&(attempt_options){.setup = &s->setup,
                                                         .blobs = s->blobs,
                                                         .carrier = s->carrier,
                                                         .mail = options->mail,
                                                         .spawned = bind_executor,
                                                         .context = s});
    return s->runner ? DROVER_OK : error_memory(err);
}

drover_status slots_open(const slots_options *options, slot_set **opened, drover_error *err) {
    slot_set *self = *opened = calloc(1, sizeof *self);
    if (!self)
        return error_memory(err);
    self->options = *options;
    if (options->info->slots > 1) {
        allow_descriptors(options->info->slots);
        self->numa = numa_open();
    }
    /* Now, since it tells the agent which models the cache has. */
    return open_slot(self, 0, err);
}

void slots_close(slot_set *self) {
    if (!self)
        return;
    for (size_t i = 0; i < self->count; i++) {
        slot *s = self->opened[i];
        courier_close(s->carrier);
        attempt_runner_destroy(s->runner);
        cache_close(s->blobs);
        buffer_free(&s->gpu_names);
        free(s);
    }
    numa_close(self->numa);
    free(self);
}

/* Those that the slot had before come first. The agent has seen to it that enough are free. */
static uint64_t take_gpus(slot_set *self, uint32_t count, uint64_t preferred) {
    uint64_t taken = 0;
    for (int any = 0; any <= 1; any++) {
        for (size_t i = 0; i < self->options.info->n_gpus && count > 0; i++) {
            uint64_t gpu = (uint64_t)1 << i;
            if (!(self->busy_gpus & gpu) && (any || preferred & gpu)) {
                taken |= gpu;
                self->busy_gpus |= gpu;
                count--;
            }
        }
    }
    return taken;
}

static drover_status grant(slot_set *self, slot *s, const Drover__Assignment *assignment, drover_error *err) {
    const Drover__WorkerInfo *whole = self->options.info;
    const Drover__Needs *needs = assignment->job->needs;
    share next = {.threads = assignment->threads, .memory_bytes = whole->memory_bytes / whole->slots};
    if (next.threads == 0 || next.threads > whole->threads)
        next.threads = whole->threads;
    if (needs && (needs->exclusive || needs->memory_bytes > next.memory_bytes))
        next.memory_bytes = needs->exclusive ? whole->memory_bytes : needs->memory_bytes;
    next.gpus = take_gpus(self, needs ? needs->gpus : 0, s->granted.gpus);
    next.nodes = numa_take(self->numa, next.threads, s->granted.nodes);
    const share *last = &s->granted;
    if (next.threads == last->threads && next.memory_bytes == last->memory_bytes && next.gpus == last->gpus &&
        next.nodes == last->nodes)
        return DROVER_OK;
    attempt_end_executor(s->runner);
    s->granted = next;
    s->info.threads = next.threads;
    s->info.memory_bytes = next.memory_bytes;
    buffer_free(&s->gpu_names);
    for (size_t i = 0; i < whole->n_gpus; i++)
        if (next.gpus >> i & 1)
            buffer_printf(&s->gpu_names, "%s%s", s->gpu_names.size ? "," : "", whole->gpus[i]);
    s->setup.gpus = (char *)buffer_text(&s->gpu_names);
    return buffer_status(&s->gpu_names, err);
}

static drover_status start(slot_set *self, const agent_action *action, drover_error *err) {
    const Drover__Assignment *assignment = action->assignment;
    if (!self->by_number[action->slot])
        TRY(open_slot(self, action->slot, err));
    slot *s = self->by_number[action->slot];
    TRY(grant(self, s, assignment, err));
    s->job_name = assignment->job->kind_case == DROVER__JOB__KIND_NOOP ? NULL : assignment->job->name;
    if (s->job_name)
        log_info("%s: %s (run %" PRIu64 ")", s->job_name, assignment->leader ? "helping" : "started",
                 assignment->run);
    attempt_start(s->runner, assignment);
    return DROVER_OK;
}

drover_status slots_act(slot_set *self, const agent_action *action, drover_error *err) {
    const slot *s = self->by_number[action->slot];
    switch (action->kind) {
    case AGENT_START: return start(self, action, err);
    case AGENT_TEAM: attempt_set_team(s->runner, action->team); break;
    case AGENT_SUSPEND: attempt_suspend(s->runner); break;
    case AGENT_ABORT: attempt_abort(s->runner); break;
    }
    return DROVER_OK;
}

void slots_unload(slot_set *self) {
    for (size_t i = 0; i < self->count; i++)
        if (!attempt_current(self->opened[i]->runner))
            attempt_end_executor(self->opened[i]->runner);
}

void slots_deliver(slot_set *self) {
    for (size_t i = 0; i < self->count; i++)
        attempt_deliver(self->opened[i]->runner);
}

bool slots_are_busy(const slot_set *self) {
    for (size_t i = 0; i < self->count; i++)
        if (attempt_current(self->opened[i]->runner))
            return true;
    return false;
}

bool slots_are_in_a_team(const slot_set *self) {
    for (size_t i = 0; i < self->count; i++) {
        const Drover__Assignment *current = attempt_current(self->opened[i]->runner);
        if (current && (current->leader != 0 || current->job->max_helpers > 0 || current->captain != 0 ||
                        current->n_members > 0))
            return true;
    }
    return false;
}

size_t slots_watch(const slot_set *self, struct pollfd fds[SLOTS_MAX_FDS], int64_t *deadline_ms) {
    for (size_t i = 0; i < self->count; i++) {
        int64_t due_ms = attempt_watch(self->opened[i]->runner, fds + i * ATTEMPT_FDS);
        *deadline_ms = due_ms < *deadline_ms ? due_ms : *deadline_ms;
    }
    return self->count * ATTEMPT_FDS;
}

void slots_wake(slot_set *self, const struct pollfd *fds, bool child_signal) {
    for (size_t i = 0; i < self->count; i++)
        attempt_wake(self->opened[i]->runner, fds + i * ATTEMPT_FDS, child_signal);
}

static void log_event(const slot *s, const agent_event *event) {
    if (event->kind == AGENT_LOG && s->job_name)
        log_info("%s: %s", s->job_name, event->text);
    if (event->kind != AGENT_ENDED || !s->job_name)
        return;
    char time[TEXT_NUMBER_BYTES];
    text_from_duration((double)event->outcome->elapsed_us / 1e6, time);
    if (event->outcome->kind == DROVER__ATTEMPT_OUTCOME__KIND__SUCCEEDED)
        log_info("%s: done in %s", s->job_name, time);
    else if (event->outcome->kind == DROVER__ATTEMPT_OUTCOME__KIND__RETURNED)
        log_info("%s: stopped after %s", s->job_name, time);
    else
        log_info("%s: failed: %s", s->job_name, event->outcome->error);
}

/* One slot's event may start another's job, so it ends only when all in a row have had nothing to say. */
bool slots_next_event(slot_set *self, agent_event *event) {
    for (size_t silent = 0; silent < self->count; silent++, self->turn = (self->turn + 1) % self->count) {
        slot *s = self->opened[self->turn];
        if (!attempt_next_event(s->runner, event))
            continue;
        event->slot = self->numbers[self->turn];
        log_event(s, event);
        if (event->kind == AGENT_ENDED) {
            self->busy_gpus &= ~s->granted.gpus;
            numa_give_back(self->numa, s->granted.threads, s->granted.nodes);
        }
        return true;
    }
    return false;
}
