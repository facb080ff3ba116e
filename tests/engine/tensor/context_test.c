#include "engine/tensor/context.h"
#include "engine/tensor/packed.h"
#include "tests/support/fault.h"
#include "tests/support/test.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

TEST(names_parse_back_and_unknown_ones_list_the_known) {
    drover_precision precision;
    drover_backend backend;
    for (drover_precision each = 0; each <= DROVER_PRECISION_INT4; each++) {
        ASSERT_OK(drover_precision_parse(drover_precision_name(each), &precision, &test_err));
        ck_assert_int_eq(precision, each);
    }
    ASSERT_ERROR(drover_precision_parse("fp8", &precision, &test_err), DROVER_ERROR_INPUT,
                 "'fp8': expected one of fp32, bf16, fp16, int8, pure_bf16, pure_fp16, as_stored");
    ASSERT_OK(drover_backend_parse("blas", &backend, &test_err));
    ck_assert_str_eq(drover_backend_name(backend), "blas");
    ASSERT_ERROR(drover_backend_parse("mkl", &backend, &test_err), DROVER_ERROR_INPUT, "native or blas");
}

TEST(as_stored_follows_the_file) {
    drover_precision stored = DROVER_PRECISION_AS_STORED;
    ck_assert_int_eq(drover_precision_resolve(stored, DROVER_DTYPE_BF16), DROVER_PRECISION_PURE_BF16);
    ck_assert_int_eq(drover_precision_resolve(stored, DROVER_DTYPE_FP16), DROVER_PRECISION_PURE_FP16);
    ck_assert_int_eq(drover_precision_resolve(stored, DROVER_DTYPE_FP32), DROVER_PRECISION_FP32);
    ck_assert_int_eq(drover_precision_resolve(DROVER_PRECISION_INT8, DROVER_DTYPE_BF16),
                     DROVER_PRECISION_INT8);
}

TEST(promotion_is_the_same_in_either_order) {
    static const drover_dtype rules[][3] = {
        {DROVER_DTYPE_FP16, DROVER_DTYPE_FP16, DROVER_DTYPE_FP16},
        {DROVER_DTYPE_FP16, DROVER_DTYPE_FP32, DROVER_DTYPE_FP32},
        {DROVER_DTYPE_BF16, DROVER_DTYPE_FP32, DROVER_DTYPE_FP32},
        {DROVER_DTYPE_BF16, DROVER_DTYPE_FP16, DROVER_DTYPE_FP32},
        {DROVER_DTYPE_UINT8, DROVER_DTYPE_FP16, DROVER_DTYPE_FP16},
        {DROVER_DTYPE_UINT8, DROVER_DTYPE_INT8, DROVER_DTYPE_INT32},
    };
    for (size_t i = 0; i < ARRAY_COUNT(rules); i++) {
        ck_assert_int_eq(drover_dtype_promote(rules[i][0], rules[i][1]), rules[i][2]);
        ck_assert_int_eq(drover_dtype_promote(rules[i][1], rules[i][0]), rules[i][2]);
    }
}

TEST(the_environment_forces_a_kernel_set) {
    drover_context *ctx = NULL;
    setenv("DROVER_ISA", "scalar", 1);
    ASSERT_OK(drover_context_create(NULL, &ctx, &test_err));
    ck_assert_str_eq(drover_context_isa(ctx), "scalar");
    drover_arithmetic bf16 = drover_context_arithmetic(ctx, DROVER_PRECISION_BF16);
    ck_assert_str_eq(bf16.kernel, "scalar fma");
    ck_assert(bf16.storage == DROVER_DTYPE_BF16 && bf16.arithmetic == DROVER_DTYPE_FP32);
    ck_assert_int_eq(drover_context_arithmetic(ctx, DROVER_PRECISION_INT8).accumulator, DROVER_DTYPE_INT32);
    drover_context_free(ctx);

    setenv("DROVER_ISA", "sse9", 1);
    ASSERT_ERROR(drover_context_create(NULL, &ctx, &test_err), DROVER_ERROR_INPUT,
                 "DROVER_ISA is 'sse9', but the kernel sets that this CPU runs are: scalar");
    ck_assert_ptr_null(drover_default_isa());
}

