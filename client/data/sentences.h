/* Text that is already cut into words, a sentence a line, and its vocabulary, a word a line. Both may be
 * gzipped. All that is returned lies in the caller's arena. */
#ifndef DROVER_CLIENT_DATA_SENTENCES_H
#define DROVER_CLIENT_DATA_SENTENCES_H

#include <stdint.h>

#include "common/arena.h"

typedef struct {
    const char *text;
    int32_t id; /* Its line, from 0. */
} word_entry;

typedef struct {
    word_entry *entries; /* In order of text. */
    size_t count;
    int32_t unknown, start, end; /* <unk>, <s> and </s>. Any that the file lacks follow its last word. */
} word_list;

drover_status word_list_read(const char *path, arena *memory, word_list *out, drover_error *err);

typedef struct {
    int32_t *words;
    uint32_t length;
} sentence;

typedef struct {
    sentence *items;
    size_t count, filled;             /* The second leaves out the blank lines at the end. */
    size_t words, unknown_words, cut; /* The last counts the sentences that were too long. */
} sentence_list;

/* Keeps the first `max_words` of each line. An empty line is a sentence too. */
drover_status sentences_read(const char *path, const word_list *vocabulary, uint32_t max_words, arena *memory,
                             sentence_list *out, drover_error *err);

#endif
