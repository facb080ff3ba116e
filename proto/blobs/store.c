#include "proto/blobs/store.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/text.h"

enum { LEFTOVER_AGE_MS = 24 * 3600 * 1000 };

drover_status blob_store_open(blob_store *store, const char *folder, drover_error *err) {
    char absolute[PATH_MAX];
    TRY(file_make_folders(folder, err));
    if (!realpath(folder, absolute))
        return error_errno(err, "%s", folder);
    if (strlen(absolute) >= sizeof store->folder)
        return error_input(err, "%s: the path is too long", folder);
    memcpy(store->folder, absolute, strlen(absolute) + 1);
    return DROVER_OK;
}

static char *entry_path(const blob_store *store, const hash256 *hash, const char *suffix,
                        char path[PATH_MAX]) {
    char text[HASH_TEXT_BYTES];
    snprintf(path, PATH_MAX, "%s/%s%s", store->folder, hash_to_text(hash, text), suffix);
    return path;
}

char *blob_store_path(const blob_store *store, const hash256 *hash, char path[PATH_MAX]) {
    return entry_path(store, hash, "", path);
}

char *blob_store_partial_path(const blob_store *store, const hash256 *hash, char path[PATH_MAX]) {
    return entry_path(store, hash, BLOB_STORE_PARTIAL_SUFFIX, path);
}

static char *path_of(const blob_store *store, const Drover__Blob *blob, char path[PATH_MAX]) {
    hash256 hash = codec_blob_hash(blob);
    return blob_store_path(store, &hash, path);
}

static int64_t modified_ms(const struct stat *info) {
    return (int64_t)info->st_mtim.tv_sec * 1000 + info->st_mtim.tv_nsec / 1000000;
}

bool blob_store_has(const blob_store *store, const Drover__Blob *blob) {
    char path[PATH_MAX];
    struct stat entry, file;
    if (!blob || lstat(path_of(store, blob, path), &entry) != 0)
        return false;
    if (!S_ISLNK(entry.st_mode))
        return (uint64_t)entry.st_size == blob->size;
    /* A link carries the time that its file had when it was hashed. Some file systems keep only seconds. */
    return stat(path, &file) == 0 && (uint64_t)file.st_size == blob->size &&
           file.st_mtim.tv_sec == entry.st_mtim.tv_sec &&
           (entry.st_mtim.tv_nsec == 0 || modified_ms(&file) == modified_ms(&entry));
}

static drover_status check_link(void *store, const Drover__Blob *blob, drover_error *err) {
    char path[PATH_MAX], target[PATH_MAX];
    ssize_t length = readlink(path_of(store, blob, path), target, sizeof target);
    if (length < 0 || blob_store_has(store, blob))
        return DROVER_OK;
    return error_input(err, "%.*s has changed or gone since the run began; run it again", (int)length,
                       target);
}

drover_status blob_store_check_links(const blob_store *store, const ProtobufCMessage *message,
                                     drover_error *err) {
    return codec_each_blob(message, check_link, (blob_store *)store, err);
}

static bool matches(const Drover__Blob *blob, const hash256 *hash, uint64_t size) {
    hash256 expected = codec_blob_hash(blob);
    return blob && blob->size == size && hash_equal(&expected, hash);
}

/* `read` is the file as it was before it was read: another process may have mended it since. */
static void set_aside(const blob_store *store, const Drover__Blob *blob, const struct stat *read) {
    char path[PATH_MAX], aside[PATH_MAX];
    hash256 hash = codec_blob_hash(blob);
    struct stat now;
    if (lstat(blob_store_path(store, &hash, path), &now) == 0 && now.st_ino == read->st_ino)
        rename(path, entry_path(store, &hash, BLOB_STORE_CORRUPT_SUFFIX, aside));
}

