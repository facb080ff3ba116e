#include "client/prepare/predict.h"

#include <stdlib.h>
#include <string.h>

#include "client/prepare/base_name.h"
#include "client/prepare/cache.h"
#include "client/prepare/evaluation/classify.h"
#include "common/log.h"
#include "common/version.h"
#include "proto/conventions.h"

/* A piece is 64 shards, so that many workers have something to do. */
enum { PIECE_SHARDS = 64, LOGIT_SHARD_ROWS = 256, MOST_PIECE_LOGITS = 1 << 22, DEFAULT_NEW_TOKENS = 64 };

struct predictor {
    predict_options options;
    config config;
    preparation lasting; /* The model's and the adapter's blobs. */
    struct prepare_cache cache;
    preparer preparer;

    const prepared_model *model, *adapter;
    const model_usage *usage;
    bool classifies;

    predict_visit *visit;
    void *user;
    drover_error failure; /* Of a visit. It is no fault of the row in hand, which the reader would name. */
};

/* ---- The model ---- */

static drover_status find_model(predictor *p, drover_error *err) {
    const predict_options *o = &p->options;
    config_model adapter = {o->adapter, o->adapter};
    p->config.where = "--adapter";
    if (o->adapter)
        TRY(preparer_adapter(&p->preparer, &adapter, &p->adapter, err));
    p->config.where = o->model ? "--model" : "the adapter's base (--model names another)";
    TRY(o->model ? preparer_model(&p->preparer, &(config_model){o->model, o->model}, &p->model, err)
                 : preparer_adapter_base(&p->preparer, p->adapter, &p->model, err));
    if (!p->model)
        return error_input(err, "%s names no base model; give one with --model", o->adapter);
    TRY(preparer_usage(&p->preparer, p->model, p->adapter, -1, &p->usage, err));
    const char *base = NULL;
    if (o->adapter)
        TRY(base_name_read(&p->adapter->files, &p->lasting.memory, &base, err));
    if (base_name_differs(base, o->model))
        log_warning("%s was made for %s, not %s; unless those are one model, its results will mislead",
                    o->adapter, base, o->model);
    if (!p->usage->tokenizer)
        return error_input(err, "%s has no tokenizer", drover_files_label(&p->model->files));
    return DROVER_OK;
}

static drover_status settle_classifier(predictor *p, drover_error *err) {
    predict_options *o = &p->options;
    uint32_t positions = p->model->info->max_positions;
    if (o->input.prompt || o->input.system || o->input.chat || o->max_new_tokens)
        return error_input(err,
                           "the model is a classifier, which takes --text and --text-pair, and no --prompt, "
                           "--system, --chat or --max-new-tokens");
    if (o->input.text_pair && !o->input.text)
        return error_input(err, "--text-pair needs --text");
    o->max_length = o->max_length ? o->max_length : p->usage->max_length;
    o->max_length = o->max_length && o->max_length < positions ? o->max_length : positions;
    size_t rows = MOST_PIECE_LOGITS / p->usage->head.count, most = (size_t)PIECE_SHARDS * LOGIT_SHARD_ROWS;
    o->piece_rows = o->piece_rows ? o->piece_rows : (uint32_t)(rows < most ? rows : most);
    return DROVER_OK;
}

