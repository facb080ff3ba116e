/* Reading the small objects of tokenizer.json that describe its parts. */
#ifndef DROVER_ENGINE_TEXT_SPEC_H
#define DROVER_ENGINE_TEXT_SPEC_H

#include <string.h>

#include "common/json.h"

static inline bool spec_is_absent(const json_t *spec) {
    return !spec || json_is_null(spec);
}

static inline bool spec_is(const json_t *spec, const char *type) {
    return strcmp(json_get_text(spec, "type", ""), type) == 0;
}

static inline bool spec_get_flag(const json_t *spec, const char *key, bool otherwise) {
    const json_t *value = json_object_get(spec, key);
    return json_is_boolean(value) ? json_is_true(value) : otherwise;
}

/* Whether a Metaspace puts its mark before "always" every piece, the "first", or "never". */
static inline bool spec_prepends(const json_t *spec, const char *scheme) {
    return strcmp(spec_get_flag(spec, "add_prefix_space", true)
                      ? json_get_text(spec, "prepend_scheme", "always")
                      : "never",
                  scheme) == 0;
}

#define spec_unsupported(err, part, spec)                                                                    \
    error_input((err), "the %s %s is not supported", (part), json_get_text((spec), "type", "without a type"))

#endif
