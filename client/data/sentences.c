#include "client/data/sentences.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "client/data/data.h"

#define SPACES " \t"

enum { MARKERS = 3, MAX_TEXT_BYTES = 1 << 30 };

typedef struct {
    char *next;
    size_t count;
} text_lines;

static drover_status read_lines(const char *path, arena *memory, text_lines *out, drover_error *err) {
    static const config_dataset plain = {.format = CONFIG_FORMAT_TEXT};
    buffer text = {0};
    drover_status status =
        data_read_whole(&(data_request){.path = path, .dataset = &plain}, MAX_TEXT_BYTES, &text, err);
    size_t size = text.size;
    if (status == DROVER_OK && size >= MAX_TEXT_BYTES)
        status = error_input(err, "%s is over the limit of 1 GiB", path);
    *out = (text_lines){status == DROVER_OK ? arena_copy(memory, buffer_text(&text), size) : NULL, 0};
    buffer_free(&text);
    if (!out->next)
        return status == DROVER_OK ? error_memory(err) : status;
    for (size_t i = 0; i < size; i++)
        out->count += out->next[i] == '\n' || i + 1 == size;
    return strspn(out->next, SPACES "\n") < size ? DROVER_OK : error_input(err, "%s has no words", path);
}

static char *next_line(text_lines *lines) {
    return strsep(&lines->next, "\n");
}

/* ---- Vocabularies ---- */

static int compare_texts(const void *a, const void *b) {
    return strcmp(((const word_entry *)a)->text, ((const word_entry *)b)->text);
}

static drover_status take_words(const char *path, text_lines lines, word_list *out, drover_error *err) {
    for (size_t line = 1; line <= lines.count; line++) {
        char *rest = NULL, *word = strtok_r(next_line(&lines), SPACES, &rest);
        if (!word && (!lines.next || lines.next[strspn(lines.next, SPACES "\n")] == '\0'))
            break;
        if (!word || strtok_r(NULL, SPACES, &rest))
            return error_input(err, "%s:%zu: a vocabulary has one word a line, and this line has %s", path,
                               line, word ? "more" : "none");
        out->entries[out->count] = (word_entry){word, (int32_t)out->count};
        out->count++;
    }
    return DROVER_OK;
}

static int32_t marker(word_list *list, const char *text) {
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->entries[i].text, text) == 0)
            return (int32_t)i;
    list->entries[list->count] = (word_entry){text, (int32_t)list->count};
    return (int32_t)list->count++;
}

drover_status word_list_read(const char *path, arena *memory, word_list *out, drover_error *err) {
    text_lines lines;
    TRY(read_lines(path, memory, &lines, err));
    *out = (word_list){.entries = ARENA_NEW(memory, word_entry, lines.count + MARKERS)};
    if (!out->entries)
        return error_memory(err);
    TRY(take_words(path, lines, out, err));
    out->unknown = marker(out, "<unk>");
    out->start = marker(out, "<s>");
    out->end = marker(out, "</s>");
    qsort(out->entries, out->count, sizeof *out->entries, compare_texts);
    for (const word_entry *a = out->entries, *b = a + 1; b < out->entries + out->count; a = b++)
        if (compare_texts(a, b) == 0)
            return error_input(err, "%s:%d: '%s' is on line %d too", path, 1 + (a->id > b->id ? a : b)->id,
                               a->text, 1 + (a->id > b->id ? b : a)->id);
    return DROVER_OK;
}

/* ---- Sentences ---- */

static const word_entry *find(const word_list *list, const char *word) {
    return bsearch(&(word_entry){word, 0}, list->entries, list->count, sizeof(word_entry), compare_texts);
}

/* The two files may spell accents in different ways. */
static const word_entry *look_up(const word_list *list, const char *word) {
    const word_entry *found = find(list, word);
    for (int decomposed = 0; !found && decomposed < 2; decomposed++) {
        char *other = (char *)(decomposed ? utf8proc_NFD : utf8proc_NFC)((const uint8_t *)word);
        found = other ? find(list, other) : NULL;
        free(other);
    }
    return found;
}

drover_status sentences_read(const char *path, const word_list *vocabulary, uint32_t max_words, arena *memory,
                             sentence_list *out, drover_error *err) {
    text_lines lines;
    TRY(read_lines(path, memory, &lines, err));
    size_t room = 1;
    for (const char *at = lines.next; (at = strpbrk(at, SPACES "\n")); at++)
        room++;
    int32_t *words = ARENA_NEW(memory, int32_t, room);
    *out = (sentence_list){.items = ARENA_NEW(memory, sentence, lines.count), .count = lines.count};
    if (!words || !out->items)
        return error_memory(err);
    for (sentence *s = out->items; s < out->items + out->count; s++) {
        s->words = words + out->words;
        char *rest = NULL, *word = strtok_r(next_line(&lines), SPACES, &rest);
        for (; word && s->length < max_words; word = strtok_r(NULL, SPACES, &rest)) {
            const word_entry *found = look_up(vocabulary, word);
            s->words[s->length++] = found ? found->id : vocabulary->unknown;
            out->unknown_words += !found;
        }
        out->words += s->length;
        out->filled = s->length ? (size_t)(s - out->items) + 1 : out->filled;
        out->cut += word != NULL;
    }
    return DROVER_OK;
}
