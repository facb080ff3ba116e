#include "client/config/keys.h"

#include <drover/adapter.h>

/* clang-format off */
#define FIELD(field, kind, text) .name = #field, .offset = offsetof(OWNER, field), .type = (kind), .help = (text)
#define RENAMED(key, field, kind, text) .name = (key), .offset = offsetof(OWNER, field), .type = (kind), .help = (text)
#define RANGE(low, high) .min = (low), .max = (high)
#define WORDS(...) .words = (const char *const[]){__VA_ARGS__, NULL}
#define OF(...) .item = &(const config_key){.type = __VA_ARGS__}
#define SECTION(...) {.size = sizeof(OWNER), .keys = (const config_key[]){__VA_ARGS__, {0}}}

#define MANY 1e9
#define MAX_TOKENS 1048576
#define SET (KEY_DISTINCT | KEY_NOT_EMPTY)
#define FROZEN_PRECISIONS "fp32", "bf16", "fp16", "int8"
#define BACKENDS "native", "blas"

static const char *const workloads[] = {
    "generate", "lora_step", "classify", "perplexity", "seq2seq", "resnet18", "command", NULL};

#define OWNER config_dataset
static const config_key source_keys[] = {
    {FIELD(path, KEY_PATH, "A file, or hf://datasets/ORG/NAME/FILE."), .flags = KEY_REQUIRED, .elsewhere = "file data_files"},
    {FIELD(format, KEY_WORD, "The file's format, where its name and content do not tell."), .fallback = "auto",
     WORDS("auto", "jsonl", "json", "csv", "tsv", "parquet", "text")},
    {FIELD(encoding, KEY_TEXT, "The file's encoding, by any name that iconv knows."), .flags = KEY_NOT_EMPTY},
    {FIELD(delimiter, KEY_TEXT, "The character between a table's cells."), .flags = KEY_NOT_EMPTY, .elsewhere = "sep separator"},
    {FIELD(quotes, KEY_WORD, "Whether quotes enclose a table's cells or are ordinary characters."), .fallback = "auto",
     WORDS("auto", "csv", "literal"), .elsewhere = "quoting"},
    {FIELD(columns, KEY_LIST, "Names for the columns of a table that has no header."), OF(KEY_TEXT), .flags = KEY_DISTINCT},
    {FIELD(offset, KEY_COUNT, "Rows to skip, after sorting."), .fallback = "0", RANGE(0, MANY), .elsewhere = "skip"},
    {FIELD(limit, KEY_COUNT, "The most rows to take, after offset."), RANGE(1, MANY), .elsewhere = "max_samples max_rows"},
    {FIELD(sort_by, KEY_TEXT, "COLUMN, length(COLUMN) or lines(COLUMN)."), .flags = KEY_NOT_EMPTY, .elsewhere = "order_by"},
    {FIELD(descending, KEY_BOOL, "Sort from the highest down."), .fallback = "false", .elsewhere = "reverse"},
    {FIELD(premise, KEY_TEXT, "MNLI: the column of the premise."), .flags = KEY_NOT_EMPTY},
    {FIELD(hypothesis, KEY_TEXT, "MNLI: the column of the hypothesis."), .flags = KEY_NOT_EMPTY},
    {FIELD(label, KEY_TEXT, "MNLI: the column of the label."), .flags = KEY_NOT_EMPTY},
    {FIELD(label_names, KEY_LIST, "MNLI: what the labels 0, 1 and 2 mean in this file."), OF(KEY_TEXT)},
    {0}};
static const config_key text_keys[] = {
    {FIELD(prompt, KEY_TEXT, "A template for the text that is not graded, with {column} fields.")},
    {FIELD(completion, KEY_TEXT, "A template for the text that is graded."), .elsewhere = "response output answer"},
    {FIELD(text, KEY_TEXT, "A template for a text that is graded whole."), .flags = KEY_NOT_EMPTY, .elsewhere = "dataset_text_field"},
    {FIELD(messages, KEY_TEXT, "The column that holds a chat."), .flags = KEY_NOT_EMPTY},
    {FIELD(system, KEY_TEXT, "A template for a chat's system turn.")},
    {FIELD(chat, KEY_BOOL, "Make prompt and completion a user's and an assistant's turn."), .fallback = "false"},
    {FIELD(stop_token, KEY_TEXT, "The token that ends a reply, in place of the tokenizer's."), .flags = KEY_NOT_EMPTY, .elsewhere = "eos_token"},
    {0}};
