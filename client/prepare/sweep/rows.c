#include "client/prepare/sweep/rows.h"

#include <fnmatch.h>
#include <string.h>

#include "assets/sweep_passage.txt.h"
#include "client/data/data.h"
#include "client/dataset/files.h"
#include "client/examples/blob.h"
#include "client/examples/mnli.h"
#include "client/prepare/sweep/spec.h"
#include "common/file.h"
#include "common/mnli.h"
#include "common/random.h"

/* How much is compared with fp32, unless measuring a dataset is the workload's purpose. */
#define QUALITY_TOKENS 512
#define QUALITY_LABELS 32
#define MAX_TEXT_BYTES ((size_t)256 << 20)
#define MAX_TOKEN_BYTES 256
#define MAX_TOKENS ((size_t)1 << 27)

/* A folder or a glob goes by its first file. One that leads to none is refused when it is read. */
static bool is_plain_text(const config_dataset *dataset) {
    static const char *const patterns[] = {"*.txt", "*.raw", "*.txt.gz", "*.raw.gz"};
    if (dataset->format != CONFIG_FORMAT_AUTO)
        return dataset->format == CONFIG_FORMAT_TEXT;
    dataset_files files = {0};
    drover_error ignored;
    const char *name =
        dataset_find_files(dataset, &files, &ignored) == DROVER_OK ? files.items[0].name : dataset->path;
    bool plain = false;
    for (size_t i = 0; i < ARRAY_COUNT(patterns); i++)
        plain |= fnmatch(patterns[i], name, FNM_CASEFOLD) == 0;
    dataset_files_free(&files);
    return plain;
}

static bool has_templates(const config_dataset *dataset) {
    return dataset->prompt || dataset->completion || dataset->text || dataset->messages || dataset->chat;
}

bool sweep_rows_are_language(const config_dataset *dataset) {
    return has_templates(dataset) || is_plain_text(dataset);
}

/* Whether the file is one text, to be cut into windows, rather than rows to choose among. */
static bool is_one_text(const config_dataset *dataset) {
    return is_plain_text(dataset) && !has_templates(dataset) && !dataset->offset && !dataset->limit &&
           !dataset->sort_by;
}

static size_t larger(size_t a, size_t b) {
    return a > b ? a : b;
}
static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

static size_t timed_rows(const preparer *p, const sweep_source *source, const Drover__SweepCase *work) {
    return (size_t)work->batch_size *
           (source->workload == CONFIG_WORKLOAD_LORA_STEP ? p->config->sweep->train_steps : 1);
}

/* ---- Built-in rows ---- */

typedef struct {
    drover_tokens text;
    drover_tokens frame; /* What the tokenizer puts round a text: nothing, a start, or a start and an end. */
} passage;

static drover_status encode_passage(drover_tokenizer *tokenizer, passage *out, drover_error *err) {
    const char *text = asset_sweep_passage_txt;
    TRY(drover_tokenizer_encode(tokenizer, text, strlen(text), false, &out->text, err));
    return drover_tokenizer_encode(tokenizer, "", 0, true, &out->frame, err);
}

static void fill_row(const passage *from, uint32_t vocab_size, uint64_t seed, size_t row, size_t length,
                     int32_t *tokens) {
    size_t size = from->text.count;
    /* Each pass over the text starts a token later, since equal rows would be computed only once. */
    size_t start = size ? random_at(seed, 0) % size + row * length + row * length / size : 0;
    for (size_t i = 0; i < length; i++) {
        tokens[i] = size ? from->text.ids[(start + i) % size]
                         : (int32_t)(random_at(seed, row * length + i) % vocab_size);
    }
    if (from->frame.count > 0)
        tokens[0] = from->frame.ids[0];
    if (from->frame.count > 1)
        tokens[length - 1] = from->frame.ids[from->frame.count - 1];
}

/* Real text gives a model sharp predictions, as random tokens do not; those serve only without a tokenizer.
 */
static drover_status make_built_in(preparer *p, const sweep_source *source, const Drover__SweepCase *work,
                                   arena *memory, examples *set, drover_error *err) {
    size_t length = work->sequence_length;
    set->count = larger(timed_rows(p, source, work),
                        source->classifies ? QUALITY_LABELS : (QUALITY_TOKENS + length - 1) / length);
    if (set->count > MAX_TOKENS / length) {
        return error_input(err,
                           "%s: one round would read %zu rows of %zu tokens; lower batch_size or train_steps",
                           p->config->sweep->where, set->count, length);
    }
    set->token_count = set->count * length;
    set->tokens = ARENA_NEW(memory, int32_t, set->token_count);
    set->lengths = ARENA_NEW(memory, uint32_t, set->count);
    set->labels = source->classifies ? ARENA_NEW(memory, int32_t, set->count) : NULL;
    TRY(arena_status(memory, err));

    uint64_t seed = p->config->experiment.seed;
    passage from = {0};
    drover_tokenizer *tokenizer = source->model->tokenizer;
    drover_status status = tokenizer ? encode_passage(tokenizer, &from, err) : DROVER_OK;
    for (size_t i = 0; status == DROVER_OK && i < set->count; i++) {
        fill_row(&from, source->model->info->vocab_size, seed, i, length, set->tokens + i * length);
        set->lengths[i] = (uint32_t)length;
        if (set->labels)
            set->labels[i] = (int32_t)(random_at(~seed, i) % MNLI_LABELS);
    }
    drover_tokens_free(&from.text);
    drover_tokens_free(&from.frame);
    return status;
}

