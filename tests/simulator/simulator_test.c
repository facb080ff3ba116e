#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/text.h"
#include "tests/simulator/world.h"
#include "tests/support/test.h"

#define USUAL_SEEDS 400

static uint64_t setting(const char *name, uint64_t otherwise) {
    const char *text = getenv(name);
    ck_assert_msg(!text || text_to_u64(text, &otherwise), "%s must be a number", name);
    return otherwise;
}

/* scripts/simulate.sh sets the two variables. */
TEST(no_seed_breaks_an_invariant) {
    uint64_t first = setting("DROVER_FIRST_SEED", 0);
    uint64_t count = setting("DROVER_SEEDS", USUAL_SEEDS);
    log_set_level(count == 1 ? LOG_LEVEL_DEBUG : LOG_LEVEL_ERROR);
    sim_tallies tallies = {0};
    for (uint64_t seed = first; seed < first + count; seed++) {
        uint64_t trace;
        char failure[512];
        if (!sim_run_seed(seed, &tallies, &trace, failure))
            ck_abort_msg("seed %" PRIu64 " %s", seed, failure);
    }
    printf("%" PRIu64 " seeds from %" PRIu64 " broke no invariant\n", count, first);
#define REPORT(name)                                                                                         \
    printf("%12" PRIu64 " " #name "\n", tallies.name);                                                       \
    ck_assert_msg(tallies.name > 0 || count < USUAL_SEEDS, "no seed had any " #name);
    SIM_TALLIES(REPORT)
    fflush(stdout);
}

TEST(a_seed_always_plays_out_the_same) {
    log_set_level(LOG_LEVEL_ERROR);
    sim_tallies tallies = {0};
    uint64_t traces[3];
    char failure[512];
    sim_run_seed(7, &tallies, &traces[0], failure);
    sim_run_seed(8, &tallies, &traces[1], failure);
    sim_run_seed(7, &tallies, &traces[2], failure);
    ck_assert_uint_eq(traces[0], traces[2]);
    ck_assert_uint_ne(traces[0], traces[1]);
}
