/* A safetensors file.
 * Seeds: tests/fixtures/weights/reference.safetensors
 */
#include "tests/fuzz/read_weights.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_read_weights("model.safetensors", data, size);
    return 0;
}
