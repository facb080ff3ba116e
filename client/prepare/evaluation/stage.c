/* A stage's eval_dataset as tasks: one for its loss or its logits, and perhaps one for replies. The targets
 * are the base and every stage, which are the spec's first, so a target's index is the stages that it has
 * had.
 */
#include <drover/answers.h>
#include <string.h>

#include "client/prepare/evaluation/classify.h"
#include "client/prepare/stage/draft.h"
#include "client/prepare/stage/preference.h"
#include "common/mnli.h"
#include "common/text.h"
#include "proto/conventions.h"
#include "proto/requests.h"

drover_status stage_draft_add_targets(const stage_draft *draft, drover_error *err) {
    preparer *p = draft->p;
    if (p->variant->evaluation)
        return DROVER_OK;
    for (uint32_t after = 0, index; after <= p->config->stages.count; after++) {
        Drover__TaskTarget *target = CODEC_NEW(p->memory, TaskTarget, task_target);
        if (!target)
            return error_memory(err);
        target->name = (char *)(after ? p->config->stages.items[after - 1].name : "base");
        target->model = draft->base->folder;
        target->stage = after;
        TRY(evaluation_add_target(p, target, &index, err));
    }
    return DROVER_OK;
}

/* NULL if memory runs out. */
static Drover__Task *new_task(const stage_draft *draft, Drover__TaskOutput output) {
    Drover__Task *task = CODEC_NEW(draft->p->memory, Task, task);
    if (task) {
        task->name = draft->spec->name;
        task->section = DROVER__TASK_SECTION__TASK_SECTION_STAGE;
        task->stage = draft->spec->job->index;
        task->output = output;
    }
    return task;
}

/* For each target from `first` to `last`. evaluation_finish takes out those that turn out to have no fitting
 * classifier. `blob`, unless NULL, gets the examples. */
static drover_status add_scorings(const stage_draft *draft, evaluation_scoring *scoring, size_t first,
                                  size_t last, Drover__Blob **blob, drover_error *err) {
    preparer *p = draft->p;
    drover_precision precision = p->config->experiment.precision;
    scoring->model = draft->base->info;
    scoring->precisions = (config_precisions){&precision, 1};
    scoring->worker_labels = &draft->config->labels;
    size_t reader = stage_draft_first_reader(draft, scoring->set);
    first = reader > first && !scoring->set->pairs ? reader : first;
    for (size_t after = first || p->variant->stages->score_base ? first : 1; after <= last; after++) {
        Drover__Scoring *added;
        scoring->target = (uint32_t)after;
        TRY(evaluation_add_scoring(p, scoring, &added, err));
        if (blob)
            *blob = added->requests->examples;
    }
    scoring->precisions = (config_precisions){0};
    return DROVER_OK;
}

/* Adds a task of the set's first rows. Its digest says what is graded: the references, and where they were
 * cut. Prompts are left out, so that two ways to put the same questions can be compared. */
static drover_status add_text_task(preparer *p, Drover__Task *task, const examples *set, size_t count,
                                   bool unlabelled, uint32_t *index, drover_error *err) {
    bool replies = task->output == DROVER__TASK_OUTPUT__TASK_OUTPUT_GENERATE_UNTIL;
    arena scratch = {0};
    Drover__TaskRows rows = DROVER__TASK_ROWS__INIT;
    rows.rows = ARENA_NEW(&scratch, Drover__TaskRow *, count);
    hasher digest;
    hasher_begin(&digest);
    for (size_t i = 0; i < count; i++) {
        Drover__TaskRow *row = CODEC_NEW(&scratch, TaskRow, task_row);
        if (scratch.failed)
            break;
        if (!set->pairs || i % 2 == 0)
            rows.rows[rows.n_rows++] = row;
        hasher_add(&digest, set->references[i], strlen(set->references[i]) + 1);
        hasher_add_u64(&digest, !replies && set->truncated ? set->lengths[i] : 0);
        if (replies) {
            row->text = (char *)set->inputs[i];
            row->references = (char **)&set->references[i];
            row->n_references = 1;
            row->unlabelled = unlabelled;
        }
    }
    char text[HASH_TEXT_BYTES];
    hash256 hash = hasher_end(&digest);
    task->digest = arena_strdup(p->memory, text_to_hex(hash.bytes, HASH_BYTES, text));
    drover_status status =
        scratch.failed ? error_memory(err) : evaluation_add_task(p, task, &rows, index, err);
    arena_free(&scratch);
    return status;
}

