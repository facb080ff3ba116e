/* Drover's side of scripts/bench, through the engine's public API.
 *
 * Reads a job from the JSON file that is its argument. Then, for each line of standard input, does that job
 * once and prints {"seconds": ..., "outputs": [...]}, so that the caller can interleave it with a peer. */
#include <drover/eval.h>
#include <drover/full.h>
#include <drover/preference.h>
#include <drover/train.h>
#include <stdio.h>
#include <string.h>

#include "common/arena.h"
#include "common/clock.h"
#include "common/json.h"
#include "trace/trace.h"

typedef struct {
    const json_t *job;
    arena memory;
    drover_context *context;
    drover_files files;
    drover_model *model;
    drover_full_model *full; /* owns the model, if all its weights train */
    drover_adapter *adapter;
    drover_trainer *trainer;
    drover_example *rows;
    size_t row_count;
    double started_s;
} bench;

static drover_status read_rows(bench *b, drover_error *err) {
    const json_t *rows = json_object_get(b->job, "rows");
    b->row_count = json_array_size(rows);
    b->rows = ARENA_NEW(&b->memory, drover_example, b->row_count);
    for (size_t i = 0; b->rows && i < b->row_count; i++) {
        const json_t *row = json_array_get(rows, i), *ids = json_object_get(row, "ids");
        size_t length = json_array_size(ids), graded_from = (size_t)json_get_integer(row, "graded_from", 0);
        size_t second_start = (size_t)json_get_integer(row, "second_start", 0);
        int32_t *tokens = ARENA_NEW(&b->memory, int32_t, length);
        uint8_t *graded = ARENA_NEW(&b->memory, uint8_t, length);
        for (size_t at = 0; tokens && graded && at < length; at++) {
            tokens[at] = (int32_t)json_integer_value(json_array_get(ids, at));
            graded[at] = (at < second_start ? at : at - second_start) >= graded_from;
        }
        b->rows[i] = (drover_example){.tokens = tokens,
                                      .length = (uint32_t)length,
                                      .graded = graded,
                                      .second_start = (uint32_t)second_start,
                                      .label = (int32_t)json_get_integer(row, "label", (json_int_t)i),
                                      .id = i};
    }
    return arena_status(&b->memory, err);
}

static drover_status open_model(bench *b, drover_error *err) {
    drover_context_options options = {.threads = (unsigned)json_get_integer(b->job, "threads", 0)};
    drover_precision precision;
    TRY(drover_precision_parse(json_get_text(b->job, "precision", "fp32"), &precision, err));
    TRY(drover_context_create(&options, &b->context, err));
    TRY(drover_files_from_folder(json_get_text(b->job, "model", ""), &b->files, err));
    if (!json_is_true(json_object_get(b->job, "full")))
        return drover_model_open(b->context, &b->files, precision, &b->model, err);
    /* With these names, a head starts as the model's own. */
    drover_head_config head = {(const char *[]){"LABEL_0", "LABEL_1", "LABEL_2"}, .label_count = 3};
    drover_full_config config = {.head = json_is_true(json_object_get(b->job, "head")) ? &head : NULL};
    TRY(drover_full_model_open(b->context, &b->files, precision, &config, &b->full, err));
    b->model = drover_full_model_get(b->full);
    return DROVER_OK;
}

static drover_status attach_adapter(bench *b, bool trains, drover_error *err) {
    drover_files files;
    TRY(drover_files_from_folder(json_get_text(b->job, "adapter", ""), &files, err));
    drover_status status = drover_adapter_load(&files, drover_model_get_info(b->model), &b->adapter, err);
    drover_files_free(&files);
    if (status != DROVER_OK)
        return status;
    const drover_adapter *frozen = b->adapter;
    return drover_model_attach(b->model, &frozen, !trains, trains ? b->adapter : NULL, err);
}

/* Under DPO, also scores the rows with the model as it starts, which is the reference. */
static drover_status start_trainer(bench *b, drover_error *err) {
    double beta = json_get_double(b->job, "beta", 0);
    drover_task task = drover_model_label_count(b->model) ? DROVER_TASK_CLASSIFY : DROVER_TASK_CAUSAL_LM;
    drover_train_options options = {.task = beta > 0 ? DROVER_TASK_DPO : task,
                                    .learning_rate = json_get_double(b->job, "learning_rate", 0),
                                    .schedule = DROVER_SCHEDULE_CONSTANT,
                                    .total_steps = UINT32_MAX,
                                    .max_grad_norm = 1};
    TRY(drover_trainer_create(b->model, &options, &b->trainer, err));
    if (options.task != DROVER_TASK_DPO)
        return DROVER_OK;
    TRY(drover_trainer_set_beta(b->trainer, beta, err));
    float *reference = ARENA_NEW(&b->memory, float, 2 * b->row_count);
    TRY(arena_status(&b->memory, err));
    drover_trainer_set_targets(b->trainer, reference, b->row_count);
    return drover_eval_pairs(b->model, b->rows, b->row_count, reference, err);
}

