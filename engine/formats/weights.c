#include "engine/formats/weights.h"

#include <stdlib.h>
#include <string.h>

#include "common/file.h"
#include "common/json.h"
#include "common/text.h"
#include "engine/formats/directory.h"

enum { MAX_INDEX_BYTES = 64 << 20 };

struct weights {
    directory directory;
    source *sources; /* In the directory's arena. */
};

static int compare_names(const void *a, const void *b) {
    return strcmp(((const weights_tensor *)a)->name, ((const weights_tensor *)b)->name);
}

static drover_status add_file(weights *w, const drover_files *files, const char *name, drover_error *err) {
    const char *path = drover_files_find(files, name);
    if (!path)
        return error_input(err, "%s lacks the shard %s", drover_files_label(files), name);
    directory *d = &w->directory;
    source *s = ARENA_NEW(&d->arena, source, 1);
    const char *kept_name = arena_strdup(&d->arena, name);
    TRY(arena_status(&d->arena, err));

    size_t first = d->count;
    drover_status status = source_open(s, path, err);
    s->next = w->sources;
    w->sources = s;
    if (status == DROVER_OK)
        status = text_ends_with(name, ".safetensors") ? safetensors_list(s, d, err)
                                                      : torch_file_list(s, path, d, err);
    if (status != DROVER_OK)
        return error_wrap(err, "%s: %s", drover_files_label(files), name);
    for (size_t i = first; i < d->count; i++)
        d->tensors[i].tensor.file = kept_name;
    return DROVER_OK;
}

static drover_status sort_tensors(weights *w, const drover_files *files, drover_error *err) {
    const directory *d = &w->directory;
    if (d->count > 1)
        qsort(d->tensors, d->count, sizeof *d->tensors, compare_names);
    for (size_t i = 1; i < d->count; i++) {
        const weights_tensor *a = weights_at(w, i - 1), *b = weights_at(w, i);
        if (strcmp(a->name, b->name) == 0)
            return error_input(err, "%s: tensor %s is stored twice, in %s and in %s",
                               drover_files_label(files), a->name, a->file, b->file);
    }
    return DROVER_OK;
}

static drover_status add_listed_shards(weights *w, const drover_files *files, const char *index_name,
                                       json_t *map, json_t *opened, drover_error *err) {
    const char *label = drover_files_label(files), *tensor_name;
    if (json_object_size(map) == 0)
        return error_input(err, "%s: %s has no weight_map", label, index_name);
    json_t *place;
    json_object_foreach(map, tensor_name, place) {
        const char *shard = json_string_value(place);
        if (!shard || !path_stays_inside(shard))
            return error_input(err, "%s: %s does not put tensor %s in a file of the model's folder", label,
                               index_name, tensor_name);
        if (json_object_get(opened, shard))
            continue;
        if (json_object_set_new(opened, shard, json_true()) != 0)
            return error_memory(err);
        TRY(add_file(w, files, shard, err));
    }
    TRY(sort_tensors(w, files, err));
    json_object_foreach(map, tensor_name, place) {
        const weights_tensor *tensor = weights_find(w, tensor_name);
        if (!tensor || strcmp(tensor->file, json_string_value(place)) != 0)
            return error_input(err, "%s: tensor %s is not in %s, where %s puts it", label, tensor_name,
                               json_string_value(place), index_name);
    }
    return DROVER_OK;
}

static drover_status add_shards(weights *w, const drover_files *files, const char *index_name,
                                drover_error *err) {
    json_t *index;
    TRY(json_read_file(drover_files_find(files, index_name), MAX_INDEX_BYTES, &index, err));
    json_t *opened = json_object();
    drover_status status =
        add_listed_shards(w, files, index_name, json_object_get(index, "weight_map"), opened, err);
    json_decref(opened);
    json_decref(index);
    return status;
}

static drover_status add_first_form(weights *w, const drover_files *files, const char *base,
                                    drover_error *err) {
    static const char *const ENDINGS[] = {".safetensors", ".safetensors.index.json", ".bin",
                                          ".bin.index.json"};
    const char *torch_base = strcmp(base, "model") == 0 ? "pytorch_model" : base;
    for (size_t i = 0; i < ARRAY_COUNT(ENDINGS); i++) {
        char name[PATH_MAX];
        TRY(path_format(name, err, "%s%s", text_starts_with(ENDINGS[i], ".bin") ? torch_base : base,
                        ENDINGS[i]));
        if (!drover_files_find(files, name))
            continue;
        if (text_ends_with(name, ".json"))
            return add_shards(w, files, name, err);
        TRY(add_file(w, files, name, err));
        return sort_tensors(w, files, err);
    }
    return error_input(err, "%s has no weights: neither %s.safetensors nor %s.bin, whole or in shards",
                       drover_files_label(files), base, torch_base);
}

drover_status weights_open(const drover_files *files, const char *base, weights **out, drover_error *err) {
    *out = calloc(1, sizeof **out);
    if (!*out)
        return error_memory(err);
    drover_status status = add_first_form(*out, files, base, err);
    if (status != DROVER_OK) {
        weights_close(*out);
        *out = NULL;
    }
    return status;
}

void weights_close(weights *w) {
    if (!w)
        return;
    for (source *s = w->sources; s; s = s->next)
        source_close(s);
    directory_free(&w->directory);
    free(w);
}

size_t weights_count(const weights *w) {
    return w->directory.count;
}

const weights_tensor *weights_at(const weights *w, size_t index) {
    return &w->directory.tensors[index].tensor;
}

const weights_tensor *weights_find(const weights *w, const char *name) {
    const directory *d = &w->directory;
    if (d->count == 0)
        return NULL;
    return bsearch(&(weights_tensor){.name = name}, d->tensors, d->count, sizeof *d->tensors, compare_names);
}

size_t weights_index(const weights *w, const weights_tensor *tensor) {
    return (size_t)((const stored_tensor *)tensor - w->directory.tensors);
}
