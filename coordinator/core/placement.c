/* The first part of a pass: queued jobs go to free slots, runs taking turns. */
#include "coordinator/core/state.h"

/* How many of a run's queues are compared in search of a worker that has the model. */
#define QUEUES_COMPARED 8

/* What makes one slot better than another for a job; a higher bit outweighs the lower ones. */
enum { MERIT_FITS = 1, MERIT_HAS_MODEL = 2, MERIT_MODEL_LOADED = 4, MERIT_NOT_HELPING = 8, MERIT_ALL = 15 };

typedef struct {
    core_queue *queue;
    size_t position; /* in free_workers */
    unsigned merit;
} choice;

static unsigned slot_merit(const core_worker *worker, const core_slot *slot, const core_queue *queue) {
    if (slot->first && !slot->first->leader)
        return 0;
    unsigned sum = MERIT_FITS | (slot->first ? 0 : MERIT_NOT_HELPING);
    if (!queue->affinity || slot->loaded == queue->affinity)
        return sum | MERIT_HAS_MODEL | MERIT_MODEL_LOADED;
    for (size_t i = 0; i < worker->affinity_count; i++)
        sum |= worker->affinities[i] == queue->affinity ? MERIT_HAS_MODEL : 0;
    return sum;
}

static unsigned best_slot(const core_worker *worker, const core_queue *queue, uint32_t *index) {
    unsigned best = 0;
    for (uint32_t i = 0; i < worker->slot_count && best != MERIT_ALL; i++) {
        unsigned merit = slot_merit(worker, &worker->slots[i], queue);
        *index = merit > best ? i : *index;
        best = merit > best ? merit : best;
    }
    return best;
}

static choice best_worker(const core_state *core, const core_run *run, core_queue *queue) {
    choice best = {.queue = queue};
    for (size_t i = 0; i < core->free_count && best.merit != MERIT_ALL; i++) {
        const core_worker *worker = core->free_workers[i];
        uint32_t slot = 0;
        unsigned merit = best_slot(worker, queue, &slot);
        if (merit > best.merit && worker_may_take(core, worker, run, queue) &&
            worker_has_room(worker, run, &queue->needs, 0)) {
            best.position = i;
            best.merit = merit;
        }
    }
    return best;
}

static choice best_placement(const core_state *core, core_run *run) {
    choice best = {0};
    size_t compared = 0;
    for (core_queue *queue = run->queues; queue && compared < QUEUES_COMPARED; queue = queue->next) {
        if (queue->queued == 0 || queue->stuck_pass == core->pass)
            continue;
        choice candidate = best_worker(core, run, queue);
        if (candidate.merit == 0) {
            queue->stuck_pass = core->pass;
            queue->reserved = 0;
            continue;
        }
        compared++;
        if (candidate.merit > best.merit)
            best = candidate;
    }
    return best;
}

static bool is_crowded(const core_worker *worker, const core_needs *needs) {
    core_usage usage = worker_usage(worker, WITH(LOAD_HELPERS));
    return worker_short_of(worker, needs, &usage) != SHORT_OF_NOTHING;
}

static void dismiss_helpers(core_state *core, const core_worker *from, const core_worker *worker,
                            const core_needs *needs) {
    for (const core_slot *slot = from->slots; slot < from->slots + from->slot_count; slot++)
        if (slot->first && slot->first->leader && is_crowded(worker, needs))
            attempt_revoke(core, slot->first);
}

static void unload(core_state *core, core_worker *worker) {
    if (worker->idle_bytes == 0)
        return;
    core_emit(core, (core_effect){.kind = CORE_UNLOAD, .session = worker->session});
    for (core_slot *slot = worker->slots; slot < worker->slots + worker->slot_count; slot++) {
        slot->loaded = slot->first ? slot->loaded : 0;
        slot_set_idle_bytes(worker, slot, 0);
    }
}

/* An idle slot keeps its model, but only while the memory is not wanted. */
static void reclaim_memory(core_state *core, core_worker *worker) {
    core_usage usage = worker_usage(worker, WITH(LOAD_HELPERS));
    uint64_t host_bytes = worker->offer.host_memory_bytes;
    if ((uint64_t)(usage.worker.memory_bytes + worker->idle_bytes) > worker->offer.memory_bytes)
        unload(core, worker);
    if (!host_bytes || (uint64_t)(usage.host.memory_bytes + worker->host->idle_bytes) <= host_bytes)
        return;
    for (size_t i = 0; i < core->workers.count && worker->host->idle_bytes > 0; i++)
        if (worker_at(core, i)->host == worker->host)
            unload(core, worker_at(core, i));
}

