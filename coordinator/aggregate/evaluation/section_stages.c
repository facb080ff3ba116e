/* The forgetting table: a cell for each stage's eval_dataset after each stage. A cell has a piece for its
 * loss or its logits, and perhaps one for replies. */
#include "common/text.h"
#include "coordinator/aggregate/evaluation/samples.h"
#include "coordinator/aggregate/evaluation/sections.h"
#include "coordinator/aggregate/figures.h"

typedef struct {
    uint32_t after, dataset; /* The stages that the model has had, and the one whose eval_dataset it is. */
    json_t *entry;           /* Borrowed from the table. */
    json_t *samples;         /* The dataset's; shares its items with the summary's. */
} cell;

static bool is_of_dataset(const Drover__Task *task, uint32_t dataset) {
    return task->section == DROVER__TASK_SECTION__TASK_SECTION_STAGE && task->stage == dataset &&
           !task->common;
}

static bool has_replies(const Drover__Task *task) {
    return task->output == DROVER__TASK_OUTPUT__TASK_OUTPUT_GENERATE_UNTIL;
}

static const char *first_reference(const Drover__TaskRow *row) {
    return row->n_references ? row->references[0] : "";
}

/* ---- Replies ---- */

static json_t *reply_line(const piece *p, size_t index) {
    const Drover__TaskRow *row = p->rows[index];
    json_t *line = json_pack("{so so so so}", "index", figures_count(index), "prompt",
                             json_from_text(row->text), "reference", json_from_text(first_reference(row)),
                             "reply", json_from_text(p->answers.replies[p->first[index]]));
    const measure *match = piece_measure(p, "exact_match");
    if (match && match->count == p->row_count) {
        figures_merge(&line,
                      json_pack("{so so sb}", "expected", json_from_text(p->expected[index]), "answer",
                                json_from_text(p->filtered[index]), "match", match->terms[index] == 1));
    }
    if (match && match->count == p->row_count)
        figures_set(&line, "terms", samples_terms(p, index));
    if (!p->task->released)
        figures_set(&line, "cut", json_boolean(p->answers.cut[p->first[index]]));
    return line;
}

static drover_status add_replies(aggregator *a, const piece *p, const char *name, drover_error *err) {
    buffer lines = {0};
    for (size_t row = 0; row < p->row_count; row++)
        figures_write_line(&lines, reply_line(p, row));
    drover_status status = aggregator_add_file(a, name, &lines, err);
    buffer_free(&lines);
    return status;
}

static drover_status note_samples(const cell *c, const piece *p, drover_error *err) {
    const char *key = c->after == c->dataset ? "before" : c->after == c->dataset + 1 ? "after" : NULL;
    for (size_t row = 0; key && row < json_array_size(c->samples); row++) {
        json_t *reply = json_from_text(p->answers.replies[p->first[row]]);
        if (json_object_set_new(json_array_get(c->samples, row), key, reply) != 0)
            return error_memory(err);
    }
    return DROVER_OK;
}

/* NULL if memory runs out. */
static json_t *new_samples(const piece_list *all, uint32_t dataset) {
    json_t *samples = json_array();
    const piece *p = all->pieces;
    while (p < all->pieces + all->count && !(is_of_dataset(p->task, dataset) && has_replies(p->task)))
        p++;
    for (size_t i = 0; p < all->pieces + all->count && i < p->task->samples && i < p->row_count; i++) {
        const Drover__TaskRow *row = p->rows[i];
        json_t *sample = json_pack("{so so so sn sn}", "stage", json_from_text(p->task->name), "prompt",
                                   json_from_text(row->text), "reference",
                                   json_from_text(first_reference(row)), "before", "after");
        figures_append(&samples, sample);
    }
    return samples;
}

/* ---- Cells ---- */

static json_t *value_of(const piece *p, const char *name) {
    const measure *m = piece_measure(p, name);
    return m ? json_from_double(m->estimate.value) : json_null();
}

