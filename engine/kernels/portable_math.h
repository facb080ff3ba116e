/* Elementary functions that give the same bytes on every machine, which libm's do not.
 *
 * They use only IEEE operations and are good to about 1e-15, so a result rounded to float is all but
 * always the nearest. sqrt, fma, floor and the like are exact, and may come from libm.
 */
#ifndef DROVER_ENGINE_KERNELS_PORTABLE_MATH_H
#define DROVER_ENGINE_KERNELS_PORTABLE_MATH_H

#define PORTABLE_PI 3.14159265358979323846

double portable_exp(double x);
double portable_log(double x);
/* For base > 0. The relative error grows with the logarithm of the result. */
double portable_pow(double base, double exponent);
/* For |x| < 1e9; beyond that, NaN. */
double portable_sin(double x);
double portable_cos(double x);

#endif
