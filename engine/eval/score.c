/* Scoring: each function checks its rows, then finishes every forward pass in its own way. */
#include <drover/eval.h>

#include "common/error.h"
#include "engine/eval/order.h"
#include "engine/kernels/float_mode.h"
#include "engine/models/forward.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    drover_model *model;
    const drover_example *examples;
    const batch_row *rows;
    model_batch batch;
    batch_reads reads;
} scoring_pass;

typedef void finish_fn(const scoring_pass *pass, void *output);

static size_t example_index(const scoring_pass *pass, size_t row) {
    return (size_t)(pass->rows[row].example - pass->examples);
}

/* Reads each graded token if `graded`, otherwise the one token of each row that a classifier does. */
static drover_status score(drover_model *model, const drover_example *examples, size_t count, bool graded,
                           finish_fn *finish, void *output, drover_error *err) {
    drover_context *ctx = model->ctx;
    row_order order;
    TRY(model_check_rows(model, examples, count, err));
    TRY(order_rows(model->spec, examples, count, graded, &order, err));
    drover_status status = DROVER_OK;
    for (size_t first = 0, taken; status == DROVER_OK && first < order.count; first += taken) {
        taken = order_next_pass(&order, first);
        scoring_pass pass = {.model = model, .examples = examples, .rows = &order.rows[first]};
        step_begin(ctx, false);
        if (batch_lay_out(ctx, pass.rows, taken, &pass.batch) &&
            (graded ? batch_read_graded(ctx, &pass.batch, pass.rows, &pass.reads)
                    : batch_read_pooled(ctx, model->spec, &pass.batch, pass.rows, &pass.reads)))
            finish(&pass, output);
        status = step_status(ctx, err);
    }
    free(order.rows);
    return status;
}

/* The values of `t` as dense fp32, or NULL once the step has failed. */
static const float *values_of(drover_context *ctx, const tensor *t) {
    if (t->rows == 0)
        return NULL;
    if (t->dtype == DROVER_DTYPE_FP32 && t->stride == t->cols)
        return t->data;
    float *values = step_alloc(ctx, t->rows * t->cols, sizeof *values);
    tensor_read(ctx, t, values);
    return values;
}

/* Puts a result for each of the pass's rows in the caller's order. */
static void scatter(const scoring_pass *pass, const tensor *results, float *output) {
    const float *values = values_of(pass->model->ctx, results);
    for (size_t row = 0; values && row < results->rows; row++)
        memcpy(output + example_index(pass, row) * results->cols, values + row * results->cols,
               results->cols * sizeof *values);
}

/* ---- Classification ---- */

static void finish_classify(const scoring_pass *pass, void *output) {
    scatter(pass, forward_class_logits(pass->model, &pass->batch, &pass->reads), output);
}

drover_status drover_eval_classify(drover_model *model, const drover_example *rows, size_t count,
                                   float *logits, drover_error *err) {
    FLOAT_DEFAULTS;
    TRY(model_check_classifier(model, err));
    return score(model, rows, count, false, finish_classify, logits, err);
}

/* ---- A few choices ---- */

typedef struct {
    const int32_t *tokens;
    size_t count;
    float *logits;
} choice_job;

static void finish_choices(const scoring_pass *pass, void *output) {
    const choice_job *job = output;
    scatter(pass, forward_chosen_logits(pass->model, &pass->batch, &pass->reads, job->tokens, job->count),
            job->logits);
}

drover_status drover_eval_choices(drover_model *model, const drover_example *rows, size_t count,
                                  const int32_t *choices, size_t choice_count, float *logits,
                                  drover_error *err) {
    FLOAT_DEFAULTS;
    TRY(model_check_lm_head(model, err));
    if (choice_count == 0)
        return error_input(err, "there are no choices to score");
    if (model_check_tokens(model, choices, choice_count, err) != DROVER_OK)
        return error_wrap(err, "choices");
    choice_job job = {.tokens = choices, .count = choice_count};
    job.logits = logits;
    return score(model, rows, count, false, finish_choices, &job, err);
}

/* ---- All logits ---- */

typedef struct {
    drover_logits_fn *visit;
    void *user;
    const scoring_pass *pass;
    size_t row; /* in the pass, of the last token shown */
    uint32_t position;
} logits_job;

static void advance_to_graded(logits_job *job) {
    do {
        if (++job->position > job->pass->rows[job->row].length) {
            job->row++;
            job->position = 1;
        }
    } while (!batch_is_graded(job->pass->rows[job->row].example, job->position));
}

static void show_logits(drover_context *ctx, void *user, size_t first, tensor *logits) {
    (void)first;
    logits_job *job = user;
    const float *values = values_of(ctx, logits);
    for (size_t i = 0; values && i < logits->rows; i++) {
        advance_to_graded(job);
        job->visit(job->user, example_index(job->pass, job->row), job->position, values + i * logits->cols);
    }
}

static void finish_logits(const scoring_pass *pass, void *output) {
    logits_job job = *(const logits_job *)output;
    job.pass = pass;
    tensor *states = forward_states(pass->model, &pass->batch, &pass->reads);
    ops_linear_args head = forward_lm_head(pass->model, &pass->batch, &pass->reads);
    ops_each_logits(pass->model->ctx, states, &head, show_logits, &job);
}

drover_status drover_eval_logits(drover_model *model, const drover_example *rows, size_t count,
                                 drover_logits_fn *visit, void *user, drover_error *err) {
    FLOAT_DEFAULTS;
    TRY(model_check_lm_head(model, err));
    logits_job job = {visit, .user = user};
    return score(model, rows, count, true, finish_logits, &job, err);
}

/* ---- Layers ---- */

drover_status drover_eval_layers(drover_model *model, const drover_example *row, drover_layer_fn *visit,
                                 void *user, drover_error *err) {
    FLOAT_DEFAULTS;
    TRY(model_check_rows(model, row, 1, err));
    step_begin(model->ctx, false);
    model_batch batch;
    if (batch_lay_out(model->ctx, &(batch_row){.example = row, .length = row->length}, 1, &batch)) {
        batch.visit_layer = visit;
        batch.visit_user = user;
        /* In a batch of one row, the positions number all the tokens. */
        forward_states(model, &batch, &(batch_reads){.tokens = batch.positions, .count = batch.count});
    }
    return step_status(model->ctx, err);
}

void drover_log_softmax(const float *logits, size_t count, float *log_probs) {
    FLOAT_DEFAULTS;
    ops_log_softmax(logits, count, log_probs);
}
