#include "trace.h"

#include <stdbool.h>
#include <time.h>

#include "common/buffer.h"
#include "common/clock.h"
#include "common/file.h"
#include "engine/tensor/pool.h"

void __real_pool_run(pool *p, size_t tasks, pool_task_fn *run, void *user);
void __wrap_pool_run(pool *p, size_t tasks, pool_task_fn *run, void *user);

#define LONG_LAP_S 1e-4

static bool tracing;
static buffer trace;
static double last_s, last_away_s;

static void note(double value) {
    buffer_append(&trace, &value, sizeof value);
}

/* The time that this thread has spent off its CPU, and a constant. */
static double away_s(void) {
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return clock_now_s() - ((double)used.tv_sec + (double)used.tv_nsec / 1e9);
}

/* Asking costs more than a small task does, and only a long lap can have lost the CPU to another process. */
static void note_lap(void) {
    double now_s = clock_now_s(), lap_s = now_s - last_s;
    if (lap_s > LONG_LAP_S) {
        double before_s = last_away_s;
        last_away_s = away_s();
        lap_s -= last_away_s - before_s < lap_s ? last_away_s - before_s : 0;
        now_s = clock_now_s();
    }
    note(lap_s);
    last_s = now_s;
}

void __wrap_pool_run(pool *p, size_t tasks, pool_task_fn *run, void *user) {
    if (!tracing || tasks <= 1) {
        __real_pool_run(p, tasks, run, user);
        return;
    }
    note_lap();
    note((double)tasks);
    for (size_t task = 0; task < tasks; task++) {
        run(user, task, 0); /* a real thread's workspace stays in its cache too */
        note_lap();
    }
}

void trace_restart(void) {
    tracing = true;
    trace.size = 0;
    last_away_s = away_s();
    last_s = clock_now_s();
}

drover_status trace_write(const char *path, drover_error *err) {
    note_lap();
    note(0);
    TRY(buffer_status(&trace, err));
    return file_write(path, trace.data, trace.size, 0644, err);
}
