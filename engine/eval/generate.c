/* Generation with a KV cache, all within one step.
 *
 * Rows wait in the order of their tokens, and each takes a slot as soon as one is free and the cache has room
 * for its whole reply. A row holds the prefix that it shares with the one before, so that is stored once.
 * Each pass runs the newest token of every reply beside the next part of the prompts that are still being
 * read.
 *
 * A pass of very few rows costs what it takes to read the weights. So greedy decoding fills it up with
 * guesses at the next tokens, and keeps those that the model then chooses too. A row's logits do not depend
 * on its pass, so none of this changes a token.
 */
#include <drover/eval.h>

#include "common/error.h"
#include "common/random.h"
#include "engine/eval/cache_rows.h"
#include "engine/eval/draft.h"
#include "engine/eval/order.h"
#include "engine/eval/sample.h"
#include "engine/kernels/float_mode.h"
#include "engine/models/forward.h"
#include "engine/tensor/context.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    DEFAULT_SLOTS = 48, /* and the cache's limit, unless the caller chooses a batch size */
    DEFAULT_CACHE_BYTES = 512 << 20,
    DRAFTED_ROWS = 4 /* guesses fill a pass up to this */
};

typedef struct {
    size_t index; /* the caller's */
    const drover_example *prompt;
    int32_t *text;    /* the prompt, the reply so far, and any guesses */
    uint32_t length;  /* without the guesses */
    uint32_t end;     /* the length at which the reply is cut */
    uint32_t stored;  /* of its positions, those that are in the cache, or that an earlier slot will store */
    uint32_t running; /* of the positions after those, how many are in this pass */
    bool done, guesses;
    row_lease lease;
} slot;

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

    const batch_row *waiting;
    size_t waiting_count;
    row_lease prefix; /* what the first of those shares with the row before it */
    uint32_t prefix_length;
    slot *slots; /* the busy ones come first, in the order in which they began */
    size_t slot_count, busy;
    ops_cache **cache;
    cache_rows rows;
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

typedef struct {
    float_rows logits;
    size_t vocab_size;
    int32_t *likeliest; /* -1 where a logit is not finite */
} predictions;

static void find_likeliest(void *user, size_t first, size_t end) {
    const predictions *p = user;
    for (size_t i = first; i < end; i++)
        p->likeliest[i] = (int32_t)ops_argmax(float_row(p->logits, i), p->vocab_size);
}

static void extend_reply(const generation *g, slot *s, const predictions *p, size_t read) {
    const drover_generate_options *options = g->options;
    drover_reply *reply = &g->replies[s->index];
    int32_t token = p->likeliest[read];
    s->done = true;
    if (token < 0) {
        reply->end = DROVER_REPLY_NOT_FINITE;
        return;
    }
    if (options->temperature > 0) {
        const float *logits = float_row(p->logits, read);
        uint64_t key = random_at(random_at(options->seed, s->prompt->id), reply->length);
        token = sample_token(g->ctx, logits, p->vocab_size, logits[token], options, random_unit(key),
                             g->candidates);
    }
    g->tokens[s->index * options->max_new_tokens + reply->length++] = s->text[s->length++] = token;
    bool wanted = !options->on_token || options->on_token(options->user, s->index, token);
    if (is_stop_token(g, token))
        reply->end = DROVER_REPLY_STOP_TOKEN;
    else if (!wanted)
        reply->end = DROVER_REPLY_CANCELLED;
    else
        s->done = s->length == s->end;
}

/* The slot's logits in this pass: after its last token if that is run, and after each guess. */
static size_t read_count(const slot *s) {
    return s->stored + s->running < s->length ? 0 : s->stored + s->running - s->length + 1;
}

/* The keys of a wrong guess stay in the cache, unseen, until the right token's take their place. */
static void advance(const generation *g, slot *s, const predictions *p, size_t first_read) {
    size_t reads = read_count(s);
    if (reads == 0) {
        s->stored += s->running;
        return;
    }
    for (size_t i = 0; i < reads; i++) {
        /* A guess whose values are not finite spoils the tokens before it. They are run again, alone. */
        if (reads > 1 && p->likeliest[first_read + i] < 0) {
            s->guesses = false;
            break;
        }
        bool guessed = i + 1 < reads && s->text[s->length] == p->likeliest[first_read + i];
        extend_reply(g, s, p, first_read + i);
        if (s->done || !guessed)
            break;
    }
    s->stored = s->length - 1;
}

/* ---- Passes ---- */

/* Prompts are read in the slots' order, so a shared prefix is stored no later than any row needs it. Returns
 * the pass's tokens. */
