/* Text to token ids and back, with the ids of Hugging Face's `tokenizers` library, and chat templates.
 *
 * tokenizer.json decides; where it is absent, vocab.json with merges.txt, vocab.txt, or SentencePiece's
 * .model file. Text is UTF-8 with a length, and may hold NUL; invalid UTF-8 is an error. Encoding fills a
 * cache of words, so one thread at a time uses a tokenizer. Results never depend on that cache. A tokenizer
 * keeps no pointer to its arguments.
 */
#ifndef DROVER_TOKENIZER_H
#define DROVER_TOKENIZER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <drover/error.h>
#include <drover/files.h>

typedef struct drover_tokenizer drover_tokenizer;

/* Start from {0}. Each encoding replaces the contents and reuses the memory. */
typedef struct {
    size_t count;
    int32_t *ids;
    uint8_t *type_ids; /* The segment of each token, as BERT takes it. */
    uint8_t *graded;   /* 1 on the assistant's tokens after drover_tokenizer_encode_chat, else 0. */
    size_t truncated;  /* Tokens that were cut to fit a limit. */
    size_t capacity;
} drover_tokens;

void drover_tokens_free(drover_tokens *tokens);

/* Whether `files` holds a tokenizer in any of the four forms. */
bool drover_tokenizer_present(const drover_files *files);
drover_status drover_tokenizer_open(const drover_files *files, drover_tokenizer **out, drover_error *err);
void drover_tokenizer_free(drover_tokenizer *tokenizer);

/* With `add_special_tokens`, adds what the tokenizer puts round one text: Llama 3's BOS, BERT's [CLS] and
 * [SEP], nothing for GPT-2. Added tokens that the text spells out are recognised either way. */
drover_status drover_tokenizer_encode(drover_tokenizer *tokenizer, const char *text, size_t length,
                                      bool add_special_tokens, drover_tokens *out, drover_error *err);

/* Joins two texts with the tokenizer's pair template. To fit `max_tokens` (0: no limit) it cuts the end of
 * the first text and, only when that is gone, the end of the second. Special tokens are never cut. */
drover_status drover_tokenizer_encode_pair(drover_tokenizer *tokenizer, const char *first,
                                           size_t first_length, const char *second, size_t second_length,
                                           size_t max_tokens, drover_tokens *out, drover_error *err);

/* One text (`second` is NULL) or a pair, with special tokens, cut to `max_tokens` (0: no limit) as
 * transformers' `truncation=True` cuts: the longer text first, on the tokenizer's `truncation_side`. */
drover_status drover_tokenizer_encode_truncated(drover_tokenizer *tokenizer, const char *first,
                                                size_t first_length, const char *second, size_t second_length,
                                                size_t max_tokens, drover_tokens *out, drover_error *err);

/* `*text` is valid UTF-8 (broken sequences become U+FFFD), ends in NUL, and is the caller's to free().
 * Ids outside the vocabulary give nothing. `length` may be NULL. */
drover_status drover_tokenizer_decode(const drover_tokenizer *tokenizer, const int32_t *ids, size_t count,
                                      bool skip_special_tokens, char **text, size_t *length,
                                      drover_error *err);

/* The roles that tokenizer_config.json gives, or that the tokenizer's family implies. */
typedef enum {
    DROVER_TOKEN_BOS,
    DROVER_TOKEN_EOS,
    DROVER_TOKEN_PAD,
    DROVER_TOKEN_UNK,
    DROVER_TOKEN_CLS,
    DROVER_TOKEN_SEP,
    DROVER_TOKEN_MASK,
    DROVER_TOKEN_ROLES,
} drover_token_role;

/* -1 if no token has the role. */
int32_t drover_tokenizer_special_id(const drover_tokenizer *tokenizer, drover_token_role role);
/* The id of a token as the vocabulary spells it, such as "<|im_end|>"; -1 if absent. */
int32_t drover_tokenizer_token_id(const drover_tokenizer *tokenizer, const char *token);
/* The vocabulary's spelling of `id`, owned by the tokenizer; NULL if absent. */
const char *drover_tokenizer_token(const drover_tokenizer *tokenizer, int32_t id);
/* The highest id plus one, added tokens included. */
size_t drover_tokenizer_size(const drover_tokenizer *tokenizer);
/* Adds a token as transformers' add_tokens does. One that is there keeps its id; a new one takes the next. */
drover_status drover_tokenizer_add_token(drover_tokenizer *tokenizer, const char *token, int32_t *id,
                                         drover_error *err);
