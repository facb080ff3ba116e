#include "worker/scratch.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/text.h"

#define PREFIX "worker-"

/* A regular file, because on a network file system a folder's lock binds only the machine that took it. */
static int open_lock(const char *folder, const char *name, int flags) {
    char path[PATH_MAX];
    drover_error ignored;
    return path_join(path, folder, name, &ignored) == DROVER_OK ? open(path, O_RDWR | O_CLOEXEC | flags, 0600)
                                                                : -1;
}

static void clear_abandoned(const char *parent) {
    DIR *folder = opendir(parent);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        char path[PATH_MAX];
        drover_error ignored;
        if (!text_starts_with(entry->d_name, PREFIX) ||
            path_join(path, parent, entry->d_name, &ignored) != DROVER_OK)
            continue;
        int fd = open_lock(path, "lock", 0);
        if (fd < 0)
            continue;
        bool abandoned = flock(fd, LOCK_EX | LOCK_NB) == 0;
        close(fd);
        if (abandoned)
            file_remove_tree(path, &ignored);
    }
    closedir(folder);
}

/* The lock gets its name only once it is held, or another worker could take the folder for abandoned. */
static drover_status claim(scratch_folder *scratch, drover_error *err) {
    char unnamed[PATH_MAX], named[PATH_MAX];
    TRY(path_join(unnamed, scratch->path, "new", err));
    TRY(path_join(named, scratch->path, "lock", err));
    scratch->lock_fd = open_lock(scratch->path, "new", O_CREAT);
    if (scratch->lock_fd < 0)
        return error_errno(err, "cannot create %s", unnamed);
    if (flock(scratch->lock_fd, LOCK_EX | LOCK_NB) == 0 && rename(unnamed, named) != 0)
        return error_errno(err, "cannot create %s", named);
    return DROVER_OK;
}

drover_status scratch_open(scratch_folder *scratch, const char *parent, drover_error *err) {
    TRY(file_make_folders(parent, err));
    clear_abandoned(parent);
    scratch->lock_fd = -1;
    TRY(path_format(scratch->path, err, "%s/" PREFIX "XXXXXX", parent));
    if (!mkdtemp(scratch->path)) {
        scratch->path[0] = '\0';
        return error_errno(err, "cannot make a folder in %s", parent);
    }
    drover_status status = claim(scratch, err);
    if (status != DROVER_OK)
        scratch_close(scratch);
    return status;
}

void scratch_close(scratch_folder *scratch) {
    if (!scratch->path[0])
        return;
    if (scratch->lock_fd >= 0)
        close(scratch->lock_fd);
    drover_error ignored;
    file_remove_tree(scratch->path, &ignored);
    scratch->path[0] = '\0';
}
