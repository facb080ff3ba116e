/* A config; what follows a NUL is a --set. Whatever loads must load again from its resolved YAML.
 *
 * Seeds: configs/?*.yaml cli/assets/starter_*.yaml
 */
#include <stdlib.h>
#include <string.h>

#include "client/config/config.h"
#include "common/log.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *text = (const char *)data;
    size_t length = strnlen(text, size);
    char *assignment = length < size ? strndup(text + length + 1, size - length - 1) : NULL;
    config_options options = {.preset = memmem(text, length, "quick:", 6) ? "quick" : NULL,
                              .sets = (const char *const *)&assignment,
                              .set_count = assignment != NULL};
    config_set set, again;
    drover_error err = {0};
    log_set_level(LOG_LEVEL_ERROR);
    if (config_parse("fuzz.yaml", text, length, &options, &set, &err) == DROVER_OK) {
        const char *resolved = set.variants->resolved_yaml;
        if (config_parse("fuzz.yaml", resolved, strlen(resolved), NULL, &again, &err) != DROVER_OK &&
            strlen(resolved) < 100000) { /* Defaults may take a huge one past the limits. */
            log_error("%s", err.message);
            abort();
        }
        config_free(&again);
        config_free(&set);
    }
    free(assignment);
    return 0;
}
