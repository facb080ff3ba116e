#include "client/config/sections/command_keys.h"

/* clang-format off */
static const char *const workloads[] = {
    "generate", "lora_step", "classify", "perplexity", "seq2seq", "resnet18", "command", NULL};

#define OWNER config_quality
static const config_section quality_section = SECTION(
    {FIELD(max_kl, KEY_NUMBER, "The highest mean KL divergence from fp32."), .fallback = "0.01", RANGE(0, MANY)},
    {FIELD(min_top1_agreement, KEY_NUMBER, "The least share of top choices that equal fp32's."), .fallback = "0.95", RANGE(0, 1)},
    {FIELD(max_perplexity_increase, KEY_NUMBER, "The highest rise in perplexity, as a share."), .fallback = "0.01", RANGE(0, MANY)},
    {FIELD(max_loss_drift, KEY_NUMBER, "The highest change in training loss, as a share."), .fallback = "0.02", RANGE(0, MANY)});
#undef OWNER

#define OWNER config_seq2seq
static const config_section seq2seq_section = SECTION(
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
static const config_section resnet18_section = SECTION(
    {FIELD(mode, KEY_WORD, "Time training or inference."), .fallback = "train", WORDS("train", "infer")},
    {FIELD(image_size, KEY_COUNT, "The side of an image, in pixels. Others are resized to it."), .fallback = "224", RANGE(1, 4096)},
    {FIELD(images, KEY_PATH, "An IDX file of images.")},
    {FIELD(labels, KEY_PATH, "An IDX file of their labels.")},
    {FIELD(test_images, KEY_PATH, "An IDX file of held-out images, on which quality is measured.")},
    {FIELD(test_labels, KEY_PATH, "An IDX file of their labels.")});
#undef OWNER

#define OWNER config_sweep
const config_section config_sweep_section = SECTION(
    {FIELD(workloads, KEY_LIST, "What to time."), .fallback = "generate,lora_step", OF(KEY_WORD, .words = workloads), .flags = SET},
    {FIELD(precisions, KEY_LIST, "Precisions to compare."), .fallback = "fp32,bf16,fp16",
     OF(KEY_WORD, WORDS(ALL_PRECISIONS)), .flags = SET, .elsewhere = "dtypes"},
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
    WORKER_LABELS_KEY,
    {FIELD(absent_timeout_s, KEY_COUNT, "Seconds after which a job that is bound to an absent worker is given up; 0 waits."), .fallback = "0", RANGE(0, 1e8)},
    {FIELD(quality, KEY_SECTION, "What a setting must keep, against fp32, to be recommended."), .section = &quality_section},
    {FIELD(layer_tolerance, KEY_NUMBER, "The relative error at which a layer is reported."), .fallback = "0.01", RANGE(0, MANY)},
    {FIELD(dataset, KEY_SECTION, "Rows to use in place of the built-in input."), .section = &config_dataset_section, .flags = KEY_OPTIONAL},
    {FIELD(seq2seq, KEY_SECTION, "The LSTM translation model."), .section = &seq2seq_section},
    {FIELD(resnet18, KEY_SECTION, "The image model."), .section = &resnet18_section},
    {FIELD(command, KEY_SECTION, "A program of your own."), .section = &config_command_section, .flags = KEY_OPTIONAL});
#undef OWNER
/* clang-format on */

const char *config_workload_name(config_workload workload) {
    return workloads[workload];
}

drover_status config_finish_sweep(config_loader *l, config_sweep *s) {
    static const config_workload only_command = CONFIG_WORKLOAD_COMMAND;
    if (s->command && !config_given(l->variant, &s->workloads))
        LIST_OF_ONE(l, s->workloads, only_command);
    bool commands = false, models = false;
    for (size_t i = 0; i < s->workloads.count; i++) {
        commands |= s->workloads.items[i] == CONFIG_WORKLOAD_COMMAND;
        models |= s->workloads.items[i] <= CONFIG_WORKLOAD_PERPLEXITY;
    }
    if (commands && !s->command)
        return REFUSE(l, &s->workloads, "the command workload needs the key 'command'");
    if (!commands)
        s->command = NULL; /* So that --set can choose other workloads. */
    if (models && !s->models.count) {
        TRY(config_need_base_model(l, &s->models, "a sweep without models"));
        LIST_OF_ONE(l, s->models, l->variant->experiment.base_model);
    }
    const config_seq2seq *q = &s->seq2seq;
    if ((!!q->source + !!q->target + !!q->source_vocab + !!q->target_vocab) % 4)
        return REFUSE(l, q, "seq2seq needs all of source, target, source_vocab and target_vocab, or none");
    if (!s->resnet18.images != !s->resnet18.labels)
        return REFUSE(l, &s->resnet18, "resnet18 needs both images and labels, or neither");
    if (!q->test_source != !q->test_target || (q->test_source && !q->source))
        return REFUSE(l, q, "test_source and test_target go together, and with source and target");
    const config_resnet18 *r = &s->resnet18;
    if (!r->test_images != !r->test_labels || (r->test_images && !r->images))
        return REFUSE(l, r, "test_images and test_labels go together, and with images and labels");
    TRY(config_finish_dataset(l, s->dataset, false));
    TRY(arena_status(l->memory, l->err));
    return s->command ? config_finish_command(l, (config_command *)s->command) : DROVER_OK;
}
