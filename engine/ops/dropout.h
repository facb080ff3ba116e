/* What ops_dropout and a LoRA branch share. */
#ifndef DROVER_ENGINE_OPS_DROPOUT_H
#define DROVER_ENGINE_OPS_DROPOUT_H

#include "common/random.h"
#include "engine/ops/tape.h"

static inline bool dropout_is_on(const drover_context *ctx, const ops_dropout_args *dropout) {
    return ctx->recording && dropout->rate > 0;
}

static inline uint64_t dropout_key(const ops_dropout_args *dropout, size_t row) {
    return random_at(dropout->row_keys[row], dropout->site);
}

/* Masks and rescales values, or their gradient. May work in place. */
void dropout_rows(drover_context *ctx, const ops_dropout_args *dropout, float_rows x, float_rows y,
                  size_t rows, size_t cols);

#endif
