/* A stage's eval_dataset: the rows whose loss is taken, and the prompts that get replies. */
#include <drover/answers.h>
#include <string.h>

#include "client/examples/blob.h"
#include "client/prepare/stage/draft.h"
#include "proto/conventions.h"

static Drover__EvaluationJob *new_job(const stage_draft *draft, size_t rows) {
    Drover__EvaluationJob *job = CODEC_NEW(draft->p->memory, EvaluationJob, evaluation_job);
    if (!job)
        return NULL;
    const Drover__StageJob *stage = draft->spec->job;
    job->model = stage->model;
    job->mnli = stage->task == DROVER__STAGE_TASK__STAGE_TASK_MNLI;
    job->answer_tokens = stage->answer_tokens;
    job->n_answer_tokens = stage->n_answer_tokens;
    job->rows = (uint32_t)rows;
    return job;
}

static drover_status find_answers(const stage_draft *draft, const examples *set, drover_answer_finder *finder,
                                  Drover__ReplyTexts *texts, drover_error *err) {
    const config_dataset *dataset = draft->config->eval_dataset;
    texts->answers = ARENA_NEW(draft->p->memory, char *, set->count);
    TRY(arena_status(draft->p->memory, err));
    for (size_t i = 0; i < set->count; i++) {
        const char *answer;
        size_t length;
        if (drover_answer_find(finder, set->references[i], &answer, &length, err) != DROVER_OK)
            return error_wrap(err, "%s:%u", dataset->path, set->lines[i]);
        if (!answer)
            return error_input(err, "%s:%u: the answer_pattern at %s finds nothing in this row's reply",
                               dataset->path, set->lines[i],
                               config_where(draft->p->config, &dataset->answer_pattern));
        texts->answers[texts->n_answers++] = arena_copy(draft->p->memory, answer, length);
    }
    return arena_status(draft->p->memory, err);
}

static drover_status add_texts(const stage_draft *draft, const examples *set, size_t count,
                               drover_error *err) {
    const config_dataset *dataset = draft->config->eval_dataset;
    Drover__ReplyTexts texts = DROVER__REPLY_TEXTS__INIT;
    texts.prompts = arena_copy(draft->p->memory, set->inputs, count * sizeof(char *));
    texts.references = arena_copy(draft->p->memory, set->references, count * sizeof(char *));
    texts.n_prompts = texts.n_references = count;
    TRY(arena_status(draft->p->memory, err));
    if (dataset->exact_match) {
        drover_answer_finder *finder;
        if (drover_answer_finder_create(dataset->answer_pattern, &finder, err) != DROVER_OK)
            return error_wrap(err, "%s", config_where(draft->p->config, &dataset->answer_pattern));
        drover_status status = find_answers(draft, set, finder, &texts, err);
        drover_answer_finder_free(finder);
        TRY(status);
    }
    return preparer_add_message(draft->p, &texts.base, &draft->spec->evaluation->texts, err);
}

static drover_status add_prompts(const stage_draft *draft, const examples *set, Drover__EvaluationJob *job,
                                 drover_error *err) {
    buffer tokens = {0};
    const int32_t *row = set->tokens;
    for (size_t i = 0; i < job->rows; row += set->lengths[i++])
        buffer_append(&tokens, row, set->prompt_lengths[i] * sizeof *row);
    const examples prompts = {.count = job->rows,
                              .token_count = BUFFER_COUNT(&tokens, int32_t),
                              .tokens = BUFFER_ITEMS(&tokens, int32_t),
                              .lengths = set->prompt_lengths};
    drover_status status =
        tokens.failed ? error_memory(err) : preparer_add_examples(draft->p, &prompts, &job->examples, err);
    buffer_free(&tokens);
    return status;
}

/* The rows from the start that have a whole prompt. Plain text has none. */
static size_t count_prompts(const examples *set) {
    size_t count = 0;
    while (count < set->count && set->prompt_lengths[count] > 0 &&
           set->prompt_lengths[count] <= set->lengths[count])
        count++;
    return count;
}

static drover_status prepare_replies(const stage_draft *draft, const examples *set, drover_error *err) {
    const config_dataset *dataset = draft->config->eval_dataset;
    Drover__EvaluationSpec *spec = draft->spec->evaluation;
    size_t count = count_prompts(set);
    if (dataset->exact_match && count < set->count)
        return error_input(err,
                           "%s:%u: exact_match needs a prompt that fits max_length, and this row has none",
                           dataset->path, set->lines[count]);
    spec->exact_match = dataset->exact_match;
    spec->samples = dataset->samples < count ? dataset->samples : (uint32_t)count;
    count = spec->exact_match ? count : spec->samples;
    if (count == 0)
        return DROVER_OK;

    Drover__EvaluationJob *job = spec->replies = new_job(draft, count);
    if (!job)
        return error_memory(err);
    job->max_new_tokens = dataset->max_new_tokens;
    job->stop_tokens = arena_copy(draft->p->memory, &set->stop_token, sizeof set->stop_token);
    job->n_stop_tokens = set->stop_token >= 0;
    if (dataset->answer_pattern)
        job->answer_pattern = arena_strdup(draft->p->memory, dataset->answer_pattern);
    TRY(add_prompts(draft, set, job, err));
    return add_texts(draft, set, count, err);
}

static uint64_t tokens_in_flight(const Drover__EvaluationSpec *spec, const examples *set) {
    if (!spec->replies)
        return stage_draft_most_tokens(set, 1);
    size_t rows = spec->replies->rows < EVALUATION_REPLY_ROWS ? spec->replies->rows : EVALUATION_REPLY_ROWS;
    uint32_t longest = 0;
    for (size_t i = 0; i < spec->replies->rows; i++)
        longest = set->prompt_lengths[i] > longest ? set->prompt_lengths[i] : longest;
    return stage_draft_most_tokens(set, 1) + rows * ((uint64_t)longest + spec->replies->max_new_tokens);
}

static void set_checks(Drover__StageJob *job, const config_training *training, Drover__Blob *rows) {
    job->eval_steps = training->eval_steps;
    job->eval_examples = rows;
    job->patience = training->early_stopping_patience;
    job->min_gain = training->early_stopping_threshold;
    job->keep_best = training->keep_best;
}

static drover_status prepare_evaluation(stage_draft *draft, examples *set, drover_error *err) {
    preparer *p = draft->p;
    const config_stage *stage = draft->config;
    bool has_replies = stage->task == CONFIG_TASK_CAUSAL_LM;
    TRY(stage_draft_load(draft, stage->eval_dataset, has_replies, set, err));
    Drover__EvaluationSpec *spec = CODEC_NEW(p->memory, EvaluationSpec, evaluation_spec);
    Drover__EvaluationJob *loss = new_job(draft, set->count);
    if (!spec || !loss)
        return error_memory(err);
    draft->spec->evaluation = spec;
    spec->loss = loss;
    TRY(preparer_add_examples(p, set, &loss->examples, err));
    if (has_replies)
        TRY(prepare_replies(draft, set, err));
    spec->memory_bytes = drover_model_memory_bytes(draft->base->info, p->config->experiment.precision,
                                                   tokens_in_flight(spec, set), false);
    if (stage->training.eval_steps)
        set_checks(draft->spec->job, &stage->training, loss->examples);
    return DROVER_OK;
}

drover_status stage_draft_evaluation(stage_draft *draft, drover_error *err) {
    examples set = {0};
    drover_status status = prepare_evaluation(draft, &set, err);
    examples_free(&set);
    return status;
}
