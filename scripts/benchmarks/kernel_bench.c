/* Times the frozen product in each precision, beside the CPU's FMA peak and OpenBLAS, on one thread.
 *
 *     kernel_bench [ROWS [OUT IN]]
 *
 * The contenders take turns in short rounds, because a machine's speed drifts. Each product reads other
 * weights than the last, so that they come from memory, as a model's do.
 */
#include "common/error.h"
#include "common/random.h"
#include "engine/tensor/matmul/matmul.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { ROUNDS = 9, PRECISIONS = 6, WEIGHTS_IN_ALL = 24 << 20, PEAK_STEPS = 1000000, CHAINS = 12 };

static const drover_precision precisions[PRECISIONS] = {DROVER_PRECISION_FP32, DROVER_PRECISION_BF16,
                                                        DROVER_PRECISION_FP16, DROVER_PRECISION_INT16,
                                                        DROVER_PRECISION_INT8, DROVER_PRECISION_INT4};

/* The columns of the table, after one for each precision forward and one for each backward. */
enum { OPENBLAS = 2 * PRECISIONS, PEAK, COLUMNS };

static double cpu_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

#if defined(__x86_64__)
#define FMA_CHAINS(r) ".irp i,0,1,2,3,4,5,6,7,8,9,10,11\n vfmadd231ps %%" r "14, %%" r "15, %%" r "\\i\n.endr"
#define VECTORS                                                                                              \
    "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",        \
        "xmm12", "xmm13", "xmm14", "xmm15"

/* Independent multiply-adds on registers. Returns how many were made. */
static double run_peak(const char *isa) {
    bool wide = strcmp(isa, "avx512") == 0;
    if (!wide && strcmp(isa, "avx2") != 0)
        return 0;
    __asm__ volatile("vzeroall" ::: VECTORS);
    for (int i = 0; wide && i < PEAK_STEPS; i++)
        __asm__ volatile(FMA_CHAINS("zmm")::: VECTORS);
    for (int i = 0; !wide && i < PEAK_STEPS; i++)
        __asm__ volatile(FMA_CHAINS("ymm")::: VECTORS);
    __asm__ volatile("vzeroupper" ::: VECTORS);
    return (double)PEAK_STEPS * CHAINS * (wide ? 16 : 8);
}
#else
static double run_peak(const char *isa) {
    (void)isa;
    return 0;
}
#endif

typedef struct {
    drover_context *ctx;
    const blas_library *blas;
    size_t out, in, copies;
    float *values; /* all the copies, as [out, in] */
    packed **weights[PRECISIONS];
    float *x, *y;
} bench;

static float *random_values(drover_context *ctx, size_t count) {
    float *values = step_alloc(ctx, count, sizeof *values);
    for (size_t i = 0; values && i < count; i++)
        values[i] = (float)random_unit(random_at(1, i)) - 0.5F;
    return values;
}

static drover_status prepare(bench *b, size_t most_rows, drover_error *err) {
    step_begin(b->ctx, false);
    b->copies = 1 + WEIGHTS_IN_ALL / (b->out * b->in);
    b->values = random_values(b->ctx, b->copies * b->out * b->in);
    b->x = random_values(b->ctx, most_rows * (b->out + b->in));
    b->y = random_values(b->ctx, most_rows * (b->out + b->in));
    for (size_t p = 0; p < PRECISIONS; p++) {
        b->weights[p] = step_alloc(b->ctx, b->copies, sizeof(packed *));
        TRY(step_status(b->ctx, err));
        for (size_t i = 0; i < b->copies; i++) {
            TRY(packed_create(b->out, b->in, precisions[p], PACKED_LAYER, &b->weights[p][i], err));
            packed_set_outputs(b->ctx, b->weights[p][i], 0, b->out, b->values + i * b->out * b->in);
        }
    }
    return DROVER_OK;
}

