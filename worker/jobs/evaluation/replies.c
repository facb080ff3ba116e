/* Replies, each ended by a stop token, a stop string or its length. */
#include <drover/tokenizer.h>
#include <stdlib.h>
#include <string.h>

#include "worker/jobs/evaluation/shard.h"
#include "worker/jobs/inputs.h"

typedef struct {
    request_shard *shard;
    const Drover__Requests *requests;
    drover_tokenizer *tokenizer;
    int32_t *tokens;   /* [count, max_new_tokens] */
    uint32_t *lengths; /* [count], so far */
    size_t window;     /* Tokens that are sure to cover any stop string; 0 if there is none. */
    size_t generated;
    drover_error error; /* The first in a callback. */
} writer;

/* Ends `text` before each stop string in turn. Returns whether it had any. */
static bool cut_at_stops(const Drover__Requests *requests, char *text) {
    bool found = false;
    for (size_t i = 0; i < requests->n_stop_strings; i++) {
        char *stop = requests->stop_strings[i][0] ? strstr(text, requests->stop_strings[i]) : NULL;
        if (stop) {
            *stop = '\0';
            found = true;
        }
    }
    return found;
}

/* Special tokens are spelt out here, since a stop string may be one. */
static bool reached_stop_string(writer *w, size_t row) {
    size_t length = w->lengths[row], count = length < w->window ? length : w->window;
    const int32_t *tail = w->tokens + row * w->requests->max_new_tokens + length - count;
    char *text = NULL;
    bool reached =
        drover_tokenizer_decode(w->tokenizer, tail, count, false, &text, NULL, &w->error) != DROVER_OK ||
        cut_at_stops(w->requests, text);
    free(text);
    return reached;
}

/* Replies grow side by side, so progress is the share of all the tokens that they may have. */
static bool take_token(void *user, size_t row, int32_t token) {
    writer *w = user;
    w->tokens[row * w->requests->max_new_tokens + w->lengths[row]++] = token;
    bool going = shard_report(w->shard, ++w->generated / w->requests->max_new_tokens);
    return going && !(w->window && reached_stop_string(w, row));
}

static drover_status add_reply(writer *w, size_t row, drover_reply reply, drover_error *err) {
    Drover__Answers *answers = &w->shard->answers;
    if (reply.end == DROVER_REPLY_NOT_FINITE) {
        return error_set(err, DROVER_ERROR_FAILED, "a logit was not finite in the reply to row %u",
                         w->shard->spec->numbers[row] + 1);
    }
    char *text;
    size_t length = reply.length - (reply.end == DROVER_REPLY_STOP_TOKEN);
    TRY(drover_tokenizer_decode(w->tokenizer, w->tokens + row * w->requests->max_new_tokens, length, true,
                                &text, NULL, err));
    bool stopped = cut_at_stops(w->requests, text);
    answers->cut[answers->n_cut++] = reply.end == DROVER_REPLY_LENGTH && !stopped;
    answers->replies[answers->n_replies++] = arena_strdup(job_memory(w->shard->job), text);
    free(text);
    return arena_status(job_memory(w->shard->job), err);
}

static drover_status write_replies(writer *w, drover_error *err) {
    request_shard *s = w->shard;
    const Drover__Requests *requests = w->requests;
    arena *memory = job_memory(s->job);
    w->tokens = ARENA_NEW(memory, int32_t, s->count * requests->max_new_tokens);
    w->lengths = ARENA_NEW(memory, uint32_t, s->count);
    drover_reply *replies = ARENA_NEW(memory, drover_reply, s->count);
    s->answers.replies = ARENA_NEW(memory, char *, s->count);
    s->answers.cut = ARENA_NEW(memory, protobuf_c_boolean, s->count);
    TRY(arena_status(memory, err));
    TRY(inputs_open_tokenizer(s->job, s->spec->model->folder, s->spec->adapter, job_parent(s->job, 0),
                              &w->tokenizer, err));
    /* A token has at least a byte, and decoding may drop a space from the first. */
    for (size_t i = 0; i < requests->n_stop_strings; i++) {
        size_t tokens = strlen(requests->stop_strings[i]) + 1;
        w->window = tokens > w->window ? tokens : w->window;
    }
    const drover_generate_options options = {.max_new_tokens = requests->max_new_tokens,
                                             .stop_tokens = requests->stop_tokens,
                                             .stop_token_count = requests->n_stop_tokens,
                                             .temperature = requests->temperature,
                                             .top_k = requests->top_k,
                                             .top_p = requests->top_p,
                                             .seed = requests->seed,
                                             .on_token = take_token,
                                             .user = w};
    TRY(drover_generate(s->model, s->rows, s->count, &options, w->tokens, replies, err));
    if (w->error.status != DROVER_OK) {
        *err = w->error;
        return error_status(err);
    }
    /* This also refuses replies that were cut short by a stop. */
    if (!shard_report(s, s->count))
        return error_set(err, DROVER_ERROR_INTERRUPTED, "the replies were interrupted");
    for (size_t i = 0; i < s->count; i++)
        TRY(add_reply(w, i, replies[i], err));
    return DROVER_OK;
}

drover_status shard_answer_replies(request_shard *s, drover_error *err) {
    writer w = {.shard = s, .requests = s->spec->requests};
    drover_status status = write_replies(&w, err);
    drover_tokenizer_free(w.tokenizer);
    return status;
}
