/* The whole shard goes to the engine at once, so that a prefix that its rows share is computed once. */
#include "worker/jobs/evaluation/shard.h"

static bool report(void *shard, size_t done) {
    return shard_report(shard, done);
}

drover_status shard_answer_likelihoods(request_shard *s, drover_error *err) {
    arena *memory = job_memory(s->job);
    Drover__Answers *answers = &s->answers;
    drover_likelihood *results = ARENA_NEW(memory, drover_likelihood, s->count);
    answers->loglikelihoods = ARENA_NEW(memory, double, s->count);
    answers->graded = ARENA_NEW(memory, uint32_t, s->count);
    answers->greedy = ARENA_NEW(memory, protobuf_c_boolean, s->count);
    TRY(arena_status(memory, err));
    TRY(drover_eval_likelihood(s->model, s->rows, s->count, results, report, s, err));
    for (size_t i = 0; i < s->count; i++) {
        answers->loglikelihoods[i] = results[i].log_likelihood;
        answers->graded[i] = results[i].targets;
        answers->greedy[i] = results[i].greedy;
    }
    answers->n_loglikelihoods = answers->n_graded = answers->n_greedy = s->count;
    return DROVER_OK;
}
