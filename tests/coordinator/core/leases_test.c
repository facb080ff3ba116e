/* A job's life: order, fencing, retries, lost workers and restarts. */
#include "tests/coordinator/core/trace.h"

static core_counts counts_of(uint64_t run) {
    core_counts counts;
    ck_assert(core_view_counts(traced_core(), run, &counts));
    return counts;
}

TEST(a_child_waits_for_its_parent) {
    RUN(1, PLAIN, {AFTER(0)});
    join('a');
    join('b');
    EXPECT(tick(), "a begins 1/0 #1");
    EXPECT(succeed('a', 1), "a #1 succeeded, 1/0 succeeded");
    EXPECT(tick(), "a begins 1/1 #2");
    succeed('a', 2);
    EXPECT(tick(), "1 over");
    ck_assert(!core_has_run(traced_core(), 1));
}

TEST(a_cached_job_never_runs_and_frees_its_child) {
    EXPECT(RUN(1, {.cacheable = true}, {AFTER(0), .cacheable = true}), "look up 1/0");
    EXPECT(step((core_event){.kind = CORE_CACHED, .run = 1, .job = 1}), "");
    EXPECT(step((core_event){.kind = CORE_CACHED, .run = 1, .job = 0}), "1/0 succeeded, look up 1/1");
    join('a');
    EXPECT(tick(), "a begins 1/1 #1");
    ck_assert_uint_eq(counts_of(1).cached, 1);
}

TEST(a_silent_worker_loses_its_job_and_its_late_result_is_refused) {
    RUN(1, PLAIN);
    join('a');
    EXPECT(tick(), "a begins 1/0 #1");
    ck_assert_int_eq(deadline_in_ms(), TRACE_LEASE_MS);
    join('b');
    pass_time(TRACE_LEASE_MS - 1, "b");
    EXPECT(tick(), "");
    pass_time(1, "b");
    EXPECT(tick(), "a #1 lost, 1/0 queued, a gone, b begins 1/0 #2");
    ck_assert_uint_eq(counts_of(1).retried, 1);
    join('a');
    EXPECT(step((core_event){.kind = CORE_CHECKPOINT, .session = 'a', .attempt = 1}), "a releases #1");
    EXPECT(succeed('a', 1), "a releases #1");
    EXPECT(succeed('a', 2), "a releases #2");
    EXPECT(succeed('b', 2), "b #2 succeeded, 1/0 succeeded");
    EXPECT(succeed('b', 2), "b releases #2");
}

TEST(a_heartbeat_repairs_lost_assignments_and_releases) {
    RUN(1, PLAIN);
    join('a');
    tick();
    EXPECT(heartbeat('a', (uint64_t[]){0}), "");
    pass_time(1000, "");
    EXPECT(heartbeat('a', (uint64_t[]){7, 0}), "a releases #7, a again #1");
    pass_time(1000, "");
    EXPECT(heartbeat('a', (uint64_t[]){1, 0}), "");
}

TEST(a_crashing_job_fails_in_the_end_and_only_its_descendants_are_skipped) {
    RUN(1, PLAIN, {AFTER(0)}, {AFTER(1)}, PLAIN);
    join('a');
    EXPECT(tick(), "a begins 1/0 #1");
    EXPECT(outcome('a', 1, CORE_END_FAILED), "a #1 failed, 1/0 queued");
    EXPECT(tick(), "a begins 1/3 #2");
    succeed('a', 2);
    EXPECT(tick(), "a begins 1/0 #3");
    outcome('a', 3, CORE_END_FAILED);
    EXPECT(tick(), "a begins 1/0 #4");
    EXPECT(outcome('a', 4, CORE_END_FAILED), "a #4 failed, 1/0 failed, 1/1 skipped, 1/2 skipped");
    EXPECT(tick(), "1 over");
}

TEST(bad_input_is_not_retried_until_a_user_asks) {
    RUN(1, PLAIN, {AFTER(0)});
    join('a');
    tick();
    EXPECT(outcome('a', 1, CORE_END_REJECTED), "a #1 rejected, 1/0 failed, 1/1 skipped");
    EXPECT(step((core_event){.kind = CORE_RETRY, .run = 1}), "1/0 queued, 1/1 blocked");
    EXPECT(tick(), "a begins 1/0 #2");
}

TEST(handing_a_job_back_costs_it_nothing) {
    RUN(1, PLAIN);
    join('a');
    for (uint64_t attempt = 1; attempt <= 2 * (uint64_t)CORE_MAX_LOSSES; attempt++) {
        tick();
        ASSERT_CONTAINS(outcome('a', attempt, CORE_END_RETURNED), "returned, 1/0 queued");
    }
    step((core_event){.kind = CORE_REPORT, .session = 'a', .draining = true});
    EXPECT(tick(), "");
    EXPECT(step((core_event){.kind = CORE_LEAVE, .session = 'a'}), "a gone");
}

