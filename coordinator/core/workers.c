/* Workers and their hosts: joining, heartbeats, strikes and leaving. */
#include "coordinator/core/state.h"

#include <stdlib.h>
#include <string.h>

static core_host *host_join(core_state *core, const char *name) {
    core_host *host = core->hosts;
    while (host && strcmp(host->name, name) != 0)
        host = host->next;
    if (!host) {
        host = core_allocate(core, 1, sizeof *host);
        char *copy = core_copy_text(core, name);
        if (!host || !copy) {
            free(host);
            free(copy);
            return NULL;
        }
        *host = (core_host){.next = core->hosts, .name = copy};
        core->hosts = host;
    }
    host->workers++;
    return host;
}

static void host_leave(core_state *core, core_host *host) {
    if (!host || --host->workers > 0)
        return;
    core_host **link = &core->hosts;
    while (*link != host)
        link = &(*link)->next;
    *link = host->next;
    free(host->name);
    free(host);
}

void worker_free(core_state *core, core_worker *worker) {
    while (worker->first) {
        core_attempt *attempt = worker->first;
        worker->first = attempt->next_held;
        free(attempt);
    }
    host_leave(core, worker->host);
    free((void *)worker->offer.name);
    free((void *)worker->offer.cpu_model);
    free(worker);
}

core_worker *worker_add(core_state *core, uint64_t session, const core_offer *offer) {
    core_worker **scratch = (core_worker **)realloc((void *)core->free_workers,
                                                    (core->workers.count + 1) * sizeof(core_worker *));
    if (!scratch) {
        core->out_of_memory = true;
        return NULL;
    }
    core->free_workers = scratch;
    core_worker *worker = core_allocate(core, 1, sizeof *worker);
    if (!worker)
        return NULL;
    worker->session = session;
    worker->seen_ms = core->now_ms;
    worker->host = host_join(core, offer->host);
    if (!worker->host || !id_map_put(&core->workers, session, worker)) {
        core->out_of_memory = true;
        worker_free(core, worker);
        return NULL;
    }
    return worker;
}

void worker_join(core_state *core, uint64_t session, const core_offer *offer) {
    core_worker *worker = id_map_get(&core->workers, session);
    if (!worker && !(worker = worker_add(core, session, offer)))
        return;
    worker->seen_ms = core->now_ms;
    if (!worker->joined) {
        worker->joined = true;
        worker->offer = *offer;
        worker->offer.host = worker->host->name;
        worker->offer.name = core_copy_text(core, offer->name);
        worker->offer.cpu_model = core_copy_text(core, offer->cpu_model);
    }
}

static bool lists(const core_event *event, uint64_t attempt) {
    for (size_t i = 0; i < event->held_count; i++)
        if (event->held[i] == attempt)
            return true;
    return false;
}

void worker_heartbeat(core_state *core, core_worker *worker, const core_event *event) {
    for (size_t i = 0; i < event->held_count; i++) {
        if (!attempt_find(worker, event->held[i])) {
            core_emit(core, (core_effect){
                                .kind = CORE_RELEASE, .attempt = event->held[i], .session = worker->session});
        }
    }
    for (core_attempt *attempt = worker->first; attempt; attempt = attempt->next_held) {
        /* A recent assignment may only have crossed this heartbeat. */
        bool overdue = attempt->adopted || core->now_ms - attempt->sent_ms >= core->config.heartbeat_ms / 2;
        if (overdue && !lists(event, attempt->id))
            attempt_resend(core, attempt);
    }
    const core_attempt *running = worker->first;
    if (running && !running->leader && attempt_job(running)->max_helpers > 0) {
        core_emit(core, (core_effect){
                            .kind = CORE_TEAM_CHANGED, .attempt = running->id, .session = worker->session});
    }
    worker->affinity_count = 0;
    while (worker->affinity_count < event->affinity_count && worker->affinity_count < CORE_MAX_AFFINITIES) {
        worker->affinities[worker->affinity_count] = event->affinities[worker->affinity_count];
        worker->affinity_count++;
    }
}

void worker_judge(core_state *core, const core_attempt *attempt, core_ending ending) {
    core_worker *worker = attempt->worker;
    if (attempt->leader) {
        worker->gave_up_on = attempt->leader->id;
    } else if (ending == CORE_END_SUCCEEDED) {
        worker->succeeded++;
        worker->strikes = 0;
        worker->aside_until_ms = 0;
    } else if (ending == CORE_END_REJECTED) {
        worker->failed++;
    } else if (ending == CORE_END_FAILED) {
        worker->failed++;
        /* One job that fails again and again says nothing about the worker. */
        worker->strikes += worker->strikes == 0 || worker->struck_run != attempt->run->id ||
                           worker->struck_job != attempt->job;
        worker->struck_run = attempt->run->id;
        worker->struck_job = attempt->job;
        if (worker->strikes >= CORE_STRIKES && !worker_is_set_aside(core, worker)) {
            worker->aside_until_ms = core->now_ms + CORE_SET_ASIDE_MS;
            core_emit(core, (core_effect){.kind = CORE_WORKER_SET_ASIDE,
                                          .session = worker->session,
                                          .run = attempt->run->id,
                                          .job = attempt->job});
        }
    }
}

void worker_remove(core_state *core, core_worker *worker, core_ending ending) {
    /* Last first, so that the jobs are back at the front of their queue in their old order. */
    while (worker->last)
        attempt_settle(core, worker->last, ending, 0);
    core_emit(core, (core_effect){.kind = CORE_WORKER_GONE, .session = worker->session, .ending = ending});
    id_map_remove(&core->workers, worker->session);
    worker_free(core, worker);
}

core_lack worker_lacks(const core_worker *worker, const core_needs *needs) {
    const core_offer *offer = &worker->offer;
    if (needs->worker[0] && strcmp(needs->worker, offer->name) != 0)
        return LACKS_NAME;
    if (needs->cpu_model[0] && strcmp(needs->cpu_model, offer->cpu_model) != 0)
        return LACKS_CPU_MODEL;
    if (needs->numerics && needs->numerics != offer->numerics)
        return LACKS_NUMERICS;
    if (needs->commands && !offer->commands)
        return LACKS_COMMANDS;
    if (needs->threads > offer->threads)
        return LACKS_THREADS;
    return needs->memory_bytes > offer->memory_bytes ? LACKS_MEMORY : LACKS_NOTHING;
}
