#include "engine/kernels/portable_math.h"

#include <math.h>

/* ln 2 and pi / 2, each as the nearest double and what that leaves. */
#define LN2_HIGH 0x1.62e42fefa39efp-1
#define LN2_LOW 0x1.abc9e3b39803fp-56
#define HALF_PI_HIGH 0x1.921fb54442d18p+0
#define HALF_PI_LOW 0x1.1a62633145c07p-54

double portable_exp(double x) {
    if (isnan(x))
        return x;
    if (fabs(x) > 750)
        return x > 0 ? INFINITY : 0;
    double n = floor(x / LN2_HIGH + 0.5);
    double r = fma(-n, LN2_LOW, fma(-n, LN2_HIGH, x));
    double sum = 1;
    for (int i = 14; i > 0; i--)
        sum = 1 + sum * (r / i);
    return ldexp(sum, (int)n);
}

double portable_log(double x) {
    if (!(x > 0))
        return x == 0 ? -INFINITY : NAN;
    if (isinf(x))
        return x;
    int exponent = 0;
    double m = frexp(x, &exponent);
    if (m < 0.70710678118654752) {
        m *= 2;
        exponent--;
    }
    /* log m = 2 artanh s, with |s| < 0.172. */
    double s = (m - 1) / (m + 1);
    double sum = 0;
    for (int i = 23; i > 0; i -= 2)
        sum = 1.0 / i + sum * (s * s);
    return exponent * LN2_HIGH + (2 * s * sum + exponent * LN2_LOW);
}

double portable_pow(double base, double exponent) {
    return exponent == 0 ? 1 : portable_exp(exponent * portable_log(base));
}

/* sin(x + quarters * pi / 2) */
static double turned_sine(double x, unsigned quarters) {
    if (!(fabs(x) < 1e9))
        return NAN;
    double n = floor(x / HALF_PI_HIGH + 0.5);
    double r = fma(-n, HALF_PI_LOW, fma(-n, HALF_PI_HIGH, x));
    quarters += (unsigned)(int)n;
    double sum = 1;
    for (int i = quarters % 2 ? 18 : 19; i > 1; i -= 2)
        sum = 1 - sum * (r * r / (i * (i - 1)));
    double value = quarters % 2 ? sum : r * sum;
    return quarters % 4 < 2 ? value : -value;
}

double portable_sin(double x) {
    return turned_sine(x, 0);
}

double portable_cos(double x) {
    return turned_sine(x, 1);
}
