#include <drover/analysis.h>

#include "common/error.h"
#include "engine/kernels/float_mode.h"
#include "engine/tensor/blas.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* <B1 A1, B2 A2> is the sum over i and j of (B1' B2)[i][j] (A1 A2')[i][j]. */
drover_status drover_update_dot(const drover_adapter_module *first, const drover_adapter_module *second,
                                double *dot, drover_error *err) {
    FLOAT_DEFAULTS;
    double *b_products = malloc(second->rank * sizeof *b_products);
    if (!b_products)
        return error_memory(err);
    double sum = 0;
    for (size_t i = 0; i < first->rank; i++) {
        memset(b_products, 0, second->rank * sizeof *b_products);
        for (size_t row = 0; row < first->out; row++)
            for (size_t j = 0; j < second->rank; j++)
                b_products[j] += (double)first->b[row * first->rank + i] * second->b[row * second->rank + j];
        for (size_t j = 0; j < second->rank; j++) {
            double a_product = 0;
            for (size_t col = 0; col < first->in; col++)
                a_product += (double)first->a[i * first->in + col] * second->a[j * first->in + col];
            sum += a_product * b_products[j];
        }
    }
    free(b_products);
    *dot = sum * first->scale * second->scale;
    return DROVER_OK;
}

double drover_effective_rank(const double *singular_values, size_t count) {
    FLOAT_DEFAULTS;
    double total = 0, entropy = 0;
    for (size_t i = 0; i < count; i++)
        total += singular_values[i];
    for (size_t i = 0; i < count; i++)
        if (singular_values[i] > 0)
            entropy -= singular_values[i] / total * log(singular_values[i] / total);
    return total > 0 ? exp(entropy) : 0;
}

/* ---- Singular values. With B = Q1 R1 and A' = Q2 R2, those of B A are those of the small R1 R2'. ---- */

/* Fortran's: matrices go by columns, and each string's length follows the arguments. */
typedef void geqrf_fn(const int *m, const int *n, double *a, const int *lda, double *tau, double *work,
                      const int *lwork, int *info);
typedef void gesvd_fn(const char *jobu, const char *jobvt, const int *m, const int *n, double *a,
                      const int *lda, double *s, double *u, const int *ldu, double *vt, const int *ldvt,
                      double *work, const int *lwork, int *info, size_t jobu_length, size_t jobvt_length);

/* LAPACK's scratch, in values for each unit of rank: above its minimum of 5, to let it work in blocks. */
enum { WORK_PER_RANK = 80 };

static drover_status find_lapack(geqrf_fn **geqrf, gesvd_fn **gesvd, drover_error *err) {
    void *address;
    TRY(blas_symbol("dgeqrf_", &address, err));
    memcpy(geqrf, &address, sizeof address);
    TRY(blas_symbol("dgesvd_", &address, err));
    memcpy(gesvd, &address, sizeof address);
    return DROVER_OK;
}

static bool widen_factors(const drover_adapter_module *module, double *b, double *a) {
    bool finite = true;
    for (size_t r = 0; r < module->rank; r++) {
        for (size_t row = 0; row < module->out; row++, b++) {
            *b = (double)module->scale * module->b[row * module->rank + r];
            finite &= isfinite(*b) != 0;
        }
        for (size_t col = 0; col < module->in; col++, a++) {
            *a = module->a[r * module->in + col];
            finite &= isfinite(*a) != 0;
        }
    }
    return finite;
}

/* `memory` is zeroed, and has room for both factors, the core, and LAPACK's scratch. */
static drover_status decompose(const drover_adapter_module *module, double *memory, double *values,
                               drover_error *err) {
    geqrf_fn *geqrf;
    gesvd_fn *gesvd;
    TRY(find_lapack(&geqrf, &gesvd, err));
    size_t rank = module->rank;
    double *b = memory, *a = b + rank * module->out, *core = a + rank * module->in;
    double *tau = core + rank * rank, *work = tau + rank;
    if (!widen_factors(module, b, a))
        return error_input(err, "%s holds values that are not finite", module->name);

    int out = (int)module->out, in = (int)module->in, n = (int)rank, work_size = n * WORK_PER_RANK, one = 1;
    int b_info = 0, a_info = 0, core_info = 0;
    geqrf(&out, &n, b, &out, tau, work, &work_size, &b_info);
    geqrf(&in, &n, a, &in, tau, work, &work_size, &a_info);
    for (size_t k = 0; k < rank; k++)
        for (size_t j = 0; j <= k && j < module->in; j++)
            for (size_t i = 0; i <= k && i < module->out; i++)
                core[j * rank + i] += b[k * module->out + i] * a[k * module->in + j];
    gesvd("N", "N", &n, &n, core, &n, values, NULL, &one, NULL, &one, work, &work_size, &core_info, 1, 1);
    if (b_info != 0 || a_info != 0 || core_info != 0)
        return error_set(err, DROVER_ERROR_FAILED, "LAPACK found no singular values for %s", module->name);
    return DROVER_OK;
}

drover_status drover_update_singular_values(const drover_adapter_module *module, double *values,
                                            drover_error *err) {
    FLOAT_DEFAULTS;
    size_t per_rank = (size_t)module->out + module->in + module->rank + 1 + WORK_PER_RANK;
    double *memory = calloc(module->rank * per_rank, sizeof *memory);
    drover_status status = memory ? decompose(module, memory, values, err) : error_memory(err);
    free(memory);
    return status;
}
