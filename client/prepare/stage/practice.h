/* A stage with `sampling`: its dataset gives the prompts and the right answers, and the cluster the replies.
 */
#ifndef DROVER_CLIENT_PREPARE_STAGE_PRACTICE_H
#define DROVER_CLIENT_PREPARE_STAGE_PRACTICE_H

#include "client/prepare/stage/draft.h"

/* In place of stage_draft_load. No row is cut, so that a teacher's tokenizer reads the same ones. */
drover_status stage_practice_read(stage_draft *draft, examples *set, drover_error *err);

/* After stage_draft_remember: asks for the replies, and says which to keep. `most` gets the count and
 * lengths, in the preparer's memory, of the most rows that can come of it. */
drover_status stage_practice_prepare(stage_draft *draft, const examples *set, examples *most,
                                     drover_error *err);

/* Its lines of --dry-run. */
void stage_practice_preview(const stage_draft *draft, const examples *set);

#endif
