/* Questions about the messages of needs.proto. */
#ifndef DROVER_PROTO_NEEDS_H
#define DROVER_PROTO_NEEDS_H

#include <stdbool.h>

#include "proto/schemas/needs.pb-c.h"

/* Whether the worker has every one of the labels, with the same value. */
bool needs_labels_met(Drover__Label *const *labels, size_t count, const Drover__WorkerInfo *worker);

#endif
