/* A timing job for each case, count of threads and place, and a job for each command and place. */
#include "coordinator/plan/sweep/places.h"
#include "proto/command.h"

/* ---- Timing jobs ---- */

enum { CASE, THREADS, PLACE, PART, ROLE_SIZE };

typedef struct {
    planner *planner;
    const Drover__SweepSpec *spec;
    Drover__SweepCase *work;
    const sweep_place *where;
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
    *t->job->needs = t->where->needs;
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
    Drover__Needs needs = DROVER__NEEDS__INIT;
    needs.threads = spec->threads[threads];
    needs.exclusive = true;
    needs.labels = spec->labels;
    needs.n_labels = spec->n_labels;
    sweep_place *places = NULL;
    uint32_t count = 0;
    TRY(sweep_find_places(p, &needs, &places, &count, err));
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

/* Its role is its number and its place. */
static drover_status add_command(planner *p, Drover__CommandJob *command, Drover__File **files,
                                 size_t file_count, uint32_t number, const sweep_place *places,
                                 uint32_t place_count, drover_error *err) {
    for (uint32_t i = 0; i < place_count; i++) {
        Drover__Job *job = planner_new_job(p, "command%s #%u", places[i].suffix, number + 1);
        if (!job || !command)
            return error_memory(err);
        job->kind_case = DROVER__JOB__KIND_COMMAND;
        job->command = command;
        job->inputs = files;
        job->n_inputs = file_count;
        *job->needs = places[i].needs;
        TRY(planner_add(p, job, (uint32_t[]){number, i}, 2, NULL, err));
    }
    return DROVER_OK;
}

static drover_status add_commands(planner *p, const Drover__CommandSweep *sweep, drover_error *err) {
    size_t combinations, settings;
    TRY(command_count(sweep, &combinations, &settings, err));
    Drover__Needs needs = *sweep->needs;
    needs.commands = true;
    sweep_place *places = NULL;
    uint32_t count = 0;
    TRY(sweep_find_places(p, &needs, &places, &count, err));
    for (uint32_t i = 0; i < combinations / settings; i++)
        TRY(add_command(p, command_job(sweep, i, p->memory), sweep->files, sweep->n_files, i, places, count,
                        err));
    return DROVER_OK;
}

/* A client of version 0.1.0 lists every combination. */
static drover_status add_listed_command(planner *p, uint32_t index, drover_error *err) {
    const Drover__SweepCommand *command = p->variant->sweep->commands[index];
    if (!command->job)
        return error_input(err, "a command of the sweep has no program");
    Drover__Needs needs = DROVER__NEEDS__INIT;
    needs.commands = true;
    needs.exclusive = command->exclusive;
    sweep_place *places = NULL;
    uint32_t count = 0;
    TRY(sweep_find_places(p, &needs, &places, &count, err));
    return add_command(p, command->job, command->files, command->n_files, index, places, count, err);
}

drover_status plan_sweep(planner *p, drover_error *err) {
    const Drover__SweepSpec *spec = p->variant->sweep;
    if (spec->n_cases > 0 && (!spec->rounds || !spec->bounds || spec->n_backends == 0))
        return error_input(err, "the sweep lacks its rounds, its bounds or a back end");
    for (uint32_t i = 0; i < spec->n_cases; i++)
        for (uint32_t threads = 0; threads < spec->n_threads; threads++)
            TRY(add_case(p, i, threads, err));
    for (uint32_t i = 0; i < spec->n_commands; i++)
        TRY(add_listed_command(p, i, err));
    if (spec->command && spec->n_commands > 0)
        return error_input(err, "the sweep has its commands in two forms");
    return spec->command ? add_commands(p, spec->command, err) : DROVER_OK;
}