/* ---- Replies ---- */

static drover_status check_answers(const stage_draft *draft, const examples *set,
                                   drover_answer_finder *finder, drover_error *err) {
    for (size_t i = 0; i < set->count; i++) {
        const char *answer;
        size_t length;
        if (drover_answer_find(finder, set->references[i], &answer, &length, err) != DROVER_OK)
            return error_wrap(err, "%s:%u", set->files[i], set->lines[i]);
        if (!answer)
            return error_input(err, "%s:%u: the answer_pattern at %s finds nothing in this row's reply",
                               set->files[i], set->lines[i],
                               config_where(draft->p->config, &draft->config->eval_dataset->answer_pattern));
    }
    return DROVER_OK;
}

static drover_status count_long_references(const stage_draft *draft, const examples *set, size_t *count,
                                           size_t *longest, drover_error *err) {
    for (size_t i = 0; i < set->count; i++) {
        drover_tokens tokens = {0};
        TRY(drover_tokenizer_encode(draft->usage->tokenizer, set->references[i], strlen(set->references[i]),
                                    false, &tokens, err));
        *count += tokens.count > draft->config->eval_dataset->max_new_tokens;
        *longest = tokens.count > *longest ? tokens.count : *longest;
        drover_tokens_free(&tokens);
    }
    return DROVER_OK;
}

static drover_status check_references(stage_draft *draft, const examples *set, drover_error *err) {
    const config_dataset *dataset = draft->config->eval_dataset;
    drover_answer_finder *finder;
    if (drover_answer_finder_create(dataset->answer_pattern, &finder, err) != DROVER_OK)
        return error_wrap(err, "%s", config_where(draft->p->config, &dataset->answer_pattern));
    drover_status status = check_answers(draft, set, finder, err);
    drover_answer_finder_free(finder);
    TRY(status);
    size_t count = 0, longest = 0;
    TRY(count_long_references(draft, set, &count, &longest, err));
    char some[TEXT_NUMBER_BYTES], all[TEXT_NUMBER_BYTES];
    if (count > 0) {
        stage_draft_warn(
            draft,
            "eval_dataset: %s of the %s references are longer than max_new_tokens (%u), so replies "
            "like them will be cut; the longest has %zu tokens",
            text_from_count(count, some), text_from_count(set->count, all), dataset->max_new_tokens, longest);
    }
    return DROVER_OK;
}

/* The rows from the start that have a whole prompt. Plain text has none. */
static size_t count_prompts(const examples *set) {
    size_t count = 0;
    while (count < set->count && set->prompt_lengths[count] > 0 &&
           set->prompt_lengths[count] <= set->lengths[count])
        count++;
    return count;
}

/* Without exact_match, replies are only samples, before and after the stage itself. */
static drover_status add_prompts(const stage_draft *draft, const examples *set, size_t count, uint32_t task,
                                 drover_error *err) {
    const config_dataset *dataset = draft->config->eval_dataset;
    buffer tokens = {0};
    const int32_t *row = set->tokens;
    for (size_t i = 0; i < count; row += set->lengths[i++])
        buffer_append(&tokens, row, set->prompt_lengths[i] * sizeof *row);
    const examples prompts = {.count = count,
                              .token_count = BUFFER_COUNT(&tokens, int32_t),
                              .tokens = BUFFER_ITEMS(&tokens, int32_t),
                              .lengths = set->prompt_lengths};
    evaluation_scoring scoring = {.task = task, .shard_rows = EVALUATION_REPLY_ROWS, .set = &prompts};
    scoring.requests.kind = DROVER__REQUEST_KIND__REQUEST_KIND_REPLY;
    scoring.requests.max_new_tokens = dataset->max_new_tokens;
    scoring.requests.stop_tokens = arena_copy(draft->p->memory, &set->stop_token, sizeof set->stop_token);
    scoring.requests.n_stop_tokens = set->stop_token >= 0;
    size_t own = draft->spec->job->index;
    drover_status status =
        tokens.failed
            ? error_memory(err)
            : add_scorings(draft, &scoring, dataset->exact_match ? 0 : own,
                           dataset->exact_match ? draft->p->config->stages.count : own + 1, NULL, err);
    buffer_free(&tokens);
    return status;
}

