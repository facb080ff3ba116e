/* Every set has the scalar set's bytes, and those bytes are right. */
#include "common/random.h"
#include "engine/kernels/portable_math.h"
#include "engine/kernels/sets.h"
#include "engine/kernels/weight.h"
#include "tests/engine/kernels/digests.h"
#include "tests/engine/kernels/testable_sets.h"
#include "tests/support/test.h"

#include <inttypes.h>
#include <math.h>

static const kernel_set *const scalar = &kernel_set_scalar;

TEST_LOOP(every_set_gives_the_same_bytes, KERNEL_CASE_COUNT) {
    const kernel_case *c = &kernel_cases[_i];
    kernel_set sets[MAX_TESTABLE_SETS];
    size_t count = testable_sets(sets);
    for (size_t i = 0; i < count; i++) {
        uint64_t digest = c->digest(&sets[i]);
        ck_assert_msg(digest == c->expected, "%s: %s gives 0x%016" PRIx64, sets[i].name, c->name, digest);
    }
}

/* From the format's definition. The top exponent is taken as an ordinary one, for the last midpoint. */
static double half_magnitude(kernel_form form, unsigned bits) {
    int fraction_bits = form == KERNEL_F16 ? 10 : 7;
    int bias = form == KERNEL_F16 ? 15 : 127;
    int exponent = (int)(bits >> fraction_bits);
    unsigned fraction = bits & ((1U << fraction_bits) - 1);
    return ldexp(fraction + (exponent ? 1U << fraction_bits : 0),
                 (exponent ? exponent : 1) - bias - fraction_bits);
}

static unsigned narrowed(kernel_form form, float value) {
    uint16_t half = 0;
    scalar->narrow(form, &value, &half, 1);
    return half;
}

TEST_LOOP(all_65536_values_convert_exactly_and_ties_go_to_even, 2) {
    kernel_form form = _i ? KERNEL_F16 : KERNEL_BF16;
    unsigned infinity = _i ? 0x7c00 : 0x7f80;
    size_t wrong = 0;
    for (unsigned half = 0; half < 65536; half++) {
        unsigned bits = half & 0x7fff;
        float sign = half == bits ? 1 : -1;
        float wide = 0;
        scalar->widen(form, &(uint16_t){(uint16_t)half}, &wide, 1);
        if (bits > infinity) {
            wrong += !isnan(wide) || (narrowed(form, wide) & 0x7fff) <= infinity;
            continue;
        }
        float expected = sign * (bits == infinity ? INFINITY : (float)half_magnitude(form, bits));
        wrong += float_bits(wide) != float_bits(expected) || narrowed(form, wide) != half;
        if (bits == infinity)
            continue;
        float middle = sign * (float)((half_magnitude(form, bits) + half_magnitude(form, bits + 1)) / 2);
        wrong += narrowed(form, middle) != half + half % 2;
        wrong += narrowed(form, nextafterf(middle, 0)) != half;
        wrong += narrowed(form, nextafterf(middle, sign * INFINITY)) != half + 1;
    }
    ck_assert_uint_eq(wrong, 0);
    /* A NaN whose payload is all in the bits that are cut off. */
    ck_assert_uint_gt(narrowed(form, float_from_bits(FLOAT_INFINITY + 1)), infinity);
}

static double exact_activation(kernel_activation kind, double x) {
    switch (kind) {
    case KERNEL_GELU_TANH: return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case KERNEL_GELU_ERF: return x / 2 * (1 + erf(x / M_SQRT2));
    case KERNEL_SILU: return x / (1 + exp(-x));
    case KERNEL_TANH: return tanh(x);
    case KERNEL_RELU: return fmax(x, 0);
    case KERNEL_SIGMOID: return 1 / (1 + exp(-x));
    default: return x;
    }
}

