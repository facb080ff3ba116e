#include "tests/coordinator/core/trace.h"

#include <stdlib.h>

#include "common/arena.h"
#include "common/buffer.h"

static core_state *core;
static core_effects effects;
static arena texts;
static int64_t now_ms;
static const char *next_owner;
static int32_t next_priority;

void restart(core_config config) {
    config.lease_ms = TRACE_LEASE_MS;
    config.heartbeat_ms = 1000;
    core_free(core);
    core = core_new(&config);
}

const core_state *traced_core(void) {
    return core;
}

int64_t deadline_in_ms(void) {
    return effects.deadline_ms - now_ms;
}

static void describe(buffer *out, const core_effect *effect) {
    static const char *const states[] = {"blocked", "queued",  "running",  "succeeded",
                                         "failed",  "skipped", "cancelled"};
    static const char *const endings[] = {"",         "succeeded", "failed", "rejected",
                                          "returned", "lost",      "revoked"};
    char worker = (char)effect->session;
    unsigned run = (unsigned)effect->run;
    unsigned attempt = (unsigned)effect->attempt;
    switch (effect->kind) {
    case CORE_LOOK_UP: buffer_printf(out, "look up %u/%u", run, effect->job); break;
    case CORE_JOB_CHANGED:
        buffer_printf(out, "%u/%u %s", run, effect->job, states[effect->record.state]);
        break;
    case CORE_ATTEMPT_BEGAN:
        if (effect->captain) {
            buffer_printf(out, "%c joins #%u #%u", worker, (unsigned)effect->captain, attempt);
        } else if (effect->leader) {
            buffer_printf(out, "%c helps #%u #%u", worker, (unsigned)effect->leader, attempt);
        } else {
            buffer_printf(out, "%c %s %u/%u #%u", worker, effect->ahead ? "queues" : "begins", run,
                          effect->job, attempt);
        }
        break;
    case CORE_ATTEMPT_MISSING: buffer_printf(out, "%c again #%u", worker, attempt); break;
    case CORE_ATTEMPT_ENDED: buffer_printf(out, "%c #%u %s", worker, attempt, endings[effect->ending]); break;
    case CORE_RELEASE: buffer_printf(out, "%c releases #%u", worker, attempt); break;
    case CORE_SAVE_CHECKPOINT: buffer_printf(out, "%c saves #%u", worker, attempt); break;
    case CORE_TEAM_CHANGED: buffer_printf(out, "%c team #%u", worker, attempt); break;
    case CORE_SUSPEND: buffer_printf(out, "%c suspends #%u", worker, attempt); break;
    case CORE_UNLOAD: buffer_printf(out, "%c unloads", worker); break;
    case CORE_JOB_GIVEN_UP: buffer_printf(out, "%u/%u given up", run, effect->job); break;
    case CORE_JOB_REPRIEVED: buffer_printf(out, "%u/%u reprieved", run, effect->job); break;
    case CORE_WORKER_SET_ASIDE: buffer_printf(out, "%c set aside", worker); break;
    case CORE_WORKER_GONE: buffer_printf(out, "%c gone", worker); break;
    case CORE_RUN_OVER: buffer_printf(out, "%u over", run); break;
    }
}

static const char *keep(buffer *text) {
    const char *kept = arena_strdup(&texts, buffer_text(text));
    buffer_free(text);
    return kept;
}

static void apply(core_event event) {
    if (!core)
        restart((core_config){0});
    event.now_ms = now_ms;
    core_attempt_view held;
    if (!event.seal && core_view_attempt(core, event.session, event.attempt, &held))
        event.seal = held.seal;
    if (core_step(core, &event, &effects, &test_err) != DROVER_OK)
        ck_abort_msg("%s", test_err.message);
}

const char *step(core_event event) {
    apply(event);
    buffer text = {0};
    for (size_t i = 0; i < effects.count; i++) {
        buffer_append_text(&text, i > 0 ? ", " : "");
        describe(&text, &effects.items[i]);
    }
    effects.count = 0;
    return keep(&text);
}

void submit_as(const char *owner, int32_t priority) {
    next_owner = owner;
    next_priority = priority;
}

static const char *add_jobs(uint64_t run, const core_job_spec *specs, size_t stride, size_t count) {
    apply((core_event){.kind = CORE_ADD_RUN,
                       .run = run,
                       .job_count = (uint32_t)count,
                       .owner = next_owner,
                       .priority = next_priority});
    submit_as(NULL, 0);
    for (size_t i = 0; i < count; i++) {
        core_job_spec spec = specs[i * stride];
        spec.needs.worker = spec.needs.worker ? spec.needs.worker : "";
        spec.needs.cpu_model = spec.needs.cpu_model ? spec.needs.cpu_model : "";
        spec.needs.labels = spec.needs.labels ? spec.needs.labels : "";
        apply((core_event){.kind = CORE_ADD_JOB, .run = run, .spec = &spec});
    }
    return step((core_event){.kind = CORE_REPORT});
}

const char *add_run(uint64_t run, const core_job_spec *specs, size_t count) {
    return add_jobs(run, specs, 1, count);
}

const char *add_alike(uint64_t run, core_job_spec spec, size_t count) {
    return add_jobs(run, &spec, 0, count);
}

const char *join_with(char worker, core_offer offer) {
    char name[] = {worker, '\0'};
    offer.name = name;
    offer.host = offer.host ? offer.host : name;
    offer.cpu_model = offer.cpu_model ? offer.cpu_model : "";
    offer.labels = offer.labels ? offer.labels : "";
    offer.threads = offer.threads ? offer.threads : 1;
    return step((core_event){.kind = CORE_JOIN, .session = (uint64_t)worker, .offer = &offer});
}

const char *join(char worker) {
    return join_with(worker, (core_offer){0});
}

const char *tick(void) {
    return step((core_event){.kind = CORE_TICK});
}

void pass_time(int64_t duration_ms, const char *alive) {
    now_ms += duration_ms;
    for (; *alive; alive++)
        apply((core_event){.kind = CORE_REPORT, .session = (uint64_t)*alive});
}

const char *heartbeat(char worker, const uint64_t *held) {
    size_t count = 0;
    while (held[count])
        count++;
    return step(
        (core_event){.kind = CORE_HEARTBEAT, .session = (uint64_t)worker, .held = held, .held_count = count});
}

const char *outcome(char worker, uint64_t attempt, core_ending ending) {
    return step((core_event){
        .kind = CORE_OUTCOME, .session = (uint64_t)worker, .attempt = attempt, .ending = ending});
}

const char *succeed_in(char worker, uint64_t attempt, uint64_t elapsed_us) {
    return step((core_event){.kind = CORE_OUTCOME,
                             .session = (uint64_t)worker,
                             .attempt = attempt,
                             .ending = CORE_END_SUCCEEDED,
                             .elapsed_us = elapsed_us});
}

const char *succeed(char worker, uint64_t attempt) {
    return succeed_in(worker, attempt, 1000000);
}

const char *waits(uint64_t run) {
    core_wait found[CORE_MAX_WAITS];
    size_t count = core_view_waits(core, run, found);
    buffer text = {0};
    for (size_t i = 0; i < count; i++) {
        buffer_printf(&text, "%s%s%u jobs: %s", i > 0 ? "; " : "", found[i].unplaceable ? "never: " : "",
                      found[i].jobs, found[i].reason);
    }
    return keep(&text);
}
