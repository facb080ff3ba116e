/* An item of `progressive_stages`. */
#ifndef DROVER_CLIENT_CONFIG_SECTIONS_STAGE_H
#define DROVER_CLIENT_CONFIG_SECTIONS_STAGE_H

#include "client/config/node.h"
#include "client/config/sections/dataset.h"
#include "client/config/sections/needs.h"
#include "client/config/sections/practice.h"

typedef enum {
    CONFIG_TASK_CAUSAL_LM,
    CONFIG_TASK_MNLI,
    CONFIG_TASK_CLASSIFY,
    CONFIG_TASK_REGRESS,
    CONFIG_TASK_DPO
} config_task;
typedef enum { CONFIG_FINETUNING_LORA, CONFIG_FINETUNING_FULL } config_finetuning;
typedef enum { CONFIG_MODE_STACK, CONFIG_MODE_CONTINUE } config_mode;
typedef enum { CONFIG_SCHEDULER_LINEAR, CONFIG_SCHEDULER_COSINE, CONFIG_SCHEDULER_CONSTANT } config_scheduler;
typedef enum { CONFIG_INIT_KAIMING, CONFIG_INIT_GAUSSIAN } config_lora_init;

/* As in PEFT, a list holds names or their last parts; a lone string is a regex or "all-linear". */
typedef struct {
    config_strings names;
    const char *pattern;
} config_modules;

typedef struct {
    const char *pattern;
    double value;
} config_pattern;
typedef CONFIG_LIST(config_pattern) config_patterns;

typedef struct {
    const char *where;
    uint32_t r;
    double lora_alpha, lora_dropout;
    config_modules target_modules; /* Empty: PEFT's default for the model. */
    config_modules exclude_modules;
    config_patterns rank_pattern, alpha_pattern;
    config_counts layers_to_transform;
    config_strings layers_pattern;
    bool use_rslora;
    config_lora_init init_lora_weights;
    config_strings modules_to_save;
    const config_node *trainable_token_indices; /* A list, or a map of them; or NULL. */
    bool ensure_weight_tying;
    const char *json; /* All of the above as the text of PEFT's adapter_config.json, in a canonical form. */
} config_adapter;

typedef struct {
    const char *where;
    double learning_rate;
    double num_epochs;
    uint32_t max_steps; /* If not 0, it replaces num_epochs. */
    uint32_t batch_size;
    uint32_t micro_batch_size; /* Never above batch_size. */
    uint32_t max_length;
    config_scheduler lr_scheduler;
    double warmup_ratio;   /* Of all steps, rounded up. */
    uint32_t warmup_steps; /* If not 0, warmup_ratio is 0. */
    double weight_decay, max_grad_norm;
    double beta; /* 0 but for task: dpo. */
    bool shuffle;
    uint32_t save_steps, data_parallel;
    /* The rest need an eval_dataset. */
    uint32_t eval_steps;              /* 0: only at the end. Not 0 with early stopping or keep_best. */
    uint32_t early_stopping_patience; /* Evaluations without a gain before stopping; 0: never stop. */
    double early_stopping_threshold;  /* The least fall in loss that counts as a gain. */
    bool keep_best;
} config_training;

typedef struct {
    const char *where;
    const char *name;
    config_task task;
    config_finetuning finetuning_type;
    uint32_t frozen_layers;
    config_strings add_tokens;
    config_mode mode; /* Never `continue` on the first stage, on a full one or just after one. */
    config_model init_adapter;
    const char *template_text;          /* `template`: a decoder's MNLI prompt; NULL for the harness's. */
    const config_dataset *dataset;      /* NULL only under config_options.lenient. */
    const config_dataset *eval_dataset; /* Or NULL. */
    double replay;                      /* The share of its rows that earlier stages give. */
    const config_sampling *sampling;    /* Or NULL. Its dataset then holds prompts, whatever the task. */
    config_adapter adapter_config;      /* Under `continue`, the earlier stage's. Unused with init_adapter. */
    config_training training;
    config_worker_labels labels;
} config_stage;
typedef CONFIG_LIST(config_stage) config_stages;

/* As the key `task` has it. */
const char *config_task_name(config_task task);

static inline bool config_task_has_head(config_task task) {
    return task != CONFIG_TASK_CAUSAL_LM && task != CONFIG_TASK_DPO;
}

#endif
