/* A cluster that many share: slots, labels, GPUs, owners, priorities and drains, and the reason for each
 * wait. */
#include "tests/coordinator/core/trace.h"

static const core_job_spec plain = PLAIN, stage = {.may_displace = true};

TEST(slots_are_packed_by_threads_memory_and_gpus) {
    join_with('a', (core_offer){.slots = 8, .threads = 8, .memory_bytes = 10, .gpus = 1});
    add_alike(1, (core_job_spec){.needs = {.threads = 1, .gpus = 1}}, 2);
    EXPECT(tick(), "a begins 1/0 #1");
    EXPECT(waits(1), "1 jobs: other jobs have the GPUs that they need on the worker 'a'");
    add_alike(2, (core_job_spec){.needs = {.threads = 1, .memory_bytes = 6}}, 2);
    EXPECT(tick(), "a begins 2/0 #2");
    EXPECT(waits(2), "1 jobs: other jobs have the memory that they need on the worker 'a'");
    add_alike(3, (core_job_spec){.needs.threads = 4}, 2);
    EXPECT(tick(), "a begins 3/0 #3");
    EXPECT(waits(3), "1 jobs: other jobs have the threads that they need on the worker 'a'");
    succeed('a', 1);
    EXPECT(tick(), "a begins 1/1 #4");
}

TEST(a_job_that_names_no_threads_gets_one_slots_share) {
    join_with('a', (core_offer){.slots = 2, .threads = 6});
    add_alike(1, plain, 3);
    EXPECT(tick(), "a begins 1/0 #1, a begins 1/1 #2");
    core_attempt_view attempt;
    ck_assert(core_view_attempt(traced_core(), 'a', 2, &attempt));
    ck_assert(attempt.threads == 3 && attempt.slot == 1);
}

TEST(workers_share_their_hosts_memory_which_one_job_may_take_whole) {
    core_offer offer = {.host = "shared", .memory_bytes = 10, .host_memory_bytes = 10};
    join_with('a', offer);
    join_with('b', offer);
    RUN(1, {.needs.memory_bytes = 10}, {.needs.memory_bytes = 5}, {.needs.memory_bytes = 5});
    EXPECT(tick(), "a begins 1/0 #1");
    ASSERT_CONTAINS(waits(1), "2 jobs: other jobs have the memory");
    succeed('a', 1);
    EXPECT(tick(), "a begins 1/1 #2, b begins 1/2 #3");
}

TEST(an_idle_slot_frees_its_model_when_the_memory_is_wanted) {
    join_with('a', (core_offer){.slots = 2, .threads = 2, .memory_bytes = 10});
    add_alike(1, (core_job_spec){.needs.memory_bytes = 5}, 2);
    tick();
    succeed('a', 1);
    succeed('a', 2);
    RUN(2, {.needs.memory_bytes = 8});
    EXPECT(tick(), "1 over, a begins 2/0 #3, a unloads");
}

TEST(a_timing_job_has_every_slot_to_itself) {
    join_with('a', (core_offer){.slots = 4, .threads = 4});
    RUN(1, {.needs = {.exclusive = true, .threads = 1}});
    add_alike(2, plain, 2);
    EXPECT(tick(), "a begins 1/0 #1");
    EXPECT(waits(2), "2 jobs: a timing job has the machine of the worker 'a' to itself");
}

TEST(small_jobs_cannot_starve_a_large_one_and_are_told_of_its_reservation) {
    join_with('a', (core_offer){.slots = 2, .threads = 2});
    add_alike(1, plain, 9);
    tick();
    pass_time(1000, "a");
    RUN(2, {.needs.threads = 2});
    succeed('a', 1);
    EXPECT(tick(), "");
    EXPECT(waits(1), "7 jobs: the worker 'a' is reserved for a larger job of run 2");
    pass_time(1000, "a");
    succeed('a', 2);
    EXPECT(tick(), "a begins 2/0 #3");
}

TEST(a_job_that_waits_for_gpus_keeps_those_but_not_the_free_slots) {
    join_with('a', (core_offer){.slots = 2, .threads = 2, .gpus = 2});
    RUN(1, {.needs.gpus = 1});
    tick();
    RUN(2, {.needs.gpus = 2});
    RUN(3, {.needs.gpus = 1});
    EXPECT(tick(), "");
    EXPECT(waits(3), "1 jobs: the worker 'a' is reserved for a larger job of run 2");
    RUN(4, PLAIN);
    EXPECT(tick(), "a begins 4/0 #2");
    succeed('a', 1);
    EXPECT(tick(), "1 over, a begins 2/0 #3");
}

