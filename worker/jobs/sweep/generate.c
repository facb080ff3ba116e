/* A round is one whole greedy reply, of a fixed length, to each prompt of a batch. */
#include <stdlib.h>

#include <drover/tokenizer.h>

#include "common/clock.h"
#include "worker/jobs/sweep/model.h"

typedef struct {
    sweep_model m;
    int32_t *tokens; /* [batch_size, new_tokens] */
    drover_reply *replies;
    double first_token_at_s;
} generation;

/* What precedes the last graded span; or, of plain text, the first half. */
static uint32_t prompt_length(const drover_example *row) {
    uint32_t end = row->graded ? row->length : 0;
    while (end > 0 && !row->graded[end - 1])
        end--;
    while (end > 0 && row->graded[end - 1])
        end--;
    return end > 1 ? end : (row->length + 1) / 2;
}

static drover_status open_generation(sweep_trial *trial, drover_error *err) {
    generation *g = trial->state;
    size_t count = trial->work->batch_size;
    TRY(sweep_model_open(trial, &g->m, err));
    for (size_t i = 0; i < count; i++)
        g->m.batch[i].length = prompt_length(&g->m.batch[i]);
    g->tokens = ARENA_NEW(job_memory(trial->job), int32_t, count * trial->rounds->new_tokens);
    g->replies = ARENA_NEW(job_memory(trial->job), drover_reply, count);
    return arena_status(job_memory(trial->job), err);
}

static bool note_token(void *user, size_t row, int32_t token) {
    (void)row;
    (void)token;
    generation *g = user;
    if (g->first_token_at_s == 0)
        g->first_token_at_s = clock_now_s();
    return true;
}

static drover_status reply(sweep_trial *trial, drover_error *err) {
    generation *g = trial->state;
    size_t count = trial->work->batch_size;
    drover_generate_options options = {.max_new_tokens = trial->rounds->new_tokens,
                                       .fixed_length = true,
                                       .batch_size = count,
                                       .on_token = note_token,
                                       .user = g};
    g->first_token_at_s = 0;
    double started_s = clock_now_s();
    TRY(drover_generate(g->m.model, g->m.batch, count, &options, g->tokens, g->replies, err));
    trial->first_token_s = g->first_token_at_s ? g->first_token_at_s - started_s : 0;
    for (size_t i = 0; i < count; i++) {
        trial->units += g->replies[i].length;
        trial->non_finite += g->replies[i].end == DROVER_REPLY_NOT_FINITE;
    }
    return DROVER_OK;
}

static drover_status quote_reply(sweep_trial *trial, const generation *g, drover_error *err) {
    drover_tokenizer *tokenizer = NULL;
    char *text = NULL;
    TRY(drover_tokenizer_open(&g->m.files, &tokenizer, err));
    drover_status status =
        drover_tokenizer_decode(tokenizer, g->tokens, g->replies[0].length, false, &text, NULL, err);
    if (status == DROVER_OK && json_object_set_new(trial->details, "reply", json_from_text(text)) != 0)
        status = error_memory(err);
    free(text);
    drover_tokenizer_free(tokenizer);
    return status;
}

static drover_status probe_generation(sweep_trial *trial, sweep_probe *probe, drover_error *err) {
    const generation *g = trial->state;
    if (drover_tokenizer_present(&g->m.files))
        TRY(quote_reply(trial, g, err));
    return sweep_model_probe_tokens(trial, &g->m, probe, err);
}

const sweep_workload sweep_generate = {"generate",      "tokens", sizeof(generation),
                                       open_generation, reply,    probe_generation};
