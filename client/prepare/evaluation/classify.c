#include "client/prepare/evaluation/classify.h"

#include <stdlib.h>
#include <string.h>

#include "proto/metrics.h"

static char **copy_texts(arena *memory, const char *const *texts, size_t count) {
    char **copies = ARENA_NEW(memory, char *, count);
    for (size_t i = 0; copies && i < count; i++)
        copies[i] = arena_strdup(memory, texts[i]);
    return copies;
}

Drover__TaskOutput evaluation_output_of(classify_kind kind) {
    return kind == CLASSIFY_SINGLE  ? DROVER__TASK_OUTPUT__TASK_OUTPUT_CLASSIFY
           : kind == CLASSIFY_MULTI ? DROVER__TASK_OUTPUT__TASK_OUTPUT_MULTI_LABEL
                                    : DROVER__TASK_OUTPUT__TASK_OUTPUT_REGRESS;
}

static void fill_row(const examples *set, size_t index, arena *memory, Drover__TaskRow *row) {
    const classify_labels *classes = &set->labelling.classes;
    const float *targets = set->labelling.targets ? set->labelling.targets + index * classes->count : NULL;
    row->text = (char *)set->inputs[index];
    row->text_pair = (char *)set->references[index];
    row->genre = set->genres ? set->genres[index] : 0;
    row->unlabelled = set->labels[index] == EXAMPLES_UNLABELLED;
    if (row->unlabelled)
        return;
    if (!targets) {
        row->gold = (uint32_t *)&set->labels[index];
        row->n_gold = 1;
    } else if (classes->kind == CLASSIFY_SCORE) {
        row->score = targets[0];
    } else if ((row->gold = ARENA_NEW(memory, uint32_t, classes->count))) {
        for (uint32_t i = 0; i < classes->count; i++)
            if (targets[i] > 0)
                row->gold[row->n_gold++] = i;
    }
}

static void add_aliases(Drover__Task *task, const uint32_t *classes, const char *const *labels, size_t count,
                        arena *memory) {
    task->label_aliases = ARENA_NEW(memory, Drover__TextPair *, count);
    for (size_t i = 0; i < count; i++) {
        Drover__TextPair *alias = CODEC_NEW(memory, TextPair, text_pair);
        if (memory->failed)
            return;
        alias->from = arena_strdup(memory, labels[i]);
        alias->to = task->labels[classes[i]];
        task->label_aliases[task->n_label_aliases++] = alias;
    }
}

drover_status evaluation_add_labelled_task(preparer *p, Drover__Task *task, const examples *set,
                                           const char *const *logit_labels, size_t logit_count,
                                           uint32_t *index, drover_error *err) {
    const classify_labels *classes = &set->labelling.classes;
    task->output = evaluation_output_of(classes->kind);
    task->digest = arena_strdup(p->memory, set->digest);
    task->labels = copy_texts(p->memory, classes->names, task->n_labels = classes->count);
    task->genres =
        copy_texts(p->memory, set->genre_names, task->n_genres = set->genres ? set->genre_count : 0);
    if (set->labelling.logit_classes)
        add_aliases(task, set->labelling.logit_classes, logit_labels, logit_count, p->memory);
    TRY(arena_status(p->memory, err));

    arena scratch = {0};
    Drover__TaskRows rows = DROVER__TASK_ROWS__INIT;
    rows.rows = ARENA_NEW(&scratch, Drover__TaskRow *, set->count);
    for (; rows.rows && rows.n_rows < set->count; rows.n_rows++)
        if ((rows.rows[rows.n_rows] = CODEC_NEW(&scratch, TaskRow, task_row)))
            fill_row(set, rows.n_rows, &scratch, rows.rows[rows.n_rows]);
    drover_status status =
        scratch.failed ? error_memory(err) : evaluation_add_task(p, task, &rows, index, err);
    arena_free(&scratch);
    return status;
}

Drover__Requests evaluation_logits_requests(const Drover__Task *task) {
    Drover__Requests requests = DROVER__REQUESTS__INIT;
    requests.kind = DROVER__REQUEST_KIND__REQUEST_KIND_LOGITS;
    if (task->output == DROVER__TASK_OUTPUT__TASK_OUTPUT_CLASSIFY && task->n_label_aliases == 0) {
        requests.example_labels = task->labels;
        requests.n_example_labels = task->n_labels;
    }
    return requests;
}

drover_status evaluation_preview_rows(preparer *p, const evaluation_target *target, const examples *set,
                                      drover_error *err) {
    char *first = NULL;
    TRY(examples_render(set, 0, target->usage->tokenizer, &first, err));
    buffer_printf(p->preview, "%zu rows, %zu tokens\n", set->count, set->token_count);
    char warning[EXAMPLES_WARNING_BYTES];
    if (examples_warning(set, warning, sizeof warning))
        buffer_printf(p->preview, "%s\n", warning);
    buffer_printf(p->preview, "%s\n\n", first);
    free(first);
    return DROVER_OK;
}

