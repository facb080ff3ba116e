/* Guesses how a text goes on from where its last tokens stood before, as in prompt lookup decoding. */
#ifndef DROVER_ENGINE_EVAL_DRAFT_H
#define DROVER_ENGINE_EVAL_DRAFT_H

#include <stddef.h>
#include <stdint.h>

/* Writes up to `most` tokens after the first `length` of `text`, and returns how many. The longer the match,
 * the likelier they are, and so the more it writes. */
size_t draft_tokens(int32_t *text, size_t length, size_t most);

#endif
