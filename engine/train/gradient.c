/* One micro-batch's loss and gradient.
 *
 * The tape holds every activation of a pass, so a micro-batch is run as several passes of whole rows,
 * which bounds memory by the longest row. Where they are cut depends on the rows' lengths alone.
 */
#include "engine/train/trainer.h"

#include "engine/lora/adapter.h"
#include "engine/models/forward.h"

typedef struct {
    const drover_trainer *trainer;
    uint64_t step_key;
    float weight; /* of each target's loss */
    double loss_sum;
    float *sums;
} micro_batch;

uint64_t drover_count_targets(drover_task task, const drover_example *rows, size_t count) {
    uint64_t targets = 0;
    for (size_t i = 0; i < count; i++)
        targets += objective_for(task)->targets(&rows[i]);
    return targets;
}

/* The rows of an example that have tokens to run: none, one, or a pair's two, which point at `halves`. */
static size_t rows_of(const drover_trainer *trainer, const drover_example *example, drover_example halves[2],
                      batch_row rows[2]) {
    const objective *goal = trainer->objective;
    if (!goal->pairs) {
        rows[0] = (batch_row){.example = example, .length = goal->length(example)};
        return rows[0].length > 0;
    }
    batch_split_pair(example, halves);
    for (size_t i = 0; i < 2; i++)
        rows[i] = (batch_row){.example = &halves[i], .length = goal->length(&halves[i])};
    rows[1].shared = batch_shared(trainer->model->spec, &rows[0], &rows[1]);
    return 2;
}

static uint32_t tokens_of(const drover_trainer *trainer, const drover_example *example) {
    drover_example halves[2];
    batch_row rows[2] = {0};
    rows_of(trainer, example, halves, rows);
    return rows[0].length + rows[1].length - rows[1].shared;
}

static const uint64_t *dropout_keys(const micro_batch *m, const batch_row *rows, const model_batch *batch) {
    uint64_t *keys = step_alloc(m->trainer->model->ctx, batch->count, sizeof *keys);
    size_t next = 0;
    for (size_t i = 0; keys && i < batch->sequence_count; i++) {
        uint64_t row_key = random_at(m->step_key, rows[i].example->id);
        for (uint32_t position = rows[i].shared; position < rows[i].length; position++)
            keys[next++] = random_at(row_key, position);
    }
    return keys;
}

static drover_status run_pass(micro_batch *m, const drover_example *examples, size_t count,
                              drover_error *err) {
    const drover_trainer *trainer = m->trainer;
    drover_context *ctx = trainer->model->ctx;
    step_begin(ctx, true);
    size_t targets = drover_count_targets(trainer->options.task, examples, count), kept = 0;
    float *losses = step_alloc(ctx, targets, sizeof *losses);
    batch_row *rows = step_alloc(ctx, 2 * count, sizeof *rows);
    drover_example *halves = step_alloc(ctx, 2 * count, sizeof *halves);
    for (size_t i = 0; rows && halves && i < count; i++)
        kept += rows_of(trainer, &examples[i], halves + kept, rows + kept);
    objective_pass pass = {trainer->model, trainer->beta, rows, .targets = trainer->targets,
                           m->weight,      m->sums};
    if (kept > 0 && batch_lay_out(ctx, rows, kept, &pass.batch)) {
        pass.batch.dropout_keys = dropout_keys(m, rows, &pass.batch);
        trainer->objective->loss(&pass, losses);
        ops_backward(ctx);
    }
    TRY(step_status(ctx, err));
    for (size_t i = 0; i < targets; i++)
        m->loss_sum += losses[i];
    return DROVER_OK;
}

/* Takes the rows that come nearest to an even share of what is left, so that no pass is a stub. */
static size_t next_pass(const drover_trainer *trainer, const drover_example *rows, size_t count,
                        uint64_t *tokens_left) {
    uint64_t passes = (*tokens_left + BATCH_PASS_TOKENS - 1) / BATCH_PASS_TOKENS;
    uint64_t share = passes > 0 ? *tokens_left / passes : 0;
    uint64_t tokens = tokens_of(trainer, &rows[0]);
    size_t taken = 1;
    for (; taken < count; taken++) {
        uint32_t length = tokens_of(trainer, &rows[taken]);
        if (tokens + length / 2 > share)
            break;
        tokens += length;
    }
    *tokens_left -= tokens;
    return taken;
}

drover_status trainer_run(drover_trainer *trainer, const drover_example *rows, size_t count, uint64_t step,
                          uint64_t update_targets, float *gradient, double *loss_sum, drover_error *err) {
    const drover_train_options *options = &trainer->options;
    const objective *goal = trainer->objective;
    TRY((goal->pairs ? model_check_pairs : model_check_rows)(trainer->model, rows, count, err));
    for (size_t i = 0; goal->check_row && i < count; i++)
        if (goal->check_row(trainer->model, trainer->targets, &rows[i], err) != DROVER_OK)
            return error_wrap(err, "row %zu of %zu", i + 1, count);
    uint64_t dropout_key = adapter_random_key(options->seed, options->stage, ADAPTER_DRAW_DROPOUT);
    micro_batch m = {.trainer = trainer,
                     .step_key = random_at(dropout_key, step),
                     .weight = update_targets > 0 ? (float)(1 / (double)update_targets) : 0,
                     .sums = gradient + trainer->optimizer.set.count};
    parameter_set_bind(&trainer->optimizer.set, gradient);
    uint64_t tokens = 0;
    for (size_t i = 0; i < count; i++)
        tokens += tokens_of(trainer, &rows[i]);
    for (size_t first = 0, taken; first < count; first += taken) {
        taken = next_pass(trainer, rows + first, count - first, &tokens);
        TRY(run_pass(&m, rows + first, taken, err));
    }
    *loss_sum = m.loss_sum;
    return DROVER_OK;
}
