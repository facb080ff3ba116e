/* A client that submits its runs, watches them, and in the calm retries once each that did not succeed. */
#include "tests/simulator/world.h"

#define POLL_MS 2000
/* The number of a request whose answer is of no interest. */
#define UNHEEDED SIM_MAX_RUNS

static void send_request(sim_world *world, size_t run, Drover__Envelope *envelope) {
    envelope->version = DROVER__PROTOCOL__PROTOCOL_VERSION;
    envelope->request = run;
    sim_send(world, SIM_CLIENT, envelope);
}

static void submit(sim_world *world, size_t run) {
    Drover__Submission submission = DROVER__SUBMISSION__INIT;
    submission.noop_jobs = world->runs[run].graph;
    Drover__SubmitRequest request = DROVER__SUBMIT_REQUEST__INIT;
    request.token = run + 1;
    request.owner = world->runs[run].owner;
    request.priority = world->runs[run].priority;
    request.submission = &submission;
    send_request(world, run, ENVELOPE(SUBMIT, submit, &request));
}

static void ask_status(sim_world *world, size_t run) {
    Drover__StatusRequest request = DROVER__STATUS_REQUEST__INIT;
    request.run = world->runs[run].id;
    request.token = run + 1;
    request.hold_ms = POLL_MS - 100;
    send_request(world, run, ENVELOPE(STATUS, status, &request));
}

void sim_client_cancel(sim_world *world) {
    size_t run = sim_between(world, 0, (uint32_t)world->run_count - 1);
    Drover__CancelRequest request = DROVER__CANCEL_REQUEST__INIT;
    request.run = world->runs[run].id;
    if (request.run) {
        world->tallies->cancellations++;
        send_request(world, UNHEEDED, ENVELOPE(CANCEL, cancel, &request));
    }
}

void sim_client_drain(sim_world *world, int node) {
    Drover__DrainRequest request = DROVER__DRAIN_REQUEST__INIT;
    request.worker = world->workers[node].info.name;
    send_request(world, UNHEEDED, ENVELOPE(DRAIN, drain, &request));
}

/* By then the last late message has come, and the coordinator is up. */
static bool is_settled(const sim_world *world) {
    return world->now_ms > world->calm_ms + (int64_t)2 * SIM_LONGEST_DELAY_MS && world->service;
}

static void take_status(sim_world *world, size_t index, const Drover__RunStatus *status) {
    sim_run *run = &world->runs[index];
    if (status->state == DROVER__RUN_STATUS__STATE__SUCCEEDED) {
        /* Until then it may yet be undone, by a restoration. */
        run->ended = is_settled(world) || !world->backup;
    } else if (status->state > DROVER__RUN_STATUS__STATE__SUCCEEDED && is_settled(world)) {
        run->ended = run->retried;
        if (!run->retried) {
            Drover__RetryRequest request = DROVER__RETRY_REQUEST__INIT;
            request.run = run->id;
            run->retried = true;
            send_request(world, index, ENVELOPE(RETRY, retry, &request));
        }
    }
}

static void receive(sim_world *world, const Drover__Envelope *message) {
    if (message->request == UNHEEDED)
        return;
    sim_run *run = &world->runs[message->request];
    if (message->body_case == DROVER__ENVELOPE__BODY_SUBMITTED) {
        if (run->id && run->id != message->submitted->run && !world->restorations)
            sim_fail(world, "one submission became two runs");
        run->id = message->submitted->run;
    } else if (message->body_case == DROVER__ENVELOPE__BODY_STATUS_REPLY) {
        take_status(world, message->request, message->status_reply->runs[0]);
    } else if (world->restorations) {
        /* The run is unknown, or its id is now another's. */
        world->tallies->runs_submitted_again++;
        run->id = 0;
    } else {
        sim_fail(world, "the client was refused: %s", message->refusal->message);
    }
}

void sim_client_handle(sim_world *world, const sim_event *event) {
    if (event->kind == SIM_MESSAGE) {
        arena memory = {0};
        drover_error err;
        receive(world, codec_unpack(&drover__envelope__descriptor, event->data, event->size, &memory, &err));
        arena_free(&memory);
        return;
    }
    world->done = true;
    for (size_t i = 0; i < world->run_count; i++) {
        const sim_run *run = &world->runs[i];
        world->done &= run->ended;
        if (!run->id && world->now_ms >= run->submit_ms)
            submit(world, i);
        else if (run->id && !run->ended)
            ask_status(world, i);
    }
    sim_schedule(world, POLL_MS, *event);
}
