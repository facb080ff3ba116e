#include "coordinator/plan/planner.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include <drover/limits.h>

#include "common/table.h"
#include "common/text.h"

struct plan_builder {
    uint32_t numerics, variant_index;
    buffer jobs;           /* Drover__Job * */
    buffer starts;         /* const Drover__Checkpoint *, for each job */
    text_table identities; /* a hash256 for each job, numbered alike */
    uint64_t settled;      /* The jobs of earlier rounds. */
};

Drover__Job *planner_new_job(planner *p, const char *format, ...) {
    char name[512];
    va_list args;
    va_start(args, format);
    vsnprintf(name, sizeof name, format, args);
    va_end(args);
    Drover__Job *job = CODEC_NEW(p->memory, Job, job);
    if (!job)
        return NULL;
    const char *variant = p->variant ? p->variant->name : "";
    job->name = arena_printf(p->memory, "%s%s%s", variant, variant[0] ? ": " : "", name);
    job->needs = CODEC_NEW(p->memory, Needs, needs);
    return p->memory->failed ? NULL : job;
}

void planner_prefer_model(planner *p, Drover__Job *job, const Drover__Folder *model) {
    if (!model)
        return;
    hash256 hash = codec_hash(&model->base, CODEC_ALL_FIELDS);
    job->affinity = (ProtobufCBinaryData){HASH_BYTES, arena_copy(p->memory, hash.bytes, HASH_BYTES)};
}

void planner_need_memory(const planner *p, Drover__Job *job, uint64_t bytes, Drover__TeamBytes *team_bytes) {
    job->needs->memory_bytes = bytes;
    job->needs->team_bytes = team_bytes;
    job->needs->team_size = p->variant->team_size;
}

/* Equal parents have already become one job, so their indexes stand for them. Where a job runs matters only
 * if it measures that place. */
static hash256 identity_of(const Drover__Job *job) {
    hash256 parts[2] = {codec_hash(&job->base, CODEC_WITHOUT_INCIDENTAL)};
    if (!job->cacheable)
        parts[1] = codec_hash(&job->needs->base, CODEC_ALL_FIELDS);
    hasher h;
    hasher_begin(&h);
    hasher_add(&h, parts, sizeof parts);
    hasher_add(&h, job->parents, job->n_parents * sizeof *job->parents);
    return hasher_end(&h);
}

static drover_status add_role(planner *p, Drover__Job *job, const uint32_t *place, size_t place_count,
                              drover_error *err) {
    Drover__Role *role = CODEC_NEW(p->memory, Role, role);
    /* The array doubles whenever its count is a power of two. */
    size_t count = job->n_roles;
    Drover__Role **roles =
        count & (count - 1) ? job->roles : ARENA_NEW(p->memory, Drover__Role *, count ? 2 * count : 1);
    if (!role || !roles)
        return error_memory(err);
    if (count && roles != job->roles)
        memcpy(roles, job->roles, count * sizeof *roles);
    role->variant = p->builder->variant_index;
    role->place = arena_copy(p->memory, place, place_count * sizeof *place);
    role->n_place = place_count;
    roles[job->n_roles++] = role;
    job->roles = roles;
    return arena_status(p->memory, err);
}

static bool has_role(const planner *p, const Drover__Job *job, const uint32_t *place, size_t place_count) {
    for (size_t i = 0; i < job->n_roles; i++) {
        const Drover__Role *role = job->roles[i];
        if (role->variant == p->builder->variant_index && role->n_place == place_count &&
            memcmp(role->place, place, place_count * sizeof *place) == 0)
            return true;
    }
    return false;
}

drover_status planner_add(planner *p, Drover__Job *job, const uint32_t *place, size_t place_count,
                          uint32_t *index, drover_error *err) {
    struct plan_builder *b = p->builder;
    if (!job || p->memory->failed)
        return error_memory(err);
    size_t count = text_table_count(&b->identities);
    if (count == PLAN_MAX_JOBS)
        return error_input(err, "the run has more than %d jobs", PLAN_MAX_JOBS);
    for (size_t i = 0; i < job->n_parents; i++)
        assert(job->parents[i] < count);
    if (job->kind_case != DROVER__JOB__KIND_NOOP && job->kind_case != DROVER__JOB__KIND_COMMAND)
        job->needs->numerics = b->numerics;

    struct {
        hash256 hash;
        uint64_t settled;
    } identity = {identity_of(job), b->settled};
    uint32_t number = text_table_add(&b->identities, &identity, sizeof identity.hash);
    /* A job of an earlier round is stored, and cannot gain a role. Its twin will be found in the cache. */
    if (number < b->settled && p->variant && !has_role(p, planner_job(p, number), place, place_count))
        number = text_table_add(&b->identities, &identity, sizeof identity);
    if (number == count) {
        buffer_append(&b->jobs, &job, sizeof job);
        buffer_append(&b->starts, &(const Drover__Checkpoint *){NULL}, sizeof(const Drover__Checkpoint *));
    }
    if (number == TABLE_NONE || b->jobs.failed || b->starts.failed)
        return error_memory(err);
    if (index)
        *index = number;
    return p->variant && number >= b->settled ? add_role(p, planner_job(p, number), place, place_count, err)
                                              : DROVER_OK;
}

