#include "proto/released.h"

#include "common/mnli.h"
#include "proto/codec.h"

static Drover__Requests *mnli_requests(int32_t *answer_tokens, size_t count, arena *memory) {
    Drover__Requests *requests = CODEC_NEW(memory, Requests, requests);
    char **labels = arena_copy(memory, mnli_label_names, sizeof mnli_label_names);
    if (!requests || !labels)
        return NULL;
    requests->kind = DROVER__REQUEST_KIND__REQUEST_KIND_LOGITS;
    requests->answer_tokens = answer_tokens;
    requests->n_answer_tokens = count;
    requests->logit_labels = labels;
    requests->n_logit_labels = count ? MNLI_LABELS : 0;
    requests->example_labels = (char **)mnli_label_names;
    requests->n_example_labels = MNLI_LABELS;
    return requests;
}

Drover__Requests *released_validation_requests(const Drover__ValidationScorer *scorer, bool of_stage,
                                               arena *memory) {
    Drover__Requests *requests = mnli_requests(scorer->answer_tokens, scorer->n_answer_tokens, memory);
    if (!requests || scorer->n_head_rows != MNLI_LABELS)
        return requests;
    for (size_t i = 0; i < MNLI_LABELS; i++)
        requests->logit_labels[scorer->head_rows[i] % MNLI_LABELS] = (char *)mnli_label_names[i];
    requests->n_logit_labels = MNLI_LABELS;
    requests->classifier_first = of_stage;
    return requests;
}

Drover__Requests *released_evaluation_requests(const Drover__EvaluationJob *job, arena *memory) {
    Drover__Requests *requests = job->mnli ? mnli_requests(job->answer_tokens, job->n_answer_tokens, memory)
                                           : CODEC_NEW(memory, Requests, requests);
    if (!requests)
        return NULL;
    requests->classifier_first = job->mnli;
    if (job->max_new_tokens) {
        requests->kind = DROVER__REQUEST_KIND__REQUEST_KIND_REPLY;
        requests->max_new_tokens = job->max_new_tokens;
        requests->stop_tokens = job->stop_tokens;
        requests->n_stop_tokens = job->n_stop_tokens;
    }
    return requests;
}

static void take_validation(const Drover__ValidationJob *old, bool of_stage, arena *memory,
                            Drover__RequestJob *out) {
    static const Drover__ValidationScorer no_scorer = DROVER__VALIDATION_SCORER__INIT;
    const Drover__ValidationScorer *scorer = old->scorer ? old->scorer : &no_scorer;
    out->model = old->model;
    out->adapter = scorer->adapter;
    out->numbers = old->rows;
    out->n_numbers = old->n_rows;
    if ((out->requests = released_validation_requests(scorer, of_stage, memory)))
        out->requests->examples = old->examples;
}

static void take_evaluation(const Drover__EvaluationJob *old, arena *memory, Drover__RequestJob *out) {
    out->model = old->model;
    out->numbers = ARENA_NEW(memory, uint32_t, old->rows);
    for (uint32_t i = 0; out->numbers && i < old->rows; i++)
        out->numbers[out->n_numbers++] = old->first_row + i;
    if ((out->requests = released_evaluation_requests(old, memory)))
        out->requests->examples = old->examples;
}

const Drover__RequestJob *released_request_job(const Drover__Job *job, arena *memory) {
    if (job->kind_case == DROVER__JOB__KIND_REQUESTS)
        return job->requests;
    bool validation = job->kind_case == DROVER__JOB__KIND_VALIDATION;
    Drover__RequestJob *out = validation || job->kind_case == DROVER__JOB__KIND_EVALUATION
                                  ? CODEC_NEW(memory, RequestJob, request_job)
                                  : NULL;
    if (!out)
        return NULL;
    if (validation)
        take_validation(job->validation, job->n_parents > 0, memory, out);
    else
        take_evaluation(job->evaluation, memory, out);
    out->rows = (uint32_t)out->n_numbers;
    return memory->failed ? NULL : out;
}
