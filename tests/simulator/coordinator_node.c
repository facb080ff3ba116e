/* The coordinator's shell, which crashes on either side of the commit. */
#include "tests/simulator/world.h"

#include "coordinator/store/sql.h"

/* The service's planner and aggregator take no context. */
static sim_world *current;

static drover_status plan(const Drover__Submission *submission, const Drover__WorkerInfo *const *workers,
                          size_t worker_count, job_plan *made, drover_error *err) {
    (void)workers, (void)worker_count, (void)err;
    return sim_plan(current, submission, made);
}

static drover_status aggregate(const aggregate_input *input, aggregate_output *output, drover_error *err) {
    (void)err;
    *output = (aggregate_output){0};
    sim_check_outputs(current, input);
    return DROVER_OK;
}

static void send_message(void *user, const transport_peer *peer, const void *data, size_t size) {
    sim_world *world = user;
    if (world->sends_left-- <= 0)
        return;
    arena memory = {0};
    drover_error err;
    const Drover__Envelope *sent = codec_unpack(&drover__envelope__descriptor, data, size, &memory, &err);
    if (sent)
        sim_check_message(world, sent);
    else
        sim_fail(world, "the coordinator sent %s", err.message);
    arena_free(&memory);
    sim_transmit(world, SIM_COORDINATOR, peer->bytes[0], data, size);
}

static void start_task(void *user, service_task *task) {
    sim_world *world = user;
    sim_schedule(world, sim_between(world, 1, 1500),
                 (sim_event){.kind = SIM_TASK, .node = SIM_COORDINATOR, .number = world->life, .data = task});
}

void sim_coordinator_crash(sim_world *world) {
    if (!world->service)
        return;
    service_close(world->service);
    world->service = NULL;
    world->life++;
    store_rollback(world->store);
    sim_check_durable_state(world);
    sim_schedule(world, sim_between(world, 10, sim_chance(world, 0.15) ? 2 * SIM_LEASE_MS : 1500),
                 (sim_event){.kind = SIM_START, .node = SIM_COORDINATOR});
}

static void copy_database(sim_world *world, sqlite3 *to, sqlite3 *from) {
    sqlite3_backup *copy = sqlite3_backup_init(to, "main", from, "main");
    if (!copy || sqlite3_backup_step(copy, -1) != SQLITE_DONE)
        sim_fail(world, "cannot copy the database: %s", sqlite3_errmsg(to));
    sqlite3_backup_finish(copy);
}

void sim_coordinator_back_up(sim_world *world) {
    if (!sqlite3_get_autocommit(world->store->db))
        return;
    if (!world->backup)
        sqlite3_open(STORE_IN_MEMORY, &world->backup);
    copy_database(world, world->backup, world->store->db);
}

/* The workers, and the messages on their way, know nothing of it. */
void sim_coordinator_restore(sim_world *world) {
    if (!world->backup)
        return;
    sim_coordinator_crash(world);
    sqlite3_commit_hook(world->store->db, NULL, NULL);
    copy_database(world, world->store->db, world->backup);
    world->tallies->restorations++;
    world->restorations++;
    sim_forget_promises(world);
    for (size_t i = 0; i < world->run_count; i++)
        world->runs[i].ended = false;
}

static int refuse_commit(void *user) {
    (void)user;
    return 1;
}

static void end_batch(sim_world *world) {
    bool crash = sim_is_stormy(world) && sim_chance(world, world->crash_rate);
    bool before_commit = crash && sim_chance(world, 0.5);
    drover_error err;
    sqlite3_commit_hook(world->store->db, before_commit ? refuse_commit : NULL, NULL);
    world->sends_left = crash && !before_commit ? (int64_t)sim_between(world, 0, 2) : INT64_MAX;
    int64_t due_ms;
    if (service_end(world->service, &due_ms, &err) != DROVER_OK && !before_commit) {
        sim_fail(world, "the coordinator failed: %s", err.message);
    } else if (crash) {
        world->tallies->crashes_before_commit += before_commit;
        world->tallies->crashes_after_commit += !before_commit;
        sim_coordinator_crash(world);
    } else if (due_ms < world->service_due_ms) {
        world->service_due_ms = due_ms;
        sim_schedule(world, due_ms - world->now_ms, (sim_event){.kind = SIM_TIMER, .node = SIM_COORDINATOR});
    }
    if (world->service && world->audit_due)
        sim_check_durable_state(world);
}

static service_time read_clocks(const sim_world *world) {
    return (service_time){world->now_ms, SIM_EPOCH_MS + world->now_ms};
}

static void start(sim_world *world) {
    static const blob_store no_blobs;
    service_options options = {.store = world->store,
                               .blobs = &no_blobs,
                               .state_dir = "the simulator",
                               .lease_ms = SIM_LEASE_MS,
                               .random = random_next(&world->random),
                               .user = world,
                               .send = send_message,
                               .start_task = start_task,
                               .plan = plan,
                               .aggregate = aggregate};
    drover_error err;
    world->service_due_ms = CORE_NO_DEADLINE;
    if (service_open(&options, read_clocks(world), &world->service, &err) != DROVER_OK)
        sim_fail(world, "the coordinator did not start: %s", err.message);
    else
        end_batch(world);
}

void sim_coordinator_handle(sim_world *world, const sim_event *event) {
    current = world;
    if (event->kind == SIM_START) {
        start(world);
        return;
    }
    if (!world->service || (event->kind == SIM_TASK && event->number != world->life) ||
        (event->kind == SIM_TIMER && world->now_ms != world->service_due_ms))
        return;
    service_begin(world->service, read_clocks(world));
    if (event->kind == SIM_TIMER) {
        world->service_due_ms = CORE_NO_DEADLINE;
    } else if (event->kind == SIM_TASK) {
        service_task_work(event->data);
        service_finish_task(world->service, event->data);
    } else {
        service_receive(
            world->service,
            &(transport_message){.data = event->data,
                                 .size = event->size,
                                 .peer.bytes = {(uint8_t)event->from},
                                 .role = event->from == SIM_CLIENT ? KEY_ROLE_CLIENT : KEY_ROLE_WORKER});
        /* Some batches stay open for a moment, so that several events share a commit. */
        if (sim_chance(world, 0.3)) {
            world->service_due_ms = world->now_ms + sim_between(world, 0, 5);
            sim_schedule(world, world->service_due_ms - world->now_ms,
                         (sim_event){.kind = SIM_TIMER, .node = SIM_COORDINATOR});
            return;
        }
    }
    end_batch(world);
}
