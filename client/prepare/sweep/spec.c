#include "client/prepare/sweep/spec.h"

#include <stdio.h>
#include <string.h>

void sweep_note(preparer *p, const char *format, ...) {
    Drover__SweepSpec *spec = p->variant->sweep;
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    for (size_t i = 0; i < spec->n_notes; i++)
        if (strcmp(spec->notes[i], text) == 0)
            return;
    char *note = arena_strdup(p->memory, text);
    char **notes = preparer_list_with_room(p, spec->notes, spec->n_notes);
    if (note && notes) {
        spec->notes = notes;
        notes[spec->n_notes++] = note;
    }
}

static Drover__SweepPrecision *add_precision(preparer *p, Drover__SweepCase *work,
                                             drover_precision precision) {
    Drover__SweepPrecision *added = CODEC_NEW(p->memory, SweepPrecision, sweep_precision);
    if (added) {
        added->precision = (Drover__Precision)precision;
        work->precisions[work->n_precisions++] = added;
    }
    return added;
}

Drover__SweepCase *sweep_add_case(preparer *p, config_workload workload, uint32_t batch_size) {
    Drover__SweepSpec *spec = p->variant->sweep;
    const config_precisions *listed = &p->config->sweep->precisions;
    Drover__SweepCase *work = CODEC_NEW(p->memory, SweepCase, sweep_case);
    Drover__SweepCase **cases = preparer_list_with_room(p, spec->cases, spec->n_cases);
    Drover__SweepPrecision **precisions = ARENA_NEW(p->memory, Drover__SweepPrecision *, listed->count + 1);
    if (!work || !cases || !precisions)
        return NULL;
    work->workload = (char *)config_workload_name(workload);
    work->batch_size = batch_size;
    work->precisions = precisions;
    Drover__SweepPrecision *fp32 = add_precision(p, work, DROVER_PRECISION_FP32);
    for (size_t i = 0; i < listed->count; i++) {
        drover_precision precision = listed->items[i];
        Drover__SweepPrecision *added =
            precision == DROVER_PRECISION_FP32 ? fp32 : add_precision(p, work, precision);
        if (!fp32 || !added)
            return NULL;
        added->reported = true;
    }
    spec->cases = cases;
    cases[spec->n_cases++] = work;
    return work;
}
