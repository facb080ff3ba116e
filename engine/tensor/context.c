#include "engine/tensor/context.h"

#include "common/error.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Less than this is done sooner than another thread could be told of it. */
enum { MIN_TASK_VALUES = 8192 };

static drover_status refuse_isa(const char *origin, const char *name, drover_error *err) {
    kernel_set sets[KERNEL_MAX_SETS];
    size_t count = kernel_set_list(sets);
    char known[64] = "";
    for (size_t i = 0, used = 0; i < count; i++)
        if (i == 0 || strcmp(sets[i].name, sets[i - 1].name) != 0)
            used += (size_t)snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", sets[i].name);
    return error_input(err, "%s is '%s', but the kernel sets that this CPU runs are: %s", origin, name,
                       known);
}

static drover_status choose_kernels(const char *name, kernel_set *set, drover_error *err) {
    const char *origin = name ? "the instruction set" : "DROVER_ISA";
    name = name ? name : getenv("DROVER_ISA");
    if (kernel_set_find(name && *name ? name : NULL, set))
        return DROVER_OK;
    return refuse_isa(origin, name, err);
}

const char *drover_default_isa(void) {
    kernel_set set;
    drover_error ignored;
    return choose_kernels(NULL, &set, &ignored) == DROVER_OK ? set.name : NULL;
}

static unsigned usable_cpus(void) {
    cpu_set_t cpus;
    return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? (unsigned)CPU_COUNT(&cpus) : 1;
}

drover_status drover_context_create(const drover_context_options *options, drover_context **context,
                                    drover_error *err) {
    drover_context_options chosen = options ? *options : (drover_context_options){0};
    *context = NULL;
    if (chosen.threads > DROVER_MAX_THREADS)
        return error_input(err, "%u threads are too many: the most is %d", chosen.threads,
                           DROVER_MAX_THREADS);
    drover_context *ctx = calloc(1, sizeof *ctx);
    if (!ctx)
        return error_memory(err);
    ctx->threads = chosen.threads ? chosen.threads : usable_cpus();
    drover_status status = choose_kernels(chosen.isa, &ctx->kernels, err);
    if (status == DROVER_OK && chosen.backend == DROVER_BACKEND_BLAS)
        status = blas_load(&ctx->blas, err);
    if (status == DROVER_OK)
        status = pool_create(ctx->threads, &ctx->pool, err);
    if (status == DROVER_OK)
        *context = ctx;
    else
        free(ctx);
    return status;
}

void drover_context_free(drover_context *context) {
    if (!context)
        return;
    pool_free(context->pool);
    stack_free(&context->step);
    stack_free(&context->scratch);
    free(context);
}

unsigned drover_context_threads(const drover_context *context) {
    return context->threads;
}

drover_backend drover_context_backend(const drover_context *context) {
    return context->blas ? DROVER_BACKEND_BLAS : DROVER_BACKEND_NATIVE;
}

const char *drover_context_isa(const drover_context *context) {
    return context->kernels.name;
}

void step_begin(drover_context *ctx, bool record) {
    stack_release(&ctx->step, (step_mark){0});
    context_drop_scratch(ctx);
    ctx->recording = record;
    ctx->tape = (tape_state){0};
    ctx->error.status = DROVER_OK;
}

drover_status step_status(const drover_context *ctx, drover_error *err) {
    if (context_failed(ctx))
        *err = ctx->error;
    return ctx->error.status;
}

static void *allocate(drover_context *ctx, memory_stack *from, size_t count, size_t size) {
    if (context_failed(ctx))
        return NULL;
    void *memory = stack_alloc(from, count, size);
    if (!memory)
        error_write(&ctx->error, DROVER_ERROR_MEMORY, "out of memory: a step needs %.0f MB more",
                    (double)count * (double)size / 1e6);
    return memory;
}

void *step_alloc(drover_context *ctx, size_t count, size_t size) {
    return allocate(ctx, &ctx->step, count, size);
}

void *context_scratch(drover_context *ctx, size_t count, size_t size) {
    return allocate(ctx, &ctx->scratch, count, size);
}

void context_drop_scratch(drover_context *ctx) {
    stack_release(&ctx->scratch, (step_mark){0});
}

typedef struct {
    context_range_fn *run;
    void *user;
    size_t count, tasks;
} range_job;

static void run_range(void *user, size_t task, size_t thread) {
    (void)thread;
    const range_job *job = user;
    job->run(job->user, job->count * task / job->tasks, job->count * (task + 1) / job->tasks);
}

void context_for(drover_context *ctx, size_t count, size_t item_values, context_range_fn *run, void *user) {
    size_t tasks = kernel_min(kernel_min(ctx->threads, count), 1 + count * item_values / MIN_TASK_VALUES / 2);
    range_job job = {run, user, count, tasks};
    pool_run(ctx->pool, tasks, run_range, &job);
}
