/* One file as JSON, CSV, TSV, and whatever it looks like. */
#include "tests/fuzz/read_rows.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const config_format formats[] = {CONFIG_FORMAT_JSONL, CONFIG_FORMAT_CSV, CONFIG_FORMAT_TSV,
                                            CONFIG_FORMAT_AUTO};
    const char *path = fuzz_file("rows", data, size);
    for (size_t i = 0; i < ARRAY_COUNT(formats); i++)
        fuzz_read_rows(path, formats[i]);
    return 0;
}
