#include "client/prepare/stage/practice.h"

#include <drover/answers.h>
#include <string.h>

#include "client/examples/blob.h"
#include "client/prepare/evaluation/spec.h"
#include "client/prepare/evaluation/targets.h"
#include "common/text.h"
#include "proto/requests.h"

enum { SHARD_REPLIES = 96, MAX_ALL_REPLIES = 1 << 24 };

typedef struct {
    stage_draft *draft;
    const config_sampling *config;
    const examples *set; /* As the stage reads the dataset. */
    evaluation_target writer;
    const examples *written; /* As the writer reads it: `set`, or else `other`. */
    examples other, replay;
    uint32_t *rows; /* [count]: those of the set that get replies. */
    size_t count;
    arena scratch;
    drover_error *err;
} practice;

/* ---- Prompts ---- */

/* Rows that are only prompts do not show which token ends an assistant's turn. */
static drover_status find_end_of_turn(drover_tokenizer *tokenizer, int32_t *token, drover_error *err) {
    const drover_message turns[] = {{"user", "Hello", 0}, {"assistant", "Hello", 0}};
    drover_tokens chat = {0};
    drover_status status =
        drover_tokenizer_encode_chat(tokenizer, turns, ARRAY_COUNT(turns), NULL, &chat, err);
    for (size_t i = 0; status == DROVER_OK && i < chat.count; i++)
        *token = chat.graded[i] ? chat.ids[i] : *token;
    drover_tokens_free(&chat);
    return status;
}

static drover_status read_prompts(const config_sampling *sampling, const config_dataset *dataset,
                                  drover_tokenizer *tokenizer, examples *set, drover_error *err) {
    const examples_options options = {.task = CONFIG_TASK_CAUSAL_LM,
                                      .tokenizer = tokenizer,
                                      .keep_text = true,
                                      .prompts_only = !config_sampling_judges(sampling)};
    if (examples_load(dataset, &options, set, err) != DROVER_OK) {
        return options.prompts_only
                   ? error_status(err)
                   : error_set(err, error_status(err),
                               "%s (sampling judges replies by the rows' own; with keep: all, "
                               "prompts are enough)",
                               err->message);
    }
    for (size_t i = 0; i < set->count; i++)
        if (set->prompt_lengths[i] == 0)
            return error_input(err, "%s:%u: sampling needs a prompt, and this row has none", set->files[i],
                               set->lines[i]);
    return set->stop_token < 0 && set->chat ? find_end_of_turn(tokenizer, &set->stop_token, err) : DROVER_OK;
}

drover_status stage_practice_read(stage_draft *draft, examples *set, drover_error *err) {
    const config_stage *stage = draft->config;
    TRY(read_prompts(stage->sampling, stage->dataset, draft->usage->tokenizer, set, err));
    if (set->stop_token < 0)
        return error_input(
            err, "%s: the tokenizer has no eos_token to end a reply with; give the dataset a stop_token",
            stage->dataset->where);
    return stage_draft_accept(draft, stage->dataset, set, err);
}

/* The base and the stages are the spec's first targets, in order. */
static drover_status find_writer(practice *x) {
    preparer *p = x->draft->p;
    const config_model *from = &x->config->from;
    TRY(stage_draft_add_targets(x->draft, x->err));
    bool previous = strcmp(from->name, "previous") == 0;
    int stage = previous ? (int)x->draft->spec->job->index - 1 : config_find_stage(p->config, from->name);
    if (previous || stage >= 0 || strcmp(from->name, "base") == 0) {
        x->writer = (evaluation_target){.index = (uint32_t)(stage + 1), .model = x->draft->base};
        x->writer.name = p->variant->evaluation->targets[x->writer.index]->name;
        return preparer_usage(p, x->draft->base, NULL, stage, &x->writer.usage, x->err);
    }
    evaluation_target *teacher;
    TRY(evaluation_targets_resolve(p, &from, 1, &teacher, x->err));
    x->writer = *teacher;
    if (teacher->model->info->kind != DROVER_MODEL_DECODER)
        return error_input(x->err, "%s: %s is no causal language model, so it cannot write replies",
                           config_where(p->config, from), from->name);
    return DROVER_OK;
}

