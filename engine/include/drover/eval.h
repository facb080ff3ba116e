/* Inference: scoring and generation, with whatever adapters are attached and without dropout.
 *
 * A row's result has the same bytes whichever rows share the call. Pass many rows at once: they are
 * batched here within a fixed memory budget, and a decoder computes each prefix that rows share
 * once, wherever they stand in the array. Results are in the caller's order and memory.
 *
 * An empty row, one longer than max_positions and a token outside the vocabulary are errors. Scores
 * that are not finite are passed on for the caller to count or refuse.
 */
#ifndef DROVER_EVAL_H
#define DROVER_EVAL_H

#include <drover/model.h>

/* ---- Scoring ---- */

typedef struct {
    double loss_sum; /* the negative log-likelihood of the graded tokens, in nats */
    uint32_t targets;
} drover_row_loss;

/* Decoders. Also scores answers of several tokens: give a row for each, with the answer graded. */
drover_status drover_eval_loss(drover_model *model, const drover_example *rows, size_t count,
                               drover_row_loss *losses, drover_error *err);

typedef struct {
    double log_likelihood; /* of the graded tokens, in nats */
    uint32_t targets;
    bool greedy; /* each of them was the likeliest token in its place */
} drover_likelihood;

/* Told how many rows have their results. Returning false ends the call with DROVER_ERROR_INTERRUPTED. */
typedef bool drover_progress_fn(void *user, size_t done);

/* Decoders. What drover_eval_loss gives, negated, for benchmarks. A row's last token is only predicted, so
 * it may lie one beyond max_positions. `progress` may be NULL. */
drover_status drover_eval_likelihood(drover_model *model, const drover_example *rows, size_t count,
                                     drover_likelihood *results, drover_progress_fn *progress, void *user,
                                     drover_error *err);

/* By the head in use; `logits` is [count, drover_model_label_count]. A decoder's head reads the
 * last token, an encoder's the first, and BART's the last EOS. */
drover_status drover_eval_classify(drover_model *model, const drover_example *rows, size_t count,
                                   float *logits, drover_error *err);

/* Decoders. The logits of a few `choices` for the token after each row: [count, choice_count]. */
drover_status drover_eval_choices(drover_model *model, const drover_example *rows, size_t count,
                                  const int32_t *choices, size_t choice_count, float *logits,
                                  drover_error *err);

/* `logits` holds vocab_size values, during the call only: the prediction of tokens[position]. */
typedef void drover_logits_fn(void *user, size_t row, uint32_t position, const float *logits);

/* Decoders. Calls `visit` for each graded token. A row's positions come in order; the order of the
 * rows is a function of their tokens alone. */
drover_status drover_eval_logits(drover_model *model, const drover_example *rows, size_t count,
                                 drover_logits_fn *visit, void *user, drover_error *err);

/* `states` is [row length, hidden_size], during the call only. */
typedef void drover_layer_fn(void *user, uint32_t layer, const float *states, size_t value_count);

/* Runs one row and shows `visit` the output of each layer in turn, from 0. */
drover_status drover_eval_layers(drover_model *model, const drover_example *row, drover_layer_fn *visit,
                                 void *user, drover_error *err);

/* Turns logits into log-probabilities, with the same bytes on every machine. May work in place. */
void drover_log_softmax(const float *logits, size_t count, float *log_probs);

/* ---- Generation ---- */

/* Called with each new token. Returning false ends that row's reply after it. */
typedef bool drover_token_fn(void *user, size_t row, int32_t token);

/* Zero is each field's default, but for max_new_tokens. */
typedef struct {
    uint32_t max_new_tokens;
    const int32_t *stop_tokens; /* besides the model's own */
    size_t stop_token_count;
    bool fixed_length; /* for timing: no token stops a reply, and none is drafted */
    size_t batch_size; /* the most rows decoded together, each replaced as it ends; 0 chooses */

    double temperature; /* 0 is greedy, and ignores the next three */
    uint32_t top_k;     /* 0 keeps all */
    double top_p;       /* 0 keeps all */
    uint64_t seed;      /* with a row's id and position, decides each draw */

    drover_token_fn *on_token;
    void *user;
} drover_generate_options;

typedef enum {
    DROVER_REPLY_STOP_TOKEN, /* which is the reply's last token */
    DROVER_REPLY_LENGTH,     /* max_new_tokens, or the model's last position */
    DROVER_REPLY_CANCELLED,  /* by on_token */
    DROVER_REPLY_NOT_FINITE  /* a logit was NaN or infinite, so no token could be chosen */
} drover_reply_end;

typedef struct {
    uint32_t length;
    drover_reply_end end;
} drover_reply;

/* The id of a prompt for reply number `reply` to row `row`. Give the prompt once for each reply, in one call
 * or in several: where its copies share a batch, it is computed once. */
static inline uint64_t drover_reply_id(uint32_t row, uint32_t reply) {
    return (uint64_t)reply << 32 | row;
}

/* Decoders. `tokens` is [count, max_new_tokens] and takes the replies, without their prompts. */
drover_status drover_generate(drover_model *model, const drover_example *prompts, size_t count,
                              const drover_generate_options *options, int32_t *tokens, drover_reply *replies,
                              drover_error *err);

#endif
