#include "client/tasks/requests.h"

#include <stdlib.h>
#include <string.h>

#include "client/tasks/python.h"
#include "client/tasks/scoring.h"
#include "common/text.h"

typedef struct {
    task_prompter *prompter;
    uint32_t max_length;
    int32_t start_token; /* Stands for an empty context: BOS, else EOS, else -1. */
    char *start_text;
    buffer prompt, whole_text;
    drover_tokens context, whole;
    bool cut; /* In this row. */
    task_requests *out;
    drover_error *err;
} encoder;

/* A text that spells out the start token, as a chat template's may, gets no second one. */
static drover_status encode(encoder *e, const char *text, size_t length, drover_tokens *out) {
    bool started = e->start_text && *e->start_text && text_starts_with(text, e->start_text);
    return drover_tokenizer_encode(e->prompter->tokenizer, text, length, !started, out, e->err);
}

/* The request is the context, less as much of its start as is needed to make it `room` tokens with the graded
 * ones. */
static drover_status add_request(encoder *e, const int32_t *context, size_t context_count,
                                 const int32_t *graded, size_t graded_count, size_t room) {
    task_requests *out = e->out;
    if (!context_count && e->start_token < 0)
        return error_input(e->err,
                           "the prompt is empty, and the tokenizer has no BOS or EOS to stand for it");
    if (!context_count) {
        context = &e->start_token;
        context_count = 1;
    }
    size_t kept = context_count < room - graded_count ? context_count : room - graded_count;
    uint32_t length = (uint32_t)(kept + graded_count);
    e->cut |= kept < context_count;
    if (out->flags.size + length > TASK_MAX_TOKENS)
        return error_input(e->err, "a task's requests may hold at most %zu tokens; give it a limit",
                           TASK_MAX_TOKENS);
    buffer_append(&out->tokens, context + context_count - kept, kept * sizeof *context);
    if (graded_count)
        buffer_append(&out->tokens, graded, graded_count * sizeof *graded);
    buffer_append(&out->lengths, &length, sizeof length);
    uint8_t *flags = buffer_push(&out->flags, length);
    if (!flags || out->tokens.failed || out->lengths.failed)
        return error_memory(e->err);
    memset(flags + kept, EXAMPLES_GRADED, graded_count);
    return DROVER_OK;
}

/* White space that ends a context belongs to what follows it. */
static drover_status encode_context(encoder *e) {
    const char *text = buffer_text(&e->prompt);
    e->context.count = 0;
    return e->prompt.size ? encode(e, text, python_stripped_length(text, e->prompt.size), &e->context)
                          : DROVER_OK;
}

static drover_status set_prompt(encoder *e, const task_question *question, const char *text) {
    TRY(task_prompt(e->prompter, question, text, &e->prompt, e->err));
    return encode_context(e);
}

/* The continuation is what the whole has beyond as many tokens as the context has alone, even where the two
 * are split differently at the joint. */
static drover_status add_continuation(encoder *e, const char *delimiter, const char *text) {
    buffer *whole = &e->whole_text;
    buffer_resize(whole, 0);
    buffer_printf(whole, "%s%s%s", buffer_text(&e->prompt), delimiter, text);
    TRY(buffer_status(whole, e->err));
    size_t skipped = e->context.count;
    if (e->prompt.size) {
        TRY(encode(e, buffer_text(whole), whole->size, &e->whole));
    } else {
        TRY(drover_tokenizer_encode(e->prompter->tokenizer, buffer_text(whole), whole->size, false, &e->whole,
                                    e->err));
        skipped = e->whole.count && e->whole.ids[0] == e->start_token;
    }
    if (e->whole.count <= skipped)
        return error_input(e->err, "the continuation '%.100s' adds no token to the prompt", text);
    size_t count = e->whole.count - skipped;
    if (count > e->max_length)
        return error_input(e->err, "a continuation has %zu tokens, more than the max_length of %u", count,
                           e->max_length);
    return add_request(e, e->context.ids, e->context.count, e->whole.ids + skipped, count,
                       (size_t)e->max_length + 1);
}

static drover_status add_choices(encoder *e, const task_question *question, const Drover__TaskRow *row) {
    const char *delimiter = task_choice_delimiter(e->prompter->spec);
    for (size_t i = 0; i < row->n_choices; i++) {
        if (i == 0 || !question->text)
            TRY(set_prompt(e, question, question->text ? question->text : row->choices[i]));
        TRY(add_continuation(e, delimiter, question->text ? row->choices[i] : question->target));
    }
    if (!task_has_metric(e->prompter->spec->message, "acc_mutual_info"))
        return DROVER_OK;
    buffer_resize(&e->prompt, 0);
    TRY(encode_context(e));
    for (size_t i = 0; i < row->n_choices; i++)
        TRY(add_continuation(e, delimiter, row->choices[i]));
    return DROVER_OK;
}