/* Another model has its own chat template and stop token. */
static drover_status read_for_writer(practice *x) {
    x->written = x->set;
    if (x->writer.usage->tokenizer == x->draft->usage->tokenizer)
        return DROVER_OK;
    config_dataset dataset = *x->draft->config->dataset;
    dataset.chat_template = dataset.stop_token = NULL;
    if (dataset.mix.count)
        dataset.mix.items = arena_copy(&x->scratch, dataset.mix.items, dataset.mix.count * sizeof dataset);
    TRY(arena_status(&x->scratch, x->err));
    for (size_t i = 0; i < dataset.mix.count; i++)
        dataset.mix.items[i].chat_template = dataset.mix.items[i].stop_token = NULL;
    x->written = &x->other;
    if (read_prompts(x->config, &dataset, x->writer.usage->tokenizer, &x->other, x->err) != DROVER_OK)
        return error_wrap(x->err, "for %s", x->writer.name);
    if (x->other.count != x->set->count)
        return error_input(x->err, "%s: %s reads %zu prompts from it, and the stage %zu", dataset.where,
                           x->writer.name, x->other.count, x->set->count);
    return DROVER_OK;
}

static drover_status choose_rows(practice *x) {
    uint32_t max_length = stage_draft_max_length(x->draft), positions = x->writer.model->info->max_positions;
    if (!(x->rows = ARENA_NEW(&x->scratch, uint32_t, x->set->count)))
        return error_memory(x->err);
    for (uint32_t i = 0; i < x->set->count; i++)
        if (x->set->prompt_lengths[i] < max_length && x->written->prompt_lengths[i] < positions)
            x->rows[x->count++] = i;
    if (x->count == 0)
        return error_input(
            x->err, "%s: no prompt leaves room for a reply within max_length (%u) and the %u positions of %s",
            x->config->where, max_length, positions, x->writer.name);
    if (x->count * x->config->replies > MAX_ALL_REPLIES)
        return error_input(
            x->err, "%s: a stage can sample %d replies, and these would be %zu; use the dataset's sample",
            x->config->where, MAX_ALL_REPLIES, x->count * x->config->replies);
    if (x->count < x->set->count)
        stage_draft_warn(x->draft,
                         "sampling: %zu of the %zu prompts leave no room for a reply, and are skipped",
                         x->set->count - x->count, x->set->count);
    return DROVER_OK;
}

/* The chosen rows' prompts. A label is the row's place in the dataset, on which its draws depend. */
static drover_status take_prompts(practice *x, const examples *set, examples *prompts) {
    *prompts = (examples){.count = x->count,
                          .tokens = ARENA_NEW(&x->scratch, int32_t, set->token_count),
                          .lengths = ARENA_NEW(&x->scratch, uint32_t, x->count),
                          .labels = (int32_t *)x->rows};
    TRY(arena_status(&x->scratch, x->err));
    const int32_t *tokens = set->tokens;
    for (size_t row = 0, next = 0; next < x->count; tokens += set->lengths[row++]) {
        if (row != x->rows[next])
            continue;
        memcpy(prompts->tokens + prompts->token_count, tokens, set->prompt_lengths[row] * sizeof *tokens);
        prompts->token_count += prompts->lengths[next++] = set->prompt_lengths[row];
    }
    return DROVER_OK;
}

/* ---- Answers ---- */

