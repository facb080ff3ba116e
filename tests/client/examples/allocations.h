#ifndef DROVER_TESTS_CLIENT_EXAMPLES_ALLOCATIONS_H
#define DROVER_TESTS_CLIENT_EXAMPLES_ALLOCATIONS_H

#include "client/examples/examples.h"

/* Fails each allocation of examples_load in turn, and expects every failure to be reported. */
void assert_failed_allocations_are_reported(const config_dataset *dataset, const examples_options *options);

#endif
