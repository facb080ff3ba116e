/* The same-bytes test without Check, for scripts/test-aarch64.sh. The argument is how many kernel sets the
 * CPU should have, so that a set which is silently not chosen fails too. */
#include "tests/engine/kernels/digests.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    kernel_set sets[KERNEL_MAX_SETS];
    size_t count = kernel_set_list(sets);
    if (argc != 2 || strtoul(argv[1], NULL, 10) != count) {
        fprintf(stderr, "this CPU runs %zu kernel sets\n", count);
        return 1;
    }
    int failures = 0;
    for (const kernel_set *set = sets; set < sets + count; set++) {
        int matches = 0;
        for (const kernel_case *c = kernel_cases; c < kernel_cases + KERNEL_CASE_COUNT; c++) {
            uint64_t digest = c->digest(set);
            matches += digest == c->expected;
            if (digest != c->expected)
                printf("%s: %s gives 0x%016" PRIx64 "\n", set->name, c->name, digest);
        }
        printf("%s (%s): %d of %d cases have the expected bytes\n", set->name, set->byte_instruction, matches,
               KERNEL_CASE_COUNT);
        failures += KERNEL_CASE_COUNT - matches;
    }
    return failures > 0;
}
