/* `mnli_validation` as tasks: a split is a task, which a target answers by its classifier or by a prompt. */
#include <string.h>

#include "client/examples/mnli.h"
#include "client/prepare/evaluation/classify.h"
#include "common/log.h"
#include "common/mnli.h"

/* How one target gives a row three logits. */
typedef struct {
    const evaluation_target *target;
    const char *template_text; /* A decoder's prompt; NULL for the harness's. */
    int32_t *answer_tokens;    /* NULL if it is by the classifier. */
    char **logit_labels;       /* NULL if the classifier's own names serve. */
    bool takes_label_order;
} nli_scorer;

/* ---- Targets ---- */

static drover_status score_by_head(preparer *p, const classify_labels *head, nli_scorer *scorer,
                                   drover_error *err) {
    if (head->count == 0)
        return error_input(err, "it has no classification head; train one in a stage with task: mnli");
    if (head->count != MNLI_LABELS)
        return error_input(err, "its head has %zu labels, and MNLI has 3", head->count);
    if (scorer->target->stage && scorer->target->stage->task == CONFIG_TASK_MNLI)
        return DROVER_OK;
    uint32_t rows[MNLI_LABELS];
    bool named = mnli_place_names(head->names, rows);
    scorer->takes_label_order = !named || scorer->target->usage->labels_assumed;
    const config_strings *order = &p->config->validation->label_order;
    if (scorer->takes_label_order && order->count == MNLI_LABELS)
        named = mnli_place_names(order->items, rows);
    if (!named) {
        return error_input(err,
                           "its labels are called %s, %s and %s; say what they mean with "
                           "mnli_validation.label_order, such as [entailment, neutral, contradiction]",
                           head->names[0], head->names[1], head->names[2]);
    }
    if (!(scorer->logit_labels = ARENA_NEW(p->memory, char *, MNLI_LABELS)))
        return error_memory(err);
    for (size_t i = 0; i < MNLI_LABELS; i++)
        scorer->logit_labels[rows[i]] = (char *)mnli_label_names[i];
    return DROVER_OK;
}

static drover_status score_by_prompt(preparer *p, nli_scorer *scorer, drover_error *err) {
    const evaluation_target *target = scorer->target;
    if (target->model->info->kind != DROVER_MODEL_DECODER)
        return error_input(err, "%s is not a decoder, so it cannot be scored by prompt",
                           target->model->info->family);
    scorer->logit_labels = (char **)mnli_label_names;
    if (!(scorer->answer_tokens = ARENA_NEW(p->memory, int32_t, MNLI_LABELS)))
        return error_memory(err);
    return examples_mnli_answers(target->usage->tokenizer, scorer->template_text, scorer->answer_tokens, err);
}

static drover_status choose_scorer(preparer *p, const evaluation_target *target, nli_scorer *scorer,
                                   drover_error *err) {
    const config_validation *section = p->config->validation;
    const char *remembered = target->stage ? target->stage->template_text : target->usage->mnli_template;
    *scorer = (nli_scorer){.target = target,
                           .template_text = section->template_text ? section->template_text : remembered};
    /* A stage that trains on text is judged by its text, whatever classifier an earlier stage left it. */
    const model_usage *usage = target->usage;
    if (target->stage && !config_task_has_head(target->stage->task))
        TRY(preparer_usage(p, target->model, NULL, -1, &usage, err));
    bool by_prompt = section->scoring == CONFIG_SCORING_AUTO
                         ? usage->head.count == 0 && target->model->info->kind == DROVER_MODEL_DECODER
                         : section->scoring == CONFIG_SCORING_PROMPT;
    if ((by_prompt ? score_by_prompt(p, scorer, err) : score_by_head(p, &usage->head, scorer, err)) !=
        DROVER_OK)
        return error_wrap(err, "%s: target '%s'", config_where(p->config, target->listed),
                          target->listed->name);
    return DROVER_OK;
}

static drover_status choose_scorers(preparer *p, nli_scorer *scorers, drover_error *err) {
    const config_validation *section = p->config->validation;
    const config_model **listed = ARENA_NEW(p->memory, const config_model *, section->targets.count);
    if (!listed)
        return error_memory(err);
    for (size_t i = 0; i < section->targets.count; i++)
        listed[i] = &section->targets.items[i];
    evaluation_target *targets;
    TRY(evaluation_targets_resolve(p, listed, section->targets.count, &targets, err));
    bool order_used = false;
    for (size_t i = 0; i < section->targets.count; i++) {
        if (targets[i].listed != listed[i])
            return error_input(err, "%s: target '%s' is listed twice", config_where(p->config, listed[i]),
                               listed[i]->name);
        TRY(choose_scorer(p, &targets[i], &scorers[i], err));
        order_used |= scorers[i].takes_label_order;
    }
    if (section->label_order.count > 0 && !order_used) {
        log_warning("%s: label_order has no effect: it is only for heads that do not name their labels",
                    config_where(p->config, &section->label_order));
    }
    return DROVER_OK;
}

