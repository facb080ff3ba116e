/* One file as IDX, and as a vocabulary and its own sentences. */
#include "client/data/idx.h"
#include "client/data/sentences.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *path = fuzz_file("data", data, size);
    arena memory = {0};
    drover_error err;
    idx_array array;
    word_entry only = {"a", 0};
    word_list words;
    sentence_list sentences;
    idx_read(path, &memory, &array, &err);
    if (word_list_read(path, &memory, &words, &err) != DROVER_OK)
        words = (word_list){.entries = &only, .count = 1};
    sentences_read(path, &words, 3, &memory, &sentences, &err);
    arena_free(&memory);
    return 0;
}