static drover_status settle_decoder(predictor *p, drover_error *err) {
    predict_options *o = &p->options;
    const model_usage *usage = p->usage;
    config_dataset *input = &o->input;
    if (p->model->info->kind != DROVER_MODEL_DECODER)
        return error_input(err,
                           "%s has no classification head, and cannot reply; train one with task: classify",
                           drover_files_label(&p->model->files));
    if (input->text || input->text_pair || o->max_length)
        return error_input(err,
                           "the model has no classification head, so it replies: it takes --prompt, and no "
                           "--text, --text-pair or --max-length");
    /* The shapes that training recognised are recognised again. */
    bool recognised = !usage->prompt || usage->prompt_with_input || strcmp(usage->prompt, "{prompt}") == 0;
    if (!input->prompt) {
        input->prompt = recognised ? NULL : usage->prompt;
        input->messages = usage->messages;
    }
    input->chat |= input->system || usage->chat;
    input->system = input->system ? input->system : usage->system;
    input->chat_date = usage->chat_date;
    input->chat_variables = usage->chat_variables_json;
    o->max_length = p->model->info->max_positions - 1;
    o->max_new_tokens = o->max_new_tokens ? o->max_new_tokens : DEFAULT_NEW_TOKENS;
    o->piece_rows = o->piece_rows ? o->piece_rows : PIECE_SHARDS * EVALUATION_REPLY_ROWS;
    return DROVER_OK;
}

drover_status predictor_open(const predict_options *options, predictor **opened, drover_error *err) {
    predictor *p = *opened = calloc(1, sizeof *p);
    if (!p)
        return error_memory(err);
    p->options = *options;
    p->cache.out = &p->lasting;
    p->preparer = (preparer){.config = &p->config, .memory = &p->lasting.memory, .cache = &p->cache};
    TRY(find_model(p, err));
    p->classifies = p->usage->head.count > 0;
    return p->classifies ? settle_classifier(p, err) : settle_decoder(p, err);
}

void predictor_close(predictor *p) {
    if (!p)
        return;
    prepare_cache_free(&p->cache);
    prepare_free(&p->lasting);
    free(p);
}

/* ---- Pieces ---- */

static drover_status add_task(const predictor *p, preparer *piece, size_t count, uint32_t *index,
                              drover_error *err) {
    Drover__Task *task = CODEC_NEW(piece->memory, Task, task);
    Drover__TaskRow row = DROVER__TASK_ROW__INIT;
    Drover__TaskRows rows = DROVER__TASK_ROWS__INIT;
    rows.rows = ARENA_NEW(piece->memory, Drover__TaskRow *, count);
    if (!task || !rows.rows)
        return error_memory(err);
    row.unlabelled = true;
    while (rows.n_rows < count)
        rows.rows[rows.n_rows++] = &row;
    task->name = (char *)"predict";
    task->output = p->classifies ? evaluation_output_of(p->usage->head.kind)
                                 : DROVER__TASK_OUTPUT__TASK_OUTPUT_GENERATE_UNTIL;
    task->labels = (char **)p->usage->head.names;
    task->n_labels = p->usage->head.count;
    return evaluation_add_task(piece, task, &rows, index, err);
}

static drover_status add_scoring(const predictor *p, preparer *piece, const examples *set,
                                 drover_error *err) {
    drover_precision precision = p->options.precision;
    evaluation_scoring scoring = {.model = p->model->info,
                                  .precisions = {&precision, 1},
                                  .shard_rows = p->classifies ? LOGIT_SHARD_ROWS : EVALUATION_REPLY_ROWS,
                                  .requests = DROVER__REQUESTS__INIT,
                                  .set = set};
    scoring.requests.kind =
        p->classifies ? DROVER__REQUEST_KIND__REQUEST_KIND_LOGITS : DROVER__REQUEST_KIND__REQUEST_KIND_REPLY;
    if (!p->classifies) {
        scoring.requests.max_new_tokens = p->options.max_new_tokens;
        scoring.requests.stop_tokens = (int32_t *)p->usage->stop_tokens;
        scoring.requests.n_stop_tokens = p->usage->stop_token_count;
    }
    Drover__TaskTarget *target = CODEC_NEW(piece->memory, TaskTarget, task_target);
    if (!target)
        return error_memory(err);
    target->name = (char *)"model";
    target->model = p->model->folder;
    target->adapter = p->adapter ? p->adapter->folder : NULL;
    TRY(evaluation_add_target(piece, target, &scoring.target, err));
    TRY(add_task(p, piece, set->count, &scoring.task, err));
    return evaluation_add_scoring(piece, &scoring, NULL, err);
}

