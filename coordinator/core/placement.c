/* The first part of a pass: queued jobs go to free workers, runs taking turns. */
#include "coordinator/core/state.h"

/* How many of a run's queues are compared in search of a worker that has the model. */
#define QUEUES_COMPARED 8

/* What makes one worker better than another for a job; a higher bit outweighs the lower ones. */
enum { MERIT_FITS = 1, MERIT_HAS_MODEL = 2, MERIT_MODEL_LOADED = 4, MERIT_NOT_HELPING = 8, MERIT_ALL = 15 };

typedef struct {
    core_queue *queue;
    size_t slot; /* in free_workers */
    unsigned merit;
} choice;

/* Fewer workers first; then less time used, so that runs alternate when workers are scarce. */
bool run_comes_first(const core_run *run, uint32_t workers, const core_run *other) {
    return workers != other->workers ? workers < other->workers : run->used_ms <= other->used_ms;
}

/* 0 for a worker with nothing against it. */
static unsigned suspicion(const core_state *core, const core_worker *worker, const core_queue *queue) {
    unsigned level = worker_is_set_aside(core, worker) ? 2 : 0;
    for (size_t i = 0; i < CORE_MAX_FAILURES - 1; i++)
        level |= queue->failed_on[i] == worker->session;
    return level;
}

/* A suspect worker gets a job only when no less suspect one could take it, now or once it is free. */
bool placement_allows(const core_state *core, const core_worker *worker, const core_queue *queue) {
    if (worker_lacks(worker, &queue->needs) != LACKS_NOTHING)
        return false;
    unsigned level = suspicion(core, worker, queue);
    for (size_t i = 0; level > 0 && i < core->workers.count; i++) {
        const core_worker *other = core->workers.entries[i].value;
        if (worker_takes_work(other) && suspicion(core, other, queue) < level &&
            worker_lacks(other, &queue->needs) == LACKS_NOTHING)
            return false;
    }
    return true;
}

bool placement_host_is_open(const core_state *core, const core_host *host, const core_queue *queue) {
    return !host->exclusive && host->reserved_pass != core->pass &&
           !(queue->needs.exclusive && host->busy > 0);
}

static unsigned merit(const core_worker *worker, const core_queue *queue) {
    unsigned sum = MERIT_FITS | (worker->first ? 0 : MERIT_NOT_HELPING);
    if (!queue->affinity || worker->loaded == queue->affinity)
        return sum | MERIT_HAS_MODEL | MERIT_MODEL_LOADED;
    for (size_t i = 0; i < worker->affinity_count; i++)
        sum |= worker->affinities[i] == queue->affinity ? MERIT_HAS_MODEL : 0;
    return sum;
}

static choice best_worker(const core_state *core, core_queue *queue) {
    choice best = {.queue = queue};
    for (size_t i = 0; i < core->free_count && best.merit != MERIT_ALL; i++) {
        const core_worker *worker = core->free_workers[i];
        if (placement_host_is_open(core, worker->host, queue) && merit(worker, queue) > best.merit &&
            placement_allows(core, worker, queue)) {
            best.slot = i;
            best.merit = merit(worker, queue);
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
        choice candidate = best_worker(core, queue);
        if (candidate.merit == 0) {
            queue->stuck_pass = core->pass;
            continue;
        }
        compared++;
        if (candidate.merit > best.merit)
            best = candidate;
    }
    return best;
}

static void dismiss_helpers_on(core_state *core, const core_host *host) {
    for (size_t i = 0; i < core->workers.count; i++) {
        core_worker *worker = core->workers.entries[i].value;
        if (worker->host == host && worker->first)
            attempt_revoke(core, worker->first);
    }
}

static void place(core_state *core, core_run *run, choice chosen) {
    core_worker *worker = core->free_workers[chosen.slot];
    core->free_workers[chosen.slot] = core->free_workers[--core->free_count];
    if (chosen.queue->needs.exclusive)
        dismiss_helpers_on(core, worker->host);
    else if (worker->first)
        attempt_revoke(core, worker->first);
    attempt_begin(core, worker, run, chosen.queue->first, NULL);
}

/* It is this run's turn, and all that it could use is a host to itself. Unless that host is kept from new
 * work, other runs could hold it for ever. The least busy is chosen, so successive passes agree. */
static void reserve_hosts(const core_state *core, const core_run *run) {
    for (const core_queue *queue = run->queues; queue; queue = queue->next) {
        core_host *best = NULL;
        for (size_t i = 0; queue->needs.exclusive && queue->queued > 0 && i < core->free_count; i++) {
            core_host *host = core->free_workers[i]->host;
            if (!host->exclusive && (!best || host->busy < best->busy) &&
                placement_allows(core, core->free_workers[i], queue))
                best = host;
        }
        if (best)
            best->reserved_pass = core->pass;
    }
}

static core_run *next_in_turn(const core_state *core) {
    core_run *best = NULL;
    for (size_t i = 0; i < core->runs.count; i++) {
        core_run *run = core->runs.entries[i].value;
        if (run->stuck_pass != core->pass && (!best || !run_comes_first(best, best->workers, run)))
            best = run;
    }
    return best;
}

void placement_fill_free_workers(core_state *core) {
    core->free_count = 0;
    for (size_t i = 0; i < core->workers.count; i++) {
        core_worker *worker = core->workers.entries[i].value;
        if (worker_takes_work(worker) && (!worker->first || worker->first->leader))
            core->free_workers[core->free_count++] = worker;
    }
    core_run *run;
    while (core->free_count > 0 && !core->out_of_memory && (run = next_in_turn(core))) {
        choice chosen = best_placement(core, run);
        if (chosen.merit > 0) {
            place(core, run, chosen);
        } else {
            run->stuck_pass = core->pass;
            reserve_hosts(core, run);
        }
    }
}
