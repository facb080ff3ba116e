/* Whether a worker and a job go together: ever, for preference, and now. And whose turn it is. */
#include "coordinator/core/state.h"

#include <string.h>

/* More than any machine has, and small enough to add up whatever a peer says. */
#define MOST_BYTES ((uint64_t)1 << 48)
#define MOST_THREADS ((uint64_t)1 << 20)

static int64_t at_most(uint64_t value, uint64_t most) {
    return (int64_t)(value < most ? value : most);
}

static const char *next_line(const char *text) {
    text += strcspn(text, "\n");
    return text + (*text != '\0');
}

static bool has_labels(const char *offered, const char *wanted) {
    for (; *wanted; wanted = next_line(wanted)) {
        const char *line = offered;
        while (*line && strncmp(line, wanted, (size_t)(next_line(wanted) - wanted)) != 0)
            line = next_line(line);
        if (!*line)
            return false;
    }
    return true;
}

core_lack worker_lacks(const core_worker *worker, const core_needs *needs) {
    const core_offer *offer = &worker->offer;
    if (needs->worker[0] && strcmp(needs->worker, offer->name) != 0)
        return LACKS_NAME;
    if (needs->cpu_model[0] && strcmp(needs->cpu_model, offer->cpu_model) != 0)
        return LACKS_CPU_MODEL;
    if (!has_labels(offer->labels, needs->labels))
        return LACKS_LABELS;
    if (needs->numerics && needs->numerics != offer->numerics)
        return LACKS_NUMERICS;
    if (needs->commands && !offer->commands)
        return LACKS_COMMANDS;
    if (needs->gpus > offer->gpus)
        return LACKS_GPUS;
    if (needs->threads > offer->threads)
        return LACKS_THREADS;
    return needs->memory_bytes > offer->memory_bytes ? LACKS_MEMORY : LACKS_NOTHING;
}

bool worker_suits(const core_worker *worker, const core_needs *needs) {
    return worker_takes_work(worker) && worker_lacks(worker, needs) == LACKS_NOTHING;
}

/* 0 for a worker with nothing against it; a higher bit outweighs the lower ones. */
static unsigned suspicion(const core_state *core, const core_worker *worker, const core_run *run,
                          const core_queue *queue) {
    unsigned level = worker_is_set_aside(core, worker) ? 4 : 0;
    if (queue->reprieved && run->hopeless)
        return level;
    if (queue->reprieved && run->proven) {
        const core_standing *standing = id_map_get(&run->standings, worker->session);
        level |= standing && standing->proven ? 0 : 1;
    }
    for (size_t i = 0; i < CORE_MAX_FAILURES - 1; i++)
        level |= queue->failed_on[i] == worker->session ? 2 : 0;
    return level;
}

bool team_admits(const core_team *team, const core_worker *worker, const core_needs *needs) {
    uint64_t neighbours = 0, host_bytes = worker->offer.host_memory_bytes;
    for (uint32_t i = 0; i < team->size; i++) {
        if (team->workers[i] == worker)
            return false;
        neighbours += team->workers[i]->host == worker->host;
    }
    return neighbours == 0 || !host_bytes || needs->memory_bytes <= host_bytes / (neighbours + 1);
}

/* Of one job's places, those that workers could fill whose suspicion is below `level`. */
static uint32_t count_candidates(const core_state *core, const core_run *run, const core_queue *queue,
                                 unsigned level) {
    core_team team;
    team.size = 0;
    for (size_t i = 0; i < core->workers.count && team.size < queue->needs.team_size; i++) {
        core_worker *worker = worker_at(core, i);
        if (suspicion(core, worker, run, queue) < level && worker_suits(worker, &queue->needs) &&
            team_admits(&team, worker, &queue->needs))
            team.workers[team.size++] = worker;
    }
    return team.size;
}

uint32_t team_candidates(const core_state *core, const core_run *run, const core_queue *queue) {
    return count_candidates(core, run, queue, UINT32_MAX);
}

/* A suspect worker gets a job only when less suspect ones could not take it, now or once they are free. */
bool worker_may_take(const core_state *core, const core_worker *worker, const core_run *run,
                     const core_queue *queue) {
    if (run->dormant || !worker_suits(worker, &queue->needs))
        return false;
    unsigned level = suspicion(core, worker, run, queue);
    return level == 0 || count_candidates(core, run, queue, level) < queue->needs.team_size;
}

static int64_t thread_parts(const core_worker *worker, const core_needs *needs) {
    const core_offer *offer = &worker->offer;
    uint32_t threads = needs->threads;
    if (!threads && needs->exclusive)
        threads = offer->threads;
    if (!threads && !needs->commands)
        threads = offer->engine_threads < offer->threads ? offer->engine_threads : offer->threads;
    return threads ? at_most(threads, MOST_THREADS) * worker->slot_count
                   : at_most(offer->threads, MOST_THREADS);
}

