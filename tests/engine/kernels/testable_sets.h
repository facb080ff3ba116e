/* Every kernel set that this CPU runs, scalar first, and then AVX-VNNI and the AVX-512 ones in emulation. */
#ifndef DROVER_TESTS_ENGINE_KERNELS_TESTABLE_SETS_H
#define DROVER_TESTS_ENGINE_KERNELS_TESTABLE_SETS_H

#include "engine/kernels/sets.h"

enum { MAX_TESTABLE_SETS = KERNEL_MAX_SETS + 3 };

extern const kernel_set emulated_set_avx512;
extern const kernel_extension emulated_avx_vnni, emulated_avx512_vnni;
kernel_product_fn emulated_bf16_multiply;

static inline size_t testable_sets(kernel_set sets[MAX_TESTABLE_SETS]) {
    size_t count = kernel_set_list(sets);
#ifdef HAVE_EMULATED_AVX512
    if (count > 1) {
        sets[count] = kernel_set_extend(sets[1], &emulated_avx_vnni);
        sets[count++].name = "avx2 with emulated VNNI";
        sets[count] = emulated_set_avx512;
        sets[count++].name = "emulated avx512";
        sets[count] = kernel_set_extend(emulated_set_avx512, &emulated_avx512_vnni);
        sets[count].multiply_pairs = emulated_bf16_multiply;
        sets[count++].name = "emulated avx512 with VNNI and BF16";
    }
#endif
    return count;
}

#endif
