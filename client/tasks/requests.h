/* A task's questions as one tokenizer's requests, token for token those of lm-evaluation-harness's `hf`
 * model.
 */
#ifndef DROVER_CLIENT_TASKS_REQUESTS_H
#define DROVER_CLIENT_TASKS_REQUESTS_H

#include "client/examples/examples.h"
#include "client/tasks/prompt.h"

#define TASK_MAX_TOKENS ((size_t)256 << 20) /* In all of a task's requests. */

/* Start from {0}. */
typedef struct {
    buffer tokens, flags, lengths; /* int32_t and a byte a token; uint32_t a request. */
    buffer counts;                 /* uint32_t: the requests of each row. */
    size_t truncated;              /* Rows whose prompts lost their start. */
} task_requests;

/* A model reads at most `max_length` tokens at once. Free `out` after a failure too. */
drover_status task_requests_make(task_prompter *prompter, const task_questions *questions,
                                 uint32_t max_length, task_requests *out, drover_error *err);
void task_requests_free(task_requests *requests);

/* A view of the requests, which owns nothing. */
examples task_requests_view(const task_requests *requests);

#endif
