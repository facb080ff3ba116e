#include "worker/jobs/stage/batches.h"

#include "common/random.h"

/* Keeps the shuffle's draws apart from the engine's, which start from the same seed and stage. */
#define SHUFFLE_DOMAIN 0x73687566666c65ULL

static size_t smaller(size_t a, size_t b) {
    return a < b ? a : b;
}

static size_t pieces(size_t count, size_t piece_size) {
    return (count + piece_size - 1) / piece_size;
}

drover_task stage_task(Drover__StageTask task) {
    switch (task) {
    case DROVER__STAGE_TASK__STAGE_TASK_CAUSAL_LM: return DROVER_TASK_CAUSAL_LM;
    case DROVER__STAGE_TASK__STAGE_TASK_MULTI_LABEL: return DROVER_TASK_MULTI_LABEL;
    case DROVER__STAGE_TASK__STAGE_TASK_REGRESS: return DROVER_TASK_REGRESS;
    case DROVER__STAGE_TASK__STAGE_TASK_DPO: return DROVER_TASK_DPO;
    default: return DROVER_TASK_CLASSIFY;
    }
}

drover_status stage_batches_init(stage_batches *batches, const Drover__StageJob *spec,
                                 const drover_example *rows, size_t count, arena *memory, drover_error *err) {
    if (count == 0 || spec->batch_size == 0 || spec->micro_batch_size == 0)
        return error_input(err, "the stage has no rows, or a batch size of 0");
    *batches = (stage_batches){.spec = spec, .all = rows, .all_count = count};
    batches->order = ARENA_NEW(memory, uint32_t, count);
    batches->rows = ARENA_NEW(memory, drover_example, smaller(count, spec->batch_size));
    return arena_status(memory, err);
}

static void order_epoch(stage_batches *batches, uint64_t epoch) {
    const Drover__StageJob *spec = batches->spec;
    batches->epoch = epoch;
    for (size_t i = 0; i < batches->all_count; i++)
        batches->order[i] = (uint32_t)i;
    if (!spec->shuffle)
        return;
    uint64_t stage_key = random_at(random_at(spec->seed, SHUFFLE_DOMAIN), spec->index);
    random_stream stream = {.key = random_at(stage_key, epoch)};
    random_shuffle(&stream, batches->order, batches->all_count);
}

void stage_batches_select(stage_batches *batches, uint64_t step) {
    const Drover__StageJob *spec = batches->spec;
    size_t epoch_steps = pieces(batches->all_count, spec->batch_size);
    uint64_t epoch = (step - 1) / epoch_steps + 1;
    if (epoch != batches->epoch)
        order_epoch(batches, epoch);
    size_t first = (step - 1) % epoch_steps * spec->batch_size;
    batches->step = step;
    batches->count = smaller(batches->all_count - first, spec->batch_size);
    batches->micro_batches = pieces(batches->count, spec->micro_batch_size);
    for (size_t i = 0; i < batches->count; i++)
        batches->rows[i] = batches->all[batches->order[first + i]];
    batches->targets = drover_count_targets(stage_task(spec->task), batches->rows, batches->count);
}

size_t stage_batches_most_micro(const stage_batches *batches) {
    return pieces(smaller(batches->all_count, batches->spec->batch_size), batches->spec->micro_batch_size);
}

const drover_example *stage_batches_micro(const stage_batches *batches, size_t index, size_t *count) {
    size_t first = index * batches->spec->micro_batch_size;
    *count = smaller(batches->count - first, batches->spec->micro_batch_size);
    return batches->rows + first;
}

uint64_t stage_batches_tokens(const stage_batches *batches, size_t index) {
    size_t count;
    const drover_example *rows = stage_batches_micro(batches, index, &count);
    uint64_t tokens = 0;
    for (size_t i = 0; i < count; i++)
        tokens += rows[i].length;
    return tokens;
}
