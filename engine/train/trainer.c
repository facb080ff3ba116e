/* Updates: accumulation, the schedule and the step. */
#include "engine/train/trainer.h"

#include "engine/kernels/float_mode.h"
#include "engine/kernels/portable_math.h"
#include "engine/models/model.h"
#include "engine/tensor/pages.h"
#include "engine/tensor/team/team.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static drover_status check_options(const drover_model *model, const drover_train_options *options,
                                   drover_error *err) {
    if (model->spec->info.kind == DROVER_MODEL_ENCODER_DECODER)
        return error_input(err, "a %s model can be validated, but not trained", model->spec->info.family);
    if (!model->adapter.values && !model->base.values)
        return error_input(err, "no trainable adapter is attached to the model");
    if (options->total_steps == 0)
        return error_input(err, "training needs at least one step");
    const double settings[] = {options->learning_rate, options->weight_decay, options->max_grad_norm};
    for (size_t i = 0; i < ARRAY_COUNT(settings); i++)
        if (!isfinite(settings[i]) || settings[i] < 0)
            return error_input(err, "the learning rate, weight decay and gradient norm must be 0 or more");
    if (!objective_for(options->task))
        return error_input(err, "there is no task %d", (int)options->task);
    return objective_for(options->task)->check_model(model, err);
}

drover_status drover_trainer_create(drover_model *model, const drover_train_options *options,
                                    drover_trainer **trainer, drover_error *err) {
    *trainer = NULL;
    TRY(check_options(model, options, err));
    const parameter_set *set = model->adapter.values ? &model->adapter : &model->base;
    drover_trainer *made = malloc(sizeof *made);
    if (!made)
        return error_memory(err);
    *made = (drover_trainer){model, *options, .objective = objective_for(options->task), .beta = 0.1};
    if (!optimizer_init(&made->optimizer, set)) {
        drover_trainer_free(made);
        return error_memory(err);
    }
    made->sums = (gradient_sums){model->ctx, &made->optimizer.set,
                                 set->count + (made->objective->pairs ? OBJECTIVE_SUMS : 0),
                                 .stack[0].values = made->optimizer.gradient};
    *trainer = made;
    return DROVER_OK;
}

void drover_trainer_free(drover_trainer *trainer) {
    if (!trainer)
        return;
    optimizer_free(&trainer->optimizer);
    sums_free(&trainer->sums);
    pages_free(trainer->gathered);
    free(trainer);
}

void drover_trainer_set_targets(drover_trainer *trainer, const float *values, size_t rows) {
    trainer->targets = (objective_targets){values, rows};
}

drover_status drover_trainer_set_beta(drover_trainer *trainer, double beta, drover_error *err) {
    if (!isfinite(beta) || beta <= 0)
        return error_input(err, "DPO's beta must be above 0");
    trainer->beta = beta;
    return DROVER_OK;
}

drover_rewards drover_trainer_rewards(const drover_trainer *trainer) {
    return trainer->rewards;
}

size_t drover_trainer_parameter_count(const drover_trainer *trainer) {
    return sums_whole_count(&trainer->sums);
}

float *drover_trainer_parameters(drover_trainer *trainer) {
    return trainer->optimizer.set.team ? NULL : trainer->optimizer.set.values;
}

uint64_t drover_trainer_steps_done(const drover_trainer *trainer) {
    return trainer->optimizer.steps;
}

double drover_learning_rate(const drover_train_options *options, uint64_t step) {
    FLOAT_DEFAULTS;
    uint64_t done = step - 1, warmup = options->warmup_steps;
    if (done < warmup)
        return options->learning_rate * ((double)done / (double)warmup);
    if (options->schedule == DROVER_SCHEDULE_CONSTANT)
        return options->learning_rate;
    if (done >= options->total_steps)
        return 0;
    double progress = (double)(done - warmup) / (double)(options->total_steps - warmup);
    if (options->schedule == DROVER_SCHEDULE_COSINE)
        return options->learning_rate * 0.5 * (1 + portable_cos(PORTABLE_PI * progress));
    return options->learning_rate * (1 - progress);
}

/* In the vector that the next subtree will have. */
static drover_status gradient_in_team(drover_trainer *trainer, const drover_example *rows, size_t count,
                                      uint64_t step, uint64_t update_targets, float *gradient,
                                      double *loss_sum, drover_error *err) {
    float *part = sums_next(&trainer->sums);
    if (!part)
        return error_memory(err);
    drover_status status = trainer_run(trainer, rows, count, step, update_targets, part, loss_sum, err);
    parameter_set_read(&trainer->optimizer.set, part, 0, drover_trainer_parameter_count(trainer), gradient);
    if (part == trainer->optimizer.gradient)
        optimizer_zero(trainer->model->ctx, &trainer->optimizer);
    return status == DROVER_OK ? team_status(trainer->model->team, err) : status;
}

drover_status drover_trainer_gradient(drover_trainer *trainer, const drover_example *rows, size_t count,
                                      uint64_t step, uint64_t update_targets, float *gradient,
                                      double *loss_sum, drover_error *err) {
    FLOAT_DEFAULTS;
    if (trainer->optimizer.set.team)
        return gradient_in_team(trainer, rows, count, step, update_targets, gradient, loss_sum, err);
    ops_zero(trainer->model->ctx, gradient, drover_trainer_parameter_count(trainer));
    return trainer_run(trainer, rows, count, step, update_targets, gradient, loss_sum, err);
}