static drover_status add_replies(stage_draft *draft, const examples *set, drover_error *err) {
    const config_dataset *dataset = draft->config->eval_dataset;
    size_t count = count_prompts(set);
    if (dataset->exact_match && count < set->count)
        return error_input(err,
                           "%s:%u: exact_match needs a prompt that fits max_length, and this row has none",
                           set->files[count], set->lines[count]);
    uint32_t samples = dataset->samples < count ? dataset->samples : (uint32_t)count;
    count = dataset->exact_match ? count : samples;
    if (count == 0)
        return DROVER_OK;
    TRY(dataset->exact_match ? check_references(draft, set, err) : DROVER_OK);
    Drover__Task *task = new_task(draft, DROVER__TASK_OUTPUT__TASK_OUTPUT_GENERATE_UNTIL);
    if (!task)
        return error_memory(err);
    task->samples = samples;
    requests_find_answers(task, dataset->answer_pattern, draft->p->memory);
    Drover__Metric *match = requests_add_metric(task, "exact_match", draft->p->memory);
    TRY(arena_status(draft->p->memory, err));
    match->as_numbers = dataset->as_numbers;
    uint32_t index;
    TRY(add_text_task(draft->p, task, set, count, !dataset->exact_match, &index, err));
    return add_prompts(draft, set, count, index, err);
}

/* ---- Loss and logits ---- */

static drover_status add_task(const stage_draft *draft, const examples *set, evaluation_scoring *scoring,
                              drover_error *err) {
    preparer *p = draft->p;
    Drover__Task *task = new_task(draft, DROVER__TASK_OUTPUT__TASK_OUTPUT_LOGLIKELIHOOD);
    if (!task)
        return error_memory(err);
    if (draft->config->task == CONFIG_TASK_CAUSAL_LM) {
        requests_add_metric(task, "loss", p->memory);
        return add_text_task(p, task, set, set->count, false, &scoring->task, err);
    }
    bool mnli = draft->config->task == CONFIG_TASK_MNLI;
    const classify_labels *head = &draft->usage->head;
    if (head->kind == CLASSIFY_SCORE)
        for (const char *const *name = (const char *[]){"pearson", "spearman", "rmse", "loss", NULL}; *name;
             name++)
            requests_add_metric(task, *name, p->memory);
    TRY(evaluation_add_labelled_task(p, task, set, mnli ? mnli_label_names : head->names,
                                     mnli ? MNLI_LABELS : head->count, &scoring->task, err));
    scoring->requests = evaluation_logits_requests(task);
    if (mnli) {
        /* A decoder without a classifier answers by the words that its first one is made from. */
        scoring->requests.answer_tokens = draft->spec->job->answer_tokens;
        scoring->requests.n_answer_tokens = draft->spec->job->n_answer_tokens;
        scoring->requests.logit_labels = (char **)mnli_label_names;
        scoring->requests.n_logit_labels = MNLI_LABELS;
        scoring->requests.classifier_first = true;
    }
    return DROVER_OK;
}

/* The greatest max_length that the grid gives this stage, or 0 if all its variants give the same. */
static uint32_t longest_in_grid(const stage_draft *draft) {
    const config_set *configs = draft->p->configs;
    uint32_t own = draft->config->training.max_length, longest = own, shortest = own;
    for (const config *c = configs->variants; c < configs->variants + configs->count; c++) {
        uint32_t length = c->stages.count ? c->stages.items[c->stages.count - 1].training.max_length : own;
        longest = length > longest ? length : longest;
        shortest = length < shortest ? length : shortest;
    }
    return longest > shortest ? longest : 0;
}

/* A shorter max_length cuts and drops rows, so a grid over it is ranked by a loss of the last stage that
 * every variant takes at the same length. Where that changes no row, the planner merges the jobs. */
