/* Turns SentencePiece's tokens back into text: a chain of steps, each of which rewrites a list of tokens.
 * Start from {0}. It owns its steps, and never changes once parsed.
 */
#ifndef DROVER_ENGINE_TEXT_PIPELINE_DECODER_H
#define DROVER_ENGINE_TEXT_PIPELINE_DECODER_H

#include <jansson.h>

#include "common/buffer.h"

enum { DECODER_MAX_STEPS = 8, DECODER_MAX_TEXT_BYTES = 8 };

typedef struct {
    enum { DECODE_REPLACE, DECODE_METASPACE, DECODE_BYTES, DECODE_FUSE, DECODE_STRIP, DECODE_SPACED } kind;
    char from[DECODER_MAX_TEXT_BYTES + 1], to[DECODER_MAX_TEXT_BYTES + 1];
    size_t start, stop; /* How many of `from` are stripped at each end. */
} decoder_step;

typedef struct {
    decoder_step steps[DECODER_MAX_STEPS];
    size_t count;
} decoder;

/* Start from {0}, and free both buffers. */
typedef struct {
    buffer text;
    buffer ends; /* Of size_t: where each token ends. */
} token_list;

/* Makes a token of the text since the last one. */
static inline void token_list_close(token_list *list) {
    buffer_append(&list->ends, &list->text.size, sizeof(size_t));
}

/* Appends the steps of a "decoder" value of tokenizer.json, which may be null or absent. */
drover_status decoder_parse(decoder *d, const json_t *spec, drover_error *err);
/* Leaves the result in `tokens->text`, which the caller checks for failure. */
void decoder_run(const decoder *d, token_list *tokens);

#endif
