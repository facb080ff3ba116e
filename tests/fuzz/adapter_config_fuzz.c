/* An adapter_config.json: as a new adapter's config, and beside saved weights with and without their base.
 * Seeds: tests/fixtures/models/reference/gpt2/patterns/adapter_config.json
 * Seeds: tests/fixtures/models/reference/gpt2/layers/adapter_config.json
 * Seeds: tests/fixtures/models/reference/gpt2/regex/adapter_config.json
 * Seeds: tests/fixtures/models/reference/gpt2/classify/adapter_config.json
 */
#include "tests/fuzz/fuzz.h"

#include <drover/adapter.h>

#include <stdlib.h>
#include <string.h>

static const drover_model_info *base(void) {
    static drover_model_info *info;
    drover_files files;
    drover_error err;
    if (info)
        return info;
    if (drover_files_from_folder(TEST_FIXTURES "/models/gpt2", &files, &err) != DROVER_OK ||
        drover_model_describe(&files, &info, &err) != DROVER_OK)
        abort();
    drover_files_free(&files);
    return info;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    drover_error err;
    drover_files files;
    drover_adapter *adapters[3] = {NULL, NULL, NULL};
    char *text = strndup((const char *)data, size);
    if (!text ||
        drover_files_from_folder(TEST_FIXTURES "/models/reference/gpt2/patterns", &files, &err) !=
            DROVER_OK ||
        drover_files_add(&files, DROVER_ADAPTER_CONFIG_FILE, fuzz_file("config", data, size), &err) !=
            DROVER_OK)
        abort();
    drover_adapter_create_json(base(), text, 0, 0, &adapters[0], &err);
    drover_adapter_load(&files, base(), &adapters[1], &err);
    drover_adapter_load(&files, NULL, &adapters[2], &err);
    for (size_t i = 0; i < 3; i++) {
        const drover_adapter *twice[] = {adapters[i], adapters[i]};
        drover_adapter *sum = NULL;
        if (adapters[i])
            drover_adapter_concat(twice, 2, &sum, &err);
        drover_adapter_free(sum);
        drover_adapter_free(adapters[i]);
    }
    drover_files_free(&files);
    free(text);
    return 0;
}