static drover_status add_common_loss(const stage_draft *draft, examples *set, drover_error *err) {
    size_t stages = draft->p->config->stages.count;
    config_stage longer = *draft->config;
    if (draft->spec->job->index + 1 < stages || !(longer.training.max_length = longest_in_grid(draft)))
        return DROVER_OK;
    stage_draft reader = *draft;
    reader.config = &longer;
    examples_free(set);
    TRY(stage_draft_read(&reader, longer.eval_dataset, NULL, true, set, err));
    evaluation_scoring scoring = {.shard_rows = EVALUATION_LOSS_ROWS, .set = set};
    TRY(add_task(draft, set, &scoring, err));
    draft->p->variant->evaluation->tasks[scoring.task]->common = true;
    return add_scorings(draft, &scoring, stages, stages, NULL, err);
}

static void set_checks(Drover__StageJob *job, const config_training *training, Drover__Blob *rows) {
    job->eval_steps = training->eval_steps;
    job->eval_examples = rows;
    job->patience = training->early_stopping_patience;
    job->min_gain = training->early_stopping_threshold;
    job->keep_best = training->keep_best;
}

/* Rewards are gains on the reference, so only the stage itself and those after it have any. Replies are held
 * against the chosen ones. */
static drover_status add_pairs(stage_draft *draft, const examples *set, arena *scratch, drover_error *err) {
    preparer *p = draft->p;
    size_t own = draft->spec->job->index;
    Drover__Task *task = new_task(draft, DROVER__TASK_OUTPUT__TASK_OUTPUT_PREFERENCE);
    uint32_t *counts = ARENA_NEW(scratch, uint32_t, examples_rows(set));
    if (!task || !counts)
        return error_memory(err);
    for (size_t i = 0; i < examples_rows(set); i++)
        counts[i] = 2;
    task->beta = draft->config->training.beta;
    evaluation_scoring scoring = {.shard_rows = PREFERENCE_SHARD_PAIRS, .set = set, .request_counts = counts};
    Drover__Blob *rows = NULL;
    TRY(add_text_task(p, task, set, set->count, false, &scoring.task, err));
    Drover__TasksSpec *spec = p->variant->evaluation;
    size_t reference = spec->n_scorings;
    TRY(add_scorings(draft, &scoring, own, p->config->stages.count, &rows, err));
    spec->scorings[reference]->is_reference = true;
    if (draft->config->training.eval_steps)
        set_checks(draft->spec->job, &draft->config->training, rows);
    examples chosen;
    TRY(stage_preference_chosen(set, scratch, &chosen, err));
    return add_replies(draft, &chosen, err);
}

static drover_status prepare_evaluation(stage_draft *draft, examples *set, drover_error *err) {
    const config_stage *stage = draft->config;
    if (stage_draft_load(draft, stage->eval_dataset, true, set, err) != DROVER_OK) {
        return stage->sampling && stage->eval_dataset->held_from
                   ? error_wrap(
                         err,
                         "%s: holdout needs rows with replies of their own to score, even under sampling",
                         stage->dataset->where)
                   : error_status(err);
    }
    TRY(stage_draft_add_targets(draft, err));
    if (set->pairs) {
        arena scratch = {0};
        drover_status status = add_pairs(draft, set, &scratch, err);
        arena_free(&scratch);
        return status;
    }
    evaluation_scoring scoring = {.shard_rows = EVALUATION_LOSS_ROWS, .set = set};
    Drover__Blob *rows = NULL;
    TRY(add_task(draft, set, &scoring, err));
    TRY(add_scorings(draft, &scoring, 0, draft->p->config->stages.count, &rows, err));
    if (stage->training.eval_steps)
        set_checks(draft->spec->job, &stage->training, rows);
    if (stage->task != CONFIG_TASK_CAUSAL_LM)
        return DROVER_OK;
    TRY(add_replies(draft, set, err));
    return add_common_loss(draft, set, err);
}

drover_status stage_draft_evaluation(stage_draft *draft, drover_error *err) {
    examples set = {0};
    drover_status status = prepare_evaluation(draft, &set, err);
    examples_free(&set);
    return status;
}
