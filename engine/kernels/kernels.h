/* A kernel set: all of the engine's inner loops, for one instruction set. Kernels take pointers and
 * sizes, allocate nothing and keep no state.
 *
 * Every set gives the same bytes (but for the payload of a NaN), because every set does the same
 * IEEE operations in the same order:
 *  - an output of a product is one chain of fused multiply-adds along k, whatever tile it falls in;
 *  - a sum along a row goes into KERNEL_LANES lanes by index, which are then folded in halves;
 *  - nothing is contracted or reassociated, and no elementary function comes from libm.
 *
 * The right operand of a product lies in panels of KERNEL_PANEL columns. Frozen weights hold each panel
 * as groups of KERNEL_GROUP values of k, in lines of 64 bytes; the layout is the same for every set:
 *  - F32:  a line is one k.
 *  - F16:  half a line is one k.
 *  - BF16: a line is two k; a column's 32 bits have the even one low. Values under 2^-56 are zero.
 *  - INT16: the first line has each column's fp32 scale. Each further line is two k.
 *  - INT8: the first line has each column's two bf16 scales, one for each block of KERNEL_BLOCK, the
 *          first low. Each further line is four k, a byte each, biased by 128.
 *  - INT4: the same scales. Each further line is eight k, biased by 8: the first four in the low nibbles.
 *
 * An integer product adds blocks in order, as c = fma(the exact sum, a's scale * b's scale, c). The scales
 * bound both operands' norms, and so each sum (plain/quantize.h).
 */
#ifndef DROVER_ENGINE_KERNELS_KERNELS_H
#define DROVER_ENGINE_KERNELS_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    KERNEL_LINE = 64,
    KERNEL_LANES = 16,
    KERNEL_PANEL = 16,
    KERNEL_GROUP = 64,
    KERNEL_BLOCK = 32,
    KERNEL_TILE_ROWS = 6 /* up to this many rows, a product reads each weight once */
};

typedef enum {
    KERNEL_F32,
    KERNEL_BF16,
    KERNEL_F16,
    KERNEL_INT16,
    KERNEL_INT8,
    KERNEL_INT8_FINE, /* INT8's layout, for an input with outliers: a second block holds what the first lost
                       */
    KERNEL_INT4,
    KERNEL_FORMS
} kernel_form;

/* A row of an integer product's left operand is a run of one of these. */
typedef struct {
    int16_t values[KERNEL_GROUP];
    float scale;
} kernel_word_block;

typedef struct {
    int8_t values[KERNEL_BLOCK];
    float scale;
    int32_t start; /* minus the weights' bias times the sum of the values, which cancels that bias */
    uint16_t half_starts[2]; /* the same, modulo 2^16, of the values with k % 4 < 2 and of the others */
} kernel_byte_block;

typedef enum {
    KERNEL_IDENTITY,
    KERNEL_GELU_TANH,
    KERNEL_GELU_ERF,
    KERNEL_SILU,
    KERNEL_TANH,
    KERNEL_RELU,
    KERNEL_SIGMOID
} kernel_activation;

static inline size_t kernel_round_up(size_t n, size_t unit) {
    return (n + unit - 1) / unit * unit;
}

