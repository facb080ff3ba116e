/* A classifier's logits, or those of a few answer tokens. */
#include <math.h>
#include <strings.h>

#include "proto/requests.h"
#include "worker/jobs/evaluation/shard.h"
#include "worker/jobs/inputs.h"

/* Between pieces the job reports, and can be stopped. A piece is this many tokens times parameters, within
 * bounds: a smaller one would not repay the reading of the weights. */
#define PIECE_WORK 2e11
#define PIECE_MIN_TOKENS 512
#define PIECE_MAX_TOKENS 4096

static drover_status name_logits(request_shard *s, bool *by_tokens, drover_error *err) {
    const Drover__Requests *requests = s->spec->requests;
    Drover__Answers *answers = &s->answers;
    bool adapters = s->adapter && drover_adapter_label_count(s->adapter) > 0;
    bool tuned =
        !s->adapter && inputs_has_model(job_parent(s->job, 0)) && drover_model_label_count(s->model) > 0;
    answers->adapters_classifier = requests->classifier_first && (adapters || tuned);
    *by_tokens = requests->n_answer_tokens > 0 && !answers->adapters_classifier;
    size_t count = *by_tokens ? requests->n_answer_tokens : drover_model_label_count(s->model);
    answers->logit_count = (uint32_t)count;
    if (count == 0)
        return error_input(err, "the target has no classifier");
    if (*by_tokens)
        return DROVER_OK;
    if (!(answers->labels = ARENA_NEW(job_memory(s->job), char *, count)))
        return error_memory(err);
    for (size_t i = 0; i < count; i++) {
        answers->labels[answers->n_labels++] =
            (char *)(adapters ? drover_adapter_label(s->adapter, i)
                              : drover_model_get_info(s->model)->labels[i]);
    }
    return DROVER_OK;
}

static bool start_alike(const drover_example *a, const drover_example *b) {
    return a->length > 1 && b->length > 1 && a->tokens[0] == b->tokens[0] && a->tokens[1] == b->tokens[1];
}

/* A piece runs on a little rather than part two rows that may share a prefix. */
static size_t piece_end(const request_shard *s, size_t start) {
    double fitting = PIECE_WORK / (double)drover_model_get_info(s->model)->parameters;
    size_t most = (size_t)fmin(fmax(fitting, PIECE_MIN_TOKENS), PIECE_MAX_TOKENS);
    size_t tokens = s->rows[start].length;
    size_t end = start + 1;
    while (end < s->count &&
           tokens < (start_alike(&s->rows[end - 1], &s->rows[end]) ? most + most / 4 : most))
        tokens += s->rows[end++].length;
    return end;
}

static void count_row(request_shard *s, const drover_example *row, const float *logits) {
    const Drover__Requests *requests = s->spec->requests;
    char *const *labels = requests_logit_labels(requests, &s->answers);
    if (!labels || row->label < 0 || (size_t)row->label >= requests->n_example_labels)
        return;
    const char *predicted = labels[requests_best_logit(logits, s->answers.logit_count)];
    s->scored++;
    s->correct += strcasecmp(predicted, requests->example_labels[row->label]) == 0;
}

drover_status shard_answer_logits(request_shard *s, drover_error *err) {
    Drover__Answers *answers = &s->answers;
    bool by_tokens;
    TRY(name_logits(s, &by_tokens, err));
    size_t width = answers->logit_count;
    answers->n_logits = answers->n_log_probs = s->count * width;
    answers->logits = ARENA_NEW(job_memory(s->job), float, answers->n_logits);
    answers->log_probs = ARENA_NEW(job_memory(s->job), float, answers->n_logits);
    TRY(arena_status(job_memory(s->job), err));
    for (size_t start = 0, end = 0; start < s->count; start = end) {
        end = piece_end(s, start);
        float *logits = answers->logits + start * width;
        TRY(by_tokens ? drover_eval_choices(s->model, s->rows + start, end - start,
                                            s->spec->requests->answer_tokens, width, logits, err)
                      : drover_eval_classify(s->model, s->rows + start, end - start, logits, err));
        for (size_t i = start; i < end; i++) {
            drover_log_softmax(answers->logits + i * width, width, answers->log_probs + i * width);
            count_row(s, &s->rows[i], answers->logits + i * width);
        }
        if (!shard_report(s, end) && end < s->count)
            return error_set(err, DROVER_ERROR_INTERRUPTED, "the scoring was interrupted");
    }
    return DROVER_OK;
}
