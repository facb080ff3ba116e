/* Each test is a trace: events at given times, and the effects that must follow. */
#include "worker/agent/agent.h"

#include <string.h>

#include "tests/support/test.h"

#define SESSION 77
#define HEARTBEAT_MS 1000
#define LEASE_MS 10000
#define SUCCEEDED DROVER__ATTEMPT_OUTCOME__KIND__SUCCEEDED
#define FAILED DROVER__ATTEMPT_OUTCOME__KIND__FAILED
#define RETURNED DROVER__ATTEMPT_OUTCOME__KIND__RETURNED

static agent *subject;
static agent_effects effects;
/* The last step's actions, as for a worker of one slot. */
static struct {
    const Drover__Assignment *start;
    bool suspend, abort;
} did;
static int64_t now_ms;
static uint64_t epoch = 1, answered;

static void step(agent_event event) {
    event.now_ms = now_ms;
    ASSERT_OK(agent_step(subject, &event, &effects, &test_err));
    ck_assert(effects.leave || effects.deadline_ms > now_ms);
    memset(&did, 0, sizeof did);
    for (const agent_action *action = effects.actions;
         action && action < effects.actions + effects.action_count; action++) {
        did.start = action->kind == AGENT_START ? action->assignment : did.start;
        did.suspend |= action->kind == AGENT_SUSPEND;
        did.abort |= action->kind == AGENT_ABORT;
    }
}

static void happen(agent_event_kind kind) {
    step((agent_event){.kind = kind});
}

static void wake(void) {
    now_ms = effects.deadline_ms;
    happen(AGENT_TICK);
}

static Drover__Envelope envelope(Drover__Envelope__BodyCase body) {
    Drover__Envelope message = DROVER__ENVELOPE__INIT;
    message.session = SESSION;
    message.epoch = epoch;
    message.body_case = body;
    return message;
}

static void welcome(void) {
    Drover__Welcome body = DROVER__WELCOME__INIT;
    body.heartbeat_ms = HEARTBEAT_MS;
    body.lease_ms = LEASE_MS;
    Drover__Envelope message = envelope(DROVER__ENVELOPE__BODY_WELCOME);
    message.welcome = &body;
    step((agent_event){.kind = AGENT_MESSAGE, .message = &message});
}

static drover_status refuse(Drover__Refusal__Code code) {
    Drover__Refusal body = DROVER__REFUSAL__INIT;
    body.code = code;
    body.message = "because";
    Drover__Envelope message = envelope(DROVER__ENVELOPE__BODY_REFUSAL);
    message.refusal = &body;
    return agent_step(subject, &(agent_event){.kind = AGENT_MESSAGE, .now_ms = now_ms, .message = &message},
                      &effects, &test_err);
}

static void order(Drover__Orders *orders) {
    Drover__Envelope message = envelope(DROVER__ENVELOPE__BODY_ORDERS);
    message.request = answered;
    message.orders = orders;
    step((agent_event){.kind = AGENT_MESSAGE, .message = &message});
}

static void assign_to(uint32_t slot, uint64_t attempt, Drover__Needs needs) {
    Drover__Job job = DROVER__JOB__INIT;
    needs.base.descriptor = &drover__needs__descriptor;
    job.needs = &needs;
    Drover__Assignment assignment = DROVER__ASSIGNMENT__INIT, *list = &assignment;
    assignment.attempt = attempt;
    assignment.slot = slot;
    assignment.job = &job;
    Drover__Orders orders = DROVER__ORDERS__INIT;
    orders.assignments = &list;
    orders.n_assignments = 1;
    order(&orders);
}

static void assign(uint64_t attempt) {
    assign_to(0, attempt, (Drover__Needs){0});
}

static void release(uint64_t attempt) {
    Drover__Orders orders = DROVER__ORDERS__INIT;
    orders.release = &attempt;
    orders.n_release = 1;
    order(&orders);
}

static void end(Drover__AttemptOutcome__Kind kind) {
    Drover__AttemptOutcome outcome = DROVER__ATTEMPT_OUTCOME__INIT;
    outcome.kind = kind;
    step((agent_event){.kind = AGENT_ENDED, .outcome = &outcome});
}

static void checkpoint(uint64_t at_step) {
    Drover__Checkpoint body = DROVER__CHECKPOINT__INIT;
    body.step = at_step;
    step((agent_event){.kind = AGENT_CHECKPOINT, .checkpoint = &body});
}

