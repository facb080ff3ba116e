/* What a worker of a tensor-parallel team fetches before its job starts. */
#ifndef DROVER_WORKER_TEAM_INPUTS_H
#define DROVER_WORKER_TEAM_INPUTS_H

#include <stdbool.h>

#include "proto/schemas/wire.pb-c.h"

/* The model that the job names, before any parent's takes its place. NULL for a kind that has no teams. */
const Drover__Model *team_model(const Drover__Job *job);

/* Whether the blob is a safetensors file of a team's model, of which each worker reads only its slices. */
bool team_reads_in_place(const Drover__Assignment *assignment, const Drover__Blob *blob);
/* False for what a member leaves to its captain, which is all but the model. */
bool team_needs_blob(const Drover__Assignment *assignment, const Drover__Blob *blob);

#endif
