/* Chooses kernels by what the CPU reports. Built without any instruction set's flags. */
#include "engine/kernels/sets.h"

#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>

typedef struct {
    unsigned eax, ebx, ecx, edx;
} cpuid_leaf;

/* For the features that not every compiler's __builtin_cpu_supports knows. Zeros if there is no such leaf. */
static cpuid_leaf read_cpuid(unsigned leaf, unsigned subleaf) {
    cpuid_leaf r = {0};
    __get_cpuid_count(leaf, subleaf, &r.eax, &r.ebx, &r.ecx, &r.edx);
    return r;
}

static size_t list_vector_sets(kernel_set *sets) {
    size_t count = 0;
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !(read_cpuid(1, 0).ecx & bit_F16C))
        return count;
    sets[count++] = kernel_set_avx2;
    if (read_cpuid(7, 1).eax & bit_AVXVNNI)
        sets[count++] = kernel_set_extend(kernel_set_avx2, &kernel_avx_vnni);
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
        return count;
    kernel_set set = kernel_set_avx512;
    sets[count++] = set;
    if (__builtin_cpu_supports("avx512vnni"))
        sets[count++] = set = kernel_set_extend(set, &kernel_avx512_vnni);
    /* On Intel's CPUs VDPBF16PS is slower than the two FMAs that give the same bytes. */
    if (__builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd")) {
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
    sets[1] = kernel_set_extend(kernel_set_neon, &kernel_neon_dot);
    if (!(getauxval(AT_HWCAP2) & HWCAP2_I8MM))
        return 2;
    sets[2] = kernel_set_extend(kernel_set_neon, &kernel_neon_i8mm);
    return 3;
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
