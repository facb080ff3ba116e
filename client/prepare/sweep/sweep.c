/* `precision_sweep` as a message: a case for each workload on each input, and the commands. */
#include "client/prepare/sweep/sweep.h"

#include "client/prepare/needs.h"

enum { MAX_COMBINATIONS = 10000 };

static drover_status (*const preparers[])(preparer *p, config_workload workload, drover_error *err) = {
    [CONFIG_WORKLOAD_GENERATE] = sweep_prepare_models,  [CONFIG_WORKLOAD_LORA_STEP] = sweep_prepare_models,
    [CONFIG_WORKLOAD_CLASSIFY] = sweep_prepare_models,  [CONFIG_WORKLOAD_PERPLEXITY] = sweep_prepare_models,
    [CONFIG_WORKLOAD_SEQ2SEQ] = sweep_prepare_seq2seq,  [CONFIG_WORKLOAD_RESNET18] = sweep_prepare_resnet18,
    [CONFIG_WORKLOAD_COMMAND] = sweep_prepare_commands,
};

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
    spec->absent_timeout_s = section->absent_timeout_s;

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
    return prepare_worker_labels(p->memory, &section->labels, &spec->labels, &spec->n_labels, err);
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
