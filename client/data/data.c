/* Tells a file's format, by its content before its name, and reads plain text. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "client/data/reader.h"
#include "common/log.h"

#define MAGIC(text) (text), sizeof(text) - 1

static config_format format_by_name(const char *path) {
    static const struct {
        const char *ending;
        config_format format;
    } endings[] = {{".jsonl", CONFIG_FORMAT_JSONL},    {".ndjson", CONFIG_FORMAT_JSONL},
                   {".json", CONFIG_FORMAT_JSON},      {".csv", CONFIG_FORMAT_CSV},
                   {".tsv", CONFIG_FORMAT_TSV},        {".tab", CONFIG_FORMAT_TSV},
                   {".parquet", CONFIG_FORMAT_PARQUET}};
    size_t length = strlen(path);
    if (length > 3 && strcasecmp(path + length - 3, ".gz") == 0)
        length -= 3;
    for (size_t i = 0; i < ARRAY_COUNT(endings); i++) {
        size_t size = strlen(endings[i].ending);
        if (length >= size && strncasecmp(path + length - size, endings[i].ending, size) == 0)
            return endings[i].format;
    }
    return CONFIG_FORMAT_AUTO;
}

static bool starts_with(const buffer *bytes, const char *magic, size_t size) {
    return bytes->size >= size && memcmp(bytes->data, magic, size) == 0;
}

static drover_status refuse_other_formats(const data_reader *r) {
    static const struct {
        const char *magic;
        size_t size;
        const char *what;
    } others[] = {
        {MAGIC("version https://git-lfs"), "a Git LFS pointer, not the data; run git lfs pull"},
        {MAGIC("PK\3\4"), "a zip archive or an Excel workbook; unpack it, or save it as CSV"},
        {MAGIC("\xd0\xcf\x11\xe0"), "an Excel workbook; save it as CSV"},
        {MAGIC("\x28\xb5\x2f\xfd"), "compressed with zstd; unpack it, or use gzip"},
        {MAGIC("\xfd\x37zXZ"), "compressed with xz; unpack it, or use gzip"},
        {MAGIC("BZh91AY"), "compressed with bzip2; unpack it, or use gzip"},
        {MAGIC("ARROW1"), "an Arrow (Feather) file; convert it in Python with "
                          "pandas.read_feather(FILE).to_parquet(\"rows.parquet\")"},
        {MAGIC("\xff\xff\xff\xff"), "an Arrow file, as save_to_disk writes; convert it in Python with "
                                    "datasets.Dataset.from_file(FILE).to_parquet(\"rows.parquet\")"},
        {MAGIC("PARE\x15"), "an encrypted Parquet file"},
        {MAGIC("<!DOCTYPE html"), "a web page, not the data; download the raw file"},
        {MAGIC("<!doctype html"), "a web page, not the data; download the raw file"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(others); i++)
        if (starts_with(&r->raw, others[i].magic, others[i].size))
            return error_input(r->err, "%s is %s", r->path, others[i].what);
    return DROVER_OK;
}

/* Each line that is not blank is a row. */
static drover_status read_text(data_reader *r) {
    while (!r->done && (r->length || !r->last)) {
        const char *end = memchr(r->text, '\n', r->length);
        if (!end && !r->last) {
            TRY(reader_more(r));
            continue;
        }
        size_t size = end ? (size_t)(end - r->text) : r->length, length = size;
        while (length && r->text[length - 1] == '\r')
            length--;
        if (memchr(r->text, '\0', length))
            return error_input(r->err, "%s:%u: a NUL byte: this is not a text file", r->path, r->line);
        if (strspn(r->text, " \t\r") < length)
            TRY(reader_emit_text(r, r->text, length, r->line));
        reader_consume(r, size + (end != NULL));
    }
    return DROVER_OK;
}

static drover_status read_any(data_reader *r) {
    const config_dataset *dataset = r->request->dataset;
    bool told = dataset->format != CONFIG_FORMAT_AUTO;
    config_format format = told ? dataset->format : format_by_name(r->path);
    TRY(reader_read_raw(r, 64));
    if (format != CONFIG_FORMAT_TEXT)
        TRY(refuse_other_formats(r));
    if (format == CONFIG_FORMAT_PARQUET || (!told && starts_with(&r->raw, MAGIC("PAR1\x15"))))
        return data_read_parquet(r);

    /* JSON is UTF-8 by definition, so there a stray byte is damage rather than another encoding. */
    bool json = format == CONFIG_FORMAT_JSONL || format == CONFIG_FORMAT_JSON;
    r->decoder.allow_windows = !json;
    TRY(reader_more(r));
    json = json || (!told && data_looks_like_json(r));
    bool table = !json && format == CONFIG_FORMAT_AUTO &&
                 (dataset->delimiter || dataset->columns.count || data_looks_like_table(r));
    TRY(arena_status(&r->row_memory, r->err));
    arena_free(&r->row_memory);
    if (json)
        return data_read_json(r);
    if (table || format == CONFIG_FORMAT_CSV || format == CONFIG_FORMAT_TSV)
        return data_read_table(r, format == CONFIG_FORMAT_CSV ? ',' : '\t');
    return read_text(r);
}

static void warn_of_guess(const data_reader *r) {
    char text[PATH_MAX + 128];
    if (!r->decoder.guessed)
        return;
    snprintf(text, sizeof text,
             "%s is not UTF-8 and was read as Windows-1252; if that is wrong, give the dataset its encoding",
             r->path);
    log_warning_once(text);
}

drover_status data_read(const data_request *request, drover_error *err) {
    data_reader r = {.request = request, .path = request->path, .err = err};
    drover_status status = reader_open(&r);
    if (status == DROVER_OK)
        status = read_any(&r);
    if (status == DROVER_OK && !r.rows && !request->may_be_empty)
        status = error_input(err, "%s has no rows", r.path);
    if (status == DROVER_OK)
        warn_of_guess(&r);
    reader_close(&r);
    return status;
}

static drover_status read_whole(data_reader *r, size_t enough_bytes, buffer *out) {
    TRY(reader_read_raw(r, 64));
    if (r->request->dataset->format != CONFIG_FORMAT_TEXT)
        TRY(refuse_other_formats(r));
    r->decoder.allow_windows = true;
    do {
        TRY(reader_more(r));
        size_t length = strnlen(r->text, r->length);
        bool binary = length < r->length;
        for (size_t i = 0; i < length; i++) {
            if (r->text[i] == '\n' && out->size && out->data[out->size - 1] == '\r')
                buffer_resize(out, out->size - 1);
            buffer_append_byte(out, r->text[i]);
        }
        reader_consume(r, length);
        if (binary)
            return error_input(r->err, "%s:%u: a NUL byte: this is not a text file", r->path, r->line);
    } while (!r->last && out->size < enough_bytes);
    warn_of_guess(r);
    return buffer_status(out, r->err);
}

drover_status data_read_whole(const data_request *request, size_t enough_bytes, buffer *out,
                              drover_error *err) {
    data_reader r = {.request = request, .path = request->path, .err = err};
    drover_status status = reader_open(&r);
    if (status == DROVER_OK)
        status = read_whole(&r, enough_bytes, out);
    reader_close(&r);
    return status;
}
