/* Who gets which job: needs, fairness, affinity, exclusive hosts, leases ahead, duplicates and helpers. */
#include "tests/coordinator/core/trace.h"

#include <string.h>

static const core_job_spec timing = {.needs.exclusive = true};

TEST(a_job_goes_only_to_a_worker_that_meets_its_needs) {
    RUN(1, {.needs.threads = 8}, {.needs.memory_bytes = 4000000000}, {.needs.commands = true},
        {.needs.worker = "e"}, {.needs.cpu_model = "Zen"}, {AFTER(0), .needs.threads = 8});
    EXPECT(waits(1), "never: 6 jobs: no worker is connected");
    join_with('a', (core_offer){.threads = 2, .memory_bytes = 1000000000});
    EXPECT(tick(), "");
    EXPECT(waits(1), "never: 2 jobs: no worker has 8 threads (the most is 2); "
                     "never: 1 jobs: no worker has 4000 MB of memory (the most is 1000 MB); "
                     "never: 1 jobs: no worker has permission to run commands (--allow-commands); "
                     "never: 1 jobs: the worker 'e' is not connected; "
                     "never: 1 jobs: no worker has the CPU 'Zen'");
    join_with('b', (core_offer){.threads = 8});
    join_with('c', (core_offer){.memory_bytes = 4000000000});
    join_with('d', (core_offer){.commands = true});
    join('e');
    join_with('f', (core_offer){.cpu_model = "Zen"});
    EXPECT(tick(), "b begins 1/0 #1, c begins 1/1 #2, d begins 1/2 #3, e begins 1/3 #4, f begins 1/4 #5");
    EXPECT(waits(1), "");
}

TEST(runs_get_equal_shares_of_the_workers) {
    add_alike(1, (core_job_spec)PLAIN, 9);
    join('a');
    join('b');
    tick();
    add_alike(2, (core_job_spec)PLAIN, 9);
    EXPECT(waits(2), "9 jobs: the workers that could take them are busy");
    succeed('a', 1);
    EXPECT(tick(), "a begins 2/0 #3");
    succeed('a', 3);
    EXPECT(tick(), "a begins 2/1 #4");
    succeed('b', 2);
    EXPECT(tick(), "b begins 1/2 #5");
}

TEST(runs_share_one_worker_by_time_used) {
    add_alike(1, (core_job_spec)PLAIN, 9);
    add_alike(2, (core_job_spec)PLAIN, 9);
    join('a');
    EXPECT(tick(), "a begins 1/0 #1");
    pass_time(2500, "a");
    for (uint64_t attempt = 1; attempt <= 3; attempt++) {
        succeed('a', attempt);
        ASSERT_CONTAINS(tick(), "a begins 2/");
        pass_time(1000, "a");
    }
    succeed('a', 4);
    EXPECT(tick(), "a begins 1/1 #5");
}

TEST(a_job_prefers_a_worker_that_has_its_model) {
    join('a');
    join('b');
    step((core_event){
        .kind = CORE_HEARTBEAT, .session = 'b', .affinities = (uint64_t[]){5, 7}, .affinity_count = 2});
    RUN(1, {.affinity = 7});
    EXPECT(tick(), "b begins 1/0 #1");
}

TEST(a_worker_stays_with_the_model_that_it_has_loaded) {
    RUN(1, {.affinity = 7}, {.affinity = 8}, {.affinity = 7}, {.affinity = 8});
    join('a');
    EXPECT(tick(), "a begins 1/0 #1");
    join('b');
    step((core_event){
        .kind = CORE_HEARTBEAT, .session = 'b', .affinities = (uint64_t[]){8}, .affinity_count = 1});
    EXPECT(tick(), "b begins 1/1 #2");
    succeed('b', 2);
    EXPECT(tick(), "b begins 1/3 #3");
}

static void join_two_on_one_host(void) {
    join_with('a', (core_offer){.host = "shared"});
    join_with('b', (core_offer){.host = "shared"});
}

TEST(a_timing_job_has_its_host_to_itself) {
    join_two_on_one_host();
    RUN(1, timing, timing, PLAIN);
    EXPECT(tick(), "a begins 1/0 #1");
    ASSERT_CONTAINS(waits(1), "1 jobs: a timing job waits to have a machine to itself");
    join('c');
    EXPECT(tick(), "c begins 1/1 #2");
    succeed('a', 1);
    EXPECT(tick(), "a begins 1/2 #3");
}

TEST(another_run_cannot_starve_a_timing_job) {
    join_two_on_one_host();
    add_alike(1, (core_job_spec)PLAIN, 9);
    tick();
    RUN(2, timing);
    pass_time(1000, "ab");
    succeed('a', 1);
    EXPECT(tick(), "");
    succeed('b', 2);
    EXPECT(tick(), "a begins 2/0 #3");
}

/* Leaves a with 1/1, 1/2 and 1/3, as #2, #3 and #4. */
static void get_ahead(size_t jobs) {
    add_alike(1, (core_job_spec)PLAIN, jobs);
    join('a');
    EXPECT(tick(), "a begins 1/0 #1");
    succeed_in('a', 1, 15000);
    EXPECT(tick(), "a begins 1/1 #2, a queues 1/2 #3, a queues 1/3 #4");
}

