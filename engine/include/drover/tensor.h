/* Matrices with a type, and the arithmetic that shows how types mix; docs/kernels.md has the rules.
 *
 * Tensors belong to their context's current graph and last until its next one; a call on a drover_model that
 * shares the context starts one too. No call changes its operands. A graph keeps its first error, after which
 * every call returns an empty tensor, never NULL: check drover_graph_status once, before reading a result.
 */
#ifndef DROVER_TENSOR_H
#define DROVER_TENSOR_H

#include <drover/context.h>

#include <stdio.h>

typedef struct tensor drover_tensor;

/* In a `training` graph a net's ops are recorded for the backward pass, dropout is on, and batch norm
 * takes the batch's own statistics. */
void drover_graph_begin(drover_context *context, bool training);
drover_status drover_graph_status(const drover_context *context, drover_error *err);

/* Copies `values`, which are of type `dtype`, row by row. */
drover_tensor *drover_tensor_from(drover_context *context, drover_dtype dtype, const void *values,
                                  size_t rows, size_t cols);

drover_dtype drover_tensor_dtype(const drover_tensor *t);
size_t drover_tensor_rows(const drover_tensor *t);
size_t drover_tensor_cols(const drover_tensor *t);
/* One row, in the tensor's own type. */
const void *drover_tensor_row(const drover_tensor *t, size_t row);

/* Copies every value out as a float. Does nothing once the graph has failed. */
void drover_tensor_read(drover_context *context, const drover_tensor *t, float *values);
/* Writes a line such as "fp16 [[1, 2.5], [3, 4]]". */
void drover_tensor_print(const drover_context *context, const drover_tensor *t, FILE *to);

/* From any type to a floating one. */
drover_tensor *drover_tensor_cast(drover_context *context, drover_tensor *x, drover_dtype dtype);

/* Element by element, in the type that drover_dtype_promote gives, which must be a floating one. */
drover_tensor *drover_tensor_add(drover_context *context, drover_tensor *a, drover_tensor *b);
drover_tensor *drover_tensor_multiply(drover_context *context, drover_tensor *a, drover_tensor *b);
drover_tensor *drover_tensor_scale(drover_context *context, drover_tensor *x, float factor);

#endif
