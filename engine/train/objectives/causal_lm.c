/* Language modelling. Each graded token is a target, with the loss -log p(token | the tokens before it). */
#include "engine/train/objectives/objective.h"

#include <string.h>

/* Rows that share a graded prefix predict the same targets from the same tokens. Leaves each such read once,
 * and adds `weight` to its weight for each time. Returns the place of each read that there was. */
static const uint32_t *merge_reads(const objective_pass *pass, batch_reads *reads, float *row_weights) {
    drover_context *ctx = pass->model->ctx;
    uint32_t *latest = step_alloc(ctx, pass->batch.count, sizeof *latest); /* the place of each token's */
    uint32_t *places = step_alloc(ctx, reads->count, sizeof *places), count = 0;
    if (!latest || !places)
        return NULL;
    memset(latest, 0xff, pass->batch.count * sizeof *latest);
    for (size_t i = 0; i < reads->count; i++) {
        uint32_t *place = &latest[reads->tokens[i]];
        if (*place >= count || reads->targets[*place] != reads->targets[i]) {
            *place = count++;
            reads->tokens[*place] = reads->tokens[i];
            reads->targets[*place] = reads->targets[i];
            row_weights[*place] = 0;
        }
        places[i] = *place;
        row_weights[*place] += pass->weight;
    }
    reads->count = count;
    return places;
}

static void loss(const objective_pass *pass, float *losses) {
    drover_context *ctx = pass->model->ctx;
    batch_reads reads;
    if (!batch_read_graded(ctx, &pass->batch, pass->rows, &reads))
        return;
    size_t targets = reads.count;
    float *row_weights = step_alloc(ctx, targets, sizeof *row_weights),
          *merged = step_alloc(ctx, targets, sizeof *merged);
    const uint32_t *places = merge_reads(pass, &reads, row_weights);
    if (!places)
        return;
    tensor *states = forward_states(pass->model, &pass->batch, &reads); /* [reads, hidden] */
    ops_linear_args lm_head = forward_lm_head(pass->model, &pass->batch, &reads);
    ops_linear_cross_entropy_by_row(ctx, states, &lm_head, reads.targets, row_weights, merged);
    for (size_t i = 0; i < targets; i++)
        losses[i] = merged[places[i]];
}

const objective objective_causal_lm = {model_check_lm_head, NULL, batch_graded_length, batch_graded_count,
                                       .loss = loss};
