/* The last part of a pass: workers that no queued job wants duplicate stragglers, or else help leaders. */
#include "coordinator/core/state.h"

/* A straggler has run for twice as long as its like usually do, and long enough to be worth a copy. */
#define STRAGGLER_FACTOR 2
#define STRAGGLER_MIN_MS 2000

#define NO_SLOT SIZE_MAX

/* The place in free_workers of one that could work beside `attempt`, with its model loaded if there is one.
 */
static size_t find_spare(const core_state *core, const core_attempt *attempt, bool as_helper) {
    const core_queue *queue = attempt_job(attempt)->queue;
    size_t found = NO_SLOT;
    for (size_t i = 0; i < core->free_count; i++) {
        const core_worker *worker = core->free_workers[i];
        if (as_helper && (worker->first || worker->gave_up_on == attempt->id))
            continue;
        if (worker_is_set_aside(core, worker) || !placement_host_is_open(core, worker->host, queue) ||
            !placement_allows(core, worker, queue))
            continue;
        if (worker->loaded == queue->affinity && !worker->first)
            return i;
        found = found == NO_SLOT ? i : found;
    }
    return found;
}

static void employ(core_state *core, size_t slot, core_attempt *attempt, bool as_helper) {
    core_worker *worker = core->free_workers[slot];
    core->free_workers[slot] = core->free_workers[--core->free_count];
    if (worker->first)
        attempt_revoke(core, worker->first);
    attempt_begin(core, worker, attempt->run, attempt->job, as_helper ? attempt : NULL);
}

/* What the worker at this position is running, if others could join in. */
static core_attempt *shareable_attempt(const core_state *core, size_t position) {
    const core_worker *worker = core->workers.entries[position].value;
    core_attempt *attempt = worker->first;
    return attempt && !attempt->leader && !attempt_job(attempt)->queue->needs.exclusive ? attempt : NULL;
}

static void duplicate_if_straggling(core_state *core, core_attempt *attempt) {
    const core_job *job = attempt_job(attempt);
    if (!job->may_duplicate || job->attempts->sibling || !job->queue->typical_us)
        return;
    int64_t allowed_ms = (int64_t)(STRAGGLER_FACTOR * job->queue->typical_us / 1000);
    int64_t late_ms = attempt->started_ms + (allowed_ms > STRAGGLER_MIN_MS ? allowed_ms : STRAGGLER_MIN_MS);
    if (core->now_ms < late_ms) {
        core_wake_at(core, late_ms);
        return;
    }
    size_t slot = find_spare(core, attempt, false);
    if (slot != NO_SLOT)
        employ(core, slot, attempt, false);
}

/* Gives one more helper to the leader with the fewest. */
static bool add_helper(core_state *core) {
    core_attempt *neediest = NULL;
    size_t its_slot = NO_SLOT;
    for (size_t i = 0; i < core->workers.count; i++) {
        core_attempt *leader = shareable_attempt(core, i);
        if (!leader || !worker_takes_work(leader->worker) ||
            leader->helper_count >= attempt_job(leader)->max_helpers ||
            (neediest && neediest->helper_count <= leader->helper_count))
            continue;
        size_t slot = find_spare(core, leader, true);
        if (slot != NO_SLOT) {
            neediest = leader;
            its_slot = slot;
        }
    }
    if (neediest)
        employ(core, its_slot, neediest, true);
    return neediest != NULL;
}

void spare_use_free_workers(core_state *core) {
    for (size_t i = 0; i < core->workers.count && core->free_count > 0; i++) {
        core_attempt *attempt = shareable_attempt(core, i);
        if (attempt)
            duplicate_if_straggling(core, attempt);
    }
    while (core->free_count > 0 && add_helper(core)) {
    }
}
