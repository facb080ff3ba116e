/* What the preparers of seq2seq and resnet18 share. */
#ifndef DROVER_CLIENT_PREPARE_SWEEP_NETS_H
#define DROVER_CLIENT_PREPARE_SWEEP_NETS_H

#include "client/prepare/sweep/sweep.h"

/* Without held-out rows, this many of the first are compared with fp32. */
enum { SWEEP_NETS_QUALITY_ROWS = 32 };

/* A seeded sample of `*count` rows, in `memory`: all that rounds of `wanted` rows and the comparison read. */
uint32_t *sweep_nets_sample(const preparer *p, arena *memory, uint64_t wanted, size_t *count);

typedef struct {
    config_workload workload;
    uint32_t batch_size;
    const ProtobufCMessage *input;
    size_t held_out, rows; /* The second does not count the first. */
    uint64_t memory_bytes;
} sweep_net_case;

/* Adds the case, in every listed precision but the integer ones. */
drover_status sweep_nets_add_case(preparer *p, const sweep_net_case *added, drover_error *err);

#endif
