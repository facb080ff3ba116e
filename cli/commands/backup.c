/* The client's side of a backup. The database goes into place last, so the folder is always either a whole
 * backup or one on which no coordinator starts. */
#include <dirent.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands/commands.h"
#include "cli/experiment.h"
#include "cli/output/output.h"
#include "common/log.h"
#include "common/random.h"
#include "common/table.h"
#include "common/text.h"
#include "coordinator/server/state_folder.h"
#include "coordinator/store/snapshot.h"

enum { MARK_BYTES = 256 };

typedef struct {
    const char *folder;
    blob_store blobs;
    const Drover__BackupReply *reply;
    const Drover__BundleGet *manifest;
    size_t lost; /* blobs that neither the coordinator nor this folder has */
    uint64_t bytes, copied_bytes;
    bool has_keys;
} backup;

static bool is_empty(const char *path) {
    DIR *folder = opendir(path);
    const struct dirent *entry = NULL;
    while (folder && (entry = readdir(folder)) &&
           (entry->d_name[0] == '.' || strcmp(entry->d_name, "lost+found") == 0))
        continue;
    bool empty = entry == NULL;
    if (folder)
        closedir(folder);
    return empty;
}

static drover_status check_mark(const backup *b, const char *path, const char *mark, drover_error *err) {
    buffer found = {0};
    drover_status status = file_read(path, MARK_BYTES, &found, err);
    if (status == DROVER_OK && strcmp(buffer_text(&found), mark) != 0)
        status = error_input(err, "%s is another cluster's backup; choose another folder", b->folder);
    buffer_free(&found);
    return status;
}

static drover_status open_folder(backup *b, const session *s, int *lock_fd, drover_error *err) {
    char path[PATH_MAX], key[KEY_TEXT_BYTES], mark[MARK_BYTES];
    key_to_text(&session_join(s)->server_key, key);
    snprintf(mark, sizeof mark, "{\"format\": 1, \"server_key\": \"%s\"}\n", key);
    TRY(path_join(path, b->folder, STATE_FOLDER_BACKUP_MARK, err));
    if (!file_exists(path) && !is_empty(b->folder))
        return error_input(err, "%s is neither empty nor a backup on which no coordinator has started",
                           b->folder);
    TRY(file_make_folders(b->folder, err));
    TRY(file_exists(path) ? check_mark(b, path, mark, err) : file_write(path, mark, strlen(mark), 0666, err));
    TRY(state_folder_lock(b->folder, lock_fd, err));
    TRY(path_join(path, b->folder, "blobs", err));
    return blob_store_open(&b->blobs, path, err);
}

static drover_status copy_blobs(backup *b, session *s, arena *memory, drover_error *err) {
    blob_item *items = ARENA_NEW(memory, blob_item, b->manifest->n_blobs);
    size_t count = 0;
    for (size_t i = 0; items && i < b->manifest->n_blobs; i++) {
        const Drover__Blob *blob = b->manifest->blobs[i];
        char path[PATH_MAX];
        hash256 hash = codec_blob_hash(blob);
        b->bytes += blob->size;
        if (!blob_store_has(&b->blobs, blob)) {
            items[count++] = (blob_item){
                .blob = blob, .path = arena_strdup(memory, blob_store_path(&b->blobs, &hash, path))};
            b->copied_bytes += blob->size;
        }
    }
    TRY(arena_status(memory, err));
    return session_download_all(s, items, count, err);
}

/* No secret travels, so the keys come only to someone who can read the state folder itself. */
static drover_status copy_secrets(backup *b, const session *s, const char *state_dir, const char *database,
                                  drover_error *err) {
    char from[PATH_MAX], to[PATH_MAX];
    TRY(path_join(from, state_dir, "state.db", err));
    if (access(from, R_OK) != 0)
        return DROVER_OK;
    b->has_keys = snapshot_add_keys(database, from, &session_join(s)->server_key, err) == DROVER_OK;
    if (!b->has_keys)
        log_warning("cannot take the keys from %s: %s", state_dir, err->message);
    TRY(path_join(from, state_dir, "http.token", err));
    TRY(path_join(to, b->folder, "http.token", err));
    return b->has_keys && file_exists(from) ? file_copy(from, to, 0600, err) : DROVER_OK;
}

