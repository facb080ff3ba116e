#include "worker/jobs/stage/full.h"

#include <drover/analysis.h>

#include "proto/conventions.h"
#include "worker/jobs/inputs.h"
#include "worker/jobs/outputs.h"

#define GENERATION_FILE "generation_config.json"

static drover_status merge(stage_full *full, job_context *job, drover_adapter *const *parts, size_t count,
                           drover_error *err) {
    char folder[PATH_MAX];
    drover_adapter *whole;
    TRY(outputs_make_folder(job, "start", folder, err));
    TRY(drover_adapter_concat((const drover_adapter *const *)parts, count, &whole, err));
    drover_status status =
        drover_adapter_merge(&full->files, whole, DROVER_DTYPE_FP32, folder, &(drover_merge_report){0}, err);
    drover_adapter_free(whole);
    TRY(status);
    drover_files_free(&full->files);
    drover_model_info_free(full->start);
    full->start = NULL;
    full->merged = true;
    TRY(drover_files_from_folder(folder, &full->files, err));
    return drover_model_describe(&full->files, &full->start, err);
}

drover_status stage_full_find(stage_full *full, job_context *job, const Drover__Result *parent,
                              drover_error *err) {
    const Drover__StageJob *spec = job_spec(job)->stage;
    job_unload(job);
    full->source = inputs_staged_model(job, spec->model, parent);
    TRY(arena_status(job_memory(job), err));
    const Drover__Folder *folder = full->source ? full->source->folder : NULL, *first = spec->init_adapter;
    if (!folder)
        return error_input(err, "the job names no model");
    TRY(inputs_list_files(job, folder->files, folder->n_files, "", &full->files, err));
    TRY(drover_files_set_label(&full->files, "the model", err));
    TRY(drover_model_describe(&full->files, &full->start, err));

    drover_adapter *parts[2] = {0};
    size_t count = 0;
    drover_status status = DROVER_OK;
    if (inputs_has_adapter(parent))
        status = inputs_load_adapter(job, parent->files, parent->n_files, STAGE_ADAPTER_PREFIX, full->start,
                                     &parts[count++], err);
    if (status == DROVER_OK && first)
        status =
            inputs_load_adapter(job, first->files, first->n_files, "", full->start, &parts[count++], err);
    if (status == DROVER_OK && count)
        status = merge(full, job, parts, count, err);
    drover_adapter_free(parts[0]);
    drover_adapter_free(parts[1]);
    return status;
}

drover_status stage_full_open(stage_full *full, job_context *job, const drover_head_config *head,
                              drover_error *err) {
    const Drover__StageJob *spec = job_spec(job)->stage;
    const drover_context_options options = {.threads = job_worker(job)->threads,
                                            .backend = (drover_backend)spec->model->backend};
    const drover_full_config config = {.head = head,
                                       .seed = spec->seed,
                                       .stage = spec->index,
                                       .frozen_layers = spec->frozen_layers,
                                       .added_tokens = spec->added_tokens,
                                       .added_token_count = spec->n_added_tokens};
    TRY(drover_context_create(&options, &full->engine, err));
    drover_team team = job_team(job);
    team.sends_weights = full->merged; /* Only this worker has the merge. */
    TRY(drover_full_model_open_in_team(full->engine, &full->files, (drover_precision)spec->model->precision,
                                       &config, team.size > 1 ? &team : NULL, &full->model, err));
    /* A linked file may have been rewritten while it was read. */
    return blob_store_check_links(job_store(job), &full->source->base, err);
}

drover_status stage_full_save(const stage_full *full, job_context *job, drover_error *err) {
    char folder[PATH_MAX];
    TRY(outputs_make_folder(job, STAGE_MODEL_PREFIX, folder, err));
    TRY(drover_full_model_save(full->model, &full->files, folder, err));
    TRY(blob_store_check_links(job_store(job), &full->source->base, err)); /* It read the frozen weights. */
    TRY(outputs_add_folder(job, folder, STAGE_MODEL_PREFIX, err));
    /* Later jobs find the model's stop tokens here. */
    const Drover__Folder *source = full->source->folder;
    const Drover__Blob *settings = codec_find_file(source->files, source->n_files, GENERATION_FILE);
    return settings ? job_add_blob(job, STAGE_MODEL_PREFIX GENERATION_FILE, settings, err) : DROVER_OK;
}

void stage_full_free(stage_full *full) {
    drover_full_model_close(full->model);
    drover_context_free(full->engine);
    drover_model_info_free(full->start);
    drover_files_free(&full->files);
    *full = (stage_full){0};
}
