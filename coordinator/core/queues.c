/* The queues in which a run's jobs wait. */
#include "coordinator/core/state.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static bool needs_match(const core_needs *a, const core_needs *b) {
    return a->threads == b->threads && a->memory_bytes == b->memory_bytes && a->commands == b->commands &&
           a->exclusive == b->exclusive && a->numerics == b->numerics && a->gpus == b->gpus &&
           a->retries == b->retries && a->absent_timeout_s == b->absent_timeout_s &&
           a->team_size == b->team_size && a->team_own_bytes == b->team_own_bytes &&
           a->team_divided_bytes == b->team_divided_bytes && strcmp(a->worker, b->worker) == 0 &&
           strcmp(a->cpu_model, b->cpu_model) == 0 && strcmp(a->labels, b->labels) == 0;
}

static bool queues_match(const core_queue *a, const core_queue *b) {
    return a->affinity == b->affinity && a->reprieved == b->reprieved &&
           memcmp(a->failed_on, b->failed_on, sizeof a->failed_on) == 0 && needs_match(&a->needs, &b->needs);
}

core_queue *queue_like(core_state *core, core_run *run, const core_queue *pattern) {
    core_queue **link = &run->queues;
    while (*link && !queues_match(*link, pattern))
        link = &(*link)->next;
    if (!*link) {
        core_queue *queue = core_allocate(core, 1, sizeof *queue);
        if (!queue)
            return NULL;
        *queue = (core_queue){.needs = pattern->needs,
                              .affinity = pattern->affinity,
                              .reprieved = pattern->reprieved,
                              .first = NO_JOB,
                              .last = NO_JOB};
        memcpy(queue->failed_on, pattern->failed_on, sizeof queue->failed_on);
        queue->needs.worker = core_copy_text(core, pattern->needs.worker);
        queue->needs.cpu_model = core_copy_text(core, pattern->needs.cpu_model);
        queue->needs.labels = core_copy_text(core, pattern->needs.labels);
        *link = queue;
    }
    return core->out_of_memory ? NULL : *link;
}

void queues_free(core_run *run) {
    while (run->queues) {
        core_queue *queue = run->queues;
        run->queues = queue->next;
        free((void *)queue->needs.worker);
        free((void *)queue->needs.cpu_model);
        free((void *)queue->needs.labels);
        free(queue);
    }
}

static void enqueue_between(core_run *run, uint32_t index, uint32_t previous, uint32_t next) {
    core_job *job = &run->jobs[index];
    job->record.state = CORE_JOB_QUEUED;
    job->previous = previous;
    job->next = next;
    *(previous == NO_JOB ? &job->queue->first : &run->jobs[previous].next) = index;
    *(next == NO_JOB ? &job->queue->last : &run->jobs[next].previous) = index;
    job->queue->queued++;
}

void job_enqueue(core_run *run, uint32_t index) {
    enqueue_between(run, index, run->jobs[index].queue->last, NO_JOB);
}

/* It has had its turn, so it goes to the front. */
void job_requeue(core_run *run, uint32_t index) {
    enqueue_between(run, index, NO_JOB, run->jobs[index].queue->first);
}

void job_dequeue(core_run *run, uint32_t index) {
    core_job *job = &run->jobs[index];
    assert(job->record.state == CORE_JOB_QUEUED);
    *(job->previous == NO_JOB ? &job->queue->first : &run->jobs[job->previous].next) = job->next;
    *(job->next == NO_JOB ? &job->queue->last : &run->jobs[job->next].previous) = job->previous;
    job->queue->queued--;
}

void job_avoid_worker(core_state *core, core_run *run, uint32_t index, uint64_t session) {
    core_job *job = &run->jobs[index];
    core_queue pattern = *job->queue;
    pattern.reprieved = job->reprieves > 0;
    if (pattern.failed_on[0] != session) {
        memmove(pattern.failed_on + 1, pattern.failed_on, sizeof pattern.failed_on - sizeof session);
        pattern.failed_on[0] = session;
    }
    core_queue *queue = queue_like(core, run, &pattern);
    if (queue) {
        job->queue->unfinished--;
        job->queue = queue;
        queue->unfinished++;
    }
}
