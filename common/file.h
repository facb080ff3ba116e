/* Files, folders and paths. A file that is written here appears whole or not at all, and is durable on
 * return. Every error names its path. */
#ifndef DROVER_COMMON_FILE_H
#define DROVER_COMMON_FILE_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "common/buffer.h"

/* ---- Paths ---- */

drover_status path_format(char path[PATH_MAX], drover_error *err, const char *format, ...) PRINTF_LIKE(3, 4);
/* `name` alone if it is absolute or `folder` is NULL or empty. */
drover_status path_join(char path[PATH_MAX], const char *folder, const char *name, drover_error *err);
/* A subfolder of Drover's own cache folder, which need not exist. */
drover_status path_in_cache(char path[PATH_MAX], const char *name, drover_error *err);
/* What follows the last slash. */
const char *path_name(const char *path);
/* What precedes it, or ".". */
drover_status path_parent(char parent[PATH_MAX], const char *path, drover_error *err);
/* Whether `path`, joined to a folder, names something below it: relative, with no empty, "." or ".." part
 * and no control character. */
bool path_stays_inside(const char *path);

/* ---- Reading ---- */

bool file_exists(const char *path);
bool file_is_folder(const char *path);
/* Appends the file to `out`. A missing or unreadable file, or one over `max_bytes`, is an input error. */
drover_status file_read(const char *path, size_t max_bytes, buffer *out, drover_error *err);

/* ---- Writing ---- */

typedef struct {
    int fd; /* -1 once committed or abandoned. */
    char path[PATH_MAX], temporary[PATH_MAX];
} file_writer;

/* `mode` is subject to the umask. After any failure nothing is left behind, and abandoning is harmless. */
drover_status file_begin(file_writer *writer, const char *path, mode_t mode, drover_error *err);
drover_status file_append(file_writer *writer, const void *data, size_t size, drover_error *err);
drover_status file_commit(file_writer *writer, drover_error *err);
void file_abandon(file_writer *writer);

drover_status file_write(const char *path, const void *data, size_t size, mode_t mode, drover_error *err);
drover_status file_copy(const char *from, const char *to, mode_t mode, drover_error *err);
/* Renames, and makes the new name durable. */
drover_status file_rename(const char *from, const char *to, drover_error *err);

/* ---- Folders ---- */

/* Makes the folder and its missing parents. */
drover_status file_make_folders(const char *path, drover_error *err);
/* Makes a new private folder in `parent`, or in TMPDIR if that is NULL. */
drover_status file_make_temporary_folder(const char *parent, char path[PATH_MAX], drover_error *err);
/* Removes a file, or a folder and all in it, following no link. A missing one is no error. */
drover_status file_remove_tree(const char *path, drover_error *err);

/* ---- Descriptors. These go on after a signal or a short count, and leave the cause in errno. ---- */

bool fd_write_all(int fd, const void *data, size_t size);
/* Returns fewer than `size` bytes only at the end of the file, and -1 on an error. */
ssize_t fd_read_all(int fd, void *data, size_t size);
ssize_t fd_pread_all(int fd, void *data, size_t size, uint64_t offset);

#endif