void drover_trainer_accumulate(drover_trainer *trainer, const float *gradient, double loss_sum) {
    FLOAT_DEFAULTS;
    trainer->incomplete |= !sums_add(&trainer->sums, gradient, loss_sum, 1);
}

drover_status drover_trainer_accumulate_sum(drover_trainer *trainer, const float *gradient, double loss_sum,
                                            uint64_t span, drover_error *err) {
    FLOAT_DEFAULTS;
    if (!sums_fit(&trainer->sums, span))
        return error_input(err, "a sum of %" PRIu64 " micro-batches is not the next subtree of the update",
                           span);
    return sums_add(&trainer->sums, gradient, loss_sum, span) ? team_status(trainer->model->team, err)
                                                              : error_memory(err);
}

drover_status drover_trainer_pending(drover_trainer *trainer, const float **sum, double *loss_sum,
                                     drover_error *err) {
    FLOAT_DEFAULTS;
    const parameter_set *set = &trainer->optimizer.set;
    size_t count = drover_trainer_parameter_count(trainer);
    *loss_sum = sums_finish(&trainer->sums);
    *sum = trainer->optimizer.gradient;
    if (!set->team)
        return DROVER_OK;
    if (!trainer->gathered && !(trainer->gathered = pages_alloc(count * sizeof(float))))
        return error_memory(err);
    parameter_set_read(set, *sum, 0, count, trainer->gathered);
    *sum = trainer->gathered;
    return team_status(set->team, err);
}

void drover_trainer_discard(drover_trainer *trainer) {
    optimizer_zero(trainer->model->ctx, &trainer->optimizer);
    trainer->sums.depth = 0;
    trainer->incomplete = false;
}

uint32_t drover_partial_sums(uint64_t micro_batches) {
    return micro_batches ? 64 - (uint32_t)__builtin_clzll(micro_batches) : 0;
}

drover_status drover_trainer_add_for(drover_trainer *trainer, const drover_example *rows, size_t count,
                                     uint64_t step, uint64_t update_targets, drover_error *err) {
    FLOAT_DEFAULTS;
    double loss_sum = 0;
    float *gradient = sums_next(&trainer->sums);
    drover_status status =
        gradient ? trainer_run(trainer, rows, count, step, update_targets, gradient, &loss_sum, err)
                 : error_memory(err);
    if (status == DROVER_OK)
        sums_push(&trainer->sums, loss_sum, 1);
    else
        drover_trainer_discard(trainer);
    return status;
}

drover_status drover_trainer_add(drover_trainer *trainer, const drover_example *rows, size_t count,
                                 uint64_t update_targets, drover_error *err) {
    return drover_trainer_add_for(trainer, rows, count, trainer->optimizer.steps + 1, update_targets, err);
}

drover_status drover_trainer_update(drover_trainer *trainer, uint64_t update_targets,
                                    drover_update_report *report, drover_error *err) {
    FLOAT_DEFAULTS;
    uint64_t step = trainer->optimizer.steps + 1;
    if (trainer->incomplete) {
        drover_trainer_discard(trainer);
        return error_memory(err);
    }
    double loss_sum = sums_finish(&trainer->sums);
    const float *sums = trainer->optimizer.gradient + trainer->optimizer.set.count;
    double targets = update_targets ? (double)update_targets : INFINITY;
    *report = (drover_update_report){.step = step,
                                     .loss = loss_sum / targets,
                                     .learning_rate = drover_learning_rate(&trainer->options, step)};
    trainer->rewards =
        (drover_rewards){sums[OBJECTIVE_CHOSEN_REWARD] / targets, sums[OBJECTIVE_REJECTED_REWARD] / targets,
                         sums[OBJECTIVE_CORRECT] / targets};
    optimizer_args args = {report->learning_rate, trainer->options.weight_decay,
                           trainer->options.max_grad_norm, 1,
                           .skip = update_targets == 0 || !isfinite(report->loss)};
    report->grad_norm = optimizer_update(trainer->model->ctx, &trainer->optimizer, args);
    trainer->sums.depth = 0;
    TRY(team_status(trainer->optimizer.set.team, err));
    if (update_targets == 0)
        return error_input(err, "step %" PRIu64 " has no graded token", step);
    if (!isfinite(report->loss) || !isfinite(report->grad_norm))
        return error_set(err, DROVER_ERROR_FAILED, "the %s is not finite at step %" PRIu64,
                         isfinite(report->loss) ? "gradient" : "loss", step);
    return DROVER_OK;
}

drover_status drover_trainer_step(drover_trainer *trainer, const drover_example *rows, size_t count,
                                  size_t micro_batch_size, drover_update_report *report, drover_error *err) {
    if (micro_batch_size == 0)
        return error_input(err, "a micro-batch needs at least one row");
    uint64_t targets = drover_count_targets(trainer->options.task, rows, count);
    for (size_t first = 0, taken; first < count; first += taken) {
        taken = count - first < micro_batch_size ? count - first : micro_batch_size;
        TRY(drover_trainer_add(trainer, rows + first, taken, targets, err));
    }
    return drover_trainer_update(trainer, targets, report, err);
}
