/* The second part of a pass: jobs that are still queued ask stages of a lower priority to make way.
 *
 * A stage is asked only if that, with what is already leaving, makes room for a job that has none promised.
 */
#include "coordinator/core/state.h"

#define MAX_VICTIMS CORE_MAX_SLOTS

typedef struct {
    core_attempt *items[MAX_VICTIMS];
    size_t count;
} victims;

static bool may_be_displaced(const core_attempt *attempt, const core_run *by, const victims *chosen) {
    if (!attempt || attempt->leader || attempt->leaving || !attempt_job(attempt)->may_displace ||
        attempt->run->priority >= by->priority)
        return false;
    for (size_t i = 0; i < chosen->count; i++)
        if (chosen->items[i] == attempt)
            return false;
    return true;
}

/* Of the lowest priority, the latest to start. */
static core_attempt *cheapest(const core_worker *worker, const core_run *by, const victims *chosen,
                              core_attempt *best) {
    for (const core_slot *slot = worker->slots; slot < worker->slots + worker->slot_count; slot++) {
        core_attempt *attempt = slot->first;
        if (may_be_displaced(attempt, by, chosen) &&
            (!best || attempt->run->priority < best->run->priority ||
             (attempt->run->priority == best->run->priority && attempt->started_ms > best->started_ms)))
            best = attempt;
    }
    return best;
}

/* Whether the worker would have room once the chosen had left. With `may_choose` false, none are. */
static bool find_way(const core_state *core, const core_worker *worker, const core_run *run,
                     const core_needs *needs, bool may_choose, victims *chosen) {
    core_usage usage = worker_usage(worker, WITH(LOAD_LEAVING) | WITH(LOAD_PROMISED));
    chosen->count = 0;
    for (core_shortage shortage; (shortage = worker_short_of(worker, needs, &usage)) != SHORT_OF_NOTHING;) {
        if (!may_choose || chosen->count == MAX_VICTIMS)
            return false;
        core_attempt *victim = cheapest(worker, run, chosen, NULL);
        for (size_t i = 0; shortage < SHORT_OF_SLOTS && i < core->workers.count; i++)
            if (worker_at(core, i)->host == worker->host)
                victim = cheapest(worker_at(core, i), run, chosen, victim);
        if (!victim)
            return false;
        chosen->items[chosen->count++] = victim;
        load_add(&usage.host, &attempt_slot(victim)->load, -1);
        if (victim->worker == worker)
            load_add(&usage.worker, &attempt_slot(victim)->load, -1);
    }
    return true;
}

static void promise(core_worker *worker, const core_needs *needs, int sign) {
    core_load load = worker_load_of(worker, needs);
    worker_add_load(worker, LOAD_PROMISED, &load, sign);
}

static void raise_floor(core_host *host, int32_t priority) {
    if (host->loads[LOAD_LEAVING].slots == 0 || priority < host->floor)
        host->floor = priority;
}

/* One that has been chosen may have been asked already, with its team. */
static void displace(core_state *core, core_attempt *victim, const core_run *by) {
    core_attempt *captain = attempt_captain(victim);
    if (captain->leaving)
        return;
    raise_floor(captain->worker->host, by->priority);
    for (const core_attempt *member = captain->members; member; member = member->sibling)
        raise_floor(member->worker->host, by->priority);
    slot_revoke_leases_ahead(core, attempt_slot(victim));
    attempt_ask_to_leave(core, victim);
}

/* Returns for how many jobs, up to `wanted`, the worker will have room. */
static uint32_t make_way_on(core_state *core, core_worker *worker, const core_run *run,
                            const core_queue *queue, uint32_t wanted, bool may_choose) {
    victims chosen;
    uint32_t made = 0;
    for (; made < wanted && find_way(core, worker, run, &queue->needs, may_choose, &chosen); made++) {
        for (size_t i = 0; i < chosen.count; i++)
            displace(core, chosen.items[i], run);
        promise(worker, &queue->needs, 1);
    }
    return made;
}

/* Nothing is asked to leave unless that makes room for a whole team. */
static bool make_way_for_team(core_state *core, const core_run *run, const core_queue *queue) {
    const core_needs *needs = &queue->needs;
    core_team team = {0};
    victims unused;
    for (int may_choose = 0; may_choose <= 1; may_choose++) {
        for (size_t i = 0; i < core->workers.count && team.size < needs->team_size; i++) {
            core_worker *worker = worker_at(core, i);
            if (team_admits(&team, worker, needs) && worker_may_take(core, worker, run, queue) &&
                find_way(core, worker, run, needs, may_choose, &unused))
                promise(team.workers[team.size++] = worker, needs, 1);
        }
    }
    for (uint32_t i = 0; i < team.size; i++)
        promise(team.workers[i], needs, -1);
    for (uint32_t i = 0; team.size == needs->team_size && i < team.size; i++)
        make_way_on(core, team.workers[i], run, queue, 1, true);
    return team.size == needs->team_size;
}

static void make_way_for(core_state *core, const core_run *run, const core_queue *queue) {
    uint32_t wanted = queue->queued;
    if (queue_has_teams(queue)) {
        while (wanted > 0 && make_way_for_team(core, run, queue))
            wanted--;
        return;
    }
    for (int may_choose = 0; may_choose <= 1; may_choose++)
        for (size_t i = 0; i < core->workers.count && wanted > 0; i++)
            if (worker_may_take(core, worker_at(core, i), run, queue))
                wanted -= make_way_on(core, worker_at(core, i), run, queue, wanted, may_choose);
}

/* The highest of those that have not had their turn in this pass, if a lower one has jobs running. */
static core_run *next_to_displace(const core_state *core) {
    core_run *best = NULL;
    int32_t lowest = INT32_MAX;
    for (size_t i = 0; i < core->runs.count; i++) {
        core_run *run = run_at(core, i);
        if (run->share.slots > 0 && run->priority < lowest)
            lowest = run->priority;
        if (run->displacing_pass != core->pass && (!best || run->priority > best->priority))
            best = run;
    }
    return best && best->priority > lowest ? best : NULL;
}

void displacement_make_way(core_state *core) {
    for (core_run *run; (run = next_to_displace(core));) {
        run->displacing_pass = core->pass;
        for (const core_queue *queue = run->queues; queue; queue = queue->next)
            make_way_for(core, run, queue);
    }
}
