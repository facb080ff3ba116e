/* The step function: finds what an event is about, and hands it to the file that knows. */
#include "coordinator/core/state.h"

#include <stdlib.h>

#include "coordinator/core/view.h"

core_state *core_new(const core_config *config) {
    core_state *core = calloc(1, sizeof *core);
    if (core) {
        core->config = *config;
        core->last_attempt = config->last_attempt;
        core->roster = 1;
    }
    return core;
}

void core_free(core_state *core) {
    if (!core)
        return;
    for (size_t i = 0; i < core->workers.count; i++)
        worker_free(core, worker_at(core, i));
    for (size_t i = 0; i < core->runs.count; i++)
        run_free(core, run_at(core, i));
    id_map_free(&core->workers);
    id_map_free(&core->runs);
    free((void *)core->free_workers);
    free(core);
}

static void charge_shares(core_state *core) {
    uint64_t elapsed_ms = (uint64_t)(core->now_ms - core->charged_ms);
    core->charged_ms = core->now_ms;
    for (size_t i = 0; elapsed_ms > 0 && i < core->runs.count; i++) {
        core_run *run = run_at(core, i);
        run->share.used_ms += run->share.slots * elapsed_ms;
        run->owner->share.used_ms += run->share.slots * elapsed_ms;
    }
}

static void watch_workers(core_state *core) {
    for (size_t i = core->workers.count; i-- > 0;) {
        core_worker *worker = worker_at(core, i);
        int64_t expiry_ms = worker->seen_ms + core->config.lease_ms;
        if (core->now_ms >= expiry_ms) {
            worker_remove(core, worker, CORE_END_LOST);
            continue;
        }
        core_wake_at(core, expiry_ms);
        if (worker_is_set_aside(core, worker))
            core_wake_at(core, worker->aside_until_ms);
        for (uint32_t slot = 0; slot < worker->slot_count && !worker->draining; slot++) {
            core_attempt *first = worker->slots[slot].first;
            if (first && !first->started) {
                first->started = true;
                first->started_ms = core->now_ms;
            }
        }
    }
}

static void watch_runs(core_state *core) {
    for (size_t i = core->runs.count; i-- > 0;) {
        core_run *run = run_at(core, i);
        run_watch_absence(core, run);
        blame_review(core, run);
        if (run->unfinished == 0) {
            core_effect over = {.kind = CORE_RUN_OVER, .run = run->id};
            core_view_counts(core, run->id, &over.counts);
            core_emit(core, over);
            id_map_remove(&core->runs, run->id);
            run_free(core, run);
        }
    }
}

static void tick(core_state *core) {
    core->effects->deadline_ms = CORE_NO_DEADLINE;
    watch_workers(core);
    watch_runs(core);
    if (!core->config.paused && core->runs.count > 0) {
        core->pass++;
        placement_fill_free_slots(core);
        displacement_make_way(core);
        lookahead_extend_leases(core);
        spare_use_free_slots(core);
    }
}

static void resume(core_state *core, uint64_t sole) {
    core->config.paused = false;
    for (size_t i = 0; sole && i < core->runs.count; i++)
        run_at(core, i)->dormant = run_at(core, i)->id != sole;
}

static void adopt(core_state *core, core_run *run, const core_event *event) {
    uint32_t slot = event->slot % CORE_MAX_SLOTS;
    core_worker *worker = worker_require(core, event->session, event->offer->host, slot + 1);
    if (worker)
        attempt_adopt(core, worker, slot, run, event->job, event->attempt);
}

static void step_run(core_state *core, const core_event *event) {
    core_run *run = id_map_get(&core->runs, event->run);
    if (!run) {
        if (event->kind == CORE_ADD_RUN)
            run_add(core, event);
    } else if (event->kind == CORE_ADD_JOB) {
        run_add_job(core, run, event->spec);
    } else if (event->kind == CORE_CANCEL) {
        run_cancel(core, run);
    } else if (event->kind == CORE_RETRY) {
        run_retry(core, run);
    } else if (event->kind == CORE_ADOPT && event->job < run->job_count) {
        adopt(core, run, event);
    } else if (event->kind == CORE_CACHED && event->job < run->job_count) {
        core_job *job = &run->jobs[event->job];
        if (!job_has_ended(job) && job->parents_left == 0) {
            job->record.cached = true;
            job_end(core, run, event->job, CORE_JOB_SUCCEEDED);
        }
    }
}

static void step_attempt(core_state *core, core_worker *worker, const core_event *event) {
    /* The fence: nothing counts unless this worker holds this attempt now. */
    core_attempt *attempt = attempt_find(worker, event->attempt);
    if (!attempt) {
        core_emit(core,
                  (core_effect){.kind = CORE_RELEASE, .attempt = event->attempt, .session = worker->session});
    } else if (event->seal != attempt_seal(attempt)) {
        /* The worker knows this number as another job's, as only a copy of this very process could cause. */
        attempt_revoke(core, attempt);
    } else if (event->kind == CORE_OUTCOME) {
        bool hollow = attempt->captain && event->ending == CORE_END_SUCCEEDED; /* a member has no result */
        blame_take_outcome(core, attempt, hollow ? CORE_END_FAILED : event->ending, event->elapsed_us);
    } else if (!attempt->leader && !attempt->captain) {
        core_emit(core, (core_effect){.kind = CORE_SAVE_CHECKPOINT,
                                      .attempt = attempt->id,
                                      .run = attempt->run->id,
                                      .job = attempt->job,
                                      .session = worker->session});
        if (attempt_job(attempt)->record.losses > 0) {
            attempt_job(attempt)->record.losses = 0;
            job_changed(core, attempt->run, attempt->job);
        }
    }
}

static void step_worker(core_state *core, const core_event *event) {
    core_worker *worker = id_map_get(&core->workers, event->session);
    if (!worker || (!worker->joined && event->kind != CORE_LEAVE))
        return;
    if (event->kind != CORE_DRAIN)
        worker->seen_ms = core->now_ms;
    switch (event->kind) {
    case CORE_REPORT:
        worker->draining |= event->draining;
        worker->round_trip_ms = event->round_trip_ms;
        break;
    case CORE_DRAIN: worker_drain(core, worker); break;
    case CORE_HEARTBEAT: worker_heartbeat(core, worker, event); break;
    case CORE_LEAVE: worker_remove(core, worker, CORE_END_RETURNED); break;
    default: step_attempt(core, worker, event); break;
    }
}

drover_status core_step(core_state *core, const core_event *event, core_effects *effects, drover_error *err) {
    core->effects = effects;
    core->now_ms = event->now_ms;
    charge_shares(core);
    switch (event->kind) {
    case CORE_ADD_RUN:
    case CORE_ADD_JOB:
    case CORE_ADOPT:
    case CORE_CACHED:
    case CORE_CANCEL:
    case CORE_RETRY: step_run(core, event); break;
    case CORE_REPORT:
    case CORE_DRAIN:
    case CORE_HEARTBEAT:
    case CORE_CHECKPOINT:
    case CORE_OUTCOME:
    case CORE_LEAVE: step_worker(core, event); break;
    case CORE_JOIN: worker_join(core, event->session, event->offer); break;
    case CORE_RESUME: resume(core, event->run); break;
    case CORE_TICK: tick(core); break;
    }
    core->effects = NULL;
    return core->out_of_memory ? error_memory(err) : DROVER_OK;
}