static const config_key eval_keys[] = {
    {FIELD(exact_match, KEY_BOOL, "Generate a reply to each row and compare it with the completion."), .fallback = "false"},
    {FIELD(answer_pattern, KEY_TEXT, "A regex whose first group is the answer to compare."), .flags = KEY_NOT_EMPTY},
    {FIELD(max_new_tokens, KEY_COUNT, "The longest generated reply."), .fallback = "64", RANGE(1, MAX_TOKENS)},
    {FIELD(samples, KEY_COUNT, "Replies to show before and after each stage."), .fallback = "3", RANGE(0, 1000)},
    {0}};
static const config_section split = {sizeof(OWNER), source_keys, NULL, "path"};
static const config_section dataset = {sizeof(OWNER), text_keys, &split, "path"};
static const config_section eval_dataset = {sizeof(OWNER), eval_keys, &dataset, "path"};
#undef OWNER

#define OWNER config_adapter
static const config_section adapter = SECTION(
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
    {.name = "peft_type", .type = KEY_WORD, .help = "Only LoRA.", WORDS("LORA"), .flags = KEY_NOT_STORED},
    {.name = "task_type", .type = KEY_WORD, .help = "The stage's task decides.", WORDS("CAUSAL_LM", "SEQ_CLS"), .flags = KEY_NOT_STORED},
    {.name = "bias", .type = KEY_WORD, .help = "Biases are never trained.", WORDS("none"), .flags = KEY_NOT_STORED});
#undef OWNER

#define OWNER config_training
static const config_section training = SECTION(
    {FIELD(learning_rate, KEY_NUMBER, "The peak learning rate."), .fallback = "2e-4", RANGE(0, 1e38), .elsewhere = "lr"},
    {FIELD(num_epochs, KEY_COUNT, "Passes over the data."), .fallback = "1", RANGE(1, 1e6), .elsewhere = "num_train_epochs"},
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
    {FIELD(shuffle, KEY_BOOL, "Take the rows in a new order each epoch."), .fallback = "true"},
    {FIELD(save_steps, KEY_COUNT, "Updates between checkpoints."), .fallback = "50", RANGE(1, MANY)},
    {FIELD(data_parallel, KEY_COUNT, "The most workers on one update."), .fallback = "1", RANGE(1, 1024)},
    {FIELD(eval_steps, KEY_COUNT, "Updates between evaluations; 0 evaluates only at the end."), .fallback = "0", RANGE(0, MANY)},
    {FIELD(early_stopping_patience, KEY_COUNT, "Evaluations without a gain before stopping; 0 never stops."), .fallback = "0", RANGE(0, MANY)},
    {FIELD(early_stopping_threshold, KEY_NUMBER, "The least fall in loss that counts as a gain."), .fallback = "0", RANGE(0, MANY)},
    {FIELD(keep_best, KEY_BOOL, "Keep the adapter with the lowest evaluation loss."), .fallback = "false", .elsewhere = "load_best_model_at_end"});
#undef OWNER

#define OWNER config_stage
static const config_section stage = SECTION(
    {FIELD(name, KEY_NAME, "The stage's name, and its adapter's folder."), .flags = KEY_REQUIRED},
    {FIELD(task, KEY_WORD, "What is learnt; mnli adds a three-way head."), .fallback = "causal_lm", WORDS("causal_lm", "mnli")},
    {FIELD(mode, KEY_WORD, "Stack a new adapter on the frozen earlier ones, or continue the last."), .fallback = "stack", WORDS("stack", "continue")},
    {FIELD(init_adapter, KEY_MODEL, "A PEFT folder or hub id whose weights and config the new adapter starts from.")},
    {RENAMED("template", template_text, KEY_TEXT, "A decoder's MNLI prompt, with {premise} and {hypothesis}."), .flags = KEY_NOT_EMPTY},
    {FIELD(dataset, KEY_SECTION, "The rows to train on."), .section = &dataset, .flags = KEY_OPTIONAL, .elsewhere = "data train_dataset"},
    {FIELD(eval_dataset, KEY_SECTION, "The rows to evaluate on, after this stage and every other."), .section = &eval_dataset, .flags = KEY_OPTIONAL},
    {FIELD(adapter_config, KEY_SECTION, "The new adapter, in PEFT's terms."), .section = &adapter, .elsewhere = "lora lora_config peft_config"},
    {FIELD(training, KEY_SECTION, "The optimiser and its schedule."), .section = &training});
