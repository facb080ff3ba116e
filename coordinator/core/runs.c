/* Runs: their graphs of jobs, and the queues in which jobs wait. */
#include "coordinator/core/state.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static bool queues_match(const core_queue *a, const core_queue *b) {
    return a->affinity == b->affinity && a->needs.threads == b->needs.threads &&
           a->needs.memory_bytes == b->needs.memory_bytes && a->needs.commands == b->needs.commands &&
           a->needs.exclusive == b->needs.exclusive && a->needs.numerics == b->needs.numerics &&
           strcmp(a->needs.worker, b->needs.worker) == 0 &&
           strcmp(a->needs.cpu_model, b->needs.cpu_model) == 0 &&
           memcmp(a->failed_on, b->failed_on, sizeof a->failed_on) == 0;
}

/* Finds or makes the run's queue that is like `pattern`. */
static core_queue *queue_like(core_state *core, core_run *run, const core_queue *pattern) {
    core_queue **link = &run->queues;
    while (*link && !queues_match(*link, pattern))
        link = &(*link)->next;
    if (!*link) {
        core_queue *queue = core_allocate(core, 1, sizeof *queue);
        if (!queue)
            return NULL;
        *queue = (core_queue){
            .needs = pattern->needs, .affinity = pattern->affinity, .first = NO_JOB, .last = NO_JOB};
        memcpy(queue->failed_on, pattern->failed_on, sizeof queue->failed_on);
        queue->needs.worker = core_copy_text(core, pattern->needs.worker);
        queue->needs.cpu_model = core_copy_text(core, pattern->needs.cpu_model);
        *link = queue;
    }
    return core->out_of_memory ? NULL : *link;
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

static void job_become_ready(core_state *core, core_run *run, uint32_t index) {
    enqueue_between(run, index, run->jobs[index].queue->last, NO_JOB);
    if (run->jobs[index].cacheable)
        core_emit(core, (core_effect){.kind = CORE_LOOK_UP, .run = run->id, .job = index});
}

static void job_open(core_state *core, core_run *run, uint32_t index) {
    core_job *job = &run->jobs[index];
    job->record.state = CORE_JOB_BLOCKED;
    job->queue->unfinished++;
    run->unfinished++;
    if (job->parents_left == 0)
        job_become_ready(core, run, index);
}

void job_avoid_worker(core_state *core, core_run *run, uint32_t index, uint64_t session) {
    core_job *job = &run->jobs[index];
    core_queue pattern = *job->queue;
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

void job_changed(core_state *core, const core_run *run, uint32_t index) {
    core_emit(core,
              (core_effect){
                  .kind = CORE_JOB_CHANGED, .run = run->id, .job = index, .record = run->jobs[index].record});
}

static void job_close(core_state *core, core_run *run, uint32_t index, core_job_state state) {
    core_job *job = &run->jobs[index];
    assert(!job_has_ended(job));
    if (job->record.state == CORE_JOB_QUEUED)
        job_dequeue(run, index);
    job->record.state = state;
    while (job->attempts)
        attempt_revoke(core, job->attempts);
    job->queue->unfinished--;
    run->unfinished--;
    job_changed(core, run, index);
}

/* A chain may be very long, so this keeps its own stack, in the links that an ended job no longer needs. */
static void skip_descendants(core_state *core, core_run *run, uint32_t index) {
    uint32_t top = index;
    run->jobs[top].next = NO_JOB;
    while (top != NO_JOB) {
        const core_job *parent = &run->jobs[top];
        top = parent->next;
        for (uint32_t edge = parent->first_child; edge != NO_JOB; edge = run->edges[edge].next) {
            uint32_t child = run->edges[edge].child;
            if (!job_has_ended(&run->jobs[child])) {
                job_close(core, run, child, CORE_JOB_SKIPPED);
                run->jobs[child].next = top;
                top = child;
            }
        }
    }
}

void job_end(core_state *core, core_run *run, uint32_t index, core_job_state state) {
    job_close(core, run, index, state);
    if (state != CORE_JOB_SUCCEEDED) {
        skip_descendants(core, run, index);
        return;
    }
    for (uint32_t edge = run->jobs[index].first_child; edge != NO_JOB; edge = run->edges[edge].next) {
        core_job *child = &run->jobs[run->edges[edge].child];
        if (--child->parents_left == 0 && !job_has_ended(child))
            job_become_ready(core, run, run->edges[edge].child);
    }
}

void run_add(core_state *core, uint64_t id, uint32_t job_count) {
    core_run *run = core_allocate(core, 1, sizeof *run);
    if (!run)
        return;
    run->id = id;
    run->jobs_expected = job_count;
    run->jobs = core_allocate(core, job_count, sizeof *run->jobs);
    /* A newcomer starts level with the least served, or it would have the cluster until it caught up. */
    for (size_t i = 0; i < core->runs.count; i++) {
        const core_run *other = core->runs.entries[i].value;
        if (i == 0 || other->used_ms < run->used_ms)
            run->used_ms = other->used_ms;
    }
    if (!run->jobs || !id_map_put(&core->runs, id, run)) {
        core->out_of_memory = true;
        run_free(run);
    }
}

static void add_edge(core_state *core, core_run *run, uint32_t parent, uint32_t child) {
    if (run->edge_count == run->edge_capacity) {
        uint32_t capacity = run->edge_capacity ? 2 * run->edge_capacity : 16;
        core_edge *edges = realloc(run->edges, capacity * sizeof *edges);
        if (!edges) {
            core->out_of_memory = true;
            return;
        }
        run->edges = edges;
        run->edge_capacity = capacity;
    }
    run->edges[run->edge_count] = (core_edge){child, run->jobs[parent].first_child};
    run->jobs[parent].first_child = run->edge_count++;
}

/* Edges are pushed on the front; turning them round makes children become ready in the plan's order. */
static void order_edges(core_run *run) {
    for (uint32_t i = 0; i < run->job_count; i++) {
        uint32_t reversed = NO_JOB;
        for (uint32_t edge = run->jobs[i].first_child; edge != NO_JOB;) {
            uint32_t next = run->edges[edge].next;
            run->edges[edge].next = reversed;
            reversed = edge;
            edge = next;
        }
        run->jobs[i].first_child = reversed;
    }
}

void run_add_job(core_state *core, core_run *run, const core_job_spec *spec) {
    assert(run->job_count < run->jobs_expected);
    core_queue *queue =
        queue_like(core, run, &(core_queue){.needs = spec->needs, .affinity = spec->affinity});
    if (!queue)
        return;
    uint32_t index = run->job_count++;
    core_job *job = &run->jobs[index];
    *job = (core_job){
        .record = spec->record,
        .queue = queue,
        .first_child = NO_JOB,
        .max_helpers = (uint8_t)(spec->max_helpers < CORE_MAX_HELPERS ? spec->max_helpers : CORE_MAX_HELPERS),
        .cacheable = spec->cacheable,
        .may_duplicate = spec->may_duplicate,
    };
    for (size_t i = 0; i < spec->parent_count; i++) {
        assert(spec->parents[i] < index);
        add_edge(core, run, spec->parents[i], index);
        job->parents_left += run->jobs[spec->parents[i]].record.state != CORE_JOB_SUCCEEDED;
    }
    if (!job_has_ended(job))
        job_open(core, run, index);
    if (run->job_count == run->jobs_expected)
        order_edges(run);
}

void run_cancel(core_state *core, core_run *run) {
    for (uint32_t i = 0; i < run->job_count; i++)
        if (!job_has_ended(&run->jobs[i]))
            job_close(core, run, i, CORE_JOB_CANCELLED);
}

void run_retry(core_state *core, core_run *run) {
    for (uint32_t i = 0; i < run->job_count; i++) {
        core_job *job = &run->jobs[i];
        if (job->record.state > CORE_JOB_SUCCEEDED) {
            job->record.failures = 0;
            job->record.losses = 0;
            job_open(core, run, i);
            job_changed(core, run, i);
        }
    }
}

void run_free(core_run *run) {
    while (run->queues) {
        core_queue *queue = run->queues;
        run->queues = queue->next;
        free((void *)queue->needs.worker);
        free((void *)queue->needs.cpu_model);
        free(queue);
    }
    free(run->edges);
    free(run->jobs);
    free(run);
}
