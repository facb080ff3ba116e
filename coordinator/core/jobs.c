/* A job's life: when it is ready, what the end of an attempt means for it, and what its own end sets off. */
#include "coordinator/core/state.h"

#include <assert.h>

static void job_become_ready(core_state *core, core_run *run, uint32_t index) {
    job_enqueue(run, index);
    if (run->jobs[index].cacheable)
        core_emit(core, (core_effect){.kind = CORE_LOOK_UP, .run = run->id, .job = index});
}

void job_open(core_state *core, core_run *run, uint32_t index) {
    core_job *job = &run->jobs[index];
    job->record.state = CORE_JOB_BLOCKED;
    job->queue->unfinished++;
    run->unfinished++;
    if (job->parents_left == 0)
        job_become_ready(core, run, index);
}

void job_changed(core_state *core, const core_run *run, uint32_t index) {
    core_emit(core,
              (core_effect){
                  .kind = CORE_JOB_CHANGED, .run = run->id, .job = index, .record = run->jobs[index].record});
}

void job_close(core_state *core, core_run *run, uint32_t index, core_job_state state) {
    core_job *job = &run->jobs[index];
    assert(!job_has_ended(job));
    if (job->record.state == CORE_JOB_QUEUED)
        job_dequeue(run, index);
    job->record.state = state;
    while (job->attempts)
        attempt_end(core, job->attempts, CORE_END_REVOKED);
    job->queue->unfinished--;
    run->unfinished--;
    job_changed(core, run, index);
}

/* A chain may be very long, so this keeps its own stack, in the links that an ended job no longer needs. */
static void skip_descendants(core_state *core, core_run *run, uint32_t index) {
    uint32_t top = index;
    run->jobs[top].next = NO_JOB;
    while (top != NO_JOB) {
        const core_job *parent = &run->jobs[top];
        top = parent->next;
        for (uint32_t edge = parent->first_child; edge != NO_JOB; edge = run->edges[edge].next) {
            uint32_t child = run->edges[edge].child;
            if (!job_has_ended(&run->jobs[child])) {
                job_close(core, run, child, CORE_JOB_SKIPPED);
                run->jobs[child].next = top;
                top = child;
            }
        }
    }
}

void job_end(core_state *core, core_run *run, uint32_t index, core_job_state state) {
    job_close(core, run, index, state);
    if (state != CORE_JOB_SUCCEEDED) {
        skip_descendants(core, run, index);
        return;
    }
    for (uint32_t edge = run->jobs[index].first_child; edge != NO_JOB; edge = run->edges[edge].next) {
        core_job *child = &run->jobs[run->edges[edge].child];
        if (--child->parents_left == 0 && !job_has_ended(child))
            job_become_ready(core, run, run->edges[edge].child);
    }
}

static void note_duration(core_queue *queue, uint64_t elapsed_us) {
    /* The bounds keep 0 for "unknown", and the sums from overflowing whatever a worker says. */
    const uint64_t longest_us = UINT64_MAX / 16;
    elapsed_us = elapsed_us < 1 ? 1 : elapsed_us > longest_us ? longest_us : elapsed_us;
    queue->typical_us = queue->typical_us ? (3 * queue->typical_us + elapsed_us) / 4 : elapsed_us;
}

/* A member's end counts for the job as its captain's would. */
void attempt_settle(core_state *core, core_attempt *attempt, core_ending ending, uint64_t elapsed_us) {
    if (attempt->leader) {
        attempt_end(core, attempt, ending);
        return;
    }
    core_run *run = attempt->run;
    uint32_t index = attempt->job;
    core_job *job = attempt_job(attempt);
    uint64_t session = attempt->worker->session;
    attempt->started |= ending <= CORE_END_REJECTED;
    bool displaced = attempt->leaving && ending == CORE_END_RETURNED;
    bool counts = attempt->started && ending != CORE_END_REVOKED && !displaced;
    attempt_end(core, attempt, ending);
    job->record.attempts += counts;
    job->record.failures += ending == CORE_END_FAILED;
    job->record.rejections += ending == CORE_END_REJECTED;
    job->record.losses += counts && ending == CORE_END_LOST;
    bool exhausted = job->record.failures >= CORE_MAX_FAILURES || job->record.losses >= CORE_MAX_LOSSES;
    if (ending == CORE_END_SUCCEEDED) {
        note_duration(job->queue, elapsed_us);
        job_end(core, run, index, CORE_JOB_SUCCEEDED);
    } else if (job->record.rejections > job->queue->needs.retries || (exhausted && !job->attempts)) {
        job_end(core, run, index, CORE_JOB_FAILED);
    } else {
        if (ending == CORE_END_FAILED || ending == CORE_END_REJECTED)
            job_avoid_worker(core, run, index, session);
        if (!job->attempts)
            job_requeue(run, index);
        if (counts)
            job_changed(core, run, index);
    }
}

void attempt_revoke(core_state *core, core_attempt *attempt) {
    attempt_settle(core, attempt, CORE_END_REVOKED, 0);
}

/* Last first, so that the jobs are back at the front of their queue in their old order. */
void slot_revoke_leases_ahead(core_state *core, core_slot *slot) {
    while (slot->held > 1)
        attempt_revoke(core, slot->last);
}