#undef OWNER

#define OWNER config_validation
static const config_section validation = SECTION(
    {FIELD(splits, KEY_MAP, "The files to score, by name."), OF(KEY_SECTION, .section = &split), .flags = KEY_REQUIRED | KEY_NOT_EMPTY | KEY_NAMED},
    {FIELD(targets, KEY_LIST, "base, stages, adapter folders, model folders and hub ids."), OF(KEY_MODEL), .flags = SET, .elsewhere = "models"},
    {FIELD(scoring, KEY_WORD, "By head, by prompt, or by head where the target has one."), .fallback = "auto", WORDS("auto", "head", "prompt")},
    {FIELD(precisions, KEY_LIST, "Precisions to score in; by default the experiment's."), OF(KEY_WORD, WORDS(FROZEN_PRECISIONS)), .flags = SET},
    {FIELD(max_length, KEY_COUNT, "The most tokens in a row."), .fallback = "512", RANGE(2, MAX_TOKENS), .elsewhere = "max_seq_length"},
    {FIELD(limit, KEY_COUNT, "Score only the first rows of each split."), RANGE(1, MANY), .elsewhere = "max_samples"},
    {FIELD(shard_rows, KEY_COUNT, "Rows in one job."), .fallback = "256", RANGE(1, MANY), .elsewhere = "shard_size batch_size"},
    {RENAMED("template", template_text, KEY_TEXT, "A decoder's prompt, with {premise} and {hypothesis}."), .flags = KEY_NOT_EMPTY},
    {FIELD(label_order, KEY_LIST, "The labels in the order of a head's rows, for a head that names none."), OF(KEY_TEXT)});
#undef OWNER

#define OWNER config_quality
static const config_section quality = SECTION(
    {FIELD(max_kl, KEY_NUMBER, "The highest mean KL divergence from fp32."), .fallback = "0.01", RANGE(0, MANY)},
    {FIELD(min_top1_agreement, KEY_NUMBER, "The least share of top choices that equal fp32's."), .fallback = "0.95", RANGE(0, 1)},
    {FIELD(max_perplexity_increase, KEY_NUMBER, "The highest rise in perplexity, as a share."), .fallback = "0.01", RANGE(0, MANY)},
    {FIELD(max_loss_drift, KEY_NUMBER, "The highest change in training loss, as a share."), .fallback = "0.02", RANGE(0, MANY)});
#undef OWNER

#define OWNER config_seq2seq
static const config_section seq2seq = SECTION(
    {FIELD(num_layers, KEY_COUNT, "LSTM layers in the encoder and in the decoder."), .fallback = "2", RANGE(1, 64)},
    {FIELD(hidden_size, KEY_COUNT, "The width of each layer and embedding."), .fallback = "512", RANGE(1, 16384)},
    {FIELD(dropout, KEY_NUMBER, "Dropout after each layer."), .fallback = "0.2", RANGE(0, 1), .flags = KEY_BELOW_MAX},
    {FIELD(init_scale, KEY_NUMBER, "Weights start uniform within this bound."), .fallback = "0.1", RANGE(0, 1e3)},
    {FIELD(max_len, KEY_COUNT, "The most words in a sentence."), .fallback = "50", RANGE(1, 4096)},
    {FIELD(source, KEY_PATH, "Source sentences, one a line.")},
    {FIELD(target, KEY_PATH, "Their translations.")},
    {FIELD(source_vocab, KEY_PATH, "Source words, one a line.")},
    {FIELD(target_vocab, KEY_PATH, "Target words, one a line.")},
    {FIELD(test_source, KEY_PATH, "Held-out sentences, on which quality is measured.")},
    {FIELD(test_target, KEY_PATH, "Their translations.")});
#undef OWNER

