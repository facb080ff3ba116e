/* Direct preference optimisation. Each pair is a target, with the loss -log sigmoid(margin), where
 * margin = beta * ((chosen - its reference) - (rejected - its reference)), and each term is a log-likelihood.
 */
#include "engine/train/objectives/objective.h"

#include <drover/preference.h>

#include "engine/kernels/float_mode.h"
#include "engine/kernels/portable_math.h"

#include <math.h>

drover_preference drover_preference_of(double beta, const float scores[2], const float reference[2]) {
    FLOAT_DEFAULTS;
    double chosen = beta * ((double)scores[0] - reference[0]),
           rejected = beta * ((double)scores[1] - reference[1]);
    double margin = chosen - rejected;
    double loss = (margin < 0 ? -margin : 0) + portable_log(1 + portable_exp(-fabs(margin)));
    return (drover_preference){chosen, rejected, margin, loss, margin > 0};
}

typedef struct {
    const objective_pass *pass;
    float *losses; /* one a pair */
} pair_job;

/* By the loss of a chosen token, the pair's has the slope beta * sigmoid(-margin); by a rejected one's, minus
 * that. */
static void weigh(void *user, const float *token_losses, float *slopes) {
    const pair_job *job = user;
    const objective_pass *pass = job->pass;
    for (size_t pair = 0; pair < pass->batch.sequence_count / 2; pair++) {
        const batch_row *rows = &pass->rows[2 * pair];
        uint32_t counts[2];
        float scores[2];
        for (size_t half = 0; half < 2; half++) {
            double score = 0; /* summed as drover_eval_pairs does, so that the first margin is exactly 0 */
            counts[half] = batch_graded_count(rows[half].example);
            for (uint32_t i = 0; i < counts[half]; i++)
                score -= *token_losses++;
            scores[half] = (float)score;
        }
        double beta = pass->beta;
        drover_preference result =
            drover_preference_of(beta, scores, pass->targets.values + 2 * (size_t)rows->example->label);
        job->losses[pair] = (float)result.loss;
        pass->sums[OBJECTIVE_CHOSEN_REWARD] += (float)result.chosen_reward;
        pass->sums[OBJECTIVE_REJECTED_REWARD] += (float)result.rejected_reward;
        pass->sums[OBJECTIVE_CORRECT] += (float)result.correct;
        float slope = (float)(pass->weight * beta / (1 + portable_exp(result.margin)));
        for (uint32_t i = 0; i < counts[0] + counts[1]; i++)
            *slopes++ = i < counts[0] ? slope : -slope;
    }
}

static void loss(const objective_pass *pass, float *losses) {
    drover_context *ctx = pass->model->ctx;
    batch_reads reads;
    if (!batch_read_graded(ctx, &pass->batch, pass->rows, &reads))
        return;
    float *token_losses = step_alloc(ctx, reads.count, sizeof *token_losses);
    tensor *states = forward_states(pass->model, &pass->batch, &reads); /* [graded tokens, hidden] */
    ops_linear_args lm_head = forward_lm_head(pass->model, &pass->batch, &reads);
    ops_weighed_cross_entropy(ctx, states, &lm_head, reads.targets, weigh, &(pair_job){pass, losses},
                              token_losses);
}

const objective objective_dpo = {
    model_check_lm_head, objective_check_target_row, batch_graded_length, objective_one_target, loss,
    .pairs = true};
