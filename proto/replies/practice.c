#include "proto/replies/practice.h"

#include <math.h>
#include <string.h>

#include "proto/replies/filters.h"

static bool is_repeat(char *const *replies, size_t index) {
    for (size_t i = 0; i < index; i++)
        if (strcmp(replies[i], replies[index]) == 0)
            return true;
    return false;
}

/* Leaves the first of the right replies and of the wrong ones, as many as there are of the fewer. */
static void keep_pairs(practice_verdict *verdicts, size_t count) {
    size_t totals[2] = {0}, taken[2] = {0};
    for (size_t i = 0; i < count; i++)
        totals[verdicts[i].right] += verdicts[i].kept;
    for (practice_verdict *v = verdicts; v < verdicts + count; v++)
        v->kept = v->kept && taken[v->right]++ < totals[!v->right];
}

void practice_judge(text_workshop *w, const Drover__KeepJob *keep, const Drover__TaskRow *row,
                    char *const *replies, practice_verdict *verdicts) {
    for (size_t i = 0; i < keep->replies; i++) {
        practice_verdict *v = &verdicts[i];
        *v = (practice_verdict){0};
        if (row && row->n_references > 0 && keep->match) {
            v->answer = filters_apply(w, keep->filter, row, &replies[i], 1);
            v->right = filters_match(w, keep->match, v->answer, row->references[0]);
        }
        v->kept = (v->right || keep->rule != DROVER__KEEP_RULE__KEEP_RULE_CORRECT) &&
                  !(keep->distinct && is_repeat(replies, i));
    }
    if (keep->rule == DROVER__KEEP_RULE__KEEP_RULE_PAIRS)
        keep_pairs(verdicts, keep->replies);
}

void practice_set_steps(Drover__StageJob *job, uint64_t rows) {
    const Drover__PracticeSchedule *schedule = job->practice;
    if (schedule->epochs > 0 && job->batch_size > 0) {
        uint64_t epoch_steps = (rows + job->batch_size - 1) / job->batch_size;
        job->steps = (uint64_t)fmin(ceil(schedule->epochs * (double)epoch_steps), (double)job->steps);
    }
    if (schedule->warmup_ratio > 0)
        job->warmup_steps = (uint64_t)ceil((double)job->steps * fmin(schedule->warmup_ratio, 1));
}