TEST(leases_ahead_cost_nothing_when_their_worker_is_lost) {
    get_ahead(5);
    pass_time(TRACE_LEASE_MS, "");
    EXPECT(tick(), "a #4 lost, a #3 lost, a #2 lost, 1/1 queued, a gone");
    join('b');
    EXPECT(tick(), "b begins 1/1 #5, b queues 1/2 #6, b queues 1/3 #7");
    core_counts counts;
    core_view_counts(traced_core(), 1, &counts);
    ck_assert_uint_eq(counts.retried, 1);
    ck_assert_uint_eq(counts.in_state[CORE_JOB_RUNNING], 1);
    ck_assert_uint_eq(counts.in_state[CORE_JOB_QUEUED], 3);
}

TEST(leases_ahead_are_taken_back_from_behind_a_slow_job) {
    get_ahead(4);
    join('b');
    EXPECT(tick(), "");
    pass_time(deadline_in_ms(), "ab");
    EXPECT(tick(), "a #4 revoked, a #3 revoked");
    ck_assert_int_eq(deadline_in_ms(), 0);
    EXPECT(tick(), "b begins 1/2 #5, b queues 1/3 #6");
}

TEST(leases_ahead_cannot_starve_another_run) {
    get_ahead(99);
    RUN(2, PLAIN);
    for (uint64_t attempt = 2; attempt < 4; attempt++) {
        pass_time(15, "a");
        succeed_in('a', attempt, 15000);
        EXPECT(tick(), "");
    }
    succeed_in('a', 4, 15000);
    EXPECT(tick(), "a begins 2/0 #5");
}

TEST(no_worker_holds_more_than_the_limit) {
    add_alike(1, (core_job_spec)PLAIN, 500);
    join('a');
    tick();
    succeed_in('a', 1, 1);
    ck_assert_str_eq(strrchr(tick(), '#'), "#65");
}

TEST_LOOP(a_straggler_is_duplicated_and_the_first_result_wins, 2) {
    add_alike(1, (core_job_spec){.may_duplicate = true}, 2);
    join('a');
    join('b');
    join('c');
    EXPECT(tick(), "a begins 1/0 #1, c begins 1/1 #2");
    pass_time(3000, "abc");
    EXPECT(tick(), "");
    succeed_in('a', 1, 3000000);
    EXPECT(tick(), "");
    ck_assert_int_eq(deadline_in_ms(), 3000);
    pass_time(3000, "abc");
    EXPECT(tick(), "a begins 1/1 #3");
    EXPECT(tick(), "");
    if (_i == 0) {
        EXPECT(succeed('a', 3), "a #3 succeeded, c #2 revoked, 1/1 succeeded");
        EXPECT(succeed('c', 2), "c releases #2");
    } else {
        EXPECT(succeed('c', 2), "c #2 succeeded, a #3 revoked, 1/1 succeeded");
    }
    core_counts counts;
    core_view_counts(traced_core(), 1, &counts);
    ck_assert_uint_eq(counts.retried, 0);
}

TEST(a_job_that_may_not_be_duplicated_is_not) {
    RUN(1, PLAIN, PLAIN);
    join('a');
    join('b');
    tick();
    succeed('a', 1);
    pass_time(60000, "ab");
    EXPECT(tick(), "");
}

TEST(helpers_fill_idle_workers_and_yield_to_any_job) {
    RUN(1, {.max_helpers = 2, .needs.numerics = 1});
    join_with('a', (core_offer){.numerics = 1});
    join_with('b', (core_offer){.numerics = 1});
    join_with('c', (core_offer){.numerics = 2});
    EXPECT(tick(), "a begins 1/0 #1, b helps #1 #2, a team #1");
    core_attempt_view team[CORE_MAX_HELPERS + 1];
    ck_assert_uint_eq(core_view_team(traced_core(), 'b', 2, team), 2);
    ck_assert_uint_eq(team[0].session, 'a');
    RUN(2, PLAIN, PLAIN);
    EXPECT(tick(), "c begins 2/0 #3, a team #1, b #2 revoked, b begins 2/1 #4");
    ck_assert_uint_eq(core_view_team(traced_core(), 'b', 2, team), 0);
    succeed('b', 4);
    EXPECT(tick(), "b helps #1 #5, a team #1");
    EXPECT(succeed('a', 1), "b #5 revoked, a #1 succeeded, 1/0 succeeded");
}

TEST(a_helper_has_no_result_and_its_loss_costs_the_job_nothing) {
    RUN(1, {.max_helpers = 1});
    join('a');
    join('b');
    tick();
    EXPECT(step((core_event){.kind = CORE_CHECKPOINT, .session = 'b', .attempt = 2}), "");
    EXPECT(succeed('b', 2), "a team #1, b #2 succeeded");
    EXPECT(tick(), "");
    join('c');
    join('d');
    EXPECT(tick(), "c helps #1 #3, a team #1");
    pass_time(TRACE_LEASE_MS, "abd");
    EXPECT(tick(), "a team #1, c #3 lost, c gone, d helps #1 #4, a team #1");
}

TEST(a_timing_job_clears_its_host_of_helpers) {
    RUN(1, {.max_helpers = 2});
    join('z');
    tick();
    join_two_on_one_host();
    tick();
    RUN(2, timing);
    EXPECT(tick(), "z team #1, a #2 revoked, z team #1, b #3 revoked, a begins 2/0 #4");
}
