/* A command's standard output: its metrics line must be an object that can be written and read back. */
#include <assert.h>

#include "proto/command.h"
#include "tests/fuzz/fuzz.h"
#include "worker/jobs/command/metrics.h"

static json_t *replace(void *user, const char *name, json_t *number) {
    (void)user, (void)number;
    return json_from_text(name);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    command_metrics metrics = {0};
    drover_error err;
    command_metrics_add(&metrics, (const char *)data, size / 2);
    command_metrics_add(&metrics, (const char *)data + size / 2, size - size / 2);
    if (command_metrics_finish(&metrics, &err) == DROVER_OK && metrics.object) {
        command_each_number(metrics.object, replace, NULL);
        buffer text = {0};
        json_write(&text, metrics.object, 0);
        json_t *again = json_try_parse(text.data, text.size);
        assert(json_is_object(again));
        json_decref(again);
        buffer_free(&text);
    }
    command_metrics_free(&metrics);
    return 0;
}
