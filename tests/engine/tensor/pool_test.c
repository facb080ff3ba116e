/* Also run under ThreadSanitizer, by scripts/test-threads.sh. */
#include "common/clock.h"
#include "engine/tensor/pages.h"
#include "engine/tensor/pool.h"
#include "tests/support/test.h"

#include <fenv.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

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

static void mark_task(void *user, size_t task, size_t thread) {
    (void)thread;
    ((unsigned char *)user)[task]++;
}

TEST(each_task_runs_once_among_several_teams_and_in_a_batch_too_large_for_one_count) {
    static const size_t sizes[] = {2, 7, 18, 19, 20, 300, 65535, 65536, 140000};
    static unsigned char marks[140001];
    pool *p = NULL;
    ASSERT_OK(pool_create(19, &p, &test_err));
    size_t wrong = 0;
    for (size_t round = 0; round < 3 * ARRAY_COUNT(sizes); round++) {
        size_t tasks = sizes[round % ARRAY_COUNT(sizes)];
        pool_run(p, tasks, mark_task, marks);
        for (size_t task = 0; task <= tasks; task++)
            wrong += marks[task] != (task < tasks);
        memset(marks, 0, tasks);
    }
    pool_free(p);
    ck_assert_uint_eq(wrong, 0);
}

/* The first task of a share ends only after all the others, the rest of that share among them. */
static void outwait(void *user, size_t task, size_t thread) {
    (void)thread;
    atomic_size_t *ended = user;
    while (task == 10 && atomic_load(ended) < 10 * THREADS - 1)
        clock_sleep_ms(1);
    atomic_fetch_add(ended, 1);
}

TEST(the_others_take_over_the_share_of_a_thread_that_is_held_up) {
    pool *p = NULL;
    atomic_size_t ended = 0;
    ASSERT_OK(pool_create(THREADS, &p, &test_err));
    pool_run(p, 10 * THREADS, outwait, &ended);
    ck_assert_uint_eq(ended, 10 * THREADS);
    pool_free(p);
}

typedef struct {
    atomic_size_t arrived;
    bool seen[THREADS];
    int rounding[THREADS];
    cpu_set_t cpus[THREADS];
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
    m->rounding[thread] = fegetround();
    sched_getaffinity(0, sizeof m->cpus[thread], &m->cpus[thread]);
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

TEST(threads_do_not_inherit_the_floating_point_mode) {
    pool *p = NULL;
    meeting m = {0};
    fesetround(FE_UPWARD);
    ASSERT_OK(pool_create(THREADS, &p, &test_err));
    fesetround(FE_TONEAREST);
    pool_run(p, THREADS, meet, &m);
    pool_free(p);
    for (size_t thread = 1; thread < THREADS; thread++)
        ck_assert_int_eq(m.rounding[thread], FE_TONEAREST);
}

/* -1 where the system does not say. */
static int memory_policy(const char *address) {
    int policy = 0;
    return syscall(SYS_get_mempolicy, &policy, NULL, 0, address, MPOL_F_ADDR) == 0 ? policy : -1;
}

/* hwloc is told that each of the first two usable CPUs is a node. Only the first node need exist. */
TEST(threads_and_memory_are_shared_out_among_numa_nodes) {
    cpu_set_t before;
    sched_getaffinity(0, sizeof before, &before);
    int cpus[2], found = 0;
    for (int cpu = 0; cpu < CPU_SETSIZE && found < 2; cpu++)
        if (CPU_ISSET(cpu, &before))
            cpus[found++] = cpu;
    if (found < 2) {
        ck_assert_uint_eq(placement_plan(THREADS).nodes, 1);
        return;
    }
    char machine[64];
    snprintf(machine, sizeof machine, "node:2 pu:1(indexes=%d,%d)", cpus[0], cpus[1]);
    setenv("HWLOC_SYNTHETIC", machine, 1);
    setenv("HWLOC_THISSYSTEM", "1", 1);
    pool *p = NULL;
    meeting m = {0};
    ASSERT_OK(pool_create(THREADS, &p, &test_err));
    pool_run(p, THREADS, meet, &m);
    ck_assert(CPU_EQUAL(&m.cpus[0], &before));
    for (size_t thread = 1; thread < THREADS; thread++)
        ck_assert(CPU_COUNT(&m.cpus[thread]) == 1 && CPU_ISSET(cpus[thread / 2], &m.cpus[thread]));

    enum { BYTES = 1 << 20 };
    char *neighbour = memset(pages_alloc(BYTES), 1, BYTES), *memory = pages_alloc(BYTES);
    placement_spread(pool_placement(p), memory, BYTES);
    if (memory_policy(neighbour) == MPOL_DEFAULT)
        ck_assert_int_gt(memory_policy(memory + BYTES / 4), MPOL_DEFAULT);
    ck_assert(neighbour[BYTES - 1] == 1 && memory[BYTES / 4] == 0);
    pages_free(neighbour);
    pages_free(memory);
    pool_free(p);
}