TEST(a_job_needs_every_label_whole) {
    RUN(1, {.needs.labels = "rack=b\nos=x\n"}, {.needs.gpus = 2});
    join_with('a', (core_offer){.labels = "rack=b\n", .gpus = 1});
    join_with('b', (core_offer){.labels = "os=x\nrack=bb\ntrack=b\n"});
    EXPECT(tick(), "");
    EXPECT(waits(1), "never: 1 jobs: no worker has the labels rack=b os=x; "
                     "never: 1 jobs: no worker has 2 GPUs (the most is 1)");
    join_with('c', (core_offer){.labels = "os=x\nsize=1\nrack=b\n"});
    EXPECT(tick(), "c begins 1/0 #1");
}

static uint32_t running(uint64_t run) {
    core_counts counts;
    ck_assert(core_view_counts(traced_core(), run, &counts));
    return counts.in_state[CORE_JOB_RUNNING];
}

TEST(seven_runs_of_one_owner_get_one_share) {
    for (uint64_t run = 1; run <= 8; run++) {
        submit_as(run < 8 ? "many" : "one", 0);
        add_alike(run, plain, 20);
    }
    join_with('a', (core_offer){.slots = 14, .threads = 14});
    tick();
    for (uint64_t run = 1; run <= 8; run++)
        ck_assert_uint_eq(running(run), run < 8 ? 1 : 7);
}

TEST(a_higher_priority_goes_first_and_displaces_no_job_that_cannot_checkpoint) {
    join('a');
    add_alike(1, plain, 2);
    tick();
    submit_as("other", 1);
    add_alike(2, plain, 2);
    EXPECT(tick(), "");
    succeed('a', 1);
    EXPECT(tick(), "a begins 2/0 #2");
    EXPECT(waits(1), "1 jobs: the workers that could take them are busy with higher priorities");
    pass_time(5000, "a");
    succeed('a', 2);
    EXPECT(tick(), "a begins 2/1 #3");
}

TEST(only_as_many_stages_make_way_as_are_needed_and_at_no_cost) {
    join('a');
    join('b');
    add_alike(1, stage, 2);
    tick();
    add_alike(2, plain, 1);
    EXPECT(tick(), "");
    submit_as(NULL, 1);
    add_alike(3, plain, 1);
    EXPECT(tick(), "a suspends #1");
    EXPECT(tick(), "");
    EXPECT(waits(3), "1 jobs: a stage of a lower priority is saving a checkpoint, to make way");
    EXPECT(heartbeat('a', (uint64_t[]){1, 0}), "a suspends #1");
    EXPECT(outcome('a', 1, CORE_END_RETURNED), "a #1 returned");
    EXPECT(tick(), "a begins 3/0 #3");
    core_job_view job;
    ck_assert(core_view_job(traced_core(), 1, 0, &job));
    ck_assert(job.record.state == CORE_JOB_QUEUED && job.record.attempts == 0);
}

TEST(a_draining_worker_finishes_its_job_and_gets_no_other) {
    join_with('a', (core_offer){.slots = 2, .threads = 2});
    RUN(1, PLAIN, {AFTER(0)});
    tick();
    step((core_event){.kind = CORE_DRAIN, .session = 'a'});
    EXPECT(succeed('a', 1), "a #1 succeeded, 1/0 succeeded");
    EXPECT(tick(), "");
    EXPECT(waits(1), "never: 1 jobs: the worker 'a', which could take them, is draining");
}

TEST(a_job_is_given_up_once_its_worker_has_stayed_away) {
    join('a');
    RUN(1, {.needs = {.worker = "b", .absent_timeout_s = 5}},
        {.needs = {.worker = "c", .absent_timeout_s = 5}}, {.needs.worker = "d"});
    tick();
    pass_time(4999, "a");
    join('c');
    EXPECT(tick(), "c begins 1/1 #1");
    ck_assert_int_eq(deadline_in_ms(), 1);
    pass_time(1, "ac");
    EXPECT(tick(), "1/0 given up, 1/0 failed");
    EXPECT(waits(1), "never: 1 jobs: the worker 'd' is not connected");
}