/* Each token is graded once, max_length at a time. A window starts with the token before its first, and the
 * last, which is shorter, with as many more as fit. */
static drover_status add_windows(encoder *e, const char *text) {
    TRY(encode(e, text, strlen(text), &e->whole));
    for (size_t done = 0; done < e->whole.count; done += e->max_length) {
        size_t count = e->whole.count - done < e->max_length ? e->whole.count - done : e->max_length;
        TRY(add_request(e, e->whole.ids, done, e->whole.ids + done, count, (size_t)e->max_length + 1));
    }
    e->cut = false;
    return DROVER_OK;
}

/* The prompt gives way to the longest reply. */
static drover_status add_prompts(encoder *e, const task_question *question) {
    const task_spec *spec = e->prompter->spec;
    TRY(task_prompt(e->prompter, question, question->text, &e->prompt, e->err));
    TRY(encode(e, buffer_text(&e->prompt), e->prompt.size, &e->context));
    for (uint32_t i = 0; i < spec->repeats; i++)
        TRY(add_request(e, e->context.ids, e->context.count, NULL, 0,
                        e->max_length - spec->requests.max_new_tokens));
    return DROVER_OK;
}

static drover_status add_row(encoder *e, const task_question *question, const Drover__TaskRow *row) {
    size_t before = BUFFER_COUNT(&e->out->lengths, uint32_t);
    e->cut = false;
    switch (e->prompter->spec->message->output) {
    case DROVER__TASK_OUTPUT__TASK_OUTPUT_MULTIPLE_CHOICE: TRY(add_choices(e, question, row)); break;
    case DROVER__TASK_OUTPUT__TASK_OUTPUT_LOGLIKELIHOOD_ROLLING: TRY(add_windows(e, question->target)); break;
    case DROVER__TASK_OUTPUT__TASK_OUTPUT_GENERATE_UNTIL: TRY(add_prompts(e, question)); break;
    default: TRY(set_prompt(e, question, question->text)); TRY(add_continuation(e, "", question->target));
    }
    uint32_t count = (uint32_t)(BUFFER_COUNT(&e->out->lengths, uint32_t) - before);
    buffer_append(&e->out->counts, &count, sizeof count);
    e->out->truncated += e->cut;
    return buffer_status(&e->out->counts, e->err);
}

drover_status task_requests_make(task_prompter *prompter, const task_questions *questions,
                                 uint32_t max_length, task_requests *out, drover_error *err) {
    uint32_t reply = prompter->spec->requests.max_new_tokens;
    if (reply >= max_length)
        return error_input(
            err,
            "replies of up to %u tokens leave no room for a prompt in %u; lower max_gen_toks in "
            "generation_kwargs",
            reply, max_length);
    encoder e = {.prompter = prompter, .max_length = max_length, .out = out, .err = err};
    e.start_token = drover_tokenizer_special_id(prompter->tokenizer, DROVER_TOKEN_BOS);
    if (e.start_token < 0)
        e.start_token = drover_tokenizer_special_id(prompter->tokenizer, DROVER_TOKEN_EOS);
    drover_status status = drover_tokenizer_decode(prompter->tokenizer, &e.start_token, e.start_token >= 0,
                                                   false, &e.start_text, NULL, err);
    for (size_t i = 0; status == DROVER_OK && i < questions->rows.n_rows; i++)
        if (add_row(&e, &questions->items[i], questions->rows.rows[i]) != DROVER_OK)
            status = task_documents_blame(&questions->documents, i, err);
    if (status == DROVER_OK && !out->lengths.size)
        status = error_input(err, "every row's text is empty");
    free(e.start_text);
    buffer_free(&e.prompt);
    buffer_free(&e.whole_text);
    drover_tokens_free(&e.context);
    drover_tokens_free(&e.whole);
    return status;
}

void task_requests_free(task_requests *requests) {
    buffer_free(&requests->tokens);
    buffer_free(&requests->flags);
    buffer_free(&requests->lengths);
    buffer_free(&requests->counts);
    *requests = (task_requests){0};
}

examples task_requests_view(const task_requests *requests) {
    return (examples){.count = BUFFER_COUNT(&requests->lengths, uint32_t),
                      .token_count = requests->flags.size,
                      .tokens = BUFFER_ITEMS(&requests->tokens, int32_t),
                      .flags = BUFFER_ITEMS(&requests->flags, uint8_t),
                      .lengths = BUFFER_ITEMS(&requests->lengths, uint32_t),
                      .truncated = requests->truncated};
}
