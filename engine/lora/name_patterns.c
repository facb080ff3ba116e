#include "engine/lora/name_patterns.h"

#include "common/regex.h"

#include <string.h>

enum { MAX_SOURCE_BYTES = 16 << 10 };

typedef struct {
    regex *regex;
    double value;
} name_pattern;

drover_status name_patterns_add(name_patterns *patterns, const char *before, const char *source,
                                const char *after, double value, drover_error *err) {
    if (strlen(source) > MAX_SOURCE_BYTES)
        return error_input(err, "a regex is longer than %d bytes", MAX_SOURCE_BYTES);
    buffer whole = {0};
    buffer_printf(&whole, "%s(?:%s)%s", before, source, after);
    name_pattern *pattern = whole.failed ? NULL : BUFFER_PUSH(&patterns->items, name_pattern);
    drover_status status = pattern ? DROVER_OK : error_memory(err);
    if (pattern) {
        pattern->value = value;
        if (regex_compile(buffer_text(&whole), whole.size, REGEX_PYTHON_BYTES, &pattern->regex, err) !=
            DROVER_OK)
            status = error_wrap(err, "\"%s\" is not a regex", source);
    }
    buffer_free(&whole);
    return status;
}

drover_status name_patterns_find(const name_patterns *patterns, const char *name, const double **value,
                                 drover_error *err) {
    const name_pattern *items = BUFFER_ITEMS(&patterns->items, name_pattern);
    *value = NULL;
    for (size_t i = 0; !*value && i < BUFFER_COUNT(&patterns->items, name_pattern); i++) {
        bool found;
        if (regex_match(items[i].regex, name, strlen(name), &found, err) != DROVER_OK)
            return error_wrap(err, "a regex cannot be matched against %s", name);
        *value = found ? &items[i].value : NULL;
    }
    return DROVER_OK;
}

void name_patterns_free(name_patterns *patterns) {
    for (size_t i = 0; i < BUFFER_COUNT(&patterns->items, name_pattern); i++)
        regex_free(BUFFER_ITEMS(&patterns->items, name_pattern)[i].regex);
    buffer_free(&patterns->items);
}
