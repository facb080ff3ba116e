/* The second part of a pass: leases ahead, which hide the round trip and the commit between short jobs. */
#include "coordinator/core/state.h"

/* A job that has run this long was not short after all. */
#define PATIENCE_MS 250

static bool could_use(const core_state *core, const core_run *run, const core_worker *worker) {
    for (const core_queue *queue = run->queues; queue; queue = queue->next)
        if (queue->queued > 0 && placement_allows(core, worker, queue))
            return true;
    return false;
}

/* Would the run get this worker again if it were free? If not, it is left to run dry. */
static bool keeps_its_turn(const core_state *core, const core_run *run, const core_worker *worker) {
    for (size_t i = 0; i < core->runs.count; i++) {
        const core_run *other = core->runs.entries[i].value;
        if (other != run && !run_comes_first(run, run->workers - 1, other) && could_use(core, other, worker))
            return false;
    }
    return true;
}

static void extend(core_state *core, core_worker *worker, core_queue *queue) {
    core_run *run = worker->first->run;
    uint64_t depth = queue->typical_us ? HORIZON_US / queue->typical_us : 0;
    depth = depth < CORE_MAX_HELD ? depth : CORE_MAX_HELD;
    if (worker->held >= depth || queue->queued == 0 || queue->needs.exclusive || worker->strikes > 0 ||
        !placement_host_is_open(core, worker->host, queue) || !placement_allows(core, worker, queue) ||
        !keeps_its_turn(core, run, worker))
        return;
    while (worker->held < depth && queue->queued > 0 && !core->out_of_memory)
        attempt_begin(core, worker, run, queue->first, NULL);
}

static bool a_free_worker_could_take(const core_state *core, const core_queue *queue) {
    for (size_t i = 0; i < core->free_count; i++) {
        const core_worker *worker = core->free_workers[i];
        if (placement_host_is_open(core, worker->host, queue) && placement_allows(core, worker, queue))
            return true;
    }
    return false;
}

void lookahead_extend_leases(core_state *core) {
    for (size_t i = 0; i < core->workers.count; i++) {
        core_worker *worker = core->workers.entries[i].value;
        if (!worker_takes_work(worker) || !worker->first || worker->first->leader)
            continue;
        core_queue *queue = attempt_job(worker->first)->queue;
        int64_t impatient_ms = worker->first->started_ms + PATIENCE_MS;
        if (core->now_ms < impatient_ms) {
            extend(core, worker, queue);
            if (worker->held > 1)
                core_wake_at(core, impatient_ms);
        } else if (worker->held > 1 && a_free_worker_could_take(core, queue)) {
            while (worker->held > 1)
                attempt_revoke(core, worker->last);
            core_wake_at(core, core->now_ms);
        }
    }
}
