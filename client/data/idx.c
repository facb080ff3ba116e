#include "client/data/idx.h"

#include "client/data/reader.h"

enum { WORD_BYTES = 4, UNSIGNED_BYTES = 0x08, PIECE_BYTES = 1 << 20 };

static drover_status read_header(data_reader *r, idx_array *out, size_t *count) {
    TRY(reader_read_raw(r, WORD_BYTES));
    const uint8_t *magic = (const uint8_t *)r->raw.data;
    if (r->last || magic[0] != 0 || magic[1] != 0 || magic[2] < UNSIGNED_BYTES)
        return error_input(r->err, "%s is not an IDX file", r->path);
    if (magic[2] != UNSIGNED_BYTES)
        return error_input(r->err, "%s holds IDX type 0x%02x, and only unsigned bytes (0x08) are read",
                           r->path, magic[2]);
    *out = (idx_array){.rank = magic[3], .shape = {1, 1, 1, 1}};
    if (out->rank == 0 || out->rank > IDX_MAX_RANK)
        return error_input(r->err, "%s has %zu dimensions, not 1 to %d", r->path, out->rank, IDX_MAX_RANK);
    TRY(reader_read_raw(r, out->rank * WORD_BYTES));
    if (r->last)
        return error_input(r->err, "%s ends within its header", r->path);
    *count = 1;
    for (size_t i = 0; i < out->rank; i++) {
        const uint8_t *word = (const uint8_t *)r->raw.data + (i + 1) * WORD_BYTES;
        out->shape[i] = (uint32_t)word[0] << 24 | (uint32_t)word[1] << 16 | (uint32_t)word[2] << 8 | word[3];
        *count *= out->shape[i];
        if (*count == 0 || *count > IDX_MAX_BYTES)
            return error_input(r->err, "%s: its header promises %s", r->path,
                               *count ? "over the limit of 1 GiB" : "no values");
    }
    return DROVER_OK;
}

static drover_status read_array(data_reader *r, arena *memory, idx_array *out) {
    size_t count = 0;
    TRY(reader_open(r));
    TRY(read_header(r, out, &count));
    /* In pieces, so that memory follows the file and not its header. */
    buffer_resize(&r->raw, 0);
    while (!r->last && r->raw.size <= count)
        TRY(reader_read_raw(r, PIECE_BYTES));
    if (r->raw.size < count)
        return error_input(r->err, "%s is cut short: it has %zu of the %zu values that its header promises",
                           r->path, r->raw.size, count);
    if (r->raw.size > count)
        return error_input(r->err, "%s has more than the %zu values that its header promises", r->path,
                           count);
    out->values = arena_copy(memory, r->raw.data, count);
    return out->values ? DROVER_OK : error_memory(r->err);
}

drover_status idx_read(const char *path, arena *memory, idx_array *out, drover_error *err) {
    static const config_dataset plain;
    data_reader r = {.request = &(data_request){.path = path, .dataset = &plain}, .path = path, .err = err};
    drover_status status = read_array(&r, memory, out);
    reader_close(&r);
    return status;
}
