#include "client/prepare/file_hash.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/file.h"

/* A file changed this lately could change again within the same tick of its file system's clock. */
enum { SETTLING_S = 2 };

static hash256 identity_of(const struct stat *info) {
    const int64_t parts[] = {(int64_t)info->st_dev, (int64_t)info->st_ino, info->st_size,
                             info->st_mtim.tv_sec,  info->st_mtim.tv_nsec, info->st_ctim.tv_sec,
                             info->st_ctim.tv_nsec};
    return hash_bytes(parts, sizeof parts);
}

/* A record is a symbolic link whose target is the hash: it is made in one atomic call. */
static bool find_record(const hash256 *identity, char record[PATH_MAX]) {
    char folder[PATH_MAX], name[HASH_TEXT_BYTES];
    drover_error ignored;
    return path_in_cache(folder, "hashes", &ignored) == DROVER_OK &&
           file_make_folders(folder, &ignored) == DROVER_OK &&
           path_join(record, folder, hash_to_text(identity, name), &ignored) == DROVER_OK;
}

drover_status file_hash_remembered(const char *path, hash256 *hash, uint64_t *size, drover_error *err) {
    struct stat before, after;
    if (stat(path, &before) != 0 || access(path, R_OK) != 0)
        return error_input(err, "%s: %s", path, strerror(errno));
    if (!S_ISREG(before.st_mode))
        return error_input(err, "%s: is not a regular file", path);
    *size = (uint64_t)before.st_size;
    hash256 identity = identity_of(&before);
    char record[PATH_MAX], text[HASH_TEXT_BYTES] = "";
    bool remembers = *size >= FILE_HASH_LARGE_BYTES && find_record(&identity, record);
    if (remembers && readlink(record, text, sizeof text - 1) > 0 && hash_from_text(text, hash))
        return DROVER_OK;

    bool settled = clock_unix_ms() / 1000 - before.st_ctim.tv_sec > SETTLING_S;
    TRY(hash_file(path, hash, size, err));
    hash256 identity_after = stat(path, &after) == 0 ? identity_of(&after) : (hash256){{0}};
    if (!hash_equal(&identity, &identity_after))
        return error_input(err, "%s: changed while it was being read", path);
    if (remembers && settled && symlink(hash_to_text(hash, text), record) != 0)
        unlink(record);
    return DROVER_OK;
}
