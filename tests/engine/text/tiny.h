/* The tiny tokenizers of tests/fixtures/tokenizers, opened from the test's own folder. */
#ifndef DROVER_TESTS_ENGINE_TEXT_TINY_H
#define DROVER_TESTS_ENGINE_TEXT_TINY_H

#include <drover/tokenizer.h>

#include "common/json.h"
#include "tests/support/test.h"

json_t *tiny_read(const char *fixture);
/* Writes tokenizer.json: the fixture with the members of `changes`, whose "model" is merged into the model.
 */
void tiny_write(const char *fixture, const json_t *changes);
/* The same from JSON text, and then opens the folder. */
drover_status tiny_open_changed(const char *fixture, const char *changes, drover_tokenizer **out);
drover_status tiny_open(drover_tokenizer **out);

/* The vocabulary's spellings, between '|'; lasts until the next call. With `marks`, only the marked ones. */
const char *tiny_spell(const drover_tokenizer *t, const drover_tokens *tokens, const uint8_t *marks);

#endif
