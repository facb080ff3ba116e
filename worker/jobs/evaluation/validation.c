/* Scores one shard of an MNLI split. */
#include <math.h>

#include <drover/eval.h>

#include "common/clock.h"
#include "common/mnli.h"
#include "proto/conventions.h"
#include "worker/jobs/evaluation/score.h"
#include "worker/jobs/inputs.h"
#include "worker/jobs/outputs.h"

/* Between pieces the job reports, and can be stopped. A piece is this many tokens times parameters, within
 * bounds: a smaller one would not repay the reading of the weights. */
#define PIECE_WORK 2e11
#define PIECE_MIN_TOKENS 512
#define PIECE_MAX_TOKENS 4096

typedef struct {
    job_context *job;
    const Drover__ValidationJob *spec;
    drover_model *model;
    drover_example *rows; /* [spec->n_rows] */
    float *logits;        /* [spec->n_rows, MNLI_LABELS] */
    uint32_t head_rows[MNLI_LABELS];
    uint64_t scored, correct;
} shard;

static drover_status check_job(const Drover__ValidationJob *spec, drover_error *err) {
    const Drover__ValidationScorer *scorer = spec->scorer;
    bool sound = spec->model && spec->examples && scorer &&
                 (scorer->n_head_rows ? scorer->n_head_rows : scorer->n_answer_tokens) == MNLI_LABELS;
    for (size_t i = 0; sound && i < scorer->n_head_rows; i++)
        sound = scorer->head_rows[i] < MNLI_LABELS;
    return sound ? DROVER_OK : error_input(err, "the validation job is malformed");
}

static drover_status load_rows(shard *s, drover_error *err) {
    const drover_example *all = NULL;
    size_t count = 0;
    TRY(job_open_examples(s->job, s->spec->examples, &all, &count, err));
    s->rows = ARENA_NEW(job_memory(s->job), drover_example, s->spec->n_rows);
    s->logits = ARENA_NEW(job_memory(s->job), float, s->spec->n_rows *MNLI_LABELS);
    if (!s->rows || !s->logits)
        return error_memory(err);
    for (size_t i = 0; i < s->spec->n_rows; i++) {
        if (s->spec->rows[i] >= count)
            return error_input(err, "the shard names row %u, of only %zu", s->spec->rows[i], count);
        s->rows[i] = all[s->spec->rows[i]];
    }
    return DROVER_OK;
}

static drover_status attach_adapter(shard *s, drover_error *err) {
    const Drover__Result *stage = job_parent(s->job, 0);
    const Drover__Folder *folder = s->spec->scorer->adapter;
    const drover_model_info *base = drover_model_get_info(s->model);
    drover_adapter *adapter = NULL;
    if (stage) {
        TRY(inputs_load_adapter(s->job, stage->files, stage->n_files, STAGE_ADAPTER_PREFIX, base, &adapter,
                                err));
    } else if (folder) {
        TRY(inputs_load_adapter(s->job, folder->files, folder->n_files, "", base, &adapter, err));
    } else {
        return DROVER_OK;
    }
    const drover_adapter *frozen = adapter;
    drover_status status = drover_model_attach(s->model, &frozen, 1, NULL, err);
    /* A stage's head may come from an init_adapter, whose labels can be in any order. */
    if (status == DROVER_OK && stage && s->spec->scorer->n_head_rows && drover_adapter_label_count(adapter))
        status = evaluation_find_labels(adapter, s->head_rows, err);
    drover_adapter_free(adapter);
    return status;
}

static drover_status score_rows(const shard *s, size_t start, size_t count, drover_error *err) {
    const Drover__ValidationScorer *scorer = s->spec->scorer;
    float *logits = s->logits + start * MNLI_LABELS;
    if (scorer->n_head_rows == 0) {
        return drover_eval_choices(s->model, s->rows + start, count, scorer->answer_tokens, MNLI_LABELS,
                                   logits, err);
    }
    if (drover_model_label_count(s->model) != MNLI_LABELS)
        return error_input(err, "the target has no three-way head");
    TRY(drover_eval_classify(s->model, s->rows + start, count, logits, err));
    for (float *row = logits; row < logits + count * MNLI_LABELS; row += MNLI_LABELS) {
        const float head[MNLI_LABELS] = {row[0], row[1], row[2]};
        for (int i = 0; i < MNLI_LABELS; i++)
            row[i] = head[s->head_rows[i]];
    }
    return DROVER_OK;
}

