/* The parts of Python that a task file's meaning rests on. All text is valid UTF-8. */
#ifndef DROVER_CLIENT_TASKS_PYTHON_H
#define DROVER_CLIENT_TASKS_PYTHON_H

#include "common/json.h"

/* What ast.literal_eval gives for a list or tuple of texts, numbers, True, False and None, which is how a
 * template hands over several values. NULL if `text` is anything else, or memory runs out. */
json_t *python_read_list(const char *text);

/* str() of a value that is no list or object. */
void python_append_text(buffer *out, const json_t *value);

/* The bytes of the white space character at `text`, or 0. */
size_t python_space_at(const char *text);
/* Whether two texts would run together: neither is empty, and no white space stands where they meet. */
bool python_need_delimiter(const char *before, const char *after);
/* The length of text.rstrip(). */
size_t python_stripped_length(const char *text, size_t length);
/* len(re.split(r"\s+", text)): one more than the runs of white space. */
size_t python_count_words(const char *text);

#endif
