/* Packing, and products at sizes that cross the limits of a block. */
#include "common/random.h"
#include "engine/tensor/dtype.h"
#include "engine/tensor/matmul/matmul.h"
#include "tests/support/test.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static drover_context *start(unsigned threads, drover_backend backend) {
    drover_context *ctx = NULL;
    ASSERT_OK(drover_context_create(&(drover_context_options){threads, backend, NULL}, &ctx, &test_err));
    step_begin(ctx, false);
    return ctx;
}

static float *random_values(drover_context *ctx, size_t count, uint64_t key) {
    float *values = step_alloc(ctx, count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(2 * random_unit(random_at(key, i)) - 1);
    return values;
}

typedef struct {
    matrix_view matrix;
    size_t cols, bad_row;
} source;

static drover_status read_source(void *user, size_t first, size_t count, float *values, drover_error *err) {
    const source *s = user;
    if (s->bad_row >= first && s->bad_row < first + count)
        return error_set(err, DROVER_ERROR_IO, "the disk is gone");
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < s->cols; j++)
            values[i * s->cols + j] = s->matrix.data[(first + i) * s->matrix.row + j * s->matrix.col];
    return DROVER_OK;
}

/* How far each precision may move a weight in [-1, 1], beyond rounding to a floating type. */
static const struct {
    drover_precision precision;
    float step;
} formats[] = {{DROVER_PRECISION_FP32, 0},       {DROVER_PRECISION_BF16, 0},
               {DROVER_PRECISION_FP16, 0},       {DROVER_PRECISION_INT16, 7e-5F},
               {DROVER_PRECISION_INT8, 0.0095F}, {DROVER_PRECISION_INT4, 0.19F},
               {DROVER_PRECISION_PURE_BF16, 0},  {DROVER_PRECISION_PURE_FP16, 0}};

TEST_LOOP(both_stored_layouts_pack_to_the_same_weights, ARRAY_COUNT(formats)) {
    enum { OUT = 150, IN = 135 };
    drover_precision precision = formats[_i].precision;
    drover_context *ctx = start(3, DROVER_BACKEND_NATIVE);
    float *values = random_values(ctx, OUT * IN, 1);
    source sources[] = {{matrix_plain(values, IN), IN, SIZE_MAX},
                        {matrix_transposed(values, IN), OUT, SIZE_MAX}};
    packed *matrices[2];
    for (int conv1d = 0; conv1d < 2; conv1d++) {
        ASSERT_OK(packed_create(OUT, IN, precision, PACKED_LAYER, &matrices[conv1d], &test_err));
        ASSERT_OK(packed_load(ctx, matrices[conv1d], conv1d, read_source, &sources[conv1d], &test_err));
    }
    if (formats[_i].step == 0)
        round_to_dtype(&ctx->kernels, precision_format(precision, PACKED_LAYER)->storage, values, values,
                       OUT * IN);
    size_t wrong = 0;
    for (size_t output = 0; output < OUT; output++) {
        float held[2][IN];
        packed_get_output(matrices[0], output, held[0]);
        packed_get_output(matrices[1], output, held[1]);
        for (size_t k = 0; k < IN; k++)
            wrong +=
                held[0][k] != held[1][k] || fabsf(held[0][k] - values[output * IN + k]) > formats[_i].step;
    }
    ck_assert_uint_eq(wrong, 0);
    sources[0].bad_row = 140;
    ASSERT_ERROR(packed_load(ctx, matrices[0], false, read_source, &sources[0], &test_err), DROVER_ERROR_IO,
                 "disk");
    packed_free(matrices[0]);
    packed_free(matrices[1]);
    drover_context_free(ctx);
}

static const size_t shapes[][3] = {{1, 1, 1},    {1, 9, 1},     {5, 1, 3},     {1200, 5, 9},
                                   {3, 1100, 7}, {9, 70, 1100}, {7, 260, 1024}};

typedef struct {
    float *visits;
    size_t stride;
} visit_count;

static void count_visits(void *user, const matmul_block *block) {
    const visit_count *count = user;
    bool fits = block->rows <= MATMUL_BLOCK_ROWS && block->cols <= MATMUL_BLOCK_COLS;
    for (size_t i = block->row; fits && i < block->row + block->rows; i++)
        for (size_t j = block->col; j < block->col + block->cols; j++)
            count->visits[i * count->stride + j]++;
}

/* Natively each output is exactly one chain, or its short sums; OpenBLAS has only to be near it. */
static void check_product(drover_context *ctx, matmul_args args) {
    float *before = random_values(ctx, args.m * args.n, 3);
    visit_count count = {step_alloc(ctx, args.m * args.n, sizeof(float)), args.n};
    memset(count.visits, 0, args.m * args.n * sizeof(float));
    args.c = (float_rows){random_values(ctx, args.m * args.n, 3), args.n};
    args.finish = count_visits;
    args.user = &count;
    matmul(ctx, &args);
    round_to_dtype(&ctx->kernels, args.rounding, args.a.data, (float *)args.a.data, args.m * args.k);
    round_to_dtype(&ctx->kernels, args.rounding, args.b.data, (float *)args.b.data, args.k * args.n);
    size_t wrong = 0;
    for (size_t i = 0; i < args.m * args.n; i++) {
        float sum = args.accumulate ? before[i] : 0;
        for (size_t k = 0; k < args.k;) {
            float part = args.short_sums ? 0 : sum;
            for (size_t end = args.short_sums ? k + MATMUL_SHORT_SUM : args.k; k < end && k < args.k; k++)
                part = fmaf(args.a.data[i / args.n * args.a.row + k * args.a.col],
                            args.b.data[k * args.b.row + i % args.n * args.b.col], part);
            sum = args.short_sums ? sum + part : part;
        }
        wrong += !(fabsf(args.c.data[i] - sum) <= (ctx->blas ? 1e-4F : 0)) || count.visits[i] != 1;
    }
    ck_assert_msg(wrong == 0, "%zu outputs of %zu x %zu x %zu are wrong", wrong, args.m, args.n, args.k);
}

