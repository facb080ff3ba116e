/* Runs every kernel on fixed inputs and hashes what it writes. Two sets, or two machines, give the same
 * bytes if their digests agree. Needs only libc, so that it can be cross-built. */
#ifndef DROVER_TESTS_ENGINE_KERNELS_DIGESTS_H
#define DROVER_TESTS_ENGINE_KERNELS_DIGESTS_H

#include "engine/kernels/kernels.h"

typedef struct {
    const char *name;
    uint64_t (*digest)(const kernel_set *set);
    /* What the scalar set gives. A change means new bytes for users: raise DROVER_NUMERICS_VERSION. */
    uint64_t expected;
} kernel_case;

enum { KERNEL_CASE_COUNT = 12 };
extern const kernel_case kernel_cases[KERNEL_CASE_COUNT];

#endif
