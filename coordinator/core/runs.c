/* Runs: their owners, their graphs of jobs, and what is done to all of a run's jobs at once. */
#include "coordinator/core/state.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* A newcomer, owner or run, starts level with the least served, or it would have the cluster until it caught
 * up. */
static core_owner *owner_join(core_state *core, const char *name) {
    uint64_t least_ms = core->owners ? UINT64_MAX : 0;
    core_owner *owner = core->owners;
    for (; owner && strcmp(owner->name, name) != 0; owner = owner->next)
        least_ms = owner->share.used_ms < least_ms ? owner->share.used_ms : least_ms;
    if (!owner) {
        if (!(owner = core_allocate(core, 1, sizeof *owner)))
            return NULL;
        *owner =
            (core_owner){.next = core->owners, .name = core_copy_text(core, name), .share.used_ms = least_ms};
        core->owners = owner;
    }
    owner->runs++;
    return owner;
}

static void owner_leave(core_state *core, core_owner *owner) {
    if (!owner || --owner->runs > 0)
        return;
    core_owner **link = &core->owners;
    while (*link != owner)
        link = &(*link)->next;
    *link = owner->next;
    free(owner->name);
    free(owner);
}

void run_add(core_state *core, const core_event *event) {
    core_run *run = core_allocate(core, 1, sizeof *run);
    if (!run)
        return;
    *run = (core_run){.id = event->run,
                      .seal = event->seal,
                      .owner = owner_join(core, event->owner ? event->owner : ""),
                      .priority = event->priority,
                      .jobs = core_allocate(core, event->job_count, sizeof *run->jobs),
                      .jobs_expected = event->job_count};
    for (size_t i = 0, seen = 0; i < core->runs.count; i++) {
        const core_run *other = run_at(core, i);
        if (other->owner == run->owner && (seen++ == 0 || other->share.used_ms < run->share.used_ms))
            run->share.used_ms = other->share.used_ms;
    }
    if (core->out_of_memory || !id_map_put(&core->runs, run->id, run)) {
        core->out_of_memory = true;
        run_free(core, run);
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
    core_queue pattern = {.needs = spec->needs, .affinity = spec->affinity};
    uint32_t size = spec->needs.team_size < 1 ? 1 : spec->needs.team_size;
    size = pattern.needs.team_size = size < DROVER_MAX_TEAM ? size : DROVER_MAX_TEAM;
    uint32_t most_helpers = (CORE_MAX_HELPERS + 1) / size - 1;
    core_queue *queue = queue_like(core, run, &pattern);
    if (!queue)
        return;
    uint32_t index = run->job_count++;
    core_job *job = &run->jobs[index];
    *job = (core_job){
        .record = spec->record,
        .queue = queue,
        .first_child = NO_JOB,
        .max_helpers = (uint8_t)(spec->max_helpers < most_helpers ? spec->max_helpers : most_helpers),
        .cacheable = spec->cacheable,
        .may_duplicate = spec->may_duplicate && size == 1,
        .may_displace = spec->may_displace,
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
    blame_forget(run);
    for (uint32_t i = 0; i < run->job_count; i++)
        if (!job_has_ended(&run->jobs[i]))
            job_close(core, run, i, CORE_JOB_CANCELLED);
}

void run_retry(core_state *core, core_run *run) {
    blame_forget(run);
    for (uint32_t i = 0; i < run->job_count; i++) {
        core_job *job = &run->jobs[i];
        if (job->record.state > CORE_JOB_SUCCEEDED) {
            job->record.failures = 0;
            job->record.losses = 0;
            job->record.rejections = 0;
            job->reprieves = 0;
            job_open(core, run, i);
            job_changed(core, run, i);
        }
    }
}

/* The search is made again only when the worker that it found has gone, or another has joined. */
static bool is_suited(const core_state *core, core_queue *queue) {
    const core_worker *witness = id_map_get(&core->workers, queue->witness);
    if (witness && worker_takes_work(witness))
        return true;
    for (size_t i = 0; queue->roster != core->roster && i < core->workers.count; i++) {
        if (worker_suits(worker_at(core, i), &queue->needs)) {
            queue->witness = worker_at(core, i)->session;
            return true;
        }
    }
    return false;
}

void run_watch_absence(core_state *core, core_run *run) {
    for (core_queue *queue = run->queues; queue; queue = queue->next) {
        if (!queue->needs.absent_timeout_s || run->dormant || queue->queued == 0 || is_suited(core, queue)) {
            queue->roster = 0;
            continue;
        }
        if (!queue->roster)
            queue->absent_from_ms = core->now_ms;
        queue->roster = core->roster;
        int64_t due_ms = queue->absent_from_ms + (int64_t)queue->needs.absent_timeout_s * 1000;
        if (core->now_ms < due_ms) {
            core_wake_at(core, due_ms);
            continue;
        }
        while (queue->queued > 0) {
            core_emit(core, (core_effect){.kind = CORE_JOB_GIVEN_UP, .run = run->id, .job = queue->first});
            job_end(core, run, queue->first, CORE_JOB_FAILED);
        }
        queue->roster = 0;
    }
}

void run_free(core_state *core, core_run *run) {
    owner_leave(core, run->owner);
    blame_forget(run);
    queues_free(run);
    free(run->edges);
    free(run->jobs);
    free(run);
}