static void confirm(uint64_t attempt, uint64_t at_step) {
    Drover__SavedCheckpoint saved = DROVER__SAVED_CHECKPOINT__INIT, *list = &saved;
    saved.attempt = attempt;
    saved.step = at_step;
    Drover__Orders orders = DROVER__ORDERS__INIT;
    orders.saved = &list;
    orders.n_saved = 1;
    order(&orders);
}

static const Drover__Report *report(void) {
    ck_assert(effects.send && effects.send->body_case == DROVER__ENVELOPE__BODY_REPORT);
    return effects.send->report;
}

static void expect_outcome(uint64_t attempt, Drover__AttemptOutcome__Kind kind) {
    ck_assert_uint_gt(report()->n_outcomes, 0);
    ck_assert_uint_eq(report()->outcomes[0]->attempt, attempt);
    ck_assert_int_eq(report()->outcomes[0]->kind, kind);
}

static void join(agent_options options) {
    static const Drover__WorkerInfo info = DROVER__WORKER_INFO__INIT;
    options.info = options.info ? options.info : &info;
    options.session = SESSION;
    subject = agent_create(&options, now_ms);
    happen(AGENT_TICK);
    ck_assert_int_eq(effects.send->body_case, DROVER__ENVELOPE__BODY_HELLO);
    welcome();
    ck_assert_ptr_nonnull(report()->heartbeat);
}

TEST(an_outcome_is_repeated_until_it_is_released) {
    join((agent_options){0});
    assign(5);
    ck_assert_uint_eq(did.start->attempt, 5);
    end(SUCCEEDED);
    expect_outcome(5, SUCCEEDED);
    assign(5);
    ck_assert_ptr_null(did.start);
    wake();
    expect_outcome(5, SUCCEEDED);
    release(5);
    wake();
    ck_assert_uint_eq(report()->n_outcomes + report()->heartbeat->n_held, 0);
}

TEST(leases_ahead_run_in_order_share_reports_and_can_be_taken_back) {
    join((agent_options){0});
    static const uint64_t numbers[] = {1, 6, 4, 2, 5, 3};
    for (size_t i = 0; i < ARRAY_COUNT(numbers); i++)
        assign(numbers[i]);
    release(2);
    end(SUCCEEDED);
    ck_assert(did.start->attempt == 3 && !effects.send);
    end(SUCCEEDED);
    ck_assert(did.start->attempt == 4 && !effects.send);
    end(SUCCEEDED);
    ck_assert_uint_eq(report()->n_outcomes, 3);
}

TEST(a_released_attempt_is_aborted_and_its_late_result_never_sent) {
    join((agent_options){0});
    assign(1);
    release(1);
    ck_assert(did.abort);
    assign(2);
    ck_assert(!did.start && !did.abort);
    end(SUCCEEDED);
    ck_assert_uint_eq(did.start->attempt, 2);
    wake();
    ck_assert_uint_eq(report()->n_outcomes, 0);
}

TEST(a_checkpoint_is_repeated_until_that_step_is_saved) {
    join((agent_options){0});
    assign(1);
    checkpoint(10);
    checkpoint(20);
    confirm(1, 10);
    wake();
    ck_assert(report()->n_checkpoints == 1 && report()->checkpoints[0]->checkpoint->step == 20);
    confirm(1, 20);
    wake();
    ck_assert_uint_eq(report()->n_checkpoints, 0);
}

TEST(a_job_goes_on_through_silence_and_a_restart_of_the_coordinator) {
    join((agent_options){0});
    assign(1);
    int redials = 0;
    while (now_ms < 3 * LEASE_MS) {
        wake();
        ck_assert(!did.abort && !effects.leave);
        redials += effects.redial;
    }
    ck_assert_int_eq(redials, 6);
    ASSERT_OK(refuse(DROVER__REFUSAL__CODE__REJOIN));
    ck_assert_int_eq(effects.send->body_case, DROVER__ENVELOPE__BODY_HELLO);
    epoch = 2;
    welcome();
    ck_assert(effects.send->epoch == 2 && report()->heartbeat->held[0] == 1);
    epoch = 1;
    release(1);
    ck_assert(!did.abort);
}

TEST(a_stop_checkpoints_returns_everything_and_says_goodbye) {
    join((agent_options){0});
    assign(1);
    assign(2);
    happen(AGENT_STOP);
    ck_assert(did.suspend && report()->draining);
    expect_outcome(2, RETURNED);
    release(2);
    checkpoint(7);
    end(FAILED);
    expect_outcome(1, RETURNED);
    ck_assert(report()->n_checkpoints == 1 && !effects.leave);
    release(1);
    ck_assert(effects.leave && report()->goodbye);
}

