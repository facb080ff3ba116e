/* One micro-batch's loss and gradient.
 *
 * The tape holds every activation of a pass, so a micro-batch is run as several passes of whole rows,
 * which bounds memory by the longest row. Where they are cut depends on the rows' lengths alone.
 */
#include "engine/train/trainer.h"

#include "engine/lora/adapter.h"
#include "engine/models/forward.h"

#include <string.h>

typedef struct {
    const drover_model *model;
    drover_task task;
    uint64_t step_key;
    float weight; /* of each target's loss */
    float *gradient;
    double loss_sum;
} micro_batch;

uint64_t drover_count_targets(drover_task task, const drover_example *rows, size_t count) {
    if (task == DROVER_TASK_CLASSIFY)
        return count;
    uint64_t targets = 0;
    for (size_t i = 0; i < count; i++)
        for (uint32_t position = 1; position < rows[i].length; position++)
            targets += batch_is_graded(&rows[i], position);
    return targets;
}

static uint32_t needed_length(drover_task task, const drover_example *example) {
    return task == DROVER_TASK_CLASSIFY ? example->length : batch_graded_length(example);
}

static const uint64_t *dropout_keys(const micro_batch *m, const batch_row *rows, const model_batch *batch) {
    uint64_t *keys = step_alloc(m->model->ctx, batch->count, sizeof *keys);
    size_t next = 0;
    for (size_t i = 0; keys && i < batch->sequence_count; i++) {
        uint64_t row_key = random_at(m->step_key, rows[i].example->id);
        for (uint32_t position = 0; position < rows[i].length; position++)
            keys[next++] = random_at(row_key, position);
    }
    return keys;
}

/* Returns each target's loss, unless the step has failed. */
static const float *run_rows(const micro_batch *m, const batch_row *rows, size_t count, batch_reads *reads) {
    const drover_model *model = m->model;
    drover_context *ctx = model->ctx;
    bool classify = m->task == DROVER_TASK_CLASSIFY;
    model_batch batch;
    if (!batch_lay_out(ctx, rows, count, &batch) ||
        !(classify ? batch_read_pooled(ctx, model->spec, &batch, rows, reads)
                   : batch_read_graded(ctx, &batch, rows, reads)))
        return NULL;
    batch.dropout_keys = dropout_keys(m, rows, &batch);
    batch.gradient = m->gradient;
    float *losses = step_alloc(ctx, reads->count, sizeof *losses);
    if (classify) {
        ops_cross_entropy(ctx, forward_class_logits(model, &batch, reads), reads->targets, m->weight, losses);
    } else {
        tensor *states = forward_states(model, &batch, reads);
        ops_linear_args head = forward_lm_head(model, &batch, reads);
        ops_linear_cross_entropy(ctx, states, &head, reads->targets, m->weight, losses);
    }
    ops_backward(ctx);
    return losses;
}

static drover_status run_pass(micro_batch *m, const drover_example *examples, size_t count,
                              drover_error *err) {
    drover_context *ctx = m->model->ctx;
    step_begin(ctx, true);
    batch_row *rows = step_alloc(ctx, count, sizeof *rows);
    size_t kept = 0;
    for (size_t i = 0; rows && i < count; i++) {
        rows[kept] = (batch_row){.example = &examples[i], .length = needed_length(m->task, &examples[i])};
        kept += rows[kept].length > 0;
    }
    batch_reads reads = {0};
    const float *losses = kept > 0 ? run_rows(m, rows, kept, &reads) : NULL;
    TRY(step_status(ctx, err));
    for (size_t i = 0; losses && i < reads.count; i++)
        m->loss_sum += losses[i];
    return DROVER_OK;
}

/* Takes the rows that come nearest to an even share of what is left, so that no pass is a stub. */
static size_t next_pass(drover_task task, const drover_example *rows, size_t count, uint64_t *tokens_left) {
    uint64_t passes = (*tokens_left + BATCH_PASS_TOKENS - 1) / BATCH_PASS_TOKENS;
    uint64_t share = passes > 0 ? *tokens_left / passes : 0;
    uint64_t tokens = needed_length(task, &rows[0]);
    size_t taken = 1;
    for (; taken < count; taken++) {
        uint32_t length = needed_length(task, &rows[taken]);
        if (tokens + length / 2 > share)
            break;
        tokens += length;
    }
    *tokens_left -= tokens;
    return taken;
}

static drover_status check_labels(const drover_model *model, const drover_example *rows, size_t count,
                                  drover_error *err) {
    size_t labels = drover_model_label_count(model);
    for (size_t i = 0; i < count; i++)
        if (rows[i].label < 0 || (size_t)rows[i].label >= labels)
            return error_input(err, "row %zu of %zu: its label is %d, and the head has %zu", i + 1, count,
                               rows[i].label, labels);
    return DROVER_OK;
}

drover_status drover_trainer_gradient(drover_trainer *trainer, const drover_example *rows, size_t count,
                                      uint64_t step, uint64_t update_targets, float *gradient,
                                      double *loss_sum, drover_error *err) {
    const drover_train_options *options = &trainer->options;
    TRY(model_check_rows(trainer->model, rows, count, err));
    if (options->task == DROVER_TASK_CLASSIFY)
        TRY(check_labels(trainer->model, rows, count, err));
    uint64_t dropout_key = adapter_random_key(options->seed, options->stage, ADAPTER_DRAW_DROPOUT);
    micro_batch m = {.model = trainer->model,
                     .task = options->task,
                     .step_key = random_at(dropout_key, step),
                     .weight = update_targets > 0 ? (float)(1 / (double)update_targets) : 0,
                     .gradient = memset(gradient, 0, trainer->count * sizeof *gradient)};
    uint64_t tokens = 0;
    for (size_t i = 0; i < count; i++)
        tokens += needed_length(m.task, &rows[i]);
    for (size_t first = 0, taken; first < count; first += taken) {
        taken = next_pass(m.task, rows + first, count - first, &tokens);
        TRY(run_pass(&m, rows + first, taken, err));
    }
    *loss_sum = m.loss_sum;
    return DROVER_OK;
}
