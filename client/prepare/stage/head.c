/* The labels of a stage's head, and whether it starts from an earlier one. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/examples/label_index.h"
#include "client/examples/mnli.h"
#include "client/prepare/stage/draft.h"
#include "client/prepare/stage/practice.h"

enum { MOST_NAMED = 5 };

static bool has_name(const label_index *head, const char *name) {
    int32_t found = label_index_find(head, name);
    return found >= 0 && strcmp(head->names[found], name) == 0;
}

static bool has_label(const label_index *head, const char *name) {
    char numbered[64];
    return has_name(head, name) ||
           ((size_t)snprintf(numbered, sizeof numbered, "LABEL_%s", name) < sizeof numbered &&
            has_name(head, numbered));
}

static bool same_labels(const classify_labels *a, const classify_labels *b) {
    bool same = a->kind == b->kind && a->count == b->count;
    for (size_t i = 0; same && i < a->count; i++)
        same = strcmp(a->names[i], b->names[i]) == 0;
    return same;
}

/* The adapter that trains keeps its head for any of that head's labels. A stacked one takes over the last
 * stage's only for the very same labels, as other labels are another task. */
static bool can_keep(const stage_draft *draft, const classify_labels *rows) {
    const classify_labels *head = &draft->offered;
    if (head->count == 0 || head->kind != rows->kind || head->count < rows->count ||
        (head->count > rows->count && !draft->offered_is_own))
        return false;
    if (draft->config->dataset->label_names.count)
        return same_labels(head, rows);
    const label_index index = label_index_make(draft->p->memory, head->names, head->count);
    for (size_t i = 0; rows->kind != CLASSIFY_SCORE && i < rows->count; i++)
        if (!has_label(&index, rows->names[i]))
            return false;
    return rows->kind != CLASSIFY_SCORE || head->count == 1;
}

static drover_status warn_of_absent(stage_draft *draft, const examples *set, drover_error *err) {
    const classify_labels *classes = &set->labelling.classes;
    size_t *counts = stage_count_classes(set, draft->p->memory), absent = 0;
    if (!counts)
        return error_memory(err);
    buffer names = {0};
    for (size_t i = 0; i < classes->count; i++)
        if (counts[i] == 0 && absent++ < MOST_NAMED)
            buffer_printf(&names, "%s'%.60s'", names.size ? ", " : "", classes->names[i]);
    if (absent)
        stage_draft_warn(draft, "no training row has the label%s %s%s", absent > 1 ? "s" : "",
                         buffer_text(&names), absent > MOST_NAMED ? " and more" : "");
    buffer_free(&names);
    return DROVER_OK;
}

size_t *stage_count_classes(const examples *set, arena *memory) {
    size_t width = set->labelling.classes.count, *counts = ARENA_NEW(memory, size_t, width);
    for (size_t row = 0; counts && row < set->count; row++) {
        if (!set->labelling.targets)
            counts[set->labels[row]]++;
        for (size_t i = 0; set->labelling.targets && i < width; i++)
            counts[i] += set->labelling.targets[row * width + i] != 0;
    }
    return counts;
}

static drover_status set_head(stage_draft *draft, const classify_labels *labels, const classify_labels *rows,
                              drover_error *err) {
    static const Drover__StageTask TASKS[] = {[CLASSIFY_SINGLE] = DROVER__STAGE_TASK__STAGE_TASK_CLASSIFY,
                                              [CLASSIFY_MULTI] = DROVER__STAGE_TASK__STAGE_TASK_MULTI_LABEL,
                                              [CLASSIFY_SCORE] = DROVER__STAGE_TASK__STAGE_TASK_REGRESS};
    arena *memory = draft->p->memory;
    Drover__StageJob *job = draft->spec->job;
    job->task = TASKS[labels->kind];
    job->labels = ARENA_NEW(memory, char *, labels->count);
    while (job->labels && job->n_labels < labels->count) {
        job->labels[job->n_labels] = arena_strdup(memory, labels->names[job->n_labels]);
        job->n_labels++;
    }
    draft->usage->head = (classify_labels){.kind = labels->kind,
                                           .count = labels->count,
                                           .names = (const char *const *)job->labels,
                                           .text = keep_text(memory, rows->text),
                                           .text_pair = keep_text(memory, rows->text_pair),
                                           .column = keep_text(memory, rows->column)};
    return arena_status(memory, err);
}

