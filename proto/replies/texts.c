#include "proto/replies/texts.h"

#include <ctype.h>
#include <string.h>
#include <utf8proc.h>

static bool has_failed(const text_workshop *w) {
    return w->error.status != DROVER_OK;
}

static const char *kept(text_workshop *w, const char *text) {
    if (!text && !has_failed(w))
        (void)error_memory(&w->error);
    return has_failed(w) ? "" : text;
}

static const char *take(text_workshop *w, buffer *text) {
    const char *copy = text->failed ? NULL : arena_strdup(w->memory, buffer_text(text));
    buffer_free(text);
    return kept(w, copy);
}

drover_status texts_close(text_workshop *w, drover_error *err) {
    for (size_t i = 0; i < BUFFER_COUNT(&w->regexes, regex *); i++)
        regex_free(BUFFER_ITEMS(&w->regexes, regex *)[i]);
    buffer_free(&w->regexes);
    text_table_free(&w->patterns);
    if (has_failed(w))
        *err = w->error;
    return w->error.status;
}

regex *texts_regex(text_workshop *w, const char *pattern) {
    if (has_failed(w))
        return NULL;
    uint32_t number = text_table_add(&w->patterns, pattern, strlen(pattern));
    if (number < BUFFER_COUNT(&w->regexes, regex *))
        return BUFFER_ITEMS(&w->regexes, regex *)[number];
    regex **slot = number == TABLE_NONE ? NULL : BUFFER_PUSH(&w->regexes, regex *);
    if (!slot)
        (void)error_memory(&w->error);
    else if (regex_compile(pattern, strlen(pattern), REGEX_PYTHON, slot, &w->error) != DROVER_OK)
        (void)error_wrap(&w->error, "the pattern %s", pattern);
    return slot ? *slot : NULL;
}

const char *texts_slice(text_workshop *w, const char *text, size_t start, size_t end) {
    return kept(w, arena_copy(w->memory, text + start, end - start));
}

/* Moves past one character. A byte that is not UTF-8 reads as U+FFFD. */
static int32_t next_character(const char **text) {
    int32_t character;
    utf8proc_ssize_t length =
        utf8proc_iterate((const uint8_t *)*text, (utf8proc_ssize_t)strnlen(*text, 4), &character);
    *text += length > 0 ? length : 1;
    return length > 0 ? character : 0xFFFD;
}

/* As str.isspace. */
static bool is_space(int32_t character) {
    utf8proc_category_t category = utf8proc_category(character);
    return (character >= '\t' && character <= '\r') || (character >= 0x1c && character <= 0x1f) ||
           character == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

const char *texts_strip(text_workshop *w, const char *text) {
    const char *start = NULL, *end = text;
    for (const char *at = text, *before = at; *at; before = at) {
        if (!is_space(next_character(&at))) {
            start = start ? start : before;
            end = at;
        }
    }
    return start ? texts_slice(w, start, 0, (size_t)(end - start)) : "";
}

const char *texts_remove(text_workshop *w, const char *text, char *const *patterns, size_t count) {
    for (size_t i = 0; i < count; i++) {
        buffer rest = {0};
        regex *re = texts_regex(w, patterns[i]);
        if (re && regex_replace(re, text, strlen(text), "", 0, &rest, &w->error) != DROVER_OK)
            (void)error_wrap(&w->error, "the pattern %s", patterns[i]);
        text = take(w, &rest);
    }
    return text;
}

static bool is_dropped(int32_t character, unsigned changes) {
    utf8proc_category_t category = utf8proc_category(character);
    return ((changes & TEXTS_NO_ASCII_PUNCTUATION) && character < 128 && ispunct(character)) ||
           ((changes & TEXTS_NO_PUNCTUATION) && category >= UTF8PROC_CATEGORY_PC &&
            category <= UTF8PROC_CATEGORY_PO) ||
           ((changes & TEXTS_NO_DIGITS) && character >= '0' && character <= '9');
}

const char *texts_convert(text_workshop *w, const char *text, unsigned changes) {
    if (!changes)
        return text;
    buffer out = {0};
    while (*text) {
        int32_t character = next_character(&text);
        character = changes & TEXTS_LOWER   ? utf8proc_tolower(character)
                    : changes & TEXTS_UPPER ? utf8proc_toupper(character)
                                            : character;
        uint8_t bytes[4];
        if (!is_dropped(character, changes))
            buffer_append(&out, bytes, (size_t)utf8proc_encode_char(character, bytes));
    }
    return take(w, &out);
}

const char *texts_number(text_workshop *w, const char *text) {
    /* A comma only parts thousands, so "1,5" and "1,2,3" stay text. A full stop may end the sentence. */
    regex *re = texts_regex(w, "\\s*\\$?([-+]?)\\$?(?=\\.?[0-9])([0-9]{1,3}(?:,[0-9]{3})+|[0-9]*)"
                               "(?:\\.([0-9]+))?\\.?\\s*(?![\\s\\S])");
    bool found = false;
    if (!re || regex_match(re, text, strlen(text), &found, &w->error) != DROVER_OK || !found)
        return NULL;
    regex_span sign = regex_group(re, 1), whole = regex_group(re, 2), fraction = regex_group(re, 3);
    while (whole.start < whole.end && strchr("0,", text[whole.start]))
        whole.start++;
    while (fraction.end > fraction.start && text[fraction.end - 1] == '0')
        fraction.end--;
    bool has_fraction = fraction.end > fraction.start, has_whole = whole.end > whole.start;
    buffer out = {0};
    buffer_append_text(
        &out, sign.end > sign.start && text[sign.start] == '-' && (has_whole || has_fraction) ? "-" : "");
    buffer_append_text(&out, has_whole ? "" : "0");
    for (size_t i = whole.start; i < whole.end; i++)
        buffer_append(&out, &text[i], text[i] != ',');
    if (has_fraction)
        buffer_printf(&out, ".%.*s", (int)(fraction.end - fraction.start), text + fraction.start);
    return take(w, &out);
}

size_t texts_code_points(const char *text) {
    size_t count = 0;
    for (; *text; text++)
        count += ((unsigned char)*text & 0xC0) != 0x80;
    return count;
}
