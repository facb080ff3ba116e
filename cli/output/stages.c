#include "cli/output/stages.h"

#include <string.h>

#include "cli/output/output.h"
#include "common/text.h"

enum { SAMPLE_BYTES = 200 };

static const char *field(const json_t *items, size_t index, const char *key) {
    return json_get_text(json_array_get(items, index), key, "");
}

static void print_text(const json_t *sample, const char *key) {
    const char *text = json_get_text(sample, key, "");
    size_t length = strlen(text);
    size_t shown = text_utf8_prefix(text, length < SAMPLE_BYTES ? length : SAMPLE_BYTES);
    output_line("  %-7s %.*s%s", key, (int)shown, text, shown < length ? "..." : "");
}

void results_print_samples(const json_t *summary) {
    const json_t *samples = json_object_get(summary, "samples");
    for (size_t i = 0; i < json_array_size(samples); i++) {
        const json_t *sample = json_array_get(samples, i);
        const char *stage = field(samples, i, "stage");
        if ((i > 0 && strcmp(stage, field(samples, i - 1, "stage")) == 0) ||
            !json_is_string(json_object_get(sample, "after")))
            continue;
        output_printf("\nA reply before and after %s:\n", stage);
        print_text(sample, "prompt");
        print_text(sample, "before");
        print_text(sample, "after");
    }
}
