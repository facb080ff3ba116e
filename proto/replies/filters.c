#include "proto/replies/filters.h"

#include <ctype.h>
#include <string.h>

/* ---- Patterns ---- */

/* Of one match, findall gives its only group or all of it. Of several groups the first that is not empty is
 * taken, and NULL if there is none. */
static const char *match_text(text_workshop *w, const regex *re, const char *text) {
    size_t groups = regex_group_count(re);
    for (size_t group = groups > 0; group <= groups; group++) {
        regex_span span = regex_group(re, group);
        if (groups <= 1 || span.end > span.start)
            return texts_strip(w, texts_slice(w, text, span.start, span.end));
    }
    return NULL;
}

/* Match number `which`, from the end if it is negative; or NULL. */
static const char *select_match(text_workshop *w, regex *re, const char *text, int64_t which) {
    for (int pass = which < 0 ? 0 : 1; re && pass < 2; pass++) {
        regex_scan scan = {.re = re, .text = text, .length = strlen(text)};
        for (int64_t i = 0; regex_next(&scan, &w->error) == DROVER_OK && scan.found; i++)
            if (pass == 0)
                which++;
            else if (i == which)
                return match_text(w, re, text);
    }
    return NULL;
}

/* As drover_answer_find, which the client has tried on every reference. */
static const char *find_answer(text_workshop *w, const char *pattern, const char *text) {
    regex_span span = {0, strlen(text), true};
    if (pattern[0]) {
        regex *re = texts_regex(w, pattern);
        bool found = false;
        if (!re || regex_search(re, text, span.end, 0, &found, &w->error) != DROVER_OK || !found)
            return NULL;
        span = regex_group(re, regex_group_count(re) > 0);
    }
    while (span.start < span.end && isspace((unsigned char)text[span.start]))
        span.start++;
    while (span.start < span.end && isspace((unsigned char)text[span.end - 1]))
        span.end--;
    return span.matched ? texts_slice(w, text, span.start, span.end) : NULL;
}

/* ---- A choice's letter ---- */

static const char *plain_choice(text_workshop *w, const Drover__Filter *filter, const char *text) {
    return texts_convert(w, texts_remove(w, text, filter->regexes_to_ignore, filter->n_regexes_to_ignore),
                         (filter->ignore_case ? TEXTS_LOWER : 0) |
                             (filter->ignore_punctuation ? TEXTS_NO_PUNCTUATION : 0));
}

static const char *letter(text_workshop *w, size_t choice) {
    return texts_slice(w, (char[]){'(', (char)('A' + choice), ')'}, 0, 3);
}

/* The longest of the choices that `text` starts with, and of equal ones the last; or `count`. */
static size_t choice_at(const char *const *choices, size_t count, const char *text) {
    size_t found = count, longest = 1;
    for (size_t i = 0; i < count; i++) {
        size_t length = strlen(choices[i]);
        if (length >= longest && strncmp(text, choices[i], length) == 0) {
            found = i;
            longest = length;
        }
    }
    return found;
}

static const char *find_quoted_choice(text_workshop *w, const Drover__Filter *filter,
                                      const Drover__TaskRow *row, size_t count, const char *reply) {
    const char *choices['Z' - 'A' + 1];
    for (size_t i = 0; i < count; i++)
        choices[i] = plain_choice(w, filter, texts_strip(w, row->choices[i]));
    buffer quoted = {0};
    for (const char *at = plain_choice(w, filter, reply); *at;) {
        size_t choice = choice_at(choices, count, at);
        if (choice < count)
            buffer_append_byte(&quoted, (char)choice);
        at += choice < count ? strlen(choices[choice]) : 1;
    }
    int64_t which = filter->group_select + (filter->group_select < 0 ? (int64_t)quoted.size : 0);
    const char *found =
        which >= 0 && (size_t)which < quoted.size ? letter(w, (size_t)quoted.data[which]) : NULL;
    if (quoted.failed)
        (void)error_memory(&w->error);
    buffer_free(&quoted);
    return found;
}

/* The pattern's match; else the letter of a choice that the reply quotes; else a letter after a colon. */
static const char *find_choice(text_workshop *w, const Drover__Filter *filter, const Drover__TaskRow *row,
                               const char *reply) {
    const char *found = select_match(w, texts_regex(w, filter->pattern), reply, filter->group_select);
    size_t count = row->n_choices < 'Z' - 'A' + 1 ? row->n_choices : 'Z' - 'A' + 1;
    if ((found && found[0]) || count == 0)
        return found && found[0] ? found : NULL;
    if ((found = find_quoted_choice(w, filter, row, count, reply)))
        return found;
    char pattern[] = ":\\s*([A-?])";
    *strchr(pattern, '?') = (char)('A' + count - 1);
    found = select_match(w, texts_regex(w, pattern), reply, filter->group_select);
    return found && found[0] ? letter(w, (size_t)(found[0] - 'A')) : NULL;
}

