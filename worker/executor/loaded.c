/* The model and the rows that stay loaded from one job to the next. */
#include <drover/adapter.h>

#include "worker/executor/context.h"
#include "worker/jobs/inputs.h"

static void close_model(executor *host) {
    if (host->model)
        drover_model_close(host->model);
    if (host->engine)
        drover_context_free(host->engine);
    host->model = NULL;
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
    if (status == DROVER_OK)
        status =
            drover_model_open(host->engine, &files, (drover_precision)spec->precision, &host->model, err);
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
    if (host->model && hash_equal(&key, &host->model_key)) {
        status = drover_model_attach(host->model, NULL, 0, NULL, err);
    } else {
        close_model(host);
        host->model_key = key;
        status = load_model(job, spec, err);
    }
    if (status != DROVER_OK)
        close_model(host);
    *model = host->model;
    return status;
}
