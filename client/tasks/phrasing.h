/* One row through a task's doc_to_* keys, with the meanings that lm-evaluation-harness gives their values: a
 * template's digits are an index where there are choices, and its [...] is a list. */
#ifndef DROVER_CLIENT_TASKS_PHRASING_H
#define DROVER_CLIENT_TASKS_PHRASING_H

#include "client/tasks/spec.h"

#define TASK_MAX_CHOICES 10000

/* A text, or a number in its place. */
typedef struct {
    const char *text; /* As Python's str() writes it. */
    bool is_index;
    int64_t index;
} task_value;

typedef struct {
    task_value text;
    task_value *targets;
    size_t target_count;
    char **choices; /* NULL without doc_to_choice. */
    size_t choice_count;
    const char *prefix;
} task_phrasing;

/* All results are in `memory`. */
drover_status task_phrase(arena *memory, const task_format *format, const task_document *document,
                          task_phrasing *out, drover_error *err);
/* A key's value as text; "" if it is absent. */
drover_status task_phrase_text(arena *memory, const task_field *field, const task_document *document,
                               const char **text, drover_error *err);
/* The texts of a list. `key` is its name in errors. */
drover_status task_phrase_list(arena *memory, const char *key, const json_t *list, char ***texts,
                               size_t *count, drover_error *err);

/* The choice that an index names, counting from the end if it is negative; any other value's own text. */
drover_status task_phrasing_answer(const task_phrasing *phrasing, const task_value *value, const char **text,
                                   drover_error *err);

#endif
