/* What a captain asks of a member. A request is this header and then its payload, as they lie in memory. Both
 * ends have one numerics version, which a change to these must raise.
 *
 * Rows and places are counted within the member's slice, which is [rows, cols] below. A reply is empty unless
 * it is given after an arrow.
 */
#ifndef DROVER_ENGINE_TENSOR_TEAM_REQUESTS_H
#define DROVER_ENGINE_TENSOR_TEAM_REQUESTS_H

#include <stdint.h>

enum {
    /* The captain cuts its work so that a request and its reply have about this many floats at most. */
    TEAM_PIECE_FLOATS = 1 << 20,
    /* A vector has a value for each weight that trains: the weights themselves, a gradient or a moment. The
     * weights are vector 0, and any other is zeros until it is first used. */
    TEAM_MAX_VECTORS = 72,
    TEAM_MAX_MATRICES = 1 << 17
};

typedef enum {
    TEAM_BEGIN,    /* a team_plan -> one byte, if it holds all of that plan already; else it drops all */
    TEAM_HOLD,     /* a team_slice, then the stored tensor's name; without one, TEAM_SET_ROWS follows */
    TEAM_SET_ROWS, /* [count, cols], for the rows from `first` */
    TEAM_GET_ROWS, /* `count` row numbers -> [count, cols] */

    TEAM_FORWARD,    /* x [count, cols] -> x W' [count, rows]; in short sums unless `run` is 0 */
    TEAM_BACKWARD,   /* dy [count, rows], then with `accumulate` dx [count, cols] -> dx + dy W */
    TEAM_ADD_WEIGHT, /* dy, then x: vector += dy' x */
    TEAM_ADD_ROWS,   /* `count` row numbers, then [count, cols]: each is added to that row of the vector */

    TEAM_READ,    /* -> the vector's `count` values from `first` */
    TEAM_WRITE,   /* those values */
    TEAM_SQUARES, /* -> the sum of the squares of each of `count` runs from `first`, each `run` long */

    /* These are about all the matrices that train. */
    TEAM_FORGET,     /* drops every vector but the weights */
    TEAM_ZERO,       /* vector = 0 */
    TEAM_ACCUMULATE, /* vector += others[0] */
    TEAM_STEP        /* a kernel_adamw, whose gradient is the vector and whose moments are the others */
} team_request_kind;

typedef struct {
    uint32_t kind, matrix;
    uint32_t vector, others[2];
    uint32_t rounding, accumulate; /* as in matmul_args */
    uint32_t run;
    uint64_t first, count;
} team_request;

typedef struct {
    uint32_t size, member, precision, matrices;
    uint32_t frozen; /* all the matrices are, so that the slices follow from the files and the rest of this */
} team_plan;

typedef struct {
    uint32_t first, rows, cols; /* `first` is in the whole matrix; `rows` may be 0 */
    uint32_t role, conv1d, trains;
} team_slice;

#endif