static drover_status copy_state(backup *b, session *s, const Drover__BackupRequest *request, arena *memory,
                                drover_error *err) {
    const Drover__BackupReply *reply = b->reply = SESSION_CALL(s, request, backup_reply, memory, err);
    if (!reply)
        return error_status(err);
    if (!reply->database || !reply->manifest)
        return error_set(err, DROVER_ERROR_FAILED, "the coordinator sent no copy of its database");
    if (!(b->manifest =
              session_download_message(s, reply->manifest, &drover__bundle_get__descriptor, memory, err)))
        return error_status(err);
    char fresh[PATH_MAX], database[PATH_MAX];
    TRY(path_join(fresh, b->folder, STATE_FOLDER_SNAPSHOT, err));
    TRY(path_join(database, b->folder, "state.db", err));
    TRY(session_download(s, reply->database, fresh, err));
    if (chmod(fresh, 0600) != 0)
        return error_errno(err, "cannot make %s private", fresh);
    TRY(copy_blobs(b, s, memory, err));
    TRY(copy_secrets(b, s, reply->state_dir, fresh, err));
    return file_rename(fresh, database, err);
}

/* What an earlier backup in this folder needed, and this one does not. */
static drover_status prune(backup *b, drover_error *err) {
    text_table needed = {0};
    buffer listing = {0};
    drover_status status = blob_store_list(&b->blobs, &listing, err);
    for (size_t i = 0; i < b->manifest->n_blobs && status == DROVER_OK; i++)
        if (text_table_add(&needed, b->manifest->blobs[i]->hash.data, HASH_BYTES) == TABLE_NONE)
            status = error_memory(err);
    /* This folder may have the last copy of one that the coordinator has lost. */
    for (size_t i = 0; i < b->reply->n_lost && status == DROVER_OK; i++) {
        char path[PATH_MAX];
        hash256 hash = codec_blob_hash(b->reply->lost[i]);
        b->lost += !file_exists(blob_store_path(&b->blobs, &hash, path));
        if (text_table_add(&needed, &hash, HASH_BYTES) == TABLE_NONE)
            status = error_memory(err);
    }
    for (size_t i = 0; i < BUFFER_COUNT(&listing, blob_store_entry) && status == DROVER_OK; i++) {
        const blob_store_entry *entry = &BUFFER_ITEMS(&listing, blob_store_entry)[i];
        if (text_table_find(&needed, &entry->hash, HASH_BYTES) == TABLE_NONE)
            status = blob_store_remove_entry(&b->blobs, entry, err);
    }
    text_table_free(&needed);
    buffer_free(&listing);
    return status;
}

static drover_status report(const cli_args *args, const backup *b, drover_error *err) {
    if (b->reply->n_lost > 0)
        log_warning("the coordinator has lost %zu of the blobs that its runs need, and this backup lacks %zu "
                    "of those",
                    b->reply->n_lost, b->lost);
    if (args_has(args, "json"))
        return output_json(json_pack("{so sI sI sI sb}", "output", json_from_text(b->folder), "blobs",
                                     (json_int_t)b->manifest->n_blobs, "bytes", (json_int_t)b->bytes,
                                     "bytes_copied", (json_int_t)b->copied_bytes, "keys", b->has_keys),
                           err);
    char all[TEXT_NUMBER_BYTES], copied[TEXT_NUMBER_BYTES];
    output_printf(
        "%s holds the database and %zu blobs (%s, of which %s is new).\n%s\n", b->folder,
        b->manifest->n_blobs, text_from_bytes(b->bytes, all), text_from_bytes(b->copied_bytes, copied),
        b->has_keys
            ? "It has the cluster's secret keys."
            : "It has no keys, which only the coordinator's own user can copy: a coordinator that starts "
              "on it makes new ones.");
    return DROVER_OK;
}

static drover_status back_up(const cli_args *args, session *s, arena *memory, drover_error *err) {
    backup b = {0};
    int lock_fd = -1;
    TRY(args_require(args, "output", &b.folder, err));
    Drover__BackupRequest request = DROVER__BACKUP_REQUEST__INIT;
    random_secret(&request.token, sizeof request.token);
    request.token |= 1;
    drover_status status = open_folder(&b, s, &lock_fd, err);
    if (status == DROVER_OK) {
        status = copy_state(&b, s, &request, memory, err);
        drover_error ignored; /* The coordinator also ends a backup whose client has gone. */
        request.done = true;
        if (status != DROVER_ERROR_NETWORK)
            SESSION_CALL(s, &request, backup_reply, memory, &ignored);
    }
    if (status == DROVER_OK)
        status = prune(&b, err);
    if (lock_fd >= 0)
        close(lock_fd);
    return status == DROVER_OK ? report(args, &b, err) : status;
}

SESSION_COMMAND(backup_command, back_up)

const cli_command cli_backup = {
    .name = "backup",
    .operands = "",
    .summary = "Copy a running coordinator's state to a folder on which a coordinator can start",
    .details = "Into an earlier backup, it copies only the blobs that are new.",
    .example = "drover backup --output /backups/drover --join client.join",
    .options =
        (const cli_option[]){OPTION_JOIN,
                             {"output", "DIR", "A new or empty folder, or an earlier backup (required)"},
                             OPTION_JSON,
                             {0}},
    .run = backup_command,
};
