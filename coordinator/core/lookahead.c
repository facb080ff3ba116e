/* The third part of a pass: leases ahead, which hide the round trip and the commit between short jobs. */
#include "coordinator/core/state.h"

/* A job that has run this long, beyond the round trip, was not short after all. */
#define PATIENCE_MS 250
#define LONGEST_ROUND_TRIP_MS 500
#define SLOT_HOLDS 64      /* attempts, and two more for each millisecond of the round trip */
#define WORKER_HOLDS 1024U /* in all its slots */

static bool could_use(const core_state *core, const core_run *run, const core_worker *worker) {
    for (const core_queue *queue = run->queues; queue; queue = queue->next)
        if (queue->queued > 0 && worker_may_take(core, worker, run, queue) &&
            team_could_form(core, run, queue))
            return true;
    return false;
}

/* Would the run get this slot again if it were free? If not, it is left to run dry. */
static bool keeps_its_turn(const core_state *core, const core_run *run, const core_worker *worker) {
    for (size_t i = 0; i < core->runs.count; i++) {
        const core_run *other = run_at(core, i);
        if (other != run && !run_comes_first(run, 1, other) && could_use(core, other, worker))
            return false;
    }
    return true;
}

static bool fits_again(const core_worker *worker, const core_slot *slot, const core_needs *needs) {
    core_usage usage = worker_usage(worker, WITH(LOAD_RESERVED));
    load_add(&usage.worker, &slot->load, -1);
    load_add(&usage.host, &slot->load, -1);
    /* The slot is not among those that a reservation waits for: it was made where one was free. */
    usage.worker.slots = 0;
    return worker_short_of(worker, needs, &usage) == SHORT_OF_NOTHING;
}

/* A round trip of under 2 ms is within the horizon already. */
static uint64_t round_trip_ms(const core_worker *worker) {
    uint32_t ms = worker->round_trip_ms;
    return ms < 2 ? 0 : ms < LONGEST_ROUND_TRIP_MS ? ms : LONGEST_ROUND_TRIP_MS;
}

static uint64_t depth_for(const core_worker *worker, const core_queue *queue) {
    if (!queue->typical_us)
        return 0;
    uint64_t depth = (HORIZON_US + 3000 * round_trip_ms(worker)) / queue->typical_us;
    uint64_t most = SLOT_HOLDS + 2 * round_trip_ms(worker);
    most = most < WORKER_HOLDS / worker->slot_count ? most : WORKER_HOLDS / worker->slot_count;
    return depth < most ? depth : most;
}

static void extend(core_state *core, const core_attempt *running, core_queue *queue) {
    core_worker *worker = running->worker;
    core_run *run = running->run;
    const core_slot *slot = attempt_slot(running);
    uint64_t depth = depth_for(worker, queue);
    if (slot->held >= depth || queue->queued == 0 || queue->needs.exclusive || queue_has_teams(queue) ||
        worker->strikes > 0 || running->leaving || !fits_again(worker, slot, &queue->needs) ||
        !worker_may_take(core, worker, run, queue) || !keeps_its_turn(core, run, worker))
        return;
    while (slot->held < depth && queue->queued > 0 && !core->out_of_memory)
        attempt_begin(core, worker, running->slot, run, queue->first, (core_role){0});
}

static bool a_free_slot_could_take(const core_state *core, const core_run *run, const core_queue *queue) {
    for (size_t i = 0; i < core->free_count; i++) {
        const core_worker *worker = core->free_workers[i];
        if (worker_may_take(core, worker, run, queue) && worker_has_room(worker, run, &queue->needs, 0))
            return true;
    }
    return false;
}

static void tend_slot(core_state *core, core_slot *slot) {
    const core_attempt *running = slot->first;
    core_queue *queue = attempt_job(running)->queue;
    int64_t impatient_ms = running->started_ms + PATIENCE_MS + 3 * (int64_t)round_trip_ms(running->worker);
    if (core->now_ms < impatient_ms) {
        extend(core, running, queue);
        if (slot->held > 1)
            core_wake_at(core, impatient_ms);
    } else if (slot->held > 1 && a_free_slot_could_take(core, running->run, queue)) {
        slot_revoke_leases_ahead(core, slot);
        core_wake_at(core, core->now_ms);
    }
}

void lookahead_extend_leases(core_state *core) {
    for (size_t i = 0; i < core->workers.count; i++) {
        core_worker *worker = worker_at(core, i);
        for (uint32_t slot = 0; slot < worker->slot_count && worker_takes_work(worker); slot++)
            if (worker->slots[slot].first && !worker->slots[slot].first->leader)
                tend_slot(core, &worker->slots[slot]);
    }
}
