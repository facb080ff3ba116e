/* Widening and transposing. The includer defines transpose_square(from, to), which transposes
 * SQUARE by SQUARE values between two lists of rows. */
#include "engine/kernels/vector/weights.h"

TILE_INLINE void unpack_form(kernel_form form, const char *panel, size_t first, size_t count, size_t swap,
                             float *rows, size_t stride) {
    for (size_t quad = 0; quad < count; quad += 4) {
        UNROLL for (size_t v = 0; v < PANEL_VECS; v++) {
            vec values[4];
            UNROLL for (size_t i = 0; i < 4; i++) values[i] = weight_vec(form, panel, first + quad, i, v);
            UNROLL for (size_t i = 0; i < 4; i++) {
                vec_store(rows + (quad + (i ^ swap)) * stride + v * VEC_WIDTH, values[i]);
            }
        }
    }
}

static void unpack(const kernel_piece *piece, float *rows, size_t stride) {
    kernel_piece p = *piece;
    switch (p.form) {
    case KERNEL_BF16: unpack_form(KERNEL_BF16, p.panel, p.first, p.count, p.swap, rows, stride); break;
    case KERNEL_F16: unpack_form(KERNEL_F16, p.panel, p.first, p.count, p.swap, rows, stride); break;
    case KERNEL_INT16: unpack_form(KERNEL_INT16, p.panel, p.first, p.count, p.swap, rows, stride); break;
    case KERNEL_INT8:
    case KERNEL_INT8_FINE: unpack_form(KERNEL_INT8, p.panel, p.first, p.count, p.swap, rows, stride); break;
    case KERNEL_INT4: unpack_form(KERNEL_INT4, p.panel, p.first, p.count, p.swap, rows, stride); break;
    default: unpack_form(KERNEL_F32, p.panel, p.first, p.count, p.swap, rows, stride); break;
    }
}

TILE_INLINE void transpose_lines(const float *lines, size_t swap, float *out) {
    UNROLL for (size_t k = 0; k < KERNEL_PANEL; k += SQUARE) {
        UNROLL for (size_t j = 0; j < KERNEL_PANEL; j += SQUARE) {
            const float *from[SQUARE];
            float *to[SQUARE];
            UNROLL for (size_t i = 0; i < SQUARE; i++) {
                from[i] = lines + (k + i) * KERNEL_PANEL + j;
                to[i] = out + (j + (i ^ swap)) * KERNEL_PANEL + k;
            }
            transpose_square(from, to);
        }
    }
}

static void unpack_transposed(const kernel_piece *piece, float *panels, size_t stride) {
    _Alignas(KERNEL_LINE) float widened[KERNEL_GROUP * KERNEL_PANEL];
    for (size_t done = 0; done < piece->count; done += KERNEL_GROUP) {
        kernel_piece part = {piece->form, piece->panel, piece->first + done,
                             kernel_min(piece->count - done, KERNEL_GROUP), false};
        const float *lines = widened;
        if (part.form == KERNEL_F32)
            lines = (const float *)part.panel + part.first * KERNEL_PANEL;
        else
            unpack(&part, widened, KERNEL_PANEL);
        for (size_t k = 0; k < part.count; k += KERNEL_PANEL) {
            float *out = panels + (done + k) / KERNEL_PANEL * stride;
            if (piece->swap)
                transpose_lines(lines + k * KERNEL_PANEL, 1, out);
            else
                transpose_lines(lines + k * KERNEL_PANEL, 0, out);
        }
    }
}

static void transpose(const float *const rows[KERNEL_PANEL], size_t count, float *panel) {
    size_t whole = count / SQUARE * SQUARE;
    for (size_t j = 0; j < KERNEL_PANEL; j += SQUARE) {
        for (size_t k = 0; k < whole; k += SQUARE) {
            const float *from[SQUARE];
            float *to[SQUARE];
            UNROLL for (size_t i = 0; i < SQUARE; i++) {
                from[i] = rows[j + i] + k;
                to[i] = panel + (k + i) * KERNEL_PANEL + j;
            }
            transpose_square(from, to);
        }
    }
    for (size_t k = whole; k < count; k++)
        for (size_t j = 0; j < KERNEL_PANEL; j++)
            panel[k * KERNEL_PANEL + j] = rows[j][k];
}

static void narrow_fp16(const float *x, uint16_t *y, size_t n) {
    size_t whole = n / VEC_WIDTH * VEC_WIDTH;
    for (size_t i = 0; i < whole; i += VEC_WIDTH)
        vec_store_fp16(y + i, vec_load(x + i));
    for (size_t i = whole; i < n; i++)
        y[i] = fp16_narrow(x[i]);
}

static void widen_fp16(const uint16_t *x, float *y, size_t n) {
    size_t whole = n / VEC_WIDTH * VEC_WIDTH;
    for (size_t i = 0; i < whole; i += VEC_WIDTH)
        vec_store(y + i, vec_load_fp16(x + i));
    for (size_t i = whole; i < n; i++)
        y[i] = fp16_widen(x[i]);
}
