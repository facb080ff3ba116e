#include <drover/adapter.h>

#include <math.h>
#include <string.h>

#include "client/config/sections/dataset_rules.h"
#include "client/config/sections/mix.h"
#include "client/config/sections/section.h"
#include "common/log.h"

static const char *const TASK_NAMES[] = {"causal_lm", "mnli", "classify", "regress", "dpo", NULL};

const char *config_task_name(config_task task) {
    return TASK_NAMES[task];
}

/* clang-format off */
#define OWNER config_adapter
static const config_section adapter_section = SECTION(
    {FIELD(r, KEY_COUNT, "The rank."), .fallback = "8", RANGE(1, DROVER_ADAPTER_MAX_RANK), .elsewhere = "rank lora_r lora_rank"},
    {FIELD(lora_alpha, KEY_NUMBER, "The update is scaled by lora_alpha / r."), .fallback = "16", RANGE(0, MANY)},
    {FIELD(lora_dropout, KEY_NUMBER, "Dropout on the adapter's input."), .fallback = "0", RANGE(0, 1), .flags = KEY_BELOW_MAX},
    {FIELD(target_modules, KEY_MODULES, "A list of module names, one regex, or all-linear."), .elsewhere = "lora_target targets"},
    {FIELD(exclude_modules, KEY_MODULES, "Modules to leave out, in the same forms.")},
    {FIELD(rank_pattern, KEY_MAP, "Ranks for the modules that match each pattern."), OF(KEY_NUMBER, RANGE(1, DROVER_ADAPTER_MAX_RANK))},
    {FIELD(alpha_pattern, KEY_MAP, "Alphas for the modules that match each pattern."), OF(KEY_NUMBER, RANGE(0, MANY))},
    {FIELD(layers_to_transform, KEY_LIST, "The layers to adapt, from 0."), OF(KEY_COUNT, RANGE(0, 65535)), .flags = KEY_DISTINCT},
    {FIELD(layers_pattern, KEY_LIST, "The name of the model's list of layers."), OF(KEY_TEXT)},
    {FIELD(use_rslora, KEY_BOOL, "Scale by lora_alpha / sqrt(r)."), .fallback = "false"},
    {FIELD(init_lora_weights, KEY_WORD, "How A is drawn; true is Kaiming-uniform."), .fallback = "true", WORDS("true", "gaussian")},
    {FIELD(modules_to_save, KEY_LIST, "The token embeddings or lm_head, by name, to train whole."), OF(KEY_TEXT), .flags = KEY_DISTINCT},
    {FIELD(trainable_token_indices, KEY_NODE, "Tokens whose embeddings train: a list of ids, or a list for each of those modules.")},
    {FIELD(ensure_weight_tying, KEY_BOOL, "Keep a tied lm_head tied to the embeddings in modules_to_save."), .fallback = "false"},
    {.name = "peft_type", .type = KEY_WORD, .help = "Only LoRA.", WORDS("LORA"), .flags = KEY_NOT_STORED},
    {.name = "task_type", .type = KEY_WORD, .help = "The stage's task decides.", WORDS("CAUSAL_LM", "SEQ_CLS"), .flags = KEY_NOT_STORED},
    {.name = "bias", .type = KEY_WORD, .help = "Biases are never trained.", WORDS("none"), .flags = KEY_NOT_STORED});
#undef OWNER

