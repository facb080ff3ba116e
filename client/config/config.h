/* A YAML config as checked C structs, with defaults filled in and paths resolved.
 *
 * A config_set owns all its variants and everything that they point to; nothing in them changes after
 * config_load. Loading reads no model or data and does not ask whether they exist. Local paths are absolute.
 * A string that is absent is NULL. Each struct opens with `where`, its place ("run.yaml:12"), for errors
 * that are found later; config_where gives the place of a single value. docs/config.md describes each key.
 */
#ifndef DROVER_CLIENT_CONFIG_CONFIG_H
#define DROVER_CLIENT_CONFIG_CONFIG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <drover/context.h>
#include <drover/error.h>

#define CONFIG_LIST(type)                                                                                    \
    struct {                                                                                                 \
        type *items;                                                                                         \
        size_t count;                                                                                        \
    }

typedef CONFIG_LIST(const char *) config_strings;
typedef CONFIG_LIST(uint32_t) config_counts;
typedef CONFIG_LIST(drover_precision) config_precisions;
typedef CONFIG_LIST(drover_backend) config_backends;

/* A model or an adapter. */
typedef struct {
    const char *name;   /* As written, for people. NULL if the key is absent. */
    const char *source; /* The absolute path if `name` is a folder; otherwise `name`, a hub id. */
} config_model;
typedef CONFIG_LIST(config_model) config_models;

/* ---- Data ---- */

typedef enum {
    CONFIG_FORMAT_AUTO,
    CONFIG_FORMAT_JSONL,
    CONFIG_FORMAT_JSON,
    CONFIG_FORMAT_CSV,
    CONFIG_FORMAT_TSV,
    CONFIG_FORMAT_PARQUET,
    CONFIG_FORMAT_TEXT,
} config_format;

typedef enum { CONFIG_QUOTES_AUTO, CONFIG_QUOTES_CSV, CONFIG_QUOTES_LITERAL } config_quotes;

/* client/examples/examples.h applies all of this but the last group. */
typedef struct {
    const char *where;
    const char *path; /* A file or hf://datasets/... */
    config_format format;
    const char *encoding, *delimiter;
    config_quotes quotes;
    config_strings columns; /* Names for the columns of a table that has no header. */
    uint32_t offset, limit; /* Taken after sorting. A limit of 0 is none. */
    const char *sort_by;    /* COLUMN, length(COLUMN) or lines(COLUMN). */
    bool descending;

    const char *prompt, *completion, *text, *system; /* Templates with {column} fields. */
    const char *messages;                            /* The column that holds a chat. */
    bool chat;
    const char *stop_token;                /* Follows a completion in place of the tokenizer's eos_token. */
    const char *chat_template, *chat_date; /* The experiment's: a file of Jinja, and YYYY-MM-DD. */

    const char *premise, *hypothesis, *label; /* MNLI's columns, where they have unusual names. */
    config_strings label_names;               /* What the labels 0, 1 and 2 mean in this file. */

    /* On an eval_dataset only. */
    bool exact_match;           /* Implied by answer_pattern. */
    const char *answer_pattern; /* A regex: its first group, or else all of it, is the answer. */
    uint32_t max_new_tokens;
    uint32_t samples; /* Replies to show before and after each stage. */
} config_dataset;

/* ---- Stages ---- */

typedef enum { CONFIG_TASK_CAUSAL_LM, CONFIG_TASK_MNLI } config_task;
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
    const char *json; /* All of the above as the text of PEFT's adapter_config.json, in a canonical form. */
} config_adapter;

typedef struct {
    const char *where;
    double learning_rate;
    uint32_t num_epochs;
    uint32_t max_steps; /* If not 0, it replaces num_epochs. */
    uint32_t batch_size;
    uint32_t micro_batch_size; /* Never above batch_size. */
    uint32_t max_length;
    config_scheduler lr_scheduler;
    double warmup_ratio;   /* Of all steps, rounded up. */
    uint32_t warmup_steps; /* If not 0, warmup_ratio is 0. */
    double weight_decay, max_grad_norm;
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
    config_mode mode; /* Never `continue` on the first stage. */
    config_model init_adapter;
    const char *template_text;          /* `template`: a decoder's MNLI prompt; NULL for the harness's. */
    const config_dataset *dataset;      /* NULL only under config_options.lenient. */
    const config_dataset *eval_dataset; /* Or NULL. */
    config_adapter adapter_config;      /* Under `continue`, the earlier stage's. Unused with init_adapter. */
    config_training training;
} config_stage;
typedef CONFIG_LIST(config_stage) config_stages;

/* ---- Validation ---- */

typedef enum { CONFIG_SCORING_AUTO, CONFIG_SCORING_HEAD, CONFIG_SCORING_PROMPT } config_scoring;

typedef struct {
    const char *name;
    config_dataset dataset; /* Its limit is already the lower of its own and the validation's. */
} config_split;
typedef CONFIG_LIST(config_split) config_splits;

typedef struct {
    const char *where;
    config_splits splits;
    config_models targets; /* Never empty. For "base" and a stage's name, see config_find_stage. */
    config_scoring scoring;
    config_precisions precisions;
    uint32_t max_length, limit, shard_rows;
    const char *template_text;  /* `template`; NULL if absent. */
    config_strings label_order; /* Empty, or the three labels in lower case, in the order of a head's rows. */
} config_validation;

/* ---- Sweeps ---- */

