#include "worker/jobs/stage/eval_loss.h"

#include <drover/eval.h>
#include <stdlib.h>

/* Between two chances to stop. Far fewer would not repay the reading of the weights. */
enum { PIECE_TOKENS = 1024 };

typedef struct {
    double loss, targets;
    drover_rewards rewards;
} totals;

/* Overwrites the logits. The engine's log_softmax has the same bytes on every machine, as libm has not. */
static double head_loss(drover_task task, float *logits, size_t width, int32_t label, const float *targets) {
    if (task == DROVER_TASK_CLASSIFY) {
        drover_log_softmax(logits, width, logits);
        return -(double)logits[label];
    }
    targets += (size_t)label * width;
    double sum = 0;
    for (size_t i = 0; i < width; i++) {
        double error = (double)logits[i] - targets[i];
        float sides[2] = {logits[i], 0}; /* Their softmax is the sigmoid, and 1 less it. */
        drover_log_softmax(sides, 2, sides);
        sum += task == DROVER_TASK_REGRESS ? error * error
                                           : -(double)targets[i] * sides[0] - (1.0 - targets[i]) * sides[1];
    }
    return sum / (double)width;
}

static drover_status add_by_head(const stage_setup *stage, const drover_example *rows, size_t count,
                                 totals *sum, drover_error *err) {
    drover_task task = stage_task(stage->spec->task);
    size_t width = drover_model_label_count(stage->model);
    for (size_t i = 0; task == DROVER_TASK_CLASSIFY && i < count; i++)
        if ((size_t)rows[i].label >= width)
            return error_input(err, "a row to score has no label");
    float *logits = calloc(count, width * sizeof *logits);
    drover_status status =
        logits ? drover_eval_classify(stage->model, rows, count, logits, err) : error_memory(err);
    for (size_t i = 0; i < count && status == DROVER_OK; i++)
        sum->loss += head_loss(task, logits + i * width, width, rows[i].label, stage->eval_rows.targets);
    sum->targets += (double)count;
    free(logits);
    return status;
}

static drover_status add_by_tokens(const stage_setup *stage, const drover_example *rows, size_t count,
                                   totals *sum, drover_error *err) {
    drover_row_loss *losses = calloc(count, sizeof *losses);
    drover_status status =
        losses ? drover_eval_loss(stage->model, rows, count, losses, err) : error_memory(err);
    for (size_t i = 0; i < count && status == DROVER_OK; i++) {
        sum->loss += losses[i].loss_sum;
        sum->targets += losses[i].targets;
    }
    free(losses);
    return status;
}

static drover_status add_by_pairs(const stage_setup *stage, const drover_example *rows, size_t count,
                                  totals *sum, drover_error *err) {
    sum->targets += (double)count;
    return stage_preference_evaluate(stage, rows, count, &sum->loss, &sum->rewards, err);
}

drover_status stage_eval_loss(const stage_setup *stage, double *loss, drover_rewards *rewards,
                              drover_error *err) {
    const stage_rows *rows = &stage->eval_rows;
    bool by_head = stage_task(stage->spec->task) != DROVER_TASK_CAUSAL_LM;
    totals sum = {0};
    for (size_t start = 0, end = 0; start < rows->count; start = end) {
        if (start > 0 && job_stopping(stage->job))
            return error_set(err, DROVER_ERROR_INTERRUPTED, "the evaluation was interrupted");
        for (size_t tokens = 0; end < rows->count && tokens < PIECE_TOKENS; end++)
            tokens += rows->items[end].length;
        TRY((stage->spec->preference ? add_by_pairs
             : by_head               ? add_by_head
                                     : add_by_tokens)(stage, rows->items + start, end - start, &sum, err));
    }
    *loss = sum.loss / sum.targets;
    *rewards = (drover_rewards){sum.rewards.chosen / sum.targets, sum.rewards.rejected / sum.targets,
                                sum.rewards.accuracy / sum.targets};
    return DROVER_OK;
}
