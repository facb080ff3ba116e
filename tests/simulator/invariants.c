/* What must hold whatever the faults. Each message from the coordinator is a promise about its durable state.
 */
#include "tests/simulator/world.h"

#include <inttypes.h>
#include <string.h>

static sim_promise *promise_of(sim_world *world, uint64_t attempt) {
    sim_promise *promise = id_map_get(&world->attempts, attempt);
    if (!promise) {
        promise = ARENA_NEW(&world->memory, sim_promise, 1);
        id_map_put(&world->attempts, attempt, promise);
    }
    return promise;
}

static void note_team(sim_world *world, const sim_job *job, const Drover__Assignment *assignment,
                      sim_promise *promise) {
    if (assignment->n_members != (job->team_size && !assignment->captain ? job->team_size - 1 : 0)) {
        sim_fail(world, "attempt %" PRIx64 " began without its whole team", assignment->attempt);
        return;
    }
    for (; promise->member_count < assignment->n_members; promise->member_count++)
        promise->members[promise->member_count] = assignment->members[promise->member_count];
    world->tallies->teams += assignment->n_members > 0;
    world->tallies->helping_teams += assignment->n_members > 0 && assignment->leader;
}

static void check_assignment(sim_world *world, uint64_t session, const Drover__Assignment *assignment) {
    sim_promise *promise = promise_of(world, assignment->attempt);
    const sim_job *job = sim_job_of(world, assignment->job);
    uint32_t number = assignment->job->noop->index, index = number % SIM_MAX_JOBS;
    if (promise->released) {
        sim_fail(world, "attempt %" PRIx64 " was assigned after its release", assignment->attempt);
    } else if (!promise->run) {
        *promise = (sim_promise){.run = assignment->run,
                                 .job = number,
                                 .session = session,
                                 .restorations = world->restorations,
                                 .helper = assignment->leader != 0,
                                 .captain = assignment->captain};
        note_team(world, job, assignment, promise);
        world->tallies->helpers += promise->helper;
        world->tallies->timing_jobs += job->exclusive;
    } else if (promise->run != assignment->run || promise->job != number || promise->session != session) {
        sim_fail(world, "the number of attempt %" PRIx64 " was used twice", assignment->attempt);
    }
    uint64_t step = assignment->checkpoint ? assignment->checkpoint->step : 0;
    if (!assignment->leader && !assignment->captain && !world->unreadable[number] &&
        step < world->saved_step[assignment->run][index])
        sim_fail(world, "job %" PRIu64 "/%u went back on its checkpoint", assignment->run, index);
    if (job->fate == CORE_JOB_SKIPPED)
        sim_fail(world, "job %" PRIu64 "/%u ran without its parent", assignment->run, index);
    world->audit_due = true;
}

static void check_orders(sim_world *world, uint64_t session, const Drover__Orders *orders) {
    for (size_t i = 0; i < orders->n_saved; i++) {
        const sim_promise *promise = promise_of(world, orders->saved[i]->attempt);
        uint64_t *step = &world->saved_step[promise->run][promise->job % SIM_MAX_JOBS];
        *step = orders->saved[i]->step > *step ? orders->saved[i]->step : *step;
        if (promise->released) {
            sim_fail(world, "a checkpoint was taken from released attempt %" PRIx64,
                     orders->saved[i]->attempt);
        }
    }
    for (size_t i = 0; i < orders->n_release; i++)
        promise_of(world, orders->release[i])->released = true;
    for (size_t i = 0; i < orders->n_assignments; i++)
        check_assignment(world, session, orders->assignments[i]);
}

static void check_team(sim_world *world, uint64_t id, const sim_promise *captain) {
    const sim_promise *team[SIM_MAX_WORKERS] = {captain};
    for (size_t i = 0, count = 1; i < captain->member_count; i++) {
        const sim_promise *member = id_map_get(&world->attempts, captain->members[i]);
        if (!member || !member->run)
            continue; /* A crash cut its assignment off. */
        if (member->captain != id || member->run != captain->run || member->job != captain->job)
            sim_fail(world, "the captain %" PRIx64 " was given a member of another team", id);
        for (size_t j = 0; j < count; j++)
            if (team[j]->session == member->session)
                sim_fail(world, "the team of %" PRIx64 " has one worker twice", id);
        team[count++] = member;
    }
}

static void check_teams(sim_world *world) {
    for (size_t i = 0; i < world->attempts.count; i++)
        check_team(world, world->attempts.entries[i].id, world->attempts.entries[i].value);
}

/* All but that an attempt's number stands for one job, which must hold whatever happens to the state. */
void sim_forget_promises(sim_world *world) {
    for (size_t i = 0; i < world->attempts.count; i++)
        ((sim_promise *)world->attempts.entries[i].value)->released = false;
    memset(world->promised_token, 0, sizeof world->promised_token);
    memset(world->saved_step, 0, sizeof world->saved_step);
    memset(world->reported_successes, 0, sizeof world->reported_successes);
}

