/* A round is `train_steps` updates of a LoRA adapter: a decoder learns its rows, an encoder their labels.
 * Every round takes the same batches, so that all are the same work, and the adapter goes on learning. */
#include <math.h>
#include <string.h>

#include <drover/train.h>

#include "common/clock.h"
#include "worker/jobs/sweep/model.h"

typedef struct {
    sweep_model m;
    drover_task task;
    drover_trainer *trainer;
    float *gradient, *first_gradient;
    bool has_first;
} training;

static drover_status open_training(sweep_trial *trial, drover_error *err) {
    training *t = trial->state;
    TRY(sweep_model_open(trial, &t->m, err));
    TRY(sweep_model_add_adapter(trial, &t->m, err));
    bool decoder = drover_model_get_info(t->m.model)->kind == DROVER_MODEL_DECODER;
    t->task = decoder ? DROVER_TASK_CAUSAL_LM : DROVER_TASK_CLASSIFY;
    const Drover__SweepRounds *rounds = trial->rounds;
    drover_train_options options = {.task = t->task,
                                    .seed = rounds->seed,
                                    .learning_rate = 2e-4,
                                    .schedule = DROVER_SCHEDULE_CONSTANT,
                                    .total_steps =
                                        ((uint64_t)rounds->warmup + rounds->repeats) * rounds->train_steps,
                                    .max_grad_norm = 1};
    TRY(drover_trainer_create(t->m.model, &options, &t->trainer, err));
    t->gradient = ARENA_NEW(job_memory(trial->job), float, drover_trainer_parameter_count(t->trainer));
    t->first_gradient = ARENA_NEW(job_memory(trial->job), float, drover_trainer_parameter_count(t->trainer));
    return arena_status(job_memory(trial->job), err);
}

static drover_status update(sweep_trial *trial, size_t batch, drover_error *err) {
    training *t = trial->state;
    size_t count = trial->work->batch_size;
    double started_s = clock_now_s();
    sweep_model_take_batch(trial, &t->m, batch);
    uint64_t targets = drover_count_targets(t->task, t->m.batch, count);
    sweep_step step = {.reader_s = clock_now_s() - started_s, .samples = count};
    for (size_t i = 0; i < count; i++) {
        step.units += t->task == DROVER_TASK_CLASSIFY ? t->m.batch[i].length
                                                      : drover_count_targets(t->task, &t->m.batch[i], 1);
    }

    double loss_sum = 0;
    TRY(drover_trainer_gradient(t->trainer, t->m.batch, count, drover_trainer_steps_done(t->trainer) + 1,
                                targets, t->gradient, &loss_sum, err));
    if (!t->has_first)
        memcpy(t->first_gradient, t->gradient, drover_trainer_parameter_count(t->trainer) * sizeof(float));
    t->has_first = true;
    drover_trainer_accumulate(t->trainer, t->gradient, loss_sum);
    /* An update fails only on a value that is not finite, which here is a finding and no error. */
    drover_update_report report;
    drover_error refusal;
    step.loss =
        drover_trainer_update(t->trainer, targets, &report, &refusal) == DROVER_OK ? report.loss : NAN;
    step.batch_s = clock_now_s() - started_s;
    sweep_trial_step(trial, &step);
    return DROVER_OK;
}

static drover_status train(sweep_trial *trial, drover_error *err) {
    for (size_t i = 0; i < trial->rounds->train_steps; i++)
        TRY(update(trial, i, err));
    return DROVER_OK;
}

static drover_status probe_training(sweep_trial *trial, sweep_probe *probe, drover_error *err) {
    const training *t = trial->state;
    sweep_probe_gradient(probe, t->first_gradient, drover_trainer_parameter_count(t->trainer));
    if (t->task == DROVER_TASK_CAUSAL_LM)
        return sweep_model_probe_tokens(trial, &t->m, probe, err);
    /* After a few updates a new head has no accuracy worth the name. */
    for (size_t i = 0; i < t->m.row_count; i++)
        t->m.rows[i].label = -1;
    return sweep_model_probe_classes(trial, &t->m, probe, err);
}

const sweep_workload sweep_lora_step = {"lora_step",   "tokens", sizeof(training),
                                        open_training, train,    probe_training};
