/* Language modelling. Each graded token is a target, with the loss -log p(token | the tokens before it). */
#include "engine/train/objectives/objective.h"

static void loss(const objective_pass *pass, float *losses) {
    drover_context *ctx = pass->model->ctx;
    batch_reads reads;
    if (!batch_read_graded(ctx, &pass->batch, pass->rows, &reads))
        return;
    tensor *states = forward_states(pass->model, &pass->batch, &reads); /* [targets, hidden] */
    ops_linear_args lm_head = forward_lm_head(pass->model, &pass->batch, &reads);
    ops_linear_cross_entropy(ctx, states, &lm_head, reads.targets, pass->weight, losses);
}

const objective objective_causal_lm = {model_check_lm_head, NULL, batch_graded_length, batch_graded_count,
                                       .loss = loss};
