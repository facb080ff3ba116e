#include "engine/lora/name_patterns.h"

#include <oniguruma.h>
#include <pthread.h>
#include <string.h>

enum { MAX_SOURCE_BYTES = 16 << 10, MAX_RETRIES = 1000000 };

typedef struct {
    OnigRegex regex;
    double value;
} name_pattern;

static void start_oniguruma(void) {
    OnigEncoding encodings[] = {ONIG_ENCODING_ASCII};
    onig_initialize(encodings, 1);
}

static drover_status regex_error(int code, OnigErrorInfo *info, drover_error *err) {
    if (code == ONIGERR_MEMORY)
        return error_memory(err);
    OnigUChar message[ONIG_MAX_ERROR_MESSAGE_LEN];
    onig_error_code_to_str(message, code, info);
    return error_input(err, "%s", (const char *)message);
}

drover_status name_patterns_add(name_patterns *patterns, const char *before, const char *source,
                                const char *after, double value, drover_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_oniguruma);
    if (strlen(source) > MAX_SOURCE_BYTES)
        return error_input(err, "a regex is longer than %d bytes", MAX_SOURCE_BYTES);
    buffer whole = {0};
    buffer_printf(&whole, "%s(?:%s)%s", before, source, after);
    name_pattern *pattern = whole.failed ? NULL : BUFFER_PUSH(&patterns->items, name_pattern);
    drover_status status = pattern ? DROVER_OK : error_memory(err);
    if (pattern) {
        const OnigUChar *text = (const OnigUChar *)whole.data;
        OnigErrorInfo info = {0};
        pattern->value = value;
        int code = onig_new(&pattern->regex, text, text + whole.size, ONIG_OPTION_NONE, ONIG_ENCODING_ASCII,
                            ONIG_SYNTAX_PYTHON, &info);
        if (code != ONIG_NORMAL) {
            regex_error(code, &info, err);
            status = error_wrap(err, "\"%s\" is not a regex", source);
        }
    }
    buffer_free(&whole);
    return status;
}

drover_status name_patterns_find(const name_patterns *patterns, const char *name, const double **value,
                                 drover_error *err) {
    const name_pattern *items = BUFFER_ITEMS(&patterns->items, name_pattern);
    size_t count = BUFFER_COUNT(&patterns->items, name_pattern);
    *value = NULL;
    if (count == 0)
        return DROVER_OK;
    OnigMatchParam *limits = onig_new_match_param();
    if (!limits)
        return error_memory(err);
    onig_set_retry_limit_in_match_of_match_param(limits, MAX_RETRIES);
    const OnigUChar *text = (const OnigUChar *)name, *end = text + strlen(name);
    int code = ONIG_MISMATCH;
    for (size_t i = 0; i < count && code == ONIG_MISMATCH; i++) {
        code = onig_match_with_param(items[i].regex, text, end, text, NULL, ONIG_OPTION_NONE, limits);
        if (code >= 0)
            *value = &items[i].value;
    }
    onig_free_match_param(limits);
    if (code >= 0 || code == ONIG_MISMATCH)
        return DROVER_OK;
    regex_error(code, &(OnigErrorInfo){0}, err);
    return error_wrap(err, "a regex cannot be matched against %s", name);
}

void name_patterns_free(name_patterns *patterns) {
    for (size_t i = 0; i < BUFFER_COUNT(&patterns->items, name_pattern); i++)
        onig_free(BUFFER_ITEMS(&patterns->items, name_pattern)[i].regex);
    buffer_free(&patterns->items);
}
