/* Encodes and decodes with a tokenizer that was opened from fuzzed files. */
#ifndef DROVER_TESTS_FUZZ_USE_TOKENIZER_H
#define DROVER_TESTS_FUZZ_USE_TOKENIZER_H

#include <drover/tokenizer.h>
#include <stdlib.h>

#include "common/text.h"

static inline void use_tokenizer(drover_tokenizer *t, const char *text, size_t length) {
    drover_error err;
    drover_tokens tokens = {0};
    const drover_message chat[] = {{"user", "Cafe\u0301's 12 <x>", 0},
                                   {"assistant", length ? text : "", length}};
    (void)drover_tokenizer_encode_chat(t, chat, 2, NULL, &tokens, &err);
    char *decoded = NULL;
    size_t size;
    if (drover_tokenizer_encode_pair(t, text, length, "the cat", 7, 64, &tokens, &err) == DROVER_OK &&
        drover_tokenizer_decode(t, tokens.ids, tokens.count, false, &decoded, &size, &err) == DROVER_OK &&
        text_utf8_prefix(decoded, size) != size)
        abort();
    for (size_t i = 0; i < tokens.count; i++)
        if ((size_t)tokens.ids[i] >= drover_tokenizer_size(t))
            abort();
    free(decoded);
    drover_tokens_free(&tokens);
}

#endif
