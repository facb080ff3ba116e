#include "client/predictions.h"

#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/text.h"

#define LINE_START "{\"index\": "

enum { WRITE_BYTES = 1 << 20 };

typedef struct {
    hash256 piece;
    uint64_t end; /* Little-endian. */
} record;

static drover_status open_in_folder(const predictions *p, const char *name, char path[PATH_MAX], int *fd,
                                    drover_error *err) {
    TRY(path_join(path, p->folder, name, err));
    *fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    return *fd < 0 ? error_errno(err, "cannot write %s", path) : DROVER_OK;
}

drover_status predictions_open(predictions *p, const char *path, drover_error *err) {
    *p = (predictions){.path = path, .journal_fd = -1, .lines_fd = -1};
    struct stat info;
    if (!*path_name(path) || (lstat(path, &info) == 0 && !S_ISREG(info.st_mode)))
        return error_input(err, "%s: the output must be a plain file", path);
    char journal[PATH_MAX];
    TRY(path_format(p->folder, err, "%s.drover", path));
    TRY(file_make_folders(p->folder, err));
    TRY(open_in_folder(p, "journal", journal, &p->journal_fd, err));
    if (flock(p->journal_fd, LOCK_EX | LOCK_NB) != 0)
        return error_input(err, "%s: another drover predict is writing it", path);
    return open_in_folder(p, "lines.jsonl", p->lines_path, &p->lines_fd, err);
}

void predictions_close(predictions *p) {
    if (p->journal_fd >= 0)
        close(p->journal_fd);
    if (p->lines_fd >= 0)
        close(p->lines_fd);
    p->journal_fd = p->lines_fd = -1;
}

bool predictions_keep(predictions *p, const hash256 *piece, size_t rows) {
    record found;
    struct stat lines;
    if (fd_pread_all(p->journal_fd, &found, sizeof found, p->pieces * sizeof found) != sizeof found ||
        !hash_equal(&found.piece, piece) || fstat(p->lines_fd, &lines) != 0 ||
        le64toh(found.end) <= p->bytes || le64toh(found.end) > (uint64_t)lines.st_size)
        return false;
    p->pieces++;
    p->rows += rows;
    p->bytes = le64toh(found.end);
    return true;
}

/* The journal goes first, so that it never vouches for lines that have been replaced. */
static drover_status cut_off_rest(const predictions *p, drover_error *err) {
    if (ftruncate(p->journal_fd, (off_t)(p->pieces * sizeof(record))) != 0 || fsync(p->journal_fd) != 0 ||
        ftruncate(p->lines_fd, (off_t)p->bytes) != 0 || fsync(p->lines_fd) != 0)
        return error_errno(err, "cannot write %s", p->lines_path);
    return DROVER_OK;
}

static drover_status write_out(const predictions *p, buffer *text, uint64_t *end, drover_error *err) {
    TRY(buffer_status(text, err));
    if (!fd_write_all(p->lines_fd, text->data, text->size))
        return error_errno(err, "cannot write %s", p->lines_path);
    *end += text->size;
    text->size = 0;
    return DROVER_OK;
}

static drover_status copy_lines(const predictions *p, FILE *from, size_t rows, uint64_t *end,
                                drover_error *err) {
    buffer text = {0};
    char *line = NULL, *rest;
    size_t capacity = 0, row = 0;
    drover_status status = DROVER_OK;
    for (; status == DROVER_OK && getline(&line, &capacity, from) > 0; row++) {
        if (!text_starts_with(line, LINE_START) || strtoull(line + strlen(LINE_START), &rest, 10) != row)
            break;
        buffer_printf(&text, LINE_START "%" PRIu64 "%s", p->rows + row, rest);
        if (text.size >= WRITE_BYTES || row + 1 == rows)
            status = write_out(p, &text, end, err);
    }
    free(line);
    buffer_free(&text);
    if (status == DROVER_OK && row != rows)
        return error_set(err, DROVER_ERROR_FAILED, "the coordinator gave %zu lines in order for %zu rows",
                         row, rows);
    return status;
}

drover_status predictions_add(predictions *p, const hash256 *piece, size_t rows, const char *samples_path,
                              drover_error *err) {
    TRY(cut_off_rest(p, err));
    FILE *from = fopen(samples_path, "re");
    if (!from)
        return error_errno(err, "cannot read %s", samples_path);
    uint64_t end = p->bytes;
    drover_status status = copy_lines(p, from, rows, &end, err);
    fclose(from);
    TRY(status);
    const record added = {*piece, htole64(end)};
    if (fsync(p->lines_fd) != 0 || !fd_write_all(p->journal_fd, &added, sizeof added))
        return error_errno(err, "cannot write %s", p->lines_path);
    p->pieces++;
    p->rows += rows;
    p->bytes = end;
    return DROVER_OK;
}

drover_status predictions_finish(predictions *p, drover_error *err) {
    TRY(cut_off_rest(p, err));
    TRY(file_rename(p->lines_path, p->path, err));
    return file_remove_tree(p->folder, err);
}
