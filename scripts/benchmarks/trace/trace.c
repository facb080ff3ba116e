#include "trace.h"

#include <stdbool.h>

#include "common/buffer.h"
#include "common/clock.h"
#include "common/file.h"
#include "engine/tensor/pool.h"

void __real_pool_run(pool *p, size_t tasks, pool_task_fn *run, void *user);
void __wrap_pool_run(pool *p, size_t tasks, pool_task_fn *run, void *user);

static bool tracing;
static buffer trace;
static double last_s;

static void note(double value) {
    buffer_append(&trace, &value, sizeof value);
}

static void note_lap(void) {
    double now_s = clock_now_s();
    note(now_s - last_s);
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
    last_s = clock_now_s();
}

drover_status trace_write(const char *path, drover_error *err) {
    note_lap();
    note(0);
    TRY(buffer_status(&trace, err));
    return file_write(path, trace.data, trace.size, 0644, err);
}
