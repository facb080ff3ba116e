/* The runner of one shard of requests, whatever task they come from. */
#include "common/clock.h"
#include "proto/released.h"
#include "worker/jobs/evaluation/shard.h"
#include "worker/jobs/inputs.h"
#include "worker/jobs/outputs.h"

static drover_status load_rows(request_shard *s, drover_error *err) {
    const drover_example *all = NULL;
    size_t count = 0;
    TRY(job_open_examples(s->job, s->spec->requests->examples, &all, &count, err));
    if (!(s->rows = ARENA_NEW(job_memory(s->job), drover_example, s->spec->n_numbers)))
        return error_memory(err);
    for (; s->count < s->spec->n_numbers; s->count++) {
        uint32_t number = s->spec->numbers[s->count];
        if (number >= count)
            return error_input(err, "the shard names request %u, of only %zu", number, count);
        s->rows[s->count] = all[number];
    }
    return DROVER_OK;
}

static drover_status open_target(request_shard *s, drover_error *err) {
    const Drover__Result *stage = job_parent(s->job, 0);
    const Drover__Folder *folder = s->spec->adapter;
    TRY(inputs_open_staged(s->job, s->spec->model, stage, &s->model, &s->adapter, err));
    if (folder && !stage)
        TRY(inputs_load_adapter(s->job, folder->files, folder->n_files, "", drover_model_get_info(s->model),
                                &s->adapter, err));
    const drover_adapter *frozen = s->adapter;
    return frozen ? drover_model_attach(s->model, &frozen, 1, NULL, err) : DROVER_OK;
}

static drover_status add_answers(request_shard *s, drover_error *err) {
    hash256 job_hash = codec_hash(&s->spec->base, CODEC_WITHOUT_INCIDENTAL);
    Drover__Answers answers = s->answers;
    answers.job_hash = (ProtobufCBinaryData){HASH_BYTES, job_hash.bytes};
    hash256 parent_hash;
    const Drover__Result *stage = job_parent(s->job, 0);
    if (stage) {
        Drover__Folder files = DROVER__FOLDER__INIT;
        files.files = stage->files;
        files.n_files = stage->n_files;
        parent_hash = codec_hash(&files.base, CODEC_WITHOUT_INCIDENTAL);
        answers.parent_hash = (ProtobufCBinaryData){HASH_BYTES, parent_hash.bytes};
    }
    answers.numbers = s->spec->numbers;
    answers.n_numbers = s->count;
    return outputs_add_message(s->job, "answers", &answers.base, err);
}

static drover_status answer(request_shard *s, drover_error *err) {
    if (!s->spec)
        return error_memory(err);
    if (!s->spec->requests)
        return error_input(err, "the job has no requests");
    TRY(load_rows(s, err));
    TRY(open_target(s, err));
    s->started_s = clock_now_s();
    shard_report(s, 0);
    switch (s->spec->requests->kind) {
    case DROVER__REQUEST_KIND__REQUEST_KIND_LOGITS: TRY(shard_answer_logits(s, err)); break;
    case DROVER__REQUEST_KIND__REQUEST_KIND_REPLY: TRY(shard_answer_replies(s, err)); break;
    default: TRY(shard_answer_likelihoods(s, err)); break;
    }
    return add_answers(s, err);
}

drover_status job_run_evaluation(job_context *job, drover_error *err) {
    request_shard s = {.job = job,
                       .spec = released_request_job(job_spec(job), job_memory(job)),
                       .answers = DROVER__ANSWERS__INIT};
    drover_status status = answer(&s, err);
    drover_adapter_free(s.adapter);
    return status;
}
