/* One task's keys, checked and compiled. Reading them opens no data and no model.
 *
 * Every key either has the effect that it has in lm-evaluation-harness 0.4.13, has none on a score there, or
 * is refused by name. Texts and messages are in the caller's arena; task_spec_close frees the rest.
 */
#ifndef DROVER_CLIENT_TASKS_SPEC_H
#define DROVER_CLIENT_TASKS_SPEC_H

#include "client/tasks/field.h"
#include "client/tasks/selection.h"
#include "client/tasks/source.h"
#include "proto/schemas/evaluation.pb-c.h"

/* How a row is written, which may differ between a solved row and the one that is asked. */
typedef struct {
    task_field doc_to_text, doc_to_target, doc_to_choice, gen_prefix;
    const char *target_delimiter, *fewshot_delimiter;
} task_format;

typedef struct {
    const char *where;
    const config_eval_settings *settings;
    Drover__Task *message; /* With its name, output, metrics and filters. */
    task_sources sources;

    task_format asked, solved;
    task_field description;
    task_field doc_to_count; /* The text whose words and bytes a perplexity is taken over. */
    uint32_t num_fewshot;
    bool first_n;

    Drover__Requests requests; /* For generate_until, with its limit, stop strings and sampling. */
    uint32_t repeats;

    const config_dataset *labelled; /* The same rows as a classifier reads them, or NULL. */
} task_spec;

/* `variant` holds the task's entry. It is NULL where a task is only checked. Close `spec` after a failure
 * too. */
drover_status task_spec_read(arena *memory, const config *variant, const selected_task *task, task_spec *spec,
                             drover_error *err);
void task_spec_close(task_spec *spec);

/* Whether a classifier answers it, and not a language model. */
bool task_is_for_classifiers(const task_spec *spec);

#endif
