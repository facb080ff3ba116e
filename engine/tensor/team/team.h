/* The captain's side of <drover/team.h>: matrices that are cut by outputs, and all that is done with them.
 *
 * No sum changes its order. An output lies whole with one holder, so a forward product and a weight's
 * gradient are those of the slices. A backward product is one chain of sums over the outputs, which each
 * holder goes on with from where the one before it stopped.
 *
 * The captain is the last holder, and its slice is never empty. A cut parameter keeps the rows of the whole,
 * while its `packed`, `values` and `gradient` are those of that slice.
 *
 * A team keeps its first error, and then sends nothing and gives zeros. A function that takes a context fails
 * the step with that error; after any other, ask team_status.
 */
#ifndef DROVER_ENGINE_TENSOR_TEAM_TEAM_H
#define DROVER_ENGINE_TENSOR_TEAM_TEAM_H

#include <drover/team.h>

#include "engine/tensor/matmul/matmul.h"
#include "engine/tensor/parameter.h"

typedef struct team team;

typedef struct parameter_cut {
    team *team;
    uint32_t matrix, captain;             /* its number, and the last holder's */
    uint32_t starts[DROVER_MAX_TEAM + 1]; /* holder h has the rows from starts[h] to starts[h + 1] */
    uint32_t gradient;                    /* the vector that the parameter's is part of */
} parameter_cut;

static inline size_t cut_rows(const parameter_cut *cut, uint32_t holder) {
    return cut->starts[holder + 1] - cut->starts[holder];
}

/* The captain's first row. */
static inline size_t cut_own_first(const parameter_cut *cut) {
    return cut->starts[cut->captain];
}

/* ---- team.c ---- */

drover_status team_create(const drover_team *link, team **made, drover_error *err);
void team_free(team *t);
/* Forgets any error. False if the new members could not take the old ones' places. */
bool team_relink(team *t, const drover_team *link);
/* `t` may be NULL. */
drover_status team_status(const team *t, drover_error *err);
void team_fail_step(const team *t, drover_context *ctx);

/* Cuts a matrix at multiples of `unit` rows, so as to even out what the holders have. */
void team_cut(team *t, const parameter *p, size_t unit, parameter_cut *cut);

/* ---- products.c ---- */

/* As matmul, where b is `w`: args are those of the whole product, and a is plain. */
void team_multiply(drover_context *ctx, const parameter *w, const matmul_args *args);
/* w's gradient += dy' x. */
void team_add_weight(drover_context *ctx, const parameter *w, float_rows dy, float_rows x, size_t rows,
                     drover_dtype rounding);

/* ---- rows.c. Here a negative id is passed over. ---- */

/* Writes row ids[i] of `p` to row i of `out`. */
void team_get_rows(const parameter *p, const int32_t *ids, size_t count, float_rows out);
/* For a caller that may go on to the rows that follow. */
void team_get_row(const parameter *p, size_t row, float *values);
/* Adds row i of `dy` to row ids[i] of p's gradient, in order. */
void team_add_to_rows(drover_context *ctx, const parameter *p, const int32_t *ids, size_t count,
                      float_rows dy);
/* Of a parameter that has values. */
void team_set_row(const parameter *p, size_t row, const float *values);

/* ---- vectors.c ----
 *
 * A vector of the set that trains is named by the captain's part of it, which is laid out as the set's
 * values. Places count through the whole vector, as one process would lay it out, and on into the spare
 * values. */

/* For a set that has been placed. False if memory runs out. */
bool team_map_set(team *t, const parameter_set *set);
size_t team_whole_count(const team *t);
uint32_t team_vector(team *t, const float *vector);

void team_read(team *t, const float *vector, size_t first, size_t count, void *values);
void team_write(team *t, float *vector, size_t first, size_t count, const void *values);
/* The sum, in order and in double, of the fp32 sums of the squares of each `run` values. */
double team_sum_squares(drover_context *ctx, team *t, const float *vector, size_t run);

/* Each does to the members' parts what its caller does to the captain's, and nothing if `t` is NULL. */
void team_forget_vectors(team *t);
void team_zero(team *t, const float *vector);
void team_accumulate(team *t, const float *sums, const float *vector);
/* Leaves the gradient zero. */
void team_step(team *t, const kernel_adamw *step, const float *gradient, const float *mean,
               const float *variance);

#endif
