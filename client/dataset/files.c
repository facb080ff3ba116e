#include "client/dataset/files.h"

#include <stdlib.h>

#include "client/hub/hub.h"

drover_status dataset_find_files(const config_dataset *dataset, dataset_files *out, drover_error *err) {
    char *path;
    TRY(hub_resolve_data(dataset->path, NULL, &path, err));
    if ((out->items = ARENA_NEW(&out->memory, dataset_file, 1)))
        out->items[out->count++] = (dataset_file){dataset->path, arena_strdup(&out->memory, path)};
    free(path);
    return arena_status(&out->memory, err);
}

void dataset_files_free(dataset_files *files) {
    arena_free(&files->memory);
    *files = (dataset_files){0};
}
