/* An MNLI row as a decoder reads it: one prompt, tokenised whole, whose last token is never cut. */
#ifndef DROVER_CLIENT_EXAMPLES_MNLI_PROMPT_H
#define DROVER_CLIENT_EXAMPLES_MNLI_PROMPT_H

#include "client/examples/builder.h"

typedef struct {
    drover_tokenizer *tokenizer;
    const examples_template *template;
    const char *spaces; /* Those that ended the template; they belong to the answer. */
    bool harness;       /* The default, which also tidies the hypothesis. */
    arena memory;
    buffer text, hypothesis;
} mnli_prompt;

/* NULL text is lm-evaluation-harness's prompt. Free it after a failure too. */
drover_status mnli_prompt_open(mnli_prompt *prompt, drover_tokenizer *tokenizer, const char *text,
                               drover_error *err);
void mnli_prompt_free(mnli_prompt *prompt);

/* To fit `max_tokens` (0: no limit), cuts the end of the premise and then that of the hypothesis, and sets
 * `out->truncated`. Other fields of the template come from `row`. */
drover_status mnli_prompt_encode(mnli_prompt *prompt, const data_value *row, const data_value *premise,
                                 const data_value *hypothesis, size_t max_tokens, drover_tokens *out,
                                 drover_error *err);

#endif
