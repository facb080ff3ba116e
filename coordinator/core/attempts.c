/* Attempts: which slot holds what, and what that takes of its worker. */
#include "coordinator/core/state.h"

#include <stdlib.h>

static core_effect describe(core_effect_kind kind, const core_attempt *attempt) {
    uint64_t typical_us = attempt_job(attempt)->queue->typical_us;
    return (core_effect){.kind = kind,
                         .attempt = attempt->id,
                         .run = attempt->run->id,
                         .job = attempt->job,
                         .session = attempt->worker->session,
                         .slot = attempt->slot,
                         .leader = attempt->leader ? attempt->leader->id : 0,
                         .captain = attempt->captain ? attempt->captain->id : 0,
                         .again = attempt->leaving,
                         .ahead = attempt != attempt_slot(attempt)->first,
                         .brief = typical_us > 0 && typical_us < HORIZON_US / 2,
                         .started = attempt->started,
                         .cacheable = attempt_job(attempt)->cacheable};
}

static void team_changed(core_state *core, const core_attempt *leader) {
    core_emit(core, describe(CORE_TEAM_CHANGED, leader));
}

void slot_set_idle_bytes(core_worker *worker, core_slot *slot, int64_t bytes) {
    worker->idle_bytes += bytes - slot->idle_bytes;
    worker->host->idle_bytes += bytes - slot->idle_bytes;
    slot->idle_bytes = bytes;
}

/* Counts the slot in, or out, for the attempt that is running in it. */
static void count_slot(const core_attempt *running, int sign) {
    core_worker *worker = running->worker;
    core_slot *slot = attempt_slot(running);
    if (sign > 0)
        slot->load = worker_load_of(worker, &attempt_job(running)->queue->needs);
    worker_add_load(worker, running->leader ? LOAD_HELPERS : LOAD_JOBS, &slot->load, sign);
    if (running->leaving)
        worker_add_load(worker, LOAD_LEAVING, &slot->load, sign);
    slot_set_idle_bytes(worker, slot, sign > 0 ? 0 : slot->load.memory_bytes);
    if (!running->leader) {
        running->run->share.slots += (uint32_t)sign;
        running->run->owner->share.slots += (uint32_t)sign;
    }
}

void slot_weigh(core_worker *worker, uint32_t slot) {
    if (worker->slots[slot].first) {
        count_slot(worker->slots[slot].first, -1);
        count_slot(worker->slots[slot].first, 1);
    }
}

static core_attempt **siblings_of(const core_attempt *attempt) {
    if (attempt->captain)
        return &attempt->captain->members;
    return attempt->leader ? &attempt->leader->helpers : &attempt_job(attempt)->attempts;
}

static void leave_siblings(core_attempt *attempt) {
    core_attempt **link = siblings_of(attempt);
    while (*link != attempt)
        link = &(*link)->sibling;
    *link = attempt->sibling;
}

static core_attempt *hold(core_state *core, core_attempt fields) {
    core_attempt *attempt = core_allocate(core, 1, sizeof *attempt);
    if (!attempt)
        return NULL;
    *attempt = fields;
    core_slot *slot = attempt_slot(attempt);
    core_job *job = attempt_job(attempt);
    attempt->started = !slot->first;
    attempt->started_ms = attempt->sent_ms = core->now_ms;
    *(slot->last ? &slot->last->next_held : &slot->first) = attempt;
    slot->last = attempt;
    if (slot->held++ == 0)
        count_slot(attempt, 1);
    if (job->queue->affinity)
        slot->loaded = queue_affinity(job->queue, attempt->place);
    core_attempt **siblings = siblings_of(attempt);
    attempt->sibling = *siblings;
    *siblings = attempt;
    if (attempt->leader && !attempt->captain)
        attempt->leader->helper_count++;
    if (job->record.state == CORE_JOB_QUEUED)
        job_dequeue(attempt->run, attempt->job);
    job->record.state = CORE_JOB_RUNNING;
    return attempt;
}

