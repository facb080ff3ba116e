/* `precision_sweep` as a message: a case for each workload on each input, and the commands. */
#include "client/prepare/sweep/sweep.h"

#include <stdio.h>
#include <string.h>

enum { MAX_COMBINATIONS = 10000 };

static drover_status (*const preparers[])(preparer *p, config_workload workload, drover_error *err) = {
    [CONFIG_WORKLOAD_GENERATE] = sweep_prepare_models,  [CONFIG_WORKLOAD_LORA_STEP] = sweep_prepare_models,
    [CONFIG_WORKLOAD_CLASSIFY] = sweep_prepare_models,  [CONFIG_WORKLOAD_PERPLEXITY] = sweep_prepare_models,
    [CONFIG_WORKLOAD_SEQ2SEQ] = sweep_prepare_seq2seq,  [CONFIG_WORKLOAD_RESNET18] = sweep_prepare_resnet18,
    [CONFIG_WORKLOAD_COMMAND] = sweep_prepare_commands,
};

/* An array of pointers with room for one more. It doubles whenever its count is a power of two. */
static void *with_room(arena *memory, void *items, size_t count) {
    if (count & (count - 1))
        return items;
    void *larger = ARENA_NEW(memory, void *, count ? 2 * count : 1);
    return larger && count ? memcpy(larger, items, count * sizeof(void *)) : larger;
}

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
    char **notes = with_room(p->memory, spec->notes, spec->n_notes);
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
    Drover__SweepCase **cases = with_room(p->memory, spec->cases, spec->n_cases);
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

static drover_status copy_settings(preparer *p, Drover__SweepSpec *spec, drover_error *err) {
    const config_sweep *section = p->config->sweep;
    spec->rounds = CODEC_NEW(p->memory, SweepRounds, sweep_rounds);
    spec->bounds = CODEC_NEW(p->memory, SweepBounds, sweep_bounds);
    spec->backends = ARENA_NEW(p->memory, Drover__Backend, section->backends.count);
    spec->threads = section->threads.count ? section->threads.items : ARENA_NEW(p->memory, uint32_t, 1);
    if (!spec->rounds || !spec->bounds || !spec->backends || !spec->threads)
        return error_memory(err);
    spec->n_threads = section->threads.count ? section->threads.count : 1;
    for (; spec->n_backends < section->backends.count; spec->n_backends++)
        spec->backends[spec->n_backends] = (Drover__Backend)section->backends.items[spec->n_backends];
    spec->placement = (Drover__SweepSpec__Placement)section->placement;

    spec->rounds->warmup = section->warmup;
    spec->rounds->repeats = section->repeats;
    spec->rounds->new_tokens = section->new_tokens;
    spec->rounds->train_steps = section->train_steps;
    spec->rounds->log_steps = section->log_steps;
    spec->rounds->seed = p->config->experiment.seed;

    spec->bounds->max_kl = section->quality.max_kl;
    spec->bounds->min_top1_agreement = section->quality.min_top1_agreement;
    spec->bounds->max_perplexity_increase = section->quality.max_perplexity_increase;
    spec->bounds->max_loss_drift = section->quality.max_loss_drift;
    spec->bounds->layer_tolerance = section->layer_tolerance;
    return DROVER_OK;
}

static void preview(const Drover__SweepSpec *spec, buffer *out) {
    for (size_t i = 0; i < spec->n_cases; i++) {
        const Drover__SweepCase *work = spec->cases[i];
        buffer_printf(out, "Sweep of %s%s%s, batch %u", work->workload, *work->model_name ? " on " : "",
                      work->model_name, work->batch_size);
        if (work->sequence_length)
            buffer_printf(out, ", length %u", work->sequence_length);
        for (size_t j = 0; j < work->n_precisions; j++) {
            buffer_printf(out, "%s %s", j ? "," : ":",
                          drover_precision_name((drover_precision)work->precisions[j]->precision));
        }
        buffer_append_byte(out, '\n');
    }
    for (size_t i = 0; i < spec->n_commands; i++) {
        buffer_append_text(out, "Command:");
        for (size_t j = 0; j < spec->commands[i]->job->n_argv; j++)
            buffer_printf(out, " %s", spec->commands[i]->job->argv[j]);
        buffer_append_byte(out, '\n');
    }
    for (size_t i = 0; i < spec->n_notes; i++)
        buffer_printf(out, "%s\n", spec->notes[i]);
    buffer_append_byte(out, '\n');
}

/* Before any is prepared, since each holds its own input. */
static drover_status check_size(const config_sweep *section, drover_error *err) {
    size_t counts[] = {section->workloads.count, section->models.count, section->batch_size.count,
                       section->sequence_length.count, section->threads.count};
    size_t combinations = 1;
    for (size_t i = 0; i < ARRAY_COUNT(counts); i++) {
        combinations *= counts[i] ? counts[i] : 1;
        if (combinations > MAX_COMBINATIONS) {
            return error_input(
                err,
                "%s: the sweep has more than %d combinations of workloads, models, batch_size, "
                "sequence_length and threads",
                section->where, MAX_COMBINATIONS);
        }
    }
    return DROVER_OK;
}

drover_status prepare_sweep(preparer *p, drover_error *err) {
    const config_sweep *section = p->config->sweep;
    TRY(check_size(section, err));
    Drover__SweepSpec *spec = CODEC_NEW(p->memory, SweepSpec, sweep_spec);
    if (!spec)
        return error_memory(err);
    p->variant->sweep = spec;
    TRY(copy_settings(p, spec, err));
    for (size_t i = 0; i < section->workloads.count; i++) {
        config_workload workload = section->workloads.items[i];
        TRY(preparers[workload](p, workload, err));
    }
    if (p->preview)
        preview(spec, p->preview);
    return arena_status(p->memory, err);
}
