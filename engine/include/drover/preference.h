/* Pairs of replies, for direct preference optimisation (DROVER_TASK_DPO).
 *
 * A pair is one drover_example: the whole chosen row, prompt and all, and from `second_start` on the whole
 * rejected row. `graded` marks both replies, and each row may be max_positions long. What the two rows begin
 * with alike is computed once. A row's score is the log-likelihood of its graded tokens.
 */
#ifndef DROVER_PREFERENCE_H
#define DROVER_PREFERENCE_H

#include <drover/model.h>

/* `scores` is [count, 2]: the chosen row's, then the rejected row's. */
drover_status drover_eval_pairs(drover_model *model, const drover_example *pairs, size_t count, float *scores,
                                drover_error *err);

/* As TRL logs them. */
typedef struct {
    double chosen_reward, rejected_reward; /* beta * (the score - the reference's) */
    double margin;                         /* their difference */
    double loss;                           /* -log sigmoid(margin) */
    bool correct;                          /* the margin is above 0 */
} drover_preference;

drover_preference drover_preference_of(double beta, const float scores[2], const float reference[2]);

#endif
