#include "coordinator/aggregate/evaluation/merge.h"

#include <math.h>
#include <string.h>

#define NOT_SCORED (-1)

static bool same_bytes(ProtobufCBinaryData a, ProtobufCBinaryData b) {
    return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

static bool answers_its_job(const validation_shard *shard) {
    const Drover__ValidationScores *scores = shard->scores;
    hash256 asked = codec_hash(&shard->job->base, CODEC_WITHOUT_INCIDENTAL);
    return same_bytes(scores->job_hash, (ProtobufCBinaryData){HASH_BYTES, asked.bytes}) &&
           scores->n_logits == scores->n_rows * MNLI_LABELS;
}

static drover_status place_rows(const Drover__ValidationScores *scores, validation_row *rows, size_t count,
                                drover_error *err) {
    for (size_t i = 0; i < scores->n_rows; i++) {
        uint32_t index = scores->rows[i];
        if (index >= count)
            return error_input(err, "a shard holds row %u, but the split has %zu rows", index, count);
        validation_row *row = &rows[index];
        if (row->prediction != NOT_SCORED)
            return error_input(err, "row %u was scored twice", index);
        for (size_t j = 0; j < MNLI_LABELS; j++) {
            row->logits[j] = scores->logits[i * MNLI_LABELS + j];
            if (!isfinite(row->logits[j]))
                return error_input(err, "row %u has a logit that is not finite", index);
        }
        row->prediction = validation_predict(row->logits);
    }
    return DROVER_OK;
}

drover_status validation_merge(const Drover__ValidationSplit *split, const validation_shard *shards,
                               size_t shard_count, validation_row *rows, drover_error *err) {
    for (size_t i = 0; i < split->n_labels; i++) {
        rows[i] = (validation_row){.label = split->labels[i],
                                   .prediction = NOT_SCORED,
                                   .genre = split->n_genres ? split->genres[i] : 0};
    }
    for (size_t i = 0; i < shard_count; i++) {
        if (!answers_its_job(&shards[i]))
            return error_input(err, "shard %zu is foreign: it was scored for another job", i + 1);
        if (!same_bytes(shards[i].scores->parent_hash, shards[0].scores->parent_hash)) {
            return error_input(err, "shard %zu is foreign: it was scored with another adapter than shard 1",
                               i + 1);
        }
        TRY(place_rows(shards[i].scores, rows, split->n_labels, err));
    }
    for (size_t i = 0; i < split->n_labels; i++)
        if (rows[i].prediction == NOT_SCORED)
            return error_input(err, "row %zu is missing: no shard scored it", i);
    return DROVER_OK;
}
