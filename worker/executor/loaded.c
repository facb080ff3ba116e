/* The model and the rows that stay loaded from one job to the next. */
#include <drover/adapter.h>

#include "worker/executor/context.h"
#include "worker/jobs/inputs.h"
#include "worker/team_inputs.h"

static void close_model(executor *host) {
    if (host->model)
        drover_model_close(host->model);
    drover_member_free(host->member);
    if (host->engine)
        drover_context_free(host->engine);
    host->model = NULL;
    host->member = NULL;
    host->engine = NULL;
}

static void close_examples(executor *host) {
    arena_free(&host->examples.memory);
    host->examples.rows = NULL;
}

void executor_unload(executor *host) {
    close_model(host);
    close_examples(host);
}

void job_unload(job_context *job) {
    executor_unload(job->host);
}

drover_status job_open_examples(job_context *job, const Drover__Blob *blob, const drover_example **rows,
                                size_t *count, drover_error *err) {
    if (!blob)
        return error_input(err, "the job names no examples");
    executor *host = job->host;
    hash256 hash = codec_blob_hash(blob);
    if (!host->examples.rows || !hash_equal(&hash, &host->examples.blob)) {
        close_examples(host);
        host->examples.blob = hash;
        TRY(inputs_load_examples(job, blob, &host->examples.memory, &host->examples.rows,
                                 &host->examples.count, err));
    }
    *rows = host->examples.rows;
    *count = host->examples.count;
    return DROVER_OK;
}

static drover_status load_model(job_context *job, const Drover__Model *spec, drover_error *err) {
    executor *host = job->host;
    drover_context_options options = {.threads = job_worker(job)->threads,
                                      .backend = (drover_backend)spec->backend};
    TRY(drover_context_create(&options, &host->engine, err));
    drover_files files;
    TRY(inputs_list_files(job, spec->folder->files, spec->folder->n_files, "", &files, err));
    drover_status status = drover_files_set_label(&files, "the model", err);
    drover_team team = job_team(job);
    host->team_size = team.size;
    if (status == DROVER_OK && job->assignment->captain)
        status = drover_member_create(host->engine, &files, &host->member, err);
    else if (status == DROVER_OK)
        status = drover_model_open_in_team(host->engine, &files, (drover_precision)spec->precision,
                                           team.size > 1 ? &team : NULL, &host->model, err);
    drover_files_free(&files);
    /* A linked file may have been rewritten while it was read. */
    return status == DROVER_OK ? blob_store_check_links(job_store(job), &spec->base, err) : status;
}

drover_status job_open_model(job_context *job, const Drover__Model *spec, drover_model **model,
                             drover_error *err) {
    if (!spec || !spec->folder)
        return error_input(err, "the job names no model");
    executor *host = job->host;
    hash256 key = codec_hash(&spec->base, CODEC_ALL_FIELDS);
    drover_status status;
    drover_team team = job_team(job);
    if (host->model && host->team_size == team.size && hash_equal(&key, &host->model_key)) {
        status = drover_model_attach(host->model, NULL, 0, NULL, err);
        if (status == DROVER_OK && team.size > 1)
            status = drover_model_set_team(host->model, &team, err);
    } else {
        close_model(host);
        host->model_key = key;
        status = load_model(job, spec, err);
        job_hang_up(job);
    }
    if (status != DROVER_OK)
        close_model(host);
    *model = host->model;
    return status;
}

drover_status job_open_member(job_context *job, drover_member **member, drover_error *err) {
    const Drover__Model *spec = inputs_staged_model(job, team_model(job_spec(job)), job_parent(job, 0));
    TRY(arena_status(job_memory(job), err));
    if (!spec || !spec->folder)
        return error_input(err, "the job names no model");
    executor *host = job->host;
    hash256 key = codec_hash(&spec->base, CODEC_ALL_FIELDS);
    drover_status status = DROVER_OK;
    if (!host->member || !hash_equal(&key, &host->model_key)) {
        executor_unload(host);
        host->model_key = key;
        status = load_model(job, spec, err);
    }
    if (status != DROVER_OK)
        close_model(host);
    *member = host->member;
    return status;
}
