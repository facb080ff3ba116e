/* A timing job for each case, count of threads and place, and a job for each command and place. */
#include <string.h>

#include "coordinator/plan/planner.h"

typedef struct {
    Drover__SweepSpec__Placement placement;
    uint32_t threads;
    bool commands;
} demand;

static bool meets(const Drover__WorkerInfo *worker, const demand *wanted) {
    return worker->threads >= wanted->threads && (worker->commands || !wanted->commands);
}

/* Whether this worker stands for a place: as the first of its name, or of its CPU model, that is able. */
static bool is_place(const planner *p, size_t index, const demand *wanted) {
    if (!meets(p->workers[index], wanted))
        return false;
    bool by_cpu = wanted->placement == DROVER__SWEEP_SPEC__PLACEMENT__EACH_CPU_MODEL;
    for (size_t i = 0; i < index; i++)
        if (meets(p->workers[i], wanted) && strcmp(p->workers[i]->cpu, p->workers[index]->cpu) == 0 &&
            (by_cpu || strcmp(p->workers[i]->name, p->workers[index]->name) == 0))
            return false;
    return true;
}

typedef struct {
    Drover__Needs needs;
    const char *suffix;    /* For a job's name. */
    uint64_t memory_bytes; /* Of the largest worker there; 0 if none is connected. */
} place;

static place make_place(planner *p, const Drover__WorkerInfo *worker, const demand *wanted) {
    place made = {.needs = DROVER__NEEDS__INIT, .suffix = ""};
    if (worker) {
        made.needs.cpu = worker->cpu;
        if (wanted->placement == DROVER__SWEEP_SPEC__PLACEMENT__EVERY_WORKER)
            made.needs.worker = worker->name;
        made.suffix = arena_printf(p->memory, " on %s", *made.needs.worker ? worker->name : worker->cpu);
    }
    for (size_t i = 0; i < p->worker_count; i++) {
        const Drover__WorkerInfo *other = p->workers[i];
        bool there = !worker || (*made.needs.worker ? other == worker : strcmp(other->cpu, worker->cpu) == 0);
        if (there && meets(other, wanted) && other->memory_bytes > made.memory_bytes)
            made.memory_bytes = other->memory_bytes;
    }
    return made;
}

/* A worker that could never take the job is passed over. */
static drover_status find_places(planner *p, const demand *wanted, place **places, uint32_t *count,
                                 drover_error *err) {
    *count = 0;
    *places = ARENA_NEW(p->memory, place, p->worker_count + 1);
    if (!*places)
        return error_memory(err);
    if (wanted->placement == DROVER__SWEEP_SPEC__PLACEMENT__ANY) {
        (*places)[(*count)++] = make_place(p, NULL, wanted);
        return DROVER_OK;
    }
    for (size_t i = 0; i < p->worker_count; i++)
        if (is_place(p, i, wanted))
            (*places)[(*count)++] = make_place(p, p->workers[i], wanted);
    if (*count > 0)
        return arena_status(p->memory, err);
    const char *opening = "the sweep's placement asks for the workers that are connected now";
    if (p->worker_count == 0)
        return error_input(err, "%s, and there are none", opening);
    return wanted->commands ? error_input(err, "%s, and none was started with --allow-commands", opening)
                            : error_input(err, "%s, and none has %u threads", opening, wanted->threads);
}

static void put_in_place(Drover__Job *job, const place *where) {
    job->needs->cpu = where->needs.cpu;
    job->needs->worker = where->needs.worker;
}

/* ---- Timing jobs ---- */

enum { CASE, THREADS, PLACE, PART, ROLE_SIZE };

typedef struct {
    planner *planner;
    const Drover__SweepSpec *spec;
    Drover__SweepCase *work;
    const place *where;
    uint32_t role[ROLE_SIZE];
    Drover__Job *job; /* The part that is being filled, or NULL. */
} timing;

static drover_status begin_part(timing *t, drover_error *err) {
    arena *memory = t->planner->memory;
    uint32_t threads = t->spec->threads[t->role[THREADS]];
    const Drover__SweepCase *work = t->work;
    const char *length =
        work->sequence_length ? arena_printf(memory, " length %u", work->sequence_length) : "";
    const char *thread_text = threads ? arena_printf(memory, " threads %u", threads) : "";
    Drover__SweepJob *sweep = CODEC_NEW(memory, SweepJob, sweep_job);
    Drover__SweepSetting **settings =
        ARENA_NEW(memory, Drover__SweepSetting *, t->spec->n_backends * work->n_precisions);
    if (!length || !thread_text || !sweep || !settings)
        return error_memory(err);
    t->job = planner_new_job(t->planner, "sweep %s%s%s batch %u%s%s%s", work->workload,
                             *work->model_name ? " " : "", work->model_name, work->batch_size, length,
                             thread_text, t->where->suffix);
    if (!t->job)
        return error_memory(err);
    sweep->work = t->work;
    sweep->rounds = t->spec->rounds;
    sweep->threads = threads;
    sweep->settings = settings;
    t->job->kind_case = DROVER__JOB__KIND_SWEEP;
    t->job->sweep = sweep;
    t->job->needs->threads = threads;
    t->job->needs->exclusive = true;
    put_in_place(t->job, t->where);
    return DROVER_OK;
}