/* Gives each step's loss. */
static drover_status train(bench *b, json_t *outputs, drover_error *err) {
    size_t batch = (size_t)json_get_integer(b->job, "batch_size", 1);
    for (size_t first = 0; first + batch <= b->row_count; first += batch) {
        drover_update_report report;
        TRY(drover_trainer_step(b->trainer, b->rows + first, batch, batch, &report, err));
        json_array_append_new(outputs, json_from_double(report.loss));
    }
    return DROVER_OK;
}

/* Puts the gradient of the rows' mean loss in place of the adapter's values, to be saved under their names.
 */
static drover_status take_gradient(bench *b, json_t *outputs, drover_error *err) {
    drover_task task = drover_model_label_count(b->model) ? DROVER_TASK_CLASSIFY : DROVER_TASK_CAUSAL_LM;
    size_t count = drover_trainer_parameter_count(b->trainer);
    float *gradient = ARENA_NEW(&b->memory, float, count);
    double loss_sum;
    TRY(arena_status(&b->memory, err));
    TRY(drover_trainer_gradient(b->trainer, b->rows, b->row_count, 1,
                                drover_count_targets(task, b->rows, b->row_count), gradient, &loss_sum, err));
    json_array_append_new(outputs, json_from_double(loss_sum));
    return drover_trainer_set_parameters(b->trainer, 0, count, gradient, err);
}

/* Gives each pair's two scores. */
static drover_status score_pairs(bench *b, json_t *outputs, drover_error *err) {
    float *scores = ARENA_NEW(&b->memory, float, 2 * b->row_count);
    TRY(arena_status(&b->memory, err));
    TRY(drover_eval_pairs(b->model, b->rows, b->row_count, scores, err));
    for (size_t i = 0; i < 2 * b->row_count; i++)
        json_array_append_new(outputs, json_from_float(scores[i]));
    return DROVER_OK;
}

/* Gives each row's logits, one row after another. */
static drover_status classify(bench *b, json_t *outputs, drover_error *err) {
    size_t count = b->row_count * drover_model_label_count(b->model);
    float *logits = ARENA_NEW(&b->memory, float, count);
    TRY(arena_status(&b->memory, err));
    TRY(drover_eval_classify(b->model, b->rows, b->row_count, logits, err));
    for (size_t i = 0; i < count; i++)
        json_array_append_new(outputs, json_from_float(logits[i]));
    return DROVER_OK;
}

typedef struct {
    json_t *rows;
    size_t vocab_size;
} logit_lists;

static void append_logits(void *user, size_t row, uint32_t position, const float *logits) {
    (void)position;
    const logit_lists *lists = user;
    for (size_t i = 0; i < lists->vocab_size; i++)
        json_array_append_new(json_array_get(lists->rows, row), json_from_double(logits[i]));
}

/* Gives a list for each row: all the logits of its graded tokens, one token after another. */
static drover_status predict(bench *b, json_t *outputs, drover_error *err) {
    logit_lists lists = {outputs, drover_model_get_info(b->model)->vocab_size};
    for (size_t i = 0; i < b->row_count; i++)
        json_array_append_new(outputs, json_array());
    return drover_eval_logits(b->model, b->rows, b->row_count, append_logits, &lists, err);
}

static void start_clock(bench *b) {
    if (json_get_text(b->job, "trace", NULL))
        trace_restart();
    b->started_s = clock_now_s();
}

static bool start_at_first_token(void *user, size_t row, int32_t token) {
    (void)row, (void)token;
    bench *b = user;
    if (b->started_s == 0)
        start_clock(b);
    return true;
}

/* Gives the reply. A reply of one token times the prompt; a longer one times only what follows that token. */
static drover_status generate(bench *b, json_t *outputs, drover_error *err) {
    drover_generate_options options = {.max_new_tokens = (uint32_t)json_get_integer(b->job, "new_tokens", 1),
                                       .fixed_length = !json_is_true(json_object_get(b->job, "open_ended")),
                                       .on_token = start_at_first_token,
                                       .user = b};
    int32_t *tokens = ARENA_NEW(&b->memory, int32_t, options.max_new_tokens);
    drover_reply reply;
    TRY(arena_status(&b->memory, err));
    if (options.max_new_tokens > 1)
        b->started_s = 0;
    TRY(drover_generate(b->model, b->rows, 1, &options, tokens, &reply, err));
    for (uint32_t i = 0; i < reply.length; i++)
        json_array_append_new(outputs, json_integer(tokens[i]));
    return DROVER_OK;
}

