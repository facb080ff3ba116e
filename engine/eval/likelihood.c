/* The log-likelihood of graded tokens.
 *
 * Within a pass, rows share their prefixes through the batch. From one pass to the next, a prefix that all
 * its rows have, such as few-shot examples, stays in a KV cache. A pass lays its first row out from cache
 * row 0 on, so that prefix already lies where the next pass looks for it.
 */
#include <drover/eval.h>

#include "common/error.h"
#include "engine/eval/order.h"
#include "engine/kernels/float_mode.h"
#include "engine/kernels/portable_math.h"
#include "engine/models/forward.h"
#include "engine/tensor/context.h"

#include <stdlib.h>

/* A shorter prefix is not worth the cache's memory. */
enum { LEAST_CACHED_TOKENS = 32 };

typedef struct {
    drover_model *model;
    const drover_example *examples;
    drover_likelihood *results;
    row_order order;
    ops_cache **cache; /* NULL if no pass would gain by it */
} scorer;

/* ---- From hidden states to losses ---- */

typedef struct {
    float top;
    double log_sum; /* log of the sum of exp(logit - top) */
} normaliser;

typedef struct {
    const kernel_set *kernels;
    float_rows logits;
    size_t classes;
    normaliser *normalisers;
} softmax_job;

static void normalise_rows(void *user, size_t first, size_t end) {
    const softmax_job *job = user;
    for (size_t row = first; row < end; row++) {
        const float *logits = float_row(job->logits, row);
        float top = job->kernels->max(logits, job->classes);
        float sum = job->kernels->exp_sum(logits, top, NULL, job->classes);
        job->normalisers[row] = (normaliser){top, portable_log(sum)};
    }
}

/* The choices of a row all read its context's last token, whose logits are computed once. Gives `distinct`
 * each token that is read, and returns the place in it of each read. */
static const uint32_t *merge_reads(drover_context *ctx, const model_batch *batch, const batch_reads *reads,
                                   batch_reads *distinct) {
    uint32_t *place_of = step_alloc(ctx, batch->count, sizeof *place_of);
    uint32_t *places = step_alloc(ctx, reads->count, sizeof *places);
    *distinct = (batch_reads){.tokens = step_alloc(ctx, reads->count, sizeof *distinct->tokens)};
    if (!place_of || !places || !distinct->tokens)
        return NULL;
    for (size_t i = 0; i < batch->count; i++)
        place_of[i] = UINT32_MAX;
    for (size_t i = 0; i < reads->count; i++) {
        uint32_t token = reads->tokens[i];
        if (place_of[token] == UINT32_MAX) {
            place_of[token] = (uint32_t)distinct->count;
            distinct->tokens[distinct->count++] = token;
        }
        places[i] = place_of[token];
    }
    return places;
}

typedef struct {
    float loss; /* as training's cross-entropy has it */
    bool greedy;
} token_score;

typedef struct {
    const batch_reads *reads;
    const uint32_t *places;
    token_score *scores;
} read_job;

static void score_chunk(drover_context *ctx, void *user, size_t first, tensor *logits) {
    const read_job *job = user;
    softmax_job rows = {&ctx->kernels, tensor_input(ctx, logits), logits->cols,
                        step_alloc(ctx, logits->rows, sizeof(normaliser))};
    if (context_failed(ctx))
        return;
    context_for(ctx, logits->rows, 4 * logits->cols, normalise_rows, &rows);
    for (size_t i = 0; i < job->reads->count; i++) {
        if (job->places[i] < first || job->places[i] >= first + logits->rows)
            continue;
        normaliser n = rows.normalisers[job->places[i] - first];
        float logit = float_row(rows.logits, job->places[i] - first)[job->reads->targets[i]];
        job->scores[i] = (token_score){(float)(n.log_sum + ((double)n.top - logit)), logit == n.top};
    }
    context_drop_scratch(ctx);
}

/* One for each read, or NULL once the step has failed. */
static const token_score *score_reads(drover_model *model, const model_batch *batch,
                                      const batch_reads *reads) {
    drover_context *ctx = model->ctx;
    batch_reads distinct;
    const uint32_t *places = merge_reads(ctx, batch, reads, &distinct);
    token_score *scores = step_alloc(ctx, reads->count, sizeof *scores);
    if (!places || !scores)
        return NULL;
    tensor *states = forward_states(model, batch, &distinct);
    ops_linear_args head = forward_lm_head(model, batch, &distinct);
    ops_each_logits(ctx, states, &head, score_chunk, &(read_job){reads, places, scores});
    return context_failed(ctx) ? NULL : scores;
}

/* ---- Passes ---- */