drover_status blob_store_verify(const blob_store *store, const Drover__Blob *blob, bool *sound,
                                drover_error *err) {
    char path[PATH_MAX];
    struct stat entry;
    hash256 found, wanted = codec_blob_hash(blob);
    *sound = false;
    if (lstat(path_of(store, blob, path), &entry) != 0)
        return errno == ENOENT ? DROVER_OK : error_errno(err, "cannot read %s", path);
    TRY(hash_file(path, &found, NULL, err));
    if (!(*sound = hash_equal(&found, &wanted)))
        set_aside(store, blob, &entry);
    return DROVER_OK;
}

void blob_store_touch(const blob_store *store, const hash256 *hash) {
    char path[PATH_MAX];
    struct stat entry;
    if (lstat(blob_store_path(store, hash, path), &entry) == 0 && S_ISREG(entry.st_mode))
        utimensat(AT_FDCWD, path, NULL, 0);
}

drover_status blob_store_read(const blob_store *store, const Drover__Blob *blob, buffer *out,
                              drover_error *err) {
    if (!blob)
        return error_input(err, "a message lacks one of its blobs");
    char path[PATH_MAX];
    size_t start = out->size;
    drover_status status = file_read(path_of(store, blob, path), blob->size, out, err);
    if (status != DROVER_OK)
        return status == DROVER_ERROR_MEMORY
                   ? status
                   : error_set(err, DROVER_ERROR_IO, "cannot read a blob: %s", err->message);
    hash256 hash = hash_bytes(out->data + start, out->size - start);
    if (matches(blob, &hash, out->size - start))
        return DROVER_OK;
    bool sound;
    (void)blob_store_verify(store, blob, &sound, err);
    return error_set(err, DROVER_ERROR_IO, "%s: the blob is corrupt, and is set aside", path);
}

void *blob_store_read_message(const blob_store *store, const Drover__Blob *blob,
                              const ProtobufCMessageDescriptor *type, arena *memory, drover_error *err) {
    buffer bytes = {0};
    void *message = NULL;
    if (blob_store_read(store, blob, &bytes, err) == DROVER_OK)
        message = codec_unpack_stored(type, bytes.data, bytes.size, memory, err);
    buffer_free(&bytes);
    return message;
}

drover_status blob_store_put(const blob_store *store, const void *data, size_t size, arena *memory,
                             Drover__Blob **blob, drover_error *err) {
    hash256 hash = hash_bytes(data, size), held;
    *blob = codec_new_blob(memory, &hash, size);
    if (!*blob)
        return error_memory(err);
    char path[PATH_MAX];
    struct stat entry;
    /* A sound copy stays, and is touched so that a collection under way takes it for new. */
    if (lstat(blob_store_path(store, &hash, path), &entry) == 0 && S_ISREG(entry.st_mode) &&
        hash_file(path, &held, NULL, err) == DROVER_OK && hash_equal(&held, &hash) &&
        utimensat(AT_FDCWD, path, NULL, 0) == 0)
        return DROVER_OK;
    return file_write(path, data, size, 0666, err);
}

drover_status blob_store_put_all(const blob_store *store, const ProtobufCBinaryData *contents, size_t count,
                                 drover_error *err) {
    arena memory = {0};
    Drover__Blob *blob;
    drover_status status = DROVER_OK;
    for (size_t i = 0; status == DROVER_OK && i < count; i++)
        status = blob_store_put(store, contents[i].len ? (const void *)contents[i].data : "", contents[i].len,
                                &memory, &blob, err);
    arena_free(&memory);
    return status;
}

drover_status blob_store_adopt(const blob_store *store, const char *path, const Drover__Blob *blob,
                               drover_error *err) {
    hash256 hash;
    uint64_t size;
    TRY(hash_file(path, &hash, &size, err));
    if (!matches(blob, &hash, size)) {
        unlink(path);
        return error_input(err, "%s: the bytes do not have their hash", path);
    }
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    drover_status status = fd >= 0 && fsync(fd) == 0 ? DROVER_OK : error_errno(err, "cannot write %s", path);
    if (fd >= 0)
        close(fd);
    char target[PATH_MAX];
    return status == DROVER_OK ? file_rename(path, blob_store_path(store, &hash, target), err) : status;
}