TEST(openblas_starts_no_threads_and_runs_this_cpus_kernels) {
    drover_context *ctx = NULL;
    unsetenv("OPENBLAS_NUM_THREADS");
    unsetenv("OPENBLAS_CORETYPE");
    ASSERT_OK(
        drover_context_create(&(drover_context_options){1, DROVER_BACKEND_BLAS, NULL}, &ctx, &test_err));
    glob_t threads;
    ck_assert_int_eq(glob("/proc/self/task/*", 0, NULL, &threads), 0);
    ck_assert_uint_eq(threads.gl_pathc, 1);
    globfree(&threads);
    ck_assert_ptr_null(getenv("OPENBLAS_NUM_THREADS"));
    kernel_set set;
    if (kernel_set_find("avx2", &set))
        ASSERT_CONTAINS(kernel_set_find("avx512", &set) ? "SkylakeX" : "Haswell Zen", ctx->blas->core);
    ck_assert_int_eq(drover_context_arithmetic(ctx, DROVER_PRECISION_INT8).arithmetic, DROVER_DTYPE_FP32);
    void *address = NULL;
    ASSERT_OK(blas_symbol("dgesvd_", &address, &test_err));
    ASSERT_ERROR(blas_symbol("no_such_", &address, &test_err), DROVER_ERROR_FAILED, "no_such_");
    drover_context_free(ctx);
}

static drover_status take_a_step(drover_context *ctx, drover_error *err) {
    step_begin(ctx, false);
    for (size_t megabytes = 1; megabytes < 30; megabytes *= 3)
        step_alloc(ctx, megabytes, 1 << 20);
    return step_status(ctx, err);
}

TEST(any_allocation_may_fail_and_a_repeated_step_makes_none) {
    for (size_t n = 0;; n++) {
        drover_context *ctx = NULL;
        packed *matrix = NULL;
        fault_arm(FAULT_ALLOCATION, n);
        drover_status status =
            drover_context_create(&(drover_context_options){.threads = 2}, &ctx, &test_err);
        if (status == DROVER_OK)
            status = packed_create(20, 20, DROVER_PRECISION_FP32, PACKED_LAYER, &matrix, &test_err);
        if (status == DROVER_OK)
            status = take_a_step(ctx, &test_err);
        bool failed = fault_disarm();
        ck_assert_int_eq(status, failed ? DROVER_ERROR_MEMORY : DROVER_OK);
        if (!failed) {
            fault_arm(FAULT_ALLOCATION, 0);
            take_a_step(ctx, &test_err);
            bool allocated = fault_disarm();
            ck_assert(!allocated);
        }
        packed_free(matrix);
        drover_context_free(ctx);
        if (!failed)
            break;
    }
}

TEST(keeping_a_tensor_frees_the_rest) {
    drover_context *ctx = NULL;
    ASSERT_OK(drover_context_create(NULL, &ctx, &test_err));
    step_begin(ctx, false);
    step_mark mark = step_get_mark(ctx);
    tensor_new(ctx, DROVER_DTYPE_FP32, 100, 100);
    tensor *t = tensor_new(ctx, DROVER_DTYPE_FP32, 2, 3);
    memcpy(t->data, (float[]){1, 2, 3, 4, 5, 6}, 6 * sizeof(float));
    t = step_keep(ctx, mark, tensor_columns(ctx, t, 1, 2));
    const float *kept = t->data;
    ck_assert(kept[0] == 2 && kept[1] == 3 && kept[2] == 5 && kept[3] == 6);
    ck_assert_uint_lt(step_get_mark(ctx).used, 1000);
    drover_context_free(ctx);
}
