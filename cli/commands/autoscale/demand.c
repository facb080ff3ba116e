#include "cli/commands/autoscale/demand.h"

#include <string.h>

#include "common/text.h"
#include "proto/needs.h"

static const char *lack_of(const Drover__WorkerInfo *offer, const Drover__Needs *needs) {
    if (needs->commands && !offer->commands)
        return "--allow-commands";
    return needs_labels_met(needs->labels, needs->n_labels, offer) ? NULL : "a --label";
}

uint64_t demand_waiting(const Drover__StatusReply *status, const Drover__WorkerInfo *offer,
                        const char **lack) {
    uint64_t total = 0;
    *lack = NULL;
    for (size_t i = 0; i < status->n_runs; i++) {
        const Drover__RunStatus *run = status->runs[i];
        uint64_t waiting = 0, ready = run->counts ? run->counts->queued : 0;
        for (size_t j = 0; j < run->n_waits; j++) {
            const Drover__Needs *needs = run->waits[j]->needs;
            if (needs && *needs->worker)
                continue;
            const char *missing = needs && offer ? lack_of(offer, needs) : NULL;
            *lack = missing ? missing : *lack;
            waiting += missing ? 0 : run->waits[j]->jobs;
        }
        /* A reason that no worker can meet also counts jobs that are blocked on their parents. */
        total += waiting < ready ? waiting : ready;
    }
    return total;
}

static fleet_phase phase_of(const Drover__WorkerStatus *worker) {
    switch (worker->state) {
    case DROVER__WORKER_STATUS__STATE__IDLE: return FLEET_IDLE;
    case DROVER__WORKER_STATUS__STATE__BUSY:
    case DROVER__WORKER_STATUS__STATE__HELPING: return FLEET_BUSY;
    default: return FLEET_LEAVING; /* draining, or set aside */
    }
}

uint32_t demand_find_workers(const Drover__WorkersReply *workers, fleet_sighting *jobs, size_t count) {
    uint32_t slots = 0;
    for (size_t i = 0; i < workers->n_workers; i++) {
        const Drover__WorkerStatus *worker = workers->workers[i];
        const char *dash = worker->info ? strrchr(worker->info->name, '-') : NULL;
        uint64_t id;
        if (!dash || !text_to_u64(dash + 1, &id))
            continue;
        for (fleet_sighting *job = jobs; job < jobs + count; job++) {
            if (job->id == id && job->phase == FLEET_STARTED) {
                job->phase = phase_of(worker);
                job->succeeded = worker->succeeded > 0;
                slots = worker->info->slots ? worker->info->slots : 1;
            }
        }
    }
    return slots;
}
