#include "engine/formats/source.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zip.h>

#include "common/file.h"

/* Deflate cannot do better than 1032 to 1, so an entry that claims more is lying. */
enum { MAX_DEFLATE_RATIO = 1040 };

drover_status source_read_runs(const source *s, remote_runs runs, void *out, drover_error *err) {
    if (runs.offset + (runs.count - 1) * runs.stride + runs.size > s->size)
        return error_input(err, "the file is truncated");
    return s->remote->read(s->remote->user, s->remote_path, runs, out, err);
}

static drover_status read_plain(const source *s, uint64_t offset, char *out, size_t size, drover_error *err) {
    if (s->remote)
        return source_read_runs(s, (remote_runs){offset, .size = size, .count = 1}, out, err);
    ssize_t got = fd_pread_all(s->fd, out, size, offset);
    if (got < 0)
        return error_errno(err, "cannot read");
    return (size_t)got == size ? DROVER_OK : error_input(err, "the file is truncated");
}

static drover_status refuse_impostor(const source *s, drover_error *err) {
    static const struct {
        const char *start, *what;
    } IMPOSTORS[] = {
        {"version https://git-lfs",
         "a Git LFS pointer, not the weights; run `git lfs pull` in its repository"},
        {"<!doctype html", "a web page, not weights; download the file itself"},
        {"<html", "a web page, not weights; download the file itself"},
        {"GGUF\3", "in the GGUF format, which Drover does not read"},
    };
    if (s->size == 0)
        return error_set(err, DROVER_ERROR_INPUT, "the file is truncated: it is empty");
    char head[32] = {0};
    TRY(read_plain(s, 0, head, s->size < sizeof head ? s->size : sizeof head - 1, err));
    for (size_t i = 0; i < sizeof IMPOSTORS / sizeof *IMPOSTORS; i++)
        if (strncasecmp(head, IMPOSTORS[i].start, strlen(IMPOSTORS[i].start)) == 0)
            return error_set(err, DROVER_ERROR_INPUT, "the file is %s", IMPOSTORS[i].what);
    return DROVER_OK;
}

drover_status source_open(source *s, const char *path, drover_error *err) {
    *s = (source){.fd = -1, .remote = remote_reader_for(path), .lock = PTHREAD_MUTEX_INITIALIZER};
    if (s->remote) {
        if (!(s->remote_path = strdup(path)))
            return error_memory(err);
        TRY(s->remote->measure(s->remote->user, path, &s->size, err));
        return refuse_impostor(s, err);
    }
    s->fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (s->fd < 0 || fstat(s->fd, &status) != 0)
        return error_errno(err, "cannot open %s", path);
    s->size = (uint64_t)status.st_size;
    return refuse_impostor(s, err);
}

void source_close(source *s) {
    if (s->cursor)
        zip_fclose(s->cursor);
    if (s->archive)
        zip_discard(s->archive);
    if (s->fd >= 0)
        close(s->fd);
    free(s->remote_path);
    pthread_mutex_destroy(&s->lock);
}

static drover_status archive_error(zip_error_t *error, drover_error *err) {
    if (zip_error_code_zip(error) == ZIP_ER_MEMORY)
        return error_memory(err);
    return error_set(err, DROVER_ERROR_INPUT, "the archive is truncated or damaged (%s)",
                     zip_error_strerror(error));
}

drover_status source_open_archive(source *s, const char *path, drover_error *err) {
    int code = 0;
    s->archive = zip_open(path, ZIP_RDONLY, &code);
    if (s->archive)
        return DROVER_OK;
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    drover_status status = archive_error(&error, err);
    zip_error_fini(&error);
    return status;
}

const char *source_find_below_top(source *s, const char *name) {
    zip_int64_t count = zip_get_num_entries(s->archive, 0);
    for (zip_int64_t i = 0; i < count; i++) {
        const char *entry = zip_get_name(s->archive, (zip_uint64_t)i, 0);
        const char *slash = entry ? strchr(entry, '/') : NULL;
        if (slash && strcmp(slash + 1, name) == 0)
            return entry;
    }
    return NULL;
}

drover_status source_find_entry(source *s, const char *name, int64_t *entry, uint64_t *size,
                                drover_error *err) {
    *entry = zip_name_locate(s->archive, name, 0);
    *size = 0;
    if (*entry < 0)
        return DROVER_OK;
    zip_stat_t status;
    if (zip_stat_index(s->archive, (zip_uint64_t)*entry, 0, &status) != 0)
        return archive_error(zip_get_error(s->archive), err);
    bool stored = status.comp_method == ZIP_CM_STORE;
    if (!stored && status.comp_method != ZIP_CM_DEFLATE)
        return error_set(err, DROVER_ERROR_INPUT, "%s is compressed with a method other than deflate", name);
    if (status.comp_size > s->size || status.size > status.comp_size * (stored ? 1 : MAX_DEFLATE_RATIO))
        return error_set(err, DROVER_ERROR_INPUT, "%s claims more bytes than the archive can hold", name);
    *size = status.size;
    return DROVER_OK;
}

static drover_status read_at_cursor(source *s, void *out, size_t size, drover_error *err) {
    zip_int64_t got = zip_fread(s->cursor, out, size);
    if (got < 0)
        return archive_error(zip_file_get_error(s->cursor), err);
    if ((uint64_t)got < size)
        return error_set(err, DROVER_ERROR_INPUT, "an entry of the archive is truncated");
    s->cursor_offset += size;
    return DROVER_OK;
}

static void drop_cursor(source *s) {
    if (s->cursor)
        zip_fclose(s->cursor);
    s->cursor = NULL;
}

static drover_status move_cursor(source *s, int64_t entry, uint64_t offset, drover_error *err) {
    if (!s->cursor || s->cursor_entry != entry || s->cursor_offset > offset) {
        drop_cursor(s);
        s->cursor = zip_fopen_index(s->archive, (zip_uint64_t)entry, 0);
        if (!s->cursor)
            return archive_error(zip_get_error(s->archive), err);
        s->cursor_entry = entry;
        s->cursor_offset = 0;
    }
    zip_stat_t status;
    if (s->cursor_offset < offset && zip_stat_index(s->archive, (zip_uint64_t)entry, 0, &status) == 0 &&
        status.comp_method == ZIP_CM_STORE) {
        if (zip_fseek(s->cursor, (zip_int64_t)offset, SEEK_SET) != 0)
            return archive_error(zip_file_get_error(s->cursor), err);
        s->cursor_offset = offset;
    }
    /* A compressed entry can only be read through. */
    char skipped[16384];
    while (s->cursor_offset < offset) {
        uint64_t left = offset - s->cursor_offset;
        TRY(read_at_cursor(s, skipped, left < sizeof skipped ? left : sizeof skipped, err));
    }
    return DROVER_OK;
}

drover_status source_read(source *s, int64_t entry, uint64_t offset, void *out, size_t size,
                          drover_error *err) {
    if (entry == SOURCE_WHOLE_FILE)
        return read_plain(s, offset, out, size, err);
    pthread_mutex_lock(&s->lock);
    drover_status status = move_cursor(s, entry, offset, err);
    if (status == DROVER_OK)
        status = read_at_cursor(s, out, size, err);
    if (status != DROVER_OK)
        drop_cursor(s);
    pthread_mutex_unlock(&s->lock);
    return status;
}