static size_t plan_pass(const generation *g) {
    size_t tokens = 0, room = BATCH_PASS_TOKENS;
    for (slot *s = g->slots; s < g->slots + g->busy; s++) {
        bool reading = s->stored < s->prompt->length;
        s->running = reading ? (uint32_t)kernel_min(s->length - s->stored, room) : 1;
        room -= reading ? s->running : 0;
        tokens += s->running;
    }
    for (slot *s = g->slots; s < g->slots + g->busy && tokens < DRAFTED_ROWS; s++) {
        size_t most = s->guesses ? kernel_min(DRAFTED_ROWS - tokens, s->end - s->length - 1) : 0;
        size_t guesses = draft_tokens(s->text, s->length, most);
        s->running += (uint32_t)guesses;
        tokens += guesses;
    }
    return tokens;
}

static bool lay_out_pass(const generation *g, model_batch *batch, batch_reads *reads) {
    size_t count = plan_pass(g);
    uint32_t *places = step_alloc(g->ctx, count, sizeof *places);
    *reads = (batch_reads){.tokens = step_alloc(g->ctx, count, sizeof *reads->tokens)};
    *batch = (model_batch){.tokens = step_alloc(g->ctx, count, sizeof *batch->tokens),
                           .positions = step_alloc(g->ctx, count, sizeof *batch->positions),
                           .row_lengths = step_alloc(g->ctx, count, sizeof *batch->row_lengths),
                           .sequences = step_alloc(g->ctx, g->busy, sizeof *batch->sequences),
                           .cache = g->cache,
                           .cache_rows = places};
    if (context_failed(g->ctx))
        return false;
    reads->tokens[0] = 0;
    for (const slot *s = g->slots; s < g->slots + g->busy; s++) {
        batch->sequences[batch->sequence_count++] =
            (ops_sequence){{(uint32_t)batch->count, s->running}, s->lease.spans, s->lease.count};
        for (uint32_t position = s->stored; position < s->stored + s->running; position++) {
            size_t i = batch->count++;
            batch->tokens[i] = s->text[position];
            batch->positions[i] = position;
            batch->row_lengths[i] = position < s->prompt->length ? s->prompt->length : position + 1;
            places[i] = batch_key_row(s->lease.spans, position);
            if (position + 1 >= s->length)
                reads->tokens[reads->count++] = (uint32_t)i;
        }
    }
    return true;
}

static void run_pass(const generation *g) {
    model_batch batch;
    batch_reads reads;
    if (!lay_out_pass(g, &batch, &reads))
        return;
    predictions p = {.vocab_size = g->model->spec->info.vocab_size};
    /* A pass must read something, even in the middle of a prompt. */
    tensor *hidden = forward_states(g->model, &batch,
                                    &(batch_reads){reads.tokens, .count = reads.count ? reads.count : 1});
    if (reads.count > 0) {
        ops_linear_args head = forward_lm_head(g->model, &batch, &reads);
        p.logits = tensor_input(g->ctx, ops_linear(g->ctx, hidden, &head));
        p.likeliest = step_alloc(g->ctx, reads.count, sizeof *p.likeliest);
    }
    if (context_failed(g->ctx))
        return;
    context_for(g->ctx, reads.count, p.vocab_size, find_likeliest, &p);
    for (size_t i = 0, read = 0, count; i < g->busy; i++, read += count) {
        count = read_count(&g->slots[i]);
        advance(g, &g->slots[i], &p, read);
    }
    context_drop_scratch(g->ctx);
}

/* ---- Slots ---- */

static uint32_t reply_limit(const generation *g, const drover_example *prompt) {
    uint32_t room = g->model->spec->info.max_positions - prompt->length,
             short_length = spec_short_length(g->model->spec);
    if (prompt->length <= short_length && room > short_length - prompt->length)
        room = short_length - prompt->length + 1; /* `resume` goes on from there */
    uint32_t wanted = g->options->max_new_tokens - g->written;
    return room < wanted ? room : wanted;
}

/* The positions that a row may store: its reply's last token is never run. */
static size_t positions_of(const generation *g, const batch_row *row) {
    return (size_t)row->length + reply_limit(g, row->example) - 1;
}

/* Gives the first waiting row a slot, if there is room. An empty cache has room for any row, but perhaps not
 * beside the half-used pages of its prefix. */
static bool admit(generation *g) {
    const batch_row *row = g->waiting;
    if (g->waiting_count == 0 || g->busy == g->slot_count)
        return false;
    if (cache_pages_for(positions_of(g, row) - g->prefix_length) > g->rows.free_pages) {
        if (g->busy > 0)
            return false;
        g->prefix_length = 0;
        lease_release(&g->rows, &g->prefix);
    }
    slot *s = &g->slots[g->busy++];
    *s = (slot){.index = g->resumed + (size_t)(row->example - g->prompts),
                .prompt = row->example,
                .text = memcpy(s->text, row->example->tokens, row->length * sizeof *s->text),
                .length = row->length,
                .end = row->length + reply_limit(g, row->example),
                .stored = g->prefix_length,
                /* A reply of a fixed length is for timing, which should not depend on what it says. */
                .guesses = g->options->temperature == 0 && !g->options->fixed_length,
                .lease = s->lease};
    lease_share(&g->rows, &g->prefix, g->prefix_length, &s->lease);
    lease_release(&g->rows, &g->prefix);
    lease_extend(&g->rows, &s->lease, positions_of(g, row) - g->prefix_length);
    g->waiting++;
    g->prefix_length = --g->waiting_count > 0 ? g->waiting->shared : 0;
    lease_share(&g->rows, &s->lease, g->prefix_length, &g->prefix);
    return true;
}

