#include "engine/tensor/packed.h"

#include "common/error.h"
#include "engine/kernels/weight.h"
#include "engine/tensor/context.h"
#include "engine/tensor/pages.h"

#include <assert.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static packed describe(size_t out, size_t in, const weight_format *format) {
    return (packed){out, in, format,
                    .panel_bytes = kernel_panel_bytes(format->form, kernel_round_up(in, KERNEL_GROUP))};
}

static uint64_t total_bytes(packed matrix) {
    return kernel_round_up(matrix.out, KERNEL_PANEL) / KERNEL_PANEL * matrix.panel_bytes;
}

uint64_t packed_bytes(size_t out, size_t in, drover_precision precision, packed_role role) {
    return total_bytes(describe(out, in, precision_format(precision, role)));
}

uint64_t packed_transposed_bytes(size_t out, size_t in, drover_precision precision, packed_role role) {
    const weight_format *format = precision_format(precision, role)->transposed;
    return format ? total_bytes(describe(in, out, format)) : 0;
}

drover_status packed_create(size_t out, size_t in, drover_precision precision, packed_role role,
                            packed **matrix, drover_error *err) {
    *matrix = NULL;
    if (out == 0 || in == 0 || out > INT32_MAX / 2 || in > INT32_MAX / 2)
        return error_input(err, "a weight matrix cannot be %zu by %zu", out, in);
    packed *m = malloc(2 * sizeof *m);
    char *panels = m ? pages_alloc(packed_bytes(out, in, precision, role)) : NULL;
    if (!panels) {
        free(m);
        return error_memory(err);
    }
    m[0] = describe(out, in, precision_format(precision, role));
    m->panels = panels;
    if (m->format->transposed) {
        m[1] = describe(in, out, m->format->transposed);
        m->transposed = &m[1];
    }
    *matrix = m;
    return DROVER_OK;
}

void packed_free(packed *matrix) {
    packed_drop_transposed(matrix);
    if (matrix)
        pages_free(matrix->panels);
    free(matrix);
}

static inline void get_column(kernel_form form, const packed *matrix, size_t index, float *values) {
    const char *panel = packed_panel(matrix, index);
    for (size_t k = 0; k < matrix->in; k++)
        values[k] = weight_value(form, panel, k, index % KERNEL_PANEL);
}

void packed_get_output(const packed *matrix, size_t index, float *values) {
    assert(index < matrix->out);
    if (matrix->format->form == KERNEL_F32) /* so that the compiler makes a loop for the commonest form */
        get_column(KERNEL_F32, matrix, index, values);
    else
        get_column(matrix->format->form, matrix, index, values);
}

packed *packed_select_outputs(drover_context *ctx, const packed *matrix, const int32_t *outputs,
                              size_t count) {
    size_t bytes = kernel_round_up(count, KERNEL_PANEL) / KERNEL_PANEL * matrix->panel_bytes;
    packed *m = step_alloc(ctx, 1, sizeof *m);
    char *panels = step_alloc(ctx, bytes, 1);
    if (!panels)
        return NULL;
    *m = (packed){count, matrix->in, matrix->format, matrix->panel_bytes, memset(panels, 0, bytes), NULL};
    /* In every form, a panel is a run of rows that hold one cell for each of its outputs. */
    size_t cell = matrix->format->cell;
    for (size_t i = 0; i < count; i++) {
        const char *from =
            packed_panel(matrix, (size_t)outputs[i]) + (size_t)outputs[i] % KERNEL_PANEL * cell;
        char *to = packed_panel(m, i) + i % KERNEL_PANEL * cell;
        for (size_t row = 0; row < matrix->panel_bytes; row += KERNEL_PANEL * cell)
            memcpy(to + row, from + row, cell);
    }
    return m;
}

/* ---- Filling ---- */

static void check_piece(size_t first, size_t count, size_t total) {
    assert(first % PACKED_PIECE == 0 && first + count <= total);
    assert(count % PACKED_PIECE == 0 || first + count == total);
}