static const char *lose_workers(int count) {
    const char *last = "";
    for (int i = 0; i < count; i++) {
        join('a');
        tick();
        pass_time(TRACE_LEASE_MS, "");
        last = tick();
    }
    return last;
}

TEST(a_job_that_takes_its_workers_down_fails_unless_it_gets_further) {
    RUN(1, PLAIN);
    lose_workers(CORE_MAX_LOSSES - 1);
    join('a');
    EXPECT(tick(), "a begins 1/0 #10");
    EXPECT(step((core_event){.kind = CORE_CHECKPOINT, .session = 'a', .attempt = 10}),
           "a saves #10, 1/0 running");
    ASSERT_CONTAINS(lose_workers(CORE_MAX_LOSSES - 1), "1/0 queued");
    ASSERT_CONTAINS(lose_workers(1), "1/0 failed");
}

TEST(a_retry_waits_for_another_worker) {
    RUN(1, PLAIN, PLAIN);
    join('a');
    join('b');
    EXPECT(tick(), "a begins 1/0 #1, b begins 1/1 #2");
    outcome('a', 1, CORE_END_FAILED);
    EXPECT(tick(), "");
    succeed('b', 2);
    EXPECT(tick(), "b begins 1/0 #3");
}

TEST(a_worker_that_fails_everything_is_set_aside_for_a_while) {
    add_alike(1, (core_job_spec)PLAIN, 9);
    join('a');
    join('b');
    tick();
    outcome('a', 1, CORE_END_FAILED);
    tick();
    outcome('a', 3, CORE_END_FAILED);
    tick();
    EXPECT(outcome('a', 4, CORE_END_FAILED), "a set aside, a #4 failed, 1/3 queued");
    EXPECT(tick(), "");
    pass_time(CORE_SET_ASIDE_MS, "ab");
    EXPECT(tick(), "a begins 1/4 #5");
    ASSERT_CONTAINS(outcome('a', 5, CORE_END_FAILED), "a set aside");
    /* With nobody else left, failing with a cause is better than waiting for ever. */
    step((core_event){.kind = CORE_LEAVE, .session = 'b'});
    EXPECT(tick(), "a begins 1/1 #6");
}

TEST(cancelling_revokes_what_runs) {
    RUN(1, PLAIN, PLAIN, {AFTER(1)});
    join('a');
    tick();
    succeed('a', 1);
    tick();
    EXPECT(step((core_event){.kind = CORE_CANCEL, .run = 1}), "a #2 revoked, 1/1 cancelled, 1/2 cancelled");
    EXPECT(succeed('a', 2), "a releases #2");
    EXPECT(tick(), "1 over");
}

static const char *adopt(char worker, uint32_t job, uint64_t attempt) {
    return step((core_event){.kind = CORE_ADOPT,
                             .run = 1,
                             .job = job,
                             .attempt = attempt,
                             .session = (uint64_t)worker,
                             .offer = &(core_offer){.name = "", .host = "old"}});
}

TEST(after_a_restart_leases_begin_anew_and_numbers_are_fresh) {
    pass_time(50000, "");
    restart((core_config){.last_attempt = 2ULL << 40});
    RUN(1, {.record.state = CORE_JOB_SUCCEEDED}, {AFTER(0)}, PLAIN);
    EXPECT(adopt('a', 1, 71), "");
    EXPECT(adopt('b', 2, 72), "");
    EXPECT(adopt('b', 0, 73), "b #73 revoked");
    EXPECT(succeed('a', 71), "");
    join('a');
    EXPECT(heartbeat('a', (uint64_t[]){0}), "a again #71");
    EXPECT(succeed('a', 71), "a #71 succeeded, 1/1 succeeded");
    pass_time(TRACE_LEASE_MS - 1, "a");
    EXPECT(tick(), "");
    pass_time(1, "a");
    EXPECT(tick(), "b #72 lost, 1/2 queued, b gone, a begins 1/2 #1");
    EXPECT(succeed('a', 1), "a releases #1");
    ASSERT_CONTAINS(succeed('a', (2ULL << 40) + 1), "1/2 succeeded");
}

TEST(a_paused_core_hands_out_nothing) {
    restart((core_config){.paused = true});
    RUN(1, PLAIN);
    join('a');
    EXPECT(tick(), "");
    step((core_event){.kind = CORE_RESUME});
    EXPECT(tick(), "a begins 1/0 #1");
}
