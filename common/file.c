#include "common/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/random.h"

enum { PIECE_BYTES = 64 * 1024 };

bool fd_write_all(int fd, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = write(fd, (const char *)data + done, size - done);
        if (count < 0 && errno != EINTR)
            return false;
        if (count > 0)
            done += (size_t)count;
    }
    return true;
}

/* A negative offset reads at the descriptor's own position. */
static ssize_t read_all(int fd, char *data, size_t size, off_t offset) {
    size_t done = 0;
    while (done < size) {
        ssize_t count = offset < 0 ? read(fd, data + done, size - done)
                                   : pread(fd, data + done, size - done, offset + (off_t)done);
        if (count == 0)
            break;
        if (count < 0 && errno != EINTR)
            return -1;
        if (count > 0)
            done += (size_t)count;
    }
    return (ssize_t)done;
}

ssize_t fd_read_all(int fd, void *data, size_t size) {
    return read_all(fd, data, size, -1);
}

ssize_t fd_pread_all(int fd, void *data, size_t size, uint64_t offset) {
    return offset > INT64_MAX ? 0 : read_all(fd, data, size, (off_t)offset);
}

bool file_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool file_is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

static drover_status read_to_end(int fd, const char *path, size_t max_bytes, buffer *out, drover_error *err) {
    struct stat info;
    if (fstat(fd, &info) != 0)
        return error_errno(err, "%s", path);
    if (S_ISDIR(info.st_mode))
        return error_input(err, "%s: is a folder, not a file", path);
    /* The size is only a hint: pipes and files under /proc report 0. */
    size_t start = out->size, piece = (size_t)info.st_size + 1;
    while ((size_t)info.st_size <= max_bytes && out->size - start <= max_bytes) {
        if (!buffer_reserve(out, piece))
            return error_memory(err);
        ssize_t count = fd_read_all(fd, out->data + out->size, piece);
        if (count < 0)
            return error_errno(err, "%s", path);
        buffer_resize(out, out->size + (size_t)count);
        if ((size_t)count < piece && out->size - start <= max_bytes)
            return DROVER_OK;
        piece = PIECE_BYTES;
    }
    return error_input(err, "%s: is larger than the limit of %zu bytes", path, max_bytes);
}

drover_status file_read(const char *path, size_t max_bytes, buffer *out, drover_error *err) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_input(err, "%s: %s", path, strerror(errno));
    drover_status status = read_to_end(fd, path, max_bytes, out, err);
    close(fd);
    return status;
}

drover_status file_begin(file_writer *writer, const char *path, mode_t mode, drover_error *err) {
    writer->fd = -1;
    uint64_t unique;
    random_secret(&unique, sizeof unique);
    TRY(path_format(writer->path, err, "%s", path));
    TRY(path_format(writer->temporary, err, "%.*s.tmp-%016" PRIx64, (int)(path_name(path) - path), path,
                    unique));
    writer->fd = open(writer->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return writer->fd < 0 ? error_errno(err, "cannot write %s", path) : DROVER_OK;
}

void file_abandon(file_writer *writer) {
    if (writer->fd < 0)
        return;
    close(writer->fd);
    unlink(writer->temporary);
    writer->fd = -1;
}

static drover_status fail_writer(file_writer *writer, drover_error *err) {
    drover_status status = error_errno(err, "cannot write %s", writer->path);
    file_abandon(writer);
    return status;
}

drover_status file_append(file_writer *writer, const void *data, size_t size, drover_error *err) {
    return fd_write_all(writer->fd, data, size) ? DROVER_OK : fail_writer(writer, err);
}

drover_status file_commit(file_writer *writer, drover_error *err) {
    if (fsync(writer->fd) != 0)
        return fail_writer(writer, err);
    drover_status status = file_rename(writer->temporary, writer->path, err);
    file_abandon(writer);
    return status;
}

drover_status file_rename(const char *from, const char *to, drover_error *err) {
    char parent[PATH_MAX];
    TRY(path_parent(parent, to, err));
    if (rename(from, to) != 0)
        return error_errno(err, "cannot write %s", to);
    int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, "cannot open %s", parent);
    /* Some network file systems cannot sync a folder. */
    drover_status status =
        fsync(fd) == 0 || errno == EINVAL ? DROVER_OK : error_errno(err, "cannot write %s", to);
    close(fd);
    return status;
}