static void pack_group(const kernel_set *kernels, packed *matrix, size_t output, size_t input,
                       const float *values, size_t stride) {
    void *group = packed_panel(matrix, output) + kernel_panel_bytes(matrix->format->form, input);
    kernels->pack(matrix->format->form, values, stride, group);
}

void packed_set_outputs(drover_context *ctx, packed *matrix, size_t first, size_t count,
                        const float *values) {
    static const float zeros[KERNEL_GROUP];
    check_piece(first, count, matrix->out);
    for (size_t output = 0; output < count; output += KERNEL_PANEL) {
        for (size_t input = 0; input < matrix->in; input += KERNEL_GROUP) {
            _Alignas(KERNEL_LINE) float lines[KERNEL_GROUP * KERNEL_PANEL];
            const float *rows[KERNEL_PANEL];
            for (size_t j = 0; j < KERNEL_PANEL; j++)
                rows[j] = output + j < count ? values + (output + j) * matrix->in + input : zeros;
            size_t depth = kernel_min(matrix->in - input, KERNEL_GROUP);
            if (depth < KERNEL_GROUP)
                memset(lines, 0, sizeof lines);
            ctx->kernels.transpose(rows, depth, lines);
            pack_group(&ctx->kernels, matrix, first + output, input, lines, KERNEL_PANEL);
        }
    }
}

/* From Conv1D's layout: `values` is [count, out], for inputs from `first`. */
static void set_inputs(drover_context *ctx, packed *matrix, size_t first, size_t count, const float *values) {
    check_piece(first, count, matrix->in);
    for (size_t input = 0; input < count; input += KERNEL_GROUP) {
        size_t depth = kernel_min(count - input, KERNEL_GROUP);
        for (size_t output = 0; output < matrix->out; output += KERNEL_PANEL) {
            const float *corner = values + input * matrix->out + output;
            size_t width = kernel_min(matrix->out - output, KERNEL_PANEL);
            if (depth == KERNEL_GROUP && width == KERNEL_PANEL) {
                pack_group(&ctx->kernels, matrix, output, first + input, corner, matrix->out);
                continue;
            }
            float lines[KERNEL_GROUP * KERNEL_PANEL] = {0};
            for (size_t k = 0; k < depth; k++)
                memcpy(lines + k * KERNEL_PANEL, corner + k * matrix->out, width * sizeof *lines);
            pack_group(&ctx->kernels, matrix, output, first + input, lines, KERNEL_PANEL);
        }
    }
}

typedef struct {
    drover_context *ctx;
    packed *matrix;
    bool conv1d;
    packed_read_fn *read;
    void *user;
    size_t rows, row_values, tasks;
    float *buffers;
    atomic_bool failed;
    drover_error error; /* written by the thread that sets `failed` */
} load_job;

/* A task takes consecutive pieces, so that the file is read in order and threads fault in different pages. */
static void load_pieces(void *user, size_t task, size_t thread) {
    (void)thread;
    load_job *job = user;
    float *buffer = job->buffers + task * PACKED_PIECE * job->row_values;
    size_t pieces = kernel_round_up(job->rows, PACKED_PIECE) / PACKED_PIECE;
    size_t end = pieces * (task + 1) / job->tasks;
    for (size_t piece = pieces * task / job->tasks; piece < end && !atomic_load(&job->failed); piece++) {
        size_t first = piece * PACKED_PIECE;
        size_t count = kernel_min(job->rows - first, PACKED_PIECE);
        drover_error error;
        if (job->read(job->user, first, count, buffer, &error) == DROVER_OK)
            (job->conv1d ? set_inputs : packed_set_outputs)(job->ctx, job->matrix, first, count, buffer);
        else if (!atomic_exchange(&job->failed, true))
            job->error = error;
    }
}

/* A Conv1D piece has a part in every panel. Left to the pieces, all the threads would fault on the same
 * huge page together, and each would clear one. */
static void touch_panels(void *user, size_t first, size_t end) {
    enum { PAGE_BYTES = 4096 };
    const packed *matrix = user;
    for (size_t at = first * matrix->panel_bytes; at < end * matrix->panel_bytes; at += PAGE_BYTES)
        matrix->panels[at] = 0;
}

