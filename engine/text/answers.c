#include <drover/answers.h>

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "common/regex.h"

struct drover_answer_finder {
    regex *pattern; /* NULL takes the whole reply. */
};

drover_status drover_answer_finder_create(const char *pattern, drover_answer_finder **finder,
                                          drover_error *err) {
    *finder = calloc(1, sizeof **finder);
    if (!*finder)
        return error_memory(err);
    if (!pattern || !pattern[0] ||
        regex_compile(pattern, strlen(pattern), REGEX_PYTHON, &(*finder)->pattern, err) == DROVER_OK)
        return DROVER_OK;
    free(*finder);
    *finder = NULL;
    return error_wrap(err, "answer_pattern");
}

void drover_answer_finder_free(drover_answer_finder *finder) {
    if (finder)
        regex_free(finder->pattern);
    free(finder);
}

drover_status drover_answer_find(drover_answer_finder *finder, const char *reply, const char **answer,
                                 size_t *length, drover_error *err) {
    const char *start = reply, *end = reply + strlen(reply);
    *answer = NULL;
    *length = 0;
    if (finder->pattern) {
        bool found;
        if (regex_search(finder->pattern, reply, strlen(reply), 0, &found, err) != DROVER_OK)
            return error_wrap(err, "answer_pattern");
        regex_span span = regex_group(finder->pattern, regex_group_count(finder->pattern) > 0);
        if (!found || !span.matched)
            return DROVER_OK;
        start = reply + span.start;
        end = reply + span.end;
    }
    while (start < end && isspace((unsigned char)*start))
        start++;
    while (start < end && isspace((unsigned char)end[-1]))
        end--;
    *answer = start;
    *length = start < end ? (size_t)(end - start) : 0;
    return DROVER_OK;
}
