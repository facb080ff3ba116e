/* Why jobs are waiting, in words. */
#include <stdio.h>
#include <string.h>

#include "coordinator/core/state.h"
#include "coordinator/core/view.h"

#define BYTES_PER_MB 1e6
#define SAY(wait, ...) ((void)snprintf((wait)->reason, sizeof(wait)->reason, __VA_ARGS__))

/* The workers that come nearest to meeting a job's needs, and the most that they have. */
typedef struct {
    bool any;
    core_lack lack;
    core_offer most;
    const core_worker *draining; /* one that would meet them */
} shortfall;

static uint64_t larger(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static shortfall measure_shortfall(const core_state *core, const core_needs *needs) {
    shortfall nearest = {0};
    for (size_t i = 0; i < core->workers.count && nearest.lack != LACKS_NOTHING; i++) {
        const core_worker *worker = worker_at(core, i);
        if (!worker->joined)
            continue;
        core_lack lack = worker_lacks(worker, needs);
        if (worker->draining) {
            nearest.draining = lack == LACKS_NOTHING ? worker : nearest.draining;
            continue;
        }
        if (!nearest.any || lack > nearest.lack)
            nearest = (shortfall){.any = true, .lack = lack, .draining = nearest.draining};
        if (lack == nearest.lack) {
            nearest.most.threads = (uint32_t)larger(nearest.most.threads, worker->offer.threads);
            nearest.most.gpus = (uint32_t)larger(nearest.most.gpus, worker->offer.gpus);
            nearest.most.memory_bytes = larger(nearest.most.memory_bytes, worker->offer.memory_bytes);
        }
    }
    return nearest;
}

static void explain_labels(const char *labels, core_wait *wait) {
    size_t length = strlen(labels) - 1;
    SAY(wait, "no worker has the label%s %.*s", memchr(labels, '\n', length) ? "s" : "", (int)length, labels);
    for (char *end = wait->reason; (end = strchr(end, '\n'));)
        *end = ' ';
}

/* With the smallest team whose workers would each need no more than the most that one has. */
static void explain_memory(uint64_t most, const core_needs *needs, core_wait *wait) {
    uint64_t room = most > needs->team_own_bytes ? most - needs->team_own_bytes : 0;
    uint64_t size =
        room && needs->team_divided_bytes ? (needs->team_divided_bytes - 1) / room + 1 : UINT64_MAX;
    char advice[80] = "";
    if (size <= DROVER_MAX_TEAM)
        snprintf(advice, sizeof advice, "; with tensor_parallel: %u it would fit such machines",
                 (unsigned)larger(size, 2));
    SAY(wait, "no worker has %.0f MB of memory (the most is %.0f MB)%s",
        (double)needs->memory_bytes / BYTES_PER_MB, (double)most / BYTES_PER_MB, advice);
}

static void explain_lack(const shortfall *nearest, const core_needs *needs, core_wait *wait) {
    if (nearest->draining) {
        SAY(wait, "the worker '%s', which could take them, is draining", nearest->draining->offer.name);
        return;
    }
    switch (nearest->any ? nearest->lack : LACKS_NOTHING) {
    case LACKS_NAME: SAY(wait, "the worker '%s' is not connected", needs->worker); break;
    case LACKS_CPU_MODEL: SAY(wait, "no worker has the CPU '%s'", needs->cpu_model); break;
    case LACKS_LABELS: explain_labels(needs->labels, wait); break;
    case LACKS_NUMERICS:
        SAY(wait, "no worker has numerics version %u: use the Drover that submitted the run",
            needs->numerics);
        break;
    case LACKS_COMMANDS: SAY(wait, "no worker has permission to run commands (--allow-commands)"); break;
    case LACKS_GPUS:
        SAY(wait, "no worker has %u GPU%s (the most is %u)", needs->gpus, needs->gpus == 1 ? "" : "s",
            nearest->most.gpus);
        break;
    case LACKS_THREADS:
        SAY(wait, "no worker has %u threads (the most is %u)", needs->threads, nearest->most.threads);
        break;
    case LACKS_MEMORY: explain_memory(nearest->most.memory_bytes, needs, wait); break;
    case LACKS_NOTHING: SAY(wait, "no worker is connected"); break;
    }
}

/* The workers that meet the needs, and what stands in the way on the one that is nearest to having room. */
typedef struct {
    const core_worker *nearest;
    core_shortage shortage;
    const core_worker *passed_over; /* one that has room, and has failed */
    bool making_way;                /* lower priorities are leaving for these jobs */
    bool outranked;                 /* every job that is in the way has a higher priority */
} obstacle;

static obstacle find_obstacle(const core_state *core, const core_run *run, const core_queue *queue) {
    obstacle found = {.outranked = true};
    for (size_t i = 0; i < core->workers.count; i++) {
        const core_worker *worker = worker_at(core, i);
        if (!worker_suits(worker, &queue->needs))
            continue;
        core_usage usage = worker_usage(worker, 0);
        core_shortage shortage = worker_short_of(worker, &queue->needs, &usage);
        if (!worker_may_take(core, worker, run, queue)) {
            found.passed_over = shortage == SHORT_OF_NOTHING ? worker : found.passed_over;
            continue;
        }
        /* A full worker is the usual case, so any other cause says more. */
        if (!found.nearest || found.shortage == SHORT_OF_SLOTS ||
            (shortage != SHORT_OF_SLOTS && shortage > found.shortage)) {
            found.nearest = worker;
            found.shortage = shortage;
        }
        found.making_way |=
            worker->host->loads[LOAD_LEAVING].slots > 0 && worker->host->floor == run->priority;
        for (const core_slot *slot = worker->slots; slot < worker->slots + worker->slot_count; slot++)
            found.outranked &= !slot->first || slot->first->run->priority > run->priority;
    }
    return found;
}

static void explain_reservation(const core_state *core, const core_queue *own, const core_worker *worker,
                                core_wait *wait) {
    SAY(wait, "the worker '%s' is reserved for a job of a higher priority", worker->offer.name);
    for (size_t i = 0; i < core->runs.count; i++) {
        for (const core_queue *queue = run_at(core, i)->queues; queue; queue = queue->next) {
            const core_worker *kept = id_map_get(&core->workers, queue->reserved);
            if (queue == own || queue->stuck_pass != core->pass || !kept)
                continue;
            if (queue_has_teams(queue)) {
                SAY(wait, "the worker '%s' is reserved for a team of run %llu", worker->offer.name,
                    (unsigned long long)run_at(core, i)->id);
            } else if (kept->host == worker->host) {
                SAY(wait, "the worker '%s' is reserved for a %s job of run %llu", worker->offer.name,
                    queue->needs.exclusive ? "timing" : "larger", (unsigned long long)run_at(core, i)->id);
            }
        }
    }
}

static void explain_delay(const core_state *core, const core_run *run, const core_queue *queue,
                          core_wait *wait) {
    obstacle found = find_obstacle(core, run, queue);
    const char *name = found.nearest ? found.nearest->offer.name : "";
    if (core->config.paused || run->dormant) {
        SAY(wait, "the run has not been resumed");
    } else if (found.making_way) {
        SAY(wait, "a stage of a lower priority is saving a checkpoint, to make way");
    } else if (queue_has_teams(queue)) {
        SAY(wait, "a team waits for %u workers to be free at once", queue->needs.team_size);
    } else if (found.passed_over) {
        SAY(wait, "the worker '%s' %s, and the others are busy", found.passed_over->offer.name,
            worker_is_set_aside(core, found.passed_over) ? "is set aside" : "is avoided after a failure");
    } else if (found.shortage == SHORT_OF_NOTHING) {
        explain_reservation(core, queue, found.nearest, wait);
    } else if (queue->needs.exclusive) {
        SAY(wait, "a timing job waits to have a machine to itself");
    } else if (found.shortage == SHORT_OF_QUIET) {
        SAY(wait, "a timing job has the machine of the worker '%s' to itself", name);
    } else if (found.shortage == SHORT_OF_SLOTS) {
        SAY(wait, "the workers that could take them are busy%s",
            found.outranked ? " with higher priorities" : "");
    } else {
        SAY(wait, "other jobs have the %s that they need on the worker '%s'",
            found.shortage == SHORT_OF_GPUS      ? "GPUs"
            : found.shortage == SHORT_OF_THREADS ? "threads"
                                                 : "memory",
            name);
    }
}

static void explain(const core_state *core, const core_run *run, const core_queue *queue, core_wait *wait) {
    shortfall nearest = measure_shortfall(core, &queue->needs);
    wait->unplaceable = nearest.lack != LACKS_NOTHING || !team_could_form(core, run, queue);
    wait->jobs = wait->unplaceable ? queue->unfinished : queue->queued;
    if (nearest.lack != LACKS_NOTHING)
        explain_lack(&nearest, &queue->needs, wait);
    else if (wait->unplaceable)
        SAY(wait, "tensor_parallel needs %u workers with %.0f MB of memory each, and only %u could take part",
            queue->needs.team_size, (double)queue->needs.memory_bytes / BYTES_PER_MB,
            team_candidates(core, run, queue));
    else if (wait->jobs > 0)
        explain_delay(core, run, queue, wait);
}

/* Leaves out of the count the jobs that are running all the same, as on a worker that is draining. */
static void find_example(const core_run *run, const core_queue *queue, core_wait *wait) {
    wait->example = queue->first;
    for (uint32_t i = 0; wait->unplaceable && i < run->job_count; i++) {
        const core_job *job = &run->jobs[i];
        if (job->queue == queue && job->attempts)
            wait->jobs--;
        else if (job->queue == queue && !job_has_ended(job) && wait->example == NO_JOB)
            wait->example = i;
    }
}

static size_t merge_wait(core_wait waits[CORE_MAX_WAITS], size_t count, const core_wait *wait) {
    for (size_t i = 0; i < count; i++) {
        if (strcmp(waits[i].reason, wait->reason) == 0) {
            waits[i].jobs += wait->jobs;
            return count;
        }
    }
    waits[count] = *wait;
    return count + 1;
}

size_t core_view_waits(const core_state *core, uint64_t run, core_wait waits[CORE_MAX_WAITS]) {
    const core_run *found = id_map_get(&core->runs, run);
    size_t count = 0;
    for (int unplaceable = 1; found && unplaceable >= 0; unplaceable--) {
        for (const core_queue *queue = found->queues; queue && count < CORE_MAX_WAITS; queue = queue->next) {
            core_wait wait = {0};
            if (queue->unfinished > 0)
                explain(core, found, queue, &wait);
            if (wait.jobs > 0 && wait.unplaceable == unplaceable) {
                find_example(found, queue, &wait);
                count = wait.jobs > 0 ? merge_wait(waits, count, &wait) : count;
            }
        }
    }
    return count;
}