TEST(a_stop_ends_in_time_even_if_neither_job_nor_coordinator_answers) {
    join((agent_options){0});
    assign(1);
    happen(AGENT_STOP);
    while (!did.abort)
        wake();
    ck_assert_int_eq(now_ms, AGENT_SUSPEND_MS);
    while (!effects.leave)
        wake();
    ck_assert_int_lt(now_ms, 30000);
}

TEST(a_second_stop_leaves_at_once) {
    join((agent_options){0});
    assign(1);
    happen(AGENT_STOP);
    happen(AGENT_STOP);
    ck_assert(effects.leave && report()->goodbye);
}

TEST(idleness_counts_from_the_last_job) {
    join((agent_options){.idle_timeout_ms = 2500});
    assign(1);
    while (now_ms < 4000)
        wake();
    end(SUCCEEDED);
    release(1);
    while (!effects.leave)
        wake();
    ck_assert_int_eq(now_ms, 6500);
}

TEST(the_time_limit_suspends_a_running_job) {
    join((agent_options){.time_limit_ms = 2500});
    assign(1);
    while (!did.suspend)
        wake();
    ck_assert_int_eq(now_ms, 2500);
}

TEST(a_refused_version_or_key_is_final) {
    join((agent_options){0});
    ASSERT_ERROR(refuse(DROVER__REFUSAL__CODE__VERSION), DROVER_ERROR_INPUT, "because");
    ASSERT_ERROR(refuse(DROVER__REFUSAL__CODE__KEY), DROVER_ERROR_INPUT, "because");
}

TEST(slots_run_at_once_but_a_gpu_waits_for_the_job_that_was_taken_off_it) {
    Drover__WorkerInfo info = DROVER__WORKER_INFO__INIT;
    info.slots = 3;
    info.gpus = (char *[]){"0"};
    info.n_gpus = 1;
    join((agent_options){.info = &info});
    assign_to(0, 1, (Drover__Needs){.gpus = 1});
    assign_to(1, 2, (Drover__Needs){0});
    ck_assert_uint_eq(did.start->attempt, 2);
    release(1);
    assign_to(2, 3, (Drover__Needs){.gpus = 1});
    ck_assert_ptr_null(did.start);
    end(RETURNED);
    ck_assert_uint_eq(did.start->attempt, 3);
}

TEST(a_drained_agent_finishes_what_runs_returns_the_rest_and_leaves) {
    join((agent_options){0});
    assign(1);
    assign(2);
    Drover__Orders orders = DROVER__ORDERS__INIT;
    orders.drain = true;
    order(&orders);
    expect_outcome(2, RETURNED);
    release(2);
    while (now_ms < 2 * AGENT_LEAVE_MS) {
        ck_assert(!did.suspend && !did.abort && !effects.leave);
        wake();
    }
    end(FAILED);
    expect_outcome(1, FAILED);
    release(1);
    ck_assert(effects.leave && report()->goodbye);
}

TEST(an_outcome_with_blobs_is_repeated_only_once_it_is_known_to_be_lost) {
    join((agent_options){0});
    assign(1);
    Drover__AttemptOutcome outcome = DROVER__ATTEMPT_OUTCOME__INIT;
    outcome.blobs = &(ProtobufCBinaryData){5, (uint8_t *)"bytes"};
    outcome.n_blobs = 1;
    step((agent_event){.kind = AGENT_ENDED, .outcome = &outcome});
    ck_assert_uint_eq(report()->n_outcomes, 1);
    wake();
    ck_assert_uint_eq(report()->n_outcomes, 0);
    answered = effects.send->request;
    release(99);
    wake();
    ck_assert_uint_eq(report()->n_outcomes, 1);
    ck_assert_uint_eq(report()->round_trip_ms, HEARTBEAT_MS);
}

TEST(large_outcomes_are_repeated_in_reports_that_each_fit_a_frame) {
    static char note[9 << 20];
    memset(note, 'x', sizeof note - 1);
    Drover__Result result = DROVER__RESULT__INIT;
    result.notes = (char *[]){note};
    result.n_notes = 1;
    Drover__AttemptOutcome outcome = DROVER__ATTEMPT_OUTCOME__INIT;
    outcome.result = &result;
    join((agent_options){0});
    for (uint64_t attempt = 1; attempt <= 2; attempt++) {
        assign(attempt);
        step((agent_event){.kind = AGENT_ENDED, .outcome = &outcome});
    }
    for (uint64_t attempt = 1; attempt <= 2; attempt++) {
        wake();
        expect_outcome(attempt, FAILED);
        ck_assert_uint_eq(report()->n_outcomes, 1);
    }
}