static drover_status count_row(shard *s, size_t index, drover_error *err) {
    const float *logits = s->logits + index * MNLI_LABELS;
    int32_t best = 0;
    for (int32_t i = 0; i < MNLI_LABELS; i++) {
        if (!isfinite(logits[i])) {
            return error_set(err, DROVER_ERROR_FAILED, "the row with index %u has a logit that is not finite",
                             s->spec->rows[index]);
        }
        best = logits[i] > logits[best] ? i : best;
    }
    s->scored += s->rows[index].label >= 0;
    s->correct += s->rows[index].label == best;
    return DROVER_OK;
}

static void report(const shard *s, size_t done, double started_s) {
    Drover__Figure correct = DROVER__FIGURE__INIT;
    correct.name = "correct";
    correct.value = (double)s->correct;
    Drover__Figure scored = DROVER__FIGURE__INIT;
    scored.name = "scored";
    scored.value = (double)s->scored;
    Drover__Figure *figures[] = {&correct, &scored};

    Drover__Progress progress = DROVER__PROGRESS__INIT;
    progress.done = done;
    progress.total = s->spec->n_rows;
    progress.unit = "row";
    progress.rate = done ? (double)done / (clock_now_s() - started_s) : 0;
    progress.figures = figures;
    progress.n_figures = ARRAY_COUNT(figures);
    job_progress(s->job, &progress);
}

static bool start_alike(const drover_example *a, const drover_example *b) {
    return a->length > 1 && b->length > 1 && a->tokens[0] == b->tokens[0] && a->tokens[1] == b->tokens[1];
}

/* A piece runs on a little rather than part two rows that may share a premise. */
static size_t piece_end(const shard *s, size_t start) {
    double fitting = PIECE_WORK / (double)drover_model_get_info(s->model)->parameters;
    size_t most = (size_t)fmin(fmax(fitting, PIECE_MIN_TOKENS), PIECE_MAX_TOKENS);
    size_t tokens = s->rows[start].length;
    size_t end = start + 1;
    while (end < s->spec->n_rows &&
           tokens < (start_alike(&s->rows[end - 1], &s->rows[end]) ? most + most / 4 : most))
        tokens += s->rows[end++].length;
    return end;
}

static drover_status score_shard(shard *s, drover_error *err) {
    double started_s = clock_now_s();
    report(s, 0, started_s);
    for (size_t start = 0, end = 0; start < s->spec->n_rows; start = end) {
        if (job_stopping(s->job))
            return error_set(err, DROVER_ERROR_INTERRUPTED, "stopped");
        end = piece_end(s, start);
        TRY(score_rows(s, start, end - start, err));
        for (size_t i = start; i < end; i++)
            TRY(count_row(s, i, err));
        report(s, end, started_s);
    }
    return DROVER_OK;
}

static drover_status add_scores(const shard *s, drover_error *err) {
    Drover__ValidationScores scores = DROVER__VALIDATION_SCORES__INIT;
    hash256 job_hash = codec_hash(&s->spec->base, CODEC_WITHOUT_INCIDENTAL);
    scores.job_hash = (ProtobufCBinaryData){HASH_BYTES, job_hash.bytes};
    hash256 parent_hash;
    const Drover__Result *stage = job_parent(s->job, 0);
    if (stage) {
        Drover__Folder files = DROVER__FOLDER__INIT;
        files.files = stage->files;
        files.n_files = stage->n_files;
        parent_hash = codec_hash(&files.base, CODEC_WITHOUT_INCIDENTAL);
        scores.parent_hash = (ProtobufCBinaryData){HASH_BYTES, parent_hash.bytes};
    }
    scores.rows = s->spec->rows;
    scores.n_rows = s->spec->n_rows;
    scores.logits = s->logits;
    scores.n_logits = s->spec->n_rows * MNLI_LABELS;
    return outputs_add_message(s->job, "scores", &scores.base, err);
}

drover_status job_run_validation(job_context *job, drover_error *err) {
    shard s = {.job = job, .spec = job_spec(job)->validation};
    TRY(check_job(s.spec, err));
    for (size_t i = 0; i < s.spec->scorer->n_head_rows; i++)
        s.head_rows[i] = s.spec->scorer->head_rows[i];
    TRY(load_rows(&s, err));
    TRY(job_open_model(job, s.spec->model, &s.model, err));
    TRY(attach_adapter(&s, err));
    TRY(score_shard(&s, err));
    return add_scores(&s, err);
}
