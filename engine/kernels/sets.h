/* What each instruction set's file defines. Only select.c and tests may call these unchecked. */
#ifndef DROVER_ENGINE_KERNELS_SETS_H
#define DROVER_ENGINE_KERNELS_SETS_H

#include "engine/kernels/kernels.h"

extern const kernel_set kernel_set_scalar, kernel_set_avx2, kernel_set_avx512, kernel_set_neon;

void kernel_avx512_vnni_multiply(const kernel_product *product);
void kernel_avx512_bf16_multiply(const kernel_product *product);
void kernel_neon_dot_multiply(const kernel_product *product);

#endif