/* ---- Chains ---- */

static const char *filter_reply(text_workshop *w, const Drover__Filter *filter, const Drover__TaskRow *row,
                                const char *reply) {
    const char *found = NULL;
    switch (filter->kind) {
    case DROVER__FILTER_KIND__FILTER_KIND_REGEX:
        found = select_match(w, texts_regex(w, filter->pattern), reply, filter->group_select);
        break;
    case DROVER__FILTER_KIND__FILTER_KIND_MULTI_CHOICE_REGEX:
        found = find_choice(w, filter, row, reply);
        break;
    case DROVER__FILTER_KIND__FILTER_KIND_MAP:
        for (size_t i = 0; i < filter->n_mapping; i++)
            found = strcmp(filter->mapping[i]->from, reply) == 0 ? filter->mapping[i]->to : found;
        break;
    case DROVER__FILTER_KIND__FILTER_KIND_REMOVE_WHITESPACE: return texts_strip(w, reply);
    case DROVER__FILTER_KIND__FILTER_KIND_LOWERCASE: return texts_convert(w, reply, TEXTS_LOWER);
    case DROVER__FILTER_KIND__FILTER_KIND_UPPERCASE: return texts_convert(w, reply, TEXTS_UPPER);
    case DROVER__FILTER_KIND__FILTER_KIND_ANSWER: return find_answer(w, filter->pattern, reply);
    default: return reply;
    }
    return found ? found : filter->fallback;
}

/* Of equally common replies, the first. */
static const char *commonest(const char *const *replies, size_t count) {
    const char *best = NULL;
    for (size_t i = 0, most = 0; i < count; i++) {
        size_t votes = 0;
        for (size_t j = i; replies[i] && j < count; j++)
            votes += replies[j] && strcmp(replies[i], replies[j]) == 0;
        if (votes > most) {
            best = replies[i];
            most = votes;
        }
    }
    return best;
}

const char *filters_apply(text_workshop *w, const Drover__FilterChain *chain, const Drover__TaskRow *row,
                          char *const *replies, size_t count) {
    const char **left = arena_copy(w->memory, replies, count * sizeof *replies);
    if (!left) {
        (void)error_memory(&w->error);
        return NULL;
    }
    for (size_t step = 0; chain && count > 0 && step < chain->n_filters; step++) {
        const Drover__Filter *filter = chain->filters[step];
        if (filter->kind == DROVER__FILTER_KIND__FILTER_KIND_MAJORITY_VOTE)
            left[0] = commonest(left, count);
        if (filter->kind == DROVER__FILTER_KIND__FILTER_KIND_MAJORITY_VOTE ||
            filter->kind == DROVER__FILTER_KIND__FILTER_KIND_TAKE_FIRST)
            count = 1;
        if (filter->kind == DROVER__FILTER_KIND__FILTER_KIND_TAKE_FIRST_K && filter->k < count)
            count = filter->k;
        for (size_t i = 0; i < count; i++)
            left[i] = left[i] ? filter_reply(w, filter, row, left[i]) : NULL;
    }
    return count > 0 ? left[0] : NULL;
}

const char *filters_reference(text_workshop *w, const Drover__FilterChain *chain, const char *reference) {
    for (size_t i = 0; chain && reference && i < chain->n_filters; i++)
        if (chain->filters[i]->kind == DROVER__FILTER_KIND__FILTER_KIND_ANSWER)
            reference = find_answer(w, chain->filters[i]->pattern, reference);
    return reference;
}

bool filters_match(text_workshop *w, const Drover__Metric *options, const char *answer,
                   const char *reference) {
    if (!answer || !reference)
        return false;
    answer = texts_remove(w, answer, options->regexes_to_ignore, options->n_regexes_to_ignore);
    reference = texts_remove(w, reference, options->regexes_to_ignore, options->n_regexes_to_ignore);
    const char *number = options->as_numbers ? texts_number(w, answer) : NULL;
    const char *expected = number ? texts_number(w, reference) : NULL;
    if (expected)
        return strcmp(number, expected) == 0;
    unsigned changes = (options->ignore_case ? TEXTS_LOWER : 0) |
                       (options->ignore_punctuation ? TEXTS_NO_ASCII_PUNCTUATION : 0) |
                       (options->ignore_numbers ? TEXTS_NO_DIGITS : 0);
    return strcmp(texts_convert(w, answer, changes), texts_convert(w, reference, changes)) == 0;
}
