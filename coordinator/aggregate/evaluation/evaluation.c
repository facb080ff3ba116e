#include "coordinator/aggregate/evaluation/evaluation.h"

#include <math.h>
#include <string.h>

#include "coordinator/aggregate/figures.h"
#include "proto/conventions.h"

/* The shards of one measure, of one dataset, after one stage. */
typedef struct {
    const aggregate_use *shards;
    size_t shard_count;
} measure;

typedef struct {
    uint32_t after, dataset;
    const char *after_name, *dataset_name;
    const Drover__EvaluationSpec *spec;
    json_t *entry; /* In the table. */
} cell;

void *evaluation_read_message(const aggregator *a, const aggregate_job *job, const char *name,
                              const ProtobufCMessageDescriptor *type, drover_error *err) {
    const Drover__Blob *blob = codec_find_file(job->result->files, job->result->n_files, name);
    if (!blob) {
        error_write(err, DROVER_ERROR_INPUT, "the result of '%s' has no file '%s'", job->job->name, name);
        return NULL;
    }
    return blob_store_read_message(a->store, blob, type, a->memory, err);
}

/* No shards unless all have results. */
static measure find_measure(const aggregator *a, const cell *c, bool replies) {
    size_t count;
    const aggregate_use *uses = aggregator_uses(a, DROVER__JOB__KIND_EVALUATION, &count);
    measure found = {0};
    for (size_t i = 0; i < count; i++) {
        const uint32_t *place = uses[i].place;
        if (uses[i].place_count != EVALUATION_PLACES || place[EVALUATION_AFTER] != c->after ||
            place[EVALUATION_DATASET] != c->dataset || place[EVALUATION_REPLIES] != replies)
            continue;
        if (!uses[i].job->result)
            return (measure){0};
        if (found.shard_count++ == 0)
            found.shards = &uses[i];
    }
    return found;
}

static drover_status read_scores(const aggregator *a, const aggregate_job *job,
                                 const Drover__EvaluationScores **scores, drover_error *err) {
    const Drover__EvaluationScores *read = *scores =
        evaluation_read_message(a, job, "scores", &drover__evaluation_scores__descriptor, err);
    if (!read)
        return error_status(err);
    const Drover__EvaluationJob *shard = job->job->evaluation;
    bool fits = shard->max_new_tokens ? read->n_replies == shard->rows
                                      : read->n_losses == shard->rows && read->n_targets == shard->rows;
    return fits && read->correct <= shard->rows
               ? DROVER_OK
               : error_input(err, "the result of '%s' does not have its %u rows", job->job->name,
                             shard->rows);
}

static drover_status add_loss(aggregator *a, cell *c, drover_error *err) {
    measure m = find_measure(a, c, false);
    double total = 0, targets = 0, correct = 0;
    for (size_t i = 0; i < m.shard_count; i++) {
        const Drover__EvaluationScores *scores;
        TRY(read_scores(a, m.shards[i].job, &scores, err));
        for (size_t row = 0; row < scores->n_losses; row++) {
            total += scores->losses[row];
            targets += scores->targets[row];
        }
        correct += scores->correct;
    }
    if (m.shard_count == 0)
        return DROVER_OK;
    if (!isfinite(total))
        aggregator_warn(a, "the loss of %s on the eval_dataset of %s is not finite", c->after_name,
                        c->dataset_name);
    figures_set(&c->entry, "loss", json_from_double(total / targets));
    if (c->spec->loss->mnli && isfinite(total))
        figures_set(&c->entry, "accuracy", json_from_double(correct / c->spec->loss->rows));
    return DROVER_OK;
}

static drover_status read_texts(const aggregator *a, const Drover__EvaluationSpec *spec,
                                const Drover__ReplyTexts **texts, drover_error *err) {
    const Drover__ReplyTexts *read = *texts =
        blob_store_read_message(a->store, spec->texts, &drover__reply_texts__descriptor, a->memory, err);
    if (!read)
        return error_status(err);
    size_t rows = spec->replies->rows;
    return read->n_prompts == rows && read->n_references == rows &&
                   read->n_answers == (spec->exact_match ? rows : 0)
               ? DROVER_OK
               : error_input(err, "an eval_dataset's texts do not fit its prompts");
}

/* Returns whether the answer is the expected one. */
static bool write_reply(buffer *out, const Drover__ReplyTexts *texts, size_t row,
                        const Drover__EvaluationReply *reply) {
    json_t *line =
        json_pack("{sI so so so}", "index", (json_int_t)row, "prompt", json_from_text(texts->prompts[row]),
                  "reference", json_from_text(texts->references[row]), "reply", json_from_text(reply->text));
    bool match = texts->n_answers && reply->answered && strcmp(reply->answer, texts->answers[row]) == 0;
    if (texts->n_answers)
        figures_merge(&line,
                      json_pack("{so so sb}", "expected", json_from_text(texts->answers[row]), "answer",
                                json_from_text(reply->answered ? reply->answer : NULL), "match", match));
    json_write(out, line, 0);
    buffer_append_byte(out, '\n');
    json_decref(line);
    return match;
}

