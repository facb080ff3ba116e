#include "worker/jobs/command/folder.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <fts.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "common/text.h"

#define MAX_NAME_BYTES 1024

/* A copy, not a link, since the program may write to it. Unlike file_copy it does not wait for the disk. */
static drover_status copy_file(const char *from, const char *to, mode_t mode, drover_error *err) {
    int source = open(from, O_RDONLY | O_CLOEXEC);
    if (source < 0)
        return error_errno(err, "cannot read %s", from);
    int target = open(to, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode);
    ssize_t count = target < 0 ? -1 : 1;
    while (count > 0)
        count = sendfile(target, source, NULL, (size_t)1 << 30);
    drover_status status = count < 0 ? error_errno(err, "cannot write %s", to) : DROVER_OK;
    if (target >= 0)
        close(target);
    close(source);
    return status;
}

static drover_status path_inside(char path[PATH_MAX], const char *folder, const char *name,
                                 drover_error *err) {
    if (!path_stays_inside(name))
        return error_input(err, "the file name \"%s\" does not stay inside the job's folder", name);
    return path_join(path, folder, name, err);
}

drover_status command_folder_fill(job_context *job, const char *folder, drover_error *err) {
    const Drover__CommandJob *spec = job_spec(job)->command;
    char from[PATH_MAX], to[PATH_MAX], parent[PATH_MAX];
    TRY(file_make_folders(folder, err));
    for (size_t i = 0; i < spec->n_empty_folders; i++) {
        TRY(path_inside(to, folder, spec->empty_folders[i], err));
        TRY(file_make_folders(to, err));
    }
    for (size_t i = 0, next = 0; i < job_spec(job)->n_inputs; i++) {
        const Drover__File *file = job_spec(job)->inputs[i];
        bool executable = next < spec->n_executables && strcmp(spec->executables[next], file->name) == 0;
        next += executable;
        hash256 hash = codec_blob_hash(file->blob);
        TRY(path_inside(to, folder, file->name, err));
        TRY(path_parent(parent, to, err));
        TRY(file_make_folders(parent, err));
        TRY(copy_file(blob_store_path(job_store(job), &hash, from), to, executable ? 0777 : 0666, err));
    }
    return DROVER_OK;
}

/* As a shell's, where a part that is ** stands for any number of folders. */
static bool matches(const char *pattern, const char *name) {
    const char *stars = strstr(pattern, "**/");
    if (!stars || (stars > pattern && stars[-1] != '/'))
        return fnmatch(pattern, name, FNM_PATHNAME | FNM_PERIOD | FNM_LEADING_DIR) == 0;
    char head[PATH_MAX];
    snprintf(head, sizeof head, "%.*s*", (int)(stars - pattern), pattern);
    if (fnmatch(head, name, FNM_PATHNAME | FNM_LEADING_DIR) != 0)
        return false;
    for (const char *at = pattern; at < stars; at++)
        name = *at == '/' && strchr(name, '/') ? strchr(name, '/') + 1 : name;
    while (!matches(stars + strlen("**/"), name)) {
        if (!(name = strchr(name, '/')))
            return false;
        name++;
    }
    return true;
}

typedef struct {
    job_context *job;
    char *const *patterns;
    bool *matched;
    size_t pattern_count, file_count;
    const char *prefix;
} collection;

static drover_status collect_entry(collection *c, const FTSENT *entry, const char *name, drover_error *err) {
    bool wanted = false;
    for (size_t i = 0; i < c->pattern_count; i++)
        if (matches(c->patterns[i], name))
            wanted = c->matched[i] = true;
    if (!wanted || entry->fts_info == FTS_D || entry->fts_info == FTS_DP)
        return DROVER_OK;
    size_t length = strlen(name);
    const char *problem =
        length > MAX_NAME_BYTES                                               ? "its name is too long"
        : !path_stays_inside(name) || text_utf8_prefix(name, length) < length ? "its name is not plain text"
        : entry->fts_info == FTS_SL || entry->fts_info == FTS_DEFAULT    ? "it is a link or a special file"
        : entry->fts_info != FTS_F || access(entry->fts_path, R_OK) != 0 ? "it cannot be read"
                                                                         : NULL;
    if (problem) {
        job_note(c->job, "the output %.200s was not brought back: %s", name, problem);
        return DROVER_OK;
    }
    if (c->file_count++ >= COMMAND_MAX_OUTPUTS)
        return DROVER_OK;
    char result_name[PATH_MAX];
    TRY(path_join(result_name, c->prefix, name, err));
    return job_add_file(c->job, result_name, entry->fts_path, err);
}

static int by_name(const FTSENT **a, const FTSENT **b) {
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

drover_status command_folder_collect(job_context *job, const char *folder, char *const *patterns,
                                     size_t count, const char *prefix, drover_error *err) {
    if (count == 0)
        return DROVER_OK;
    collection c = {job, patterns, ARENA_NEW(job_memory(job), bool, count), count, 0, prefix};
    FTS *walk =
        c.matched ? fts_open((char *[]){(char *)folder, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, by_name) : NULL;
    if (!walk)
        return error_memory(err);
    drover_status status = DROVER_OK;
    for (FTSENT *entry; status == DROVER_OK && (entry = fts_read(walk));)
        if (entry->fts_level > 0)
            status = collect_entry(&c, entry, entry->fts_path + strlen(folder) + 1, err);
    fts_close(walk);
    for (size_t i = 0; i < count; i++)
        if (!c.matched[i])
            job_note(job, "nothing matches the output %.200s", job_spec(job)->command->outputs[i]);
    if (c.file_count > COMMAND_MAX_OUTPUTS)
        job_note(job, "only the first %d outputs were brought back; put more in an archive",
                 COMMAND_MAX_OUTPUTS);
    return status;
}