uint32_t worker_threads_for(const core_worker *worker, const core_needs *needs) {
    int64_t threads = thread_parts(worker, needs) / worker->slot_count;
    return threads > 0 ? (uint32_t)threads : 1;
}

core_load worker_load_of(const core_worker *worker, const core_needs *needs) {
    return (core_load){.slots = 1,
                       .thread_parts = thread_parts(worker, needs),
                       .memory_bytes = at_most(needs->memory_bytes, MOST_BYTES),
                       .gpus = needs->gpus,
                       .exclusive = needs->exclusive};
}

void load_add(core_load *sum, const core_load *load, int sign) {
    sum->slots += sign * load->slots;
    sum->thread_parts += sign * load->thread_parts;
    sum->memory_bytes += sign * load->memory_bytes;
    sum->gpus += sign * load->gpus;
    sum->exclusive += sign * load->exclusive;
}

void worker_add_load(core_worker *worker, core_load_kind kind, const core_load *load, int sign) {
    load_add(&worker->loads[kind], load, sign);
    load_add(&worker->host->loads[kind], load, sign);
}

core_usage worker_usage(const core_worker *worker, unsigned kinds) {
    core_usage usage = {worker->loads[LOAD_JOBS], worker->host->loads[LOAD_JOBS]};
    for (unsigned kind = LOAD_JOBS + 1; kind < LOAD_KINDS; kind++) {
        if (kinds & WITH(kind)) {
            load_add(&usage.worker, &worker->loads[kind], kind == LOAD_LEAVING ? -1 : 1);
            load_add(&usage.host, &worker->host->loads[kind], kind == LOAD_LEAVING ? -1 : 1);
        }
    }
    return usage;
}

/* A job that takes none of something is not held up by its being spoken for. */
static bool exceeds(int64_t used, int64_t wanted, int64_t most) {
    return wanted > 0 && used + wanted > most;
}

core_shortage worker_short_of(const core_worker *worker, const core_needs *needs, const core_usage *usage) {
    const core_offer *offer = &worker->offer;
    core_load load = worker_load_of(worker, needs);
    if (usage->host.exclusive > 0)
        return SHORT_OF_QUIET;
    if (needs->exclusive && usage->host.slots > 0)
        return SHORT_OF_HOST;
    if (usage->worker.slots >= worker->slot_count)
        return SHORT_OF_SLOTS;
    if (exceeds(usage->worker.gpus, load.gpus, offer->gpus))
        return SHORT_OF_GPUS;
    if (exceeds(usage->worker.memory_bytes, load.memory_bytes, at_most(offer->memory_bytes, MOST_BYTES)))
        return SHORT_OF_MEMORY;
    if (exceeds(usage->worker.thread_parts, load.thread_parts,
                at_most(offer->threads, MOST_THREADS) * worker->slot_count))
        return SHORT_OF_THREADS;
    /* A job that is alone may have all that its worker offers. */
    if (offer->host_memory_bytes && usage->host.memory_bytes > 0 &&
        exceeds(usage->host.memory_bytes, load.memory_bytes, at_most(offer->host_memory_bytes, MOST_BYTES)))
        return SHORT_OF_HOST_MEMORY;
    return SHORT_OF_NOTHING;
}

bool worker_has_room(const core_worker *worker, const core_run *run, const core_needs *needs,
                     unsigned kinds) {
    /* Or what one displaced job has freed would be taken again before the last had left. */
    if (worker->host->loads[LOAD_LEAVING].slots > 0 && run->priority < worker->host->floor)
        return false;
    core_usage usage = worker_usage(worker, kinds | WITH(LOAD_RESERVED));
    return worker_short_of(worker, needs, &usage) == SHORT_OF_NOTHING;
}

/* Fewer slots first; then less time used, so that equals alternate when slots are scarce. */
static int compare_shares(const core_share *share, uint32_t fewer, const core_share *other) {
    if (share->slots - fewer != other->slots)
        return share->slots - fewer < other->slots ? -1 : 1;
    return (share->used_ms > other->used_ms) - (share->used_ms < other->used_ms);
}

bool run_comes_first(const core_run *run, uint32_t fewer, const core_run *other) {
    if (run->priority != other->priority)
        return run->priority > other->priority;
    if (run->owner != other->owner)
        return compare_shares(&run->owner->share, fewer, &other->owner->share) <= 0;
    return compare_shares(&run->share, fewer, &other->share) <= 0;
}
