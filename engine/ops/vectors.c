/* Work on plain vectors: gradients, norms and choosing a token. */
#include "engine/kernels/portable_math.h"
#include "engine/ops/tape.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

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

static void zero_range(void *user, size_t first, size_t end) {
    memset((float *)user + first, 0, (end - first) * sizeof(float));
}

void ops_zero(drover_context *ctx, float *values, size_t count) {
    context_for(ctx, count, 1, zero_range, values);
}

typedef struct {
    const kernel_set *kernels;
    float *sums;
    const float *values;
} addition;

static void add_range(void *user, size_t first, size_t end) {
    const addition *job = user;
    job->kernels->add(job->sums + first, job->values + first, job->sums + first, end - first);
}

void ops_accumulate(drover_context *ctx, float *sums, const float *values, size_t count) {
    context_for(ctx, count, 1, add_range, &(addition){&ctx->kernels, sums, values});
}
