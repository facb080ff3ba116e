/* A task's rows as text: what is put to a model, and what its answer is held against. No tokenizer is
 * involved yet, so all targets share this. */
#ifndef DROVER_CLIENT_TASKS_QUESTIONS_H
#define DROVER_CLIENT_TASKS_QUESTIONS_H

#include "client/tasks/documents.h"
#include "client/tasks/spec.h"

#define TASK_MAX_TEXT_BYTES ((size_t)4 << 30) /* Of all of a task's questions. */

/* Without a chat template, a prompt is each turn's content and delimiter, end to end. */
typedef struct {
    const char *role, *content, *delimiter;
} task_turn;

typedef struct {
    const task_turn *lead; /* The description, then the solved rows. */
    size_t lead_count;
    const char *text;   /* NULL if each choice stands in its place. */
    const char *prefix; /* The start of the answer, or "". */
    /* What is scored, unless the choices are: the continuation, or the whole text of a rolling task. */
    const char *target;
} task_question;

typedef struct {
    task_question *items;
    Drover__TaskRows rows; /* One for each item. */
    task_documents documents, solved;
    config_strings warnings;
    arena memory;
} task_questions;

/* Reads the data, fetching it if need be. Free `out` after a failure too. */
drover_status task_questions_make(const task_spec *spec, task_questions *out, drover_error *err);
void task_questions_free(task_questions *questions);

#endif