/* The next two give text that ends in NUL and is the caller's to free(), for saving added tokens: the value
 * of tokenizer_config.json's "added_tokens_decoder"; and the tokenizer.json at `path`, from which the
 * tokenizer was opened, with its list brought up to date. */
drover_status drover_tokenizer_list_added(const drover_tokenizer *tokenizer, char **text, drover_error *err);
drover_status drover_tokenizer_rewrite_json(const drover_tokenizer *tokenizer, const char *path, char **text,
                                            size_t *length, drover_error *err);
/* Bytes of text that encoded to nothing so far, because the vocabulary lacks them (SmolLM2's lacks 21). */
uint64_t drover_tokenizer_dropped_bytes(const drover_tokenizer *tokenizer);

typedef struct {
    const char *role; /* "system", "user", "assistant", or whatever else the template takes. */
    const char *content;
    size_t content_length; /* 0: `content` ends at its first NUL. */
} drover_message;

/* The day that a template sees unless told otherwise. It is never today, so that ids do not change
 * overnight. This is the date that Llama 3's templates fall back on. */
#define DROVER_CHAT_DEFAULT_DATE "2024-07-26"

/* NULL stands for {0} wherever this is taken. */
typedef struct {
    bool add_generation_prompt; /* End with the header of an assistant's turn. */
    const char *date;           /* YYYY-MM-DD, or NULL for the default. */
    const char *variables_json; /* NULL, or an object of further variables: {"enable_thinking": false}. */
} drover_chat_options;

bool drover_tokenizer_has_chat_template(const drover_tokenizer *tokenizer);
/* The source of the template in use, owned by the tokenizer; NULL if there is none. `length` may be NULL. */
const char *drover_tokenizer_chat_template(const drover_tokenizer *tokenizer, size_t *length);
/* Whether the template's code names this variable or key, such as "tools" or "reasoning_content". */
bool drover_tokenizer_chat_template_reads(drover_tokenizer *tokenizer, const char *name);
/* Replaces the model's own template, or gives one to a model that has none. */
drover_status drover_tokenizer_set_chat_template(drover_tokenizer *tokenizer, const char *source,
                                                 size_t length, drover_error *err);

/* The text of transformers' apply_chat_template. `*text` ends in NUL and is the caller's to free(). */
drover_status drover_tokenizer_render_chat(drover_tokenizer *tokenizer, const drover_message *messages,
                                           size_t count, const drover_chat_options *options, char **text,
                                           size_t *length, drover_error *err);

/* The ids of the rendered text, with no further special tokens. `out->graded` marks each assistant's turn:
 * from where the generation prompt ends through the token that ends the turn. Templates need no `generation`
 * tags. */
drover_status drover_tokenizer_encode_chat(drover_tokenizer *tokenizer, const drover_message *messages,
                                           size_t count, const drover_chat_options *options,
                                           drover_tokens *out, drover_error *err);

/* A conversation whose messages have any keys: tool_calls, reasoning_content, name and so on. */
typedef struct {
    const char
        *messages_json; /* An array of objects, each with a "role". They reach the template as they are. */
    const char *tools_json; /* NULL, or an array. */
    const bool *graded;     /* NULL, or a flag for each message: false leaves an assistant's turn ungraded. */
    bool continue_final_message; /* Stop the text where the last message's content ends. Nothing is graded. */
} drover_conversation;

/* As the two functions above. A graded turn whose tool calls the template leaves out is an error. */
drover_status drover_tokenizer_render_conversation(drover_tokenizer *tokenizer,
                                                   const drover_conversation *chat,
                                                   const drover_chat_options *options, char **text,
                                                   size_t *length, drover_error *err);
drover_status drover_tokenizer_encode_conversation(drover_tokenizer *tokenizer,
                                                   const drover_conversation *chat,
                                                   const drover_chat_options *options, drover_tokens *out,
                                                   drover_error *err);

#endif
