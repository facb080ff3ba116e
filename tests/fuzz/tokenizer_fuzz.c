/* A tokenizer's files, and a text to encode with them. Each part of the input starts with a line "@@NAME";
 * the one called "text" is the text, and what comes before any is tokenizer.json.
 * Seeds: tests/fixtures/tokenizers/bpe.json tests/fixtures/tokenizers/wordpiece.json
 * Seeds: tests/fixtures/tokenizers/unigram.json tests/fixtures/tokenizers/byte_fallback.json
 */
#include <string.h>

#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/use_tokenizer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const NAMES[] = {"tokenizer.json",
                                        "tokenizer_config.json",
                                        "special_tokens_map.json",
                                        "added_tokens.json",
                                        "config.json",
                                        "vocab.json",
                                        "merges.txt",
                                        "vocab.txt"};
    const char *at = (const char *)data, *end = at + size, *name = NAMES[0], *text = "the cats.";
    size_t length = strlen(text);
    drover_files files = {0};
    drover_error err;
    while (at < end) {
        const char *next = memmem(at, (size_t)(end - at), "@@", 2);
        next = next ? next : end;
        if (!name) {
            text = at;
            length = (size_t)(next - at);
        } else if (next > at) {
            (void)drover_files_add(&files, name, fuzz_file(name, at, (size_t)(next - at)), &err);
        }
        const char *line_end = memchr(next, '\n', (size_t)(end - next));
        at = line_end ? line_end + 1 : end;
        name = NULL;
        for (size_t i = 0; line_end && i < ARRAY_COUNT(NAMES); i++)
            if (next + 2 + strlen(NAMES[i]) == line_end && memcmp(next + 2, NAMES[i], strlen(NAMES[i])) == 0)
                name = NAMES[i];
    }
    drover_tokenizer *t;
    if (drover_tokenizer_open(&files, &t, &err) == DROVER_OK)
        use_tokenizer(t, text, length);
    drover_tokenizer_free(t);
    drover_files_free(&files);
    return 0;
}
