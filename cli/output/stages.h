/* The parts of a summary that show what each stage changed. Each prints nothing if the summary lacks it. */
#ifndef DROVER_CLI_OUTPUT_STAGES_H
#define DROVER_CLI_OUTPUT_STAGES_H

#include "common/json.h"

/* Each stage's first sample, shortened. */
void results_print_samples(const json_t *summary);

#endif
