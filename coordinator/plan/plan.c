#include "coordinator/plan/planner.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "common/table.h"
#include "common/text.h"

struct plan_builder {
    uint32_t numerics, variant_index;
    buffer jobs;           /* Drover__Job * */
    text_table identities; /* a hash256 for each job, numbered alike */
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

    hash256 identity = identity_of(job);
    uint32_t number = text_table_add(&b->identities, &identity, sizeof identity);
    if (number == count)
        buffer_append(&b->jobs, &job, sizeof job);
    if (number == TABLE_NONE || b->jobs.failed)
        return error_memory(err);
    if (index)
        *index = number;
    return p->variant ? add_role(p, BUFFER_ITEMS(&b->jobs, Drover__Job *)[number], place, place_count, err)
                      : DROVER_OK;
}

static drover_status plan_variant(planner *p, drover_error *err) {
    if (p->variant->name[0] && !text_is_name(p->variant->name))
        return error_input(err, "a variant's name is not fit for a folder");
    if (p->variant->validation)
        return error_input(err, "the client is older than this coordinator; upgrade it");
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

drover_status plan_make(const Drover__Submission *submission, const Drover__WorkerInfo *const *workers,
                        size_t worker_count, job_plan *plan, drover_error *err) {
    *plan = (job_plan){0};
    struct plan_builder b = {.numerics = submission->numerics};
    planner shared = {
        .memory = &plan->memory, .workers = workers, .worker_count = worker_count, .builder = &b};
    drover_status status = plan_noops(&shared, submission->noop_jobs, err);
    for (; status == DROVER_OK && b.variant_index < submission->n_variants; b.variant_index++) {
        planner p = shared;
        p.variant = submission->variants[b.variant_index];
        status = plan_variant(&p, err);
    }
    if (status == DROVER_OK) {
        plan->count = BUFFER_COUNT(&b.jobs, Drover__Job *);
        plan->jobs = arena_copy(&plan->memory, b.jobs.data, b.jobs.size);
        status = plan->count ? arena_status(&plan->memory, err) : error_input(err, "the run has no jobs");
    }
    buffer_free(&b.jobs);
    text_table_free(&b.identities);
    if (status != DROVER_OK)
        plan_free(plan);
    return status;
}

void plan_free(job_plan *plan) {
    arena_free(&plan->memory);
    *plan = (job_plan){0};
}
