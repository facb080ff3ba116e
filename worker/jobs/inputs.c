#include "worker/jobs/inputs.h"

#include <string.h>

#include "common/text.h"
#include "proto/conventions.h"

enum { FLAG_GRADED = 1, FLAG_SECOND = 2 };

/* Each replaces any of its name. */
static drover_status add_files(const job_context *job, Drover__File *const *files, size_t count,
                               const char *prefix, drover_files *out, drover_error *err) {
    for (size_t i = 0; i < count; i++) {
        if (!text_starts_with(files[i]->name, prefix))
            continue;
        char path[PATH_MAX];
        job_file_path(job, files[i], path);
        if (drover_files_add(out, files[i]->name + strlen(prefix), path, err) != DROVER_OK) {
            drover_files_free(out);
            return error_status(err);
        }
    }
    return DROVER_OK;
}

drover_status inputs_list_files(const job_context *job, Drover__File *const *files, size_t count,
                                const char *prefix, drover_files *out, drover_error *err) {
    *out = (drover_files){0};
    return add_files(job, files, count, prefix, out, err);
}

drover_status inputs_open_tokenizer(const job_context *job, const Drover__Folder *base,
                                    const Drover__Folder *adapter, const Drover__Result *stage,
                                    drover_tokenizer **tokenizer, drover_error *err) {
    drover_files files;
    TRY(inputs_list_files(job, base->files, base->n_files, "", &files, err));
    if (adapter)
        TRY(add_files(job, adapter->files, adapter->n_files, "", &files, err));
    if (stage)
        TRY(add_files(job, stage->files, stage->n_files, STAGE_TOKENIZER_PREFIX, &files, err));
    drover_status status = drover_tokenizer_open(&files, tokenizer, err);
    drover_files_free(&files);
    return status;
}

drover_status inputs_load_adapter(const job_context *job, Drover__File *const *files, size_t count,
                                  const char *prefix, const drover_model_info *base, drover_adapter **adapter,
                                  drover_error *err) {
    drover_files folder;
    TRY(inputs_list_files(job, files, count, prefix, &folder, err));
    drover_status status = drover_files_set_label(&folder, "the adapter", err);
    if (status == DROVER_OK)
        status = drover_adapter_load(&folder, base, adapter, err);
    drover_files_free(&folder);
    return status;
}

bool inputs_has_model(const Drover__Result *stage) {
    return stage && codec_find_file(stage->files, stage->n_files, STAGE_MODEL_PREFIX "config.json");
}

bool inputs_has_adapter(const Drover__Result *stage) {
    return stage &&
           !(inputs_has_model(stage) &&
             !codec_find_file(stage->files, stage->n_files, STAGE_ADAPTER_PREFIX DROVER_ADAPTER_CONFIG_FILE));
}

const Drover__Model *inputs_staged_model(job_context *job, const Drover__Model *base,
                                         const Drover__Result *stage) {
    if (!base || !inputs_has_model(stage))
        return base;
    arena *memory = job_memory(job);
    Drover__Model *model = arena_copy(memory, base, sizeof *base);
    Drover__Folder *folder = CODEC_NEW(memory, Folder, folder);
    Drover__File **files = ARENA_NEW(memory, Drover__File *, stage->n_files);
    if (memory->failed)
        return NULL;
    for (size_t i = 0; i < stage->n_files; i++)
        if (text_starts_with(stage->files[i]->name, STAGE_MODEL_PREFIX))
            files[folder->n_files++] = codec_new_file(
                memory, stage->files[i]->name + strlen(STAGE_MODEL_PREFIX), stage->files[i]->blob);
    folder->files = files;
    model->folder = folder;
    return memory->failed ? NULL : model;
}

drover_status inputs_open_staged(job_context *job, const Drover__Model *base, const Drover__Result *stage,
                                 drover_model **model, drover_adapter **adapter, drover_error *err) {
    *adapter = NULL;
    const Drover__Model *staged = inputs_staged_model(job, base, stage);
    TRY(arena_status(job_memory(job), err));
    TRY(job_open_model(job, staged, model, err));
    if (!inputs_has_adapter(stage))
        return DROVER_OK;
    return inputs_load_adapter(job, stage->files, stage->n_files, STAGE_ADAPTER_PREFIX,
                               drover_model_get_info(*model), adapter, err);
}

static drover_status check_examples(const Drover__Examples *examples, drover_error *err) {
    uint64_t tokens = 0;
    for (size_t i = 0; i < examples->n_lengths; i++)
        tokens += examples->lengths[i];
    if (tokens != examples->n_tokens || (examples->flags.len && examples->flags.len != tokens) ||
        (examples->n_labels && examples->n_labels != examples->n_lengths))
        return error_input(err, "the examples' arrays do not agree in length");
    return DROVER_OK;
}

/* Moves the second text's start into the row, which leaves in `flags` only the engine's mask. */
static void take_flags(drover_example *row, uint8_t *flags) {
    for (uint32_t i = 0; i < row->length; i++) {
        if ((flags[i] & FLAG_SECOND) && row->second_start == 0)
            row->second_start = i;
        flags[i] &= FLAG_GRADED;
    }
    row->graded = flags;
}

drover_status inputs_load_targets(const job_context *job, const Drover__Blob *blob, size_t width,
                                  arena *memory, drover_example **rows, size_t *count, const float **targets,
                                  drover_error *err) {
    Drover__Examples *examples =
        blob_store_read_message(job_store(job), blob, &drover__examples__descriptor, memory, err);
    if (!examples)
        return error_status(err);
    TRY(check_examples(examples, err));
    if (width && examples->n_targets != examples->n_lengths * width)
        return error_input(err, "the examples do not have %zu targets each", width);
    *targets = width ? examples->targets : NULL;
    *count = examples->n_lengths;
    *rows = ARENA_NEW(memory, drover_example, *count);
    if (!*rows)
        return error_memory(err);
    for (size_t i = 0, start = 0; i < *count; start += examples->lengths[i++]) {
        (*rows)[i] = (drover_example){.tokens = examples->tokens + start,
                                      .length = examples->lengths[i],
                                      .label = width                ? (int32_t)i
                                               : examples->n_labels ? examples->labels[i]
                                                                    : -1,
                                      .id = i};
        if (examples->flags.len)
            take_flags(&(*rows)[i], examples->flags.data + start);
    }
    return DROVER_OK;
}

drover_status inputs_load_examples(const job_context *job, const Drover__Blob *blob, arena *memory,
                                   drover_example **rows, size_t *count, drover_error *err) {
    const float *none;
    return inputs_load_targets(job, blob, 0, memory, rows, count, &none, err);
}