void placement_start(core_state *core, size_t position, core_run *run, uint32_t job, core_attempt *leader) {
    core_worker *worker = core->free_workers[position];
    const core_queue *queue = run->jobs[job].queue;
    dismiss_helpers(core, worker, worker, &queue->needs);
    for (size_t i = 0; i < core->workers.count && is_crowded(worker, &queue->needs); i++)
        if (worker_at(core, i)->host == worker->host)
            dismiss_helpers(core, worker_at(core, i), worker, &queue->needs);
    uint32_t slot = 0;
    best_slot(worker, queue, &slot);
    attempt_begin(core, worker, slot, run, job, leader);
    reclaim_memory(core, worker);
    if (worker->loads[LOAD_JOBS].slots >= worker->slot_count)
        core->free_workers[position] = core->free_workers[--core->free_count];
}

/* A job gathers its GPUs, then its memory, then the rest. While it waits for one of the first two, others may
 * use what comes later; its slot is that of the job for which it waits. */
static core_load load_to_keep(const core_worker *worker, const core_needs *needs) {
    core_load load = worker_load_of(worker, needs);
    core_usage usage = worker_usage(worker, WITH(LOAD_RESERVED));
    switch (worker_short_of(worker, needs, &usage)) {
    case SHORT_OF_GPUS: return (core_load){.gpus = load.gpus};
    case SHORT_OF_MEMORY: return (core_load){.gpus = load.gpus, .memory_bytes = load.memory_bytes};
    default: return load;
    }
}

/* It is this run's turn, and no free slot has room for its job. Unless what the job needs is kept from new
 * work, smaller jobs could hold it for ever. The least busy worker is chosen, so successive passes agree. */
static void reserve(core_state *core, const core_run *run, core_queue *queue) {
    core_worker *best = NULL;
    int64_t least = INT64_MAX;
    for (size_t i = 0; i < core->free_count; i++) {
        core_worker *worker = core->free_workers[i];
        core_usage usage = worker_usage(worker, WITH(LOAD_LEAVING));
        int64_t busy = queue->needs.exclusive ? usage.host.slots : usage.worker.slots;
        if (busy < least && usage.host.exclusive == 0 && worker_may_take(core, worker, run, queue)) {
            best = worker;
            least = busy;
        }
    }
    if (best) {
        core_load load = load_to_keep(best, &queue->needs);
        worker_add_load(best, LOAD_RESERVED, &load, 1);
        queue->reserved = best->session;
    }
}

static core_run *next_in_turn(const core_state *core) {
    core_run *best = NULL;
    for (size_t i = 0; i < core->runs.count; i++) {
        core_run *run = run_at(core, i);
        if (run->stuck_pass != core->pass && (!best || !run_comes_first(best, 0, run)))
            best = run;
    }
    return best;
}

void placement_fill_free_slots(core_state *core) {
    core->free_count = 0;
    for (size_t i = 0; i < core->workers.count; i++) {
        core_worker *worker = worker_at(core, i);
        for (int kind = LOAD_RESERVED; kind <= LOAD_PROMISED; kind++) {
            const core_load *kept = &worker->loads[kind];
            if (kept->slots || kept->gpus || kept->memory_bytes)
                worker->loads[kind] = worker->host->loads[kind] = (core_load){0};
        }
        if (worker_takes_work(worker) && worker->loads[LOAD_JOBS].slots < worker->slot_count)
            core->free_workers[core->free_count++] = worker;
    }
    core_run *run;
    while (core->free_count > 0 && !core->out_of_memory && (run = next_in_turn(core))) {
        choice chosen = best_placement(core, run);
        if (chosen.merit > 0) {
            placement_start(core, chosen.position, run, chosen.queue->first, NULL);
            continue;
        }
        run->stuck_pass = core->pass;
        for (core_queue *queue = run->queues; queue; queue = queue->next)
            if (queue->queued > 0)
                reserve(core, run, queue);
    }
}
