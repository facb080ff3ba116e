/* Virtual time, the network, and the faults of each seed. */
#include "tests/simulator/world.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Far longer than any seed's work takes once it is left alone. */
#define HEALING_MS 1200000

void sim_fail(sim_world *world, const char *format, ...) {
    if (!world->failure[0]) {
        int length =
            snprintf(world->failure, sizeof world->failure, "at %lld ms: ", (long long)world->now_ms);
        va_list args;
        va_start(args, format);
        vsnprintf(world->failure + length, sizeof world->failure - (size_t)length, format, args);
        va_end(args);
    }
}

bool sim_chance(sim_world *world, double probability) {
    return random_unit(random_next(&world->random)) < probability;
}

uint32_t sim_between(sim_world *world, uint32_t least, uint32_t most) {
    return least + (uint32_t)random_below(&world->random, most - least + 1);
}

bool sim_is_stormy(const sim_world *world) {
    return world->now_ms < world->calm_ms;
}

static bool is_earlier(const sim_event *a, const sim_event *b) {
    return a->at_ms != b->at_ms ? a->at_ms < b->at_ms : a->order < b->order;
}

void sim_schedule(sim_world *world, int64_t delay_ms, sim_event event) {
    event.at_ms = world->now_ms + delay_ms;
    event.order = world->next_order++;
    size_t at = BUFFER_COUNT(&world->events, sim_event);
    if (!BUFFER_PUSH(&world->events, sim_event))
        abort();
    sim_event *heap = BUFFER_ITEMS(&world->events, sim_event);
    for (; at > 0 && is_earlier(&event, &heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = event;
}

static sim_event take_earliest(sim_world *world) {
    sim_event *heap = BUFFER_ITEMS(&world->events, sim_event);
    size_t count = BUFFER_COUNT(&world->events, sim_event) - 1;
    sim_event earliest = heap[0];
    size_t at = 0;
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && is_earlier(&heap[child + 1], &heap[child]);
        if (!is_earlier(&heap[child], &heap[count]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = heap[count];
    buffer_resize(&world->events, count * sizeof *heap);
    return earliest;
}

void sim_transmit(sim_world *world, int from, int to, const void *data, size_t size) {
    bool stormy = sim_is_stormy(world);
    world->tallies->messages++;
    for (size_t i = 0; i < size; i++)
        world->trace = world->trace * 31 + ((const uint8_t *)data)[i];
    if (stormy && (world->now_ms < world->cut_until_ms[from == SIM_COORDINATOR ? to : from] ||
                   sim_chance(world, world->loss))) {
        world->tallies->lost_messages++;
        return;
    }
    bool repeated = stormy && sim_chance(world, world->repetition);
    world->tallies->repeated_messages += repeated;
    for (int copy = 0; copy <= repeated; copy++) {
        bool late = stormy && sim_chance(world, world->lateness);
        sim_event event = {
            .kind = SIM_MESSAGE, .node = to, .from = from, .data = malloc(size + 1), .size = size};
        if (!event.data)
            abort();
        memcpy(event.data, data, size);
        sim_schedule(world, sim_between(world, 1, late ? SIM_LONGEST_DELAY_MS : 4), event);
    }
}

void sim_send(sim_world *world, int from, const Drover__Envelope *envelope) {
    buffer bytes = {0};
    codec_pack(&envelope->base, &bytes);
    sim_transmit(world, from, SIM_COORDINATOR, bytes.data, bytes.size);
    buffer_free(&bytes);
}

enum { PARTITION, KILL, FREEZE, STOP, CRASH, DRAIN, BACK_UP, RESTORE, CANCEL, FAULT_KINDS };

static void strike(sim_world *world, uint64_t fault) {
    int worker = (int)sim_between(world, 0, (uint32_t)world->worker_count - 1);
    int64_t until_ms = world->now_ms + sim_between(world, 500, 2 * SIM_LEASE_MS);
    switch (fault) {
    case PARTITION:
        world->tallies->partitions++;
        world->cut_until_ms[sim_chance(world, 0.2) ? SIM_CLIENT : worker] = until_ms;
        break;
    case KILL:
        world->tallies->workers_killed++;
        sim_worker_kill(world, worker);
        break;
    case FREEZE:
        world->tallies->workers_frozen++;
        world->workers[worker].frozen_until_ms = until_ms < world->calm_ms ? until_ms : world->calm_ms;
        break;
    case STOP: sim_worker_stop(world, worker); break;
    case CRASH: sim_coordinator_crash(world); break;
    case DRAIN: sim_client_drain(world, worker); break;
    case BACK_UP: sim_coordinator_back_up(world); break;
    case RESTORE: sim_coordinator_restore(world); break;
    default: sim_client_cancel(world); break;
    }
}

/* Each fault is off in some seeds, so that the others can show what they do alone. */
static double some_rate(sim_world *world, double most) {
    return sim_chance(world, 0.35) ? 0 : most * random_unit(random_next(&world->random));
}

static void plan_faults(sim_world *world) {
    world->calm_ms = sim_between(world, 5000, 40000);
    world->loss = some_rate(world, 0.3);
    world->repetition = some_rate(world, 0.2);
    world->lateness = some_rate(world, 0.15);
    world->crash_rate = some_rate(world, 0.06);
    world->executor_crash_rate = some_rate(world, 0.15);
    for (uint64_t fault = 0; fault < FAULT_KINDS; fault++) {
        for (int count = (int)some_rate(world, fault == CANCEL ? 1.6 : 4); count > 0; count--) {
            sim_schedule(world, sim_between(world, 1, (uint32_t)world->calm_ms - 1),
                         (sim_event){.kind = SIM_FAULT, .number = fault});
        }
    }
}

static void populate(sim_world *world) {
    static char *const names[SIM_MAX_WORKERS] = {"a", "b", "c", "d"};
    sim_schedule(world, 0, (sim_event){.kind = SIM_START, .node = SIM_COORDINATOR});
    sim_schedule(world, 0, (sim_event){.kind = SIM_TIMER, .node = SIM_CLIENT});
    world->worker_count = (int)sim_between(world, 1, SIM_MAX_WORKERS);
    for (int i = 0; i < world->worker_count; i++) {
        sim_worker *worker = &world->workers[i];
        drover__worker_info__init(&worker->info);
        worker->info.name = names[i];
        worker->info.host = names[sim_between(world, 0, 1)];
        /* The first can take any job. */
        worker->info.threads = sim_between(world, i == 0 ? 2 : 1, 4);
        worker->info.memory_bytes = sim_between(world, i == 0 ? 4 : 1, 6);
        worker->info.host_memory_bytes = 6;
        worker->info.gpus = (char **)names;
        worker->info.n_gpus = sim_between(world, i == 0, 2);
        worker->info.slots = sim_between(world, 1, SIM_MAX_SLOTS);
        worker->info.commands = true;
        worker->fails_commands = sim_chance(world, 0.15);
        worker->broken = sim_chance(world, 0.1);
        sim_schedule(world, sim_between(world, 0, 1000), (sim_event){.kind = SIM_START, .node = i});
    }
    world->run_count = sim_between(world, 1, SIM_MAX_RUNS);
    for (uint32_t i = 0; i < world->run_count; i++) {
        sim_make_graph(world, i);
        world->runs[i].graph = sim_chance(world, 0.3) ? 0 : i;
        world->runs[i].owner = names[sim_between(world, 0, 1)];
        world->runs[i].priority = (int32_t)sim_between(world, 0, 2) - 1;
        world->runs[i].submit_ms = i == 0 ? 0 : sim_between(world, 0, (uint32_t)world->calm_ms / 2);
    }
}

static void handle(sim_world *world, sim_event event) {
    if (event.kind == SIM_FAULT) {
        strike(world, event.number);
    } else if (event.node == SIM_COORDINATOR) {
        sim_coordinator_handle(world, &event);
    } else if (event.node == SIM_CLIENT) {
        sim_client_handle(world, &event);
    } else if (world->now_ms < world->workers[event.node].frozen_until_ms) {
        sim_schedule(world, world->workers[event.node].frozen_until_ms - world->now_ms, event);
        return;
    } else {
        sim_worker_handle(world, &event);
    }
    if (event.kind == SIM_MESSAGE)
        free(event.data);
}

static void demolish(sim_world *world) {
    for (size_t i = 0; i < BUFFER_COUNT(&world->events, sim_event); i++) {
        const sim_event *event = &BUFFER_ITEMS(&world->events, sim_event)[i];
        if (event->kind == SIM_MESSAGE)
            free(event->data);
    }
    for (int i = 0; i < world->worker_count; i++)
        if (world->workers[i].agent)
            agent_destroy(world->workers[i].agent);
    service_close(world->service);
    store_close(world->store);
    sqlite3_close(world->backup);
    buffer_free(&world->events);
    id_map_free(&world->attempts);
    arena_free(&world->memory);
}

bool sim_run_seed(uint64_t seed, sim_tallies *tallies, uint64_t *trace, char failure[512]) {
    sim_world world = {.random.key = random_at(seed, 0), .tallies = tallies};
    drover_error err;
    if (store_open(STORE_IN_MEMORY, &world.store, &err) != DROVER_OK)
        sim_fail(&world, "%s", err.message);
    plan_faults(&world);
    populate(&world);
    while (!world.done && !world.failure[0]) {
        sim_event event = take_earliest(&world);
        world.now_ms = event.at_ms;
        handle(&world, event);
        if (world.now_ms > world.calm_ms + HEALING_MS)
            sim_fail(&world, "the work was never done");
    }
    if (!world.failure[0])
        sim_check_ending(&world);
    demolish(&world);
    *trace = world.trace;
    memcpy(failure, world.failure, sizeof world.failure);
    return !failure[0];
}