static drover_status end_part(timing *t, drover_error *err) {
    TRY(planner_add(t->planner, t->job, t->role, ROLE_SIZE, NULL, err));
    t->job = NULL;
    t->role[PART]++;
    return DROVER_OK;
}

static drover_status add_setting(timing *t, Drover__Backend backend, const Drover__SweepPrecision *precision,
                                 bool reported, drover_error *err) {
    if (!t->job)
        TRY(begin_part(t, err));
    Drover__SweepSetting *setting = CODEC_NEW(t->planner->memory, SweepSetting, sweep_setting);
    if (!setting)
        return error_memory(err);
    setting->backend = backend;
    setting->precision = precision->precision;
    setting->reported = reported;
    t->job->sweep->settings[t->job->sweep->n_settings++] = setting;
    t->job->needs->memory_bytes += precision->memory_bytes;
    return DROVER_OK;
}

static bool has_room(const timing *t, uint64_t bytes) {
    return !t->job || !t->where->memory_bytes ||
           t->job->needs->memory_bytes + bytes <= t->where->memory_bytes;
}

/* A job's settings are all in memory at once. Those that do not fit go to further parts, each of which
 * times fp32 again. */
static drover_status add_backend(timing *t, Drover__Backend backend, drover_error *err) {
    Drover__SweepPrecision *const *precisions = t->work->precisions;
    size_t count = t->work->n_precisions;
    if (!has_room(t, precisions[0]->memory_bytes + (count > 1 ? precisions[1]->memory_bytes : 0)))
        TRY(end_part(t, err));
    TRY(add_setting(t, backend, precisions[0], precisions[0]->reported, err));
    for (size_t i = 1; i < count; i++) {
        if (i > 1 && !has_room(t, precisions[i]->memory_bytes)) {
            TRY(end_part(t, err));
            TRY(add_setting(t, backend, precisions[0], false, err));
        }
        TRY(add_setting(t, backend, precisions[i], true, err));
    }
    return DROVER_OK;
}

static drover_status add_case(planner *p, uint32_t index, uint32_t threads, drover_error *err) {
    const Drover__SweepSpec *spec = p->variant->sweep;
    Drover__SweepCase *work = spec->cases[index];
    if (work->n_precisions == 0 || work->precisions[0]->precision != DROVER__PRECISION__PRECISION_FP32)
        return error_input(err, "a case of the sweep does not start with fp32");
    place *places = NULL;
    uint32_t count = 0;
    TRY(find_places(p, &(demand){spec->placement, spec->threads[threads], false}, &places, &count, err));
    for (uint32_t i = 0; i < count; i++) {
        timing t = {
            .planner = p, .spec = spec, .work = work, .where = &places[i], .role = {index, threads, i}};
        for (size_t backend = 0; backend < spec->n_backends; backend++)
            TRY(add_backend(&t, spec->backends[backend], err));
        TRY(end_part(&t, err));
    }
    return DROVER_OK;
}

/* ---- Commands ---- */

static drover_status add_command(planner *p, uint32_t index, drover_error *err) {
    const Drover__SweepCommand *command = p->variant->sweep->commands[index];
    if (!command->job)
        return error_input(err, "a command of the sweep has no program");
    place *places = NULL;
    uint32_t count = 0;
    TRY(find_places(p, &(demand){p->variant->sweep->placement, 0, true}, &places, &count, err));
    for (uint32_t i = 0; i < count; i++) {
        Drover__Job *job = planner_new_job(p, "command%s #%u", places[i].suffix, index + 1);
        if (!job)
            return error_memory(err);
        job->kind_case = DROVER__JOB__KIND_COMMAND;
        job->command = command->job;
        job->inputs = command->files;
        job->n_inputs = command->n_files;
        job->needs->commands = true;
        job->needs->exclusive = command->exclusive;
        put_in_place(job, &places[i]);
        TRY(planner_add(p, job, (uint32_t[]){index, i}, 2, NULL, err));
    }
    return DROVER_OK;
}

drover_status plan_sweep(planner *p, drover_error *err) {
    const Drover__SweepSpec *spec = p->variant->sweep;
    if (spec->n_cases > 0 && (!spec->rounds || !spec->bounds || spec->n_backends == 0))
        return error_input(err, "the sweep lacks its rounds, its bounds or a back end");
    for (uint32_t i = 0; i < spec->n_cases; i++)
        for (uint32_t threads = 0; threads < spec->n_threads; threads++)
            TRY(add_case(p, i, threads, err));
    for (uint32_t i = 0; i < spec->n_commands; i++)
        TRY(add_command(p, i, err));
    return DROVER_OK;
}
