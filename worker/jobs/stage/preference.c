#include "worker/jobs/stage/preference.h"

#include <drover/preference.h>
#include <math.h>
#include <stdlib.h>

#include "common/text.h"

static drover_status read_shard(job_context *job, const Drover__Result *shard, float *scores, size_t rows,
                                arena *scratch, drover_error *err) {
    const Drover__Blob *file = codec_find_file(shard->files, shard->n_files, "answers");
    if (!file)
        return error_input(err, "a shard of the reference has no answers");
    const Drover__Answers *answers =
        blob_store_read_message(job_store(job), file, &drover__answers__descriptor, scratch, err);
    if (!answers)
        return error_status(err);
    for (size_t i = 0; i < answers->n_numbers; i++) {
        uint32_t row = answers->numbers[i];
        if (i >= answers->n_loglikelihoods || row >= rows || !isnan(scores[row]))
            return error_input(err, "a shard of the reference was scored for other pairs");
        scores[row] = (float)answers->loglikelihoods[i];
    }
    return DROVER_OK;
}

static drover_status load_reference(const stage_setup *stage, stage_rows *rows, drover_error *err) {
    const Drover__Preference *spec = stage->spec->preference;
    size_t end = 0, count = rows == &stage->rows ? spec->reference_shards : spec->eval_reference_shards;
    while (job_parent(stage->job, end))
        end++;
    if ((size_t)spec->reference_shards + spec->eval_reference_shards > end)
        return error_input(err, "the stage lacks its reference");
    end -= rows == &stage->rows ? spec->eval_reference_shards : 0;

    float *scores = ARENA_NEW(job_memory(stage->job), float, rows->count);
    if (!scores)
        return error_memory(err);
    for (size_t row = 0; row < rows->count; row++)
        scores[row] = NAN;
    for (size_t i = end - count; i < end; i++) {
        arena scratch = {0};
        drover_status status =
            read_shard(stage->job, job_parent(stage->job, i), scores, rows->count, &scratch, err);
        arena_free(&scratch);
        TRY(status);
    }
    for (size_t row = 0; row < rows->count; row++)
        if (!isfinite(scores[row]))
            return error_set(err, DROVER_ERROR_FAILED, "the reference has no finite score for pair %zu",
                             row / 2 + 1);
    rows->targets = scores;
    return DROVER_OK;
}

/* Rows lie end to end in their blob, so a pair is its chosen row made longer. */
drover_status stage_preference_pair_up(stage_setup *stage, stage_rows *rows, drover_error *err) {
    if (rows->count % 2)
        return error_input(err, "the stage's rows are not pairs");
    TRY(load_reference(stage, rows, err));
    rows->count /= 2;
    for (size_t i = 0; i < rows->count; i++) {
        drover_example pair = rows->items[2 * i];
        pair.second_start = pair.length;
        pair.length += rows->items[2 * i + 1].length;
        pair.label = (int32_t)i;
        pair.id = i;
        rows->items[i] = pair;
    }
    return DROVER_OK;
}

drover_status stage_preference_evaluate(const stage_setup *stage, const drover_example *pairs, size_t count,
                                        double *loss, drover_rewards *sums, drover_error *err) {
    float *scores = calloc(count, 2 * sizeof *scores);
    drover_status status =
        scores ? drover_eval_pairs(stage->model, pairs, count, scores, err) : error_memory(err);
    for (size_t i = 0; i < count && status == DROVER_OK; i++) {
        drover_preference pair = drover_preference_of(stage->spec->preference->beta, scores + 2 * i,
                                                      stage->eval_rows.targets + 2 * (size_t)pairs[i].label);
        *loss += pair.loss;
        sums->chosen += pair.chosen_reward;
        sums->rejected += pair.rejected_reward;
        sums->accuracy += pair.correct;
    }
    free(scores);
    return status;
}

void stage_preference_append(buffer *line, const char *prefix, const drover_rewards *rewards) {
    static const char *const NAMES[] = {"chosen", "rejected", "margin", "accuracy"};
    const double values[] = {rewards->chosen, rewards->rejected, rewards->chosen - rewards->rejected,
                             rewards->accuracy};
    char text[TEXT_NUMBER_BYTES];
    for (size_t i = 0; i < ARRAY_COUNT(NAMES); i++)
        buffer_printf(line, ", \"%sreward_%s\": %s", prefix, NAMES[i],
                      isfinite(values[i]) ? text_from_double(values[i], text) : "null");
}
