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
#include "common/json.h"

#define USAGE_FILE "drover_config.json"
#define USAGE_CHAT_TEMPLATE_FILE "chat_template.jinja"
#define USAGE_GENERATION_FILE "generation_config.json"
#define USAGE_TOKENIZER_FILE "tokenizer_config.json"
#define USAGE_MAX_FILE_BYTES ((size_t)16 << 20) /* Of each of those. */

/* A text is NULL, and a number 0, where nothing is remembered. */
typedef struct {
    drover_tokenizer *tokenizer; /* With the chat template in force. NULL if there is none. */
    uint32_t vocab_size;         /* The tokens that the model can read, added ones included. */
    /* Those that end a reply, besides the base model's own stop_tokens. */
    const int32_t *stop_tokens;
    size_t stop_token_count;

    classify_labels head; /* The adapter's, else the model's; with the templates of its input. */
    bool labels_assumed;  /* The adapter's folder does not name them. */

    /* The stage's settings, under the names of its keys. */
    const char *prompt, *system;   /* A decoder's input, as templates with {column} fields. */
    const char *prompt_with_input; /* Alpaca's second prompt. */
    const char *messages;          /* The column that held a chat. */
    bool chat;                     /* The prompt is a user's turn. */
    const char *chat_date, *chat_variables_json;
    const char *mnli_template;
    uint32_t max_length;
} model_usage;

/* Whether a file of a model or an adapter says how to use it, rather than what its weights are. */
bool usage_is_side_file(const char *name);
/* One of those that say what text a token stands for. */
bool usage_is_tokenizer_file(const char *name);
bool usage_has_side_files(const drover_files *files);
/* Puts in `files` the side files of `top`, in place of those that they supersede. Start from a base's files.
 */
drover_status usage_overlay(drover_files *files, const drover_files *top, drover_error *err);
/* A base's side files and config.json, under those of `adapter`, which may be NULL. Free `out` either way. */
drover_status usage_list_files(const drover_files *base, const drover_files *adapter, drover_files *out,
                               drover_error *err);

/* Reads all but the head from those files. `out->tokenizer` is the caller's to set first. */
drover_status usage_read(const drover_files *files, arena *memory, model_usage *out, drover_error *err);
/* Sets the head's kind and names: those of `adapter`, which may be NULL, if it has a head. */
drover_status usage_read_head(const drover_model_info *base, const drover_adapter *adapter, arena *memory,
                              model_usage *out, drover_error *err);
/* Sets vocab_size. An adapter that comes with a longer tokenizer than the base's has the rows for it. */
void usage_set_vocabulary(model_usage *usage, const drover_model_info *base, const drover_tokenizer *plain);
/* The contents of USAGE_FILE. NULL if memory runs out. */
json_t *usage_to_json(const model_usage *usage);
/* The object in that file, or an empty one if it is absent. */
drover_status usage_read_object(const drover_files *files, const char *name, json_t **object,
                                drover_error *err);

#endif