static drover_status read_labelled(stage_draft *draft, examples *set, drover_error *err) {
    const config_stage *stage = draft->config;
    const classify_labels *rows = &set->labelling.classes;
    TRY(stage_draft_read(draft, stage->dataset, NULL, false, set, err));
    bool keeps = can_keep(draft, rows);
    if (keeps && rows->kind != CLASSIFY_SCORE && !same_labels(&draft->offered, rows)) {
        classify_labels head = draft->offered;
        head.text = keep_text(draft->p->memory, rows->text);
        head.text_pair = keep_text(draft->p->memory, rows->text_pair);
        head.column = keep_text(draft->p->memory, rows->column);
        TRY(arena_status(draft->p->memory, err));
        examples_free(set);
        TRY(stage_draft_read(draft, stage->dataset, &head, false, set, err));
    }
    if (!keeps && draft->offered.count && draft->offered_is_own)
        stage_draft_warn(draft, "the adapter's head is for other labels, so a new one replaces it");
    if (rows->count < (rows->kind == CLASSIFY_SINGLE ? 2 : 1))
        return error_input(
            err,
            "%s: the %zu rows have %s%.60s%s, and a classifier needs %s; if the file is grouped by "
            "class, limit takes only the first",
            stage->dataset->where, set->count, rows->count ? "only the label '" : "no label",
            rows->count ? rows->names[0] : "", rows->count ? "'" : "", rows->count ? "two" : "some");
    if (rows->kind != CLASSIFY_SCORE)
        TRY(warn_of_absent(draft, set, err));
    return set_head(draft, keeps ? &draft->offered : rows, rows, err);
}

static drover_status settle_mnli(stage_draft *draft, drover_error *err) {
    const config_stage *stage = draft->config;
    Drover__StageJob *job = draft->spec->job;
    uint32_t places[MNLI_LABELS];
    bool keeps = mnli_find_labels(&draft->offered, places);
    if (draft->offered.count && !keeps && stage->init_adapter.name && draft->offered_is_own)
        return error_input(err, "%s: the head of %s is not for entailment, neutral and contradiction",
                           config_where(draft->p->config, &stage->init_adapter), stage->init_adapter.name);
    if (draft->offered.count && !keeps && draft->offered_is_own)
        stage_draft_warn(draft, "the adapter's head is for other labels, so a new one replaces it");
    draft->usage->head = (classify_labels){
        .count = MNLI_LABELS, .names = keeps && draft->adapter ? draft->offered.names : mnli_label_names};
    draft->usage->mnli_template = draft->usage->head.mnli_template = stage->template_text;
    job->task = DROVER__STAGE_TASK__STAGE_TASK_MNLI;
    job->answer_tokens = ARENA_NEW(draft->p->memory, int32_t, MNLI_LABELS);
    job->n_answer_tokens = MNLI_LABELS;
    TRY(arena_status(draft->p->memory, err));
    if (draft->base->info->kind == DROVER_MODEL_DECODER &&
        examples_mnli_answers(draft->usage->tokenizer, stage->template_text, job->answer_tokens, err) !=
            DROVER_OK)
        return error_wrap(err, "%s", stage->where);
    return DROVER_OK;
}

static drover_status refuse_lm_head(const stage_draft *draft, drover_error *err) {
    const config_stage *stage = draft->config;
    if (!draft->adapter)
        return DROVER_OK;
    if (!draft->spec->job->continues && drover_adapter_get_embedding(draft->adapter, true).whole)
        return error_input(err,
                           "%s: a stage with task: %s never runs lm_head; take it out of modules_to_save",
                           stage->where, config_task_name(stage->task));
    for (size_t i = 0; !draft->spec->job->continues && i < drover_adapter_module_count(draft->adapter); i++)
        if (strcmp(drover_adapter_get_module(draft->adapter, i).name, "lm_head") == 0)
            return error_input(err, "%s: %s %s stage never runs lm_head, so it cannot train an adapter on it",
                               stage->where, stage->task == CONFIG_TASK_MNLI ? "an" : "a",
                               config_task_name(stage->task));
    return DROVER_OK;
}

drover_status stage_draft_read_training(stage_draft *draft, examples *set, drover_error *err) {
    const config_stage *stage = draft->config;
    if (!config_task_has_head(stage->task)) {
        if (stage->init_adapter.name && draft->offered.count && draft->offered_is_own)
            stage_draft_warn(draft, "the head of %s is left out, as a %s stage has none",
                             stage->init_adapter.name, config_task_name(stage->task));
        if (draft->adapter && !draft->tuned) /* Otherwise the base's classifier has been left behind. */
            TRY(usage_read_head(draft->base->info, NULL, draft->p->memory, draft->usage, err));
        return stage->sampling ? stage_practice_read(draft, set, err)
                               : stage_draft_load(draft, stage->dataset, false, set, err);
    }
    TRY(refuse_lm_head(draft, err));
    if (stage->task == CONFIG_TASK_MNLI) {
        TRY(settle_mnli(draft, err));
        return stage_draft_load(draft, stage->dataset, false, set, err);
    }
    TRY(read_labelled(draft, set, err));
    return stage_draft_accept(draft, stage->dataset, set, err);
}
