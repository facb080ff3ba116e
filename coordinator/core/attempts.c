/* Attempts: who holds what, and what the end of one means for its job. */
#include "coordinator/core/state.h"

#include <stdlib.h>

static core_effect describe(core_effect_kind kind, const core_attempt *attempt) {
    uint64_t typical_us = attempt_job(attempt)->queue->typical_us;
    return (core_effect){.kind = kind,
                         .attempt = attempt->id,
                         .run = attempt->run->id,
                         .job = attempt->job,
                         .session = attempt->worker->session,
                         .leader = attempt->leader ? attempt->leader->id : 0,
                         .ahead = attempt != attempt->worker->first,
                         .brief = typical_us > 0 && typical_us < HORIZON_US / 2,
                         .started = attempt->started,
                         .cacheable = attempt_job(attempt)->cacheable};
}

static void team_changed(core_state *core, const core_attempt *leader) {
    core_emit(core, describe(CORE_TEAM_CHANGED, leader));
}

static void link_to_job(core_attempt *attempt) {
    core_job *job = attempt_job(attempt);
    core_worker *worker = attempt->worker;
    if (job->record.state == CORE_JOB_QUEUED)
        job_dequeue(attempt->run, attempt->job);
    job->record.state = CORE_JOB_RUNNING;
    attempt->sibling = job->attempts;
    job->attempts = attempt;
    if (worker->held == 1) {
        attempt->run->workers++;
        worker->host->busy++;
        worker->host->exclusive |= job->queue->needs.exclusive;
    }
}

static core_attempt *hold(core_state *core, core_attempt fields) {
    core_attempt *attempt = core_allocate(core, 1, sizeof *attempt);
    if (!attempt)
        return NULL;
    core_worker *worker = fields.worker;
    *attempt = fields;
    attempt->started = !worker->first;
    attempt->started_ms = attempt->sent_ms = core->now_ms;
    *(worker->last ? &worker->last->next_held : &worker->first) = attempt;
    worker->last = attempt;
    worker->held++;
    if (attempt_job(attempt)->queue->affinity)
        worker->loaded = attempt_job(attempt)->queue->affinity;
    if (attempt->leader) {
        attempt->sibling = attempt->leader->helpers;
        attempt->leader->helpers = attempt;
        attempt->leader->helper_count++;
    } else {
        link_to_job(attempt);
    }
    return attempt;
}

void attempt_begin(core_state *core, core_worker *worker, core_run *run, uint32_t job, core_attempt *leader) {
    core_attempt *attempt = hold(
        core, (core_attempt){
                  .id = ++core->last_attempt, .run = run, .job = job, .worker = worker, .leader = leader});
    if (attempt) {
        core_emit(core, describe(CORE_ATTEMPT_BEGAN, attempt));
        if (leader)
            team_changed(core, leader);
    }
}

void attempt_adopt(core_state *core, core_worker *worker, core_run *run, uint32_t job, uint64_t id) {
    core_attempt fields = {.id = id, .run = run, .job = job, .worker = worker, .adopted = true};
    core_job_state state = run->jobs[job].record.state;
    if (state == CORE_JOB_QUEUED || state == CORE_JOB_RUNNING) {
        hold(core, fields);
    } else {
        core_effect ended = describe(CORE_ATTEMPT_ENDED, &fields);
        ended.ending = CORE_END_REVOKED;
        core_emit(core, ended);
    }
}

void attempt_resend(core_state *core, core_attempt *attempt) {
    attempt->adopted = false;
    attempt->sent_ms = core->now_ms;
    core_emit(core, describe(CORE_ATTEMPT_MISSING, attempt));
}

core_attempt *attempt_find(const core_worker *worker, uint64_t id) {
    core_attempt *attempt = worker->first;
    while (attempt && attempt->id != id)
        attempt = attempt->next_held;
    return attempt;
}

static void unlink_from_siblings(core_attempt **link, const core_attempt *attempt) {
    while (*link != attempt)
        link = &(*link)->sibling;
    *link = attempt->sibling;
}

static void unlink_from_worker(const core_attempt *attempt) {
    core_worker *worker = attempt->worker;
    core_attempt *previous = NULL;
    for (core_attempt *held = worker->first; held != attempt; held = held->next_held)
        previous = held;
    *(previous ? &previous->next_held : &worker->first) = attempt->next_held;
    if (worker->last == attempt)
        worker->last = previous;
    if (--worker->held == 0 && !attempt->leader) {
        attempt->run->workers--;
        worker->host->busy--;
        worker->host->exclusive &= !attempt_job(attempt)->queue->needs.exclusive;
    }
}

static void let_go(core_state *core, core_attempt *attempt, core_ending ending) {
    core_effect ended = describe(CORE_ATTEMPT_ENDED, attempt);
    ended.ending = ending;
    core_emit(core, ended);
    unlink_from_worker(attempt);
    free(attempt);
}

static void end_helper(core_state *core, core_attempt *helper, core_ending ending) {
    unlink_from_siblings(&helper->leader->helpers, helper);
    helper->leader->helper_count--;
    team_changed(core, helper->leader);
    let_go(core, helper, ending);
}

static void end_attempt(core_state *core, core_attempt *attempt, core_ending ending) {
    for (core_attempt *helper = attempt->helpers; helper;) {
        core_attempt *next = helper->sibling;
        let_go(core, helper, CORE_END_REVOKED);
        helper = next;
    }
    unlink_from_siblings(&attempt_job(attempt)->attempts, attempt);
    let_go(core, attempt, ending);
}

void attempt_revoke(core_state *core, core_attempt *attempt) {
    attempt_settle(core, attempt, CORE_END_REVOKED, 0);
}

static void note_duration(core_queue *queue, uint64_t elapsed_us) {
    /* The bounds keep 0 for "unknown", and the sums from overflowing whatever a worker says. */
    const uint64_t longest_us = UINT64_MAX / 16;
    elapsed_us = elapsed_us < 1 ? 1 : elapsed_us > longest_us ? longest_us : elapsed_us;
    queue->typical_us = queue->typical_us ? (3 * queue->typical_us + elapsed_us) / 4 : elapsed_us;
}

void attempt_settle(core_state *core, core_attempt *attempt, core_ending ending, uint64_t elapsed_us) {
    if (attempt->leader) {
        end_helper(core, attempt, ending);
        return;
    }
    core_run *run = attempt->run;
    uint32_t index = attempt->job;
    core_job *job = attempt_job(attempt);
    uint64_t session = attempt->worker->session;
    attempt->started |= ending <= CORE_END_REJECTED;
    bool counts = attempt->started && ending != CORE_END_REVOKED;
    end_attempt(core, attempt, ending);
    if (job_has_ended(job))
        return;
    job->record.attempts += counts;
    job->record.failures += ending == CORE_END_FAILED;
    job->record.losses += counts && ending == CORE_END_LOST;
    bool exhausted = job->record.failures >= CORE_MAX_FAILURES || job->record.losses >= CORE_MAX_LOSSES;
    if (ending == CORE_END_SUCCEEDED) {
        note_duration(job->queue, elapsed_us);
        job_end(core, run, index, CORE_JOB_SUCCEEDED);
    } else if (ending == CORE_END_REJECTED || (exhausted && !job->attempts)) {
        job_end(core, run, index, CORE_JOB_FAILED);
    } else {
        if (ending == CORE_END_FAILED)
            job_avoid_worker(core, run, index, session);
        if (!job->attempts)
            job_requeue(run, index);
        if (counts)
            job_changed(core, run, index);
    }
}
