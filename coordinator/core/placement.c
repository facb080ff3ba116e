/* The first part of a pass: queued jobs go to free slots, runs taking turns. */
#include "coordinator/core/state.h"

/* How many of a run's queues are compared in search of a worker that has the model. */
#define QUEUES_COMPARED 8

typedef struct {
    core_queue *queue;
    core_worker *worker; /* NULL for a team */
    unsigned merit;
} choice;

static unsigned slot_merit(const core_worker *worker, const core_slot *slot, uint64_t affinity) {
    if (slot->first && !slot->first->leader)
        return 0;
    unsigned sum = MERIT_FITS | (slot->first ? 0 : MERIT_NOT_HELPING);
    if (!affinity || slot->loaded == affinity)
        return sum | MERIT_HAS_MODEL | MERIT_MODEL_LOADED;
    for (size_t i = 0; i < worker->affinity_count; i++)
        sum |= worker->affinities[i] == affinity ? MERIT_HAS_MODEL : 0;
    return sum;
}

static unsigned best_slot(const core_worker *worker, uint64_t affinity, uint32_t *index) {
    unsigned best = 0;
    for (uint32_t i = 0; i < worker->slot_count && best != MERIT_ALL; i++) {
        unsigned merit = slot_merit(worker, &worker->slots[i], affinity);
        *index = merit > best ? i : *index;
        best = merit > best ? merit : best;
    }
    return best;
}

unsigned placement_merit(const core_worker *worker, uint64_t affinity) {
    return best_slot(worker, affinity, &(uint32_t){0});
}

static choice best_worker(const core_state *core, const core_run *run, core_queue *queue) {
    choice best = {.queue = queue};
    /* A team's chance is the rarer, so it goes before the run's other jobs. */
    if (queue_has_teams(queue))
        return (choice){queue, NULL,
                        team_choose(core, run, queue, NULL, &(core_team){.size = 0}) ? MERIT_ALL + 1 : 0};
    for (size_t i = 0; i < core->free_count && best.merit != MERIT_ALL; i++) {
        core_worker *worker = core->free_workers[i];
        unsigned merit = placement_merit(worker, queue->affinity);
        if (merit > best.merit && worker_may_take(core, worker, run, queue) &&
            worker_has_room(worker, run, &queue->needs, 0)) {
            best.worker = worker;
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

static void clear_helpers_away(core_state *core, const core_worker *worker, const core_needs *needs) {
    dismiss_helpers(core, worker, worker, needs);
    for (size_t i = 0; i < core->workers.count && is_crowded(worker, needs); i++)
        if (worker_at(core, i)->host == worker->host)
            dismiss_helpers(core, worker_at(core, i), worker, needs);
}

core_attempt *placement_begin(core_state *core, core_worker *worker, core_run *run, uint32_t job,
                              core_role role) {
    const core_queue *queue = run->jobs[job].queue;
    if (!role.leader)
        clear_helpers_away(core, worker, &queue->needs);
    uint32_t slot = 0;
    best_slot(worker, queue_affinity(queue, role.place), &slot);
    core_attempt *attempt = attempt_begin(core, worker, slot, run, job, role);
    reclaim_memory(core, worker);
    for (size_t i = 0; worker->loads[LOAD_JOBS].slots >= worker->slot_count && i < core->free_count; i++) {
        if (core->free_workers[i] == worker) {
            core->free_workers[i] = core->free_workers[--core->free_count];
            break;
        }
    }
    return attempt;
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
core_worker *placement_reserve(core_state *core, const core_run *run, core_queue *queue,
                               const core_team *kept) {
    core_worker *best = NULL;
    int64_t least = INT64_MAX;
    for (size_t i = 0; i < core->free_count; i++) {
        core_worker *worker = core->free_workers[i];
        core_usage usage = worker_usage(worker, WITH(LOAD_LEAVING));
        int64_t busy = queue->needs.exclusive ? usage.host.slots : usage.worker.slots;
        if (busy < least && usage.host.exclusive == 0 && worker_may_take(core, worker, run, queue) &&
            team_admits(kept, worker, &queue->needs)) {
            best = worker;
            least = busy;
        }
    }
    if (best) {
        core_load load = load_to_keep(best, &queue->needs);
        worker_add_load(best, LOAD_RESERVED, &load, 1);
        queue->reserved = best->session;
    }
    return best;
}

static void start(core_state *core, core_run *run, choice chosen) {
    core_team team;
    if (chosen.worker)
        placement_begin(core, chosen.worker, run, chosen.queue->first, (core_role){0});
    else if (team_choose(core, run, chosen.queue, NULL, &team))
        team_start(core, &team, run, chosen.queue->first, NULL);
}

static void wait_for_room(core_state *core, core_run *run) {
    static const core_team nobody;
    run->stuck_pass = core->pass;
    for (core_queue *queue = run->queues; queue; queue = queue->next)
        if (queue->queued > 0 && queue_has_teams(queue))
            team_wait(core, run, queue);
        else if (queue->queued > 0)
            placement_reserve(core, run, queue, &nobody);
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
    for (int32_t priority = 0; core->free_count > 0 && !core->out_of_memory && (run = next_in_turn(core));
         priority = run->priority) {
        if (run->priority != priority)
            teams_stop_yielding(core);
        choice chosen = best_placement(core, run);
        if (chosen.merit > 0)
            start(core, run, chosen);
        else
            wait_for_room(core, run);
    }
    teams_stop_yielding(core);
}
