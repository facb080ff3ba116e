#include "client/prepare/cache.h"

#include <stdlib.h>
#include <string.h>

#include "client/dataset/files.h"
#include "client/hub/hub.h"
#include "client/prepare/file_hash.h"
#include "common/file.h"

_Static_assert((int)DROVER__PRECISION__PRECISION_AS_STORED == (int)DROVER_PRECISION_AS_STORED &&
                   (int)DROVER__BACKEND__BACKEND_BLAS == (int)DROVER_BACKEND_BLAS,
               "the messages' enums must have the engine's values");

typedef struct {
    const char *source;
    const char *chat_template; /* It replaces the tokenizer's own for good. */
    hub_want want;
    prepared_model *model;
} cached_model;

void prepare_cache_free(struct prepare_cache *cache) {
    for (size_t i = 0; i < BUFFER_COUNT(&cache->models, cached_model); i++) {
        prepared_model *model = BUFFER_ITEMS(&cache->models, cached_model)[i].model;
        drover_files_free(&model->files);
        if (model->info)
            drover_model_info_free(model->info);
    }
    for (size_t i = 0; i < BUFFER_COUNT(&cache->tokenizers, drover_tokenizer *); i++)
        drover_tokenizer_free(BUFFER_ITEMS(&cache->tokenizers, drover_tokenizer *)[i]);
    buffer_free(&cache->tokenizers);
    buffer_free(&cache->usages);
    buffer_free(&cache->models);
    buffer_free(&cache->sources);
    text_table_free(&cache->source_names);
}

/* It doubles whenever its count is a power of two. */
void *preparer_list_with_room(preparer *p, void *items, size_t count) {
    if (count & (count - 1))
        return items;
    void *larger = arena_array(p->memory, count ? 2 * count : 1, sizeof(void *));
    return larger && count ? memcpy(larger, items, count * sizeof(void *)) : larger;
}

/* ---- Blobs and sources ---- */

/* The blob's bytes are those of `path`, or else `data`, which is copied. */
static drover_status add_blob(preparer *p, const hash256 *hash, uint64_t size, const char *path,
                              const void *data, Drover__Blob **blob, drover_error *err) {
    *blob = codec_new_blob(p->memory, hash, size);
    if (!*blob)
        return error_memory(err);
    if (prepare_find_blob(p->cache->out, *blob))
        return DROVER_OK;
    prepared_blob entry = {.blob = *blob};
    if (path)
        entry.path = arena_strdup(p->memory, path);
    else
        entry.data = arena_copy(p->memory, data, size);
    TRY(arena_status(p->memory, err));
    return prepare_keep_blob(p->cache->out, &entry, err);
}

static bool has_source(const preparer *p, const char *name) {
    return text_table_find(&p->cache->source_names, name, strlen(name)) != TABLE_NONE;
}

static drover_status add_source(preparer *p, const char *name, const hash256 *hash, drover_error *err) {
    if (has_source(p, name))
        return DROVER_OK;
    Drover__Source *source = CODEC_NEW(p->memory, Source, source);
    if (!source || text_table_add(&p->cache->source_names, name, strlen(name)) == TABLE_NONE)
        return error_memory(err);
    source->name = arena_strdup(p->memory, name);
    source->hash = (ProtobufCBinaryData){HASH_BYTES, arena_copy(p->memory, hash->bytes, HASH_BYTES)};
    TRY(arena_status(p->memory, err));
    buffer_append(&p->cache->sources, &source, sizeof source);
    return buffer_status(&p->cache->sources, err);
}

static drover_status add_named_file(preparer *p, const char *name, const char *path, Drover__Blob **blob,
                                    drover_error *err) {
    hash256 hash;
    uint64_t size;
    TRY(file_hash_remembered(path, &hash, &size, err));
    TRY(add_source(p, name, &hash, err));
    return add_blob(p, &hash, size, path, NULL, blob, err);
}

drover_status preparer_add_file(preparer *p, const char *path, Drover__Blob **blob, drover_error *err) {
    return add_named_file(p, path, path, blob, err);
}

drover_status preparer_add_known_file(preparer *p, const char *path, Drover__Blob **blob, drover_error *err) {
    hash256 hash;
    uint64_t size;
    TRY(file_hash_remembered(path, &hash, &size, err));
    return add_blob(p, &hash, size, path, NULL, blob, err);
}

drover_status preparer_add_bytes(preparer *p, const void *data, size_t size, Drover__Blob **blob,
                                 drover_error *err) {
    hash256 hash = hash_bytes(data, size);
    return add_blob(p, &hash, size, NULL, data, blob, err);
}

drover_status preparer_add_message(preparer *p, const ProtobufCMessage *message, Drover__Blob **blob,
                                   drover_error *err) {
    buffer bytes = {0};
    codec_pack(message, &bytes);
    drover_status status =
        bytes.failed ? error_memory(err) : preparer_add_bytes(p, bytes.data, bytes.size, blob, err);
    buffer_free(&bytes);
    return status;
}