#define OWNER config_training
static const config_section training_section = SECTION(
    {FIELD(learning_rate, KEY_NUMBER, "The peak learning rate."), .fallback = "2e-4", RANGE(0, 1e38), .elsewhere = "lr"},
    {FIELD(num_epochs, KEY_NUMBER, "Passes over the data; may be a fraction."), .fallback = "1", RANGE(1e-9, 1e6), .elsewhere = "num_train_epochs"},
    {FIELD(max_steps, KEY_COUNT, "Updates in all; replaces num_epochs."), RANGE(1, MANY), .elsewhere = "steps"},
    {FIELD(batch_size, KEY_COUNT, "Examples in an update."), .fallback = "8", RANGE(1, 65536),
     .elsewhere = "gradient_accumulation_steps global_batch_size"},
    {FIELD(micro_batch_size, KEY_COUNT, "Examples computed at once."), .fallback = "8", RANGE(1, 65536), .elsewhere = "per_device_train_batch_size"},
    {FIELD(max_length, KEY_COUNT, "The most tokens in an example."), .fallback = "256", RANGE(2, MAX_TOKENS),
     .elsewhere = "max_seq_length cutoff_len sequence_length"},
    {FIELD(lr_scheduler, KEY_WORD, "How the learning rate falls."), .fallback = "linear", WORDS("linear", "cosine", "constant")},
    {FIELD(warmup_ratio, KEY_NUMBER, "The share of updates that warm up."), .fallback = "0", RANGE(0, 1)},
    {FIELD(warmup_steps, KEY_COUNT, "Updates that warm up; below 1, a share."), .fallback = "0", RANGE(0, MANY), .fraction_key = "warmup_ratio"},
    {FIELD(weight_decay, KEY_NUMBER, "AdamW's weight decay."), .fallback = "0", RANGE(0, MANY)},
    {FIELD(max_grad_norm, KEY_NUMBER, "The norm that gradients are clipped to; 0 turns clipping off."), .fallback = "1", RANGE(0, 1e38)},
    {FIELD(beta, KEY_NUMBER, "task: dpo: the scale of the rewards; a higher one keeps the model nearer its reference. By default 0.1."), RANGE(1e-6, 1e6),
     .flags = KEY_NO_DEFAULT, .elsewhere = "pref_beta dpo_beta rl_beta"},
    {FIELD(shuffle, KEY_BOOL, "Take the rows in a new order each epoch."), .fallback = "true"},
    {FIELD(save_steps, KEY_COUNT, "Updates between checkpoints."), .fallback = "50", RANGE(1, MANY)},
    {FIELD(data_parallel, KEY_COUNT, "The most workers on one update."), .fallback = "1", RANGE(1, 1024)},
    {FIELD(eval_steps, KEY_COUNT, "Updates between evaluations; 0 evaluates only at the end."), .fallback = "0", RANGE(0, MANY)},
    {FIELD(early_stopping_patience, KEY_COUNT, "Evaluations without a gain before stopping; 0 never stops."), .fallback = "0", RANGE(0, MANY)},
    {FIELD(early_stopping_threshold, KEY_NUMBER, "The least fall in loss that counts as a gain."), .fallback = "0", RANGE(0, MANY)},
    {FIELD(keep_best, KEY_BOOL, "Keep the adapter with the lowest evaluation loss."), .fallback = "false", .elsewhere = "load_best_model_at_end"});
#undef OWNER

#define OWNER config_stage
const config_section config_stage_section = SECTION(
    {FIELD(name, KEY_NAME, "The stage's name, and that of its folder."), .flags = KEY_REQUIRED},
    {FIELD(task, KEY_WORD, "What is learnt: the next token, or by a head MNLI's labels, any labels or a score; or by dpo, which of two replies to prefer."), .fallback = "causal_lm", .words = TASK_NAMES},
    {FIELD(finetuning_type, KEY_WORD, "What trains: a LoRA adapter, or all of the model's own weights."), .fallback = "lora", WORDS("lora", "full")},
    {FIELD(frozen_layers, KEY_COUNT, "In a full stage: unless 0, the embeddings and this many of the lowest layers do not train."), .fallback = "0", RANGE(0, 65535)},
    {FIELD(add_tokens, KEY_LIST, "Tokens to add to the tokenizer, unless it has them. Their embeddings train."), OF(KEY_TEXT, .flags = KEY_NOT_EMPTY), .flags = KEY_DISTINCT},
    {FIELD(mode, KEY_WORD, "Stack a new adapter on the frozen earlier ones, or continue the last."), .fallback = "stack", WORDS("stack", "continue")},
    {FIELD(init_adapter, KEY_MODEL, "A PEFT folder or hub id whose weights and config the new adapter starts from.")},
    {RENAMED("template", template_text, KEY_TEXT, "A decoder's MNLI prompt, with {premise} and {hypothesis}."), .flags = KEY_NOT_EMPTY},
    {FIELD(dataset, KEY_SECTION, "The rows to train on."), .section = &config_training_dataset_section, .flags = KEY_OPTIONAL, .elsewhere = "data train_dataset"},
    {FIELD(eval_dataset, KEY_SECTION, "The rows to evaluate on, after this stage and every other."), .section = &config_eval_dataset_section, .flags = KEY_OPTIONAL},
    {FIELD(replay, KEY_NUMBER, "The share of the rows that comes from the earlier stages' training rows."), RANGE(0, 1), .flags = KEY_BELOW_MAX | KEY_NO_DEFAULT},
    {FIELD(sampling, KEY_SECTION, "Write replies to the dataset's prompts first, and train on those."), .section = &config_sampling_section, .flags = KEY_OPTIONAL},
    {FIELD(adapter_config, KEY_SECTION, "The new adapter, in PEFT's terms."), .section = &adapter_section, .elsewhere = "lora lora_config peft_config"},
    {FIELD(training, KEY_SECTION, "The optimiser and its schedule."), .section = &training_section},
    WORKER_LABELS_KEY);
#undef OWNER
/* clang-format on */

static drover_status finish_training(config_loader *l, config_stage *stage) {
    config_training *t = &stage->training;
    if (t->micro_batch_size > t->batch_size)
        t->micro_batch_size = t->batch_size;
    if (t->beta > 0 && stage->task != CONFIG_TASK_DPO)
        return REFUSE(l, &t->beta, "beta is for task: dpo");
    if (t->beta == 0 && stage->task == CONFIG_TASK_DPO)
        t->beta = 0.1;
    if (t->warmup_steps && t->warmup_ratio > 0)
        return REFUSE(l, &t->warmup_steps, "give warmup_steps or warmup_ratio, not both");
    const void *evaluates = t->eval_steps                ? (const void *)&t->eval_steps
                            : t->early_stopping_patience ? (const void *)&t->early_stopping_patience
                            : t->keep_best               ? (const void *)&t->keep_best
                                                         : NULL;
    if (evaluates && !stage->eval_dataset && !l->lenient)
        return REFUSE(l, evaluates,
                      "eval_steps, early stopping and keep_best need the stage to have an eval_dataset");
    if (evaluates && !t->eval_steps)
        t->eval_steps = 50; /* Not save_steps, which must not change a result. */
    return DROVER_OK;
}

