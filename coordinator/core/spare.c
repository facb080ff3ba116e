/* The last part of a pass: slots that no queued job wants duplicate stragglers, or else help leaders. */
#include "coordinator/core/state.h"

/* A straggler has run for twice as long as its like usually do, and long enough to be worth a copy. */
#define STRAGGLER_FACTOR 2
#define STRAGGLER_MIN_MS 2000

static bool has_loaded(const core_worker *worker, uint64_t affinity) {
    for (const core_slot *slot = worker->slots; slot < worker->slots + worker->slot_count; slot++)
        if (!slot->first && slot->loaded == affinity)
            return true;
    return false;
}

/* A worker that could work beside `attempt`, with its model loaded if there is one; or NULL. */
static core_worker *find_spare(const core_state *core, const core_attempt *attempt, bool as_helper) {
    const core_queue *queue = attempt_job(attempt)->queue;
    core_worker *found = NULL;
    for (size_t i = 0; i < core->free_count; i++) {
        core_worker *worker = core->free_workers[i];
        /* A copy on the straggler's own machine would be as slow. */
        if (as_helper ? worker->gave_up_on == attempt->id : worker == attempt->worker)
            continue;
        if (worker_is_set_aside(core, worker) ||
            !worker_has_room(worker, attempt->run, &queue->needs, as_helper ? WITH(LOAD_HELPERS) : 0) ||
            !worker_may_take(core, worker, attempt->run, queue))
            continue;
        if (has_loaded(worker, queue->affinity))
            return worker;
        found = found ? found : worker;
    }
    return found;
}

/* What the slot is running, if others could join in. */
static core_attempt *shareable_attempt(const core_slot *slot) {
    core_attempt *attempt = slot->first;
    return attempt && !attempt->leader && !attempt->captain && !attempt->leaving && !slot->load.exclusive
               ? attempt
               : NULL;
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
    core_worker *spare = find_spare(core, attempt, false);
    if (spare)
        placement_begin(core, spare, attempt->run, attempt->job, (core_role){0});
}

static bool is_needier(const core_attempt *leader, const core_attempt *other) {
    if (other && leader->run->priority != other->run->priority)
        return leader->run->priority > other->run->priority;
    return !other || leader->helper_count < other->helper_count;
}

/* A team's helper is a team. */
static bool find_helper(const core_state *core, const core_attempt *leader, core_team *helper) {
    const core_queue *queue = attempt_job(leader)->queue;
    if (queue_has_teams(queue))
        return team_choose(core, leader->run, queue, leader, helper);
    helper->size = 1;
    return (helper->workers[0] = find_spare(core, leader, true)) != NULL;
}

/* Gives one more helper to the leader, of the highest priority, that has the fewest. */
static bool add_helper(core_state *core) {
    core_attempt *neediest = NULL;
    core_team found = {0}, its_helper = {0};
    for (size_t i = 0; i < core->workers.count; i++) {
        const core_worker *worker = worker_at(core, i);
        for (uint32_t slot = 0; slot < worker->slot_count && worker_takes_work(worker); slot++) {
            core_attempt *leader = shareable_attempt(&worker->slots[slot]);
            if (!leader || leader->helper_count >= attempt_job(leader)->max_helpers ||
                !is_needier(leader, neediest))
                continue;
            if (find_helper(core, leader, &found)) {
                neediest = leader;
                its_helper = found;
            }
        }
    }
    if (neediest)
        team_start(core, &its_helper, neediest->run, neediest->job, neediest);
    return neediest != NULL;
}

void spare_use_free_slots(core_state *core) {
    for (size_t i = 0; i < core->workers.count && core->free_count > 0; i++) {
        const core_worker *worker = worker_at(core, i);
        for (uint32_t slot = 0; slot < worker->slot_count; slot++) {
            core_attempt *attempt = shareable_attempt(&worker->slots[slot]);
            if (attempt)
                duplicate_if_straggling(core, attempt);
        }
    }
    while (core->free_count > 0 && !core->out_of_memory && add_helper(core)) {
    }
}
