/* The engine computes in the default floating-point mode: to nearest, with subnormals and without traps. A
 * host program may have set another in MXCSR or FPCR, as linking with -ffast-math does, so each public
 * function that computes starts with FLOAT_DEFAULTS, and so does each of a pool's threads. */
#ifndef DROVER_ENGINE_KERNELS_FLOAT_MODE_H
#define DROVER_ENGINE_KERNELS_FLOAT_MODE_H

#include <fenv.h>

/* Sets the calling thread's mode, and returns the one that it had. */
fenv_t float_mode_enter(void);
void float_mode_leave(const fenv_t *before);

/* Holds until the block ends, by whichever return. */
#define FLOAT_DEFAULTS                                                                                       \
    __attribute__((cleanup(float_mode_leave), unused)) fenv_t host_mode = float_mode_enter()

#endif
