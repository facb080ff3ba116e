/* What each instruction set's file defines. Only select.c and tests may call these unchecked. */
#ifndef DROVER_ENGINE_KERNELS_SETS_H
#define DROVER_ENGINE_KERNELS_SETS_H

#include "engine/kernels/kernels.h"

extern const kernel_set kernel_set_scalar, kernel_set_avx2, kernel_set_avx512, kernel_set_neon;

/* Faster integer products, for a set whose CPU has more instructions. It may have none for words. */
typedef struct {
    kernel_product_fn *multiply_bytes;
    const char *byte_instruction;
    kernel_product_fn *multiply_words;
    const char *word_instruction;
} kernel_extension;

extern const kernel_extension kernel_avx_vnni, kernel_avx512_vnni, kernel_neon_dot, kernel_neon_i8mm;

static inline kernel_set kernel_set_extend(kernel_set set, const kernel_extension *extension) {
    set.multiply_bytes = extension->multiply_bytes;
    set.byte_instruction = extension->byte_instruction;
    if (extension->multiply_words) {
        set.multiply_words = extension->multiply_words;
        set.word_instruction = extension->word_instruction;
    }
    return set;
}

void kernel_avx512_bf16_multiply(const kernel_product *product);

#endif
