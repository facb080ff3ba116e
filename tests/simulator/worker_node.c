/* A worker's shell around the real agent, and executors that only wait. */
#include "tests/simulator/world.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* As the real shell does, it kills an executor that has been frozen for this long. */
#define FROZEN_MS 60000

static void wake_executor(sim_world *world, int node, sim_slot *slot, int64_t delay_ms) {
    slot->wake = ++world->workers[node].wakes;
    sim_schedule(world, delay_ms, (sim_event){.kind = SIM_EXECUTOR, .node = node, .number = slot->wake});
}

static void begin_step(sim_world *world, int node, sim_slot *slot) {
    int64_t duration_ms = sim_job_of(world, slot->running->job)->step_ms;
    bool straggles = sim_is_stormy(world) && sim_chance(world, 0.1);
    slot->frozen = straggles && sim_chance(world, 0.03);
    world->tallies->executors_frozen += slot->frozen;
    if (slot->frozen)
        duration_ms = FROZEN_MS;
    wake_executor(world, node, slot, straggles ? duration_ms + sim_between(world, 300, 8000) : duration_ms);
}

/* Jobs that were taken back and are still ending count too. */
static void check_running(sim_world *world, int node) {
    const sim_worker *worker = &world->workers[node];
    uint32_t jobs = 0, gpus = 0, memory_bytes = 0, exclusive = 0;
    for (const sim_slot *slot = worker->slots; slot < worker->slots + SIM_MAX_SLOTS; slot++) {
        const sim_job *job = slot->running ? sim_job_of(world, slot->running->job) : NULL;
        if (job) {
            jobs++;
            gpus += job->gpus;
            memory_bytes += job->memory_bytes;
            exclusive += job->exclusive;
        }
    }
    if (gpus > worker->info.n_gpus || memory_bytes > worker->info.memory_bytes || (exclusive && jobs > 1))
        sim_fail(world, "worker %d runs more than it has room for", node);
    world->tallies->shared_workers += jobs > 1;
}

static void begin(sim_world *world, int node, sim_slot *slot, const Drover__Assignment *assignment) {
    if (slot->running)
        sim_fail(world, "worker %d started two attempts in one slot", node);
    if (assignment->job->needs->threads > assignment->threads ||
        assignment->threads > world->workers[node].info.threads)
        sim_fail(world, "worker %d got a job with the wrong threads", node);
    *slot = (sim_slot){.running = assignment,
                       .started_ms = world->now_ms,
                       .step = assignment->checkpoint ? (uint32_t)assignment->checkpoint->step : 0};
    check_running(world, node);
    world->tallies->resumptions += slot->step > 0;
    world->tallies->gpu_jobs += assignment->job->needs->gpus;
    /* It cannot read its checkpoint, and trains from the start. */
    if (slot->step > 0 && sim_is_stormy(world) && sim_chance(world, 0.05)) {
        world->tallies->checkpoints_lost++;
        world->unreadable[assignment->job->noop->index] = true;
        slot->step = 0;
    }
    if (assignment->captain && sim_is_stormy(world) &&
        (world->workers[node].broken || sim_chance(world, 0.1)))
        wake_executor(world, node, slot, sim_between(world, 0, 3000)); /* to crash */
    else if (!assignment->leader && !assignment->captain)
        begin_step(world, node, slot);
}

void sim_worker_kill(sim_world *world, int node) {
    sim_worker *worker = &world->workers[node];
    if (worker->agent) {
        agent_destroy(worker->agent);
        worker->agent = NULL;
        worker->stopped = false;
        memset(worker->slots, 0, sizeof worker->slots);
        sim_schedule(world, sim_between(world, 100, SIM_LEASE_MS),
                     (sim_event){.kind = SIM_START, .node = node});
    }
}

