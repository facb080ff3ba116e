/* What `task: dpo` adds to a stage's preparation. Its sets hold pairs: example 2i is the chosen reply, and
 * 2i + 1 the rejected. */
#ifndef DROVER_CLIENT_PREPARE_STAGE_PREFERENCE_H
#define DROVER_CLIENT_PREPARE_STAGE_PREFERENCE_H

#include "client/prepare/stage/draft.h"

/* Sets the job's preference. The spec's rows and the job's steps must be known. */
drover_status stage_preference_prepare(stage_draft *draft, const examples *set, drover_error *err);

/* The chosen half of the pairs, in `memory`: their tokens, places and texts. */
drover_status stage_preference_chosen(const examples *pairs, arena *memory, examples *chosen,
                                      drover_error *err);

/* Appends the stage's line on its reference to --dry-run. */
void stage_preference_preview(const stage_draft *draft);

#endif
