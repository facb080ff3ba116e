/* A parameter: any weight of any model, adapter or net. Every op takes its weights in this form.
 *
 * It is held either packed, in the format that its precision multiplies, or as fp32 values. Only the second
 * can train, and it does so while it has a gradient. A frozen one costs no gradient.
 */
#ifndef DROVER_ENGINE_TENSOR_PARAMETER_H
#define DROVER_ENGINE_TENSOR_PARAMETER_H

#include "engine/tensor/packed.h"

typedef struct parameter {
    const char *name;
    size_t rows, cols; /* a linear layer's [outputs, inputs], a table's [ids, width], a vector's [1, n] */

    packed *packed;
    float *values;
    float *gradient; /* laid out as the values; the backward pass adds to it */
    /* Of fp32 values: the type that both inputs of each product, forward and backward, are rounded to. */
    drover_dtype rounding;
    bool fp32_backward;       /* a linear layer rounds only in the forward pass */
    bool short_sums;          /* of the forward product, as in matmul_args */
    drover_dtype activations; /* the narrowest type of a result */
    size_t padding;           /* 1 + the row of a table that look-ups do not train, as padding_idx; or 0 */

    /* A patch: row i stands for row ids[i] of the table `under`, which it may lengthen. The ids rise. */
    const struct parameter *under;
    const int32_t *ids;

    struct parameter_cut *cut; /* unless NULL, a team holds it between them: see team/team.h */

    /* Of a checkpoint's tensor. */
    const char *stored_name;
    packed_role role;
    int32_t layer; /* -1 outside the layers */
    bool is_vector;
    bool conv1d; /* stored as [cols, rows] */

    struct parameter *next; /* in its set */
} parameter;

/* The rows that its `packed`, `values` and `gradient` have. */
size_t parameter_held_rows(const parameter *p);

/* These see a patch together with all that is under it. */

size_t parameter_height(const parameter *p);
/* The lowest, which is no patch. */
const parameter *parameter_base(const parameter *p);
/* The parameter that holds the row, and its index there. */
const parameter *parameter_find_row(const parameter *p, size_t *row);
/* One row, as it is held. A team that has failed gives zeros, so outside a step ask parameter_status next. */
void parameter_get_row(const parameter *p, size_t row, float *values);
drover_status parameter_status(const parameter *p, drover_error *err);
/* The mean of the first `rows`, which is where transformers starts a new token. False if memory runs out. */
bool parameter_mean_row(const parameter *p, size_t rows, float *mean);
/* Gives that mean of its first rows to the others, of fp32 values. */
bool parameter_fill_with_mean(const parameter *p, size_t first_rows);

/* A frozen copy of some rows, in the current step's memory. May fail the step. `p` is not cut. */
parameter parameter_select_rows(drover_context *ctx, const parameter *p, const int32_t *rows, size_t count);

/* Where `id` is among rising ids, or -1. */
ptrdiff_t parameter_find_id(const int32_t *ids, size_t count, size_t id);
int parameter_compare_ids(const void *left, const void *right);

/* Parameters that train together. Their values are pieces of one vector, which is what an optimiser steps, a
 * checkpoint holds and workers exchange; a gradient is laid out alike. A set borrows its members. */
typedef struct {
    parameter *first, *last;
    float *values;
    size_t count;
    size_t decayed_count; /* weight decay spares the values after these */
    struct team *team;    /* whose members hold more of it than these values; or NULL */
} parameter_set;

/* A set's vector has room for this many values after its own, so that a gradient can carry sums along. */
enum { PARAMETER_SET_SPARE = 3 };

void parameter_set_add(parameter_set *set, parameter *member);
/* Gives the members zeros, in a new vector that pages_free releases. False if memory runs out. */
bool parameter_set_place(parameter_set *set);
/* Points each member at its part of `gradient`. */
void parameter_set_bind(const parameter_set *set, float *gradient);

/* These see a vector that is laid out as the set's values as one process would hold it, even if it is a
 * team's captain's part. `values` are floats, and need not be aligned. */
size_t parameter_set_whole(const parameter_set *set);
void parameter_set_read(const parameter_set *set, const float *vector, size_t first, size_t count,
                        void *values);
void parameter_set_write(const parameter_set *set, float *vector, size_t first, size_t count,
                         const void *values);

#endif
