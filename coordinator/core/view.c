#include "coordinator/core/view.h"

#include "coordinator/core/state.h"

static core_attempt_view view_attempt(const core_attempt *attempt) {
    if (!attempt)
        return (core_attempt_view){0};
    return (core_attempt_view){.id = attempt->id,
                               .run = attempt->run->id,
                               .job = attempt->job,
                               .session = attempt->worker->session,
                               .leader = attempt->leader ? attempt->leader->id : 0,
                               .captain = attempt->captain ? attempt->captain->id : 0,
                               .place = attempt->place,
                               .team_size = attempt_job(attempt)->queue->needs.team_size,
                               .started_ms = attempt->started_ms,
                               .helper_count = attempt->helper_count,
                               .slot = attempt->slot,
                               .threads =
                                   worker_threads_for(attempt->worker, &attempt_job(attempt)->queue->needs),
                               .seal = attempt_seal(attempt)};
}

/* The oldest attempt that has started: the original, if there is a duplicate. */
static const core_attempt *running_attempt(const core_job *job) {
    const core_attempt *running = NULL;
    for (const core_attempt *attempt = job->attempts; attempt; attempt = attempt->sibling)
        running = attempt->started ? attempt : running;
    return running;
}

static core_job_record shown_record(const core_job *job) {
    core_job_record record = job->record;
    if (running_attempt(job))
        record.attempts++;
    else if (record.state == CORE_JOB_RUNNING)
        record.state = CORE_JOB_QUEUED;
    return record;
}

static void run_count(const core_run *run, core_counts *counts) {
    *counts = (core_counts){0};
    for (uint32_t i = 0; i < run->job_count; i++) {
        core_job_record record = shown_record(&run->jobs[i]);
        counts->in_state[record.state]++;
        counts->cached += record.cached;
        counts->retried += record.attempts > 1 ? record.attempts - 1 : 0;
    }
}

bool core_has_run(const core_state *core, uint64_t run) {
    return id_map_get(&core->runs, run) != NULL;
}

bool core_view_counts(const core_state *core, uint64_t run, core_counts *counts) {
    const core_run *found = id_map_get(&core->runs, run);
    if (found)
        run_count(found, counts);
    return found != NULL;
}

bool core_view_job(const core_state *core, uint64_t run, uint32_t job, core_job_view *view) {
    const core_run *found = id_map_get(&core->runs, run);
    if (!found || job >= found->job_count)
        return false;
    view->record = shown_record(&found->jobs[job]);
    view->running = view_attempt(running_attempt(&found->jobs[job]));
    return true;
}

bool core_view_worker(const core_state *core, uint64_t session, core_worker_view *view) {
    const core_worker *worker = id_map_get(&core->workers, session);
    if (worker) {
        *view = (core_worker_view){.joined = worker->joined,
                                   .draining = worker->draining,
                                   .set_aside = worker_is_set_aside(core, worker),
                                   .seen_ms = worker->seen_ms,
                                   .succeeded = worker->succeeded,
                                   .failed = worker->failed,
                                   .slots = worker->slot_count,
                                   .jobs = (uint32_t)worker->loads[LOAD_JOBS].slots,
                                   .helping = (uint32_t)worker->loads[LOAD_HELPERS].slots};
    }
    return worker != NULL;
}

bool core_view_slot(const core_state *core, uint64_t session, uint32_t slot, core_attempt_view *view) {
    const core_worker *worker = id_map_get(&core->workers, session);
    *view = view_attempt(worker && slot < worker->slot_count ? worker->slots[slot].first : NULL);
    return view->id != 0;
}

static const core_attempt *find(const core_state *core, uint64_t session, uint64_t attempt) {
    const core_worker *worker = id_map_get(&core->workers, session);
    return worker ? attempt_find(worker, attempt) : NULL;
}

bool core_view_attempt(const core_state *core, uint64_t session, uint64_t attempt, core_attempt_view *view) {
    *view = view_attempt(find(core, session, attempt));
    return view->id != 0;
}

static size_t view_with_members(const core_attempt *captain, core_attempt_view *views) {
    size_t count = 0;
    views[count++] = view_attempt(captain);
    for (const core_attempt *member = captain->members; member; member = member->sibling)
        views[count++] = view_attempt(member);
    return count;
}

size_t core_view_team(const core_state *core, uint64_t session, uint64_t attempt,
                      core_attempt_view team[CORE_MAX_HELPERS + 1]) {
    const core_attempt *member = find(core, session, attempt);
    if (!member)
        return 0;
    const core_attempt *leader = member->leader ? member->leader : member->captain ? member->captain : member;
    size_t count = view_with_members(leader, team);
    for (const core_attempt *helper = leader->helpers; helper; helper = helper->sibling)
        count += view_with_members(helper, team + count);
    return count;
}
