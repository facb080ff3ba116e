/* Workers and their hosts: joining, heartbeats and leaving. */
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
    for (core_slot *slot = worker->slots; slot && slot < worker->slots + worker->slot_count; slot++) {
        slot_set_idle_bytes(worker, slot, 0);
        while (slot->first) {
            core_attempt *attempt = slot->first;
            slot->first = attempt->next_held;
            free(attempt);
        }
    }
    for (int kind = LOAD_RESERVED; worker->host && kind <= LOAD_PROMISED; kind++)
        load_add(&worker->host->loads[kind], &worker->loads[kind], -1);
    host_leave(core, worker->host);
    free(worker->slots);
    free((void *)worker->offer.name);
    free((void *)worker->offer.cpu_model);
    free((void *)worker->offer.labels);
    free(worker);
}

static core_worker *worker_add(core_state *core, uint64_t session, const char *host) {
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
    worker->host = host_join(core, host);
    if (!worker->host || !id_map_put(&core->workers, session, worker)) {
        core->out_of_memory = true;
        worker_free(core, worker);
        return NULL;
    }
    return worker;
}

core_worker *worker_require(core_state *core, uint64_t session, const char *host, uint32_t slots) {
    core_worker *worker = id_map_get(&core->workers, session);
    if (!worker && !(worker = worker_add(core, session, host)))
        return NULL;
    if (worker->slot_count < slots) {
        core_slot *more = core_allocate(core, slots, sizeof *more);
        if (!more)
            return NULL;
        for (uint32_t i = 0; i < worker->slot_count; i++)
            more[i] = worker->slots[i];
        free(worker->slots);
        worker->slots = more;
        worker->slot_count = slots;
    }
    return worker;
}

void worker_join(core_state *core, uint64_t session, const core_offer *offer) {
    uint32_t slots = offer->slots < 1 ? 1 : offer->slots < CORE_MAX_SLOTS ? offer->slots : CORE_MAX_SLOTS;
    core_worker *worker = worker_require(core, session, offer->host, slots);
    if (!worker)
        return;
    worker->seen_ms = core->now_ms;
    if (worker->joined)
        return;
    core->roster++;
    worker->joined = true;
    worker->offer = *offer;
    worker->offer.host = worker->host->name;
    worker->offer.name = core_copy_text(core, offer->name);
    worker->offer.cpu_model = core_copy_text(core, offer->cpu_model);
    worker->offer.labels = core_copy_text(core, offer->labels);
    for (uint32_t i = 0; i < worker->slot_count; i++)
        slot_weigh(worker, i);
}

static bool lists(const core_event *event, uint64_t attempt) {
    for (size_t i = 0; i < event->held_count; i++)
        if (event->held[i] == attempt)
            return true;
    return false;
}

static void repair_slot(core_state *core, const core_slot *slot, const core_event *event) {
    for (core_attempt *attempt = slot->first; attempt; attempt = attempt->next_held) {
        /* A recent assignment may only have crossed this heartbeat. */
        bool overdue = attempt->adopted || core->now_ms - attempt->sent_ms >= core->config.heartbeat_ms / 2;
        if (overdue && !lists(event, attempt->id))
            attempt_resend(core, attempt);
    }
    core_attempt *running = slot->first;
    if (running && running->leaving)
        attempt_ask_to_leave(core, running);
    if (running && !running->leader && !running->captain && attempt_job(running)->max_helpers > 0) {
        core_emit(core, (core_effect){
                            .kind = CORE_TEAM_CHANGED, .attempt = running->id, .session = event->session});
    }
}

void worker_heartbeat(core_state *core, core_worker *worker, const core_event *event) {
    for (size_t i = 0; i < event->held_count; i++) {
        if (!attempt_find(worker, event->held[i])) {
            core_emit(core, (core_effect){
                                .kind = CORE_RELEASE, .attempt = event->held[i], .session = worker->session});
        }
    }
    for (uint32_t i = 0; i < worker->slot_count; i++)
        repair_slot(core, &worker->slots[i], event);
    worker->affinity_count = 0;
    while (worker->affinity_count < event->affinity_count && worker->affinity_count < CORE_MAX_AFFINITIES) {
        worker->affinities[worker->affinity_count] = event->affinities[worker->affinity_count];
        worker->affinity_count++;
    }
}

/* The worker itself hands back the jobs that it has not started: only it knows which those are. */
void worker_drain(core_state *core, core_worker *worker) {
    worker->draining = true;
    for (core_slot *slot = worker->slots; slot < worker->slots + worker->slot_count; slot++)
        if (slot->first && slot->first->leader)
            attempt_revoke(core, slot->first);
}

void worker_remove(core_state *core, core_worker *worker, core_ending ending) {
    /* Last first, so that the jobs are back at the front of their queue in their old order. */
    for (uint32_t i = worker->slot_count; i-- > 0;)
        while (worker->slots[i].last)
            attempt_settle(core, worker->slots[i].last, ending, 0);
    core_emit(core, (core_effect){.kind = CORE_WORKER_GONE, .session = worker->session, .ending = ending});
    id_map_remove(&core->workers, worker->session);
    worker_free(core, worker);
}
