/* `precision_sweep`. */
#ifndef DROVER_CLIENT_CONFIG_SECTIONS_SWEEP_H
#define DROVER_CLIENT_CONFIG_SECTIONS_SWEEP_H

#include "client/config/sections/command.h"
#include "client/config/sections/dataset.h"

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
    config_worker_labels labels;
    uint32_t absent_timeout_s; /* 0: wait. */
    config_quality quality;
    double layer_tolerance;        /* The relative error at which a layer is reported. */
    const config_dataset *dataset; /* Or NULL. */
    config_seq2seq seq2seq;
    config_resnet18 resnet18;
    const config_command *command; /* Not NULL exactly when `workloads` holds it. */
} config_sweep;

/* The word for a workload in a config. */
const char *config_workload_name(config_workload workload);

#endif