static bool count_down(void *user, size_t row, int32_t token) {
    (void)token;
    return --((uint32_t *)user)[row] > 0;
}

/* Gives a reply to each row, of that row's "new_tokens", one after another. The prompts are timed too. */
static drover_status reply_to_all(bench *b, json_t *outputs, drover_error *err) {
    uint32_t *left = ARENA_NEW(&b->memory, uint32_t, b->row_count);
    drover_generate_options options = {.fixed_length = true, .on_token = count_down, .user = left};
    for (size_t i = 0; left && i < b->row_count; i++) {
        left[i] =
            (uint32_t)json_get_integer(json_array_get(json_object_get(b->job, "rows"), i), "new_tokens", 1);
        options.max_new_tokens = left[i] > options.max_new_tokens ? left[i] : options.max_new_tokens;
    }
    int32_t *tokens = ARENA_NEW(&b->memory, int32_t, b->row_count * options.max_new_tokens);
    drover_reply *replies = ARENA_NEW(&b->memory, drover_reply, b->row_count);
    TRY(arena_status(&b->memory, err));
    TRY(drover_generate(b->model, b->rows, b->row_count, &options, tokens, replies, err));
    for (size_t row = 0; row < b->row_count; row++)
        for (uint32_t i = 0; i < replies[row].length; i++)
            json_array_append_new(outputs, json_integer(tokens[row * options.max_new_tokens + i]));
    return DROVER_OK;
}

static drover_status serve(bench *b, drover_error *err) {
    const char *work = json_get_text(b->job, "work", "");
    bool generates = strcmp(work, "generate") == 0;
    drover_status (*do_work)(bench *, json_t *, drover_error *) = generates ? generate : classify;
    if (strcmp(work, "train") == 0)
        do_work = train;
    if (strcmp(work, "gradient") == 0)
        do_work = take_gradient;
    bool trains = do_work == train || do_work == take_gradient;
    if (strcmp(work, "logits") == 0)
        do_work = predict;
    if (strcmp(work, "pairs") == 0)
        do_work = score_pairs;
    if (strcmp(work, "replies") == 0)
        do_work = reply_to_all;
    TRY(read_rows(b, err));
    TRY(open_model(b, err));
    if (json_get_text(b->job, "adapter", NULL))
        TRY(attach_adapter(b, trains, err));
    if (trains)
        TRY(start_trainer(b, err));
    drover_status status = DROVER_OK;
    for (char line[16]; status == DROVER_OK && fgets(line, sizeof line, stdin);) {
        json_t *outputs = json_array();
        start_clock(b);
        status = do_work(b, outputs, err);
        if (status == DROVER_OK && json_get_text(b->job, "trace", NULL))
            status = trace_write(json_get_text(b->job, "trace", NULL), err);
        json_t *answer = json_pack("{sf so}", "seconds", clock_now_s() - b->started_s, "outputs", outputs);
        if (status == DROVER_OK &&
            (json_dumpf(answer, stdout, 0) != 0 || puts("") < 0 || fflush(stdout) != 0))
            status = error_errno(err, "cannot answer");
        json_decref(answer);
    }
    const char *folder = json_get_text(b->job, "save", NULL);
    return status == DROVER_OK && folder ? drover_adapter_save(b->adapter, NULL, folder, err) : status;
}

int main(int argc, char **argv) {
    drover_error err;
    json_t *job = NULL;
    drover_status status = argc == 2 ? json_read_file(argv[1], SIZE_MAX, &job, &err)
                                     : error_input(&err, "usage: engine_rounds JOB.json");
    bench b = {.job = job};
    if (status == DROVER_OK)
        status = serve(&b, &err);
    if (status != DROVER_OK)
        fprintf(stderr, "error: %s\n", err.message);
    drover_trainer_free(b.trainer);
    drover_model_close(b.full ? NULL : b.model);
    drover_full_model_close(b.full);
    drover_files_free(&b.files);
    drover_adapter_free(b.adapter);
    drover_context_free(b.context);
    arena_free(&b.memory);
    json_decref(job);
    return status != DROVER_OK;
}
