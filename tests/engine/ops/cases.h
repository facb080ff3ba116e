/* One list of small graphs, which between them use every op. Each test of cases_test.c runs all of them. */
#ifndef DROVER_TESTS_ENGINE_OPS_CASES_H
#define DROVER_TESTS_ENGINE_OPS_CASES_H

#include "engine/ops/ops.h"

enum { CASE_MAX_VALUES = 400000, CASE_MAX_INPUTS = 8, OP_CASE_COUNT = 29 };

/* What a graph is built from. Its trainable inputs are consecutive pieces of `values`. */
typedef struct {
    drover_context *ctx;
    drover_precision precision;
    const float *values;
    float *grads;
    size_t used, input_count;
    size_t input_ends[CASE_MAX_INPUTS];
    packed *weight;
} case_inputs;

/* A graph that ends in a loss returns the rows' losses, and has started its own gradient. */
typedef struct {
    const char *name;
    tensor *(*build)(case_inputs *in, int variant);
    int variant;
} op_case;

extern const op_case op_cases[OP_CASE_COUNT];

/* Uniform in [-1, 1). */
void fill_random(float *values, size_t count, uint64_t key);
drover_context *make_context(unsigned threads, const char *isa, drover_backend backend);

#endif
