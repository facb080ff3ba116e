/* Generation with a KV cache.
 *
 * Rows are decoded in groups, each within one step. A group's cache holds its prompts' tokens as the
 * batch lays them out, so that a shared prefix is there once, and after them a span for each reply.
 */
#include <drover/eval.h>

#include "common/error.h"
#include "common/random.h"
#include "engine/eval/order.h"
#include "engine/eval/sample.h"
#include "engine/models/forward.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Unless the caller chooses, a group ends at whichever of these comes first. */
enum { GROUP_ROWS = 48, GROUP_CACHE_BYTES = 512 << 20 };

typedef struct {
    size_t index; /* the caller's */
    const drover_example *prompt;
    uint32_t limit; /* of its reply's length */
    bool done;
    ops_span *keys; /* the prompt's spans, then the reply's */
    size_t key_span_count;
} reply_state;

typedef struct {
    drover_model *model;
    drover_context *ctx;
    const drover_generate_options *options;
    const drover_example *prompts;
    int32_t *tokens;
    drover_reply *replies;
    /* While one reply is resumed: the caller's index of it, and its tokens that are now part of the prompt.
     */
    size_t resumed;
    uint32_t written;

    /* The current group. */
    reply_state *states;
    size_t count;
    tensor **cache;
    float *logits;
    sample_candidate *candidates;
} generation;

/* ---- Choosing tokens ---- */

static bool contains(const int32_t *tokens, size_t count, int32_t token) {
    for (size_t i = 0; i < count; i++)
        if (tokens[i] == token)
            return true;
    return false;
}

static bool is_stop_token(const generation *g, int32_t token) {
    const drover_model_info *info = &g->model->spec->info;
    return !g->options->fixed_length &&
           (contains(info->stop_tokens, info->stop_token_count, token) ||
            contains(g->options->stop_tokens, g->options->stop_token_count, token));
}

static int32_t *reply_tokens(const generation *g, const reply_state *state) {
    return g->tokens + state->index * g->options->max_new_tokens;
}

static void extend_reply(const generation *g, reply_state *state) {
    const drover_generate_options *options = g->options;
    size_t vocab_size = g->model->spec->info.vocab_size;
    drover_reply *reply = &g->replies[state->index];
    int32_t token = (int32_t)ops_argmax(g->logits, vocab_size);
    state->done = true;
    if (token < 0) {
        reply->end = DROVER_REPLY_NOT_FINITE;
        return;
    }
    if (options->temperature > 0) {
        uint64_t key = random_at(random_at(options->seed, state->prompt->id), reply->length);
        token = sample_token(g->ctx, g->logits, vocab_size, g->logits[token], options, random_unit(key),
                             g->candidates);
    }
    reply_tokens(g, state)[reply->length++] = token;
    bool wanted = !options->on_token || options->on_token(options->user, state->index, token);
    if (is_stop_token(g, token))
        reply->end = DROVER_REPLY_STOP_TOKEN;
    else if (!wanted)
        reply->end = DROVER_REPLY_CANCELLED;
    else
        state->done = reply->length == state->limit;
}

/* Runs the batch and extends `states[i]` from read i. False if the step has failed. */
static bool predict(const generation *g, const model_batch *batch, const batch_reads *reads,
                    reply_state *const *states, size_t count) {
    drover_error ignored;
    tensor *hidden = forward_states(g->model, batch, reads);
    ops_linear_args head = forward_lm_head(g->model, batch, reads);
    tensor *logits = count > 0 ? ops_linear(g->ctx, hidden, &head) : NULL;
    for (size_t i = 0; i < count; i++) {
        tensor_read(g->ctx, tensor_rows(g->ctx, logits, i, 1), g->logits);
        if (step_status(g->ctx, &ignored) != DROVER_OK)
            return false;
        extend_reply(g, states[i]);
    }
    return step_status(g->ctx, &ignored) == DROVER_OK;
}

/* ---- Prompts ---- */

/* The part of each sequence that lies in [first, end), seeing only the keys that are stored by then. */
static bool slice_sequences(drover_context *ctx, const model_batch *whole, uint32_t first, uint32_t end,
                            model_batch *slice) {
    slice->sequences = step_alloc(ctx, whole->sequence_count, sizeof *slice->sequences);
    for (size_t i = 0; slice->sequences && i < whole->sequence_count; i++) {
        const ops_sequence *sequence = &whole->sequences[i];
        uint32_t own_end = sequence->queries.first + sequence->queries.count;
        uint32_t from = sequence->queries.first > first ? sequence->queries.first : first;
        uint32_t to = own_end < end ? own_end : end;
        if (from >= to)
            continue;
        ops_span *keys = step_alloc(ctx, sequence->key_span_count, sizeof *keys);
        if (!keys)
            return false;
        memcpy(keys, sequence->keys, sequence->key_span_count * sizeof *keys);
        keys[sequence->key_span_count - 1].count -= own_end - to;
        slice->sequences[slice->sequence_count++] =
            (ops_sequence){{from - first, to - from}, keys, sequence->key_span_count};
    }
    return slice->sequences != NULL;
}

