#include <drover/files.h>

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/file.h"

static drover_status replace_text(char **slot, const char *text, drover_error *err) {
    char *copy = strdup(text);
    if (!copy)
        return error_memory(err);
    free(*slot);
    *slot = copy;
    return DROVER_OK;
}

drover_status drover_files_add(drover_files *files, const char *name, const char *path, drover_error *err) {
    size_t at = files->count;
    while (at > 0 && strcmp(files->items[at - 1].name, name) >= 0)
        at--;
    if (at < files->count && strcmp(files->items[at].name, name) == 0)
        return replace_text(&files->items[at].path, path, err);

    drover_file *items = realloc(files->items, (files->count + 1) * sizeof *items);
    if (!items)
        return error_memory(err);
    files->items = items;
    drover_file file = {strdup(name), strdup(path)};
    if (!file.name || !file.path) {
        free(file.name);
        free(file.path);
        return error_memory(err);
    }
    memmove(items + at + 1, items + at, (files->count++ - at) * sizeof *items);
    items[at] = file;
    return DROVER_OK;
}

drover_status drover_files_set_label(drover_files *files, const char *label, drover_error *err) {
    return replace_text(&files->label, label, err);
}

drover_status drover_files_from_folder(const char *folder, drover_files *files, drover_error *err) {
    *files = (drover_files){0};
    DIR *dir = opendir(folder);
    if (!dir)
        return error_input(err, "%s: %s", folder, strerror(errno));
    drover_status status = drover_files_set_label(files, folder, err);
    for (struct dirent *entry; status == DROVER_OK && (entry = readdir(dir));) {
        char path[PATH_MAX];
        struct stat info;
        status = path_join(path, folder, entry->d_name, err);
        if (status == DROVER_OK && stat(path, &info) == 0 && S_ISREG(info.st_mode))
            status = drover_files_add(files, entry->d_name, path, err);
    }
    closedir(dir);
    if (status != DROVER_OK)
        drover_files_free(files);
    return status;
}

const char *drover_files_label(const drover_files *files) {
    return files->label ? files->label : "the model";
}

const char *drover_files_find(const drover_files *files, const char *name) {
    for (size_t i = 0; i < files->count; i++)
        if (strcmp(files->items[i].name, name) == 0)
            return files->items[i].path;
    return NULL;
}

void drover_files_free(drover_files *files) {
    for (size_t i = 0; i < files->count; i++) {
        free(files->items[i].name);
        free(files->items[i].path);
    }
    free(files->items);
    free(files->label);
    *files = (drover_files){0};
}
