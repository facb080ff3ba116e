/* Training of the adapter that is attached to a model as trainable, or of a <drover/full.h> model's own
 * weights.
 *
 * An update is: drover_trainer_gradient for each micro-batch, on any machine and in any order;
 * drover_trainer_accumulate for each, in micro-batch order; then drover_trainer_update. Its bytes
 * depend on the rows, their division into micro-batches and the options, and on nothing else. The
 * gradients are summed in a binary tree over their numbers, ((g0 + g1) + (g2 + g3)) + g4, so another
 * machine can sum a whole subtree.
 *
 * A trainer borrows the model and its trainable adapter, which stays attached while the trainer
 * lives. Updates change that adapter in place, so it can be saved or evaluated between them.
 */
#ifndef DROVER_TRAIN_H
#define DROVER_TRAIN_H

#include <drover/adapter.h>

#include <stdio.h>

typedef struct drover_trainer drover_trainer;

/* The objective. Each loss is transformers', and a mean over the update's targets. */
typedef enum {
    DROVER_TASK_CAUSAL_LM,   /* the cross-entropy of each graded token */
    DROVER_TASK_CLASSIFY,    /* the cross-entropy of each row's label */
    DROVER_TASK_MULTI_LABEL, /* binary cross-entropy with logits, averaged over a row's labels */
    DROVER_TASK_REGRESS,     /* the squared error, averaged over a row's scores */
    DROVER_TASK_DPO          /* TRL's sigmoid loss of each row, which is a pair: see <drover/preference.h> */
} drover_task;

typedef enum { DROVER_SCHEDULE_LINEAR, DROVER_SCHEDULE_COSINE, DROVER_SCHEDULE_CONSTANT } drover_schedule;

typedef struct {
    drover_task task;
    uint64_t seed; /* with stage, the step and each row's id, decides dropout */
    uint32_t stage;
    double learning_rate;
    drover_schedule schedule;
    uint64_t total_steps;
    uint64_t warmup_steps; /* if not 0, the first update has a learning rate of 0 */
    double weight_decay;   /* never applied to a bias */
    double max_grad_norm;  /* 0 turns clipping off */
} drover_train_options;

typedef struct {
    uint64_t step; /* from 1 */
    double loss;   /* the mean over the update's targets, taken before it */
    double learning_rate;
    double grad_norm; /* before clipping */
} drover_update_report;

drover_status drover_trainer_create(drover_model *model, const drover_train_options *options,
                                    drover_trainer **trainer, drover_error *err);
void drover_trainer_free(drover_trainer *trainer);

/* Multi-label and regression: `values` is [rows, the head's labels], and an example's `label` is the index of
 * its row there. Borrowed until the next call. Multi-label values are from 0 to 1. For DPO they
 * are [rows, 2]: what drover_eval_pairs gave with the reference model. */
void drover_trainer_set_targets(drover_trainer *trainer, const float *values, size_t rows);

/* DPO's beta, which is 0.1 until this is called. */
drover_status drover_trainer_set_beta(drover_trainer *trainer, double beta, drover_error *err);

typedef struct {
    double chosen, rejected; /* as in drover_preference */
    double accuracy;         /* the share of pairs whose chosen row has the higher */
} drover_rewards;

/* Means over the pairs of the last update. Zeros but under DPO. */
drover_rewards drover_trainer_rewards(const drover_trainer *trainer);

/* The targets that a loss is averaged over: graded tokens, or rows for a head and for DPO. */
uint64_t drover_count_targets(drover_task task, const drover_example *rows, size_t count);

/* The learning rate of update `step`, counted from 1. */
double drover_learning_rate(const drover_train_options *options, uint64_t step);

/* The trainable values as one vector. A helper overwrites it with its leader's. Under DPO it ends in a few
 * spare values: in a gradient those carry the sums of the rewards, which so travel and add up with it. */
