#include "engine/ops/optimizer.h"

#include "engine/kernels/portable_math.h"
#include "engine/tensor/context.h"
#include "engine/tensor/pages.h"
#include "engine/tensor/team/team.h"

#include <math.h>
#include <string.h>

/* Short runs are summed in fp32, which is fast, and joined in order and in double, which is accurate. */
enum { RUN = 1024 };
/* A piece of the gradient is still in the cache when it has been used, and is zeroed there. */
enum { PIECE = 16384 };
static const double BETA1 = 0.9, BETA2 = 0.999, EPSILON = 1e-8;

typedef struct {
    const kernel_set *kernels;
    const optimizer *o;
    kernel_adamw step;
    size_t offset;
} job;

bool optimizer_init(optimizer *o, const parameter_set *set) {
    size_t count = set->count;
    size_t first = kernel_round_up(count + PARAMETER_SET_SPARE, KERNEL_LANES);
    float *v = pages_alloc((first + 2 * count + count / RUN + 1) * sizeof *v);
    *o = v ? (optimizer){*set, v, v + first, v + first + count, v + first + 2 * count, 0} : (optimizer){0};
    team_forget_vectors(set->team);
    return v != NULL;
}

void optimizer_free(optimizer *o) {
    pages_free(o->gradient);
}

static void square_runs(void *user, size_t first, size_t end) {
    const job *j = user;
    for (size_t run = first; run < end; run++) {
        const float *values = j->o->gradient + run * RUN;
        j->o->squares[run] = j->kernels->dot(values, values, kernel_min(j->o->set.count - run * RUN, RUN));
    }
}

static double gradient_norm(drover_context *ctx, const optimizer *o) {
    if (o->set.team)
        return sqrt(team_sum_squares(ctx, o->set.team, o->gradient, RUN));
    size_t runs = (o->set.count + RUN - 1) / RUN;
    context_for(ctx, runs, RUN, square_runs, &(job){.kernels = &ctx->kernels, .o = o});
    double sum = 0;
    for (size_t run = 0; run < runs; run++)
        sum += o->squares[run];
    return sqrt(sum);
}

static void step_range(void *user, size_t first, size_t end) {
    const job *j = user;
    const optimizer *o = j->o;
    for (size_t at = j->offset + first, count; first < end; first += count, at += count) {
        count = kernel_min(end - first, PIECE);
        j->kernels->adamw(&j->step, o->set.values + at, o->gradient + at, o->mean + at, o->variance + at,
                          count);
        memset(o->gradient + at, 0, count * sizeof(float));
    }
}

/* m = b1 m + (1 - b1) g;  v = b2 v + (1 - b2) g^2;
 * w = (1 - rate * decay) w - rate * m / (1 - b1^t) / (sqrt(v / (1 - b2^t)) + epsilon). */
static void take_step(drover_context *ctx, optimizer *o, optimizer_args args, double norm) {
    double t = (double)++o->steps;
    double clip = args.max_norm > 0 ? fmin(1, args.max_norm / (norm + 1e-6)) : 1; /* as PyTorch clips */
    kernel_adamw step = {.grad_scale = (float)(clip / args.loss_scale),
                         .beta1 = (float)BETA1,
                         .beta2 = (float)BETA2,
                         .rest1 = (float)(1 - BETA1),
                         .rest2 = (float)(1 - BETA2),
                         .decay = (float)(1 - args.learning_rate * args.weight_decay),
                         .step_size = (float)(args.learning_rate / (1 - portable_pow(BETA1, t))),
                         .root_correction = (float)sqrt(1 - portable_pow(BETA2, t)),
                         .epsilon = (float)EPSILON};
    team_step(o->set.team, &step, o->gradient, o->mean, o->variance);
    size_t split = o->set.decayed_count;
    context_for(ctx, split, 4, step_range, &(job){&ctx->kernels, o, step, 0});
    step.decay = 1;
    context_for(ctx, o->set.count - split, 4, step_range, &(job){&ctx->kernels, o, step, split});
    memset(o->gradient + o->set.count, 0, PARAMETER_SET_SPARE * sizeof(float));
}

void optimizer_zero(drover_context *ctx, optimizer *o) {
    ops_zero(ctx, o->gradient, o->set.count + PARAMETER_SET_SPARE);
    team_zero(o->set.team, o->gradient);
}

double optimizer_update(drover_context *ctx, optimizer *o, optimizer_args args) {
    double norm = gradient_norm(ctx, o) / args.loss_scale;
    if (isfinite(norm) && !args.skip)
        take_step(ctx, o, args, norm);
    else
        optimizer_zero(ctx, o);
    return norm;
}