static drover_status note_path(preparer *p, const char *name, const char *path, drover_error *err) {
    hash256 hash;
    uint64_t size;
    TRY(file_hash_remembered(path, &hash, &size, err));
    return add_source(p, name, &hash, err);
}

static drover_status note_file(preparer *p, const char *name, const char *where, const char **path,
                               drover_error *err) {
    char *found = NULL;
    drover_status status = hub_resolve_data(name, p->config->dir, &found, err);
    if (status == DROVER_OK)
        status = note_path(p, name, found, err);
    if (status == DROVER_OK && path && !(*path = arena_strdup(p->memory, found)))
        status = error_memory(err);
    free(found);
    return status == DROVER_OK ? status : error_wrap(err, "%s", where);
}

drover_status preparer_note_source(preparer *p, const config_dataset *dataset, drover_error *err) {
    dataset_files files = {0};
    drover_status status = dataset_find_files(dataset, &files, err);
    for (size_t i = 0; i < files.count && status == DROVER_OK; i++)
        if (!has_source(p, files.items[i].name))
            status = note_path(p, files.items[i].name, files.items[i].path, err);
    dataset_files_free(&files);
    return status;
}

drover_status preparer_note_file(preparer *p, const char *const *field, const char **path,
                                 drover_error *err) {
    return note_file(p, *field, config_where(p->config, field), path, err);
}

/* ---- Models and adapters ---- */

static drover_status make_folder(preparer *p, const char *label, prepared_model *model, drover_error *err) {
    Drover__Folder *folder = CODEC_NEW(p->memory, Folder, folder);
    Drover__File **files = ARENA_NEW(p->memory, Drover__File *, model->files.count);
    if (!folder || !files)
        return error_memory(err);
    folder->files = files;
    for (const drover_file *file = model->files.items; file < model->files.items + model->files.count;
         file++) {
        char name[PATH_MAX];
        Drover__Blob *blob;
        TRY(path_join(name, label, file->name, err));
        /* Of an adapter's side files, workers read only what decodes a reply. */
        if (!model->info && usage_is_side_file(file->name) && !usage_is_tokenizer_file(file->name)) {
            TRY(note_path(p, name, file->path, err));
            continue;
        }
        TRY(add_named_file(p, name, file->path, &blob, err));
        files[folder->n_files++] = codec_new_file(p->memory, file->name, blob);
    }
    model->folder = folder;
    return arena_status(p->memory, err);
}

static drover_status read_model(preparer *p, const config_model *name, hub_want want, prepared_model *model,
                                drover_error *err) {
    TRY(hub_resolve_model(name->source, p->config->dir, want, &model->files, err));
    if (want == HUB_MODEL) {
        drover_files files;
        TRY(drover_model_describe(&model->files, &model->info, err));
        drover_status status = preparer_side_files(p, model, &files, err);
        if (status == DROVER_OK)
            status = preparer_open_tokenizer(p, &files, &model->tokenizer, err);
        drover_files_free(&files);
        TRY(status);
    }
    return make_folder(p, name->name, model, err);
}

static drover_status find_model(preparer *p, const config_model *name, hub_want want,
                                const prepared_model **out, drover_error *err) {
    if (!name->source)
        return error_input(err, "%s: this config needs experiment.base_model", config_where(p->config, name));
    const char *template = p->config->experiment.chat_template ? p->config->experiment.chat_template : "";
    buffer *models = &p->cache->models;
    for (size_t i = 0; i < BUFFER_COUNT(models, cached_model); i++) {
        const cached_model *cached = &BUFFER_ITEMS(models, cached_model)[i];
        if (cached->want == want && cached->model->folder && strcmp(cached->source, name->source) == 0 &&
            strcmp(cached->chat_template, template) == 0) {
            *out = cached->model;
            return DROVER_OK;
        }
    }
    prepared_model *model = ARENA_NEW(p->memory, prepared_model, 1);
    cached_model *entry = model ? BUFFER_PUSH(models, cached_model) : NULL;
    if (!entry)
        return error_memory(err);
    *entry = (cached_model){name->source, template, want, model};
    *out = model;
    if (read_model(p, name, want, model, err) != DROVER_OK)
        return error_wrap(err, "%s", config_where(p->config, name));
    return DROVER_OK;
}

drover_status preparer_model(preparer *p, const config_model *model, const prepared_model **out,
                             drover_error *err) {
    return find_model(p, model, HUB_MODEL, out, err);
}

drover_status preparer_adapter(preparer *p, const config_model *adapter, const prepared_model **out,
                               drover_error *err) {
    return find_model(p, adapter, HUB_ADAPTER, out, err);
}

Drover__Model *preparer_model_message(preparer *p, const prepared_model *model, drover_precision precision,
                                      drover_backend backend) {
    Drover__Model *message = CODEC_NEW(p->memory, Model, model);
    if (!message)
        return NULL;
    message->folder = model->folder;
    message->precision = (Drover__Precision)precision;
    message->backend = (Drover__Backend)backend;
    return message;
}
