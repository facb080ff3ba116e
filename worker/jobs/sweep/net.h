/* What the workloads that train every weight share. */
#ifndef DROVER_WORKER_JOBS_SWEEP_NET_H
#define DROVER_WORKER_JOBS_SWEEP_NET_H

#include <drover/nets.h>

#include "worker/jobs/sweep/workload.h"

typedef struct {
    drover_net *net;
    bool trains;
    uint64_t skipped_updates;
} sweep_net;

/* The case's `examples`, as a message of that type, in the job's memory. NULL on failure. */
void *sweep_net_input(const sweep_trial *trial, const ProtobufCMessageDescriptor *type, drover_error *err);

/* Resolves the trial's precision. */
drover_net_options sweep_net_options(sweep_trial *trial);

/* Ends the update whose graph has `loss`, and records it. `step` has all but its loss and `batch_s`. */
drover_status sweep_net_update(sweep_trial *trial, sweep_net *n, const drover_tensor *loss, double max_norm,
                               double started_s, sweep_step step, drover_error *err);

/* Shows the probe each layer of what the net runs next. */
void sweep_net_watch(const sweep_net *n, sweep_probe *probe);

/* Shows the probe each row of `logits`. `targets` may be NULL. */
drover_status sweep_net_probe(const sweep_trial *trial, const drover_tensor *logits, const int32_t *targets,
                              sweep_probe *probe, drover_error *err);

/* Adds what loss scaling did to the setting's row. */
drover_status sweep_net_describe(const sweep_trial *trial, const sweep_net *n, drover_error *err);

#endif