typedef enum {
    CONFIG_WORKLOAD_GENERATE,
    CONFIG_WORKLOAD_LORA_STEP,
    CONFIG_WORKLOAD_CLASSIFY,
    CONFIG_WORKLOAD_PERPLEXITY,
    CONFIG_WORKLOAD_SEQ2SEQ,
    CONFIG_WORKLOAD_RESNET18,
    CONFIG_WORKLOAD_COMMAND,
} config_workload;
typedef CONFIG_LIST(config_workload) config_workloads;

typedef enum {
    CONFIG_PLACEMENT_ANY,
    CONFIG_PLACEMENT_EACH_CPU_MODEL,
    CONFIG_PLACEMENT_EVERY_WORKER,
} config_placement;

typedef enum { CONFIG_RESNET_TRAIN, CONFIG_RESNET_INFER } config_resnet_mode;

/* What a setting must keep, against fp32, to be recommended. */
typedef struct {
    const char *where;
    double max_kl, min_top1_agreement;
    double max_perplexity_increase; /* A share: 0.01 is 1%. */
    double max_loss_drift;          /* A share, likewise. */
} config_quality;

typedef struct {
    const char *where;
    uint32_t num_layers, hidden_size, max_len;
    double dropout, init_scale;
    const char *source, *target, *source_vocab, *target_vocab; /* All four or none. */
    const char *test_source, *test_target;                     /* Both or neither, and only with those. */
} config_seq2seq;

typedef struct {
    const char *where;
    config_resnet_mode mode;
    uint32_t image_size;
    const char *images, *labels;           /* Both or neither. */
    const char *test_images, *test_labels; /* Likewise, and only with those. */
} config_resnet18;

/* A value as it was written, and as JSON: "128" and 128, "a b" and "a b" in quotes. */
typedef struct {
    const char *text, *json;
} config_value;
typedef CONFIG_LIST(config_value) config_values;

typedef struct {
    const char *name;
    config_values values; /* Never empty. */
} config_parameter;
typedef CONFIG_LIST(config_parameter) config_parameters;

typedef struct {
    const char *where;
    config_strings argv;
    config_parameters parameters;
    config_strings files; /* No two have the same last part, which is the name in the job's folder. */
    bool exclusive;
    uint32_t timeout_s;
} config_command;

typedef struct {
    const char *where;
    config_workloads workloads;
    config_precisions precisions;
    config_models models; /* Empty only if no workload needs one. */
    config_backends backends;
    config_counts threads; /* Empty: all of the worker's. */
    config_counts batch_size, sequence_length;
    uint32_t new_tokens, repeats;
    uint32_t warmup;      /* Untimed rounds before the timed ones. */
    uint32_t train_steps; /* Updates in one repeat of a training workload. */
    uint32_t log_steps;   /* Updates in one logged window. */
    uint32_t max_tokens;  /* Tokens that `perplexity` reads from its dataset; 0: all. */
    config_placement placement;
    config_quality quality;
    double layer_tolerance;        /* The relative error at which a layer is reported. */
    const config_dataset *dataset; /* Or NULL. */
    config_seq2seq seq2seq;
    config_resnet18 resnet18;
    const config_command *command; /* Not NULL exactly when `workloads` holds it. */
} config_sweep;

/* ---- The whole ---- */

typedef struct {
    const char *where;
    const char *name;
    config_model base_model;
    const char *output_dir; /* As written, so relative to the current folder. The same in every variant. */
    uint64_t seed;
    drover_precision precision;
    drover_backend backend;
    const char *chat_template, *chat_date; /* Copied to each dataset. */
} config_experiment;

typedef struct {
    const char *key; /* "progressive_stages.0.adapter_config.r" */
    config_value value;
} config_grid_value;
typedef CONFIG_LIST(config_grid_value) config_grid_values;

typedef struct config_places config_places;

/* One variant. */
typedef struct {
    const char *where;
    config_experiment experiment;
    const config_sweep *sweep; /* Or NULL. */
    config_stages stages;
    const config_validation *validation; /* Or NULL. */

    const char *variant;     /* Distinct and safe as a folder's name, as "r-4_seed-1"; NULL without a grid. */
    config_grid_values grid; /* This variant's values. */
    const char *dir;         /* The config file's folder, absolute. */
    const char *resolved_yaml; /* This variant alone, with every default: a config that gives the same run. */
    const config_places *places;
} config;

typedef struct {
    const config *variants;
    size_t count;              /* 1 without a grid. */
    const char *resolved_yaml; /* For the top of output_dir: all variants, by way of their `grid`. */
    struct config_memory *memory;
} config_set;

/* NULL stands for {0}. The preset applies first, then each --set in order, then the grid. */
typedef struct {
    const char *preset;
    const char *const *sets; /* "key.path=value" */
    size_t set_count;
    bool lenient; /* Stages need no dataset: enough for `adapter inspect`. */
} config_options;

/* On failure `*out` is {0}, and the error names the file, the line and the cause. */
drover_status config_load(const char *path, const config_options *options, config_set *out,
                          drover_error *err);
/* The same for text that stands in for the contents of `path`. */
drover_status config_parse(const char *path, const char *text, size_t length, const config_options *options,
                           config_set *out, drover_error *err);
void config_free(config_set *set);

/* The place of a value, given the address of its field or list item within `variant`: "run.yaml:12", or
 * "--set KEY". A default has the place of the section around it. Never NULL. */
const char *config_where(const config *variant, const void *field);
/* Whether the value at `field` was written, rather than left to its default. */
bool config_given(const config *variant, const void *field);

/* The index of the stage called `name`, or -1. No stage is called "base". */
int config_find_stage(const config *variant, const char *name);
/* The word for a workload in a config. */
const char *config_workload_name(config_workload workload);

#endif