/* ---- Splits ---- */

static bool reads_alike(const nli_scorer *a, const nli_scorer *b) {
    const char *first = a->template_text, *second = b->template_text;
    return a->target->model == b->target->model &&
           a->target->usage->tokenizer == b->target->usage->tokenizer &&
           (first && second ? strcmp(first, second) == 0 : first == second);
}

static drover_status read_split(const preparer *p, const config_split *split, const nli_scorer *scorer,
                                bool keep_text, examples *set, drover_error *err) {
    const drover_model_info *info = scorer->target->model->info;
    uint32_t wanted = p->config->validation->max_length;
    const examples_options options = {.task = CONFIG_TASK_MNLI,
                                      .tokenizer = scorer->target->usage->tokenizer,
                                      .max_length =
                                          wanted < info->max_positions ? wanted : info->max_positions,
                                      .keep_text = keep_text,
                                      .pair = info->kind != DROVER_MODEL_DECODER,
                                      .template_text = scorer->template_text,
                                      .keep_unlabelled = true};
    examples_free(set);
    return examples_load(&split->dataset, &options, set, err);
}

static drover_status add_task(preparer *p, const config_split *split, const examples *set, uint32_t *index,
                              drover_error *err) {
    Drover__Task *task = CODEC_NEW(p->memory, Task, task);
    if (!task)
        return error_memory(err);
    task->name = (char *)split->name;
    task->section = DROVER__TASK_SECTION__TASK_SECTION_MNLI_VALIDATION;
    if (set->warnings[0])
        evaluation_warn(p, "split %s: %s", split->name, set->warnings);
    TRY(evaluation_add_labelled_task(p, task, set, mnli_label_names, MNLI_LABELS, index, err));
    return preparer_note_source(p, &split->dataset, err);
}

static drover_status add_scoring(preparer *p, const nli_scorer *scorer, uint32_t task, const examples *set,
                                 drover_error *err) {
    const config_validation *section = p->config->validation;
    const Drover__Task *message = p->variant->evaluation->tasks[task];
    evaluation_scoring scoring = {.target = scorer->target->index,
                                  .task = task,
                                  .model = scorer->target->model->info,
                                  .precisions = section->precisions,
                                  .shard_rows = section->shard_rows,
                                  .worker_labels = &section->labels,
                                  .requests = evaluation_logits_requests(message),
                                  .set = set,
                                  .row_groups = set->groups};
    scoring.requests.answer_tokens = scorer->answer_tokens;
    scoring.requests.n_answer_tokens = scorer->answer_tokens ? MNLI_LABELS : 0;
    scoring.requests.logit_labels = scorer->logit_labels;
    scoring.requests.n_logit_labels = scorer->logit_labels ? MNLI_LABELS : 0;
    Drover__Scoring *added;
    TRY(evaluation_add_scoring(p, &scoring, &added, err));
    added->labels_assumed = scorer->takes_label_order;
    if (!p->preview)
        return DROVER_OK;
    buffer_printf(p->preview, "Validation of %s on %s, by %s: ", scorer->target->name, message->name,
                  scorer->answer_tokens ? "prompt" : "head");
    return evaluation_preview_rows(p, scorer->target, set, err);
}

static drover_status add_split(preparer *p, const config_split *split, const nli_scorer *scorers,
                               examples *set, drover_error *err) {
    uint32_t task = 0;
    for (size_t i = 0; i < p->config->validation->targets.count; i++) {
        if (i == 0 || !reads_alike(&scorers[i - 1], &scorers[i]))
            TRY(read_split(p, split, &scorers[i], i == 0, set, err));
        if (i == 0)
            TRY(add_task(p, split, set, &task, err));
        if (strcmp(p->variant->evaluation->tasks[task]->digest, set->digest) != 0)
            return error_input(err, "%s changed while it was being read", split->dataset.path);
        TRY(add_scoring(p, &scorers[i], task, set, err));
    }
    return DROVER_OK;
}

drover_status prepare_validation(preparer *p, drover_error *err) {
    const config_validation *section = p->config->validation;
    nli_scorer *scorers = ARENA_NEW(p->memory, nli_scorer, section->targets.count);
    if (!scorers)
        return error_memory(err);
    TRY(choose_scorers(p, scorers, err));
    for (size_t i = 0; i < section->splits.count; i++) {
        examples set = {0};
        drover_status status = add_split(p, &section->splits.items[i], scorers, &set, err);
        examples_free(&set);
        TRY(status);
    }
    return DROVER_OK;
}
