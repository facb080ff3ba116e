#include <drover/answers.h>

#include <ctype.h>
#include <oniguruma.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"

enum { MAX_RETRIES = 10 * 1000 * 1000 };

struct drover_answer_finder {
    OnigRegex regex; /* NULL takes the whole reply. */
    OnigRegion *region;
    OnigMatchParam *limits;
};

static drover_status pattern_error(int code, OnigErrorInfo *info, drover_error *err) {
    if (code == ONIGERR_MEMORY)
        return error_memory(err);
    OnigUChar message[ONIG_MAX_ERROR_MESSAGE_LEN];
    onig_error_code_to_str(message, code, info);
    return error_input(err, "answer_pattern: %s", (const char *)message);
}

static drover_status compile(drover_answer_finder *finder, const char *pattern, drover_error *err) {
    OnigEncoding encodings[] = {ONIG_ENCODING_UTF8};
    onig_initialize(encodings, 1);
    OnigErrorInfo info = {0};
    const OnigUChar *source = (const OnigUChar *)pattern;
    int code = onig_new(&finder->regex, source, source + strlen(pattern), ONIG_OPTION_CAPTURE_GROUP,
                        ONIG_ENCODING_UTF8, ONIG_SYNTAX_PYTHON, &info);
    if (code != ONIG_NORMAL)
        return pattern_error(code, &info, err);
    finder->region = onig_region_new();
    finder->limits = onig_new_match_param();
    if (!finder->region || !finder->limits)
        return error_memory(err);
    onig_set_retry_limit_in_search_of_match_param(finder->limits, MAX_RETRIES);
    return DROVER_OK;
}

drover_status drover_answer_finder_create(const char *pattern, drover_answer_finder **finder,
                                          drover_error *err) {
    *finder = calloc(1, sizeof **finder);
    if (!*finder)
        return error_memory(err);
    drover_status status = pattern && pattern[0] ? compile(*finder, pattern, err) : DROVER_OK;
    if (status != DROVER_OK) {
        drover_answer_finder_free(*finder);
        *finder = NULL;
    }
    return status;
}

void drover_answer_finder_free(drover_answer_finder *finder) {
    if (!finder)
        return;
    if (finder->limits)
        onig_free_match_param(finder->limits);
    if (finder->region)
        onig_region_free(finder->region, 1);
    if (finder->regex)
        onig_free(finder->regex);
    free(finder);
}

drover_status drover_answer_find(drover_answer_finder *finder, const char *reply, const char **answer,
                                 size_t *length, drover_error *err) {
    const char *start = reply, *end = reply + strlen(reply);
    *answer = NULL;
    *length = 0;
    if (finder->regex) {
        const OnigUChar *from = (const OnigUChar *)start, *to = (const OnigUChar *)end;
        int found = onig_search_with_param(finder->regex, from, to, from, to, finder->region,
                                           ONIG_OPTION_NONE, finder->limits);
        if (found < ONIG_MISMATCH)
            return pattern_error(found, &(OnigErrorInfo){0}, err);
        int group = onig_number_of_captures(finder->regex) > 0;
        if (found == ONIG_MISMATCH || finder->region->beg[group] == ONIG_REGION_NOTPOS)
            return DROVER_OK;
        start = reply + finder->region->beg[group];
        end = reply + finder->region->end[group];
    }
    while (start < end && isspace((unsigned char)*start))
        start++;
    while (start < end && isspace((unsigned char)end[-1]))
        end--;
    *answer = start;
    *length = start < end ? (size_t)(end - start) : 0;
    return DROVER_OK;
}
