#include "client/prepare/sweep/nets.h"

#include "common/text.h"
#include "proto/names.h"

#include "common/random.h"

uint32_t *sweep_nets_sample(const preparer *p, arena *memory, uint64_t wanted, size_t *count) {
    uint32_t *rows = ARENA_NEW(memory, uint32_t, *count);
    if (!rows)
        return NULL;
    for (size_t i = 0; i < *count; i++)
        rows[i] = (uint32_t)i;
    random_shuffle(&(random_stream){.key = p->config->experiment.seed}, rows, *count);
    wanted = wanted > SWEEP_NETS_QUALITY_ROWS ? wanted : SWEEP_NETS_QUALITY_ROWS;
    *count = wanted < *count ? wanted : *count;
    return rows;
}

drover_status sweep_nets_add_case(preparer *p, const sweep_net_case *added, drover_error *err) {
    const char *name = config_workload_name(added->workload);
    Drover__SweepCase *work = sweep_add_case(p, added->workload, added->batch_size);
    if (!work)
        return error_memory(err);
    TRY(preparer_add_message(p, added->input, &work->examples, err));
    size_t first_rows = added->rows < SWEEP_NETS_QUALITY_ROWS ? added->rows : SWEEP_NETS_QUALITY_ROWS;
    work->quality_rows = (uint32_t)(added->held_out ? added->held_out : first_rows);

    size_t kept = 0;
    bool reported = false;
    const char *skipped = "";
    for (size_t i = 0; i < work->n_precisions; i++) {
        Drover__SweepPrecision *precision = work->precisions[i];
        const char *word = names_precision(precision->precision);
        if (text_starts_with(word, "int")) {
            sweep_note(p, "%s is skipped for %s: it is for frozen weights, and this net has none", word,
                       name);
            skipped = word;
            continue;
        }
        precision->memory_bytes = added->memory_bytes + 3 * work->examples->size;
        reported |= precision->reported;
        work->precisions[kept++] = precision;
    }
    work->n_precisions = kept;
    if (reported)
        return DROVER_OK;
    p->variant->sweep->n_cases--;
    const config_sweep *section = p->config->sweep;
    for (size_t i = 0; i < section->workloads.count; i++)
        if (section->workloads.items[i] != CONFIG_WORKLOAD_SEQ2SEQ &&
            section->workloads.items[i] != CONFIG_WORKLOAD_RESNET18)
            return DROVER_OK;
    return error_input(err, "%s: %s cannot run in %s, and no floating-point precision is listed",
                       config_where(p->config, &section->precisions), name, skipped);
}
