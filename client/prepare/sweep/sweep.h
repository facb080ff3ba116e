/* The workloads' preparers. Each adds its cases to p->variant->sweep, and is a line in the table
 * in sweep.c. */
#ifndef DROVER_CLIENT_PREPARE_SWEEP_SWEEP_H
#define DROVER_CLIENT_PREPARE_SWEEP_SWEEP_H

#include "client/prepare/sweep/spec.h"

drover_status sweep_prepare_models(preparer *p, config_workload workload, drover_error *err);
drover_status sweep_prepare_seq2seq(preparer *p, config_workload workload, drover_error *err);
drover_status sweep_prepare_resnet18(preparer *p, config_workload workload, drover_error *err);
drover_status sweep_prepare_commands(preparer *p, config_workload workload, drover_error *err);

#endif