/* The rows' replies are worked solutions, in which the pattern finds the answer, or else bare answers. */
static drover_status find_answers(practice *x, drover_answer_finder *finder, Drover__TaskRow **rows) {
    size_t found = 0, without = 0;
    for (size_t i = 0; i < x->count; i++) {
        const char *reference = x->set->references[x->rows[i]], *answer;
        size_t length;
        if (drover_answer_find(finder, reference, &answer, &length, x->err) != DROVER_OK)
            return error_wrap(x->err, "%s:%u", x->set->files[x->rows[i]], x->set->lines[x->rows[i]]);
        without = answer || found < i ? without : x->rows[i];
        found += answer != NULL;
        if (!answer) {
            answer = reference + strspn(reference, " \t\r\n");
            for (length = strlen(answer); length > 0 && strchr(" \t\r\n", answer[length - 1]);)
                length--;
        }
        char *copy = arena_copy(&x->scratch, answer, length);
        rows[i]->references = arena_copy(&x->scratch, (const void *)&copy, sizeof copy);
        rows[i]->n_references = 1;
    }
    if (found > 0 && found < x->count)
        return error_input(
            x->err,
            "%s:%u: the answer_pattern at %s finds nothing in this row's reply, as it does in %zu others",
            x->set->files[without], x->set->lines[without],
            config_where(x->draft->p->config, &x->config->answer_pattern), found);
    if (found == 0)
        stage_draft_warn(x->draft, "sampling: answer_pattern finds nothing in the rows' own replies, so each "
                                   "is taken whole as the right answer");
    return arena_status(&x->scratch, x->err);
}

static drover_status add_answers(practice *x, Drover__TaskRow **rows) {
    drover_answer_finder *finder;
    if (drover_answer_finder_create(x->config->answer_pattern, &finder, x->err) != DROVER_OK)
        return error_wrap(x->err, "%s", config_where(x->draft->p->config, &x->config->answer_pattern));
    drover_status status = find_answers(x, finder, rows);
    drover_answer_finder_free(finder);
    return status;
}

/* Its rows count towards no metric: a reply is judged where it is kept. */
static drover_status add_task(practice *x, Drover__KeepJob *keep, uint32_t *index) {
    preparer *p = x->draft->p;
    Drover__Task *task = CODEC_NEW(p->memory, Task, task);
    Drover__TaskRows rows = DROVER__TASK_ROWS__INIT;
    rows.rows = ARENA_NEW(&x->scratch, Drover__TaskRow *, x->count);
    for (; rows.rows && rows.n_rows < x->count; rows.n_rows++) {
        Drover__TaskRow *row = rows.rows[rows.n_rows] = CODEC_NEW(&x->scratch, TaskRow, task_row);
        if (!row)
            break;
        row->index = x->rows[rows.n_rows];
        row->text = (char *)x->set->inputs[row->index];
        row->unlabelled = true;
    }
    if (!task || x->scratch.failed)
        return error_memory(x->err);
    task->name = x->draft->spec->name;
    task->section = DROVER__TASK_SECTION__TASK_SECTION_PRACTICE;
    task->stage = x->draft->spec->job->index;
    task->output = DROVER__TASK_OUTPUT__TASK_OUTPUT_GENERATE_UNTIL;
    if (!config_sampling_judges(x->config))
        return evaluation_add_task(p, task, &rows, index, x->err);
    TRY(add_answers(x, rows.rows));
    TRY(evaluation_add_task(p, task, &rows, index, x->err));
    Drover__Task judging = DROVER__TASK__INIT;
    requests_find_answers(&judging, x->config->answer_pattern, p->memory);
    keep->match = requests_add_metric(&judging, "exact_match", p->memory);
    TRY(arena_status(p->memory, x->err));
    keep->match->as_numbers = x->config->as_numbers;
    keep->filter = judging.filters[0];
    keep->rows = task->rows;
    return DROVER_OK;
}

/* ---- Jobs ---- */