static json_t *piece_keys(const piece *p, const char *file) {
    if (has_replies(p->task)) {
        return json_pack("{so so so}", "exact_match", value_of(p, "exact_match"), "replies",
                         json_from_text(file), "cut", figures_count(p->cut));
    }
    json_t *seen = p->task->released ? json_null() : figures_count(p->scoring->seen_in_training);
    return json_pack("{so so so so}", "loss", value_of(p, "loss"), "accuracy", value_of(p, "acc"),
                     "seen_in_training", seen, "predictions", json_from_text(file));
}

static drover_status add_piece(aggregator *a, const cell *c, const piece *p, drover_error *err) {
    bool has_file = has_replies(p->task) || !p->task->released;
    const char *file = has_file ? arena_printf(a->memory, "%s/%s/%s.jsonl",
                                               p->answers.loglikelihoods ? "losses" : "evaluation",
                                               p->target->name, p->task->name)
                                : NULL;
    json_t *keys = piece_keys(p, file), *metrics = samples_metrics(p);
    if (p->answers.logits && has_file && c->after == c->dataset + 1)
        figures_set(&keys, "classes", samples_classes(p, "text", "text_pair"));
    int failures = json_object_update_new(c->entry, keys);
    for (const char *const *key = (const char *[]){"metrics", "ci95", NULL}; *key; key++)
        failures += json_object_update(json_object_get(c->entry, *key), json_object_get(metrics, *key));
    for (size_t i = 0; i < p->measure_count; i++) {
        failures += json_object_set_new(json_object_get(c->entry, "data_sha256"), p->measures[i].name,
                                        json_from_text(p->task->digest));
    }
    json_decref(metrics);
    if (failures || a->memory->failed)
        return error_memory(err);
    if (!has_replies(p->task))
        return file ? samples_add_file(a, p, file, err) : DROVER_OK;
    TRY(note_samples(c, p, err));
    return add_replies(a, p, file, err);
}

/* Gives a stage's entry a figure, unless NULL, and under "data_sha256" the rows that it was taken on. */
static drover_status set_figure(aggregator *a, uint32_t index, const char *key, json_t *value,
                                const char *rows, drover_error *err) {
    json_t *stage = json_array_get(json_object_get(a->summary, "stages"), index);
    json_t *added = json_pack("{so* s{so}}", key, value, "data_sha256", key, json_from_text(rows));
    bool sound = added && (!stage || json_object_update_recursive(stage, added) == 0);
    json_decref(added);
    return sound ? DROVER_OK : error_memory(err);
}

static drover_status copy_to_stage(aggregator *a, const cell *c, drover_error *err) {
    static const char *const KEYS[][3] = {/* In the stage, in the cell, and as a metric. */
                                          {"eval_loss", "loss", "loss"},
                                          {"eval_accuracy", "accuracy", "acc"},
                                          {"exact_match", "exact_match", "exact_match"}};
    for (size_t i = 0; i < ARRAY_COUNT(KEYS); i++) {
        TRY(set_figure(a, c->dataset, KEYS[i][0], json_incref(json_object_get(c->entry, KEYS[i][1])),
                       json_get_text(json_object_get(c->entry, "data_sha256"), KEYS[i][2], NULL), err));
    }
    json_t *own = json_pack("{sO sO sO?}", "eval_metrics", json_object_get(c->entry, "metrics"), "eval_ci95",
                            json_object_get(c->entry, "ci95"), "seen_in_training",
                            json_object_get(c->entry, "seen_in_training"));
    json_t *stage = json_array_get(json_object_get(a->summary, "stages"), c->dataset);
    bool sound = own && (!stage || json_object_update(stage, own) == 0);
    json_decref(own);
    return sound ? DROVER_OK : error_memory(err);
}

/* The mean loss of the first tenth of a stage's updates, and of the last. */
static drover_status add_loss_trend(aggregator *a, const aggregate_use *stage, drover_error *err) {
    json_t *entry = json_array_get(json_object_get(a->summary, "stages"), stage->place[0]);
    size_t steps = (size_t)json_get_integer(entry, "steps", 0), tenth = steps / 10, step = 0;
    if (!stage->job->result || tenth == 0)
        return DROVER_OK;
    buffer lines = {0};
    drover_status status = aggregator_read_lines(a, stage->job, &lines, err);
    double sums[2] = {0};
    for (const char *at = buffer_text(&lines), *end; (end = strchr(at, '\n')); at = end + 1, step++) {
        if (step >= tenth && step < steps - tenth)
            continue;
        json_t *line = json_try_parse(at, (size_t)(end - at));
        sums[step >= tenth] += figures_get(line, "loss");
        json_decref(line);
    }
    buffer_free(&lines);
    TRY(status);
    json_t *trend = json_pack("{so so}", "first_tenth_loss", json_from_double(sums[0] / (double)tenth),
                              "last_tenth_loss", json_from_double(sums[1] / (double)tenth));
    return json_object_update_new(entry, trend) == 0 ? DROVER_OK : error_memory(err);
}

