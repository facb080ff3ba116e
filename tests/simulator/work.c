/* Random graphs of jobs, whose right results and ends are known beforehand. */
#include "tests/simulator/world.h"

#include <stdlib.h>

uint64_t sim_combine(uint64_t value, uint64_t parent) {
    return random_at(value, parent);
}

uint64_t sim_note(const Drover__Result *result, size_t index) {
    return result && index < result->n_notes ? strtoull(result->notes[index], NULL, 10) : 0;
}

const sim_job *sim_job_of(const sim_world *world, const Drover__Job *job) {
    return &world->graphs[job->noop->index / SIM_MAX_JOBS].jobs[job->noop->index % SIM_MAX_JOBS];
}

static void choose_kind(sim_world *world, sim_job *job, bool mostly_brief, bool commands) {
    *job = (sim_job){.steps = 1, .step_ms = sim_between(world, 0, 10)};
    job->command = mostly_brief && commands;
    if (mostly_brief && sim_chance(world, 0.85))
        return;
    job->command = false;
    job->threads = sim_between(world, 0, 2);
    job->memory_bytes = sim_between(world, 0, 4);
    job->step_ms = sim_between(world, 200, 2500);
    switch (sim_between(world, 0, 4)) {
    case 0: /* like a stage */
        job->steps = sim_between(world, 2, 5);
        job->max_helpers = sim_between(world, 1, 2);
        break;
    case 1: /* like a sweep */
        job->exclusive = true;
        job->threads = sim_between(world, 1, 2);
        break;
    case 2: /* like a long command */
        job->command = true;
        job->gpus = sim_between(world, 0, 1);
        break;
    default: job->may_duplicate = true; break;
    }
    /* Any workers can hold these, even on one host. */
    if ((job->max_helpers || job->may_duplicate) && world->worker_count > 1 && sim_chance(world, 0.4)) {
        job->team_size = sim_between(world, 2, (uint32_t)world->worker_count);
        job->threads = sim_between(world, 0, 1);
        job->memory_bytes = sim_between(world, 0, 1);
    }
}

void sim_make_graph(sim_world *world, uint32_t number) {
    sim_graph *graph = &world->graphs[number];
    bool mostly_brief = sim_chance(world, 0.4), commands = sim_chance(world, 0.5);
    graph->count = sim_between(world, 1, mostly_brief ? SIM_MAX_JOBS : SIM_MAX_JOBS / 2);
    for (uint32_t i = 0; i < graph->count; i++) {
        sim_job *job = &graph->jobs[i];
        choose_kind(world, job, mostly_brief, commands);
        job->rejected = sim_chance(world, 0.03);
        job->crashes = sim_chance(world, 0.03);
        job->fate = job->rejected || job->crashes ? CORE_JOB_FAILED : CORE_JOB_SUCCEEDED;
        job->value = number * SIM_MAX_JOBS + i + 1;
        while (i > 0 && job->parent_count < ARRAY_COUNT(job->parents) && sim_chance(world, 0.3)) {
            uint32_t parent = job->parents[job->parent_count++] = sim_between(world, 0, i - 1);
            job->value = sim_combine(job->value, graph->jobs[parent].value);
            job->fate = graph->jobs[parent].fate == CORE_JOB_SUCCEEDED ? job->fate : CORE_JOB_SKIPPED;
        }
    }
}

/* The submission's noop_jobs is the number of a graph. */
drover_status sim_plan(const sim_world *world, const Drover__Submission *submission, job_plan *plan) {
    const sim_graph *graph = &world->graphs[submission->noop_jobs];
    *plan = (job_plan){.count = graph->count};
    plan->jobs = ARENA_NEW(&plan->memory, Drover__Job *, graph->count);
    for (uint32_t i = 0; i < graph->count; i++) {
        const sim_job *pattern = &graph->jobs[i];
        Drover__Job *job = plan->jobs[i] = CODEC_NEW(&plan->memory, Job, job);
        job->kind_case = DROVER__JOB__KIND_NOOP;
        job->noop = CODEC_NEW(&plan->memory, NoopJob, noop_job);
        job->noop->index = submission->noop_jobs * SIM_MAX_JOBS + i;
        job->needs = CODEC_NEW(&plan->memory, Needs, needs);
        job->needs->threads = pattern->threads;
        job->needs->memory_bytes = pattern->memory_bytes;
        job->needs->team_size = pattern->team_size;
        job->needs->gpus = pattern->gpus;
        job->needs->commands = pattern->command;
        job->needs->exclusive = pattern->exclusive;
        job->parents = (uint32_t *)pattern->parents;
        job->n_parents = pattern->parent_count;
        job->cacheable = !pattern->exclusive && !pattern->command;
        job->may_duplicate = pattern->may_duplicate;
        job->max_helpers = pattern->max_helpers;
    }
    return DROVER_OK;
}
