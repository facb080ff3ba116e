/* The autoscaler's decisions, on a made-up queue and clock. */
#include "cli/commands/autoscale/demand.h"
#include "tests/support/test.h"

static worker_fleet fleet;
static fleet_sighting jobs[16];
static fleet_look look;
static uint64_t last_id;

static void begin(uint32_t most, uint64_t waiting) {
    fleet_free(&fleet);
    fleet = (worker_fleet){.most = most};
    look = (fleet_look){.now_ms = 1000, .waiting = waiting, .slots = 1, .jobs = jobs};
}

/* Takes a look after `ms`, and submits what it advises. */
static fleet_advice after(int64_t ms) {
    drover_error err;
    fleet_advice advice;
    look.now_ms += ms;
    ck_assert(fleet_review(&fleet, &look, &advice, &err) == DROVER_OK);
    for (uint32_t i = 0; i < advice.submit; i++) {
        jobs[look.job_count++] = (fleet_sighting){.id = ++last_id};
        ck_assert(fleet_add(&fleet, last_id, &err) == DROVER_OK);
    }
    return advice;
}

TEST(it_asks_for_a_worker_for_each_worth_of_slots_up_to_its_limit) {
    begin(5, 9);
    look.slots = 4;
    ck_assert_uint_eq(after(0).submit, 3);
    jobs[0].phase = FLEET_STARTED;
    ck_assert_uint_eq(after(1).submit, 0);
    jobs[0].phase = FLEET_BUSY;
    ck_assert_uint_eq(after(1).submit, 1);
    look.waiting = 100;
    ck_assert_uint_eq(after(1).submit, 1);
    ck_assert_uint_eq(after(1).submit, 0);
}

TEST(jobs_that_an_idle_worker_cannot_take_get_no_more_workers) {
    begin(5, 1);
    after(0);
    jobs[0].phase = FLEET_IDLE;
    for (int i = 1; i <= 5; i++) {
        fleet_advice advice = after(1);
        ck_assert(advice.submit == 0 && advice.stalled == (i == 3));
    }
}

TEST(pauses_double_up_to_ten_minutes_and_work_ends_them) {
    static const int64_t pauses_s[] = {5, 10, 20, 40, 80, 160, 320, 600, 600};
    begin(4, 8);
    ck_assert_uint_eq(after(0).submit, 4);
    for (size_t i = 0; i < ARRAY_COUNT(pauses_s); i++) {
        look.job_count--;
        ck_assert(after(1).failed);
        look.job_count = 0; /* The first four are one failure. */
        fleet_advice advice = after(1000 * pauses_s[i] - 1);
        ck_assert(advice.submit == 0 && !advice.failed);
        ck_assert_uint_eq(after(1).submit, 1);
        ck_assert_uint_eq(after(1).submit, 0);
    }
    jobs[0].phase = FLEET_BUSY;
    ck_assert_uint_eq(after(1).submit + after(59999).submit, 0);
    ck_assert_uint_eq(after(1).submit, 3);
}

TEST(a_worker_that_worked_or_had_nothing_to_do_has_not_failed) {
    begin(2, 5);
    after(0);
    jobs[1] = (fleet_sighting){jobs[1].id, FLEET_BUSY, true};
    after(1);
    look.job_count = 1;
    fleet_advice advice = after(1);
    ck_assert(!advice.failed && advice.submit == 1);
    look.waiting = look.job_count = 0;
    ck_assert(!after(1).failed);
}

TEST(only_ready_jobs_that_a_new_worker_could_take_are_counted) {
    Drover__Label *labels[] = {&(Drover__Label){.key = "rack", .value = "b"}};
    Drover__WaitReason *waits[] = {
        &(Drover__WaitReason){.jobs = 1},
        &(Drover__WaitReason){.jobs = 2, .needs = &(Drover__Needs){.worker = "a"}},
        &(Drover__WaitReason){.jobs = 4, .needs = &(Drover__Needs){.worker = "", .commands = true}},
        &(Drover__WaitReason){.jobs = 8,
                              .needs = &(Drover__Needs){.worker = "", .labels = labels, .n_labels = 1}},
    };
    Drover__JobCounts counts = {.queued = 15};
    Drover__RunStatus *runs[] = {&(Drover__RunStatus){.counts = &counts, .waits = waits, .n_waits = 4}};
    Drover__StatusReply status = {.runs = runs, .n_runs = 1};
    const char *lack;
    ck_assert_uint_eq(demand_waiting(&status, &(Drover__WorkerInfo){.commands = true}, &lack), 5);
    ck_assert_str_eq(lack, "a --label");
    ck_assert_uint_eq(demand_waiting(&status, &(Drover__WorkerInfo){.labels = labels, .n_labels = 1}, &lack),
                      9);
    ck_assert_str_eq(lack, "--allow-commands");
    ck_assert(demand_waiting(&status, NULL, &lack) == 13 && !lack);
    counts.queued = 3;
    ck_assert_uint_eq(demand_waiting(&status, NULL, &lack), 3);
}
