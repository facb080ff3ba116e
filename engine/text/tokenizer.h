/* The parts of a drover_tokenizer, in the order in which text passes through them, and the steps of opening
 * one. It owns them all; `memory` holds its strings. A step that fails leaves it fit to be freed.
 */
#ifndef DROVER_ENGINE_TEXT_TOKENIZER_H
#define DROVER_ENGINE_TEXT_TOKENIZER_H

#include <drover/tokenizer.h>

#include "engine/text/models/model.h"
#include "engine/text/pipeline/added_tokens.h"
#include "engine/text/pipeline/decoder.h"
#include "engine/text/pipeline/postprocessor.h"
#include "engine/text/pipeline/pretokenizer.h"

enum { TOKENIZER_MAX_FILE_BYTES = 256 << 20, TOKENIZER_MAX_SETTINGS_BYTES = 32 << 20 };

struct drover_tokenizer {
    arena memory;
    const char *label;

    added_tokens added;
    normalizer normalizer;
    pretokenizer pretokenizer;
    token_model model;
    postprocessor postprocessor;
    decoder decoder;
    bool truncates_left;

    const char *role_tokens[DROVER_TOKEN_ROLES]; /* NULL where no token has the role. */
    const char *template_source;                 /* NULL if there is none. */
    size_t template_length;
    struct drover_template
        *template; /* Compiled at first use: a bad one fails only the calls that need it. */

    buffer ids, graded; /* Of the text being encoded. */
};

/* ---- load/settings.c: what transformers keeps beside the tokenizer itself ---- */

/* Those after FAMILY_UNKNOWN are SentencePiece's. */
typedef enum {
    FAMILY_GPT2,
    FAMILY_QWEN2,
    FAMILY_ROBERTA,
    FAMILY_BERT,
    FAMILY_UNKNOWN,
    FAMILY_LLAMA,
    FAMILY_GEMMA,
    FAMILY_T5,
    FAMILY_XLM_ROBERTA,
    FAMILY_DEBERTA
} tokenizer_family;

static inline bool family_is_sentencepiece(tokenizer_family family) {
    return family > FAMILY_UNKNOWN;
}

/* Start from {0}. A file that is absent gives NULL. */
typedef struct {
    json_t *config;         /* tokenizer_config.json */
    json_t *special_tokens; /* special_tokens_map.json */
    json_t *model_config;   /* config.json */
    const char *class_name; /* The tokenizer's class, else the model's type, else "". */
    tokenizer_family family;
} tokenizer_settings;

/* "bos_token" and so on. */
extern const char *const TOKENIZER_ROLE_KEYS[DROVER_TOKEN_ROLES];

drover_status settings_read(tokenizer_settings *s, const drover_files *files, drover_error *err);
void settings_free(tokenizer_settings *s);
/* The value that the settings give for `key`, or NULL. */
const json_t *settings_get(const tokenizer_settings *s, const char *key);
/* Sets the roles and the chat template. Needs the vocabulary. */
drover_status settings_apply(const tokenizer_settings *s, const drover_files *files, drover_tokenizer *t,
                             drover_error *err);

/* Fails if the file holds what Git LFS leaves in place of one. */
drover_status tokenizer_refuse_pointer(const char *path, const buffer *contents, drover_error *err);
/* Reads a file of UTF-8 text without its BOM. `text` ends in NUL even when empty. */
drover_status tokenizer_read_text(const char *path, size_t max_bytes, buffer *text, drover_error *err);

/* ---- load/json.c ---- */

drover_status tokenizer_load_json(drover_tokenizer *t, const char *path, drover_error *err);
/* Reads a file that is a map of tokens to ids. */
drover_status tokenizer_load_vocabulary(drover_tokenizer *t, const char *path, drover_error *err);
/* Sets up the normalizer, the pre-tokenizer and the model, less its merges. Needs the vocabulary. */
drover_status tokenizer_load_pipeline(drover_tokenizer *t, const json_t *root, drover_error *err);
/* `spec` is a string, or an object with "content" and flags. The token keeps any id that the vocabulary has
 * for it; else it takes `id`, or the next one if that is -1. */
drover_status tokenizer_add_token(drover_tokenizer *t, const json_t *spec, int64_t id, bool special,
                                  drover_error *err);

/* ---- load/plain.c: vocab.json with merges.txt, or vocab.txt ---- */

drover_status tokenizer_load_plain(drover_tokenizer *t, const drover_files *files,
                                   const tokenizer_settings *s, drover_error *err);

/* Those of added_tokens_decoder, or else of added_tokens.json, that the tokenizer lacks. */
drover_status tokenizer_add_listed_tokens(drover_tokenizer *t, const drover_files *files,
                                          const tokenizer_settings *s, drover_error *err);

/* Sets up all but the vocabulary and the merges, from a `pipeline` in tokenizer.json's form and the settings.
 */
drover_status tokenizer_complete(drover_tokenizer *t, const json_t *pipeline, const drover_files *files,
                                 const tokenizer_settings *s, drover_error *err);

/* ---- load/sentencepiece.c ---- */

/* The path of the .model file, or NULL. */
const char *tokenizer_find_sentencepiece(const drover_files *files);
drover_status tokenizer_load_sentencepiece(drover_tokenizer *t, const drover_files *files,
                                           const tokenizer_settings *s, drover_error *err);

/* ---- encode.c ---- */

/* Encodes without special tokens. `text` need not have been checked to be UTF-8. */
drover_status tokenizer_encode_graded(drover_tokenizer *t, text_piece text, drover_tokens *out,
                                      drover_error *err);

#endif
