#include "worker/jobs/evaluation/score.h"

#include <stdlib.h>
#include <strings.h>

#include "common/error.h"
#include "common/mnli.h"

/* Between two chances to stop. Far fewer would not repay the reading of the weights. */
enum { PIECE_TOKENS = 1024 };

drover_status evaluation_find_labels(const drover_adapter *adapter, uint32_t places[MNLI_LABELS],
                                     drover_error *err) {
    if (drover_adapter_label_count(adapter) != MNLI_LABELS)
        return error_input(err, "the adapter's head does not have three labels");
    for (size_t label = 0; label < MNLI_LABELS; label++) {
        uint32_t place = 0;
        while (strcasecmp(drover_adapter_label(adapter, place), mnli_label_names[label]) != 0)
            if (++place == MNLI_LABELS)
                return error_input(err, "the adapter's head has no label \"%s\"", mnli_label_names[label]);
        places[label] = place;
    }
    return DROVER_OK;
}

drover_status evaluation_order_labels(const drover_adapter *adapter, drover_example *rows, size_t count,
                                      drover_error *err) {
    uint32_t places[MNLI_LABELS];
    TRY(evaluation_find_labels(adapter, places, err));
    for (size_t i = 0; i < count; i++)
        if (rows[i].label >= 0 && rows[i].label < MNLI_LABELS)
            rows[i].label = (int32_t)places[rows[i].label];
    return DROVER_OK;
}

static drover_status classify(const evaluation_scorer *scorer, const drover_example *rows, size_t count,
                              float *logits, drover_error *err) {
    for (size_t i = 0; i < count; i++)
        if (rows[i].label < 0 || rows[i].label >= MNLI_LABELS)
            return error_input(err, "a row to score has no label");
    if (scorer->answer_tokens)
        return drover_eval_choices(scorer->model, rows, count, scorer->answer_tokens, MNLI_LABELS, logits,
                                   err);
    if (drover_model_label_count(scorer->model) != MNLI_LABELS)
        return error_input(err, "the model has no three-way head");
    return drover_eval_classify(scorer->model, rows, count, logits, err);
}

/* Of equal logits the first wins, as in argmax. A NaN makes the row wrong. */
static bool is_highest(const float *logits, int32_t label) {
    for (int32_t i = 0; i < MNLI_LABELS; i++)
        if (!(i < label ? logits[label] > logits[i] : logits[label] >= logits[i]))
            return false;
    return true;
}

drover_status evaluation_score_rows(const evaluation_scorer *scorer, const drover_example *rows, size_t count,
                                    drover_row_loss *losses, uint32_t *correct, drover_error *err) {
    if (scorer->task == DROVER_TASK_CAUSAL_LM)
        return drover_eval_loss(scorer->model, rows, count, losses, err);
    float *logits = calloc(count, MNLI_LABELS * sizeof *logits);
    if (!logits)
        return error_memory(err);
    drover_status status = classify(scorer, rows, count, logits, err);
    for (size_t i = 0; i < count && status == DROVER_OK; i++) {
        float *row = logits + i * MNLI_LABELS;
        *correct += is_highest(row, rows[i].label);
        drover_log_softmax(row, MNLI_LABELS, row);
        losses[i] = (drover_row_loss){.loss_sum = -(double)row[rows[i].label], .targets = 1};
    }
    free(logits);
    return status;
}

static drover_status score_in_pieces(job_context *job, const evaluation_scorer *scorer,
                                     const drover_example *rows, size_t count, drover_row_loss *losses,
                                     drover_error *err) {
    uint32_t correct = 0;
    for (size_t start = 0, end = 0; start < count; start = end) {
        if (start > 0 && job_stopping(job))
            return error_set(err, DROVER_ERROR_INTERRUPTED, "the evaluation was interrupted");
        for (size_t tokens = 0; end < count && tokens < PIECE_TOKENS; end++)
            tokens += rows[end].length;
        TRY(evaluation_score_rows(scorer, rows + start, end - start, losses + start, &correct, err));
    }
    return DROVER_OK;
}

drover_status evaluation_mean_loss(job_context *job, const evaluation_scorer *scorer,
                                   const drover_example *rows, size_t count, double *loss,
                                   drover_error *err) {
    drover_row_loss *losses = calloc(count, sizeof *losses);
    if (!losses)
        return error_memory(err);
    drover_status status = score_in_pieces(job, scorer, rows, count, losses, err);
    double total = 0, targets = 0;
    for (size_t i = 0; i < count; i++) {
        total += losses[i].loss_sum;
        targets += losses[i].targets;
    }
    *loss = total / targets;
    free(losses);
    return status;
}