void sim_check_message(sim_world *world, const Drover__Envelope *sent) {
    if (sent->body_case == DROVER__ENVELOPE__BODY_ORDERS) {
        check_orders(world, sent->session, sent->orders);
    } else if (sent->body_case == DROVER__ENVELOPE__BODY_SUBMITTED) {
        world->promised_token[sent->submitted->run] = sent->request + 1;
    } else if (sent->body_case == DROVER__ENVELOPE__BODY_STATUS_REPLY) {
        const Drover__RunStatus *status = sent->status_reply->runs[0];
        if (status->counts->succeeded < world->reported_successes[status->run])
            sim_fail(world, "run %" PRIu64 " lost a success that it had reported", status->run);
        world->reported_successes[status->run] = status->counts->succeeded;
    }
}

static const sim_job *stored_job(const sim_world *world, store_job_id id, const uint32_t *graphs) {
    return &world->graphs[graphs[id.run]].jobs[id.index];
}

static void check_live_pair(sim_world *world, const store_attempt *a, const store_attempt *b,
                            const uint32_t *graphs) {
    const sim_job *job = stored_job(world, a->job, graphs);
    if (strcmp(a->host, b->host) == 0 && (job->exclusive || stored_job(world, b->job, graphs)->exclusive))
        sim_fail(world, "a timing job shares the host %s", a->host);
    if (a->job.run == b->job.run && a->job.index == b->job.index && (!job->may_duplicate || job->team_size))
        sim_fail(world, "job %" PRIu64 "/%u has two live attempts", a->job.run, a->job.index);
}

/* Leases ahead take nothing until their turn, so each slot counts once. */
static void check_loads(sim_world *world, const store_attempt *attempts, size_t count,
                        const uint32_t *graphs) {
    for (const store_attempt *own = attempts; own < attempts + count; own++) {
        const Drover__WorkerInfo *info = &world->workers[own->worker[0] - 'a'].info;
        uint64_t threads = 0, gpus = 0, memory_bytes = 0, host_bytes = 0;
        for (const store_attempt *other = attempts; other < attempts + count; other++) {
            const store_attempt *first = attempts;
            while (first->session != other->session || first->slot != other->slot)
                first++;
            const sim_job *job = stored_job(world, other->job, graphs);
            if (first != other || strcmp(other->host, own->host) != 0)
                continue;
            host_bytes += job->memory_bytes;
            if (other->session == own->session) {
                threads += job->threads;
                gpus += job->gpus;
                memory_bytes += job->memory_bytes;
            }
        }
        if (own->slot >= info->slots || threads > info->threads || gpus > info->n_gpus ||
            memory_bytes > info->memory_bytes || host_bytes > info->host_memory_bytes)
            sim_fail(world, "the worker %s, or its host, was given more than it has", own->worker);
    }
}

/* Only while no batch is open, when the store shows just what would outlast a crash. */
void sim_check_durable_state(sim_world *world) {
    arena memory = {0};
    uint32_t graphs[SIM_MAX_RUNS + 1] = {0};
    buffer live = {0};
    for (uint64_t id = 1; id <= world->run_count; id++) {
        const store_run *run = store_read_run(world->store, id, &memory);
        if (world->promised_token[id] && (!run || run->token != world->promised_token[id]))
            sim_fail(world, "run %" PRIu64 " was promised and is not stored", id);
        size_t count;
        const store_attempt *attempts = store_read_live_attempts(world->store, id, &memory, &count);
        if (run && count > 0) {
            graphs[id] = world->runs[run->token - 1].graph;
            buffer_append(&live, attempts, count * sizeof *attempts);
        }
    }
    const store_attempt *attempts = BUFFER_ITEMS(&live, store_attempt);
    for (size_t i = 0; i < BUFFER_COUNT(&live, store_attempt); i++) {
        sim_promise *promise = promise_of(world, attempts[i].id);
        promise->outlived_a_crash |= !world->service;
        if (promise->released)
            sim_fail(world, "attempt %" PRIx64 " was released and is still stored as live", attempts[i].id);
        for (size_t j = 0; j < i; j++)
            check_live_pair(world, &attempts[i], &attempts[j], graphs);
    }
    if (attempts)
        check_loads(world, attempts, BUFFER_COUNT(&live, store_attempt), graphs);
    world->audit_due = false;
    buffer_free(&live);
    arena_free(&memory);
}

static size_t count_outcomes(const aggregate_job *job, const char *outcome) {
    size_t count = 0;
    for (size_t i = 0; i < job->attempt_count; i++)
        count += strcmp(job->attempts[i].outcome, outcome) == 0;
    return count;
}