#define OWNER config_resnet18
static const config_section resnet18 = SECTION(
    {FIELD(mode, KEY_WORD, "Time training or inference."), .fallback = "train", WORDS("train", "infer")},
    {FIELD(image_size, KEY_COUNT, "The side of an image, in pixels. Others are resized to it."), .fallback = "224", RANGE(1, 4096)},
    {FIELD(images, KEY_PATH, "An IDX file of images.")},
    {FIELD(labels, KEY_PATH, "An IDX file of their labels.")},
    {FIELD(test_images, KEY_PATH, "An IDX file of held-out images, on which quality is measured.")},
    {FIELD(test_labels, KEY_PATH, "An IDX file of their labels.")});
#undef OWNER

#define OWNER config_command
static const config_section command = SECTION(
    {FIELD(argv, KEY_LIST, "The program and its arguments, with {parameter} fields."), OF(KEY_TEXT), .flags = KEY_REQUIRED | KEY_NOT_EMPTY, .elsewhere = "args cmd"},
    {FIELD(parameters, KEY_MAP, "Values for each field; the command runs once for each combination."),
     OF(KEY_LIST, OF(KEY_VALUE), .flags = SET), .elsewhere = "params"},
    {FIELD(files, KEY_LIST, "Files to copy to the job's folder."), OF(KEY_PATH)},
    {FIELD(exclusive, KEY_BOOL, "Run with the machine to itself."), .fallback = "false"},
    {FIELD(timeout_s, KEY_COUNT, "Seconds before the command is stopped."), .fallback = "3600", RANGE(1, 1e8)});
#undef OWNER

#define OWNER config_sweep
static const config_section sweep = SECTION(
    {FIELD(workloads, KEY_LIST, "What to time."), .fallback = "generate,lora_step", OF(KEY_WORD, .words = workloads), .flags = SET},
    {FIELD(precisions, KEY_LIST, "Precisions to compare."), .fallback = "fp32,bf16,fp16",
     OF(KEY_WORD, WORDS(FROZEN_PRECISIONS, "pure_bf16", "pure_fp16", "as_stored")), .flags = SET, .elsewhere = "dtypes"},
    {FIELD(models, KEY_LIST, "Folders or hub ids; by default base_model."), OF(KEY_MODEL), .flags = SET},
    {FIELD(backends, KEY_LIST, "Back ends to compare."), .fallback = "native", OF(KEY_WORD, WORDS(BACKENDS)), .flags = SET},
    {FIELD(threads, KEY_LIST, "Thread counts; by default all of the worker's."), OF(KEY_COUNT, RANGE(1, DROVER_MAX_THREADS)), .flags = SET},
    {FIELD(batch_size, KEY_LIST, "Batch sizes."), .fallback = "1", OF(KEY_COUNT, RANGE(1, 65536)), .flags = SET},
    {FIELD(sequence_length, KEY_LIST, "Lengths of built-in input; with a dataset, the cap on a row."), .fallback = "64",
     OF(KEY_COUNT, RANGE(2, MAX_TOKENS)), .flags = SET, .elsewhere = "seq_len max_length"},
    {FIELD(new_tokens, KEY_COUNT, "Tokens in a timed reply."), .fallback = "32", RANGE(1, MAX_TOKENS)},
    {FIELD(repeats, KEY_COUNT, "Timed rounds."), .fallback = "5", RANGE(1, 10000)},
    {FIELD(warmup, KEY_COUNT, "Untimed rounds before them."), .fallback = "1", RANGE(0, 10000)},
    {FIELD(train_steps, KEY_COUNT, "Updates in one round of a training workload."), .fallback = "1", RANGE(1, 1e6)},
    {FIELD(log_steps, KEY_COUNT, "Updates in one logged window."), .fallback = "1", RANGE(1, 1e6)},
    {FIELD(max_tokens, KEY_COUNT, "Tokens that perplexity reads from its dataset; 0 is all."), .fallback = "0", RANGE(0, MANY)},
    {FIELD(placement, KEY_WORD, "Which workers run each configuration."), .fallback = "any", WORDS("any", "each_cpu_model", "every_worker")},
    {FIELD(quality, KEY_SECTION, "What a setting must keep, against fp32, to be recommended."), .section = &quality},
    {FIELD(layer_tolerance, KEY_NUMBER, "The relative error at which a layer is reported."), .fallback = "0.01", RANGE(0, MANY)},
    {FIELD(dataset, KEY_SECTION, "Rows to use in place of the built-in input."), .section = &dataset, .flags = KEY_OPTIONAL},
    {FIELD(seq2seq, KEY_SECTION, "The LSTM translation model."), .section = &seq2seq},
    {FIELD(resnet18, KEY_SECTION, "The image model."), .section = &resnet18},
    {FIELD(command, KEY_SECTION, "A program of your own."), .section = &command, .flags = KEY_OPTIONAL});
