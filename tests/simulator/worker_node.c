/* A worker's shell around the real agent, and an executor that only waits. */
#include "tests/simulator/world.h"

#include <inttypes.h>
#include <stdio.h>

static void wake_executor(sim_world *world, int node, int64_t delay_ms) {
    sim_schedule(world, delay_ms,
                 (sim_event){.kind = SIM_EXECUTOR, .node = node, .number = ++world->workers[node].wake});
}

static void begin_step(sim_world *world, int node) {
    int64_t duration_ms = sim_job_of(world, world->workers[node].running->job)->step_ms;
    bool straggles = sim_is_stormy(world) && sim_chance(world, 0.1);
    wake_executor(world, node, straggles ? duration_ms + sim_between(world, 300, 8000) : duration_ms);
}

static void begin(sim_world *world, int node, const Drover__Assignment *assignment) {
    sim_worker *worker = &world->workers[node];
    if (worker->running)
        sim_fail(world, "worker %d started two attempts at once", node);
    if (assignment->job->needs->threads > worker->info.threads)
        sim_fail(world, "worker %d got a job that needs more threads", node);
    worker->running = assignment;
    worker->ending = false;
    worker->started_ms = world->now_ms;
    worker->step = assignment->checkpoint ? (uint32_t)assignment->checkpoint->step : 0;
    world->tallies->resumptions += worker->step > 0;
    if (!assignment->leader)
        begin_step(world, node);
}

void sim_worker_kill(sim_world *world, int node) {
    sim_worker *worker = &world->workers[node];
    if (worker->agent) {
        agent_destroy(worker->agent);
        worker->agent = NULL;
        worker->running = NULL;
        worker->wake++;
        sim_schedule(world, sim_between(world, 100, SIM_LEASE_MS),
                     (sim_event){.kind = SIM_START, .node = node});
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
        sim_worker_kill(world, node);
        return;
    }
    if (effects.start)
        begin(world, node, effects.start);
    if ((effects.abort || effects.suspend) && worker->running) {
        worker->ending = true;
        wake_executor(world, node, sim_between(world, 0, 50));
    }
    if (effects.deadline_ms < worker->tick_ms) {
        worker->tick_ms = effects.deadline_ms > world->now_ms ? effects.deadline_ms : world->now_ms;
        sim_schedule(world, worker->tick_ms - world->now_ms, (sim_event){.kind = SIM_TIMER, .node = node});
    }
}

void sim_worker_stop(sim_world *world, int node) {
    if (world->workers[node].agent && world->now_ms >= world->workers[node].frozen_until_ms) {
        world->tallies->workers_stopped++;
        step(world, node, (agent_event){.kind = AGENT_STOP});
    }
}

static void end(sim_world *world, int node, Drover__AttemptOutcome__Kind kind, Drover__Result *result) {
    sim_worker *worker = &world->workers[node];
    Drover__AttemptOutcome outcome = DROVER__ATTEMPT_OUTCOME__INIT;
    outcome.kind = kind;
    outcome.result = result;
    outcome.elapsed_us = (uint64_t)(world->now_ms - worker->started_ms) * 1000;
    worker->running = NULL;
    step(world, node, (agent_event){.kind = AGENT_ENDED, .outcome = &outcome});
}

/* The value is made from what the assignment brought, so a wrong parent shows in it. */
static void succeed(sim_world *world, int node) {
    const Drover__Assignment *assignment = world->workers[node].running;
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
    end(world, node, DROVER__ATTEMPT_OUTCOME__KIND__SUCCEEDED, &result);
}

static void finish_step(sim_world *world, int node) {
    sim_worker *worker = &world->workers[node];
    const sim_job *job = sim_job_of(world, worker->running->job);
    if (worker->ending) {
        end(world, node, DROVER__ATTEMPT_OUTCOME__KIND__RETURNED, NULL);
    } else if (job->rejected) {
        end(world, node, DROVER__ATTEMPT_OUTCOME__KIND__REJECTED, NULL);
    } else if (job->crashes ||
               (sim_is_stormy(world) && (worker->broken || sim_chance(world, world->executor_crash_rate)))) {
        world->tallies->executor_crashes++;
        end(world, node, DROVER__ATTEMPT_OUTCOME__KIND__FAILED, NULL);
    } else if (++worker->step == job->steps) {
        succeed(world, node);
    } else {
        Drover__Checkpoint checkpoint = DROVER__CHECKPOINT__INIT;
        checkpoint.step = worker->step;
        begin_step(world, node);
        step(world, node, (agent_event){.kind = AGENT_CHECKPOINT, .checkpoint = &checkpoint});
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
        if (event->number == worker->wake && worker->running)
            finish_step(world, event->node);
    } else if (world->now_ms >= worker->tick_ms) {
        worker->tick_ms = INT64_MAX;
        step(world, event->node, (agent_event){.kind = AGENT_TICK});
    }
}
