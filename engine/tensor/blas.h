/* OpenBLAS, loaded on first use and kept for the life of the process. Safe from any thread.
 *
 * Linking it would cost every start-up its relocations and a set of spinning threads. It is loaded with
 * none of its own: the context's threads each call it on their share of a product.
 */
#ifndef DROVER_ENGINE_TENSOR_BLAS_H
#define DROVER_ENGINE_TENSOR_BLAS_H

#include <drover/error.h>

/* CBLAS's constants. */
enum { BLAS_ROW_MAJOR = 101, BLAS_PLAIN = 111, BLAS_TRANSPOSED = 112 };

typedef struct {
    const char *core; /* the CPU that its kernels were written for: "Zen", "SkylakeX" */
    void (*sgemm)(int order, int a_form, int b_form, int m, int n, int k, float alpha, const float *a,
                  int lda, const float *b, int ldb, float beta, float *c, int ldc);
} blas_library;

drover_status blas_load(const blas_library **library, drover_error *err);

/* Any other function of OpenBLAS or its LAPACK, such as "dgesvd_". */
drover_status blas_symbol(const char *name, void **address, drover_error *err);

#endif