#undef OWNER

#define OWNER config_experiment
static const config_section experiment = SECTION(
    {FIELD(name, KEY_NAME, "The experiment's name; by default the file's stem.")},
    {FIELD(base_model, KEY_MODEL, "A folder or a hub id."), .elsewhere = "model_name model_name_or_path"},
    {FIELD(output_dir, KEY_TEXT, "Where results go, from the current folder; by default runs/<name>."), .flags = KEY_NOT_EMPTY},
    {FIELD(seed, KEY_SEED, "Decides starting weights, row order and dropout."), .fallback = "42"},
    {FIELD(precision, KEY_WORD, "Of the frozen base, in stages and validation."), .fallback = "fp32", WORDS(FROZEN_PRECISIONS), .elsewhere = "dtype torch_dtype"},
    {FIELD(backend, KEY_WORD, "Drover's kernels or OpenBLAS."), .fallback = "native", WORDS(BACKENDS)},
    {FIELD(chat_template, KEY_PATH, "A file of Jinja that replaces the model's chat template.")},
    {FIELD(chat_date, KEY_TEXT, "The day that a chat template sees, as YYYY-MM-DD.")});
#undef OWNER

#define OWNER config
static const config_section root = SECTION(
    {FIELD(experiment, KEY_SECTION, "What all the work shares."), .section = &experiment},
    {RENAMED("precision_sweep", sweep, KEY_SECTION, "Times workloads across precisions; lists are crossed."), .section = &sweep, .flags = KEY_OPTIONAL},
    {RENAMED("progressive_stages", stages, KEY_LIST, "LoRA stages, each starting from the one before."), OF(KEY_SECTION, .section = &stage)},
    {RENAMED("mnli_validation", validation, KEY_SECTION, "Scores models on MNLI."), .section = &validation, .flags = KEY_OPTIONAL});
#undef OWNER
/* clang-format on */

const config_key config_root_key = {.type = KEY_SECTION, .section = &root};

static size_t key_count(const config_section *section) {
    size_t count = 0;
    for (; section; section = section->base)
        for (const config_key *key = section->keys; key->name; key++)
            count++;
    return count;
}

const config_key *config_section_key(const config_section *section, size_t index) {
    if (index >= key_count(section))
        return NULL;
    while (index < key_count(section->base))
        section = section->base;
    return &section->keys[index - key_count(section->base)];
}

size_t config_key_size(const config_key *key) {
    switch (key->type) {
    case KEY_BOOL: return sizeof(bool);
    case KEY_COUNT:
    case KEY_WORD: return sizeof(uint32_t);
    case KEY_SEED:
    case KEY_NUMBER: return sizeof(uint64_t);
    case KEY_MODEL: return sizeof(config_model);
    case KEY_VALUE: return sizeof(config_value);
    case KEY_MODULES: return sizeof(config_modules);
    case KEY_SECTION: return key->flags & KEY_OPTIONAL ? sizeof(void *) : key->section->size;
    case KEY_LIST:
    case KEY_MAP: return sizeof(config_any_list);
    default: return sizeof(char *);
    }
}

size_t config_key_stride(const config_key *key) {
    return (key->type == KEY_MAP ? sizeof(char *) : 0) + config_key_size(key->item);
}

const char *config_workload_name(config_workload workload) {
    return workloads[workload];
}

_Static_assert(sizeof(config_task) == sizeof(uint32_t), "a word is stored as a uint32_t");
_Static_assert(DROVER_PRECISION_INT8 == 3 && DROVER_PRECISION_AS_STORED == 6, "words follow their enum");
