/* A worker on which commands fail is told from commands that fail everywhere. */
#include "tests/coordinator/core/trace.h"

#include <string.h>

enum { JOBS = 30 };

/* Worker 'a' rejects at once. 'b' takes a second, and rejects too unless `sound`. Returns the run's counts.
 */
static core_counts play(uint32_t retries, bool sound, size_t *executions) {
    join_with('a', (core_offer){.commands = true});
    join_with('b', (core_offer){.commands = true});
    add_alike(1, (core_job_spec){.needs = {.commands = true, .retries = retries}}, JOBS);
    core_counts counts;
    for (*executions = 0; core_view_counts(traced_core(), 1, &counts) && !strstr(tick(), "1 over");
         ++*executions) {
        core_attempt_view attempt;
        if (core_view_slot(traced_core(), 'a', 0, &attempt)) {
            outcome('a', attempt.id, CORE_END_REJECTED);
            continue;
        }
        ck_assert_msg(core_view_slot(traced_core(), 'b', 0, &attempt), "nothing runs: %s", waits(1));
        pass_time(1000, "ab");
        sound ? succeed('b', attempt.id) : outcome('b', attempt.id, CORE_END_REJECTED);
    }
    return counts;
}

TEST_LOOP(a_worker_that_fails_what_another_finishes_loses_no_job, 3) {
    size_t executions;
    ck_assert_uint_eq(play((uint32_t)_i, true, &executions).in_state[CORE_JOB_SUCCEEDED], JOBS);
    ck_assert_uint_le(executions, JOBS + CORE_STRIKES);
    core_worker_view worker;
    ck_assert(core_view_worker(traced_core(), 'a', &worker) && worker.set_aside);
}

TEST(commands_that_fail_everywhere_end_promptly_and_set_nobody_aside) {
    size_t executions;
    ck_assert_uint_eq(play(0, false, &executions).in_state[CORE_JOB_FAILED], JOBS);
    ck_assert_uint_le(executions, JOBS + CORE_STRIKES);
    core_worker_view worker;
    for (uint64_t name = 'a'; name <= 'b'; name++)
        ck_assert(core_view_worker(traced_core(), name, &worker) && !worker.set_aside);
}

TEST(one_failure_on_a_worker_that_has_succeeded_is_the_commands_own) {
    join_with('a', (core_offer){.commands = true});
    join_with('b', (core_offer){.commands = true});
    add_alike(1, (core_job_spec){.needs.commands = true}, 3);
    tick();
    succeed('a', 1);
    EXPECT(tick(), "a begins 1/2 #3");
    succeed('b', 2);
    EXPECT(outcome('a', 3, CORE_END_REJECTED), "a #3 rejected, 1/2 failed");
    EXPECT(tick(), "1 over");
}

TEST(a_failure_on_a_worker_that_has_never_succeeded_is_tried_on_one_that_has) {
    join_with('a', (core_offer){.commands = true});
    join_with('b', (core_offer){.commands = true});
    add_alike(1, (core_job_spec){.needs.commands = true}, 2);
    tick();
    outcome('a', 1, CORE_END_REJECTED);
    succeed('b', 2);
    EXPECT(tick(), "1/0 reprieved, 1/0 queued, b begins 1/0 #3");
    outcome('b', 3, CORE_END_REJECTED);
    EXPECT(tick(), "1 over");
}

TEST_LOOP(failures_do_not_wait_for_ever_for_a_worker_that_is_busy_with_another_run, 2) {
    join_with('b', (core_offer){.commands = true});
    RUN(1, PLAIN);
    tick();
    join_with('a', (core_offer){.commands = true});
    add_alike(2, (core_job_spec){.needs.commands = true}, 5);
    int waited_s = 0;
    for (core_attempt_view attempt; !strstr(tick(), "2 over") && waited_s < 300;) {
        if (!core_view_slot(traced_core(), 'a', 0, &attempt)) {
            pass_time(1000, "ab");
            waited_s++;
        } else if (_i == 0 && attempt.job == 0) {
            succeed('a', attempt.id);
        } else {
            outcome('a', attempt.id, CORE_END_REJECTED);
        }
    }
    /* Not at all if this worker has shown that it can run them. */
    ck_assert_int_eq(waited_s, _i == 0 ? 0 : 60);
}

TEST(a_command_is_tried_as_often_as_its_retries_allow) {
    join_with('a', (core_offer){.commands = true});
    RUN(1, {.needs = {.commands = true, .retries = 2}});
    for (uint64_t attempt = 1; attempt <= 3; attempt++) {
        ASSERT_CONTAINS(tick(), "a begins 1/0");
        outcome('a', attempt, CORE_END_REJECTED);
    }
    EXPECT(tick(), "1 over");
}

TEST(a_report_under_another_jobs_seal_does_not_count) {
    join('a');
    RUN(1, PLAIN);
    tick();
    EXPECT(step((core_event){
               .kind = CORE_OUTCOME, .session = 'a', .attempt = 1, .seal = 77, .ending = CORE_END_SUCCEEDED}),
           "a #1 revoked");
    EXPECT(tick(), "a begins 1/0 #2");
}
