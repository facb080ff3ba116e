#include "worker/jobs/stage/history.h"

#include <math.h>

#include "worker/jobs/outputs.h"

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
        float *best = buffer_push(&history->best_parameters, stage->parameter_bytes);
        TRY(best ? drover_trainer_get_parameters(stage->trainer, 0, stage->parameter_bytes / sizeof(float),
                                                 best, err)
                 : error_memory(err));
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

Drover__StageOutcome stage_history_outcome(const stage_history *history, const stage_setup *stage) {
    Drover__StageOutcome outcome = DROVER__STAGE_OUTCOME__INIT;
    outcome.steps = outcome.kept_step = drover_trainer_steps_done(stage->trainer);
    outcome.loss_total = history->loss_total;
    outcome.eval_steps = BUFFER_ITEMS(&history->eval_steps, uint64_t);
    outcome.eval_losses = BUFFER_ITEMS(&history->eval_losses, double);
    outcome.n_eval_steps = outcome.n_eval_losses = BUFFER_COUNT(&history->eval_losses, double);
    return outcome;
}

drover_status stage_history_restore(stage_history *history, const Drover__StageOutcome *outcome,
                                    drover_error *err) {
    history->loss_total = outcome->loss_total;
    buffer_append(&history->eval_steps, outcome->eval_steps, outcome->n_eval_steps * sizeof(uint64_t));
    buffer_append(&history->eval_losses, outcome->eval_losses, outcome->n_eval_losses * sizeof(double));
    return history_status(history, err);
}

drover_status stage_history_finish(const stage_history *history, stage_setup *stage, drover_error *err) {
    Drover__StageOutcome outcome = stage_history_outcome(history, stage);
    if (history->best_parameters.size) {
        TRY(drover_trainer_set_parameters(stage->trainer, 0, stage->parameter_bytes / sizeof(float),
                                          BUFFER_ITEMS(&history->best_parameters, float), err));
        outcome.kept_step = outcome.eval_steps[best_evaluation(history)];
    }
    return outputs_add_message(stage->job, "outcome", &outcome.base, err);
}

void stage_history_free(stage_history *history) {
    buffer_free(&history->eval_steps);
    buffer_free(&history->eval_losses);
    buffer_free(&history->best_parameters);
    history->loss_total = 0;
}
