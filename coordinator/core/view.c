#include "coordinator/core/view.h"

#include <stdio.h>
#include <string.h>

#include "coordinator/core/state.h"

#define BYTES_PER_MB 1e6

static core_attempt_view view_attempt(const core_attempt *attempt) {
    if (!attempt)
        return (core_attempt_view){0};
    return (core_attempt_view){.id = attempt->id,
                               .run = attempt->run->id,
                               .job = attempt->job,
                               .session = attempt->worker->session,
                               .leader = attempt->leader ? attempt->leader->id : 0,
                               .started_ms = attempt->started_ms,
                               .helper_count = attempt->helper_count};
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

void run_count(const core_run *run, core_counts *counts) {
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
                                   .running = view_attempt(worker->first)};
    }
    return worker != NULL;
}

static const core_attempt *find(const core_state *core, uint64_t session, uint64_t attempt) {
    const core_worker *worker = id_map_get(&core->workers, session);
    return worker ? attempt_find(worker, attempt) : NULL;
}

bool core_view_attempt(const core_state *core, uint64_t session, uint64_t attempt, core_attempt_view *view) {
    *view = view_attempt(find(core, session, attempt));
    return view->id != 0;
}

size_t core_view_team(const core_state *core, uint64_t session, uint64_t attempt,
                      core_attempt_view team[CORE_MAX_HELPERS + 1]) {
    const core_attempt *member = find(core, session, attempt);
    if (!member)
        return 0;
    const core_attempt *leader = member->leader ? member->leader : member;
    size_t count = 0;
    team[count++] = view_attempt(leader);
    for (const core_attempt *helper = leader->helpers; helper; helper = helper->sibling)
        team[count++] = view_attempt(helper);
    return count;
}

/* The workers that come nearest to meeting a job's needs. */
typedef struct {
    bool any;
    core_lack lack;
    uint32_t threads;
    uint64_t memory_bytes;
} shortfall;

static shortfall measure_shortfall(const core_state *core, const core_needs *needs) {
    shortfall nearest = {0};
    for (size_t i = 0; i < core->workers.count && nearest.lack != LACKS_NOTHING; i++) {
        const core_worker *worker = core->workers.entries[i].value;
        if (!worker_takes_work(worker))
            continue;
        core_lack lack = worker_lacks(worker, needs);
        if (!nearest.any || lack > nearest.lack)
            nearest = (shortfall){.any = true, .lack = lack};
        if (lack == nearest.lack && worker->offer.threads > nearest.threads)
            nearest.threads = worker->offer.threads;
        if (lack == nearest.lack && worker->offer.memory_bytes > nearest.memory_bytes)
            nearest.memory_bytes = worker->offer.memory_bytes;
    }
    return nearest;
}

static void explain(const core_state *core, const core_queue *queue, core_wait *wait) {
    const core_needs *needs = &queue->needs;
    shortfall nearest = measure_shortfall(core, needs);
    char *text = wait->reason;
    size_t size = sizeof wait->reason;
    wait->unplaceable = nearest.lack != LACKS_NOTHING;
    wait->jobs = wait->unplaceable ? queue->unfinished : queue->queued;
    if (!nearest.any) {
        snprintf(text, size, "no worker is connected");
    } else if (nearest.lack == LACKS_NAME) {
        snprintf(text, size, "the worker '%s' is not connected", needs->worker);
    } else if (nearest.lack == LACKS_CPU_MODEL) {
        snprintf(text, size, "no worker has the CPU '%s'", needs->cpu_model);
    } else if (nearest.lack == LACKS_NUMERICS) {
        snprintf(text, size, "no worker has numerics version %u: use the Drover that submitted the run",
                 needs->numerics);
    } else if (nearest.lack == LACKS_COMMANDS) {
        snprintf(text, size, "no worker has permission to run commands (--allow-commands)");
    } else if (nearest.lack == LACKS_THREADS) {
        snprintf(text, size, "no worker has %u threads (the most is %u)", needs->threads, nearest.threads);
    } else if (nearest.lack == LACKS_MEMORY) {
        snprintf(text, size, "no worker has %.0f MB of memory (the most is %.0f MB)",
                 (double)needs->memory_bytes / BYTES_PER_MB, (double)nearest.memory_bytes / BYTES_PER_MB);
    } else if (needs->exclusive) {
        snprintf(text, size, "a timing job waits to have a machine to itself");
    } else {
        snprintf(text, size, "the workers that could take them are busy");
    }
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
                explain(core, queue, &wait);
            if (wait.jobs > 0 && wait.unplaceable == unplaceable) {
                find_example(found, queue, &wait);
                count = wait.jobs > 0 ? merge_wait(waits, count, &wait) : count;
            }
        }
    }
    return count;
}