/* Stores the keys of tokens [first, end), and starts the replies of the prompts that end there. */
static bool read_prompts(const generation *g, const model_batch *whole, uint32_t first, uint32_t end) {
    uint32_t *cache_rows = step_alloc(g->ctx, end - first, sizeof *cache_rows);
    reply_state **starting = step_alloc(g->ctx, g->count, sizeof(reply_state *));
    batch_reads reads = {.tokens = step_alloc(g->ctx, g->count, sizeof *reads.tokens)};
    model_batch slice = {.count = end - first,
                         .tokens = whole->tokens + first,
                         .positions = whole->positions + first,
                         .row_lengths = whole->row_lengths + first,
                         .cache = g->cache,
                         .cache_rows = cache_rows};
    if (!cache_rows || !starting || !reads.tokens || !slice_sequences(g->ctx, whole, first, end, &slice))
        return false;
    for (uint32_t token = first; token < end; token++)
        cache_rows[token - first] = token;

    size_t count = 0;
    reads.tokens[0] = 0; /* a pass must read something */
    for (size_t row = 0; row < g->count; row++) {
        uint32_t last = batch_token(whole, row, g->states[row].prompt->length - 1);
        if (last >= first && last < end && !g->states[row].done) {
            reads.tokens[count] = last - first;
            starting[count++] = &g->states[row];
        }
    }
    reads.count = count > 0 ? count : 1;
    return predict(g, &slice, &reads, starting, count);
}

/* ---- Replies ---- */

/* Gives each unfinished reply one more token. False when there is none, or the step has failed. */
static bool decode(const generation *g) {
    uint32_t *cache_rows = step_alloc(g->ctx, g->count, sizeof *cache_rows);
    reply_state **active = step_alloc(g->ctx, g->count, sizeof(reply_state *));
    batch_reads reads = {.tokens = step_alloc(g->ctx, g->count, sizeof *reads.tokens)};
    model_batch batch = {.tokens = step_alloc(g->ctx, g->count, sizeof *batch.tokens),
                         .positions = step_alloc(g->ctx, g->count, sizeof *batch.positions),
                         .row_lengths = step_alloc(g->ctx, g->count, sizeof *batch.row_lengths),
                         .sequences = step_alloc(g->ctx, g->count, sizeof *batch.sequences),
                         .cache = g->cache,
                         .cache_rows = cache_rows};
    if (!cache_rows || !active || !reads.tokens || !batch.tokens || !batch.positions || !batch.row_lengths ||
        !batch.sequences)
        return false;

    uint32_t count = 0;
    for (reply_state *state = g->states; state < g->states + g->count; state++) {
        if (state->done)
            continue;
        ops_span *reply = &state->keys[state->key_span_count - 1];
        batch.tokens[count] = reply_tokens(g, state)[g->written + reply->count];
        batch.positions[count] = state->prompt->length + reply->count;
        batch.row_lengths[count] = batch.positions[count] + 1;
        batch.sequences[count] = (ops_sequence){{count, 1}, state->keys, state->key_span_count};
        cache_rows[count] = reply->first + reply->count++;
        reads.tokens[count] = count;
        active[count++] = state;
    }
    batch.count = batch.sequence_count = reads.count = count;
    return count > 0 && predict(g, &batch, &reads, active, count);
}

/* ---- Groups ---- */

static uint32_t reply_limit(const generation *g, const drover_example *prompt) {
    uint32_t room = g->model->spec->info.max_positions - prompt->length,
             short_length = spec_short_length(g->model->spec);
    if (prompt->length <= short_length && room > short_length - prompt->length)
        room = short_length - prompt->length + 1; /* `resume` goes on from there */
    uint32_t wanted = g->options->max_new_tokens - g->written;
    return room < wanted ? room : wanted;
}

static bool begin_group(generation *g, const batch_row *rows, const model_batch *whole) {
    const model_spec *spec = g->model->spec;
    g->states = step_alloc(g->ctx, g->count, sizeof *g->states);
    g->logits = step_alloc(g->ctx, spec->info.vocab_size, sizeof *g->logits);
    g->candidates = step_alloc(g->ctx, spec->info.vocab_size, sizeof *g->candidates);
    if (!g->states || !g->logits || !g->candidates)
        return false;

    size_t cache_rows = whole->count;
    for (size_t i = 0; i < g->count; i++) {
        const ops_sequence *sequence = &whole->sequences[i];
        ops_span *keys = step_alloc(g->ctx, sequence->key_span_count + 1, sizeof *keys);
        if (!keys)
            return false;
        memcpy(keys, sequence->keys, sequence->key_span_count * sizeof *keys);
        keys[sequence->key_span_count] = (ops_span){(uint32_t)cache_rows, 0};
        uint32_t limit = reply_limit(g, rows[i].example);
        g->states[i] = (reply_state){.index = g->resumed + (size_t)(rows[i].example - g->prompts),
                                     .prompt = rows[i].example,
                                     .limit = g->written + limit,
                                     .done = limit == 0,
                                     .keys = keys,
                                     .key_span_count = sequence->key_span_count + 1};
        cache_rows += limit;
    }
    g->cache = batch_new_cache(g->ctx, spec, cache_rows);
    return g->cache != NULL;
}

