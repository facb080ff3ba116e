/* Telling a bad worker from a bad job.
 *
 * A crash is counted against the worker. A command's own failure ends its job, but stays doubtful until that
 * worker succeeds at another of the run's commands. Doubtful jobs are reprieved, which queues them for other
 * workers with all their retries, when their worker fails CORE_STRIKES in a row, or when the run would end
 * with that worker never having succeeded where another has. A reprieved job that fails again clears the
 * worker. */
#include "coordinator/core/state.h"

#include <stdlib.h>

#define MAX_REPRIEVES 3
/* How long reprieved commands wait for another worker to be free to try them. */
#define DOUBT_MS 60000

static void set_aside(core_state *core, core_worker *worker, const core_run *run, uint32_t job) {
    if (worker_is_set_aside(core, worker))
        return;
    worker->aside_until_ms = core->now_ms + CORE_SET_ASIDE_MS;
    core_emit(
        core,
        (core_effect){.kind = CORE_WORKER_SET_ASIDE, .session = worker->session, .run = run->id, .job = job});
}

static void judge_crashes(core_state *core, const core_attempt *attempt, core_ending ending) {
    core_worker *worker = attempt->worker;
    worker->succeeded += ending == CORE_END_SUCCEEDED;
    worker->failed += ending == CORE_END_FAILED || ending == CORE_END_REJECTED;
    if (ending == CORE_END_SUCCEEDED) {
        worker->strikes = 0;
        worker->aside_until_ms = 0;
    } else if (ending == CORE_END_FAILED) {
        /* One job that fails again and again says nothing about the worker. */
        worker->strikes += worker->strikes == 0 || worker->struck_run != attempt->run->id ||
                           worker->struck_job != attempt->job;
        worker->struck_run = attempt->run->id;
        worker->struck_job = attempt->job;
        if (worker->strikes >= CORE_STRIKES)
            set_aside(core, worker, attempt->run, attempt->job);
    }
}

static core_standing *standing_of(core_state *core, core_run *run, uint64_t session) {
    core_standing *standing = id_map_get(&run->standings, session);
    if (standing || !(standing = core_allocate(core, 1, sizeof *standing)))
        return standing;
    standing->doubtful = NO_JOB;
    if (id_map_put(&run->standings, session, standing))
        return standing;
    core->out_of_memory = true;
    free(standing);
    return NULL;
}

static bool another_could_take(const core_state *core, const core_run *run, const core_queue *queue,
                               uint64_t session, bool proven) {
    for (size_t i = 0; i < core->workers.count; i++) {
        const core_worker *other = worker_at(core, i);
        if (other->session == session || worker_is_set_aside(core, other) ||
            !worker_suits(other, &queue->needs))
            continue;
        const core_standing *standing = id_map_get(&run->standings, other->session);
        if (!proven || (standing && standing->proven))
            return true;
    }
    return false;
}

/* Whether another worker has room for such a job, or is at work on this run and so will soon come for one. */
static bool another_is_at_hand(const core_state *core, const core_run *run, const core_queue *queue,
                               const core_worker *own) {
    for (size_t i = 0; i < core->workers.count; i++) {
        const core_worker *other = worker_at(core, i);
        if (other == own || worker_is_set_aside(core, other) || !worker_suits(other, &queue->needs))
            continue;
        if (worker_has_room(other, run, &queue->needs, 0))
            return true;
        for (const core_slot *slot = other->slots; slot < other->slots + other->slot_count; slot++)
            if (slot->first && slot->first->run == run)
                return true;
    }
    return false;
}

static void reprieve(core_state *core, core_run *run, uint64_t session, core_standing *standing,
                     bool proven) {
    while (standing->doubtful != NO_JOB) {
        uint32_t index = standing->doubtful;
        core_job *job = &run->jobs[index];
        standing->doubtful = job->next;
        if (job->reprieves == MAX_REPRIEVES || !another_could_take(core, run, job->queue, session, proven))
            continue;
        core_emit(core, (core_effect){
                            .kind = CORE_JOB_REPRIEVED, .run = run->id, .job = index, .session = session});
        job->reprieves++;
        job->record.rejections = 0;
        job_open(core, run, index);
        job_dequeue(run, index);
        job_avoid_worker(core, run, index, session);
        job_requeue(run, index);
        job_changed(core, run, index);
    }
}

