#include "worker/jobs/stage/history.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "worker/jobs/outputs.h"

/* Later builds must go on reading this format: tests/fixtures/stages holds a checkpoint in it. */
enum { CHECKPOINT_FORMAT = 1 };

/* The earliest of the lowest. There is at least one. */
static size_t best_evaluation(const stage_history *history) {
    const double *losses = BUFFER_ITEMS(&history->eval_losses, double);
    size_t best = 0;
    for (size_t i = 1; i < BUFFER_COUNT(&history->eval_losses, double); i++)
        if (losses[i] < losses[best])
            best = i;
    return best;
}

static drover_status history_status(const stage_history *history, drover_error *err) {
    bool failed =
        history->eval_steps.failed || history->eval_losses.failed || history->best_parameters.failed;
    return failed ? error_memory(err) : DROVER_OK;
}

drover_status stage_history_add_evaluation(stage_history *history, const stage_setup *stage, double loss,
                                           drover_error *err) {
    size_t index = BUFFER_COUNT(&history->eval_losses, double);
    uint64_t step = drover_trainer_steps_done(stage->trainer);
    buffer_append(&history->eval_steps, &step, sizeof step);
    buffer_append(&history->eval_losses, &loss, sizeof loss);
    if (stage->spec->keep_best && best_evaluation(history) == index) {
        buffer_resize(&history->best_parameters, 0);
        buffer_append(&history->best_parameters, drover_trainer_parameters(stage->trainer),
                      stage->parameter_bytes);
    }
    return history_status(history, err);
}

size_t stage_history_stalls(const stage_history *history, double min_gain) {
    const double *losses = BUFFER_ITEMS(&history->eval_losses, double);
    double lowest = INFINITY;
    size_t stalls = 0;
    for (size_t i = 0; i < BUFFER_COUNT(&history->eval_losses, double); i++) {
        stalls = losses[i] < lowest - min_gain ? 0 : stalls + 1;
        lowest = fmin(lowest, losses[i]);
    }
    return stalls;
}

/* It points into the history. */
static Drover__StageOutcome outcome_of(const stage_history *history, const stage_setup *stage) {
    Drover__StageOutcome outcome = DROVER__STAGE_OUTCOME__INIT;
    outcome.steps = outcome.kept_step = drover_trainer_steps_done(stage->trainer);
    outcome.loss_total = history->loss_total;
    outcome.eval_steps = BUFFER_ITEMS(&history->eval_steps, uint64_t);
    outcome.eval_losses = BUFFER_ITEMS(&history->eval_losses, double);
    outcome.n_eval_steps = outcome.n_eval_losses = BUFFER_COUNT(&history->eval_losses, double);
    return outcome;
}

drover_status stage_history_pack(const stage_history *history, const stage_setup *stage, buffer *packed,
                                 drover_error *err) {
    Drover__StageOutcome outcome = outcome_of(history, stage);
    Drover__StageCheckpoint checkpoint = DROVER__STAGE_CHECKPOINT__INIT;
    checkpoint.format = CHECKPOINT_FORMAT;
    checkpoint.outcome = &outcome;
    checkpoint.best_parameters.data = (uint8_t *)history->best_parameters.data;
    checkpoint.best_parameters.len = history->best_parameters.size;
    checkpoint.trainer.len = drover_trainer_state_bytes(stage->trainer);
    checkpoint.trainer.data = malloc(checkpoint.trainer.len);
    if (!checkpoint.trainer.data)
        return error_memory(err);
    drover_trainer_export(stage->trainer, checkpoint.trainer.data);

    codec_pack(&checkpoint.base, packed);
    free(checkpoint.trainer.data);
    return buffer_status(packed, err);
}

static drover_status restore(stage_history *history, stage_setup *stage, uint64_t step, const buffer *state,
                             arena *memory, drover_error *err) {
    const Drover__StageCheckpoint *checkpoint =
        codec_unpack(&drover__stage_checkpoint__descriptor, state->data, state->size, memory, err);
    if (!checkpoint)
        return error_status(err);
    if (checkpoint->format != CHECKPOINT_FORMAT)
        return error_input(err, "it has format %u, and this build reads format %d", checkpoint->format,
                           CHECKPOINT_FORMAT);
    TRY(drover_trainer_import(stage->trainer, checkpoint->trainer.data, checkpoint->trainer.len, err));

    const Drover__StageOutcome *outcome = checkpoint->outcome;
    if (!outcome || drover_trainer_steps_done(stage->trainer) != step ||
        outcome->n_eval_steps != outcome->n_eval_losses ||
        checkpoint->best_parameters.len !=
            (stage->spec->keep_best && outcome->n_eval_steps ? stage->parameter_bytes : 0))
        return error_input(err, "it does not fit this stage");
    history->loss_total = outcome->loss_total;
    buffer_append(&history->eval_steps, outcome->eval_steps, outcome->n_eval_steps * sizeof(uint64_t));
    buffer_append(&history->eval_losses, outcome->eval_losses, outcome->n_eval_losses * sizeof(double));
    buffer_append(&history->best_parameters, checkpoint->best_parameters.data,
                  checkpoint->best_parameters.len);
    return history_status(history, err);
}

drover_status stage_history_resume(stage_history *history, stage_setup *stage, drover_error *err) {
    buffer state = {0};
    arena memory = {0};
    uint64_t step = 0;
    drover_status status = job_resume(stage->job, &step, &state, err);
    if (status == DROVER_OK && step && restore(history, stage, step, &state, &memory, err) != DROVER_OK)
        status = error_wrap(err, "cannot resume from the checkpoint of step %llu", (unsigned long long)step);
    arena_free(&memory);
    buffer_free(&state);
    return status;
}

drover_status stage_history_finish(const stage_history *history, stage_setup *stage, drover_error *err) {
    Drover__StageOutcome outcome = outcome_of(history, stage);
    if (history->best_parameters.size) {
        memcpy(drover_trainer_parameters(stage->trainer), history->best_parameters.data,
               stage->parameter_bytes);
        outcome.kept_step = outcome.eval_steps[best_evaluation(history)];
    }
    return outputs_add_message(stage->job, "outcome", &outcome.base, err);
}

void stage_history_free(stage_history *history) {
    buffer_free(&history->eval_steps);
    buffer_free(&history->eval_losses);
    buffer_free(&history->best_parameters);
}
