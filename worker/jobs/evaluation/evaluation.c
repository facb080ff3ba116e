/* The runner of one shard of a stage's eval_dataset: each row's loss, or a reply to each prompt. */
#include <drover/answers.h>
#include <drover/tokenizer.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "proto/conventions.h"
#include "worker/jobs/evaluation/score.h"
#include "worker/jobs/inputs.h"
#include "worker/jobs/outputs.h"
#include "worker/jobs/stage/batches.h"

/* Rows between one report of progress, and one chance to stop, and the next. */
enum { LOSS_ROWS_AT_ONCE = 32 };

typedef struct {
    job_context *job;
    const Drover__EvaluationJob *spec;
    drover_model *model;
    drover_adapter *adapter; /* NULL for the base. */
    drover_example *rows;    /* The shard's. */
    double start_s;
    Drover__EvaluationScores scores;

    drover_tokenizer *tokenizer;
    drover_answer_finder *finder;
} evaluation;

static drover_status report_progress(const evaluation *e, size_t done, drover_error *err) {
    Drover__Progress progress = DROVER__PROGRESS__INIT;
    progress.done = done;
    progress.total = e->spec->rows;
    progress.unit = (char[]){"row"};
    progress.rate = done ? (double)done / (clock_now_s() - e->start_s) : 0;
    job_progress(e->job, &progress);
    return job_stopping(e->job) ? error_set(err, DROVER_ERROR_INTERRUPTED, "the evaluation was interrupted")
                                : DROVER_OK;
}

static drover_status choose_scorer(evaluation *e, evaluation_scorer *scorer, drover_error *err) {
    *scorer = (evaluation_scorer){.model = e->model,
                                  .task = e->spec->mnli ? DROVER_TASK_CLASSIFY : DROVER_TASK_CAUSAL_LM};
    if (scorer->task == DROVER_TASK_CAUSAL_LM)
        return DROVER_OK;
    if (e->adapter && drover_adapter_label_count(e->adapter))
        return evaluation_order_labels(e->adapter, e->rows, e->spec->rows, err);
    if (e->spec->n_answer_tokens != MNLI_LABELS)
        return error_input(err, "the evaluation has neither a head nor answer tokens");
    scorer->answer_tokens = e->spec->answer_tokens;
    return DROVER_OK;
}

static drover_status score_losses(evaluation *e, drover_error *err) {
    evaluation_scorer scorer;
    TRY(choose_scorer(e, &scorer, err));
    size_t total = e->spec->rows;
    e->scores.losses = ARENA_NEW(job_memory(e->job), double, total);
    e->scores.targets = ARENA_NEW(job_memory(e->job), uint32_t, total);
    e->scores.n_losses = e->scores.n_targets = total;
    TRY(arena_status(job_memory(e->job), err));
    for (size_t done = 0; done < total;) {
        drover_row_loss losses[LOSS_ROWS_AT_ONCE];
        size_t count = total - done < LOSS_ROWS_AT_ONCE ? total - done : LOSS_ROWS_AT_ONCE;
        TRY(evaluation_score_rows(&scorer, e->rows + done, count, losses, &e->scores.correct, err));
        for (size_t i = 0; i < count; i++, done++) {
            e->scores.losses[done] = losses[i].loss_sum;
            e->scores.targets[done] = losses[i].targets;
        }
        TRY(report_progress(e, done, err));
    }
    return DROVER_OK;
}

static drover_status open_readers(evaluation *e, drover_error *err) {
    const Drover__Folder *folder = e->spec->model->folder;
    drover_files files;
    TRY(drover_answer_finder_create(e->spec->answer_pattern, &e->finder, err));
    TRY(inputs_list_files(e->job, folder->files, folder->n_files, "", &files, err));
    drover_status status = drover_tokenizer_open(&files, &e->tokenizer, err);
    drover_files_free(&files);
    return status;
}