static double run_column(const bench *b, size_t column, size_t rows) {
    if (column == PEAK)
        return run_peak(drover_context_isa(b->ctx));
    bool backward = column >= PRECISIONS;
    size_t n = backward ? b->in : b->out;
    size_t k = backward ? b->out : b->in;
    for (size_t i = 0; i < b->copies; i++) {
        if (column == OPENBLAS)
            b->blas->sgemm(BLAS_ROW_MAJOR, BLAS_PLAIN, BLAS_TRANSPOSED, (int)rows, (int)b->out, (int)b->in, 1,
                           b->x, (int)b->in, b->values + i * n * k, (int)b->in, 0, b->y, (int)b->out);
        else
            matmul(b->ctx, &(matmul_args){rows, n, k, matrix_plain(b->x, k),
                                          b->weights[column % PRECISIONS][i], backward, .c = {b->y, n}});
    }
    return (double)(b->copies * rows * n * k);
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void measure(const bench *b, size_t rows) {
    double rates[COLUMNS][ROUNDS];
    for (size_t round = 0; round < ROUNDS; round++) {
        for (size_t column = 0; column < COLUMNS; column++) {
            double start = cpu_s();
            double terms = run_column(b, column, rows);
            rates[column][round] = 2 * terms / (cpu_s() - start) / 1e9;
        }
    }
    printf("%5zu %5zu %5zu", rows, b->out, b->in);
    for (size_t column = 0; column < COLUMNS; column++) {
        qsort(rates[column], ROUNDS, sizeof(double), compare_doubles);
        printf(" %8.1f", rates[column][ROUNDS / 2]);
    }
    if (rates[PEAK][0] > 0)
        printf(" %8.0f%%", 100 * rates[0][ROUNDS / 2] / rates[PEAK][ROUNDS / 2]);
    printf("\n");
}

static drover_status run(const size_t (*shapes)[2], size_t shape_count, const size_t *rows, size_t row_count,
                         drover_error *err) {
    bench b = {0};
    TRY(blas_load(&b.blas, err));
    TRY(drover_context_create(&(drover_context_options){.threads = 1}, &b.ctx, err));
    printf("Median GFLOP/s on one thread: %s, and OpenBLAS for %s. A ' marks the backward product.\n",
           drover_context_isa(b.ctx), b.blas->core);
    printf(" rows   out    in");
    for (size_t column = 0; column < OPENBLAS; column++)
        printf(" %7s%c", drover_precision_name(precisions[column % PRECISIONS]),
               column < PRECISIONS ? ' ' : '\'');
    printf(" OpenBLAS     peak fp32/peak\n");
    for (size_t s = 0; s < shape_count; s++) {
        b.out = shapes[s][0];
        b.in = shapes[s][1];
        TRY(prepare(&b, rows[row_count - 1], err));
        for (size_t r = 0; r < row_count; r++)
            measure(&b, rows[r]);
        for (size_t i = 0; i < PRECISIONS * b.copies; i++)
            packed_free(b.weights[i / b.copies][i % b.copies]);
    }
    drover_status status = step_status(b.ctx, err);
    drover_context_free(b.ctx);
    return status;
}

int main(int argc, char **argv) {
    static const size_t shapes[][2] = {{2304, 768}, {768, 3072}, {1536, 576}};
    static const size_t rows[] = {1, 64, 128, 512};
    size_t given[3] = {0};
    bool valid = argc != 3 && argc <= 4;
    for (int i = 1; valid && i < argc; i++) {
        given[i - 1] = strtoul(argv[i], NULL, 10);
        valid = given[i - 1] > 0 && given[i - 1] <= 1 << 20;
    }
    if (!valid) {
        fprintf(stderr, "usage: %s [ROWS [OUT IN]]\n", argv[0]);
        return 2;
    }
    const size_t shape[][2] = {{given[1], given[2]}};
    drover_error err;
    if (run(argc == 4 ? shape : shapes, argc == 4 ? 1 : ARRAY_COUNT(shapes), argc > 1 ? given : rows,
            argc > 1 ? 1 : ARRAY_COUNT(rows), &err) == DROVER_OK)
        return 0;
    fprintf(stderr, "%s\n", err.message);
    return 1;
}
