#include "engine/kernels/float_mode.h"

fenv_t float_mode_enter(void) {
    fenv_t before;
    fegetenv(&before);
    fesetenv(FE_DFL_ENV);
    return before;
}

void float_mode_leave(const fenv_t *before) {
    fesetenv(before);
}