/* ---- A dataset's rows ---- */

/* At least the first `wanted` tokens, or all if that is 0. */
static drover_status encode_file(preparer *p, const sweep_source *source, size_t wanted,
                                 drover_tokens *tokens, drover_error *err) {
    dataset_files files = {0};
    buffer text = {0};
    size_t enough = wanted ? wanted * MAX_TOKEN_BYTES : MAX_TEXT_BYTES;
    drover_status status = dataset_find_files(source->dataset, &files, err);
    for (size_t i = 0; status == DROVER_OK && i < files.count && text.size < enough; i++) {
        data_request request = {.path = files.items[i].path, .dataset = source->dataset};
        status = data_read_whole(&request, enough, &text, err);
    }
    for (size_t i = 0; i < files.warnings.count; i++)
        sweep_note(p, "%s", files.warnings.items[i]);
    if (status == DROVER_OK && !wanted && text.size >= MAX_TEXT_BYTES)
        status =
            error_input(err, "%s has over 256 MiB of text; take less with max_tokens", source->dataset->path);
    if (status == DROVER_OK) {
        status = drover_tokenizer_encode(source->model->tokenizer, buffer_text(&text), text.size, true,
                                         tokens, err);
    }
    buffer_free(&text);
    dataset_files_free(&files);
    return status;
}

/* Windows do not overlap. A last one of a single token has nothing to grade, and is left out. */
static drover_status make_windows(preparer *p, const sweep_source *source, const Drover__SweepCase *work,
                                  arena *memory, examples *set, drover_error *err) {
    size_t length = work->sequence_length;
    size_t most = source->workload == CONFIG_WORKLOAD_PERPLEXITY
                      ? p->config->sweep->max_tokens
                      : smaller(timed_rows(p, source, work), MAX_TOKENS) * length + QUALITY_TOKENS;
    drover_tokens tokens = {0};
    drover_status status = encode_file(p, source, most, &tokens, err);
    size_t count = most ? smaller(tokens.count, most) : tokens.count;
    set->token_count = count - (count % length == 1);
    if (status == DROVER_OK && set->token_count == 0)
        status = error_input(err, "%s gives fewer than two tokens", source->dataset->path);
    if (status == DROVER_OK) {
        set->count = (set->token_count + length - 1) / length;
        set->tokens = arena_copy(memory, tokens.ids, set->token_count * sizeof *tokens.ids);
        set->lengths = ARENA_NEW(memory, uint32_t, set->count);
        status = arena_status(memory, err);
    }
    for (size_t i = 0; status == DROVER_OK && i < set->count; i++)
        set->lengths[i] = (uint32_t)smaller(length, set->token_count - i * length);
    drover_tokens_free(&tokens);
    return status == DROVER_OK ? DROVER_OK : error_wrap(err, "%s", source->dataset->where);
}

static drover_status load_rows(const sweep_source *source, uint32_t length, examples *set,
                               drover_error *err) {
    examples_options options = {.task = source->classifies ? CONFIG_TASK_MNLI : CONFIG_TASK_CAUSAL_LM,
                                .tokenizer = source->model->tokenizer,
                                .max_length = length,
                                .pair = source->model->info->kind != DROVER_MODEL_DECODER,
                                .keep_unlabelled = source->workload == CONFIG_WORKLOAD_CLASSIFY};
    return examples_load(source->dataset, &options, set, err);
}

/* ---- What is sent ---- */

/* The first rows that hold `tokens`, or all if that is 0. */
static size_t rows_holding(const examples *set, size_t tokens) {
    size_t count = 0;
    for (size_t held = 0; count < set->count && (tokens == 0 || held < tokens); count++)
        held += set->lengths[count];
    return count;
}

static size_t quality_rows(const preparer *p, const sweep_source *source, const examples *set) {
    if (source->dataset && source->workload == CONFIG_WORKLOAD_PERPLEXITY)
        return rows_holding(set, p->config->sweep->max_tokens);
    if (source->dataset && source->workload == CONFIG_WORKLOAD_CLASSIFY)
        return set->count;
    return source->classifies ? smaller(set->count, QUALITY_LABELS) : rows_holding(set, QUALITY_TOKENS);
}