drover_status file_write(const char *path, const void *data, size_t size, mode_t mode, drover_error *err) {
    file_writer writer;
    TRY(file_begin(&writer, path, mode, err));
    TRY(file_append(&writer, data, size, err));
    return file_commit(&writer, err);
}

drover_status file_copy(const char *from, const char *to, mode_t mode, drover_error *err) {
    int fd = open(from, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, "cannot read %s", from);
    file_writer writer;
    drover_status status = file_begin(&writer, to, mode, err);
    char piece[PIECE_BYTES];
    for (ssize_t count = sizeof piece; status == DROVER_OK && count == sizeof piece;) {
        count = fd_read_all(fd, piece, sizeof piece);
        status = count < 0 ? error_errno(err, "cannot read %s", from)
                           : file_append(&writer, piece, (size_t)count, err);
    }
    if (status == DROVER_OK)
        status = file_commit(&writer, err);
    file_abandon(&writer);
    close(fd);
    return status;
}

drover_status file_make_folders(const char *path, drover_error *err) {
    char partial[PATH_MAX];
    TRY(path_format(partial, err, "%s/", path));
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(partial, 0777) != 0) {
            int cause = errno;
            if (!file_is_folder(partial))
                return error_set(err, DROVER_ERROR_IO, "cannot make the folder %s: %s", partial,
                                 cause == EEXIST ? "a file has that name" : strerror(cause));
        }
        *slash = '/';
    }
    return DROVER_OK;
}

drover_status file_make_temporary_folder(const char *parent, char path[PATH_MAX], drover_error *err) {
    if (!parent)
        parent = getenv("TMPDIR");
    if (!parent || !parent[0])
        parent = "/tmp";
    TRY(path_join(path, parent, "drover-XXXXXX", err));
    return mkdtemp(path) ? DROVER_OK : error_errno(err, "cannot make a folder in %s", parent);
}

/* Folders that lie deeper than this are moved to the top of the tree, which bounds descriptors and stack. */
enum { REMOVE_MAX_DEPTH = 16 };

typedef struct {
    int top; /* the tree's own folder */
    bool moved;
} removal;

/* Removes an entry of `parent` with all in it. A program may have left any folder without permissions.
 * Returns an errno, or 0. */
static int remove_at(removal *tree, int parent, const char *name, int depth) {
    struct stat info;
    if (fstatat(parent, name, &info, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISDIR(info.st_mode))
        return unlinkat(parent, name, 0) == 0 || errno == ENOENT ? 0 : errno;
    if ((info.st_mode & S_IRWXU) != S_IRWXU)
        fchmodat(parent, name, S_IRWXU, 0);
    if (depth == REMOVE_MAX_DEPTH) {
        char moved[48];
        snprintf(moved, sizeof moved, ".deep-%ju", (uintmax_t)info.st_ino);
        tree->moved = true;
        return renameat(parent, name, tree->top, moved) == 0 ? 0 : errno;
    }
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    int failure = folder ? 0 : errno;
    tree->top = depth == 0 ? fd : tree->top;
    for (const struct dirent *entry; folder;) {
        if ((entry = readdir(folder))) {
            bool dots = strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0;
            int cause = dots ? 0 : remove_at(tree, fd, entry->d_name, depth + 1);
            failure = failure ? failure : cause;
        } else if (depth == 0 && tree->moved && !failure) {
            tree->moved = false; /* A pass may miss what was moved here during it. */
            rewinddir(folder);
        } else {
            break;
        }
    }
    if (folder)
        closedir(folder);
    else if (fd >= 0)
        close(fd);
    return unlinkat(parent, name, AT_REMOVEDIR) == 0 || errno == ENOENT ? 0 : failure ? failure : errno;
}

drover_status file_remove_tree(const char *path, drover_error *err) {
    errno = remove_at(&(removal){0}, AT_FDCWD, path, 0);
    return errno ? error_errno(err, "cannot remove %s", path) : DROVER_OK;
}
