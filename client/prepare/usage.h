/* How a model is to be used: the tokenizer, templates, stop token and labels that it was trained with.
 *
 * An adapter's folder has the first word, and its base's the second. They keep these where transformers
 * looks: in the tokenizer's files, chat_template.jinja, generation_config.json and labels.json or
 * config.json. What transformers has no place for is in USAGE_FILE. docs/adapters.md describes each.
 */
#ifndef DROVER_CLIENT_PREPARE_USAGE_H
#define DROVER_CLIENT_PREPARE_USAGE_H

#include <drover/adapter.h>
#include <drover/tokenizer.h>

#include "client/examples/classify.h"
#include "common/arena.h"

#define USAGE_FILE "drover_config.json"

/* A text is NULL, and a number 0, where nothing is remembered. */
typedef struct {
    drover_tokenizer *tokenizer; /* With the chat template in force. NULL if there is none. */
    /* Those that end a reply, besides the base model's own stop_tokens. */
    const int32_t *stop_tokens;
    size_t stop_token_count;

    classify_labels head; /* The adapter's, else the model's. */
    bool labels_assumed;  /* The adapter's folder does not name them. */

    /* The stage's settings, under the names of its keys. */
    const char *text, *text_pair; /* A classifier's input, as templates with {column} fields. */
    const char *prompt, *system;  /* A decoder's, likewise. */
    const char *messages;         /* The column that held a chat. */
    bool chat;                    /* The prompt is a user's turn. */
    const char *chat_date, *chat_variables_json;
    const char *mnli_template;
    uint32_t max_length;
} model_usage;

#endif
