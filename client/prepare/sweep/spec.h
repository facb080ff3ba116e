/* What the workloads' preparers add to p->variant->sweep. */
#ifndef DROVER_CLIENT_PREPARE_SWEEP_SPEC_H
#define DROVER_CLIENT_PREPARE_SWEEP_SPEC_H

#include "client/prepare/preparer.h"

/* Adds a case that has fp32 and the config's other precisions, and returns it for the caller to give it its
 * input and each precision its memory. NULL if memory runs out. */
Drover__SweepCase *sweep_add_case(preparer *p, config_workload workload, uint32_t batch_size);

/* Adds a sentence to the run's warnings, unless it is there already. A failure shows in p->memory. */
void sweep_note(preparer *p, const char *format, ...) PRINTF_LIKE(2, 3);

#endif
