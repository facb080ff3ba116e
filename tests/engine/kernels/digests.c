#include "tests/engine/kernels/digests.h"

#include "common/random.h"
#include "engine/kernels/half.h"
#include "engine/kernels/portable_math.h"

#include <math.h>
#include <string.h>

enum { ROWS = 17, COLS = 112, DEPTH = 128, PANELS = COLS / KERNEL_PANEL, LONGEST = 300 };

static uint64_t mix_bytes(uint64_t digest, const void *data, size_t size) {
    for (size_t i = 0; i < size; i++)
        digest = (digest ^ ((const uint8_t *)data)[i]) * 0x100000001b3ULL;
    return digest;
}

/* All NaNs count as one: CPUs differ in the one that they make. */
static uint64_t mix(uint64_t digest, const float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        digest = random_at(digest, isnan(values[i]) ? FLOAT_MAGNITUDE : float_bits(values[i]));
    return digest;
}

static void fill(float *values, size_t count, float size, uint64_t key) {
    for (size_t i = 0; i < count; i++)
        values[i] = size * (float)(2 * random_unit(random_at(key, i)) - 1);
}

/* ---- Products ---- */

static float left[ROWS][DEPTH], right[DEPTH][COLS], result[ROWS][COLS + 1];
static _Alignas(KERNEL_LINE) char panels[PANELS][DEPTH * KERNEL_LINE];

/* Besides ordinary values: the largest integer sums, products that underflow, zeros, and one of each that
 * is not finite. */
static void make_operands(const kernel_set *set, kernel_form form) {
    fill(left[0], sizeof left / sizeof(float), 3, 1);
    fill(right[0], sizeof right / sizeof(float), 0.5F, 2);
    for (size_t k = 0; k < DEPTH; k++) {
        left[1][k] = 5;
        left[3][k] *= k < 64 ? 0x1p-54F : 0x1p-70F;
        left[4][k] = 0;
        right[k][1] = 1;
        right[k][2] = -1;
        right[k][3] *= k < 32 ? 0x1p-52F : 0x1p-72F;
        right[k][4] = 0;
    }
    left[5][9] = NAN;
    right[7][5] = INFINITY;
    for (size_t panel = 0; panel < PANELS; panel++)
        for (size_t k = 0; k < DEPTH; k += KERNEL_GROUP)
            set->pack(form, &right[k][panel * KERNEL_PANEL], COLS,
                      panels[panel] + kernel_panel_bytes(form, k));
}

/* Every tile, with and without a last partial panel. What lies around c must stay as it was. */
static uint64_t sweep_shapes(kernel_product_fn *multiply, kernel_product p, const size_t depths[3]) {
    static const size_t heights[] = {1, 2, 3, 4, 5, 6, 7, 9, ROWS};
    static const size_t widths[] = {1, 16, 45, 64, COLS};
    uint64_t digest = 0;
    p.c = result[0];
    p.c_row = COLS + 1;
    p.prefetch = (kernel_prefetch){panels[0], 3, 2 * KERNEL_LINE, sizeof panels[0]};
    for (size_t shape = 0; shape < 9 * 5; shape++) {
        p.m = heights[shape / 5];
        p.n = widths[shape % 5];
        p.k = depths[shape % 3];
        p.accumulate = shape % 2;
        size_t checked = kernel_min(p.m + 1, ROWS) * p.c_row;
        fill(p.c, checked, 1, shape);
        multiply(&p);
        digest = mix(digest, p.c, checked);
    }
    return digest;
}

static kernel_product packed_product(const void *a) {
    return (kernel_product){
        .a = a, .a_row = DEPTH, .a_step = 1, .b = panels, .b_panel = sizeof panels[0], .b_step = KERNEL_LINE};
}

static uint64_t widened_product(const kernel_set *set, kernel_form form) {
    make_operands(set, form);
    return sweep_shapes(set->multiply[form], packed_product(left), (size_t[]){3, 70, DEPTH});
}

static uint64_t fp32_product(const kernel_set *set) {
    uint64_t digest = widened_product(set, KERNEL_F32);
    kernel_product strided = {
        .a = left, .a_row = 1, .a_step = ROWS, .b = right, .b_panel = KERNEL_LINE, .b_step = sizeof right[0]};
    return digest ^ sweep_shapes(set->multiply[KERNEL_F32], strided, (size_t[]){1, 8, 23});
}

static uint64_t fp16_product(const kernel_set *set) {
    return widened_product(set, KERNEL_F16);
}

