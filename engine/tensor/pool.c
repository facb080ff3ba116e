#include "engine/tensor/pool.h"

#include "common/clock.h"
#include "common/error.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { SPINS = 200 };
#define YIELD_S 1e-3

/* Somewhere to sleep until a condition holds. */
typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    atomic_uint sleepers;
} bed;

struct pool {
    /* Written before `unclaimed` is raised, and read only by a thread that holds an unfinished task. */
    pool_task_fn *run;
    void *user;
    size_t tasks;

    atomic_size_t unclaimed, unfinished, next_thread;
    atomic_bool stopping;
    bed workers, caller;
    size_t started;
    pthread_t threads[];
};

static bool has_work(pool *p) {
    return atomic_load(&p->unclaimed) > 0 || atomic_load(&p->stopping);
}

static bool is_done(pool *p) {
    return atomic_load(&p->unfinished) == 0;
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static void wait_until(pool *p, bed *b, bool (*ready)(pool *)) {
    for (int i = 0; i < SPINS; i++) {
        if (ready(p))
            return;
        relax();
    }
    for (double end = clock_now_s() + YIELD_S; clock_now_s() < end; sched_yield())
        if (ready(p))
            return;
    /* Counting comes before the check here, and after the change in wake, so one of them sees the other. */
    pthread_mutex_lock(&b->lock);
    atomic_fetch_add(&b->sleepers, 1);
    if (!ready(p))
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

static void work(pool *p, size_t thread) {
    size_t left = atomic_load(&p->unclaimed);
    while (left > 0) {
        if (!atomic_compare_exchange_weak(&p->unclaimed, &left, left - 1))
            continue;
        p->run(p->user, p->tasks - left, thread);
        if (atomic_fetch_sub(&p->unfinished, 1) == 1)
            wake(&p->caller);
        left = atomic_load(&p->unclaimed);
    }
}

static void *worker_main(void *argument) {
    pool *p = argument;
    size_t thread = atomic_fetch_add(&p->next_thread, 1) + 1;
    while (!atomic_load(&p->stopping)) {
        work(p, thread);
        wait_until(p, &p->workers, has_work);
    }
    return NULL;
}

drover_status pool_create(unsigned threads, pool **out, drover_error *err) {
    pool *p = calloc(1, sizeof *p + threads * sizeof p->threads[0]);
    if (!p)
        return error_memory(err);
    p->workers = (bed){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    p->caller = (bed){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = 0;
    while (!failure && p->started + 1 < threads) {
        failure = pthread_create(&p->threads[p->started], NULL, worker_main, p);
        p->started += !failure;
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
    for (size_t i = 0; i < p->started; i++)
        pthread_join(p->threads[i], NULL);
    free(p);
}

void pool_run(pool *p, size_t tasks, pool_task_fn *run, void *user) {
    if (tasks <= 1 || p->started == 0) {
        for (size_t task = 0; task < tasks; task++)
            run(user, task, 0);
        return;
    }
    p->run = run;
    p->user = user;
    p->tasks = tasks;
    atomic_store(&p->unfinished, tasks);
    atomic_store(&p->unclaimed, tasks);
    wake(&p->workers);
    work(p, 0);
    while (!is_done(p))
        wait_until(p, &p->caller, is_done);
}