static drover_status make_piece(const predictor *p, const examples *set, preparation *out,
                                drover_error *err) {
    static const char NO_CONFIG[] = "# drover predict\n";
    struct prepare_cache cache = {.out = out}; /* Nothing is read through it, so it holds nothing. */
    preparer piece = {.config = &p->config, .memory = &out->memory, .cache = &cache};
    Drover__Submission *submission = out->submission = CODEC_NEW(piece.memory, Submission, submission);
    piece.variant = CODEC_NEW(piece.memory, Variant, variant);
    Drover__Variant **variants = arena_copy(piece.memory, (const void *)&piece.variant, sizeof piece.variant);
    for (size_t i = 0; i < BUFFER_COUNT(&p->lasting.blobs, prepared_blob); i++)
        TRY(prepare_keep_blob(out, &BUFFER_ITEMS(&p->lasting.blobs, prepared_blob)[i], err));
    if (!submission || !piece.variant || !variants)
        return error_memory(err);
    submission->name = (char *)"predict";
    submission->version = (char *)version_number;
    submission->numerics = DROVER_NUMERICS_VERSION;
    submission->variants = variants;
    submission->n_variants = 1;
    piece.variant->team_size = p->options.tensor_parallel > 1 ? p->options.tensor_parallel : 0;
    piece.variant->grid_json = (char *)"{}";
    TRY(preparer_add_bytes(&piece, NO_CONFIG, strlen(NO_CONFIG), &submission->resolved_config, err));
    piece.variant->resolved_config = submission->resolved_config;
    return add_scoring(p, &piece, set, err);
}

static drover_status check_tokens(const predictor *p, const examples *set, drover_error *err) {
    const int32_t *token = set->tokens;
    for (size_t row = 0; row < set->count; row++)
        for (const int32_t *end = token + set->lengths[row]; token < end; token++)
            if ((uint32_t)*token >= p->usage->vocab_size)
                return error_input(err, "%s:%u: the tokenizer gives token %d, and the model has only %u",
                                   set->files[row], set->lines[row], *token, p->usage->vocab_size);
    return DROVER_OK;
}

static drover_status flush(void *user, const examples *set, drover_error *err) {
    predictor *p = user;
    examples rows = *set;
    preparation piece = {0};
    rows.truncated = 0; /* It counts the whole file's so far. */
    drover_status status = check_tokens(p, set, err);
    if (status == DROVER_OK)
        status = make_piece(p, &rows, &piece, err);
    if (status == DROVER_OK)
        status = p->visit(p->user, &piece, set->count, err);
    prepare_free(&piece);
    if (status != DROVER_OK)
        p->failure = *err;
    return status;
}

drover_status predictor_read(predictor *p, predict_visit *visit, void *user, drover_error *err) {
    const examples_options options = {.task = p->classifies ? CONFIG_TASK_CLASSIFY : CONFIG_TASK_CAUSAL_LM,
                                      .tokenizer = p->usage->tokenizer,
                                      .max_length = p->options.max_length,
                                      .prompts_only = true,
                                      .flush = flush,
                                      .flush_user = p,
                                      .flush_rows = p->options.piece_rows,
                                      .head = p->classifies ? &p->usage->head : NULL,
                                      .pair = p->model->info->kind != DROVER_MODEL_DECODER};
    p->visit = visit;
    p->user = user;
    examples set;
    drover_status status = examples_load(&p->options.input, &options, &set, err);
    if (p->failure.status != DROVER_OK)
        *err = p->failure;
    TRY(status);
    char warning[EXAMPLES_WARNING_BYTES];
    if (examples_warning(&set, warning, sizeof warning))
        log_warning("%s: %s", p->options.input.path, warning);
    examples_free(&set);
    return DROVER_OK;
}
