/* The runner of one shard of requests, whatever task they come from. */
#include "common/clock.h"
#include "proto/released.h"
#include "worker/jobs/evaluation/shard.h"
#include "worker/jobs/inputs.h"
#include "worker/jobs/outputs.h"

/* Unless the job names its examples, its last parent made them. */
static drover_status find_inputs(request_shard *s, const Drover__Blob **examples, drover_error *err) {
    size_t parents = 0;
    while (job_parent(s->job, parents))
        parents++;
    *examples = s->spec->requests->examples;
    if (!*examples) {
        const Drover__Result *maker = parents ? job_parent(s->job, --parents) : NULL;
        *examples = maker ? codec_find_file(maker->files, maker->n_files, "examples") : NULL;
        if (!*examples)
            return error_input(err, "the job has no examples");
    }
    s->stage = parents ? job_parent(s->job, 0) : NULL;
    return DROVER_OK;
}

/* Gives the shard a job that lists its part of the pairs. */
static drover_status number_part(request_shard *s, uint64_t pairs, drover_error *err) {
    if (s->spec->part >= s->spec->parts)
        return error_input(err, "the shard is part %u of only %u", s->spec->part, s->spec->parts);
    uint64_t first = pairs * s->spec->part / s->spec->parts,
             end = pairs * (s->spec->part + 1) / s->spec->parts;
    Drover__RequestJob *listed = arena_copy(job_memory(s->job), s->spec, sizeof *s->spec);
    if (!listed || !(listed->numbers = ARENA_NEW(job_memory(s->job), uint32_t, 2 * (end - first))))
        return error_memory(err);
    listed->rows = (uint32_t)(end - first);
    for (listed->n_numbers = 0; listed->n_numbers < 2 * (end - first); listed->n_numbers++)
        listed->numbers[listed->n_numbers] = (uint32_t)(2 * first + listed->n_numbers);
    s->spec = listed;
    return DROVER_OK;
}

static drover_status load_rows(request_shard *s, drover_error *err) {
    const drover_example *all = NULL;
    size_t count = 0;
    const Drover__Blob *examples = NULL;
    TRY(find_inputs(s, &examples, err));
    TRY(job_open_examples(s->job, examples, &all, &count, err));
    if (s->spec->parts)
        TRY(number_part(s, count / 2, err));
    if (!(s->rows = ARENA_NEW(job_memory(s->job), drover_example, s->spec->n_numbers)))
        return error_memory(err);
    for (; s->count < s->spec->n_numbers; s->count++) {
        uint32_t number = s->spec->numbers[s->count], replies = s->spec->requests->replies;
        uint32_t example = replies ? number / replies : number;
        if (example >= count)
            return error_input(err, "the shard names request %u, of only %zu", number, count);
        s->rows[s->count] = all[example];
        if (replies)
            s->rows[s->count].id = drover_reply_id((uint32_t)all[example].label, number % replies);
    }
    return DROVER_OK;
}

static drover_status open_target(request_shard *s, drover_error *err) {
    const Drover__Result *stage = s->stage;
    const Drover__Folder *folder = s->spec->adapter;
    TRY(inputs_open_staged(s->job, s->spec->model, stage, &s->model, &s->adapter, err));
    if (folder)
        TRY(inputs_load_adapter(s->job, folder->files, folder->n_files, "", drover_model_get_info(s->model),
                                s->adapter ? &s->second_adapter : &s->adapter, err));
    const drover_adapter *frozen[] = {s->adapter, s->second_adapter};
    return s->adapter ? drover_model_attach(s->model, frozen, s->second_adapter ? 2 : 1, NULL, err)
                      : DROVER_OK;
}

static drover_status add_answers(request_shard *s, drover_error *err) {
    hash256 job_hash = codec_hash(&s->spec->base, CODEC_WITHOUT_INCIDENTAL);
    Drover__Answers answers = s->answers;
    answers.job_hash = (ProtobufCBinaryData){HASH_BYTES, job_hash.bytes};
    hash256 parent_hash;
    const Drover__Result *stage = s->stage;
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
    drover_adapter_free(s.second_adapter);
    return status;
}