void sim_check_outputs(sim_world *world, const aggregate_input *input) {
    for (size_t i = 0; i < input->job_count; i++) {
        const aggregate_job *job = &input->jobs[i];
        const sim_job *truth = sim_job_of(world, job->job);
        const char *broken = NULL;
        if (job->state < DROVER__JOB_STATUS__STATE__SUCCEEDED || count_outcomes(job, "running") > 0) {
            broken = "is not over, though its run is";
        } else if (job->result &&
                   (sim_note(job->result, 0) != truth->value || truth->fate != CORE_JOB_SUCCEEDED)) {
            broken = "has a wrong result";
        } else if (count_outcomes(job, "succeeded") != (job->result && !job->cached)) {
            broken = "was not accepted exactly once";
        } else if (job->cached && truth->exclusive) {
            broken = "is a timing job, and was cached";
        } else if (truth->command) {
            /* A bad worker fails it as bad input would, and it may then be reprieved three times. */
            broken = count_outcomes(job, "failed") > (size_t)2 * (4 + CORE_MAX_FAILURES)
                         ? "was retried too often"
                         : NULL;
        } else if (job->state == DROVER__JOB_STATUS__STATE__FAILED && !truth->rejected &&
                   count_outcomes(job, "failed") < CORE_MAX_FAILURES &&
                   count_outcomes(job, "lost") < CORE_MAX_LOSSES) {
            broken = "failed before its retries were used";
        } else if (count_outcomes(job, "failed") >
                   (size_t)2 * (truth->rejected && !truth->team_size
                                    ? 1
                                    : CORE_MAX_FAILURES + truth->may_duplicate)) {
            /* Twice, because the client retries the run once. */
            broken = "was retried too often";
        }
        if (broken)
            sim_fail(world, "job %" PRIu64 "/%zu %s", input->status->run, i, broken);
    }
}

static void check_attempts(sim_world *world, const store_job *jobs, const store_attempt *attempts,
                           size_t count, arena *memory) {
    for (const store_attempt *attempt = attempts; attempt < attempts + count; attempt++) {
        const sim_promise *promise = promise_of(world, attempt->id);
        drover_error err;
        store_bytes bytes = jobs[attempt->job.index].outcome.result;
        if (attempt->ending == CORE_END_SUCCEEDED &&
            sim_note(codec_unpack(&drover__result__descriptor, bytes.data, bytes.size, memory, &err), 1) !=
                attempt->id)
            sim_fail(world, "attempt %" PRIx64 " was credited with the result of another", attempt->id);
        world->tallies->attempts_lost += attempt->ending == CORE_END_LOST;
        world->tallies->attempts_revoked += attempt->ending == CORE_END_REVOKED;
        world->tallies->results_refused += attempt->ending != CORE_END_SUCCEEDED && promise->delivered_result;
        world->tallies->attempts_across_restart +=
            attempt->ending == CORE_END_SUCCEEDED && promise->outlived_a_crash;
        for (const store_attempt *earlier = attempts; earlier < attempt; earlier++) {
            world->tallies->commands_rescued +=
                earlier->job.index == attempt->job.index && earlier->ending == CORE_END_REJECTED &&
                attempt->ending == CORE_END_SUCCEEDED && attempt->ended_ms < SIM_EPOCH_MS + world->calm_ms;
            world->tallies->duplicates +=
                earlier->job.index == attempt->job.index && earlier->ended_ms > attempt->started_ms;
        }
    }
}

void sim_check_ending(sim_world *world) {
    arena memory = {0};
    check_teams(world);
    for (const sim_run *run = world->runs; run < world->runs + world->run_count; run++) {
        const sim_graph *graph = &world->graphs[run->graph];
        size_t count;
        const store_job *jobs =
            store_read_jobs(world->store, (store_job_id){run->id, 0}, SIM_MAX_JOBS, &memory, &count);
        for (size_t i = 0; i < graph->count; i++) {
            if (count != graph->count || jobs[i].record.state != graph->jobs[i].fate) {
                sim_fail(world, "job %" PRIu64 "/%zu did not end as it should", run->id, i);
                break;
            }
            world->tallies->jobs_succeeded += jobs[i].record.state == CORE_JOB_SUCCEEDED;
            world->tallies->jobs_skipped += jobs[i].record.state == CORE_JOB_SKIPPED;
            world->tallies->jobs_cached += jobs[i].record.cached;
        }
        const store_attempt *attempts =
            store_read_attempts(world->store, run->id, UINT32_MAX, &memory, &count);
        if (count > 0)
            check_attempts(world, jobs, attempts, count, &memory);
    }
    arena_free(&memory);
}