static void free_done_slots(generation *g) {
    size_t kept = 0;
    for (size_t i = 0; i < g->busy; i++) {
        slot s = g->slots[i];
        if (s.done) {
            lease_release(&g->rows, &g->slots[i].lease);
        } else {
            g->slots[i] = g->slots[kept];
            g->slots[kept++] = s;
        }
    }
    g->busy = kept;
}

static size_t own_pages(const generation *g, const batch_row *row) {
    return cache_pages_for(positions_of(g, row) - row->shared);
}

/* Enough for any run of rows that fills the slots, with an eighth more where they end out of turn. */
static size_t pages_needed(const generation *g) {
    const model_spec *spec = g->model->spec;
    const batch_row *rows = g->waiting;
    size_t run = 0, most = 0, least = 0;
    for (size_t i = g->waiting_count; i-- > 0;) {
        run += own_pages(g, &rows[i]);
        run -= i + g->slot_count < g->waiting_count ? own_pages(g, &rows[i + g->slot_count]) : 0;
        size_t pages = run + cache_pages_for(rows[i].shared),
               alone = cache_pages_for(positions_of(g, &rows[i]));
        most = pages > most ? pages : most;
        least = alone > least ? alone : least;
    }
    most += g->waiting_count > g->slot_count ? most / 8 : 0;
    size_t token_bytes = 2 * sizeof(float) * spec->body.layer_count * batch_cache_width(spec);
    size_t limit = (g->options->batch_size ? INT32_MAX : DEFAULT_CACHE_BYTES / token_bytes) / CACHE_PAGE_ROWS;
    return kernel_min(most, limit > least ? limit : least);
}

static bool make_slots(generation *g) {
    drover_context *ctx = g->ctx;
    g->slot_count =
        kernel_min(g->options->batch_size ? g->options->batch_size : DEFAULT_SLOTS, g->waiting_count);
    size_t pages = pages_needed(g), longest = 0;
    for (const batch_row *row = g->waiting; row < g->waiting + g->waiting_count; row++)
        longest = positions_of(g, row) > longest ? positions_of(g, row) : longest;
    size_t spans = kernel_min(pages, longest);
    g->rows = (cache_rows){step_alloc(ctx, pages, sizeof *g->rows.holders), pages, pages};
    g->prefix = (row_lease){step_alloc(ctx, spans, sizeof(ops_span)), 0};
    g->candidates = step_alloc(ctx, g->model->spec->info.vocab_size, sizeof *g->candidates);
    g->slots = step_alloc(ctx, g->slot_count, sizeof *g->slots);
    for (size_t i = 0; g->slots && i < g->slot_count; i++)
        g->slots[i] = (slot){.text = step_alloc(ctx, longest + 1, sizeof(int32_t)),
                             .lease = {step_alloc(ctx, spans, sizeof(ops_span)), 0}};
    g->cache = batch_new_cache(ctx, g->model->spec, pages * CACHE_PAGE_ROWS);
    if (g->cache)
        memset(g->rows.holders, 0, pages * sizeof *g->rows.holders);
    return g->cache != NULL;
}

/* Leaves out the rows that have no room for a reply. Each of the others runs at least its own last token. */
static size_t keep_open_rows(const generation *g, batch_row *rows, size_t count) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        batch_row row = rows[i];
        if (reply_limit(g, row.example) == 0)
            continue;
        size_t shared = kept > 0 ? batch_shared(g->model->spec, &rows[kept - 1], &row) : 0;
        row.shared = (uint32_t)kernel_min(shared, row.length - 1);
        rows[kept++] = row;
    }
    return kept;
}

static drover_status generate_rows(generation g, batch_row *rows, size_t count, drover_error *err) {
    g.waiting = rows;
    g.waiting_count = keep_open_rows(&g, rows, count);
    step_begin(g.ctx, false);
    if (g.waiting_count == 0 || !make_slots(&g))
        return step_status(g.ctx, err);
    step_mark mark = step_get_mark(g.ctx);
    while (g.busy + g.waiting_count > 0 && !context_failed(g.ctx)) {
        while (admit(&g))
            continue;
        run_pass(&g);
        free_done_slots(&g);
        step_keep(g.ctx, mark, NULL);
    }
    return step_status(g.ctx, err);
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
    drover_status status = generate_rows(g, &(batch_row){.example = &row, .length = row.length}, 1, err);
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
    FLOAT_DEFAULTS;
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
    drover_status status = generate_rows(g, order.rows, count, err);
    for (size_t i = 0; status == DROVER_OK && i < count; i++)
        status = resume(g, i, err);
    free(order.rows);
    return status;
}