static void run_pass(const scorer *s, const batch_row *rows, size_t count, uint32_t cached) {
    drover_context *ctx = s->model->ctx;
    model_batch batch;
    batch_reads reads;
    bool laid_out = s->cache ? batch_lay_out_cached(ctx, rows, count, s->cache, cached, &batch)
                             : batch_lay_out(ctx, rows, count, &batch);
    if (!laid_out || !batch_read_graded(ctx, &batch, rows, &reads))
        return;
    const token_score *score = score_reads(s->model, &batch, &reads);
    for (const batch_row *row = rows; score && row < rows + count; row++) {
        drover_likelihood *result = &s->results[row->example - s->examples];
        for (uint32_t position = 1; position <= row->length; position++) {
            if (batch_is_graded(row->example, position)) {
                result->log_likelihood -= score->loss;
                result->greedy &= score++->greedy;
                result->targets++;
            }
        }
    }
}

/* How many tokens the pass of rows [first, end) can take from that of [before, first): those that its first
 * row shares with that one's first, short of any whose hidden state one of its rows reads. */
static uint32_t tokens_to_carry(const batch_row *rows, size_t before, size_t first, size_t end) {
    uint32_t tokens = before < first ? UINT32_MAX : 0;
    for (size_t i = before + 1; i <= first; i++)
        tokens = rows[i].shared < tokens ? rows[i].shared : tokens;
    for (size_t i = first; i < end; i++) {
        uint32_t unread = 0;
        while (unread < tokens && !batch_is_graded(rows[i].example, unread + 1))
            unread++;
        tokens = unread;
    }
    return tokens;
}

/* The tokens of the largest pass, or 0 if none has a long prefix to carry. */
static size_t rows_to_cache(const row_order *order) {
    size_t most = 0;
    bool worthwhile = false;
    for (size_t before = 0, first = 0, end; first < order->count; before = first, first = end) {
        end = first + order_next_pass(order, first);
        worthwhile |= tokens_to_carry(order->rows, before, first, end) >= LEAST_CACHED_TOKENS;
        size_t tokens = order->rows[first].length;
        for (size_t i = first + 1; i < end; i++)
            tokens += order->rows[i].length - order->rows[i].shared;
        most = tokens > most ? tokens : most;
    }
    return worthwhile ? most : 0;
}

static drover_status run_passes(scorer *s, size_t count, drover_progress_fn *progress, void *user,
                                drover_error *err) {
    drover_context *ctx = s->model->ctx;
    const batch_row *rows = s->order.rows;
    step_begin(ctx, false);
    size_t cache_rows = rows_to_cache(&s->order);
    if (cache_rows > 0)
        s->cache = batch_new_cache(ctx, s->model->spec, cache_rows);
    step_mark mark = step_get_mark(ctx);
    for (size_t before = 0, first = 0, end; first < s->order.count; before = first, first = end) {
        end = first + order_next_pass(&s->order, first);
        run_pass(s, &rows[first], end - first, tokens_to_carry(rows, before, first, end));
        step_keep(ctx, mark, NULL);
        TRY(step_status(ctx, err));
        if (progress && !progress(user, count - s->order.count + end))
            return error_set(err, DROVER_ERROR_INTERRUPTED, "the scoring was interrupted");
    }
    return DROVER_OK;
}

static drover_status check_rows(const drover_model *model, const drover_example *rows, size_t count,
                                drover_error *err) {
    for (size_t i = 0; i < count; i++) {
        drover_example run = rows[i];
        run.length -= run.length == model->spec->info.max_positions + 1;
        if (model_check_rows(model, &run, 1, err) != DROVER_OK ||
            model_check_tokens(model, &rows[i].tokens[rows[i].length - 1], 1, err) != DROVER_OK)
            return error_wrap(err, "row %zu of %zu", i + 1, count);
    }
    return DROVER_OK;
}

drover_status drover_eval_likelihood(drover_model *model, const drover_example *rows, size_t count,
                                     drover_likelihood *results, drover_progress_fn *progress, void *user,
                                     drover_error *err) {
    FLOAT_DEFAULTS;
    TRY(model_check_lm_head(model, err));
    TRY(check_rows(model, rows, count, err));
    for (size_t i = 0; i < count; i++)
        results[i] = (drover_likelihood){.greedy = true};
    scorer s = {.model = model, .examples = rows, .results = results};
    TRY(order_rows(model->spec, rows, count, true, &s.order, err));
    drover_status status = run_passes(&s, count, progress, user, err);
    free(s.order.rows);
    return status;
}

drover_status drover_eval_loss(drover_model *model, const drover_example *rows, size_t count,
                               drover_row_loss *losses, drover_error *err) {
    FLOAT_DEFAULTS;
    TRY(model_check_lm_head(model, err));
    TRY(model_check_rows(model, rows, count, err));
    drover_likelihood *results = calloc(count + 1, sizeof *results);
    if (!results)
        return error_memory(err);
    drover_status status = drover_eval_likelihood(model, rows, count, results, NULL, NULL, err);
    for (size_t i = 0; i < count; i++)
        losses[i] = (drover_row_loss){0 - results[i].log_likelihood, results[i].targets};
    free(results);
    return status;
}
