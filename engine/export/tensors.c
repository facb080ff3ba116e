/* Reads each listed tensor, puts its rows in llama.cpp's order, and writes them in the chosen type. */
#include "engine/export/exporter.h"

#include "engine/kernels/half.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { Q8_VALUES = 32, CHUNK_BYTES = 1 << 20 };

static void store_f32(const float *values, char *out) {
    memcpy(out, values, sizeof *values);
}

static void store_f16(const float *values, char *out) {
    memcpy(out, &(uint16_t){fp16_narrow(*values)}, 2);
}

static void store_bf16(const float *values, char *out) {
    memcpy(out, &(uint16_t){bf16_narrow(*values)}, 2);
}

/* An f16 step, max |x| / 127, and then each value in steps. */
static void store_q8(const float *values, char *out) {
    float largest = 0;
    for (size_t i = 0; i < Q8_VALUES; i++)
        largest = fabsf(values[i]) > largest ? fabsf(values[i]) : largest;
    float step = largest / 127, inverse = isnormal(step) ? 1 / step : 0;
    store_f16(&step, out);
    for (size_t i = 0; i < Q8_VALUES; i++)
        out[2 + i] = (char)(int8_t)roundf(values[i] * inverse);
}

static const struct type {
    const char *name;
    uint32_t tensor_number, file_number; /* ggml_type and llama_ftype */
    size_t block_values, block_bytes;
    float limit; /* of a value's magnitude */
    void (*store)(const float *values, char *out);
} TYPES[] = {
    [DROVER_GGUF_F32] = {"f32", 0, 0, 1, 4, 0x1.fffffep127F, store_f32},
    [DROVER_GGUF_F16] = {"f16", 1, 1, 1, 2, 65504, store_f16},
    [DROVER_GGUF_BF16] = {"bf16", 30, 32, 1, 2, 0x1.fep127F, store_bf16},
    [DROVER_GGUF_Q8_0] = {"q8_0", 8, 7, Q8_VALUES, 2 + Q8_VALUES, 65504.0F * 127, store_q8},
};

const char *drover_gguf_type_name(drover_gguf_type type) {
    return TYPES[type].name;
}

drover_status drover_gguf_type_parse(const char *name, drover_gguf_type *type, drover_error *err) {
    for (*type = DROVER_GGUF_F32; *type < ARRAY_COUNT(TYPES); ++*type)
        if (strcmp(name, TYPES[*type].name) == 0)
            return DROVER_OK;
    return error_input(err, "the type must be f32, f16, bf16 or q8_0, not \"%s\"", name);
}

static size_t bytes_of(const exported_tensor *t, size_t values) {
    return values / TYPES[t->type].block_values * TYPES[t->type].block_bytes;
}

static size_t value_count(const exported_tensor *t) {
    return (t->rows ? t->rows : 1) * t->columns;
}

void export_declare_tensors(exporter *e) {
    gguf_set_count(&e->header, "general.file_type", TYPES[e->options->type].file_number);
    gguf_set_count(&e->header, "general.quantization_version", 2);
    size_t unblocked = 0;
    for (size_t i = 0; i < BUFFER_COUNT(&e->tensors, exported_tensor); i++) {
        exported_tensor *t = &BUFFER_ITEMS(&e->tensors, exported_tensor)[i];
        if (t->columns % TYPES[t->type].block_values != 0) {
            t->type = DROVER_GGUF_F16;
            unblocked++;
        }
        gguf_add_tensor(&e->header, t->name, t->rows, t->columns, TYPES[t->type].tensor_number,
                        bytes_of(t, value_count(t)));
    }
    if (unblocked)
        export_warn(e, "q8_0 needs rows of a multiple of 32 values, so %zu matrices are in f16", unblocked);
}

/* The stored row that is written as `row`, of `rows`. */
static size_t source_row(row_order order, size_t row, size_t rows, size_t head_size) {
    size_t within = row % head_size;
    if (order == ORDER_PAIRED)
        return row - within + within / 2 + within % 2 * (head_size / 2);
    if (order == ORDER_GATHERED)
        return 3 * (row % (rows / 3) - within) + row / (rows / 3) * head_size + within;
    return row;
}

/* `stored` has the whole tensor, and `row` room for one row. A vector is taken as rows of one value. */
static drover_status write_rows(const exporter *e, const exported_tensor *t, const float *stored, float *row,
                                buffer *chunk, file_writer *file) {
    const struct type *type = &TYPES[t->type];
    size_t rows = t->rows ? t->rows : t->columns, width = t->rows ? t->columns : 1;
    bool transposed = t->rows && t->source->conv1d;
    for (size_t r = 0; r < rows; r++) {
        size_t from = source_row(t->order, r, rows, e->spec->body.layers[0].self.head_size);
        for (size_t i = 0; i < width; i++) {
            row[i] = stored[transposed ? i * rows + from : from * width + i] + t->offset;
            if (!(fabsf(row[i]) <= type->limit))
                return error_input(e->err, "%s holds %g, which cannot be stored as %s",
                                   t->source ? t->source->name : t->name, row[i], type->name);
        }
        char *out = buffer_push(chunk, bytes_of(t, width) +
                                           (r + 1 == rows ? gguf_padding(bytes_of(t, rows * width)) : 0));
        if (!out)
            return error_memory(e->err);
        for (size_t i = 0; i < width; i += type->block_values, out += type->block_bytes)
            type->store(row + i, out);
        if (chunk->size >= CHUNK_BYTES || r + 1 == rows) {
            TRY(file_append(file, chunk->data, chunk->size, e->err));
            buffer_resize(chunk, 0);
        }
    }
    return DROVER_OK;
}

static drover_status write_tensor(const exporter *e, const exported_tensor *t, file_writer *file) {
    float *row = malloc((t->columns + value_count(t)) * sizeof *row);
    if (!row)
        return error_memory(e->err);
    const weights_tensor *stored = t->source ? weights_find(e->stored, t->source->stored_name) : NULL;
    buffer chunk = {0};
    drover_status status =
        stored ? weights_read_f32(e->stored, stored, 0, stored->rows, row + t->columns, e->err) : DROVER_OK;
    if (status == DROVER_OK)
        status = write_rows(e, t, stored ? row + t->columns : t->values, row, &chunk, file);
    buffer_free(&chunk);
    free(row);
    return status;
}

drover_status export_write_tensors(const exporter *e, file_writer *file) {
    for (size_t i = 0; i < BUFFER_COUNT(&e->tensors, exported_tensor); i++) {
        if (e->options->check)
            TRY(e->options->check(e->options->user, e->err));
        TRY(write_tensor(e, &BUFFER_ITEMS(&e->tensors, exported_tensor)[i], file));
    }
    return DROVER_OK;
}