TEST_LOOP(activations_and_their_slopes_are_accurate, KERNEL_SIGMOID + 1) {
    kernel_activation kind = (kernel_activation)_i;
    size_t wrong = 0;
    for (int i = -20000; i < 20000; i++) {
        float x = (float)sinh((i + 0.5) / 3000);
        float y = 0;
        float slope = 0;
        scalar->activate(kind, &x, &y, 1);
        scalar->activate_backward(kind, &x, &(float){1}, &slope, 1);
        double exact = exact_activation(kind, x);
        double exact_slope = (exact_activation(kind, x + 1e-6) - exact_activation(kind, x - 1e-6)) / 2e-6;
        wrong += !(fabs(y - exact) <= 5e-7 * fmax(fabs(exact), 0.1)) || !(fabs(slope - exact_slope) <= 3e-6);
    }
    ck_assert_uint_eq(wrong, 0);
    float nan = NAN;
    scalar->activate(kind, &nan, &nan, 1);
    ck_assert_float_nan(nan);
}

TEST(portable_functions_agree_with_libm) {
    size_t wrong = 0;
    for (uint64_t i = 0; i < 20000; i++) {
        double unit = 2 * random_unit(random_at(1, i)) - 1;
        double positive = exp(700 * unit * unit * unit);
        double angle = sinh(20 * unit);
        wrong += !(fabs(portable_exp(700 * unit) / exp(700 * unit) - 1) < 1e-15);
        wrong += !(fabs(portable_log(positive) - log(positive)) <= 1e-15 * fabs(log(positive)));
        wrong += !(fabs(portable_pow(10000, unit) / pow(10000, unit) - 1) < 1e-14);
        wrong += !(fabs(portable_sin(angle) - sin(angle)) < 1e-15);
        wrong += !(fabs(portable_cos(angle) - cos(angle)) < 1e-15);
    }
    ck_assert_uint_eq(wrong, 0);
    ck_assert(portable_exp(0) == 1 && portable_exp(-1e9) == 0 && isinf(portable_exp(1e9)));
    ck_assert(portable_log(1) == 0 && portable_log(0) == -INFINITY && isnan(portable_log(-1)));
}

/* One output of a bf16 product of four terms. */
static float bf16_dot(const float a[4], const float w[4]) {
    float values[KERNEL_GROUP][KERNEL_PANEL] = {{w[0]}, {w[1]}, {w[2]}, {w[3]}};
    uint32_t panel[KERNEL_GROUP * KERNEL_PANEL];
    float rounded[4];
    float c = 0;
    scalar->pack(KERNEL_BF16, values[0], KERNEL_PANEL, panel);
    scalar->bf16_operand(a, rounded, 4);
    scalar->multiply[KERNEL_BF16](
        &(kernel_product){.m = 1, .n = 1, .k = 4, .a = rounded, .a_step = 1, .b = panel, .c = &c});
    return c;
}

TEST(bf16_rounds_both_inputs_takes_the_odd_term_first_and_flushes) {
    ck_assert(bf16_dot((float[4]){1.003F}, (float[4]){2.006F}) == 2);
    /* In order, the 1 would be lost beside 2^30 before that cancelled. */
    ck_assert(bf16_dot((float[4]){0x1p30F, 0, 1, -0x1p30F}, (float[4]){1, 1, 1, 1}) == 1);
    ck_assert(bf16_dot((float[4]){0x1p-56F}, (float[4]){0x1p-56F}) == 0x1p-112F);
    ck_assert(bf16_dot((float[4]){0x1p-57F, 1}, (float[4]){1, 0x1p-57F}) == 0);
}

TEST(sets_are_found_by_name) {
    kernel_set sets[KERNEL_MAX_SETS];
    kernel_set found;
    size_t count = kernel_set_list(sets);
    ck_assert(kernel_set_find(NULL, &found));
    ck_assert_mem_eq(&found, &sets[count - 1], sizeof found);
    ck_assert(kernel_set_find("scalar", &found));
    ck_assert_str_eq(found.name, "scalar");
    ck_assert(!kernel_set_find("mmx", &found));
}