static void act(sim_world *world, int node, const agent_action *action) {
    sim_worker *worker = &world->workers[node];
    sim_slot *slot = &worker->slots[action->slot];
    if (action->kind == AGENT_START) {
        begin(world, node, slot, action->assignment);
    } else if (action->kind == AGENT_SUSPEND && slot->running->captain) {
        /* A member serves until it is released. */
        if (!worker->stopped)
            sim_fail(world, "a member was displaced apart from its captain");
    } else if (action->kind == AGENT_ABORT || (action->kind == AGENT_SUSPEND && !slot->frozen)) {
        slot->aborted = action->kind == AGENT_ABORT;
        slot->suspended = true;
        world->tallies->displacements += !slot->aborted && !worker->stopped;
        world->tallies->teams_displaced += !slot->aborted && !worker->stopped && slot->running->n_members;
        if (!slot->aborted && !worker->stopped && sim_job_of(world, slot->running->job)->max_helpers == 0)
            sim_fail(world, "a job that cannot checkpoint was displaced");
        wake_executor(world, node, slot, sim_between(world, 0, sim_chance(world, 0.2) ? 3000 : 50));
    }
}

static void step(sim_world *world, int node, agent_event event) {
    sim_worker *worker = &world->workers[node];
    agent_effects effects;
    drover_error err;
    event.now_ms = world->now_ms;
    if (agent_step(worker->agent, &event, &effects, &err) != DROVER_OK) {
        sim_fail(world, "worker %d failed: %s", node, err.message);
        return;
    }
    if (effects.send)
        sim_send(world, node, effects.send);
    if (effects.leave) {
        for (size_t i = 0; i < SIM_MAX_SLOTS; i++)
            if (!worker->stopped && worker->slots[i].running)
                sim_fail(world, "worker %d was drained, and left a job unfinished", node);
        world->tallies->drains += !worker->stopped;
        sim_worker_kill(world, node);
        return;
    }
    for (size_t i = 0; i < effects.action_count; i++)
        act(world, node, &effects.actions[i]);
    if (effects.deadline_ms < worker->tick_ms) {
        worker->tick_ms = effects.deadline_ms > world->now_ms ? effects.deadline_ms : world->now_ms;
        sim_schedule(world, worker->tick_ms - world->now_ms, (sim_event){.kind = SIM_TIMER, .node = node});
    }
}

void sim_worker_stop(sim_world *world, int node) {
    if (world->workers[node].agent && world->now_ms >= world->workers[node].frozen_until_ms) {
        world->tallies->workers_stopped++;
        world->workers[node].stopped = true;
        step(world, node, (agent_event){.kind = AGENT_STOP});
    }
}

static void end(sim_world *world, int node, uint32_t index, Drover__AttemptOutcome__Kind kind,
                Drover__Result *result) {
    sim_slot *slot = &world->workers[node].slots[index];
    Drover__AttemptOutcome outcome = DROVER__ATTEMPT_OUTCOME__INIT;
    outcome.kind = kind;
    outcome.result = result;
    outcome.elapsed_us = (uint64_t)(world->now_ms - slot->started_ms) * 1000;
    slot->running = NULL;
    step(world, node, (agent_event){.kind = AGENT_ENDED, .slot = index, .outcome = &outcome});
}

/* The value is made from what the assignment brought, so a wrong parent shows in it. */
static void succeed(sim_world *world, int node, uint32_t index) {
    const Drover__Assignment *assignment = world->workers[node].slots[index].running;
    uint64_t value = assignment->job->noop->index + 1;
    for (size_t i = 0; i < assignment->n_parents; i++)
        value = sim_combine(value, sim_note(assignment->parents[i], 0));
    char notes[2][24];
    snprintf(notes[0], sizeof notes[0], "%" PRIu64, value);
    snprintf(notes[1], sizeof notes[1], "%" PRIu64, assignment->attempt);
    Drover__Result result = DROVER__RESULT__INIT;
    result.notes = (char *[]){notes[0], notes[1]};
    result.n_notes = 2;
    sim_promise *promise = id_map_get(&world->attempts, assignment->attempt);
    promise->delivered_result = true;
    world->tallies->teams_succeeded += assignment->n_members > 0;
    world->tallies->outcomes_across_restoration += promise->restorations < world->restorations;
    end(world, node, index, DROVER__ATTEMPT_OUTCOME__KIND__SUCCEEDED, &result);
}

