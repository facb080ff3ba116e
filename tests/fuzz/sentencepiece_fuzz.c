/* SentencePiece's .model file, under each class that reads one.
 * Seeds: tests/fixtures/tokenizers/unigram.model tests/fixtures/tokenizers/byte_fallback.model
 */
#include <string.h>

#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/use_tokenizer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const CONFIGS[] = {"{\"model_type\": \"llama\"}", "{\"model_type\": \"gemma3_text\"}",
                                          "{\"model_type\": \"t5\"}", "{\"model_type\": \"xlm-roberta\"}",
                                          "{\"model_type\": \"deberta-v2\", \"unk_token\": \"<unk>\"}"};
    static const char TEXT[] = " The cafe\u0301\t\ufb01 \uff21 <t>\u732b\u2581<s>";
    for (size_t i = 0; i < ARRAY_COUNT(CONFIGS); i++) {
        drover_files files = {0};
        drover_error err;
        (void)drover_files_add(&files, "tokenizer.model", fuzz_file("tokenizer.model", data, size), &err);
        (void)drover_files_add(&files, "config.json",
                               fuzz_file("config.json", CONFIGS[i], strlen(CONFIGS[i])), &err);
        (void)drover_files_add(&files, "tokenizer_config.json", drover_files_find(&files, "config.json"),
                               &err);
        drover_tokenizer *t;
        if (drover_tokenizer_open(&files, &t, &err) == DROVER_OK)
            use_tokenizer(t, TEXT, strlen(TEXT));
        drover_tokenizer_free(t);
        drover_files_free(&files);
    }
    return 0;
}
