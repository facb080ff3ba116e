/* Chooses kernels by what the CPU reports. Built without any instruction set's flags. */
#include "engine/kernels/sets.h"

#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>

/* Not every compiler's __builtin_cpu_supports knows F16C. */
static bool has_f16c(void) {
    unsigned a = 0;
    unsigned b = 0;
    unsigned c = 0;
    unsigned d = 0;
    return __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

static size_t list_vector_sets(kernel_set *sets) {
    size_t count = 0;
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !has_f16c())
        return count;
    sets[count++] = kernel_set_avx2;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
        return count;
    kernel_set set = kernel_set_avx512;
    sets[count++] = set;
    if (__builtin_cpu_supports("avx512vnni")) {
        set.multiply_quantized = kernel_avx512_vnni_multiply;
        set.quantized_instruction = "vpdpbusd";
        sets[count++] = set;
    }
    if (__builtin_cpu_supports("avx512bf16")) {
        set.multiply_pairs = kernel_avx512_bf16_multiply;
        sets[count++] = set;
    }
    return count;
}

#elif defined(__aarch64__)
#include <sys/auxv.h>

static size_t list_vector_sets(kernel_set *sets) {
    sets[0] = kernel_set_neon;
    if (!(getauxval(AT_HWCAP) & HWCAP_ASIMDDP))
        return 1;
    sets[1] = kernel_set_neon;
    sets[1].multiply_quantized = kernel_neon_dot_multiply;
    sets[1].quantized_instruction = "sdot";
    return 2;
}

#else
static size_t list_vector_sets(kernel_set *sets) {
    (void)sets;
    return 0;
}
#endif

size_t kernel_set_list(kernel_set sets[KERNEL_MAX_SETS]) {
    sets[0] = kernel_set_scalar;
    return 1 + list_vector_sets(sets + 1);
}

bool kernel_set_find(const char *name, kernel_set *set) {
    kernel_set sets[KERNEL_MAX_SETS];
    for (size_t i = kernel_set_list(sets); i-- > 0;) {
        if (!name || strcmp(name, sets[i].name) == 0) {
            *set = sets[i];
            return true;
        }
    }
    return false;
}