/* A tokenizer in which the answer words are no single tokens can still be timed, on any three. */
static drover_status choose_answers(preparer *p, const sweep_source *source, Drover__SweepCase *work,
                                    drover_error *err) {
    int32_t answers[MNLI_LABELS];
    drover_tokenizer *tokenizer = source->model->tokenizer;
    if (!tokenizer || examples_mnli_answers(tokenizer, NULL, answers, err) != DROVER_OK) {
        if (source->dataset)
            return error_wrap(err, "%s", source->dataset->where);
        memcpy(answers, (int32_t[]){0, 1, 2}, sizeof answers);
    }
    work->answer_tokens = arena_copy(p->memory, answers, sizeof answers);
    work->n_answer_tokens = MNLI_LABELS;
    return arena_status(p->memory, err);
}

/* Turns each label into the index of its logit; or drops it, if the model has no logit of that meaning. */
static drover_status join_labels(preparer *p, const sweep_source *source, Drover__SweepCase *work,
                                 examples *set, drover_error *err) {
    const drover_model_info *info = source->model->info;
    uint32_t logit_of[MNLI_LABELS] = {0, 1, 2};
    bool known = info->label_count == MNLI_LABELS && mnli_place_names(info->labels, logit_of);
    if (info->label_count == 0 && info->kind == DROVER_MODEL_DECODER) {
        TRY(choose_answers(p, source, work, err));
        known = true;
    }
    for (size_t i = 0; i < set->count; i++) {
        int32_t label = set->labels[i];
        set->labels[i] = known && source->dataset && label >= 0 ? (int32_t)logit_of[label] : -1;
    }
    return DROVER_OK;
}

static drover_status send_rows(preparer *p, const sweep_source *source, examples set, Drover__SweepCase *work,
                               uint32_t *longest, drover_error *err) {
    work->quality_rows = (uint32_t)quality_rows(p, source, &set);
    set.count = smaller(set.count, larger(work->quality_rows, timed_rows(p, source, work)));
    set.token_count = 0;
    *longest = 0;
    for (size_t i = 0; i < set.count; i++) {
        set.token_count += set.lengths[i];
        *longest = (uint32_t)larger(*longest, set.lengths[i]);
    }
    if (source->workload == CONFIG_WORKLOAD_CLASSIFY)
        TRY(join_labels(p, source, work, &set, err));
    return preparer_add_examples(p, &set, &work->examples, err);
}

static drover_status check_room_for_reply(const preparer *p, const sweep_source *source, const examples *set,
                                          size_t batch_size, drover_error *err) {
    const config_sweep *section = p->config->sweep;
    uint32_t positions = source->model->info->max_positions;
    for (size_t i = 0; i < smaller(set->count, batch_size); i++) {
        uint32_t prompt = set->prompt_lengths && set->prompt_lengths[i] > 1 ? set->prompt_lengths[i]
                                                                            : (set->lengths[i] + 1) / 2;
        if ((uint64_t)prompt + section->new_tokens > positions) {
            return error_input(
                err, "%s: a prompt of %u tokens and %u new_tokens do not fit the model's %u positions",
                config_where(p->config, &section->new_tokens), prompt, section->new_tokens, positions);
        }
    }
    return DROVER_OK;
}

static drover_status read_dataset(preparer *p, const sweep_source *source, const Drover__SweepCase *work,
                                  arena *memory, examples *set, drover_error *err) {
    const config_dataset *dataset = source->dataset;
    uint32_t length = work->sequence_length;
    if (!source->model->tokenizer) {
        return error_input(err, "%s: %s has no tokenizer to read a dataset with", dataset->where,
                           drover_files_label(&source->model->files));
    }
    TRY(!source->classifies && is_one_text(dataset) ? make_windows(p, source, work, memory, set, err)
                                                    : load_rows(source, length, set, err));
    char warning[EXAMPLES_WARNING_BYTES];
    if (examples_warning(set, warning, sizeof warning))
        sweep_note(p, "%s, at sequence_length %u: %s", path_name(dataset->path), length, warning);
    return preparer_note_source(p, dataset, err);
}

drover_status sweep_rows_add(preparer *p, const sweep_source *source, Drover__SweepCase *work,
                             uint32_t *longest, drover_error *err) {
    arena memory = {0};
    examples set = {0};
    drover_status status = source->dataset ? read_dataset(p, source, work, &memory, &set, err)
                                           : make_built_in(p, source, work, &memory, &set, err);
    if (status == DROVER_OK && source->workload == CONFIG_WORKLOAD_GENERATE)
        status = check_room_for_reply(p, source, &set, work->batch_size, err);
    if (status == DROVER_OK)
        status = send_rows(p, source, set, work, longest, err);
    if (set.memory)
        examples_free(&set);
    arena_free(&memory);
    return status;
}
