/* Examples, and what became of their rows, in words for people. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/examples/examples.h"
#include "common/text.h"

drover_status examples_render(const examples *set, size_t index, const drover_tokenizer *tokenizer,
                              char **text, drover_error *err) {
    size_t at = 0;
    for (size_t i = 0; i < index; i++)
        at += set->lengths[i];
    buffer out = {0};
    /* Each span is decoded after all before it: alone, SentencePiece's would lose its first space. */
    for (size_t start = at, end = at + set->lengths[index], span, shown = 0; at < end; at += span) {
        bool graded = set->flags[at] & EXAMPLES_GRADED;
        for (span = 1; at + span < end && (bool)(set->flags[at + span] & EXAMPLES_GRADED) == graded;)
            span++;
        char *decoded;
        size_t length;
        if (drover_tokenizer_decode(tokenizer, set->tokens + start, at + span - start, false, &decoded,
                                    &length, err) != DROVER_OK) {
            buffer_free(&out);
            return error_status(err);
        }
        buffer_append_text(&out, graded ? "[[" : "");
        shown = text_utf8_prefix(decoded, shown < length ? shown : length);
        text_append_terminal(&out, decoded + shown, length - shown, true);
        shown = length;
        buffer_append_text(&out, graded ? "]]" : "");
        free(decoded);
    }
    if (set->labels) {
        buffer_append_text(&out, " [[");
        classify_append_label(&set->labelling, set->labels[index], index, &out);
        buffer_append_text(&out, "]]");
    }
    *text = buffer_take(&out);
    return *text ? DROVER_OK : error_memory(err);
}

bool examples_warning(const examples *set, char *text, size_t size) {
    const struct {
        uint64_t count;
        const char *what;
    } parts[] = {{set->truncated, "cut to max_length"},
                 {set->dropped, "dropped, having no graded token within max_length"},
                 {set->unlabelled, "unlabelled"}};
    size_t length = 0;
    text[0] = '\0';
    for (size_t i = 0; !set->mixed && i < ARRAY_COUNT(parts) && length < size; i++)
        if (parts[i].count)
            length += (size_t)snprintf(text + length, size - length, "%s%zu of %zu rows %s %s",
                                       length ? "; " : "", (size_t)parts[i].count, set->rows,
                                       parts[i].count == 1 ? "was" : "were", parts[i].what);
    if (set->dropped_bytes && length < size)
        snprintf(text + length, size - length,
                 "%sthe vocabulary cannot encode %zu byte%s of the text, which it drops", length ? "; " : "",
                 (size_t)set->dropped_bytes, set->dropped_bytes == 1 ? "" : "s");
    length = strlen(text);
    if (set->warnings && set->warnings[0])
        snprintf(text + length, size - length, "%s%s", length ? "; " : "", set->warnings);
    text[text_utf8_prefix(text, strlen(text))] = '\0';
    return text[0] != '\0';
}
