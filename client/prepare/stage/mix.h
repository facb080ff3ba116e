/* Where a stage's rows come from, under holdout, sample, mix and replay. */
#ifndef DROVER_CLIENT_PREPARE_STAGE_MIX_H
#define DROVER_CLIENT_PREPARE_STAGE_MIX_H

#include "client/prepare/stage/draft.h"

/* Sets spec->parts, and warns of the stages that replay passes over. */
drover_status stage_draft_note_parts(stage_draft *draft, const examples *set, drover_error *err);
/* For the dry run: a line for each part; and the first example of each part after the first. */
void stage_draft_list_parts(const stage_draft *draft, buffer *out);
drover_status stage_draft_show_parts(const stage_draft *draft, const examples *set, buffer *out,
                                     drover_error *err);

#endif
