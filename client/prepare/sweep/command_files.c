#include "client/prepare/sweep/command_files.h"

#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/file.h"
#include "common/table.h"
#include "common/text.h"

#define MAX_FILES 10000

typedef struct {
    preparer *preparer;
    text_table top_names;
    buffer files;                      /* Drover__File * */
    buffer executables, empty_folders; /* char * */
} gathering;

static size_t gathered(const gathering *g) {
    return BUFFER_COUNT(&g->files, Drover__File *) + BUFFER_COUNT(&g->empty_folders, char *);
}

static drover_status add_file(gathering *g, const char *path, const char *name, drover_error *err) {
    Drover__Blob *blob = NULL;
    TRY(preparer_add_file(g->preparer, path, &blob, err));
    Drover__File *file = codec_new_file(g->preparer->memory, name, blob);
    if (!file)
        return error_memory(err);
    buffer_append(&g->files, &file, sizeof file);
    if (access(path, X_OK) == 0)
        buffer_append(&g->executables, &file->name, sizeof file->name);
    return DROVER_OK;
}

static drover_status add_entry(gathering *g, const FTSENT *entry, const char *name, drover_error *err) {
    if (!name)
        return error_memory(err);
    if (!path_stays_inside(name) || text_utf8_prefix(name, strlen(name)) < strlen(name))
        return error_input(err, "%s: its name is not plain text", entry->fts_path);
    if (gathered(g) == MAX_FILES)
        return error_input(err, "files holds more than %d files; send an archive of them", MAX_FILES);
    switch (entry->fts_info) {
    case FTS_F: return add_file(g, entry->fts_path, name, err);
    case FTS_DP: buffer_append(&g->empty_folders, &name, sizeof name); return DROVER_OK;
    case FTS_DC: return error_input(err, "%s: is a link to a folder that holds it", entry->fts_path);
    case FTS_SLNONE: return error_input(err, "%s: is a link to nothing", entry->fts_path);
    case FTS_DEFAULT: return error_input(err, "%s: is neither a file nor a folder", entry->fts_path);
    default: return error_input(err, "%s: %s", entry->fts_path, strerror(entry->fts_errno));
    }
}

static int by_name(const FTSENT **a, const FTSENT **b) {
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static bool is_left_behind(const FTSENT *entry) {
    return entry->fts_level > 0 &&
           (strcmp(entry->fts_name, ".git") == 0 || strcmp(entry->fts_name, ".drover") == 0);
}

/* Links are followed, since what they lead to may not be on the worker. */
static drover_status add_folder(gathering *g, const char *path, const char *name, drover_error *err) {
    FTS *walk = fts_open((char *[]){(char *)path, NULL}, FTS_LOGICAL | FTS_NOCHDIR, by_name);
    if (!walk)
        return error_errno(err, "%s", path);
    drover_status status = DROVER_OK;
    for (FTSENT *entry; status == DROVER_OK && (entry = fts_read(walk));) {
        if (is_left_behind(entry))
            fts_set(walk, entry, FTS_SKIP);
        else if (entry->fts_info == FTS_D)
            entry->fts_number = (long)gathered(g);
        else if (entry->fts_info != FTS_DP || entry->fts_number == (long)gathered(g))
            status = add_entry(
                g, entry, arena_printf(g->preparer->memory, "%s%s", name, entry->fts_path + strlen(path)),
                err);
    }
    fts_close(walk);
    return status;
}

static drover_status add_item(gathering *g, const char *given, drover_error *err) {
    char path[PATH_MAX], real[PATH_MAX];
    TRY(path_format(path, err, "%s", given));
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
        path[--length] = '\0';
    /* "." and ".." go by the folder's own name. */
    const char *name =
        path_stays_inside(path_name(path)) || !realpath(path, real) ? path_name(path) : path_name(real);
    size_t count = text_table_count(&g->top_names);
    if (text_table_add(&g->top_names, name, strlen(name)) < count)
        return error_input(err, "two files would both be '%.100s' in the job's folder", name);
    return file_is_folder(path) ? add_folder(g, path, name, err) : add_file(g, path, name, err);
}

static void *keep(arena *memory, buffer *pointers, size_t *count) {
    void *kept = arena_copy(memory, buffer_text(pointers), pointers->size);
    *count = BUFFER_COUNT(pointers, void *);
    memory->failed |= pointers->failed;
    buffer_free(pointers);
    return kept;
}

drover_status command_files_add(preparer *p, Drover__CommandSweep *sweep, drover_error *err) {
    const config_strings *paths = &p->config->sweep->command->files;
    gathering g = {.preparer = p};
    drover_status status = DROVER_OK;
    for (size_t i = 0; status == DROVER_OK && i < paths->count; i++)
        if (add_item(&g, paths->items[i], err) != DROVER_OK)
            status = error_input(err, "%s: %s", config_where(p->config, &paths->items[i]), err->message);
    text_table_free(&g.top_names);
    sweep->files = keep(p->memory, &g.files, &sweep->n_files);
    sweep->job->executables = keep(p->memory, &g.executables, &sweep->job->n_executables);
    sweep->job->empty_folders = keep(p->memory, &g.empty_folders, &sweep->job->n_empty_folders);
    return status == DROVER_OK ? arena_status(p->memory, err) : status;
}
