/* Every kernel set that this CPU runs, scalar first, and then the AVX-512 ones in emulation. */
#ifndef DROVER_TESTS_ENGINE_KERNELS_TESTABLE_SETS_H
#define DROVER_TESTS_ENGINE_KERNELS_TESTABLE_SETS_H

#include "engine/kernels/kernels.h"

enum { MAX_TESTABLE_SETS = KERNEL_MAX_SETS + 2 };

extern const kernel_set emulated_set_avx512;
kernel_product_fn emulated_vnni_multiply, emulated_bf16_multiply;

static inline size_t testable_sets(kernel_set sets[MAX_TESTABLE_SETS]) {
    size_t count = kernel_set_list(sets);
#ifdef HAVE_EMULATED_AVX512
    if (count > 1) {
        sets[count] = sets[count + 1] = emulated_set_avx512;
        sets[count++].name = "emulated avx512";
        sets[count].multiply_quantized = emulated_vnni_multiply;
        sets[count].multiply_pairs = emulated_bf16_multiply;
        sets[count++].name = "emulated avx512 with VNNI and BF16";
    }
#endif
    return count;
}

#endif