/* `samples` are those of the cell's dataset. */
static drover_status note_sample(const cell *c, json_t *samples, size_t row, const char *reply,
                                 drover_error *err) {
    const char *key = c->after == c->dataset ? "before" : c->after == c->dataset + 1 ? "after" : NULL;
    if (!key || row >= json_array_size(samples))
        return DROVER_OK;
    return json_object_set_new(json_array_get(samples, row), key, json_from_text(reply)) == 0
               ? DROVER_OK
               : error_memory(err);
}

static drover_status write_replies(aggregator *a, cell *c, const Drover__ReplyTexts *texts, json_t *samples,
                                   buffer *out, drover_error *err) {
    measure m = find_measure(a, c, true);
    size_t row = 0, matches = 0;
    for (size_t i = 0; i < m.shard_count; i++) {
        const Drover__EvaluationScores *scores;
        TRY(read_scores(a, m.shards[i].job, &scores, err));
        for (size_t j = 0; j < scores->n_replies && row < texts->n_prompts; j++, row++) {
            matches += write_reply(out, texts, row, scores->replies[j]);
            TRY(note_sample(c, samples, row, scores->replies[j]->text, err));
        }
    }
    if (row == 0)
        return DROVER_OK;
    char name[PATH_MAX];
    TRY(path_format(name, err, "evaluation/%s/%s.jsonl", c->after_name, c->dataset_name));
    figures_set(&c->entry, "replies", json_string(name));
    if (c->spec->exact_match)
        figures_set(&c->entry, "exact_match", json_from_double((double)matches / (double)row));
    return aggregator_add_file(a, name, out, err);
}

static drover_status score_cell(aggregator *a, cell *c, const Drover__ReplyTexts *texts, json_t *samples,
                                drover_error *err) {
    c->entry = json_pack("{ss ss sI sn sn sn sn}", "after", c->after_name, "dataset", c->dataset_name, "rows",
                         (json_int_t)c->spec->loss->rows, "loss", "accuracy", "exact_match", "replies");
    TRY(add_loss(a, c, err));
    if (!texts)
        return DROVER_OK;
    buffer lines = {0};
    drover_status status = write_replies(a, c, texts, samples, &lines, err);
    buffer_free(&lines);
    return status;
}

/* Takes over the cell's entry. */
static drover_status place_cell(aggregator *a, const cell *c, drover_error *err) {
    if (json_array_append_new(json_object_get(a->summary, "forgetting"), c->entry) != 0)
        return error_memory(err);
    if (c->after != c->dataset + 1)
        return DROVER_OK;
    json_t *own = json_pack("{sO sO sO}", "eval_loss", json_object_get(c->entry, "loss"), "eval_accuracy",
                            json_object_get(c->entry, "accuracy"), "exact_match",
                            json_object_get(c->entry, "exact_match"));
    json_t *stage = json_array_get(json_object_get(a->summary, "stages"), c->dataset);
    return json_object_update_new(stage, own) == 0 ? DROVER_OK : error_memory(err);
}

/* One stage's eval_dataset. */
typedef struct {
    const Drover__ReplyTexts *texts; /* NULL without replies. */
    json_t *samples;                 /* Shares its items with the summary's. */
} column;

static drover_status open_column(aggregator *a, const Drover__StageSpec *stage, column *col,
                                 drover_error *err) {
    if (!stage->evaluation || !stage->evaluation->replies)
        return DROVER_OK;
    TRY(read_texts(a, stage->evaluation, &col->texts, err));
    col->samples = json_array();
    for (size_t i = 0; i < stage->evaluation->samples; i++)
        figures_append(&col->samples,
                       json_pack("{ss so so sn sn}", "stage", stage->name, "prompt",
                                 json_from_text(col->texts->prompts[i]), "reference",
                                 json_from_text(col->texts->references[i]), "before", "after"));
    return json_array_extend(json_object_get(a->summary, "samples"), col->samples) == 0 ? DROVER_OK
                                                                                        : error_memory(err);
}

static drover_status fill_table(aggregator *a, column *columns, drover_error *err) {
    const Drover__StagesSpec *all = a->variant->stages;
    for (size_t i = 0; i < all->n_stages; i++)
        TRY(open_column(a, all->stages[i], &columns[i], err));
    for (uint32_t after = all->score_base ? 0 : 1; after <= all->n_stages; after++) {
        for (uint32_t dataset = 0; dataset < all->n_stages; dataset++) {
            cell c = {.after = after,
                      .dataset = dataset,
                      .after_name = after ? all->stages[after - 1]->name : "base",
                      .dataset_name = all->stages[dataset]->name,
                      .spec = all->stages[dataset]->evaluation};
            if (!c.spec)
                continue;
            if (score_cell(a, &c, columns[dataset].texts, columns[dataset].samples, err) != DROVER_OK) {
                json_decref(c.entry);
                return error_status(err);
            }
            TRY(place_cell(a, &c, err));
        }
    }
    return DROVER_OK;
}

drover_status aggregate_evaluations(aggregator *a, drover_error *err) {
    size_t count = a->variant->stages->n_stages;
    column *columns = ARENA_NEW(a->memory, column, count);
    if (!columns || json_object_update_new(a->summary, json_pack("{s[] s[]}", "forgetting", "samples")) != 0)
        return error_memory(err);
    drover_status status = fill_table(a, columns, err);
    for (size_t i = 0; i < count; i++)
        json_decref(columns[i].samples);
    return status;
}