drover_status blob_store_link(const blob_store *store, const char *path, const Drover__Blob *blob,
                              drover_error *err) {
    if (blob_store_has(store, blob))
        return DROVER_OK;
    char absolute[PATH_MAX], entry[PATH_MAX], temporary[PATH_MAX];
    struct stat file;
    if (!realpath(path, absolute) || stat(absolute, &file) != 0)
        return error_errno(err, "%s", path);
    TRY(path_format(temporary, err, "%s/.tmp-link-%ld", store->folder, (long)gettid()));
    unlink(temporary);
    struct timespec times[2] = {file.st_mtim, file.st_mtim};
    if (symlink(absolute, temporary) == 0 && utimensat(AT_FDCWD, temporary, times, AT_SYMLINK_NOFOLLOW) == 0)
        return file_rename(temporary, path_of(store, blob, entry), err);
    /* Not every file system has links. */
    unlink(temporary);
    return file_copy(absolute, path_of(store, blob, entry), 0666, err);
}

static drover_status remove_file(const char *path, drover_error *err) {
    return unlink(path) == 0 || errno == ENOENT ? DROVER_OK : error_errno(err, "cannot remove %s", path);
}

drover_status blob_store_remove(const blob_store *store, const hash256 *hash, drover_error *err) {
    char path[PATH_MAX];
    TRY(remove_file(blob_store_partial_path(store, hash, path), err));
    return remove_file(blob_store_path(store, hash, path), err);
}

/* A link's own time is its file's. */
static int64_t entry_time_ms(const struct stat *info) {
    return S_ISLNK(info->st_mode) ? (int64_t)info->st_ctim.tv_sec * 1000 : modified_ms(info);
}

drover_status blob_store_remove_entry(const blob_store *store, const blob_store_entry *entry,
                                      drover_error *err) {
    char path[PATH_MAX];
    struct stat info;
    entry_path(store, &entry->hash,
               entry->partial   ? BLOB_STORE_PARTIAL_SUFFIX
               : entry->corrupt ? BLOB_STORE_CORRUPT_SUFFIX
                                : "",
               path);
    return lstat(path, &info) == 0 && entry_time_ms(&info) == entry->modified_unix_ms ? remove_file(path, err)
                                                                                      : DROVER_OK;
}

static void list_entry(int folder_fd, const char *name, buffer *entries) {
    struct stat info;
    if (fstatat(folder_fd, name, &info, AT_SYMLINK_NOFOLLOW) != 0)
        return;
    if (text_starts_with(name, ".tmp-") && clock_unix_ms() - info.st_ctim.tv_sec * 1000 > LEFTOVER_AGE_MS)
        unlinkat(folder_fd, name, 0);
    char digits[HASH_TEXT_BYTES];
    snprintf(digits, sizeof digits, "%s", name);
    const char *suffix = name + strlen(digits);
    bool link = S_ISLNK(info.st_mode);
    blob_store_entry entry = {
        .partial = strcmp(suffix, BLOB_STORE_PARTIAL_SUFFIX) == 0,
        .stored_bytes = link ? 0 : (uint64_t)info.st_size,
        .corrupt = strcmp(suffix, BLOB_STORE_CORRUPT_SUFFIX) == 0,
        .disk_bytes = (uint64_t)info.st_blocks * 512,
        .modified_unix_ms = entry_time_ms(&info),
        .accessed_unix_ns = (int64_t)info.st_atim.tv_sec * 1000000000 + info.st_atim.tv_nsec,
    };
    if (hash_from_text(digits, &entry.hash) && (entry.partial || entry.corrupt || !*suffix))
        buffer_append(entries, &entry, sizeof entry);
}

drover_status blob_store_list(const blob_store *store, buffer *entries, drover_error *err) {
    DIR *dir = opendir(store->folder);
    if (!dir)
        return error_errno(err, "cannot list %s", store->folder);
    for (struct dirent *entry; (entry = readdir(dir));)
        list_entry(dirfd(dir), entry->d_name, entries);
    closedir(dir);
    return buffer_status(entries, err);
}