/* The figures by which a grid may be ranked, and that are in no cell. */
static drover_status add_ranking_figures(aggregator *a, const piece_list *all, drover_error *err) {
    const Drover__StagesSpec *stages = a->variant->stages;
    for (uint32_t i = 0; i < stages->n_stages; i++) {
        char digest[HASH_TEXT_BYTES];
        hash256 hash = codec_blob_hash(stages->stages[i]->job->examples);
        TRY(set_figure(a, i, "train_loss", NULL, text_to_hex(hash.bytes, HASH_BYTES, digest), err));
    }
    for (const piece *p = all->pieces; p < all->pieces + all->count; p++)
        if (p->judged && p->task->common)
            TRY(set_figure(a, p->task->stage, "common_eval_loss", value_of(p, "loss"), p->task->digest, err));
    return DROVER_OK;
}

static drover_status add_cell(aggregator *a, const piece_list *all, cell *c, drover_error *err) {
    const Drover__Task *task = NULL;
    for (size_t i = 0; i < all->spec->n_tasks; i++)
        if (is_of_dataset(all->spec->tasks[i], c->dataset) && !has_replies(all->spec->tasks[i]))
            task = all->spec->tasks[i];
    if (!task)
        return DROVER_OK;
    const char *after = c->after ? a->variant->stages->stages[c->after - 1]->name : "base";
    c->entry = json_pack("{ss so so sn sn sn sn s{} s{} s{}}", "after", after, "dataset",
                         json_from_text(task->name), "rows", figures_count(task->row_count), "loss",
                         "accuracy", "exact_match", "replies", "metrics", "ci95", "data_sha256");
    if (json_array_append_new(json_object_get(a->summary, "forgetting"), c->entry) != 0)
        return error_memory(err);
    for (const piece *p = all->pieces; p < all->pieces + all->count; p++)
        if (p->judged && is_of_dataset(p->task, c->dataset) && p->target->stage == c->after)
            TRY(add_piece(a, c, p, err));
    return c->after == c->dataset + 1 ? copy_to_stage(a, c, err) : DROVER_OK;
}

static drover_status fill_table(aggregator *a, const piece_list *all, json_t *samples, drover_error *err) {
    const Drover__StagesSpec *stages = a->variant->stages;
    for (uint32_t dataset = 0; dataset < stages->n_stages; dataset++) {
        json_t *own = new_samples(all, dataset);
        if (json_array_append_new(samples, own) != 0 ||
            json_array_extend(json_object_get(a->summary, "samples"), own) != 0)
            return error_memory(err);
    }
    for (uint32_t after = stages->score_base ? 0 : 1; after <= stages->n_stages; after++)
        for (uint32_t dataset = 0; dataset < stages->n_stages; dataset++)
            TRY(add_cell(a, all, &(cell){after, dataset, NULL, json_array_get(samples, dataset)}, err));
    return DROVER_OK;
}

drover_status section_write_stages(aggregator *a, const piece_list *all, drover_error *err) {
    if (!a->variant->stages)
        return DROVER_OK;
    if (json_object_update_new(a->summary, json_pack("{s[] s[]}", "forgetting", "samples")) != 0)
        return error_memory(err);
    size_t count;
    const aggregate_use *jobs = aggregator_uses(a, DROVER__JOB__KIND_STAGE, &count);
    for (size_t i = 0; i < count; i++)
        TRY(add_loss_trend(a, &jobs[i], err));
    json_t *samples = json_array();
    drover_status status = fill_table(a, all, samples, err);
    json_decref(samples);
    return status == DROVER_OK ? add_ranking_figures(a, all, err) : status;
}
