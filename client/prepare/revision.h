/* The git commit that a run was made from. */
#ifndef DROVER_CLIENT_PREPARE_REVISION_H
#define DROVER_CLIENT_PREPARE_REVISION_H

#include "common/arena.h"
#include "proto/schemas/experiment.pb-c.h"

/* Sets the submission's git fields to those of the repository that holds `folder`. They stay empty outside
 * one, and without git. */
void prepare_revision(const char *folder, arena *memory, Drover__Submission *submission);

#endif