drover_status packed_load(drover_context *ctx, packed *matrix, bool conv1d, packed_read_fn *read, void *user,
                          drover_error *err) {
    load_job job = {.ctx = ctx,
                    .matrix = matrix,
                    .conv1d = conv1d,
                    .read = read,
                    .user = user,
                    .rows = conv1d ? matrix->in : matrix->out,
                    .row_values = conv1d ? matrix->out : matrix->in};
    job.tasks = kernel_min(ctx->threads, kernel_round_up(job.rows, PACKED_PIECE) / PACKED_PIECE);
    job.buffers = stack_alloc(&ctx->scratch, job.tasks * PACKED_PIECE, job.row_values * sizeof(float));
    if (!job.buffers)
        return error_memory(err);
    placement_spread(pool_placement(ctx->pool), matrix->panels, total_bytes(*matrix));
    if (conv1d)
        context_for(ctx, (matrix->out + KERNEL_PANEL - 1) / KERNEL_PANEL, matrix->panel_bytes / sizeof(float),
                    touch_panels, matrix);
    pool_run(ctx->pool, job.tasks, load_pieces, &job);
    context_drop_scratch(ctx);
    if (!atomic_load(&job.failed))
        return DROVER_OK;
    *err = job.error;
    return error_status(err);
}

/* ---- The transposed copy ---- */

typedef struct {
    const kernel_set *kernels;
    const packed *matrix;
} transpose_job;

/* Each KERNEL_GROUP inputs become four panels of the copy, whose groups are KERNEL_GROUP outputs. */
static void transpose_bands(void *user, size_t first, size_t end) {
    enum { SQUARE = KERNEL_GROUP * KERNEL_PANEL };
    const transpose_job *job = user;
    const packed *matrix = job->matrix;
    for (size_t input = first * KERNEL_GROUP; input < end * KERNEL_GROUP; input += KERNEL_GROUP) {
        for (size_t output = 0; output < matrix->out; output += KERNEL_GROUP) {
            _Alignas(KERNEL_LINE) float groups[KERNEL_GROUP / KERNEL_PANEL][SQUARE];
            size_t outputs = kernel_min(matrix->out - output, KERNEL_GROUP);
            if (outputs < KERNEL_GROUP)
                memset(groups, 0, sizeof groups);
            for (size_t j = 0; j < outputs; j += KERNEL_PANEL) {
                kernel_piece piece = {matrix->format->form, packed_panel(matrix, output + j), input,
                                      KERNEL_GROUP, false};
                job->kernels->unpack_transposed(&piece, &groups[0][0] + j * KERNEL_PANEL, SQUARE);
            }
            for (size_t k = 0; k < kernel_min(matrix->in - input, KERNEL_GROUP); k += KERNEL_PANEL)
                pack_group(job->kernels, matrix->transposed, input + k, output, groups[k / KERNEL_PANEL],
                           KERNEL_PANEL);
        }
    }
}

const packed *packed_transposed(drover_context *ctx, const packed *matrix) {
    packed *copy = matrix->transposed;
    if (copy->panels)
        return copy;
    if (!(copy->panels = pages_alloc(total_bytes(*copy)))) {
        error_write(&ctx->error, DROVER_ERROR_MEMORY,
                    "out of memory for the transposed weights that training in %s needs",
                    drover_dtype_name(matrix->format->storage));
        return NULL;
    }
    placement_spread(pool_placement(ctx->pool), copy->panels, total_bytes(*copy));
    context_for(ctx, kernel_round_up(matrix->in, KERNEL_GROUP) / KERNEL_GROUP, KERNEL_GROUP * matrix->out,
                transpose_bands, &(transpose_job){&ctx->kernels, matrix});
    return copy;
}

void packed_drop_transposed(packed *matrix) {
    if (!matrix || !matrix->transposed)
        return;
    pages_free(matrix->transposed->panels);
    matrix->transposed->panels = NULL;
}
