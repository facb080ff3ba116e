/* Drives one core, and gives each step's effects as text, so that a test reads as a trace.
 *
 * Workers are letters, attempts are #1, #2, ... and jobs are RUN/INDEX:
 *
 *     a begins 1/0 #1    a queues 1/1 #2     a helps #1 #3    a again #1      (sent again)
 *     a joins #1 #4      (as a member of its team)
 *     a #1 succeeded     a releases #1       a saves #1       a team #1       a gone      a set aside
 *     1/0 failed         look up 1/0         1 over           a suspends #1   a unloads   1/0 reprieved
 */
#ifndef DROVER_TESTS_COORDINATOR_CORE_TRACE_H
#define DROVER_TESTS_COORDINATOR_CORE_TRACE_H

#include "coordinator/core/view.h"
#include "tests/support/test.h"

#define TRACE_LEASE_MS 10000
#define EXPECT(step, effects) ck_assert_str_eq((step), (effects))

/* Unset strings are empty, but a worker's name and host are its letter. It has one thread if it has none. */
#define RUN(id, ...)                                                                                         \
    add_run((id), (core_job_spec[]){__VA_ARGS__},                                                            \
            sizeof((core_job_spec[]){__VA_ARGS__}) / sizeof(core_job_spec))
#define PLAIN                                                                                                \
    { .parent_count = 0 }
#define AFTER(parent) .parents = (uint32_t[]){(parent)}, .parent_count = 1

/* The core starts, with the first step. */
const core_state *traced_core(void);
void restart(core_config config);
int64_t deadline_in_ms(void);

const char *step(core_event event);
/* For the next run alone. */
void submit_as(const char *owner, int32_t priority);
const char *add_run(uint64_t run, const core_job_spec *specs, size_t count);
const char *add_alike(uint64_t run, core_job_spec spec, size_t count);
const char *join(char worker);
const char *join_with(char worker, core_offer offer);
const char *tick(void);

/* Moves the clock. `alive` are the workers that go on reporting meanwhile. Does not tick. */
void pass_time(int64_t duration_ms, const char *alive);

/* `held` ends with 0. */
const char *heartbeat(char worker, const uint64_t *held);
const char *outcome(char worker, uint64_t attempt, core_ending ending);
const char *succeed_in(char worker, uint64_t attempt, uint64_t elapsed_us);

/* Takes a second, which is too long for leases ahead. */
const char *succeed(char worker, uint64_t attempt);

/* "2 jobs: REASON", with "never: " first if they are unplaceable. */
const char *waits(uint64_t run);

#endif
