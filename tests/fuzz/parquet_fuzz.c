/* A Parquet file.
 *
 * Seeds: tests/fixtures/data/?*.parquet
 */
#include "tests/fuzz/read_rows.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_read_rows(fuzz_file("rows", data, size), CONFIG_FORMAT_PARQUET);
    return 0;
}
