/* What an adapter does to its base: the size and spectrum of each update, and the base with it folded in.
 *
 * A module's update is the matrix scale * B A. Only merging ever forms it; the rest works on the factors.
 */
#ifndef DROVER_ANALYSIS_H
#define DROVER_ANALYSIS_H

#include <drover/adapter.h>

/* The sum of the products of two updates' elements. Both have the same `in` and `out`. Of an update with
 * itself, this is the square of its Frobenius norm. */
drover_status drover_update_dot(const drover_adapter_module *first, const drover_adapter_module *second,
                                double *dot, drover_error *err);

/* Writes `rank` values, largest first. Loads LAPACK on first use. */
drover_status drover_update_singular_values(const drover_adapter_module *module, double *values,
                                            drover_error *err);

/* The exponential of the entropy of the values' shares: n for n equal values, and 0 if all are zero. */
double drover_effective_rank(const double *singular_values, size_t count);

/* What storing the merged weights in a 16-bit type does to the update. */
typedef struct {
    double relative_error; /* |round(W + update) - round(W) - update| / |update| */
    double
        vanished_share; /* of the weights that the update changes, those that round back to what they were */
} drover_rounding_loss;

typedef struct {
    double update_norm; /* over all modules */
    bool untied;        /* the output head was tied to the embeddings, and the adapter changes it */
    drover_rounding_loss bf16, fp16;
} drover_merge_report;

/* Writes config.json and model.safetensors into an existing folder: the base with each update added in
 * fp32 and then rounded, once, to `dtype`, which is fp32, bf16 or fp16. An adapter with a head makes it a
 * sequence classifier. Holds one tensor in memory at a time. */
drover_status drover_adapter_merge(const drover_files *base, const drover_adapter *adapter,
                                   drover_dtype dtype, const char *folder, drover_merge_report *report,
                                   drover_error *err);

#endif