static uint64_t bf16_product(const kernel_set *set) {
    static float rounded[ROWS][DEPTH];
    static uint32_t pairs[ROWS][DEPTH];
    static const size_t depths[] = {2, 70, DEPTH};
    make_operands(set, KERNEL_BF16);
    for (size_t row = 0; row < ROWS; row++) {
        set->bf16_operand(left[row], rounded[row], DEPTH - 1);
        set->bf16_pairs(left[row], pairs[row], DEPTH - 1);
    }
    uint64_t digest = sweep_shapes(set->multiply[KERNEL_BF16], packed_product(rounded), depths);
    if (set->multiply_pairs && sweep_shapes(set->multiply_pairs, packed_product(pairs), depths) != digest)
        return 0;
    return mix_bytes(digest, pairs, sizeof pairs);
}

static uint64_t integer_product(const kernel_set *set, kernel_form form) {
    static uint32_t blocks[ROWS][DEPTH];
    make_operands(set, form);
    for (size_t row = 0; row < ROWS; row++)
        set->quantize(form, left[row], blocks[row], DEPTH - 5);
    kernel_product p = packed_product(blocks);
    p.form = form;
    if (form == KERNEL_INT16)
        return sweep_shapes(set->multiply_words, p, (size_t[]){64, DEPTH, DEPTH});
    return sweep_shapes(set->multiply_bytes, p, (size_t[]){32, 96, DEPTH});
}

static uint64_t int16_product(const kernel_set *set) {
    return integer_product(set, KERNEL_INT16);
}

static uint64_t int8_products(const kernel_set *set) {
    return integer_product(set, KERNEL_INT8) ^ integer_product(set, KERNEL_INT8_FINE);
}

static uint64_t int4_product(const kernel_set *set) {
    return integer_product(set, KERNEL_INT4);
}

static uint64_t unpacking(const kernel_set *set) {
    static float out[DEPTH * KERNEL_PANEL];
    uint64_t digest = 0;
    for (kernel_form form = 0; form < KERNEL_FORMS; form++) {
        make_operands(set, form);
        for (int swap = 0; swap < 2; swap++) {
            kernel_piece piece = {form, panels[0], 16, 96, swap};
            set->unpack(&piece, out, KERNEL_PANEL);
            digest = mix(digest, out, 96 * KERNEL_PANEL);
            set->unpack_transposed(&piece, out, KERNEL_PANEL * KERNEL_PANEL);
            digest = mix(digest, out, 96 * KERNEL_PANEL);
        }
    }
    set->unpack(&(kernel_piece){KERNEL_INT8, panels[1], 0, 16, true}, out, KERNEL_PANEL);
    set->pair_up(out, 16);
    digest = mix_bytes(digest, out, 8 * KERNEL_LINE);
    for (size_t j = 0; j < KERNEL_PANEL; j++)
        right[40][16 + j] = 0.3F + right[40][16 + j] / 100;
    set->pack(KERNEL_INT8_FINE, &right[0][16], COLS, out);
    digest = mix_bytes(digest, out, kernel_panel_bytes(KERNEL_INT8, KERNEL_GROUP));
    const float *rows[KERNEL_PANEL];
    for (size_t j = 0; j < KERNEL_PANEL; j++)
        rows[j] = right[j * 5] + j;
    set->transpose(rows, 43, out);
    return mix(digest, out, 43 * KERNEL_PANEL);
}

/* ---- Rows ---- */

/* Every 16-bit value, and the floats at and around the midpoint after each. */
static uint64_t conversions(const kernel_set *set) {
    enum { ALL = 65536 };
    static uint16_t halves[ALL];
    static float wide[ALL], near[ALL];
    uint64_t digest = 0;
    for (kernel_form form = KERNEL_BF16; form <= KERNEL_F16; form++) {
        for (size_t i = 0; i < ALL; i++)
            halves[i] = (uint16_t)i;
        set->widen(form, halves, wide, ALL - 3);
        set->widen(form, halves + ALL - 3, wide + ALL - 3, 3);
        digest = mix(digest, wide, ALL);
        for (int nudge = -1; nudge <= 1; nudge++) {
            for (size_t i = 0; i + 1 < ALL; i++) {
                float middle = wide[i] / 2 + wide[i + 1] / 2;
                near[i] = isfinite(middle) ? float_from_bits(float_bits(middle) + (uint32_t)nudge) : wide[i];
            }
            set->narrow(form, near, halves, ALL - 1);
            digest = mix_bytes(digest, halves, sizeof halves);
        }
    }
    return digest;
}

static const size_t lengths[] = {1, 7, 16, 33, 64, LONGEST};
enum { LENGTHS = sizeof lengths / sizeof lengths[0] };

