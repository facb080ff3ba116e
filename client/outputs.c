#include "client/outputs.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/prepare/usage.h"
#include "common/text.h"

#define RECORD_NAME ".drover-outputs.json"
enum { RECORD_FORMAT = 1, RECORD_MAX_BYTES = 64 << 20 };
enum { SUMMARY_FORMAT = 1 };
#define SUMMARY_MAX_BYTES ((size_t)2 << 30) /* The largest sweeps have 100,000 rows of some kilobytes. */

drover_status outputs_read_summary(const char *folder, json_t **summary, drover_error *err) {
    char path[PATH_MAX];
    *summary = NULL;
    TRY(path_join(path, folder, "summary.json", err));
    TRY(json_read_file(path, SUMMARY_MAX_BYTES, summary, err));
    json_int_t format = json_get_integer(*summary, "format", 0);
    if (format >= 1 && format <= SUMMARY_FORMAT && json_get_text(*summary, "status", NULL))
        return DROVER_OK;
    json_decref(*summary);
    *summary = NULL;
    return error_input(err, "%s: %s", path,
                       format > SUMMARY_FORMAT ? "was written by a newer Drover"
                                               : "is not the summary of a run");
}

drover_status outputs_open(output_folder *out, const char *folder, drover_error *err) {
    char path[PATH_MAX];
    TRY(file_make_folders(folder, err));
    TRY(path_join(path, folder, RECORD_NAME, err));
    /* Without a readable record nothing counts as stale, which is the safe way to be wrong. */
    json_t *record = NULL;
    json_read_file(path, RECORD_MAX_BYTES, &record, err);
    json_t *files = json_object_get(record, "files");
    bool newer = json_get_integer(record, "format", 0) > RECORD_FORMAT;
    *out = (output_folder){folder, json_is_object(files) ? json_incref(files) : json_object(), json_object()};
    json_decref(record);
    if (out->before && out->written && !newer)
        return DROVER_OK;
    json_decref(out->before);
    json_decref(out->written);
    return newer ? error_input(err, "%s: was written by a newer Drover", folder) : error_memory(err);
}

/* Names that start with a dot are refused too: the state folder and the record have such names. */
static drover_status make_way(output_folder *out, const char *name, const hash256 *hash, char path[PATH_MAX],
                              drover_error *err) {
    if (!path_stays_inside(name) || name[0] == '.')
        return error_set(err, DROVER_ERROR_FAILED, "\"%s\" is not a name for an output file", name);
    char parent[PATH_MAX], text[HASH_TEXT_BYTES];
    TRY(path_join(path, out->folder, name, err));
    TRY(path_parent(parent, path, err));
    TRY(file_make_folders(parent, err));
    if (json_object_set_new(out->written, name, json_string(hash_to_text(hash, text))) != 0)
        return error_memory(err);
    return DROVER_OK;
}

static bool has_hash(const char *path, const hash256 *hash) {
    hash256 found;
    drover_error ignored;
    return hash_file(path, &found, NULL, &ignored) == DROVER_OK && hash_equal(&found, hash);
}

drover_status outputs_write(output_folder *out, const char *name, const buffer *contents, drover_error *err) {
    char path[PATH_MAX];
    hash256 hash = hash_bytes(contents->data, contents->size);
    TRY(buffer_status(contents, err));
    TRY(make_way(out, name, &hash, path, err));
    return has_hash(path, &hash) ? DROVER_OK : file_write(path, contents->data, contents->size, 0666, err);
}

drover_status outputs_expect(output_folder *out, const Drover__File *file, char path[PATH_MAX], bool *present,
                             drover_error *err) {
    hash256 hash = codec_blob_hash(file->blob);
    TRY(make_way(out, file->name, &hash, path, err));
    *present = has_hash(path, &hash);
    return DROVER_OK;
}

static void keep_subfolder(output_folder *out, const char *kept) {
    const char *slash = strrchr(kept, '/'), *name;
    json_t *hash;
    json_object_foreach(out->before, name, hash) {
        bool beside = slash ? strncmp(name, kept, (size_t)(slash - kept) + 1) == 0 : strcmp(name, kept) == 0;
        if (beside && !json_object_get(out->written, name))
            json_object_set(out->written, name, hash);
    }
}

/* Of the run, or of one of its variants. */
static bool is_of_a_command(const char *name) {
    return text_starts_with(name, "commands/") || text_starts_with(name + strcspn(name, "/"), "/commands/");
}

static bool is_file(const output_folder *out, const char *name, const char *other_path) {
    char path[PATH_MAX];
    struct stat a, b;
    drover_error ignored;
    return path_join(path, out->folder, name, &ignored) == DROVER_OK && stat(path, &a) == 0 &&
           stat(other_path, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* Equal bytes tell which adapter was read, but not where many files have them: a command's output, or the
 * base's tokenizer in each adapter. */
void outputs_keep(output_folder *out, const char *input_path, const char *hash_text) {
    const char *name;
    json_t *hash;
    json_object_foreach(out->before, name, hash) {
        if (!json_is_string(hash) || strcmp(json_string_value(hash), hash_text) != 0 ||
            json_object_get(out->written, name))
            continue;
        if (!is_of_a_command(name) && !usage_is_side_file(path_name(name)))
            keep_subfolder(out, name);
        else if (is_file(out, name, input_path))
            json_object_set(out->written, name, hash);
    }
}

/* Also removes the folders that this leaves empty. */
static void remove_if_unchanged(const output_folder *out, const char *name, const char *hash_text) {
    char path[PATH_MAX];
    hash256 hash;
    drover_error ignored;
    if (!path_stays_inside(name) || !hash_text || !hash_from_text(hash_text, &hash) ||
        path_join(path, out->folder, name, &ignored) != DROVER_OK || !has_hash(path, &hash) ||
        unlink(path) != 0)
        return;
    char *inside = path + strlen(path) - strlen(name);
    for (char *slash; (slash = strrchr(inside, '/'));) {
        *slash = '\0';
        if (rmdir(path) != 0)
            break;
    }
}

void outputs_remove_old_commands(output_folder *out) {
    const char *name;
    json_t *hash;
    json_object_foreach(out->before, name, hash) {
        if (is_of_a_command(name) && !json_object_get(out->written, name))
            remove_if_unchanged(out, name, json_string_value(hash));
    }
}

drover_status outputs_close(output_folder *out, bool remove_stale, drover_error *err) {
    const char *name;
    json_t *hash;
    json_object_foreach(out->before, name, hash) {
        if (remove_stale && !json_object_get(out->written, name))
            remove_if_unchanged(out, name, json_string_value(hash));
    }
    if (!remove_stale)
        json_object_update_missing(out->written, out->before);
    json_t *record = json_pack("{si so}", "format", RECORD_FORMAT, "files", out->written);
    char path[PATH_MAX];
    drover_status status = path_join(path, out->folder, RECORD_NAME, err);
    if (status == DROVER_OK)
        status = json_write_file(path, record, err);
    json_decref(record);
    json_decref(out->before);
    *out = (output_folder){0};
    return status;
}
