#include "coordinator/server/state_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/clock.h"

#define LOCK_PATIENCE_MS 500
#define RESERVE_NAME "reserve"
#define RESERVE_BYTES ((uint64_t)16 << 20)

/* A holder that was just killed may need a moment. */
drover_status state_folder_lock(const char *path, int *fd, drover_error *err) {
    char lock[PATH_MAX];
    TRY(path_join(lock, path, "lock", err));
    *fd = open(lock, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (*fd < 0)
        return error_errno(err, "cannot open %s", lock);
    int64_t until_ms = clock_now_ms() + LOCK_PATIENCE_MS;
    while (flock(*fd, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK)
            return error_errno(err, "cannot lock %s; use a state folder on a file system that has locks",
                               lock);
        if (clock_now_ms() >= until_ms)
            return error_input(err, "%s is in use by another coordinator or run", path);
        clock_sleep_ms(20);
    }
    return DROVER_OK;
}

static bool holds(const char *folder, const char *name) {
    char path[PATH_MAX];
    drover_error ignored;
    return path_join(path, folder, name, &ignored) == DROVER_OK && file_exists(path);
}

static drover_status discard(const state_folder *folder, const char *name, drover_error *err) {
    char path[PATH_MAX];
    TRY(path_join(path, folder->path, name, err));
    return unlink(path) == 0 || errno == ENOENT ? DROVER_OK : error_errno(err, "cannot remove %s", path);
}

static bool has_entries(const char *path) {
    DIR *folder = opendir(path);
    const struct dirent *entry = NULL;
    while (folder && (entry = readdir(folder)) && entry->d_name[0] == '.')
        continue;
    bool found = entry != NULL;
    if (folder)
        closedir(folder);
    return found;
}

/* A new database would replace the keys, and know no use for any of the blobs. */
static drover_status open_store(state_folder *folder, const char *blobs, bool offline, drover_error *err) {
    char path[PATH_MAX];
    TRY(path_join(path, folder->path, "state.db", err));
    bool used = has_entries(blobs) || holds(folder->path, "worker.join") ||
                holds(folder->path, "client.join") || folder->restored;
    drover_status status = store_open_as(path,
                                         offline ? STORE_OFFLINE
                                         : used  ? STORE_EXISTING
                                                 : STORE_CREATE,
                                         &folder->store, err);
    if (status != DROVER_ERROR_FAILED)
        return status;
    if (folder->restored)
        return error_input(err, "%s: the backup in this folder was never finished", err->message);
    return error_input(
        err,
        "%s, though the folder has blobs or join files. Put it back, with its state.db-wal, or "
        "restore a backup. To begin anew, remove the whole folder",
        err->message);
}

drover_status state_folder_open(state_folder *folder, const char *path, bool offline, drover_error *err) {
    *folder = (state_folder){.lock_fd = -1};
    if (offline && !holds(path, "state.db") && !holds(path, "blobs"))
        return error_input(err, "%s is not a state folder", path);
    if (file_make_folders(path, err) != DROVER_OK)
        return error_input(err, "%s", err->message);
    if (!realpath(path, folder->path))
        return error_errno(err, "%s", path);
    TRY(state_folder_lock(path, &folder->lock_fd, err));
    folder->restored = holds(path, STATE_FOLDER_BACKUP_MARK);
    char blobs[PATH_MAX];
    TRY(path_join(blobs, folder->path, "blobs", err));
    drover_status status = open_store(folder, blobs, offline, err);
    /* Only now, so that a folder that is refused stays as it was. */
    if (!offline && (status == DROVER_OK || status == DROVER_ERROR_IO)) {
        drover_error ignored;
        (void)discard(folder, STATE_FOLDER_SNAPSHOT, &ignored);
        (void)state_folder_drop_reserve(folder, &ignored);
        status = status == DROVER_OK ? status : open_store(folder, blobs, false, err);
    }
    TRY(status);
    return blob_store_open(&folder->blobs, blobs, err);
}

void state_folder_close(state_folder *folder) {
    store_close(folder->store);
    if (folder->lock_fd >= 0)
        close(folder->lock_fd);
}

drover_status state_folder_drop_reserve(const state_folder *folder, drover_error *err) {
    return discard(folder, RESERVE_NAME, err);
}

drover_status state_folder_settle(state_folder *folder, bool with_reserve, drover_error *err) {
    TRY(discard(folder, STATE_FOLDER_BACKUP_MARK, err));
    char path[PATH_MAX];
    struct statvfs disk;
    TRY(path_join(path, folder->path, RESERVE_NAME, err));
    if (!with_reserve || statvfs(folder->path, &disk) != 0)
        return DROVER_OK;
    /* An eighth of what is free, so that on a disk that is nearly full most of it stays for use. */
    uint64_t bytes = (uint64_t)disk.f_bavail * disk.f_frsize / 8;
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0 && posix_fallocate(fd, 0, (off_t)(bytes < RESERVE_BYTES ? bytes : RESERVE_BYTES)) != 0)
        unlink(path);
    if (fd >= 0)
        close(fd);
    return DROVER_OK;
}
