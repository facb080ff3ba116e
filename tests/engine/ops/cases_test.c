/* Every op case against finite differences, and across instruction sets, threads, back ends and precisions.
 */
#include "tests/engine/ops/cases.h"

#include "engine/ops/tape.h"
#include "tests/engine/kernels/testable_sets.h"
#include "tests/support/test.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    case_inputs in;
    double loss; /* a fixed random weighting of the outputs */
    size_t output_count;
    float outputs[CASE_MAX_VALUES], grads[CASE_MAX_VALUES];
} outcome;

static float values[CASE_MAX_VALUES];
static outcome first, second;

static void run_case(const op_case *c, drover_context *ctx, drover_precision precision, outcome *out) {
    static float weights[CASE_MAX_VALUES];
    memset(out->grads, 0, out->in.used * sizeof(float));
    out->in = (case_inputs){.ctx = ctx, .precision = precision, .values = values, .grads = out->grads};
    step_begin(ctx, true);
    tensor *y = c->build(&out->in, c->variant);
    out->output_count = y->rows * y->cols;
    tensor_read(ctx, y, out->outputs);
    fill_random(weights, out->output_count, 99);
    out->loss = 0;
    for (size_t i = 0; i < out->output_count; i++)
        out->loss += (double)out->outputs[i] * (y->needs_grad ? weights[i] : 1);
    tape_add(ctx, y, weights);
    ops_backward(ctx);
    ASSERT_OK(step_status(ctx, &test_err));
    packed_free(out->in.weight);
}

static void run_alone(const op_case *c, drover_context_options options, drover_precision precision,
                      outcome *out) {
    drover_context *ctx = make_context(options.threads, options.isa, options.backend);
    run_case(c, ctx, precision, out);
    drover_context_free(ctx);
}

static void reset_values(void) {
    fill_random(values, 20000, 42);
}

static double relative_error(const float *actual, const float *expected, size_t count) {
    double error = 0;
    double size = 0;
    for (size_t i = 0; i < count; i++) {
        error += pow((double)actual[i] - expected[i], 2);
        size += pow(expected[i], 2);
    }
    return sqrt(error / size);
}

static void assert_close(const op_case *c, const char *how, double tolerance) {
    double error = relative_error(second.outputs, first.outputs, first.output_count);
    ck_assert_msg(error <= tolerance, "%s, %s: outputs are off by %g", c->name, how, error);
    error = relative_error(second.grads, first.grads, first.in.used);
    ck_assert_msg(error <= tolerance, "%s, %s: gradients are off by %g", c->name, how, error);
}

/* The slope along a random direction in one input, which every element of its gradient takes part in. */
static void check_slope(const op_case *c, drover_context *ctx, size_t start, size_t end, uint64_t key) {
    static float direction[CASE_MAX_VALUES];
    const float step = 0x1p-8F;
    fill_random(direction, end, key);
    double slope = 0;
    double size = 0;
    double losses[2];
    for (size_t i = start; i < end; i++) {
        slope += (double)first.grads[i] * direction[i];
        size += pow((double)first.grads[i] * direction[i], 2);
    }
    for (int side = 0; side < 2; side++) {
        for (size_t i = start; i < end; i++)
            values[i] += (side ? step : -step) * direction[i];
        run_case(c, ctx, DROVER_PRECISION_FP32, &second);
        losses[side] = second.loss;
        reset_values();
    }
    double measured = (losses[1] - losses[0]) / (2 * step);
    ck_assert_msg(fabs(measured - slope) < 2e-3 * sqrt(size), "%s, input at %zu: the slope is %g, not %g",
                  c->name, start, measured, slope);
}

TEST_LOOP(gradients_match_finite_differences, OP_CASE_COUNT) {
    drover_context *ctx = make_context(1, NULL, DROVER_BACKEND_NATIVE);
    reset_values();
    run_case(&op_cases[_i], ctx, DROVER_PRECISION_FP32, &first);
    ck_assert_uint_le(first.in.used, 20000);
    for (size_t i = 0; i < first.in.input_count; i++)
        for (uint64_t key = 0; key < 2; key++)
            check_slope(&op_cases[_i], ctx, i ? first.in.input_ends[i - 1] : 0, first.in.input_ends[i], key);
    drover_context_free(ctx);
}

TEST_LOOP(bytes_do_not_depend_on_the_kernel_set_or_threads, OP_CASE_COUNT) {
    const op_case *c = &op_cases[_i];
    kernel_set sets[MAX_TESTABLE_SETS];
    size_t set_count = testable_sets(sets);
    drover_context *reference = make_context(1, "scalar", DROVER_BACKEND_NATIVE);
    drover_context *others[] = {make_context(2, NULL, DROVER_BACKEND_NATIVE),
                                make_context(5, NULL, DROVER_BACKEND_NATIVE)};
    reset_values();
    for (drover_precision precision = 0; precision <= DROVER_PRECISION_INT4; precision++) {
        if (precision == DROVER_PRECISION_AS_STORED ||
            (precision > 0 && precision_activations(precision) == DROVER_DTYPE_FP32 && !first.in.weight))
            continue;
        run_case(c, reference, precision, &first);
        for (size_t i = 0; i < set_count; i++) {
            drover_context *ctx = others[i % 2];
            ctx->kernels = sets[i ? i : set_count > 1];
            run_case(c, ctx, precision, &second);
            ck_assert_msg(memcmp(first.outputs, second.outputs, first.output_count * sizeof(float)) == 0 &&
                              memcmp(first.grads, second.grads, first.in.used * sizeof(float)) == 0,
                          "%s in %s differs on %s with %u threads", c->name, drover_precision_name(precision),
                          ctx->kernels.name, ctx->threads);
        }
    }
    drover_context_free(reference);
    drover_context_free(others[0]);
    drover_context_free(others[1]);
}

TEST(precisions_and_back_ends_stay_near_fp32) {
    /* A few times each type's rounding error. */
    static const double tolerances[] = {
        [DROVER_PRECISION_FP32] = 2e-6,      [DROVER_PRECISION_BF16] = 1e-2,
        [DROVER_PRECISION_FP16] = 1e-3,      [DROVER_PRECISION_INT8] = 2e-2,
        [DROVER_PRECISION_PURE_BF16] = 2e-2, [DROVER_PRECISION_PURE_FP16] = 2e-3,
        [DROVER_PRECISION_INT16] = 1e-4,     [DROVER_PRECISION_INT4] = 0.2,
    };
    drover_context *contexts[] = {make_context(1, NULL, DROVER_BACKEND_NATIVE),
                                  make_context(2, NULL, DROVER_BACKEND_BLAS)};
    reset_values();
    for (const op_case *c = op_cases; c < op_cases + OP_CASE_COUNT; c++) {
        run_alone(c, (drover_context_options){.threads = 1}, DROVER_PRECISION_FP32, &first);
        for (drover_precision precision = 0; precision <= DROVER_PRECISION_INT4; precision++) {
            for (size_t i = 0; precision != DROVER_PRECISION_AS_STORED && i < ARRAY_COUNT(contexts); i++) {
                run_case(c, contexts[i], precision, &second);
                assert_close(c, drover_precision_name(precision), tolerances[precision]);
            }
        }
    }
    drover_context_free(contexts[0]);
    drover_context_free(contexts[1]);
}
