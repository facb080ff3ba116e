/* Which of a prompt's replies a stage trains on, and for how long. The job that keeps them and the aggregator
 * that reports them both decide here, so the report needs only the replies. */
#ifndef DROVER_PROTO_REPLIES_PRACTICE_H
#define DROVER_PROTO_REPLIES_PRACTICE_H

#include "proto/replies/texts.h"
#include "proto/schemas/practice.pb-c.h"
#include "proto/schemas/stage.pb-c.h"

enum { PRACTICE_MAX_REPLIES = 1024 };

#define PRACTICE_EXAMPLES_FILE "examples"
#define PRACTICE_OUTCOME_FILE "kept"

typedef struct {
    const char *answer; /* NULL if it has none, or is not judged. */
    bool right, kept;
} practice_verdict;

/* Judges one prompt's keep->replies replies; `row` is NULL if they are not judged. Under KEEP_RULE_PAIRS as
 * many right ones are kept as wrong ones. Errors stay in the workshop. */
void practice_judge(text_workshop *w, const Drover__KeepJob *keep, const Drover__TaskRow *row,
                    char *const *replies, practice_verdict *verdicts);

/* Sets the steps and the warm-up of a job that has a PracticeSchedule, for so many rows. */
void practice_set_steps(Drover__StageJob *job, uint64_t rows);

#endif
