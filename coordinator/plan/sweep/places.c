#include "coordinator/plan/sweep/places.h"

#include <string.h>

#include "proto/needs.h"

static bool meets(const Drover__WorkerInfo *worker, const Drover__Needs *needs) {
    return worker->threads >= needs->threads && (worker->commands || !needs->commands) &&
           worker->memory_bytes >= needs->memory_bytes && worker->n_gpus >= needs->gpus &&
           needs_labels_met(needs->labels, needs->n_labels, worker);
}

static bool is_by_worker(const planner *p) {
    return p->variant->sweep->placement == DROVER__SWEEP_SPEC__PLACEMENT__EVERY_WORKER;
}

/* Whether this worker stands for a place: as the first of its name, or of its CPU model, that is able. */
static bool is_place(const planner *p, size_t index, const Drover__Needs *needs) {
    if (!meets(p->workers[index], needs))
        return false;
    for (size_t i = 0; i < index; i++)
        if (meets(p->workers[i], needs) && strcmp(p->workers[i]->cpu, p->workers[index]->cpu) == 0 &&
            (!is_by_worker(p) || strcmp(p->workers[i]->name, p->workers[index]->name) == 0))
            return false;
    return true;
}

static sweep_place make_place(planner *p, const Drover__WorkerInfo *worker, const Drover__Needs *needs) {
    sweep_place made = {.needs = *needs, .suffix = ""};
    if (worker) {
        made.needs.cpu = worker->cpu;
        made.needs.worker = is_by_worker(p) ? worker->name : "";
        made.needs.absent_timeout_s = p->variant->sweep->absent_timeout_s;
        made.suffix = arena_printf(p->memory, " on %s", is_by_worker(p) ? worker->name : worker->cpu);
    }
    for (size_t i = 0; i < p->worker_count; i++) {
        const Drover__WorkerInfo *other = p->workers[i];
        bool there = !worker || (is_by_worker(p) ? other == worker : strcmp(other->cpu, worker->cpu) == 0);
        if (there && meets(other, needs) && other->memory_bytes > made.memory_bytes)
            made.memory_bytes = other->memory_bytes;
    }
    return made;
}

static drover_status explain_none(const planner *p, const Drover__Needs *needs, drover_error *err) {
    const char *opening = "the sweep's placement asks for the workers that are connected now";
    bool commands = false, threads = false;
    for (size_t i = 0; i < p->worker_count; i++) {
        commands |= p->workers[i]->commands;
        threads |= p->workers[i]->threads >= needs->threads;
    }
    if (p->worker_count == 0)
        return error_input(err, "%s, and there are none", opening);
    if (needs->commands && !commands)
        return error_input(err, "%s, and none was started with --allow-commands", opening);
    if (!threads)
        return error_input(err, "%s, and none has %u threads", opening, needs->threads);
    return error_input(err, "%s, and none has all the labels, GPUs, memory and threads that it needs",
                       opening);
}

drover_status sweep_find_places(planner *p, const Drover__Needs *needs, sweep_place **places, uint32_t *count,
                                drover_error *err) {
    *count = 0;
    *places = ARENA_NEW(p->memory, sweep_place, p->worker_count + 1);
    if (!*places)
        return error_memory(err);
    if (p->variant->sweep->placement == DROVER__SWEEP_SPEC__PLACEMENT__ANY) {
        (*places)[(*count)++] = make_place(p, NULL, needs);
        return DROVER_OK;
    }
    for (size_t i = 0; i < p->worker_count; i++)
        if (is_place(p, i, needs))
            (*places)[(*count)++] = make_place(p, p->workers[i], needs);
    return *count > 0 ? arena_status(p->memory, err) : explain_none(p, needs, err);
}