static inline size_t kernel_min(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline bool kernel_is_integer(kernel_form form) {
    return form >= KERNEL_INT16;
}

/* The bytes of a panel's first `k` values, where k is a multiple of KERNEL_GROUP. */
static inline size_t kernel_panel_bytes(kernel_form form, size_t k) {
    static const size_t lines[KERNEL_FORMS] = {64, 32, 32, 33, 17, 17, 9};
    return k / KERNEL_GROUP * lines[form] * KERNEL_LINE;
}

/* Of an integer form: the values of k in a block, and the left operand's bytes for `k` of whole blocks. */
static inline size_t kernel_block_depth(kernel_form form) {
    return form == KERNEL_INT16 ? KERNEL_GROUP : KERNEL_BLOCK;
}

static inline size_t kernel_left_bytes(kernel_form form, size_t k) {
    if (form == KERNEL_INT16)
        return k / KERNEL_GROUP * sizeof(kernel_word_block);
    return k / KERNEL_BLOCK * (form == KERNEL_INT8_FINE ? 2 : 1) * sizeof(kernel_byte_block);
}

/* Memory that the next product will read, which this one fetches while it computes: runs of
 * `run_bytes` (whole lines) that start `stride` apart. All zero fetches nothing. */
typedef struct {
    const char *start;
    size_t runs, run_bytes, stride;
} kernel_prefetch;

/* c[m, n] = a[m, k] b[k, n]. With `accumulate`, each chain continues from the value in c. */
typedef struct {
    size_t m, n, k;
    const void *a;
    size_t a_row, a_step; /* words of four bytes from one row, and from one k, to the next */
    const void *b;        /* the last panel is readable in full, whatever n is */
    size_t b_panel;       /* bytes from one panel to the next */
    size_t b_step;        /* F32: bytes from one k to the next */
    float *c;
    size_t c_row;
    bool accumulate;
    kernel_prefetch prefetch;
    kernel_form form; /* of b, for multiply_bytes */
} kernel_product;

typedef void kernel_product_fn(const kernel_product *product);

/* A piece of one panel of frozen weights: `count` values of k from `first`, both multiples of 16. */
typedef struct {
    kernel_form form;
    const void *panel;
    size_t first, count;
    bool swap; /* exchange each even row of the result with the next: bf16's order of terms */
} kernel_piece;

/* c = activation(c + bias) + residual, over a block. Each pointer but c may be NULL. */
typedef struct {
    size_t rows, cols;
    float *c;
    float *before; /* takes c + bias; has c's stride */
    const float *bias, *residual;
    size_t c_row, residual_row;
    kernel_activation activation;
} kernel_finish;

typedef struct {
    float grad_scale, beta1, beta2, rest1, rest2; /* rest is 1 - beta */
    float decay, step_size, root_correction, epsilon;
} kernel_adamw;

/* Unless noted, an output may be the very array that an input is, and may not overlap it otherwise. */
typedef struct {
    const char *name;
    const char *byte_instruction, *word_instruction; /* of the two integer products */

    /* a is fp32 and b is widened. For BF16, a comes from bf16_operand and k is even. */
    kernel_product_fn *multiply[KERNEL_F16 + 1];
    /* a comes from `quantize`, and k is whole blocks. b is INT16 for the second, and narrower for the first.
     */
    kernel_product_fn *multiply_bytes, *multiply_words;
    /* NULL without a bf16 instruction. Equals multiply[KERNEL_BF16], with a from bf16_pairs; a_row and
     * a_step count pairs. */
    kernel_product_fn *multiply_pairs;

    /* Left operands. Each pads with zeros: to an even count, or to whole blocks. Not in place. */
    void (*bf16_operand)(const float *x, float *y, size_t n); /* rounded, and swapped in pairs */
    void (*bf16_pairs)(const float *x, uint32_t *y, size_t n);
    void (*quantize)(kernel_form form, const float *x, void *blocks, size_t n);

    /* One group of one panel, from KERNEL_GROUP rows of KERNEL_PANEL values. */
    void (*pack)(kernel_form form, const float *values, size_t stride, void *group);
    /* To `count` rows of KERNEL_PANEL values. */
    void (*unpack)(const kernel_piece *piece, float *rows, size_t stride);
    /* The panel's 16 columns become 16 lines in each of count / 16 fp32 panels, `stride` values apart. */
    void (*unpack_transposed)(const kernel_piece *piece, float *panels, size_t stride);
    /* Turns `lines` (even) swapped lines of bf16 values into half as many BF16 lines, in place. */
    void (*pair_up)(float *panel, size_t lines);
    /* panel[k][j] = rows[j][k] for k < count. */
    void (*transpose)(const float *const rows[KERNEL_PANEL], size_t count, float *panel);

    /* To and from BF16 or F16, rounding to nearest even and keeping subnormals. Not in place. */
    void (*narrow)(kernel_form form, const float *x, uint16_t *y, size_t n);
    void (*widen)(kernel_form form, const uint16_t *x, float *y, size_t n);

    void (*add)(const float *a, const float *b, float *y, size_t n);
    void (*times)(const float *a, const float *b, float *y, size_t n);
    void (*scale)(const float *x, float factor, float *y, size_t n);
    void (*activate)(kernel_activation activation, const float *x, float *y, size_t n);
    void (*activate_backward)(kernel_activation activation, const float *x, const float *dy, float *dx,
                              size_t n);
    void (*finish)(const kernel_finish *block);
    /* Element i is column first + i of the row that `key` stands for. It is its own backward pass. */
    void (*dropout)(const float *x, float *y, size_t n, size_t first, uint64_t key, float rate);
    /* One head. `angles` has `half` cosines, then as many sines; a `direction` of -1 turns back. */
    void (*rotate)(const float *x, const float *angles, float direction, float *y, size_t half);
    void (*adamw)(const kernel_adamw *step, float *values, const float *grad, float *mean, float *variance,
                  size_t n);

    /* LayerNorm if `centre`, else RMSNorm. `bias` may be NULL. The backward pass turns dy into dx. */
    void (*norm)(const float *x, const float *gain, const float *bias, float epsilon, bool centre, float *y,
                 size_t n);
    void (*norm_backward)(const float *x, const float *gain, float epsilon, bool centre, float *dy, size_t n);
    float (*dot)(const float *a, const float *b, size_t n);
    /* Ignores NaN. */
    float (*max)(const float *x, size_t n);
    /* The sum of exp(x - shift). The terms go to `y` unless it is NULL. */
    float (*exp_sum)(const float *x, float shift, float *y, size_t n);
    /* In place, softmax(scale * x) of the first `visible` of `n` values, and zero for the rest. `scale`
     * is positive and n is a multiple of KERNEL_LANES. */
    void (*softmax)(float *x, size_t visible, size_t n, float scale);
    /* Turns the gradient of such a row `p` into that of its x. */
    void (*softmax_backward)(const float *p, float *dp, size_t n, float scale);
} kernel_set;

/* Fills `set` with the kernels called `name`, or the best if that is NULL, taking each extension that
 * this CPU has. False if the name is unknown or this CPU cannot run them. */
bool kernel_set_find(const char *name, kernel_set *set);

/* Each distinct set that this CPU can run, from the scalar one up to the best. Returns how many. */
enum { KERNEL_MAX_SETS = 6 };
size_t kernel_set_list(kernel_set sets[KERNEL_MAX_SETS]);

#endif
