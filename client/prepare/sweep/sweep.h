/* What the workloads' preparers share. Each adds its cases to p->variant->sweep, and is a line in the table
 * in sweep.c. */
#ifndef DROVER_CLIENT_PREPARE_SWEEP_SWEEP_H
#define DROVER_CLIENT_PREPARE_SWEEP_SWEEP_H

#include "client/prepare/preparer.h"

drover_status sweep_prepare_models(preparer *p, config_workload workload, drover_error *err);
drover_status sweep_prepare_seq2seq(preparer *p, config_workload workload, drover_error *err);
drover_status sweep_prepare_resnet18(preparer *p, config_workload workload, drover_error *err);
drover_status sweep_prepare_commands(preparer *p, config_workload workload, drover_error *err);

/* Adds a case that has fp32 and the config's other precisions, and returns it for the caller to give it its
 * input and each precision its memory. NULL if memory runs out. */
Drover__SweepCase *sweep_add_case(preparer *p, config_workload workload, uint32_t batch_size);

/* Adds a sentence to the run's warnings, unless it is there already. A failure shows in p->memory. */
void sweep_note(preparer *p, const char *format, ...) PRINTF_LIKE(2, 3);

#endif
