/* A file from torch.save, in either form.
 * Seeds: tests/fixtures/weights/[a-z]*.bin
 */
#include "tests/fuzz/read_weights.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_read_weights("pytorch_model.bin", data, size);
    return 0;
}
