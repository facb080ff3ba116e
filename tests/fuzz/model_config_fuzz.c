/* A model's config.json, beside the weights of each kind of model.
 * Seeds: tests/fixtures/models/gpt2/config.json tests/fixtures/models/llama/config.json
 * Seeds: tests/fixtures/models/qwen3/config.json tests/fixtures/models/roberta/config.json
 * Seeds: tests/fixtures/models/distilbert/config.json tests/fixtures/models/bart/config.json
 */
#include "tests/fuzz/fuzz.h"

#include <drover/model.h>

#include <stdlib.h>

#define WEIGHTS(family) TEST_FIXTURES "/models/" family "/model.safetensors"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const weights[] = {WEIGHTS("gpt2"),
                                          WEIGHTS("llama"),
                                          WEIGHTS("qwen3"),
                                          WEIGHTS("roberta"),
                                          WEIGHTS("distilbert"),
                                          WEIGHTS("bart"),
                                          NULL};
    drover_error err;
    drover_files files = {0};
    if (drover_files_add(&files, "config.json", fuzz_file("config", data, size), &err) != DROVER_OK)
        abort();
    for (const char *const *path = weights; *path; path++) {
        drover_model_info *info;
        if (drover_files_add(&files, "model.safetensors", *path, &err) != DROVER_OK)
            abort();
        if (drover_model_describe(&files, &info, &err) == DROVER_OK)
            drover_model_info_free(info);
    }
    drover_files_free(&files);
    return 0;
}
