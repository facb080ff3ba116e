#include "client/data/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PIECE_BYTES ((size_t)256 << 10)

drover_status reader_open(data_reader *r) {
    int fd = open(r->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return error_input(r->err, "cannot open %s: %s", r->path, strerror(errno));
    struct stat info;
    bool regular = fstat(fd, &info) == 0 && S_ISREG(info.st_mode);
    if (!regular || !(r->file = gzdopen(fd, "rb"))) {
        close(fd);
        return regular ? error_memory(r->err) : error_input(r->err, "%s is not a file", r->path);
    }
    gzbuffer(r->file, 64 << 10);
    r->file_bytes = (uint64_t)info.st_size;
    if (r->file_bytes > DATA_MAX_FILE_BYTES && !r->request->unlimited)
        return error_input(r->err, "%s is over the limit of 16 GiB for a data file", r->path);
    r->max_bytes = r->file_bytes * DATA_MAX_EXPANSION;
    r->max_bytes = r->max_bytes < DATA_FREE_EXPANSION_BYTES ? DATA_FREE_EXPANSION_BYTES : r->max_bytes;
    if (r->max_bytes > DATA_MAX_FILE_BYTES && !r->request->unlimited)
        r->max_bytes = DATA_MAX_FILE_BYTES;
    r->decoder = (encoding_decoder){.path = r->path, .name = r->request->dataset->encoding};
    r->text = "";
    r->line = 1;
    return DROVER_OK;
}

void reader_close(data_reader *r) {
    if (r->file)
        gzclose(r->file);
    encoding_free(&r->decoder);
    arena_free(&r->row_memory);
    buffer_free(&r->raw);
    buffer_free(&r->decoded);
}

drover_status reader_read_raw(data_reader *r, size_t size) {
    if (!buffer_reserve(&r->raw, size))
        return error_memory(r->err);
    size_t got = gzfread(r->raw.data + r->raw.size, 1, size, r->file);
    int code;
    gzerror(r->file, &code);
    if (code == Z_ERRNO)
        return error_errno(r->err, "cannot read %s", r->path);
    if (code == Z_MEM_ERROR)
        return error_memory(r->err);
    if (code != Z_OK)
        return error_input(r->err, "%s: the gzip data is %s", r->path,
                           code == Z_BUF_ERROR ? "truncated" : "damaged");
    buffer_resize(&r->raw, r->raw.size + got);
    r->last = got < size;
    r->bytes_read += got;
    if (r->bytes_read > r->max_bytes)
        return error_input(r->err,
                           "%s: the gzip data expands over %d times or past 16 GiB; if that is right, "
                           "gunzip it first",
                           r->path, DATA_MAX_EXPANSION);
    return DROVER_OK;
}

drover_status reader_more(data_reader *r) {
    if (r->length > DATA_MAX_ROW_BYTES)
        return error_input(r->err, "%s:%u: a row is longer than 64 MiB, or a quote is never closed", r->path,
                           r->line);
    if (!buffer_reserve(&r->raw, 1))
        return error_memory(r->err);
    if (r->decoded.data) {
        memmove(r->decoded.data, r->text, r->length);
        buffer_resize(&r->decoded, r->length);
    }
    /* Doubling keeps the parsing of a long row linear. */
    size_t size = r->length > PIECE_BYTES ? r->length : PIECE_BYTES, kept = r->length;
    if (size > DATA_MAX_ROW_BYTES + PIECE_BYTES - kept)
        size = DATA_MAX_ROW_BYTES + PIECE_BYTES - kept;
    bool first = !r->decoder.started;
    TRY(reader_read_raw(r, size));
    TRY(encoding_convert(&r->decoder, &r->raw, r->last, &r->decoded, r->err));
    r->text = buffer_text(&r->decoded);
    r->length = r->decoded.size;
    if (first) {
        const char *found = memchr(r->text, '\r', r->length), *feed = memchr(r->text, '\n', r->length);
        r->carriage_returns = found && found + 1 < r->text + r->length && !feed;
    }
    for (size_t i = kept; r->carriage_returns && i < r->length; i++)
        if (r->decoded.data[i] == '\r')
            r->decoded.data[i] = '\n';
    if (r->last && r->length && r->text[r->length - 1] == '\x1a') /* DOS's end of file. */
        buffer_resize(&r->decoded, --r->length);
    return DROVER_OK;
}

void reader_consume(data_reader *r, size_t length) {
    const char *end = r->text + length;
    for (const char *at = r->text; (at = memchr(at, '\n', (size_t)(end - at))); at++)
        r->line++;
    r->text = end;
    r->length -= length;
}

drover_status reader_rewind(data_reader *r) {
    if (gzrewind(r->file) != 0)
        return error_errno(r->err, "cannot read %s", r->path);
    encoding_free(&r->decoder);
    r->decoder = (encoding_decoder){
        .path = r->path, .name = r->request->dataset->encoding, .allow_windows = r->decoder.allow_windows};
    buffer_free(&r->raw);
    r->bytes_read = r->length = 0;
    r->line = 1;
    return reader_more(r);
}

drover_status reader_emit(data_reader *r, const data_value *row) {
    if (r->request->visit(r->request->user, row, r->err) != DROVER_OK)
        return error_wrap(r->err, r->numbers_rows ? "%s: row %u" : "%s:%u", r->path, row->line);
    r->done = ++r->rows == r->request->max_rows;
    arena_free(&r->row_memory);
    return DROVER_OK;
}

drover_status reader_emit_text(data_reader *r, const char *text, size_t length, uint32_t line) {
    data_value cell = {.kind = DATA_TEXT, .name = "text", .length = length};
    if (!(cell.text = arena_copy(&r->row_memory, text, length)))
        return error_memory(r->err);
    return reader_emit(r, &(data_value){.kind = DATA_OBJECT, .line = line, .text = "", .first = &cell});
}