static drover_status ask_for_replies(practice *x, uint32_t task) {
    preparer *p = x->draft->p;
    const config_sampling *c = x->config;
    const model_usage *usage = x->writer.usage;
    drover_precision precision = c->precision;
    examples prompts;
    TRY(take_prompts(x, x->written, &prompts));
    evaluation_scoring scoring = {.target = x->writer.index,
                                  .task = task,
                                  .model = x->writer.model->info,
                                  .precisions = {&precision, 1},
                                  .shard_rows = c->shard_rows ? c->shard_rows
                                                              : (SHARD_REPLIES + c->replies - 1) / c->replies,
                                  .worker_labels = &x->draft->config->labels,
                                  .set = &prompts};
    Drover__Requests *r = &scoring.requests;
    *r = (Drover__Requests){.kind = DROVER__REQUEST_KIND__REQUEST_KIND_REPLY,
                            .replies = c->replies,
                            .max_new_tokens = c->max_new_tokens,
                            .stop_tokens = ARENA_NEW(p->memory, int32_t, usage->stop_token_count + 1),
                            .stop_strings = (char **)c->stop.items,
                            .n_stop_strings = c->stop.count,
                            .temperature = c->temperature,
                            .top_k = c->top_k,
                            .top_p = c->top_p < 1 ? c->top_p : 0,
                            .seed = p->config->experiment.seed};
    TRY(arena_status(p->memory, x->err));
    for (size_t i = 0; i < usage->stop_token_count; i++)
        r->stop_tokens[r->n_stop_tokens++] = usage->stop_tokens[i];
    if (x->written->stop_token >= 0)
        r->stop_tokens[r->n_stop_tokens++] = x->written->stop_token;
    x->draft->spec->practice->scoring = (uint32_t)p->variant->evaluation->n_scorings;
    Drover__Scoring *added;
    TRY(evaluation_add_scoring(p, &scoring, &added, x->err));
    added->request_counts = ARENA_NEW(p->memory, uint32_t, x->count);
    while (added->request_counts && added->n_request_counts < x->count)
        added->request_counts[added->n_request_counts++] = c->replies;
    return arena_status(p->memory, x->err);
}

static drover_status fill_keep_job(practice *x, Drover__KeepJob *keep) {
    preparer *p = x->draft->p;
    const Drover__StageSpec *spec = x->draft->spec;
    keep->tokenizer = CODEC_NEW(p->memory, Folder, folder);
    Drover__File **files = ARENA_NEW(p->memory, Drover__File *, spec->n_side_files);
    TRY(arena_status(p->memory, x->err));
    keep->tokenizer->files = files;
    for (size_t i = 0; i < spec->n_side_files; i++)
        if (usage_is_tokenizer_file(spec->side_files[i]->name))
            files[keep->tokenizer->n_files++] = spec->side_files[i];
    keep->stop_token = x->set->stop_token;
    keep->max_length = stage_draft_max_length(x->draft);
    keep->replies = x->config->replies;
    keep->distinct = x->config->distinct;
    keep->rule = x->draft->config->task == CONFIG_TASK_DPO ? DROVER__KEEP_RULE__KEEP_RULE_PAIRS
                 : x->config->keep == CONFIG_KEEP_ALL      ? DROVER__KEEP_RULE__KEEP_RULE_ALL
                                                           : DROVER__KEEP_RULE__KEEP_RULE_CORRECT;
    examples prompts;
    TRY(take_prompts(x, x->set, &prompts));
    return preparer_add_examples(p, &prompts, &keep->prompts, x->err);
}

/* As many as the most replies would need. The job takes what those that it keeps do. */
static drover_status add_replay(practice *x, Drover__KeepJob *keep, size_t most_rows) {
    const config_stage *stage = x->draft->config;
    const examples_options options = {
        .task = stage->task, .tokenizer = x->draft->usage->tokenizer, .max_length = keep->max_length};
    TRY(examples_load_replay(stage->dataset, &options, most_rows, &x->replay, x->err));
    keep->replay_share = stage->replay;
    return preparer_add_examples(x->draft->p, &x->replay, &keep->replay, x->err);
}