TEST_LOOP(any_two_matrices_multiply, 3) {
    drover_context *ctx = start(3, (drover_backend)(_i % 2));
    for (size_t trial = 0; trial < ARRAY_COUNT(shapes) * 12; trial++) {
        const size_t *shape = shapes[trial / 12];
        matmul_args args = {.m = shape[0], .n = shape[1], .k = shape[2]};
        float *a = random_values(ctx, args.m * args.k, 1);
        float *b = random_values(ctx, args.k * args.n, 2);
        args.a = trial & 1 ? matrix_transposed(a, args.m) : matrix_plain(a, args.k);
        args.b = trial & 2 ? matrix_transposed(b, args.k) : matrix_plain(b, args.n);
        args.rounding = (drover_dtype)(trial % 3);
        args.accumulate = trial % 5 == 0;
        args.short_sums = _i == 2;
        check_product(ctx, args);
    }
    drover_context_free(ctx);
}

/* The middle one is in another format. In the last case hwloc is told that each of two CPUs is a node. */
TEST_LOOP(products_taken_together_on_many_threads_have_the_bytes_of_each_alone, 4) {
    enum { IN = 200, COUNT = 3 };
    static const size_t outs[COUNT] = {300, 7, 131}, row_counts[] = {1, 45, 1201};
    if (_i == 3) {
        setenv("HWLOC_SYNTHETIC", "node:2 pu:1", 1);
        setenv("HWLOC_THISSYSTEM", "1", 1);
    }
    drover_context *one = start(1, DROVER_BACKEND_NATIVE),
                   *many = start((unsigned[]){2, 16, 23, 5}[_i], DROVER_BACKEND_NATIVE);
    packed *matrices[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        source values = {matrix_plain(random_values(one, outs[i] * IN, i), IN), IN, SIZE_MAX};
        ASSERT_OK(packed_create(outs[i], IN, i == 1 ? DROVER_PRECISION_FP32 : DROVER_PRECISION_INT8,
                                PACKED_LAYER, &matrices[i], &test_err));
        ASSERT_OK(packed_load(many, matrices[i], false, read_source, &values, &test_err));
    }
    for (const size_t *rows = row_counts; rows < row_counts + ARRAY_COUNT(row_counts); rows++) {
        matrix_view a = matrix_plain(random_values(one, *rows * IN, 5), IN);
        matmul_args args[COUNT];
        for (size_t i = 0; i < COUNT; i++)
            args[i] = (matmul_args){*rows,
                                    outs[i],
                                    IN,
                                    a,
                                    matrices[i],
                                    .c = {random_values(one, *rows * outs[i], 6), outs[i]},
                                    .accumulate = true};
        matmul_together(many, args, COUNT);
        for (size_t i = 0; i < COUNT; i++) {
            const float *together = args[i].c.data;
            args[i].c.data = random_values(one, *rows * outs[i], 6);
            matmul(one, &args[i]);
            ck_assert(memcmp((const void *)together, args[i].c.data, *rows * outs[i] * sizeof *together) ==
                      0);
        }
    }
    for (size_t i = 0; i < COUNT; i++)
        packed_free(matrices[i]);
    drover_context_free(one);
    drover_context_free(many);
}

/* Few rows take other kernels than many, and other parts of k. */
TEST_LOOP(a_row_has_the_same_bytes_in_any_batch, 2 * ARRAY_COUNT(formats)) {
    enum { ROWS = 15, OUT = 83, IN = 2101 };
    drover_context *ctx = start(2, DROVER_BACKEND_NATIVE);
    packed *weights = NULL;
    bool backward = _i % 2;
    ASSERT_OK(packed_create(backward ? IN : OUT, backward ? OUT : IN, formats[_i / 2].precision, PACKED_LAYER,
                            &weights, &test_err));
    packed_set_outputs(ctx, weights, 0, weights->out, random_values(ctx, OUT * IN, 1));
    float *x = random_values(ctx, ROWS * IN, 2);
    float whole[ROWS][OUT];
    matmul_args args = {ROWS, OUT, IN, matrix_plain(x, IN), weights, backward, .c = {whole[0], OUT}};
    matmul(ctx, &args);
    for (size_t rows = 1; rows <= 7; rows++) {
        float part[ROWS][OUT];
        args.m = rows;
        args.a.data = x + rows * IN;
        args.c.data = part[0];
        matmul(ctx, &args);
        ck_assert(memcmp(part, whole[rows], rows * sizeof part[0]) == 0);
    }
    packed_free(weights);
    drover_context_free(ctx);
}
