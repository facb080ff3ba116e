#include "client/config/foreign.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "client/config/loader.h"
#include "common/text.h"

/* clang-format off */
const config_foreign_key config_foreign_keys[] = {
    /* The model */
    {"model_name_or_path model_name base_model_name_or_path base_model_config", "use `experiment.base_model`", NULL},
    {"model_revision revision", "put `@REVISION` after the hub id", "main"},
    {"adapter_name_or_path adapter_folder lora_model_dir", "use a stage's `init_adapter`", NULL},
    {"create_new_adapter", "use a stage's `mode`: `stack` makes a new adapter, and `continue` trains the last", NULL},
    {"run_name", "use `experiment.name`", NULL},
    {"data_seed", "`experiment.seed` also orders the rows; `dataset.seed` draws those of `holdout` and `sample`", NULL},
    {"dtype torch_dtype compute_dtype infer_dtype bf16 fp16 bfloat16 float16 float32 tf32 pure_bf16 *_full_eval *fp32_* *_upcast *_autocast_* nvfp4_*",
     "use `experiment.precision`; adapters and the optimiser are always fp32", "false"},
    {"load_in_?bit quantization* quantize_* double_quantization bnb_* use_bnb_* nf4_* gptq qat fp8* qlora_* model_quantization_*",
     "`experiment.precision` may be `int8` or `int4`; there is no 4-bit or 8-bit floating format", "false"},
    {"trust_remote_code", "no code from a model's folder is ever run", "false"},
    {"model_type tokenizer_* use_fast_tokenizer is_*_derived_model cls_model_config model_init_kwargs rope_scaling pad_token bos_token unk_token",
     "the model's own files decide", NULL},
    {"special_tokens tokens add_tokens add*_special_tokens added_tokens_overrides resize_* *_embeddings *_special_tokens* fix_untrained_tokens",
     "list tokens in a stage's `add_tokens`, and their embeddings train", "false"},
    {"image_* video_* audio_* use_audio_* media_dir crop_to_patches processor_*", "models and rows are text only", "false"},
    {"*experts* mixture_of_depths diffusion_lm scaling_softmax* use_pose pose_* use_onebitllms", "a model runs as its own config has it; see the table of models", "false"},
    {"disable_dropout", "the base always runs without dropout", "true"},
    {"num_labels", "the labels of the data decide; `dataset.label_names` orders them", NULL},
    {"cache_dir hf_hub_token hub_token hf_use_auth_token ??_hub_token", "set `HF_HOME` and `HF_TOKEN`, as for huggingface_hub", NULL},

    /* The adapter */
    {"lora lora_config peft peft_config", "use a stage's `adapter_config`", NULL},
    {"lora_r lora_rank", "use `adapter_config.r`", NULL},
    {"lora_target lora_target_modules", "use `adapter_config.target_modules`; `all` is `all-linear`", NULL},
    {"lora_target_linear", "set `adapter_config.target_modules` to `all-linear`", "false"},
    {"lora_rank_pattern lora_alpha_pattern lora_task_type peft_layers_to_transform peft_layers_pattern peft_use_rslora peft_init_lora_weights",
     "`adapter_config` takes it without the prefix", NULL},
    {"finetuning_type adapter use_peft", "a stage's `finetuning_type` is `lora` or `full`", "lora true"},
    {"*modules_to_save *ensure_weight_tying *trainable_token_indices additional_target",
     "`adapter_config` takes `modules_to_save`, `ensure_weight_tying` and `trainable_token_indices`; a classifier's head trains without being named", "false"},
    {"unfrozen_parameters freeze_* lisa_*", "a stage with `finetuning_type: full` takes `frozen_layers`", "false"},
    {"train_from_scratch reinit_weights use_llama_pro", "a stage starts from the base's weights and layers", "false"},
    {"*fan_in_fan_out inference_mode peft_version auto_mapping megatron_core qalora_group_size",
     "Drover sets it in the adapter that it saves", "*"},
    {"*use_dora lora_bias use_qalora use_bdlora pissa_* loftq_* loraplus_* relora* mixlora_* oft_* alora_* *layer_replication *target_parameters "
     "megatron_config runtime_config eva_config corda_config astra_config lora_ga_config velora_config monteclora_config arrow_config kasa_config module_dropout",
     "the adapters are plain LoRA and rsLoRA", "false"},

    /* The data */
    {"datasets train_dataset train_file pretraining_dataset dataset_name dataset_dir data_files", "use a stage's `dataset`, and its `dataset.path`", NULL},
    {"test_datasets validation_file eval_on_each_dataset", "use a stage's `eval_dataset`", NULL},
    {"val_size val_set_size", "use `dataset.holdout`", "0"},
    {"mix_strategy interleave_probs", "use `dataset.mix`, and give its parts a `weight`", "concat"},
    {"max_samples", "use `dataset.limit`", NULL},
    {"ds_type", "use `dataset.format`", NULL},
    {"type", "the rows' shape is recognised; or give `dataset.prompt` and `dataset.completion`", NULL},
    {"dataset_text_field text_column field", "use `dataset.text`, as in `\"{text}\"`", NULL},
    {"field_messages", "use `dataset.messages`", NULL},
    {"field_* *_format message_field_* message_property_mappings roles", "the usual names are recognised; or give `dataset.prompt` and `dataset.completion`", NULL},
    {"default_system default_system_message system_prompt", "use `dataset.system`", NULL},
    {"eos_token eot_tokens", "use `dataset.stop_token`", NULL},
    {"template chat_template_path chat_template_jinja", "the model's own chat template is used; `experiment.chat_template` names a file to replace it", NULL},
    {"*_thinking template_thinking_key", "a template's variables go in `dataset.chat_template_kwargs`", NULL},
    {"conversation drop_system_message input_transform logprobs_field min_sample_len shards*", "rows are taken as they are, chosen by `dataset.sample`, `dataset.offset` and `dataset.limit`", "false"},
    {"train_on_inputs train_on_prompt", "prompts are not graded; `dataset.text` grades a whole text", "false"},
    {"completion_only_loss assistant_only_loss ignore_pad_token_for_loss", "only completions and the assistant's turns are graded; `dataset.text` grades a whole text", "true"},
    {"mask_history roles_to_train train_on_eo?", "every turn of the assistant is graded, with its end token, unless the turn has `weight: 0`", "false"},
    {"max_seq_length cutoff_len sequence_len sequence_length eval_sequence_len model_max_length max_prompt_len*", "use `training.max_length`", NULL},
    {"truncation_mode excess_length_strategy", "a row that is too long keeps its start", "keep_start truncate"},
    {"*packing* *multipack* pad_to_* padding_free batch_flattening group_by_length length_column_name train_sampling_strategy *balance_* pretraining_sample_*",
     "rows are never padded, so there is nothing to pack or group", "false"},
    {"shuffle_* disable_shuffling curriculum_sampling", "use `training.shuffle`, and `dataset.sort_by`", NULL},
    {"dataloader_drop_last", "the last, smaller batch is trained on", "false"},
    {"dataloader_* dataset_* preprocess* streaming* buffer_size overwrite_cache tokenized_path remove_unused_columns skip_prepare_dataset *_dataset_shards_* *is_preprocess total_*_tokens data_shared_*",
     "the data is tokenised once, before the run", "false"},

    /* Training */
    {"num_train_epochs epochs", "use `training.num_epochs`", NULL},
    {"per_device_train_batch_size", "use `training.micro_batch_size`; `training.batch_size` counts the rows of a whole update", NULL},
    {"gradient_accumulation_steps global_batch_size", "set `training.batch_size` to `training.micro_batch_size` times these steps and the devices", NULL},
    {"per_device_eval_batch_size eval_batch_size eval_accumulation_steps auto_find_batch_size", "evaluation chooses its batches, which change no result", "false"},
    {"lr_scheduler_type", "use `training.lr_scheduler`; our `constant` warms up, as `constant_with_warmup` does", NULL},
    {"lr_scheduler_kwargs lr_* cosine_* jagged_* embedding_lr*", "the schedules have no options but the warm-up, and fall to 0", "false"},
    {"optim optimizer", "the optimiser is always AdamW", "adamw adamw_torch adamw_torch_fused"},
    {"adam_beta1", "AdamW's beta1 is always 0.9", "0.9"},
    {"adam_beta2", "AdamW's beta2 is always 0.999", "0.999"},
    {"adam_epsilon", "AdamW's epsilon is always 1e-8", "1e-08"},
    {"optim_* adam_* *galore* *apollo* *badam* dion_* use_adam_mini use_muon", "the optimiser is always plain AdamW", "false"},
    {"loss_type label_smoothing_factor neftune_noise_alpha *aux_loss_coef use_dft* *eaft* *asft*", "the loss is the task's own, without noise or smoothing", "nll sigmoid false"},
    {"average_tokens_across_devices", "the loss is always the mean over a whole update's graded tokens", "true"},
    {"stage", "use a stage's `task`; `sft` and `pt` are `causal_lm`", "sft"},
    {"rl", "`task: dpo` is the only kind of preference training; for practice on right answers, see a stage's `sampling`", "false"},
    {"beta pref_beta dpo_beta rl_beta", "use `training.beta`, with `task: dpo`", NULL},
    {"precompute_ref_*", "the reference's scores are always computed once, before training", "*"},
    {"*ref_model*", "the reference is the model as the stage finds it, with its `init_adapter`", "false"},
    {"rl_* trl pref_* dpo_* kto_* ppo_* orpo_* simpo_* cpo_* *reward_model* ld_alpha "
     "label_smoothing loss_weights use_weighting f_*divergence_* discopop_tau center_rewards_* ebft", "the only preference loss is the plain one of `task: dpo`", "sigmoid false"},
    {"eval_strategy evaluation_strategy evals_per_epoch eval_delay eval_on_start do_eval", "a stage with an `eval_dataset` is scored before and after; `training.eval_steps` adds more", NULL},
    {"load_best_model_at_end", "use `training.keep_best`", "false"},
    {"early_stopping_steps", "use `training.early_stopping_patience`", NULL},
    {"metric_for_best_model greater_is_better", "the best is the lowest evaluation loss", "loss eval_loss false"},
    {"compute_accuracy predict_with_generate do_predict do_*_eval bench_* generat* num_generation_* temperature *_metrics prediction_loss_only eval_*",
     "use `eval_dataset.exact_match`, the `evaluation` section or `drover predict`", "false"},
    {"do_train", "a stage always trains", "true"},

    /* Running */
    {"save_* saves_per_epoch *_checkpoint *resume_from_checkpoints ignore_data_skip",
     "a checkpoint is kept every `training.save_steps`, and the same command resumes from it", NULL},
    {"overwrite_output_dir", "a run replaces only the files that an earlier run wrote", "true"},
    {"logging_* log_* disable_tqdm plot_loss include_* debug print_param_status *profile* *otel_* gradio_* loss_watchdog_*",
     "every update is in `metrics.jsonl`, the report and TensorBoard", NULL},
    {"report_to use_tensorboard project *wandb* *mlflow* *comet* *swanlab* *trackio*",
     "every run writes TensorBoard's files, and `send_to_wandb.py` uploads one", "none tensorboard false"},
    {"push_* hub_*", "nothing is uploaded; the adapter's folder is ready for `hf upload`", "false"},
    {"merge_lora merge_method export export_*", "use `drover adapter merge` and `drover export`", "false"},
    {"ddp* fsdp* deepspeed world_size local_rank accelerator_config parallelism_config dp_* *_parallel_* use_ray ray_* master_* resources_per_worker use_mca *hyper_parallel* heads_k_stride",
     "`training.data_parallel` shares a stage between workers, and `experiment.tensor_parallel` a model", "false"},
    {"use_cpu no_cuda full_determinism", "Drover always runs on CPUs, and always gives the same bytes", "true"},
    {"*_checkpointing* *offload* *max_memory gpu_* low_cpu_mem_usage gc_* use_reentrant_gc lora_on_cpu torch_empty_cache_steps",
     "`training.micro_batch_size` and `experiment.precision` set the memory, which the dry run gives", "false"},
    {"device* *_attention *attn* torch_compile* *liger* *_kernel *_kernels* use_unsloth* use_cache use_kv_cache upcast_* tiled_mlp* chunked_* "
     "infer_backend vllm* sglang_* use_kt kt_* flash_* *varlen* deepcompile plugins trainer_cls", "Drover runs its own kernels on the CPU", "false"},
    {"strict", "an unknown key is always an error", "*"},
    {0}};
