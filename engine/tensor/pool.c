#include "engine/tensor/pool.h"

#include "common/clock.h"
#include "common/error.h"
#include "engine/kernels/float_mode.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    SPINS = 200,
    APART = 128,     /* bytes: some CPUs fetch lines in pairs */
    TEAM_LANES = 8,  /* count their finished tasks together, and only the last tells the caller */
    COUNT_BITS = 16, /* a word holds a batch's number above a count of tasks */
    MAX_COUNT = (1 << COUNT_BITS) - 1
};
#define YIELD_S 1e-3

/* Somewhere to sleep until a condition holds. */
typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    atomic_uint sleepers;
} bed;

/* One thread's share of each batch. */
typedef struct {
    /* A batch's number, and how many of its tasks here are claimed. That of an older batch stands for none,
     * so the caller need not visit the lanes to start one. */
    _Alignas(APART) _Atomic uint64_t claimed;
    _Alignas(APART) atomic_size_t team_finished; /* in a team's first lane */
    pool *pool;
    pthread_t thread;
} lane;

struct pool {
    /* Written before `batch` is, and read only by a thread that holds an unfinished task. */
    pool_task_fn *run;
    void *user;
    size_t first_task;
    _Atomic uint64_t batch; /* its number, and its tasks */
    atomic_bool stopping;
    size_t threads;

    _Alignas(APART) atomic_size_t finished;
    _Alignas(APART) bed workers;
    bed caller;
    size_t started;
    placement placement;
    lane lanes[];
};

static bool has_news(pool *p, uint64_t batch) {
    return atomic_load(&p->batch) != batch || atomic_load(&p->stopping);
}

static bool is_done(pool *p, uint64_t batch) {
    return atomic_load(&p->finished) == (batch & MAX_COUNT) || atomic_load(&p->batch) != batch;
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static void wait_until(pool *p, bed *b, bool (*ready)(pool *, uint64_t), uint64_t batch) {
    for (int i = 0; i < SPINS; i++) {
        if (ready(p, batch))
            return;
        relax();
    }
    for (double end = clock_now_s() + YIELD_S; clock_now_s() < end; sched_yield())
        if (ready(p, batch))
            return;
    /* Counting comes before the check here, and after the change in wake, so one of them sees the other. */
    pthread_mutex_lock(&b->lock);
    atomic_fetch_add(&b->sleepers, 1);
    if (!ready(p, batch))
        pthread_cond_wait(&b->changed, &b->lock);
    atomic_fetch_sub(&b->sleepers, 1);
    pthread_mutex_unlock(&b->lock);
}

static void wake(bed *b) {
    if (atomic_load(&b->sleepers) == 0)
        return;
    pthread_mutex_lock(&b->lock);
    pthread_cond_broadcast(&b->changed);
    pthread_mutex_unlock(&b->lock);
}

/* Rounding up gives the caller a task of every batch. */
static size_t lane_start(const pool *p, uint64_t batch, size_t index) {
    return index < p->threads ? ((batch & MAX_COUNT) * index + p->threads - 1) / p->threads
                              : batch & MAX_COUNT;
}

static void count_finished(pool *p, uint64_t batch, size_t index, size_t count) {
    size_t first = index / TEAM_LANES * TEAM_LANES;
    size_t tasks = lane_start(p, batch, first + TEAM_LANES) - lane_start(p, batch, first);
    if (atomic_fetch_add(&p->lanes[first].team_finished, count) + count < tasks)
        return;
    atomic_store_explicit(&p->lanes[first].team_finished, 0, memory_order_relaxed);
    if (atomic_fetch_add(&p->finished, tasks) + tasks == (batch & MAX_COUNT))
        wake(&p->caller);
}

/* A thread that is late for a batch claims nothing: each lane that had tasks in it holds `end`, or more. */
static void drain(pool *p, uint64_t batch, size_t index, size_t thread) {
    size_t first = lane_start(p, batch, index), count = 0;
    uint64_t none = batch & ~(uint64_t)MAX_COUNT, end = none + (lane_start(p, batch, index + 1) - first);
    if (end == none)
        return;
    _Atomic uint64_t *claimed = &p->lanes[index].claimed;
    for (uint64_t seen = atomic_load(claimed); seen < end;) {
        uint64_t next = seen < none ? none : seen;
        if (!atomic_compare_exchange_weak(claimed, &seen, next + 1))
            continue;
        p->run(p->user, p->first_task + first + (next - none), thread);
        count++;
        seen = next + 1;
    }
    if (count > 0)
        count_finished(p, batch, index, count);
}

/* Where tasks are few, the threads that were dealt none stay out of the way. */
static void work(pool *p, uint64_t batch, size_t thread) {
    if (lane_start(p, batch, thread) == lane_start(p, batch, thread + 1))
        return;
    for (size_t i = 0; i < p->threads && (i == 0 || !is_done(p, batch)); i++)
        drain(p, batch, (thread + i) % p->threads, thread);
}

static void *worker_main(void *argument) {
    FLOAT_DEFAULTS;
    lane *own = argument;
    pool *p = own->pool;
    while (!atomic_load(&p->stopping)) {
        uint64_t batch = atomic_load(&p->batch);
        work(p, batch, (size_t)(own - p->lanes));
        wait_until(p, &p->workers, has_news, batch);
    }
    return NULL;
}

drover_status pool_create(unsigned threads, pool **out, drover_error *err) {
    size_t bytes = sizeof(pool) + threads * sizeof(lane);
    pool *p = aligned_alloc(APART, bytes);
    if (!p)
        return error_memory(err);
    memset(p, 0, bytes);
    p->threads = threads;
    p->placement = placement_plan(threads);
    p->workers = (bed){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    p->caller = (bed){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = 0;
    while (!failure && p->started + 1 < threads) {
        lane *next = &p->lanes[p->started + 1];
        next->pool = p;
        failure = pthread_create(&next->thread, NULL, worker_main, next);
        if (!failure)
            placement_bind_thread(&p->placement, ++p->started, next->thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure) {
        pool_free(p);
        return error_set(err, DROVER_ERROR_FAILED, "cannot start %u threads: %s", threads, strerror(failure));
    }
    *out = p;
    return DROVER_OK;
}

void pool_free(pool *p) {
    if (!p)
        return;
    atomic_store(&p->stopping, true);
    wake(&p->workers);
    for (size_t i = 1; i <= p->started; i++)
        pthread_join(p->lanes[i].thread, NULL);
    free(p);
}

const placement *pool_placement(const pool *p) {
    return &p->placement;
}

void pool_run(pool *p, size_t tasks, pool_task_fn *run, void *user) {
    if (tasks <= 1 || p->started == 0) {
        for (size_t task = 0; task < tasks; task++)
            run(user, task, 0);
        return;
    }
    p->run = run;
    p->user = user;
    for (p->first_task = 0; p->first_task < tasks; p->first_task += MAX_COUNT) {
        size_t left = tasks - p->first_task;
        uint64_t batch = (atomic_load(&p->batch) | MAX_COUNT) + 1 + (left < MAX_COUNT ? left : MAX_COUNT);
        atomic_store_explicit(&p->finished, 0, memory_order_relaxed);
        atomic_store(&p->batch, batch);
        wake(&p->workers);
        work(p, batch, 0);
        while (!is_done(p, batch))
            wait_until(p, &p->caller, is_done, batch);
    }
}
