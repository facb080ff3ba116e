/* A question as the one text that a model reads, plain or through its chat template. */
#ifndef DROVER_CLIENT_TASKS_PROMPT_H
#define DROVER_CLIENT_TASKS_PROMPT_H

#include <drover/tokenizer.h>

#include "client/tasks/questions.h"

typedef struct {
    const task_spec *spec;
    drover_tokenizer *tokenizer;
    drover_chat_options chat; /* But for add_generation_prompt. */
    bool dropped_system;      /* Set once the template has refused a system turn, and done without it. */
} task_prompter;

/* Replaces the contents of `out`. `text` is the question's, or the choice that stands in its place. */
drover_status task_prompt(task_prompter *prompter, const task_question *question, const char *text,
                          buffer *out, drover_error *err);

/* What stands between the prompt and a choice. A chat template's header has done that already. */
const char *task_choice_delimiter(const task_spec *spec);

#endif
