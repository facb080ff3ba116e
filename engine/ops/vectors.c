/* Work on plain vectors: the optimiser, norms and choosing a token. */
#include "engine/kernels/portable_math.h"
#include "engine/ops/tape.h"

#include <math.h>
#include <pthread.h>

static kernel_set default_set;

static void choose_default_set(void) {
    const char *name = drover_default_isa();
    kernel_set_find(name ? name : "scalar", &default_set);
}

/* For the functions that take no context. */
static const kernel_set *default_kernels(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_default_set);
    return &default_set;
}

typedef struct {
    const kernel_set *kernels;
    kernel_adamw step;
    float *values, *mean, *variance;
    const float *grad;
} adamw_job;

static void adamw_range(void *user, size_t first, size_t end) {
    const adamw_job *job = user;
    job->kernels->adamw(&job->step, job->values + first, job->grad + first, job->mean + first,
                        job->variance + first, end - first);
}

/* What is left of a moment's starting value of zero. */
static double remaining(double beta, uint64_t step) {
    return beta > 0 ? portable_pow(beta, (double)step) : 0;
}

void ops_adamw(drover_context *ctx, float *values, const float *grad, float *mean, float *variance,
               size_t count, const ops_adamw_args *args) {
    kernel_adamw step = {.grad_scale = args->grad_scale,
                         .beta1 = (float)args->beta1,
                         .beta2 = (float)args->beta2,
                         .rest1 = (float)(1 - args->beta1),
                         .rest2 = (float)(1 - args->beta2),
                         .decay = (float)(1 - args->learning_rate * args->weight_decay),
                         .step_size = (float)(args->learning_rate / (1 - remaining(args->beta1, args->step))),
                         .root_correction = (float)sqrt(1 - remaining(args->beta2, args->step)),
                         .epsilon = (float)args->epsilon};
    context_for(ctx, count, 4, adamw_range, &(adamw_job){&ctx->kernels, step, values, mean, variance, grad});
}

double ops_sum_squares(const float *values, size_t count) {
    /* Short runs in fp32 are fast, and joining them in double keeps the total accurate. */
    enum { RUN = 1024 };
    const kernel_set *kernels = default_kernels();
    double total = 0;
    for (size_t i = 0; i < count; i += RUN)
        total += kernels->dot(values + i, values + i, kernel_min(count - i, RUN));
    return total;
}

void ops_log_softmax(const float *logits, size_t count, float *log_probs) {
    const kernel_set *kernels = default_kernels();
    float top = kernels->max(logits, count);
    float log_sum = (float)portable_log(kernels->exp_sum(logits, top, NULL, count));
    for (size_t i = 0; i < count; i++)
        log_probs[i] = logits[i] - top - log_sum;
}

int64_t ops_argmax(const float *values, size_t count) {
    enum { RUN = 512 };
    static const float zeros[RUN];
    const kernel_set *kernels = default_kernels();
    float top = -INFINITY;
    size_t best = 0;
    for (size_t i = 0; i < count; i += RUN) {
        size_t n = kernel_min(count - i, RUN);
        /* Only zero times a value that is not finite is not zero. */
        if (kernels->dot(values + i, zeros, n) != 0)
            return -1;
        float run_top = kernels->max(values + i, n);
        if (run_top > top) {
            top = run_top;
            best = i;
        }
    }
    while (best < count && values[best] != top)
        best++;
    return count > 0 ? (int64_t)best : -1;
}