static uint64_t activations(const kernel_set *set) {
    static const float odd[] = {0,   -0.0F, 1e-40F, 0.625F,   87,        -87, 88,
                                -88, 1e30F, -1e30F, INFINITY, -INFINITY, NAN};
    float x[LONGEST], dy[LONGEST], y[LONGEST];
    uint64_t digest = 0;
    for (kernel_activation kind = 0; kind <= KERNEL_SIGMOID; kind++) {
        for (size_t i = 0; i < LENGTHS; i++) {
            fill(x, LONGEST, i % 2 ? 12 : 1.5F, i);
            fill(dy, LONGEST, 1, 9);
            memcpy(x + 40, odd, sizeof odd);
            set->activate(kind, x, y, lengths[i]);
            set->activate_backward(kind, x, dy, dy, lengths[i]);
            digest = mix(mix(digest, y, lengths[i]), dy, LONGEST);
            size_t cols = lengths[i] / 2;
            set->finish(&(kernel_finish){2, cols, dy, y, i % 3 ? x + 60 : NULL, x, cols, cols, kind});
            digest = mix(mix(digest, y, lengths[i]), dy, LONGEST);
        }
    }
    return digest;
}

static uint64_t elements(const kernel_set *set) {
    float v[4][LONGEST];
    uint64_t digest = 0;
    for (size_t i = 0; i < LENGTHS; i++) {
        size_t n = lengths[i];
        fill(v[0], sizeof v / sizeof(float), 2, i);
        set->add(v[0], v[1], v[0], n);
        set->times(v[3], v[3], v[3], n);
        set->scale(v[1], 0.3F, v[1], n);
        set->dropout(v[1], v[1], n, 5, 0x123456789abcdefULL, 0.3F);
        set->rotate(v[2], v[0], i % 2 ? 1 : -1, v[2], n / 2);
        set->adamw(&(kernel_adamw){0.7F, 0.9F, 0.999F, 0.1F, 0.001F, 0.99F, 0.01F, 0.2F, 1e-8F}, v[0], v[1],
                   v[2], v[3], n);
        digest = mix(digest, v[0], sizeof v / sizeof(float));
    }
    return digest;
}

static uint64_t sums(const kernel_set *set) {
    float v[4][LONGEST + KERNEL_PANEL * 2];
    uint64_t digest = 0;
    for (size_t i = 0; i < 2 * LENGTHS; i++) {
        size_t n = lengths[i / 2];
        size_t padded = kernel_round_up(n + 9, KERNEL_LANES);
        fill(v[0], sizeof v / sizeof(float), 50, i);
        float top = set->max(v[0], n);
        float scalars[] = {top, set->dot(v[0], v[1], n), set->exp_sum(v[0], top, i % 2 ? v[3] : NULL, n)};
        digest = mix(mix(digest, scalars, 3), v[3], n);
        set->norm(v[0], v[1], i % 2 ? v[2] : NULL, 1e-5F, i % 2, v[3], n);
        set->norm_backward(v[0], v[1], 1e-5F, i % 2, v[2], n);
        set->softmax(v[0], n, padded, 0.125F);
        set->softmax_backward(v[0], v[1], padded, 0.125F);
        digest = mix(digest, v[0], sizeof v / sizeof(float));
    }
    return digest;
}

static uint64_t portable_functions(const kernel_set *set) {
    (void)set;
    uint64_t digest = 0;
    for (uint64_t i = 0; i < 200; i++) {
        double x = 100 * random_unit(random_at(3, i));
        double values[] = {portable_exp(x - 50), portable_log(x), portable_pow(x, 0.3), portable_sin(x),
                           portable_cos(x)};
        digest = mix_bytes(digest, values, sizeof values);
    }
    return digest;
}

const kernel_case kernel_cases[KERNEL_CASE_COUNT] = {
    {"fp32 product", fp32_product, 0xe03b90e1e04e8754ULL},
    {"bf16 product", bf16_product, 0x87ce9609e6c2c089ULL},
    {"fp16 product", fp16_product, 0xfef91c32293e76bdULL},
    {"int16 product", int16_product, 0x33a7a4a692df6db5ULL},
    {"int8 products", int8_products, 0xebe0ea9794a3b85dULL},
    {"int4 product", int4_product, 0x6449669a24bbcc5dULL},
    {"unpacking", unpacking, 0x72930c863c7c2761ULL},
    {"conversions", conversions, 0x70ad371fffceccd8ULL},
    {"activations", activations, 0x51897276d50c76cfULL},
    {"elements", elements, 0xeb56790756024656ULL},
    {"sums", sums, 0xaaf91448410b9cafULL},
    {"portable functions", portable_functions, 0xcdef164cf357748cULL},
};
