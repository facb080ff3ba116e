/* Also run under ThreadSanitizer, by scripts/test-threads.sh. */
#include "common/clock.h"
#include "engine/tensor/pool.h"
#include "tests/support/test.h"

#include <stdatomic.h>
#include <stdbool.h>

enum { THREADS = 4, MAX_TASKS = 9 };

/* Plain memory, so that only the pool orders the accesses. */
typedef struct {
    size_t round;
    size_t totals[MAX_TASKS];
    size_t by_thread[THREADS];
} tally;

static void count_task(void *user, size_t task, size_t thread) {
    tally *t = user;
    t->totals[task] += t->round;
    t->by_thread[thread]++;
}

TEST(each_task_runs_once_whether_threads_spin_or_sleep) {
    pool *p = NULL;
    ASSERT_OK(pool_create(THREADS, &p, &test_err));
    tally t = {0};
    size_t expected[MAX_TASKS] = {0};
    for (t.round = 1; t.round <= 3000; t.round++) {
        size_t tasks = t.round % (MAX_TASKS + 1);
        pool_run(p, tasks, count_task, &t);
        for (size_t task = 0; task < tasks; task++)
            expected[task] += t.round;
        if (t.round % 500 == 0)
            clock_sleep_ms(5);
    }
    pool_free(p);
    ck_assert_mem_eq(t.totals, expected, sizeof expected);
}

typedef struct {
    atomic_size_t arrived;
    bool seen[THREADS];
} meeting;

/* Ends only if every thread takes a task. The others then outlast the caller's patience. */
static void meet(void *user, size_t task, size_t thread) {
    (void)task;
    meeting *m = user;
    atomic_fetch_add(&m->arrived, 1);
    while (atomic_load(&m->arrived) < THREADS)
        clock_sleep_ms(1);
    clock_sleep_ms(thread ? 10 : 0);
    m->seen[thread] = true;
}

TEST(sleeping_threads_wake_for_work_and_wake_the_caller) {
    pool *p = NULL;
    ASSERT_OK(pool_create(THREADS, &p, &test_err));
    for (int round = 0; round < 5; round++) {
        meeting m = {0};
        clock_sleep_ms(5);
        pool_run(p, THREADS, meet, &m);
        for (size_t thread = 0; thread < THREADS; thread++)
            ck_assert(m.seen[thread]);
    }
    pool_free(p);
}