static void clear_worker(core_state *core, uint64_t session, core_standing *standing) {
    core_worker *worker = id_map_get(&core->workers, session);
    if (worker && worker->strikes < CORE_STRIKES && standing->streak >= CORE_STRIKES)
        worker->aside_until_ms = 0;
    standing->streak = 0;
}

static void give_up_hope(core_state *core, core_run *run) {
    run->hopeless = true;
    run->doubt_until_ms = 0;
    for (size_t i = 0; i < run->standings.count; i++)
        clear_worker(core, run->standings.entries[i].id, run->standings.entries[i].value);
}

/* Before the attempt is settled. Returns whether its failure counts against this worker. */
static bool weigh_earlier_failure(core_state *core, const core_attempt *attempt, const core_standing *own) {
    core_job *job = attempt_job(attempt);
    uint64_t session = job->queue->failed_on[0];
    core_standing *earlier = id_map_get(&attempt->run->standings, session);
    if (!earlier || earlier == own)
        return job->reprieves == 0 && job->record.rejections == 0;
    if (job->reprieves == 0 && job->record.rejections > 0) {
        /* The retry that a bad worker used is given back. */
        job->record.rejections -= own->proven && !earlier->proven && earlier->streak >= CORE_STRIKES;
    } else if (job->reprieves > 0 && attempt->run->proven) {
        clear_worker(core, session, earlier);
        attempt->run->doubt_until_ms = 0;
    } else if (job->reprieves > 0) {
        give_up_hope(core, attempt->run);
    }
    return job->reprieves == 0;
}

static void take_failed_command(core_state *core, core_attempt *attempt, core_standing *standing) {
    core_worker *worker = attempt->worker;
    core_run *run = attempt->run;
    uint32_t index = attempt->job;
    core_job *job = attempt_job(attempt);
    bool counts = weigh_earlier_failure(core, attempt, standing);
    standing->streak += counts;
    attempt_settle(core, attempt, CORE_END_REJECTED, 0);
    /* Its children were skipped, which a reprieve would not undo. */
    if (job_has_ended(job) && job->first_child == NO_JOB && (counts || !standing->proven)) {
        job->next = standing->doubtful;
        standing->doubtful = index;
    }
    if (!counts || standing->streak < CORE_STRIKES || run->hopeless ||
        !another_could_take(core, run, job->queue, worker->session, false) ||
        (standing->proven && !another_is_at_hand(core, run, job->queue, worker)))
        return;
    set_aside(core, worker, run, index);
    for (uint32_t i = 0; i < worker->slot_count; i++)
        slot_revoke_leases_ahead(core, &worker->slots[i]);
    reprieve(core, run, worker->session, standing, false);
    if (!run->doubt_until_ms)
        run->doubt_until_ms = core->now_ms + DOUBT_MS;
}

void blame_take_outcome(core_state *core, core_attempt *attempt, core_ending ending, uint64_t elapsed_us) {
    core_run *run = attempt->run;
    bool verdict = ending == CORE_END_SUCCEEDED || ending == CORE_END_REJECTED;
    core_standing *standing = verdict && !attempt->leader && attempt_job(attempt)->queue->needs.commands
                                  ? standing_of(core, run, attempt->worker->session)
                                  : NULL;
    if (attempt->leader)
        attempt->worker->gave_up_on = attempt->leader->id;
    else
        judge_crashes(core, attempt, ending);
    if (standing && ending == CORE_END_REJECTED) {
        take_failed_command(core, attempt, standing);
        return;
    }
    if (standing) {
        *standing = (core_standing){.proven = true, .doubtful = NO_JOB};
        run->proven = true;
        run->hopeless = false;
        run->doubt_until_ms = 0;
    }
    attempt_settle(core, attempt, ending, elapsed_us);
}

void blame_review(core_state *core, core_run *run) {
    if (run->doubt_until_ms > core->now_ms)
        core_wake_at(core, run->doubt_until_ms);
    else if (run->doubt_until_ms && run->share.slots == 0)
        give_up_hope(core, run);
    if (run->unfinished > 0 || !run->proven)
        return;
    for (size_t i = 0; i < run->standings.count; i++) {
        core_standing *standing = run->standings.entries[i].value;
        if (!standing->proven)
            reprieve(core, run, run->standings.entries[i].id, standing, true);
    }
}

void blame_forget(core_run *run) {
    for (size_t i = 0; i < run->standings.count; i++)
        free(run->standings.entries[i].value);
    id_map_free(&run->standings);
    run->proven = run->hopeless = false;
    run->doubt_until_ms = 0;
}
