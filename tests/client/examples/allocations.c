#include "tests/client/examples/allocations.h"

#include "tests/support/fault.h"
#include "tests/support/test.h"

void assert_failed_allocations_are_reported(const config_dataset *dataset, const examples_options *options) {
    bool failed = true;
    for (size_t n = 0; failed; n++) {
        examples set;
        fault_arm(FAULT_ALLOCATION, n);
        drover_status status = examples_load(dataset, options, &set, &test_err);
        failed = fault_disarm();
        ck_assert_msg(status == (failed ? DROVER_ERROR_MEMORY : DROVER_OK), "%zu: %s", n, test_err.message);
        examples_free(&set);
    }
}