static drover_status generate_group(generation *g, const batch_row *rows, size_t count, drover_error *err) {
    model_batch whole;
    g->count = count;
    step_begin(g->ctx, false);
    bool going = batch_lay_out(g->ctx, rows, count, &whole) && begin_group(g, rows, &whole);
    step_mark mark = step_get_mark(g->ctx);
    for (size_t first = 0; going && first < whole.count; first += BATCH_PASS_TOKENS) {
        size_t end = first + BATCH_PASS_TOKENS < whole.count ? first + BATCH_PASS_TOKENS : whole.count;
        going = read_prompts(g, &whole, (uint32_t)first, (uint32_t)end);
        step_keep(g->ctx, mark, NULL);
    }
    while (going) {
        going = decode(g);
        step_keep(g->ctx, mark, NULL);
    }
    return step_status(g->ctx, err);
}

static size_t next_group(const generation *g, const batch_row *rows, size_t left) {
    const model_spec *spec = g->model->spec;
    size_t chosen = g->options->batch_size;
    size_t most_rows = chosen ? chosen : GROUP_ROWS;
    size_t token_bytes = 2 * sizeof(float) * spec->body.layer_count * batch_cache_width(spec);
    size_t most_tokens = chosen ? INT32_MAX : GROUP_CACHE_BYTES / token_bytes;
    size_t tokens = (size_t)rows[0].length + reply_limit(g, rows[0].example);
    size_t count = 1;
    for (; count < left && count < most_rows; count++) {
        tokens += (size_t)rows[count].length - rows[count].shared + reply_limit(g, rows[count].example);
        if (tokens > most_tokens)
            break;
    }
    return count;
}

/* Under LongRoPE, all the keys of a row change when it grows past a certain length. A reply that stopped
 * there goes on with what it has written as part of its prompt, as in transformers. */
static drover_status resume(generation g, size_t index, drover_error *err) {
    drover_example row = g.prompts[index];
    g.resumed = index;
    g.written = g.replies[index].length;
    uint32_t short_length = spec_short_length(g.model->spec);
    if (g.replies[index].end != DROVER_REPLY_LENGTH || row.length > short_length ||
        row.length + g.written <= short_length || g.written == g.options->max_new_tokens)
        return DROVER_OK;
    int32_t *tokens = malloc((row.length + g.written) * sizeof *tokens);
    if (!tokens)
        return error_memory(err);
    memcpy(mempcpy(tokens, row.tokens, row.length * sizeof *tokens),
           g.tokens + index * g.options->max_new_tokens, g.written * sizeof *tokens);
    row.tokens = tokens;
    row.length += g.written;
    g.prompts = &row;
    drover_status status = generate_group(&g, &(batch_row){.example = &row, .length = row.length}, 1, err);
    free(tokens);
    return status;
}

static drover_status check_options(const drover_generate_options *options, drover_error *err) {
    if (options->max_new_tokens == 0)
        return error_input(err, "a reply needs room for at least one token");
    if (!isfinite(options->temperature) || options->temperature < 0)
        return error_input(err, "the temperature must be 0 or more");
    if (!(options->top_p >= 0 && options->top_p <= 1))
        return error_input(err, "top-p must be between 0 and 1");
    return DROVER_OK;
}

drover_status drover_generate(drover_model *model, const drover_example *prompts, size_t count,
                              const drover_generate_options *options, int32_t *tokens, drover_reply *replies,
                              drover_error *err) {
    row_order order;
    TRY(check_options(options, err));
    TRY(model_check_lm_head(model, err));
    TRY(model_check_rows(model, prompts, count, err));
    TRY(order_rows(model->spec, prompts, count, false, &order, err));
    for (size_t i = 0; i < count; i++)
        replies[i] = (drover_reply){.end = DROVER_REPLY_LENGTH};
    generation g = {
        .model = model, .ctx = model->ctx, .options = options, .prompts = prompts, .replies = replies};
    g.tokens = tokens;
    drover_status status = DROVER_OK;
    for (size_t first = 0, taken; status == DROVER_OK && first < count; first += taken) {
        taken = next_group(&g, &order.rows[first], count - first);
        status = generate_group(&g, &order.rows[first], taken, err);
    }
    for (size_t i = 0; status == DROVER_OK && i < count; i++)
        status = resume(g, i, err);
    free(order.rows);
    return status;
}