/* An adapter_config is no error, so that a grid can compare the two types. */
static drover_status finish_full(config_loader *l, const config_stage *stage) {
    if (config_given(l->variant, &stage->adapter_config))
        log_warning("%s: adapter_config is not used, since finetuning_type is full",
                    stage->adapter_config.where);
    if (stage->mode == CONFIG_MODE_CONTINUE)
        return REFUSE(
            l, &stage->mode,
            "a stage with finetuning_type: full always goes on from the stage before it; remove mode");
    return DROVER_OK;
}

static drover_status finish_adapter(config_loader *l, config_stage *stage, const config_stage *before) {
    config_adapter *adapter = &stage->adapter_config;
    bool given = config_given(l->variant, adapter);
    for (size_t i = 0; i < adapter->rank_pattern.count; i++)
        if (adapter->rank_pattern.items[i].value != floor(adapter->rank_pattern.items[i].value))
            return REFUSE(l, &adapter->rank_pattern.items[i], "a rank must be a whole number");
    if (stage->frozen_layers)
        return REFUSE(
            l, &stage->frozen_layers,
            "frozen_layers is for finetuning_type: full; adapter_config.layers_to_transform chooses "
            "an adapter's layers");
    TRY(config_adapter_to_json(l, adapter));
    if (stage->mode != CONFIG_MODE_CONTINUE) {
        if (given && stage->init_adapter.name)
            log_warning("%s: adapter_config is not used, since init_adapter brings its own", adapter->where);
        return DROVER_OK;
    }
    if (!before)
        return REFUSE(l, &stage->mode,
                      "the first stage has no adapter to continue; to start from one, use init_adapter");
    if (before->finetuning_type == CONFIG_FINETUNING_FULL)
        return REFUSE(l, &stage->mode,
                      "the stage '%s' tunes the whole model, so it leaves no adapter to continue",
                      before->name);
    if (stage->init_adapter.name)
        return REFUSE(l, &stage->init_adapter,
                      "a stage that continues the last adapter cannot have an init_adapter");
    const config_stage *origin = before;
    while (origin->mode == CONFIG_MODE_CONTINUE)
        origin--;
    if (given && (origin->init_adapter.name || strcmp(adapter->json, before->adapter_config.json) != 0))
        return REFUSE(l, adapter,
                      "this stage continues the adapter of '%s', so it cannot have another "
                      "adapter_config; remove it, or use mode: stack",
                      origin->name);
    *adapter = before->adapter_config;
    return DROVER_OK;
}

drover_status config_finish_stage(config_loader *l, size_t index) {
    config_stage *stage = &l->variant->stages.items[index];
    TRY(config_need_base_model(l, stage, "a stage"));
    if (strcmp(stage->name, "base") == 0)
        return REFUSE(l, &stage->name,
                      "a stage cannot be called 'base', which is the model without adapters");
    int first = config_find_stage(l->variant, stage->name);
    if (first != (int)index)
        return REFUSE(l, &stage->name, "the stage at %s is also called '%s'",
                      l->variant->stages.items[first].where, stage->name);
    if (!stage->dataset && !l->lenient)
        return error_input(l->err, "%s: the stage '%s' needs the key 'dataset'", stage->where, stage->name);
    if (stage->template_text && stage->task != CONFIG_TASK_MNLI)
        return REFUSE(l, &stage->template_text, "template is for task: mnli; here, use the dataset's %s",
                      stage->task == CONFIG_TASK_DPO         ? "prompt, chosen and rejected"
                      : stage->task == CONFIG_TASK_CAUSAL_LM ? "prompt and completion"
                                                             : "text and text_pair");
    if (stage->sampling)
        TRY(config_finish_sampling(l, index));
    TRY(config_finish_task_dataset(l, stage->dataset, stage->sampling ? CONFIG_TASK_CAUSAL_LM : stage->task));
    TRY(config_finish_stage_rows(l, index));
    TRY(config_finish_task_dataset(l, stage->eval_dataset, stage->task));
    if (stage->task == CONFIG_TASK_CLASSIFY && stage->dataset && stage->eval_dataset &&
        !stage->eval_dataset->label_names.count)
        ((config_dataset *)stage->eval_dataset)->label_names = stage->dataset->label_names;
    TRY(finish_training(l, stage));
    if (stage->finetuning_type == CONFIG_FINETUNING_FULL)
        return finish_full(l, stage);
    return finish_adapter(l, stage, index ? stage - 1 : NULL);
}
