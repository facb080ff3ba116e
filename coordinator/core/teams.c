/* Jobs that take several workers at once. A team begins whole or not at all, so none ever holds a slot while
 * it waits for another, and two cannot deadlock.
 *
 * A team whose turn it is keeps the free workers until it has enough. That could idle them for as long as the
 * longest job elsewhere, so after a while it lets in the other jobs of its priority, for as long again from
 * the first that comes. Then it holds out twice as long. So they have a third of the time, and the team in
 * the end outlasts every job: neither side starves. */
#include "coordinator/core/state.h"

#define FIRST_PATIENCE_MS 2000

static bool is_chosen(const core_team *team, const core_worker *worker) {
    for (uint32_t i = 0; i < team->size; i++)
        if (team->workers[i] == worker)
            return true;
    return false;
}

/* While they are being chosen, each counts against its host. */
static void count_in(core_worker *worker, const core_needs *needs, int sign) {
    core_load load = worker_load_of(worker, needs);
    worker_add_load(worker, LOAD_RESERVED, &load, sign);
}

static core_worker *best_for_place(const core_state *core, const core_run *run, const core_queue *queue,
                                   const core_attempt *leader, const core_team *team, uint32_t place,
                                   unsigned wanted) {
    core_worker *best = NULL;
    unsigned most = 0;
    for (size_t i = 0; i < core->free_count; i++) {
        core_worker *worker = core->free_workers[i];
        unsigned merit = placement_merit(worker, queue_affinity(queue, place));
        if (merit <= most || (merit & wanted) != wanted || is_chosen(team, worker) ||
            (leader && (worker->gave_up_on == leader->id || worker_is_set_aside(core, worker))) ||
            !worker_has_room(worker, run, &queue->needs, leader ? WITH(LOAD_HELPERS) : 0) ||
            !worker_may_take(core, worker, run, queue))
            continue;
        best = worker;
        most = merit;
    }
    return best;
}

/* Each place has other weights, so first the workers that hold some get their old places back. */
bool team_choose(const core_state *core, const core_run *run, const core_queue *queue,
                 const core_attempt *leader, core_team *team) {
    *team = (core_team){.size = queue->needs.team_size};
    uint32_t found = 0;
    for (int round = 0; round < 2 && core->free_count >= team->size; round++) {
        for (uint32_t place = 0; place < team->size; place++) {
            if (team->workers[place])
                continue;
            team->workers[place] =
                best_for_place(core, run, queue, leader, team, place, round == 0 ? MERIT_MODEL_LOADED : 0);
            if (team->workers[place]) {
                count_in(team->workers[place], &queue->needs, 1);
                found++;
            }
        }
    }
    for (uint32_t place = 0; place < team->size; place++)
        if (team->workers[place])
            count_in(team->workers[place], &queue->needs, -1);
    return found == team->size;
}

void team_start(core_state *core, const core_team *team, core_run *run, uint32_t job, core_attempt *leader) {
    core_attempt *captain = placement_begin(core, team->workers[0], run, job, (core_role){.leader = leader});
    for (uint32_t place = 1; captain && place < team->size; place++)
        placement_begin(core, team->workers[place], run, job, (core_role){leader, captain, place});
    if (!leader)
        run->jobs[job].queue->patience_ms = 0;
}

static void keep_workers(core_state *core, const core_run *run, core_queue *queue) {
    core_team kept = {0};
    for (core_worker *worker;
         kept.size < queue->needs.team_size && (worker = placement_reserve(core, run, queue, &kept));)
        kept.workers[kept.size++] = worker;
}

void team_wait(core_state *core, const core_run *run, core_queue *queue) {
    if (!team_could_form(core, run, queue)) {
        queue->patience_ms = 0;
        return;
    }
    if (!queue->patience_ms) {
        queue->patience_ms = FIRST_PATIENCE_MS;
        queue->holding_from_ms = core->now_ms;
        queue->yield_until_ms = 0;
    } else if (queue->yield_until_ms && core->now_ms >= queue->yield_until_ms) {
        queue->patience_ms *= 2;
        queue->holding_from_ms = core->now_ms;
        queue->yield_until_ms = 0;
    }
    if (core->now_ms < queue->holding_from_ms + queue->patience_ms) {
        core_wake_at(core, queue->holding_from_ms + queue->patience_ms);
        keep_workers(core, run, queue);
    } else {
        queue->yielding = core->teams_yield = true;
        queue->yielded_after = core->last_attempt;
    }
}

void teams_stop_yielding(core_state *core) {
    for (size_t i = 0; core->teams_yield && i < core->runs.count; i++) {
        for (core_queue *queue = run_at(core, i)->queues; queue; queue = queue->next) {
            if (!queue->yielding)
                continue;
            queue->yielding = false;
            if (core->last_attempt != queue->yielded_after && !queue->yield_until_ms)
                queue->yield_until_ms = core->now_ms + queue->patience_ms;
            keep_workers(core, run_at(core, i), queue);
        }
    }
    core->teams_yield = false;
}
