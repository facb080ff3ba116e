/* An adapter_config.json: as a new adapter's config, and beside saved weights with and without their base.
 * Seeds: tests/fixtures/models/reference/gpt2/patterns/adapter_config.json
 * Seeds: tests/fixtures/models/reference/gpt2/layers/adapter_config.json
 * Seeds: tests/fixtures/models/reference/gpt2/regex/adapter_config.json
 * Seeds: tests/fixtures/models/reference/gpt2/classify/adapter_config.json
 * Seeds: tests/fixtures/models/tuning/different_rows/adapter_config.json
 * Seeds: tests/fixtures/models/tuning/grown_tied_rows/adapter_config.json
 * Seeds: tests/fixtures/models/tuning/whole_output/adapter_config.json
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
    drover_adapter *adapters[5] = {0};
    char *text = strndup((const char *)data, size);
    if (!text)
        abort();
    drover_adapter_create_json(base(), text, 0, 0, &adapters[0], &err);
    const char *folders[] = {TEST_FIXTURES "/models/reference/gpt2/patterns",
                             TEST_FIXTURES "/models/tuning/grown_tied_rows"};
    const char *config = fuzz_file("config", data, size);
    for (size_t i = 0; i < 2; i++) {
        if (drover_files_from_folder(folders[i], &files, &err) != DROVER_OK ||
            drover_files_add(&files, DROVER_ADAPTER_CONFIG_FILE, config, &err) != DROVER_OK)
            abort();
        drover_adapter_load(&files, base(), &adapters[1 + 2 * i], &err);
        drover_adapter_load(&files, NULL, &adapters[2 + 2 * i], &err);
        drover_files_free(&files);
    }
    for (size_t i = 0; i < 5; i++) {
        const drover_adapter *twice[] = {adapters[i], adapters[i]};
        drover_adapter *sum = NULL;
        if (adapters[i])
            drover_adapter_concat(twice, 2, &sum, &err);
        drover_adapter_free(sum);
        drover_adapter_free(adapters[i]);
    }
    free(text);
    return 0;
}