static void save(sim_world *world, int node, uint32_t index) {
    Drover__Checkpoint checkpoint = DROVER__CHECKPOINT__INIT;
    checkpoint.step = world->workers[node].slots[index].step;
    step(world, node, (agent_event){.kind = AGENT_CHECKPOINT, .slot = index, .checkpoint = &checkpoint});
}

static bool is_running(const sim_world *world, uint64_t attempt) {
    for (const sim_worker *worker = world->workers; worker < world->workers + world->worker_count; worker++)
        for (const sim_slot *slot = worker->slots; slot < worker->slots + SIM_MAX_SLOTS; slot++)
            if (slot->running && slot->running->attempt == attempt && !slot->aborted)
                return true;
    return false;
}

/* A captain waits for its members for as long as it takes, so a team that is never whole never ends. */
static bool has_its_members(const sim_world *world, const Drover__Assignment *assignment) {
    for (size_t i = 0; i < assignment->n_members; i++)
        if (!is_running(world, assignment->members[i]))
            return false;
    return true;
}

static void finish_step(sim_world *world, int node, uint32_t index) {
    sim_worker *worker = &world->workers[node];
    sim_slot *slot = &worker->slots[index];
    const sim_job *job = sim_job_of(world, slot->running->job);
    bool stormy = sim_is_stormy(world);
    if (slot->suspended) {
        end(world, node, index, DROVER__ATTEMPT_OUTCOME__KIND__RETURNED, NULL);
    } else if (slot->running->captain) {
        world->tallies->members_failed += stormy;
        if (stormy)
            end(world, node, index, DROVER__ATTEMPT_OUTCOME__KIND__FAILED, NULL);
    } else if (!has_its_members(world, slot->running)) {
        wake_executor(world, node, slot, 500);
    } else if (job->rejected || (job->command && worker->fails_commands && stormy)) {
        end(world, node, index, DROVER__ATTEMPT_OUTCOME__KIND__REJECTED, NULL);
    } else if (job->crashes || slot->frozen ||
               (stormy && (worker->broken || sim_chance(world, world->executor_crash_rate)))) {
        world->tallies->executor_crashes++;
        end(world, node, index, DROVER__ATTEMPT_OUTCOME__KIND__FAILED, NULL);
    } else if (++slot->step == job->steps) {
        succeed(world, node, index);
    } else {
        begin_step(world, node, slot);
        save(world, node, index);
    }
}

static void receive(sim_world *world, const sim_event *event) {
    arena memory = {0};
    drover_error err;
    const Drover__Envelope *message =
        codec_unpack(&drover__envelope__descriptor, event->data, event->size, &memory, &err);
    /* A new process has a new connection, and never sees what was sent to the old one. */
    if (message && message->session == world->workers[event->node].session)
        step(world, event->node, (agent_event){.kind = AGENT_MESSAGE, .message = message});
    arena_free(&memory);
}

void sim_worker_handle(sim_world *world, const sim_event *event) {
    sim_worker *worker = &world->workers[event->node];
    if (event->kind == SIM_START) {
        worker->session = random_next(&world->random) | 1;
        worker->agent =
            agent_create(&(agent_options){.info = &worker->info, .session = worker->session}, world->now_ms);
        worker->tick_ms = world->now_ms;
    }
    if (!worker->agent)
        return;
    if (event->kind == SIM_MESSAGE) {
        receive(world, event);
    } else if (event->kind == SIM_EXECUTOR) {
        for (uint32_t i = 0; i < SIM_MAX_SLOTS; i++)
            if (event->number == worker->slots[i].wake && worker->slots[i].running)
                finish_step(world, event->node, i);
    } else if (world->now_ms >= worker->tick_ms) {
        worker->tick_ms = INT64_MAX;
        step(world, event->node, (agent_event){.kind = AGENT_TICK});
    }
}