/* clang-format on */

bool config_words_match(const char *words, const char *word) {
    for (const char *at = words; at && *(at += strspn(at, " ")); at += strcspn(at, " ")) {
        char pattern[64];
        snprintf(pattern, sizeof pattern, "%.*s", (int)strcspn(at, " "), at);
        if (fnmatch(pattern, word, FNM_CASEFOLD) == 0)
            return true;
    }
    return false;
}

const config_foreign_key *config_foreign_find(const char *name) {
    const config_foreign_key *key = config_foreign_keys;
    while (key->names && !config_words_match(key->names, name))
        key++;
    return key->names ? key : NULL;
}

bool config_foreign_is_harmless(const config_foreign_key *key, const config_node *value) {
    if (value->kind == NODE_NULL)
        return true;
    if (value->kind != NODE_SCALAR)
        return value->count == 0 ? config_words_match(key->harmless, "false")
                                 : value->count == 1 && value->kind == NODE_LIST &&
                                       config_foreign_is_harmless(key, value->entries[0].value);
    char digits[TEXT_NUMBER_BYTES];
    double number;
    int truth = config_parse_bool(value->text);
    if (config_parse_number(value->text, &number))
        return config_words_match(key->harmless, text_from_double(number, digits)) ||
               (number == 0 && config_words_match(key->harmless, "false"));
    return config_words_match(key->harmless, truth < 0 ? value->text : truth ? "true" : "false");
}
