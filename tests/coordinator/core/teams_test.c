/* Jobs that take several workers at once. */
#include "tests/coordinator/core/trace.h"

static const core_job_spec plain = PLAIN, pair = {.needs.team_size = 2, .affinity = 7, .may_displace = true};

static void join_all(const char *workers) {
    for (; *workers; workers++)
        join(*workers);
}

TEST(a_team_begins_whole_on_different_workers_and_ends_with_its_captain) {
    join_with('a', (core_offer){.slots = 2, .threads = 2});
    RUN(1, pair);
    EXPECT(tick(), "");
    ASSERT_CONTAINS(waits(1),
                    "never: 1 jobs: tensor_parallel needs 2 workers with 0 MB of memory each, and only 1");
    join('b');
    EXPECT(tick(), "a begins 1/0 #1, b joins #1 #2");
    EXPECT(succeed('a', 1), "b #2 revoked, a #1 succeeded, 1/0 succeeded");
}

TEST(a_team_that_cannot_form_keeps_nobody_waiting) {
    join('a');
    RUN(1, pair);
    RUN(2, plain);
    EXPECT(tick(), "a begins 2/0 #1");
}

TEST(a_members_loss_ends_the_team_and_counts_against_the_job) {
    join_all("abc");
    RUN(1, pair);
    tick();
    pass_time(TRACE_LEASE_MS, "ac");
    EXPECT(tick(), "b #2 lost, a #1 lost, 1/0 queued, b gone, a begins 1/0 #3, c joins #3 #4");
    core_job_view job;
    ck_assert(core_view_job(traced_core(), 1, 0, &job) && job.record.losses == 1);
}

TEST(a_member_that_fails_is_the_one_avoided_unless_the_team_needs_it) {
    join_all("ab");
    RUN(1, pair);
    tick();
    outcome('b', 2, CORE_END_FAILED);
    EXPECT(tick(), "a begins 1/0 #3, b joins #3 #4");
    join('c');
    outcome('b', 4, CORE_END_FAILED);
    EXPECT(tick(), "a begins 1/0 #5, c joins #5 #6");
}

TEST(a_member_has_neither_a_result_nor_a_checkpoint) {
    join_all("ab");
    RUN(1, pair);
    tick();
    EXPECT(step((core_event){.kind = CORE_CHECKPOINT, .session = 'b', .attempt = 2}), "");
    EXPECT(succeed('b', 2), "b #2 failed, a #1 failed, 1/0 queued");
}

TEST(two_teams_that_do_not_both_fit_take_turns) {
    join_all("abc");
    RUN(1, pair);
    RUN(2, pair);
    EXPECT(tick(), "a begins 1/0 #1, b joins #1 #2");
    EXPECT(waits(2), "1 jobs: a team waits for 2 workers to be free at once");
    succeed('a', 1);
    EXPECT(tick(), "1 over, a begins 2/0 #3, b joins #3 #4");
}

TEST(workers_get_the_places_whose_weights_they_hold) {
    join_all("ba");
    RUN(1, {.needs.worker = "a"});
    tick();
    join('c');
    add_alike(2, pair, 2);
    EXPECT(tick(), "b begins 2/0 #2, c joins #2 #3");
    succeed('a', 1);
    succeed('b', 2);
    EXPECT(tick(), "1 over, b begins 2/1 #4, c joins #4 #5");
}

TEST(a_waiting_team_takes_ever_longer_turns_with_others_and_then_begins) {
    join_all("ab");
    RUN(1, plain);
    tick();
    RUN(2, pair);
    add_alike(3, plain, 9);
    EXPECT(tick(), "");
    EXPECT(waits(3), "9 jobs: the worker 'b' is reserved for a team of run 2");
    pass_time(2000, "ab");
    EXPECT(tick(), "b begins 3/0 #2");
    pass_time(1000, "ab");
    succeed('b', 2);
    EXPECT(tick(), "b begins 3/1 #3");
    pass_time(1000, "ab");
    succeed('b', 3);
    EXPECT(tick(), "");
    ck_assert_int_eq(deadline_in_ms(), 4000);
    succeed('a', 1);
    EXPECT(tick(), "1 over, a begins 2/0 #4, b joins #4 #5");
}

TEST(a_waiting_team_never_lets_in_a_lower_priority) {
    join_all("ab");
    RUN(1, plain);
    tick();
    submit_as("", 1);
    RUN(2, pair);
    RUN(3, plain);
    tick();
    pass_time(9000, "ab");
    EXPECT(tick(), "");
}

TEST(stages_make_way_only_for_a_whole_team) {
    join_all("ab");
    RUN(1, {.may_displace = true}, plain);
    tick();
    submit_as("", 1);
    RUN(2, pair);
    EXPECT(tick(), "");
    succeed('b', 2);
    EXPECT(tick(), "a suspends #1");
    outcome('a', 1, CORE_END_RETURNED);
    EXPECT(tick(), "a begins 2/0 #3, b joins #3 #4");
}

TEST(a_team_makes_way_through_its_captain) {
    join_all("ab");
    RUN(1, pair);
    tick();
    submit_as("", 1);
    RUN(2, {.needs.worker = "b"});
    EXPECT(tick(), "a suspends #1");
    EXPECT(tick(), "");
    outcome('a', 1, CORE_END_RETURNED);
    EXPECT(tick(), "b begins 2/0 #3");
}

TEST(a_teams_helper_is_a_team_which_yields_whole_to_any_job) {
    join_all("abc");
    RUN(1, {.needs.team_size = 2, .max_helpers = 3});
    EXPECT(tick(), "a begins 1/0 #1, b joins #1 #2");
    join('d');
    EXPECT(tick(), "c helps #1 #3, d joins #3 #4, a team #1");
    core_attempt_view team[CORE_MAX_HELPERS + 1];
    ck_assert_uint_eq(core_view_team(traced_core(), 'd', 4, team), 4);
    RUN(2, {.needs.worker = "d"});
    EXPECT(tick(), "d #4 revoked, a team #1, c #3 revoked, d begins 2/0 #5");
}

TEST(a_drained_member_serves_to_the_end) {
    join_all("ab");
    RUN(1, pair);
    tick();
    EXPECT(step((core_event){.kind = CORE_DRAIN, .session = 'b'}), "");
}

TEST(a_team_takes_no_more_memory_than_a_host_has) {
    core_offer offer = {.host = "shared", .memory_bytes = 10, .host_memory_bytes = 10};
    join_with('a', offer);
    join_with('b', offer);
    RUN(1, {.needs = {.team_size = 2, .memory_bytes = 6}});
    EXPECT(tick(), "");
    ASSERT_CONTAINS(waits(1), "only 1 could take part");
    join_with('c', (core_offer){.memory_bytes = 6});
    EXPECT(tick(), "a begins 1/0 #1, c joins #1 #2");
}

TEST(a_job_that_fits_no_worker_says_what_team_would) {
    join_with('a', (core_offer){.memory_bytes = 400000000});
    RUN(1, {.needs = {
                .memory_bytes = 1000000000, .team_own_bytes = 100000000, .team_divided_bytes = 900000000}});
    RUN(2, {.needs = {
                .memory_bytes = 1000000000, .team_own_bytes = 400000000, .team_divided_bytes = 600000000}});
    EXPECT(waits(1), "never: 1 jobs: no worker has 1000 MB of memory (the most is 400 MB); with "
                     "tensor_parallel: 3 it would fit such machines");
    EXPECT(waits(2), "never: 1 jobs: no worker has 1000 MB of memory (the most is 400 MB)");
}
