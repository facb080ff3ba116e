/* The integer forms: how closely they hold values, and that no instruction set's sums overflow. */
#include "common/random.h"
#include "engine/kernels/weight.h"
#include "tests/engine/kernels/testable_sets.h"
#include "tests/support/test.h"

#include <math.h>

enum { INTEGER_FORMS = KERNEL_FORMS - KERNEL_INT16 };

typedef float group_values[KERNEL_GROUP][KERNEL_PANEL];
typedef uint32_t group_cells[KERNEL_GROUP * KERNEL_PANEL];

static float signed_unit(uint64_t key, uint64_t index) {
    return (float)(2 * random_unit(random_at(key, index)) - 1);
}

static void multiply_row(const kernel_set *set, kernel_form form, const float *x, const group_values values,
                         float *c) {
    group_cells panel, blocks;
    set->pack(form, values[0], KERNEL_PANEL, panel);
    set->quantize(form, x, blocks, KERNEL_GROUP);
    kernel_product p = {1, KERNEL_PANEL, KERNEL_GROUP, blocks, .b = panel, .c = c, .form = form};
    (form == KERNEL_INT16 ? set->multiply_words : set->multiply_bytes)(&p);
}

/* A sum is largest where the operands are parallel. Round r has r % 64 + 1 terms of about one size, and of
 * one sign in every other round. The last sizes have squares that underflow. */
TEST_LOOP(parallel_operands_overflow_no_sum, INTEGER_FORMS) {
    static const double tolerances[INTEGER_FORMS] = {2e-4, 0.03, 0.01, 0.08};
    kernel_form form = KERNEL_INT16 + _i;
    kernel_set sets[MAX_TESTABLE_SETS];
    size_t count = testable_sets(sets), wrong = 0;
    for (uint64_t round = 0; round < 1024; round++) {
        bool tiny = round >= 768;
        float x[KERNEL_GROUP] = {0}, c[2][KERNEL_PANEL], size = ldexpf(1, tiny ? -50 - (int)(round % 37) : 0);
        group_values values = {0};
        double squares = 0;
        for (size_t k = 0; k <= round % KERNEL_GROUP; k++) {
            float sign = round / 64 % 2 ? 1 : copysignf(1, signed_unit(round, k + 64));
            float value = sign * (1 + signed_unit(round, k) * (float)(round >> 7) / 20);
            x[k] = value * size;
            squares += (double)value * value;
            for (size_t j = 0; j < KERNEL_PANEL; j++)
                values[k][j] = j % 2 ? -value : value;
        }
        multiply_row(&sets[0], form, x, values, c[0]);
        wrong += !tiny && !(fabs(c[0][0] / squares - 1) < tolerances[_i] && c[0][1] == -c[0][0]);
        for (size_t i = 1; i < count; i++) {
            multiply_row(&sets[i], form, x, values, c[1]);
            for (size_t j = 0; j < KERNEL_PANEL; j++)
                wrong += float_bits(c[0][j]) != float_bits(c[1][j]);
        }
    }
    ck_assert_uint_eq(wrong, 0);
}

TEST_LOOP(what_is_not_finite_reaches_the_result, INTEGER_FORMS) {
    kernel_form form = KERNEL_INT16 + _i;
    for (int round = 0; round < 4; round++) {
        float x[KERNEL_GROUP] = {1}, c[KERNEL_PANEL];
        group_values values = {{1, 1}};
        *(round % 2 ? &x[40] : &values[40][0]) = round / 2 ? NAN : -INFINITY;
        multiply_row(&kernel_set_scalar, form, x, values, c);
        ck_assert(!isfinite(c[0]) && (round % 2 || fabsf(c[1] - 1) < 0.01F));
    }
}

/* The root mean square error of weights that are uniform in [-1, 1], where one block is 512 times the other.
 */
TEST_LOOP(weights_are_held_to_their_bits, INTEGER_FORMS) {
    static const double most[INTEGER_FORMS] = {3.1e-5, 4.3e-3, 3.1e-3, 0.035};
    kernel_form form = KERNEL_INT16 + _i;
    double squares = 0;
    for (uint64_t round = 0; round < 50; round++) {
        group_values values;
        group_cells panel;
        float sizes[] = {1, form == KERNEL_INT16 ? 1 : 512};
        for (size_t i = 0; i < KERNEL_GROUP * KERNEL_PANEL; i++)
            values[i / 16][i % 16] = signed_unit(round, i) * sizes[i / 16 / KERNEL_BLOCK];
        kernel_set_scalar.pack(form, values[0], KERNEL_PANEL, panel);
        for (size_t i = 0; i < KERNEL_GROUP * KERNEL_PANEL; i++)
            squares += pow((weight_value(form, panel, i / 16, i % 16) - values[i / 16][i % 16]) /
                               sizes[i / 16 / KERNEL_BLOCK],
                           2);
    }
    ck_assert_double_lt(sqrt(squares / 50 / KERNEL_GROUP / KERNEL_PANEL), most[_i]);
}

TEST(the_fine_form_keeps_small_inputs_beside_an_outlier) {
    float x[KERNEL_GROUP] = {0.3F, 200}, plain[KERNEL_PANEL], fine[KERNEL_PANEL];
    group_values values = {{1}};
    multiply_row(&kernel_set_scalar, KERNEL_INT8, x, values, plain);
    multiply_row(&kernel_set_scalar, KERNEL_INT8_FINE, x, values, fine);
    ck_assert_float_eq(plain[0], 0);
    ck_assert_float_eq_tol(fine[0], 0.3F, 0.003F);
}

TEST(the_fine_form_holds_an_input_with_steady_weights_more_exactly) {
    enum { STEADY = 37 };
    group_values values;
    group_cells panel;
    for (size_t k = 0; k < KERNEL_GROUP; k++)
        for (size_t j = 0; j < KERNEL_PANEL; j++)
            values[k][j] = signed_unit(k, j) / 2 * (k == STEADY ? 0.01F : 1) + (k == STEADY ? 0.3F : 0);
    kernel_set_scalar.pack(KERNEL_INT8_FINE, values[0], KERNEL_PANEL, panel);
    double errors[KERNEL_GROUP] = {0};
    for (size_t k = 0; k < KERNEL_GROUP; k++) {
        for (size_t j = 0; j < KERNEL_PANEL; j++)
            errors[k] += fabsf(weight_value(KERNEL_INT8_FINE, panel, k, j) - values[k][j]) / KERNEL_PANEL;
        ck_assert_double_lt(errors[k], 0.5 / 127 * 0.4);
    }
    ck_assert_double_lt(errors[STEADY], errors[STEADY + 1] / 3);
}