size_t drover_trainer_parameter_count(const drover_trainer *trainer);
/* NULL if a team holds them between them, as in <drover/team.h>. The next two serve in either case. */
float *drover_trainer_parameters(drover_trainer *trainer);
drover_status drover_trainer_get_parameters(const drover_trainer *trainer, size_t first, size_t count,
                                            float *values, drover_error *err);
drover_status drover_trainer_set_parameters(drover_trainer *trainer, size_t first, size_t count,
                                            const float *values, drover_error *err);

/* The updates made so far; the next is this plus 1. */
uint64_t drover_trainer_steps_done(const drover_trainer *trainer);

/* One micro-batch's share of update `step`, which has `update_targets` targets in all. Overwrites
 * `gradient` (parameter_count values) with the gradient of *loss_sum / update_targets, where
 * *loss_sum is the loss summed over these rows' targets. Changes nothing in the trainer. */
drover_status drover_trainer_gradient(drover_trainer *trainer, const drover_example *rows, size_t count,
                                      uint64_t step, uint64_t update_targets, float *gradient,
                                      double *loss_sum, drover_error *err);

/* Adds a micro-batch to the pending update. */
void drover_trainer_accumulate(drover_trainer *trainer, const float *gradient, double loss_sum);

/* Both of those, for the next update, which saves a copy of the parameters and two passes over them. After a
 * failure nothing stays pending. */
drover_status drover_trainer_add(drover_trainer *trainer, const drover_example *rows, size_t count,
                                 uint64_t update_targets, drover_error *err);

/* The same for update `step`, on a machine that sums a subtree of it for another. A subtree has `span`
 * micro-batches, a power of two, from a multiple of that; the update's last may have fewer. Add them, send
 * drover_trainer_pending (parameter_count values, lent), and discard. */
drover_status drover_trainer_add_for(drover_trainer *trainer, const drover_example *rows, size_t count,
                                     uint64_t step, uint64_t update_targets, drover_error *err);
drover_status drover_trainer_pending(drover_trainer *trainer, const float **sum, double *loss_sum,
                                     drover_error *err);
void drover_trainer_discard(drover_trainer *trainer);

/* Adds such a subtree, which must come next, to the pending update. */
drover_status drover_trainer_accumulate_sum(drover_trainer *trainer, const float *gradient, double loss_sum,
                                            uint64_t span, drover_error *err);

/* The gradients that a trainer holds at once in an update of n micro-batches: floor(log2 n) + 1. */
uint32_t drover_partial_sums(uint64_t micro_batches);

/* Clips the pending gradient and takes an AdamW step. A loss or gradient that is not finite is an
 * error that names the step and leaves the adapter as it was. Either way nothing stays pending. */
drover_status drover_trainer_update(drover_trainer *trainer, uint64_t update_targets,
                                    drover_update_report *report, drover_error *err);

/* A whole update on this machine, from consecutive micro-batches of `micro_batch_size` rows. */
drover_status drover_trainer_step(drover_trainer *trainer, const drover_example *rows, size_t count,
                                  size_t micro_batch_size, drover_update_report *report, drover_error *err);

/* What an exact resume needs: the step, the parameters and AdamW's moments, versioned and portable.
 * Import it into a trainer that was made the same way; a refused state changes nothing. Exporting cannot
 * report a team's failure: there, use drover_trainer_write. */
size_t drover_trainer_state_bytes(const drover_trainer *trainer);
void drover_trainer_export(const drover_trainer *trainer, void *state);
drover_status drover_trainer_import(drover_trainer *trainer, const void *state, size_t size,
                                    drover_error *err);

/* The same bytes at a stream's current place, with no copy in memory. Reading leaves the stream just after
 * them. One that ends early leaves the trainer's values undefined: free it, and its adapter. */
drover_status drover_trainer_write(const drover_trainer *trainer, FILE *to, drover_error *err);
drover_status drover_trainer_read(drover_trainer *trainer, FILE *from, drover_error *err);

#endif