/* ---- A task of `evaluation` ---- */

static drover_status read_rows(const evaluation_classify *c, const evaluation_target *target, bool keep_text,
                               examples *set, drover_error *err) {
    const drover_model_info *info = target->model->info;
    const examples_options options = {
        .task = target->usage->head.kind == CLASSIFY_SCORE ? CONFIG_TASK_REGRESS : CONFIG_TASK_CLASSIFY,
        .tokenizer = target->usage->tokenizer,
        .max_length =
            c->max_length && c->max_length < info->max_positions ? c->max_length : info->max_positions,
        .keep_text = keep_text,
        .head = &target->usage->head,
        .pair = info->kind != DROVER_MODEL_DECODER,
        .keep_unlabelled = true};
    return examples_load(c->dataset, &options, set, err) == DROVER_OK
               ? DROVER_OK
               : error_wrap(err, "for %s", target->name);
}

static drover_status check_metrics(const Drover__Task *task, drover_error *err) {
    for (size_t i = 0; i < task->n_metrics; i++) {
        const metric_info *metric = metric_find(task->metrics[i]->name);
        if (!metric || !metric_fits(metric, task->output))
            return error_input(err, "these labels cannot give the metric %s", task->metrics[i]->name);
        if (metric->kind == METRIC_F1 && task->n_labels != 2)
            return error_input(err, "f1 is for two labels, and there are %zu; use macro_f1", task->n_labels);
    }
    return DROVER_OK;
}

/* The task's labels are those of the first target. Another may call them otherwise, as LABEL_0 for NEGATIVE,
 * and the rows that each has joined to its own show which are the same. */
static char **name_logits(preparer *p, const Drover__Task *task, const examples *first, const examples *set,
                          const classify_labels *head) {
    bool by_rows =
        !set->labelling.targets && !set->labelling.logit_classes && !first->labelling.logit_classes;
    char **labels = copy_texts(p->memory, head->names, head->count);
    for (size_t row = 0; labels && by_rows && row < set->count; row++)
        if (set->labels[row] >= 0 && first->labels[row] >= 0)
            labels[set->labels[row]] = task->labels[first->labels[row]];
    if (labels && head->kind == CLASSIFY_SCORE)
        labels[0] = task->labels[0];
    return labels;
}

static drover_status add_scoring(preparer *p, const evaluation_classify *c, uint32_t index,
                                 const evaluation_target *target, const examples *first, const examples *set,
                                 drover_error *err) {
    const classify_labels *head = &target->usage->head;
    if (set->count != first->count || evaluation_output_of(head->kind) != c->task->output) {
        return error_input(err, "%s and %s do not read the same rows and kind of labels from %s",
                           c->targets[0].name, target->name, c->dataset->path);
    }
    evaluation_scoring scoring = {.target = target->index,
                                  .task = index,
                                  .model = target->model->info,
                                  .precisions = c->precisions,
                                  .shard_rows = c->shard_rows,
                                  .worker_labels = c->worker_labels,
                                  .requests = evaluation_logits_requests(c->task),
                                  .set = set};
    Drover__Requests *requests = &scoring.requests;
    requests->logit_labels = name_logits(p, c->task, first, set, head);
    requests->n_logit_labels = head->count;
    if (requests->n_example_labels) {
        requests->example_labels = requests->logit_labels;
        requests->n_example_labels = head->count;
    }
    TRY(arena_status(p->memory, err));
    if (set->warnings[0])
        evaluation_warn(p, "task %s: %s", c->task->name, set->warnings);
    if (p->preview) {
        buffer_printf(p->preview, "Task %s for %s, by its classifier: ", c->task->name, target->name);
        TRY(evaluation_preview_rows(p, target, set, err));
    }
    return evaluation_add_scoring(p, &scoring, NULL, err);
}

static drover_status add_all(preparer *p, const evaluation_classify *c, const examples *first,
                             uint32_t *index, drover_error *err) {
    const classify_labels *head = &c->targets[0].usage->head;
    TRY(preparer_note_source(p, c->dataset, err));
    TRY(evaluation_add_labelled_task(p, c->task, first, head->names, head->count, index, err));
    TRY(check_metrics(c->task, err));
    TRY(add_scoring(p, c, *index, &c->targets[0], first, first, err));
    for (size_t i = 1; i < c->target_count; i++) {
        examples set;
        TRY(read_rows(c, &c->targets[i], false, &set, err));
        drover_status status = add_scoring(p, c, *index, &c->targets[i], first, &set, err);
        examples_free(&set);
        TRY(status);
    }
    return DROVER_OK;
}

drover_status evaluation_add_classify(preparer *p, const evaluation_classify *task, uint32_t *index,
                                      drover_error *err) {
    examples first;
    TRY(read_rows(task, &task->targets[0], true, &first, err));
    drover_status status = add_all(p, task, &first, index, err);
    examples_free(&first);
    return status;
}