core_attempt *attempt_begin(core_state *core, core_worker *worker, uint32_t slot, core_run *run, uint32_t job,
                            core_role role) {
    core_attempt *attempt = hold(core, (core_attempt){.id = ++core->last_attempt,
                                                      .run = run,
                                                      .job = job,
                                                      .worker = worker,
                                                      .slot = slot,
                                                      .leader = role.leader,
                                                      .captain = role.captain,
                                                      .place = role.place});
    if (attempt) {
        core_emit(core, describe(CORE_ATTEMPT_BEGAN, attempt));
        bool whole = role.place + 1 == attempt_job(attempt)->queue->needs.team_size;
        if (whole && role.leader)
            team_changed(core, role.leader);
    }
    return attempt;
}

void attempt_adopt(core_state *core, core_worker *worker, uint32_t slot, core_run *run, uint32_t job,
                   uint64_t id) {
    core_attempt fields = {.id = id, .run = run, .job = job, .worker = worker, .slot = slot, .adopted = true};
    core_job_state state = run->jobs[job].record.state;
    /* A captain's members were not stored, so its team begins again. */
    if ((state == CORE_JOB_QUEUED || state == CORE_JOB_RUNNING) && !queue_has_teams(run->jobs[job].queue)) {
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

static void mark_leaving(core_attempt *attempt) {
    count_slot(attempt, -1);
    attempt->leaving = true;
    count_slot(attempt, 1);
}

/* The members serve on, since the captain needs them for its checkpoint. */
void attempt_ask_to_leave(core_state *core, core_attempt *attempt) {
    attempt = attempt_captain(attempt);
    core_emit(core, describe(CORE_SUSPEND, attempt));
    mark_leaving(attempt);
    for (core_attempt *member = attempt->members; member; member = member->sibling)
        mark_leaving(member);
}

core_attempt *attempt_find(const core_worker *worker, uint64_t id) {
    for (const core_slot *slot = worker->slots; slot < worker->slots + worker->slot_count; slot++)
        for (core_attempt *attempt = slot->first; attempt; attempt = attempt->next_held)
            if (attempt->id == id)
                return attempt;
    return NULL;
}

/* `cause` is NULL, or the member whose end this follows from. */
static void let_go(core_state *core, core_attempt *attempt, core_ending ending, const core_effect *cause) {
    core_effect ended = describe(CORE_ATTEMPT_ENDED, attempt);
    ended.ending = ending;
    ended.cause = cause ? cause->attempt : 0;
    ended.cause_session = cause ? cause->session : 0;
    core_emit(core, ended);
    core_slot *slot = attempt_slot(attempt);
    core_attempt *previous = NULL;
    for (core_attempt *held = slot->first; held != attempt; held = held->next_held)
        previous = held;
    *(previous ? &previous->next_held : &slot->first) = attempt->next_held;
    if (slot->last == attempt)
        slot->last = previous;
    slot->held--;
    if (!previous) {
        count_slot(attempt, -1);
        if (slot->first)
            count_slot(slot->first, 1);
    }
    free(attempt);
}

static void dismiss_members(core_state *core, core_attempt *captain) {
    for (core_attempt *member = captain->members, *next; member; member = next) {
        next = member->sibling;
        let_go(core, member, CORE_END_REVOKED, NULL);
    }
    captain->members = NULL;
}

void attempt_end(core_state *core, core_attempt *attempt, core_ending ending) {
    core_attempt *captain = attempt_captain(attempt);
    core_effect cause = describe(CORE_ATTEMPT_ENDED, attempt);
    if (cause.captain) {
        leave_siblings(attempt);
        let_go(core, attempt, ending, NULL);
    }
    for (core_attempt *helper = captain->helpers, *next; helper; helper = next) {
        next = helper->sibling;
        dismiss_members(core, helper);
        let_go(core, helper, CORE_END_REVOKED, NULL);
    }
    dismiss_members(core, captain);
    leave_siblings(captain);
    if (captain->leader) {
        captain->leader->helper_count--;
        team_changed(core, captain->leader);
    }
    let_go(core, captain, ending, cause.captain ? &cause : NULL);
}
