/* One micro-batch's loss and gradient.
 *
 * The tape holds every activation of a pass, so a micro-batch is run as several passes of whole rows,
 * which bounds memory by the longest row. Without dropout, which differs from row to row, a prefix that rows
 * of a pass share is computed once, forward and backward. The order and the cuts depend on the rows alone.
 */
#include "engine/train/trainer.h"

#include "engine/lora/adapter.h"
#include "engine/models/forward.h"

#include <stdlib.h>

/* A shorter prefix, such as a chat's opening tokens, is not worth reordering the rows. */
enum { LEAST_SHARED_TOKENS = 8 };

/* An example that has tokens to run: one row, or a pair's two, which point at `halves`. */
typedef struct {
    batch_row whole; /* what it is sorted by */
    size_t row_count;
    batch_row rows[2];
    drover_example halves[2];
} item;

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

/* ---- Order ---- */

static size_t list_items(const objective *goal, const drover_example *examples, size_t count, item *items) {
    size_t kept = 0;
    for (const drover_example *example = examples; example < examples + count; example++) {
        uint32_t length = goal->pairs ? example->second_start : goal->length(example);
        if (length > 0)
            items[kept++] = (item){.whole = {.example = example, .length = length}};
    }
    return kept;
}

/* Returns whether any item shares a prefix with the one before it. */
static bool find_rows(const drover_trainer *trainer, item *items, size_t count, bool share) {
    const model_spec *spec = trainer->model->spec;
    bool any = false;
    for (item *it = items; it < items + count; it++) {
        it->row_count = 1;
        it->rows[0] = it->whole;
        if (trainer->objective->pairs) {
            batch_split_pair(it->whole.example, it->halves);
            for (it->row_count = 0; it->row_count < 2; it->row_count++) {
                const drover_example *half = &it->halves[it->row_count];
                it->rows[it->row_count] =
                    (batch_row){.example = half, .length = trainer->objective->length(half)};
            }
            it->rows[1].shared = batch_shared(spec, &it->rows[0], &it->rows[1]);
        }
        uint32_t shared =
            share && it > items ? batch_shared(spec, &it[-1].rows[it[-1].row_count - 1], it->rows) : 0;
        it->rows[0].shared = shared >= LEAST_SHARED_TOKENS ? shared : 0;
        any |= shared >= LEAST_SHARED_TOKENS;
    }
    return any;
}

static bool may_share(const model_spec *spec) {
    for (size_t i = 0; i < spec->info.module_count; i++)
        if (spec->linears[i].trainable.dropout > 0)
            return false;
    return spec->info.kind == DROVER_MODEL_DECODER;
}

/* Sorts the examples by their tokens if some then share a prefix, and otherwise leaves their order. */
static size_t order_items(const drover_trainer *trainer, const drover_example *examples, size_t count,
                          item *items) {
    if (may_share(trainer->model->spec)) {
        size_t kept = list_items(trainer->objective, examples, count, items);
        qsort(items, kept, sizeof *items, batch_compare_rows);
        if (find_rows(trainer, items, kept, true))
            return kept;
    }
    size_t kept = list_items(trainer->objective, examples, count, items);
    find_rows(trainer, items, kept, false);
    return kept;
}

/* ---- Passes ---- */

/* The tokens that an item adds to a pass that has the one before it. */
static uint32_t added_tokens(const item *it) {
    uint32_t tokens = 0;
    for (size_t i = 0; i < it->row_count; i++)
        tokens += it->rows[i].length - it->rows[i].shared;
    return tokens;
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

static drover_status run_pass(micro_batch *m, const item *items, size_t count, drover_error *err) {
    const drover_trainer *trainer = m->trainer;
    drover_context *ctx = trainer->model->ctx;
    step_begin(ctx, true);
    size_t targets = 0, row_count = 0;
    batch_row *rows = step_alloc(ctx, 2 * count, sizeof *rows);
    for (const item *it = items; rows && it < items + count; it++) {
        targets += trainer->objective->targets(it->whole.example);
        for (size_t i = 0; i < it->row_count; i++)
            rows[row_count++] = it->rows[i];
        rows[0].shared = 0;
    }
    float *losses = step_alloc(ctx, targets, sizeof *losses);
    objective_pass pass = {trainer->model, trainer->beta, rows, .targets = trainer->targets,
                           m->weight,      m->sums};
    if (rows && batch_lay_out(ctx, rows, row_count, &pass.batch)) {
        pass.batch.dropout_keys = dropout_keys(m, rows, &pass.batch);
        trainer->objective->loss(&pass, losses);
        ops_backward(ctx);
    }
    TRY(step_status(ctx, err));
    for (size_t i = 0; i < targets; i++)
        m->loss_sum += losses[i];
    return DROVER_OK;
}

/* Takes the items that come nearest to an even share of the tokens that are left, so that no pass is a stub.
 * The prefix that it opens with is no part of that share, since every pass over these rows would have it. */
static size_t next_pass(const item *items, size_t count, uint64_t *tokens_left) {
    uint32_t prefix = items->rows[0].shared, first = prefix + added_tokens(items);
    if (count > 1 && items[1].rows[0].shared > prefix) {
        *tokens_left -= items[1].rows[0].shared - prefix;
        prefix = items[1].rows[0].shared;
    }
    uint64_t passes = (*tokens_left + BATCH_PASS_TOKENS - 1) / BATCH_PASS_TOKENS;
    uint64_t share = passes > 0 ? *tokens_left / passes : 0, tokens = first - prefix;
    size_t taken = 1;
    for (; taken < count; taken++) {
        uint32_t added = added_tokens(&items[taken]), whole = added + items[taken].rows[0].shared;
        if (tokens + added / 2 > share ||
            prefix + tokens + added > drover_training_tokens(UINT64_MAX, first > whole ? first : whole))
            break;
        tokens += added;
    }
    *tokens_left -= tokens;
    return taken;
}

static drover_status run_passes(micro_batch *m, const item *items, size_t count, drover_error *err) {
    uint64_t tokens = 0;
    for (size_t i = 0; i < count; i++)
        tokens += added_tokens(&items[i]);
    for (size_t first = 0, taken; first < count; first += taken) {
        taken = next_pass(items + first, count - first, &tokens);
        TRY(run_pass(m, items + first, taken, err));
    }
    return DROVER_OK;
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
    item *items = calloc(count + 1, sizeof *items);
    if (!items)
        return error_memory(err);
    drover_status status = run_passes(&m, items, order_items(trainer, rows, count, items), err);
    free(items);
    if (status == DROVER_OK)
        *loss_sum = m.loss_sum;
    return status;
}
