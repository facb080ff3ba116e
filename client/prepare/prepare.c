#include "client/prepare/cache.h"

#include <string.h>

#include "client/prepare/evaluation/finish.h"
#include "client/prepare/evaluation/tasks.h"
#include "client/prepare/revision.h"
#include "client/prepare/search.h"
#include "common/json.h"
#include "common/version.h"

struct blob_numbers {
    text_table hashes;
};

const prepared_blob *prepare_find_blob(const preparation *prepared, const Drover__Blob *blob) {
    const prepared_blob *blobs = BUFFER_ITEMS(&prepared->blobs, prepared_blob);
    hash256 hash = codec_blob_hash(blob);
    uint32_t number =
        prepared->numbers ? text_table_find(&prepared->numbers->hashes, hash.bytes, HASH_BYTES) : TABLE_NONE;
    return number < BUFFER_COUNT(&prepared->blobs, prepared_blob) ? &blobs[number] : NULL;
}

drover_status prepare_keep_blob(preparation *prepared, const prepared_blob *item, drover_error *err) {
    if (!prepared->numbers)
        prepared->numbers = ARENA_NEW(&prepared->memory, struct blob_numbers, 1);
    if (!prepared->numbers ||
        text_table_add(&prepared->numbers->hashes, item->blob->hash.data, HASH_BYTES) == TABLE_NONE)
        return error_memory(err);
    buffer_append(&prepared->blobs, item, sizeof *item);
    return buffer_status(&prepared->blobs, err);
}

static char *grid_json(const config *variant, arena *memory) {
    buffer text = {0};
    for (size_t i = 0; i < variant->grid.count; i++) {
        const config_grid_value *value = &variant->grid.items[i];
        buffer_append_text(&text, i ? ", " : "");
        json_write_string(&text, value->key, strlen(value->key));
        buffer_printf(&text, ": %s", value->value.json);
    }
    char *json = arena_printf(memory, "{%s}", buffer_text(&text));
    memory->failed |= text.failed;
    buffer_free(&text);
    return json;
}

static drover_status prepare_variant(preparer *p, task_catalog *task_files, drover_error *err) {
    const config *c = p->config;
    /* Adapters name this as their base, and a path from the config's folder would be of no use there. */
    const char *base_model = c->experiment.base_model.source;
    p->variant->name = arena_strdup(p->memory, c->variant ? c->variant : "");
    p->variant->base_model = arena_strdup(p->memory, base_model ? base_model : "");
    p->variant->team_size = c->experiment.tensor_parallel > 1 ? c->experiment.tensor_parallel : 0;
    p->variant->grid_json = grid_json(c, p->memory);
    TRY(arena_status(p->memory, err));
    TRY(preparer_add_bytes(p, c->resolved_yaml, strlen(c->resolved_yaml), &p->variant->resolved_config, err));
    if (p->preview && c->variant)
        buffer_printf(p->preview, "Variant %s\n\n", c->variant);
    if (p->preview && p->variant->team_size)
        buffer_printf(
            p->preview,
            "Each job that runs a model takes a team of %u workers, which hold it between them.\n\n",
            p->variant->team_size);
    if (c->experiment.chat_template)
        TRY(preparer_note_file(p, &c->experiment.chat_template, NULL, err));
    if (c->stages.count)
        TRY(prepare_stages(p, err));
    if (c->validation)
        TRY(prepare_validation(p, err));
    if (c->evaluation)
        TRY(prepare_tasks(p, task_files, err));
    if (p->variant->evaluation)
        TRY(evaluation_finish(p, err));
    if (c->sweep)
        TRY(prepare_sweep(p, err));
    return arena_status(p->memory, err);
}

static drover_status fill_submission(preparer *p, const config_set *configs, task_catalog *task_files,
                                     Drover__Submission *submission, drover_error *err) {
    const config_experiment *experiment = &configs->variants[0].experiment;
    submission->name = arena_strdup(p->memory, experiment->name);
    submission->output_dir = arena_strdup(p->memory, experiment->output_dir);
    submission->version = arena_printf(p->memory, "%s (commit %s)", version_number, version_commit);
    submission->numerics = DROVER_NUMERICS_VERSION;
    prepare_revision(configs->variants[0].dir, p->memory, submission);
    submission->variants = ARENA_NEW(p->memory, Drover__Variant *, configs->count);
    TRY(arena_status(p->memory, err));
    TRY(preparer_add_bytes(p, configs->resolved_yaml, strlen(configs->resolved_yaml),
                           &submission->resolved_config, err));
    const config_search *search = configs->variants[0].search;
    buffer *preview = p->preview;
    for (size_t i = 0; i < configs->count; i++) {
        p->config = &configs->variants[i];
        p->preview = i > 0 && search && search->trials ? NULL : preview;
        p->variant = submission->variants[submission->n_variants++] = CODEC_NEW(p->memory, Variant, variant);
        if (!p->variant)
            return error_memory(err);
        if (prepare_variant(p, task_files, err) != DROVER_OK)
            return p->config->variant ? error_set(err, error_status(err), "%s (in the variant %s)",
                                                  err->message, p->config->variant)
                                      : error_status(err);
    }
    if (search)
        TRY(prepare_search(configs, submission, p->memory, preview, err));
    submission->sources = arena_copy(p->memory, p->cache->sources.data, p->cache->sources.size);
    submission->n_sources = BUFFER_COUNT(&p->cache->sources, Drover__Source *);
    return arena_status(p->memory, err);
}

drover_status prepare_run(const config_set *configs, bool preview, preparation *out, drover_error *err) {
    *out = (preparation){0};
    struct prepare_cache cache = {.out = out};
    preparer p = {.configs = configs,
                  .memory = &out->memory,
                  .preview = preview ? &out->preview : NULL,
                  .cache = &cache};
    task_catalog task_files = {.memory = &out->memory};
    out->submission = CODEC_NEW(&out->memory, Submission, submission);
    drover_status status =
        out->submission ? fill_submission(&p, configs, &task_files, out->submission, err) : error_memory(err);
    if (status == DROVER_OK)
        status = buffer_status(&out->preview, err);
    task_catalog_free(&task_files);
    prepare_cache_free(&cache);
    if (status != DROVER_OK)
        prepare_free(out);
    return status;
}

void prepare_free(preparation *prepared) {
    buffer_free(&prepared->blobs);
    if (prepared->numbers)
        text_table_free(&prepared->numbers->hashes);
    buffer_free(&prepared->preview);
    arena_free(&prepared->memory);
    *prepared = (preparation){0};
}