static drover_status add_reply(evaluation *e, const int32_t *tokens, drover_reply reply, drover_error *err) {
    if (reply.end == DROVER_REPLY_NOT_FINITE)
        return error_set(err, DROVER_ERROR_FAILED, "a logit was not finite in the reply to row %zu",
                         e->spec->first_row + e->scores.n_replies + 1);
    arena *memory = job_memory(e->job);
    Drover__EvaluationReply *message = CODEC_NEW(memory, EvaluationReply, evaluation_reply);
    if (!message)
        return error_memory(err);
    char *text;
    size_t length = reply.length - (reply.end == DROVER_REPLY_STOP_TOKEN);
    TRY(drover_tokenizer_decode(e->tokenizer, tokens, length, true, &text, NULL, err));
    const char *answer;
    drover_status status = drover_answer_find(e->finder, text, &answer, &length, err);
    message->text = arena_strdup(memory, text);
    message->answered = answer != NULL;
    if (answer)
        message->answer = arena_copy(memory, answer, length);
    free(text);
    e->scores.replies[e->scores.n_replies++] = message;
    return status == DROVER_OK ? arena_status(memory, err) : status;
}

static bool keep_generating(void *job, size_t row, int32_t token) {
    (void)row;
    (void)token;
    return !job_stopping(job);
}

static drover_status generate_replies(evaluation *e, drover_error *err) {
    const Drover__EvaluationJob *spec = e->spec;
    arena *memory = job_memory(e->job);
    int32_t *tokens = ARENA_NEW(memory, int32_t, (size_t)spec->rows * spec->max_new_tokens);
    drover_reply *replies = ARENA_NEW(memory, drover_reply, spec->rows);
    e->scores.replies = ARENA_NEW(memory, Drover__EvaluationReply *, spec->rows);
    TRY(arena_status(memory, err));
    TRY(open_readers(e, err));
    const drover_generate_options options = {.max_new_tokens = spec->max_new_tokens,
                                             .stop_tokens = spec->stop_tokens,
                                             .stop_token_count = spec->n_stop_tokens,
                                             .on_token = keep_generating,
                                             .user = e->job};
    TRY(drover_generate(e->model, e->rows, spec->rows, &options, tokens, replies, err));
    /* This also refuses replies that were cut short by a stop. */
    TRY(report_progress(e, spec->rows, err));
    for (size_t i = 0; i < spec->rows; i++)
        TRY(add_reply(e, tokens + i * spec->max_new_tokens, replies[i], err));
    return DROVER_OK;
}

static drover_status evaluate(evaluation *e, drover_error *err) {
    const Drover__EvaluationJob *spec = e->spec;
    const drover_example *all;
    size_t count;
    TRY(job_open_examples(e->job, spec->examples, &all, &count, err));
    if (spec->rows == 0 || (uint64_t)spec->first_row + spec->rows > count)
        return error_input(err, "the shard lies outside the dataset's %zu rows", count);
    /* A copy, since the labels may be put in the adapter's order. */
    if (!(e->rows = ARENA_NEW(job_memory(e->job), drover_example, spec->rows)))
        return error_memory(err);
    memcpy(e->rows, all + spec->first_row, spec->rows * sizeof *all);

    TRY(job_open_model(e->job, spec->model, &e->model, err));
    const Drover__Result *stage = job_parent(e->job, 0);
    if (stage) {
        TRY(inputs_load_adapter(e->job, stage->files, stage->n_files, STAGE_ADAPTER_PREFIX,
                                drover_model_get_info(e->model), &e->adapter, err));
        const drover_adapter *frozen = e->adapter;
        TRY(drover_model_attach(e->model, &frozen, 1, NULL, err));
    }
    e->start_s = clock_now_s();
    TRY(report_progress(e, 0, err));
    TRY(spec->max_new_tokens ? generate_replies(e, err) : score_losses(e, err));
    return outputs_add_message(e->job, "scores", &e->scores.base, err);
}

drover_status job_run_evaluation(job_context *job, drover_error *err) {
    evaluation e = {.job = job, .spec = job_spec(job)->evaluation, .scores = DROVER__EVALUATION_SCORES__INIT};
    drover_status status = evaluate(&e, err);
    drover_answer_finder_free(e.finder);
    drover_tokenizer_free(e.tokenizer);
    drover_adapter_free(e.adapter);
    return status;
}