static drover_status bound_rows(practice *x, Drover__KeepJob *keep, examples *most) {
    bool pairs = keep->rule == DROVER__KEEP_RULE__KEEP_RULE_PAIRS;
    size_t each = pairs ? keep->replies / 2 * 2 : keep->replies, overlong = 0;
    if (x->draft->config->replay > 0)
        TRY(add_replay(x, keep, x->count * each / (pairs ? 2 : 1)));
    *most =
        (examples){.pairs = pairs,
                   .lengths = ARENA_NEW(x->draft->p->memory, uint32_t, x->count * each + x->replay.count)};
    TRY(arena_status(x->draft->p->memory, x->err));
    for (size_t i = 0; i < x->count; i++) {
        uint32_t length = x->set->prompt_lengths[x->rows[i]] + x->config->max_new_tokens;
        overlong += length > keep->max_length;
        for (size_t j = 0; j < each; j++)
            most->lengths[most->count++] = length < keep->max_length ? length + 1 : keep->max_length;
    }
    for (size_t i = 0; i < x->replay.count; i++)
        most->lengths[most->count++] = x->replay.lengths[i];
    most->rows = examples_rows(most) + x->set->rows - x->count;
    if (overlong > 0)
        stage_draft_warn(x->draft,
                         "sampling: after %zu of the %zu prompts, a reply of max_new_tokens (%u) would pass "
                         "max_length (%u), and be truncated for training",
                         overlong, x->count, x->config->max_new_tokens, keep->max_length);
    return DROVER_OK;
}

static drover_status prepare(practice *x, examples *most) {
    arena *memory = x->draft->p->memory;
    const config_training *training = &x->draft->config->training;
    Drover__PracticeSpec *spec = x->draft->spec->practice = CODEC_NEW(memory, PracticeSpec, practice_spec);
    Drover__PracticeSchedule *schedule = CODEC_NEW(memory, PracticeSchedule, practice_schedule);
    Drover__KeepJob *keep = CODEC_NEW(memory, KeepJob, keep_job);
    TRY(arena_status(memory, x->err));
    schedule->epochs = training->max_steps ? 0 : training->num_epochs;
    schedule->warmup_ratio = training->warmup_ratio;
    x->draft->spec->job->practice = schedule;
    spec->keep = keep;

    TRY(find_writer(x));
    TRY(read_for_writer(x));
    TRY(choose_rows(x));
    spec->skipped = (uint32_t)(x->set->count - x->count);
    uint32_t task;
    TRY(add_task(x, keep, &task));
    TRY(ask_for_replies(x, task));
    TRY(fill_keep_job(x, keep));
    return bound_rows(x, keep, most);
}

drover_status stage_practice_prepare(stage_draft *draft, const examples *set, examples *most,
                                     drover_error *err) {
    practice x = {.draft = draft, .config = draft->config->sampling, .set = set, .err = err};
    drover_status status = prepare(&x, most);
    examples_free(&x.other);
    examples_free(&x.replay);
    arena_free(&x.scratch);
    return status;
}

void stage_practice_preview(const stage_draft *draft, const examples *set) {
    static const char *const RULES[] = {"those whose answer is right", "all of them",
                                        "pairs of a right and a wrong one"};
    const Drover__PracticeSpec *spec = draft->spec->practice;
    const Drover__TasksSpec *tasks = draft->p->variant->evaluation;
    const Drover__Scoring *scoring = tasks->scorings[spec->scoring];
    const config_sampling *c = draft->config->sampling;
    char prompts[TEXT_NUMBER_BYTES], memory[TEXT_NUMBER_BYTES], rows[TEXT_NUMBER_BYTES];
    buffer_printf(
        draft->p->preview,
        "  sampling    %s writes %u replies to each of %s prompts, of up to %u tokens, at a temperature of "
        "%g; about %s a worker\n"
        "  keeps       %s: at most %s, for which the steps above are counted\n",
        tasks->targets[scoring->target]->name, c->replies,
        text_from_count(set->count - spec->skipped, prompts), c->max_new_tokens, c->temperature,
        text_from_bytes(scoring->memory_bytes[0], memory), RULES[spec->keep->rule],
        text_from_count(draft->spec->rows, rows));
    if (config_sampling_judges(c))
        buffer_append_text(draft->p->preview,
                           "              a row's own reply, below, gives only the right answer\n");
}
