/* The JSON parser: whatever it takes, it must write and read back the same.
 * Seeds: tests/fixtures/models/gpt2/config.json tests/fixtures/metrics.json
 */
#include <assert.h>

#include "common/json.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    json_t *value = json_try_parse((const char *)data, size);
    buffer text = {0};
    json_write(&text, value, 0);
    json_t *again = json_try_parse(text.data, text.size);
    assert(!value || json_equal(value, again));
    json_decref(value);
    json_decref(again);
    buffer_free(&text);
    return 0;
}
