/* `evaluation`. What its entries say in lm-evaluation-harness's keys is read by client/tasks. */
#ifndef DROVER_CLIENT_CONFIG_SECTIONS_EVALUATION_H
#define DROVER_CLIENT_CONFIG_SECTIONS_EVALUATION_H

#include "client/config/sections/dataset.h"
#include "client/config/sections/needs.h"

/* What the section sets for all its tasks, and an entry for its own. */
typedef struct {
    const char *where;
    config_models targets; /* Never empty. For "base" and a stage's name, see config_find_stage. */
    config_precisions precisions;
    uint32_t max_length;  /* 0: the model's positions. */
    uint32_t limit;       /* 0: none. */
    uint32_t shard_rows;  /* 0: by the kind of task. */
    uint32_t num_fewshot; /* Counts only if config_given, and is not inherited by an entry. */
    uint64_t fewshot_seed;
    bool apply_chat_template, fewshot_as_multiturn;
    const char *system_instruction;
} config_eval_settings;

/* An entry of `tasks`: one task, or a group or tag of many. */
typedef struct {
    config_eval_settings settings; /* With the section's filled in. */
    const struct config_node *task;
    config_strings include;
    const config_dataset *dataset, *fewshot_dataset; /* Or NULL. */
    const struct config_node *others;                /* A map of the harness's keys. */
} config_eval_task;
typedef CONFIG_LIST(config_eval_task) config_eval_tasks;

typedef struct {
    config_eval_settings settings;
    config_eval_tasks tasks;
    config_strings include_path;
    const char *rank_by;
    config_worker_labels labels;
} config_evaluation;

/* Whether a dataset_path names one of the readers of the `datasets` library, such as "json", and no data set.
 */
bool config_is_builder(const char *dataset_path, config_format *format);

#endif