Drover__Job *planner_job(const planner *p, uint32_t index) {
    return BUFFER_ITEMS(&p->builder->jobs, Drover__Job *)[index];
}

void planner_start_from(const planner *p, uint32_t index, const Drover__Checkpoint *checkpoint) {
    BUFFER_ITEMS(&p->builder->starts, const Drover__Checkpoint *)[index] = checkpoint;
}

size_t planner_end_round(const planner *p) {
    struct plan_builder *b = p->builder;
    while (b->settled < BUFFER_COUNT(&b->jobs, Drover__Job *))
        planner_job(p, (uint32_t)b->settled++)->provisional = true;
    return b->settled;
}

drover_status plan_variant(planner *p, uint32_t index, bool stages_only, drover_error *err) {
    p->builder->variant_index = index;
    if (p->variant->name[0] && !text_is_name(p->variant->name))
        return error_input(err, "a variant's name is not fit for a folder");
    if (p->variant->team_size > DROVER_MAX_TEAM)
        return error_input(err, "a team has at most %d workers", DROVER_MAX_TEAM);
    if (p->variant->validation)
        return error_input(err, "the client is older than this coordinator; upgrade it");
    if (stages_only)
        return plan_stages(p, err);
    if (p->variant->sweep)
        TRY(plan_sweep(p, err));
    if (p->variant->stages)
        TRY(plan_stages(p, err));
    if (p->variant->evaluation)
        TRY(plan_evaluation(p, err));
    return DROVER_OK;
}

static drover_status plan_noops(planner *p, uint32_t count, drover_error *err) {
    for (uint32_t i = 0; i < count; i++) {
        Drover__Job *job = planner_new_job(p, "noop #%u", i + 1);
        Drover__NoopJob *noop = CODEC_NEW(p->memory, NoopJob, noop_job);
        if (!job || !noop)
            return error_memory(err);
        noop->index = i;
        job->kind_case = DROVER__JOB__KIND_NOOP;
        job->noop = noop;
        TRY(planner_add(p, job, NULL, 0, NULL, err));
    }
    return DROVER_OK;
}

static drover_status plan_all(planner *shared, const plan_input *input, drover_error *err) {
    const Drover__Submission *submission = input->submission;
    TRY(plan_noops(shared, submission->noop_jobs, err));
    if (submission->search && submission->search->rungs)
        return plan_halving(shared, input, err);
    for (uint32_t i = 0; i < submission->n_variants; i++) {
        planner p = *shared;
        p.variant = submission->variants[i];
        TRY(plan_variant(&p, i, false, err));
    }
    return DROVER_OK;
}

drover_status plan_continue(const plan_input *input, job_plan *plan, drover_error *err) {
    *plan = (job_plan){0};
    struct plan_builder b = {.numerics = input->submission->numerics};
    planner shared = {.memory = &plan->memory,
                      .workers = input->workers,
                      .worker_count = input->worker_count,
                      .builder = &b};
    drover_status status = plan_all(&shared, input, err);
    if (status == DROVER_OK) {
        plan->count = BUFFER_COUNT(&b.jobs, Drover__Job *);
        plan->jobs = arena_copy(&plan->memory, b.jobs.data, b.jobs.size);
        plan->starts = arena_copy(&plan->memory, b.starts.data, b.starts.size);
        status = plan->count ? arena_status(&plan->memory, err) : error_input(err, "the run has no jobs");
    }
    buffer_free(&b.jobs);
    buffer_free(&b.starts);
    text_table_free(&b.identities);
    if (status != DROVER_OK)
        plan_free(plan);
    return status;
}

drover_status plan_make(const Drover__Submission *submission, const Drover__WorkerInfo *const *workers,
                        size_t worker_count, job_plan *plan, drover_error *err) {
    /* What is wrong with the last round should not wait for it. */
    for (size_t i = 0; submission->search && submission->search->rungs && i < submission->n_variants; i++) {
        Drover__Submission alone = *submission;
        alone.search = NULL;
        alone.variants += i;
        alone.n_variants = 1;
        TRY(plan_make(&alone, workers, worker_count, plan, err));
        plan_free(plan);
    }
    return plan_continue(
        &(plan_input){.submission = submission, .workers = workers, .worker_count = worker_count}, plan, err);
}

void plan_free(job_plan *plan) {
    arena_free(&plan->memory);
    *plan = (job_plan){0};
}
