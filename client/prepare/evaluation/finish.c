#include "client/prepare/evaluation/finish.h"

#include "client/examples/label_index.h"
#include "client/prepare/cache.h"
#include "client/prepare/evaluation/spec.h"
#include "common/table.h"

/* ---- Classifiers after other stages ---- */

/* A later head may have more labels, as under replay. */
static bool can_answer(arena *memory, const classify_labels *head, const classify_labels *task) {
    bool can = head->kind == task->kind && head->count >= task->count;
    const label_index index = label_index_make(memory, head->names, can ? head->count : 0);
    for (size_t i = 0; can && task->kind != CLASSIFY_SCORE && i < task->count; i++)
        can = label_index_find(&index, task->names[i]) >= 0;
    return can;
}

static drover_status keep_fitting_scorings(preparer *p, Drover__TasksSpec *spec, drover_error *err) {
    size_t kept = 0;
    for (size_t i = 0; i < spec->n_scorings; i++) {
        Drover__Scoring *scoring = spec->scorings[i];
        const Drover__Task *task = spec->tasks[scoring->task];
        bool fits = true;
        if (task->section == DROVER__TASK_SECTION__TASK_SECTION_STAGE &&
            scoring->requests->kind == DROVER__REQUEST_KIND__REQUEST_KIND_LOGITS) {
            const prepared_model *base;
            const model_usage *usage;
            TRY(preparer_model(p, &p->config->experiment.base_model, &base, err));
            TRY(preparer_usage(p, base, NULL, (int)spec->targets[scoring->target]->stage - 1, &usage, err));
            fits = can_answer(p->memory, &usage->head, &p->stage_usages[task->stage].head);
            if (!fits && usage->head.count > 0)
                scoring->requests->classifier_first = false;
        }
        if (task->section == DROVER__TASK_SECTION__TASK_SECTION_PRACTICE)
            p->variant->stages->stages[task->stage]->practice->scoring = (uint32_t)kept;
        if (fits || scoring->requests->n_answer_tokens > 0)
            spec->scorings[kept++] = scoring;
    }
    spec->n_scorings = kept;
    return DROVER_OK;
}

/* ---- Rows that are also trained on ---- */

/* Runs of tokens, each with the first stage, from 1, that trains on it. */
typedef struct {
    text_table runs;
    buffer stages; /* uint32_t, numbered as the runs */
} token_runs;

typedef struct {
    token_runs rows, prompts;
    token_runs practised; /* Prompts whose replies are sampled, and so may be any. */
} training_index;

static void add_run(token_runs *index, const int32_t *tokens, size_t count, uint32_t stage) {
    uint32_t number = text_table_add(&index->runs, tokens, count * sizeof *tokens);
    if (number == BUFFER_COUNT(&index->stages, uint32_t))
        buffer_append(&index->stages, &stage, sizeof stage);
    index->stages.failed |= number == TABLE_NONE;
}

static bool has_run(const token_runs *index, const int32_t *tokens, size_t count, uint32_t stages) {
    uint32_t number = text_table_find(&index->runs, tokens, count * sizeof *tokens);
    return number != TABLE_NONE && BUFFER_ITEMS(&index->stages, uint32_t)[number] <= stages;
}

static const Drover__Examples *read_examples(const preparer *p, const Drover__Blob *blob, arena *memory,
                                             drover_error *err) {
    const prepared_blob *found = prepare_find_blob(p->cache->out, blob);
    return codec_unpack(&drover__examples__descriptor, found->data, blob->size, memory, err);
}

/* A benchmark's row lacks the stop token that a training row ends with, and a prompt all that is graded. */
static void index_rows(training_index *index, const Drover__Examples *set, uint32_t stage) {
    for (size_t row = 0, start = 0; row < set->n_lengths; start += set->lengths[row++]) {
        const uint8_t *flags = set->flags.len ? set->flags.data + start : NULL;
        size_t length = set->lengths[row];
        add_run(&index->rows, set->tokens + start, length, stage);
        if (flags && length > 1 && (flags[length - 1] & flags[length - 2] & EXAMPLES_GRADED))
            add_run(&index->rows, set->tokens + start, length - 1, stage);
        for (size_t i = 2; flags && i < length; i++)
            if ((flags[i] & EXAMPLES_GRADED) && !(flags[i - 1] & EXAMPLES_GRADED))
                add_run(&index->prompts, set->tokens + start, i, stage);
    }
}

static void index_practised(training_index *index, const Drover__Examples *set, uint32_t stage) {
    for (size_t row = 0, start = 0; row < set->n_lengths; start += set->lengths[row++])
        add_run(&index->practised, set->tokens + start, set->lengths[row], stage);
}

/* The tokens before the last graded span; all of them if none is graded. */
static size_t prompt_length(const Drover__Examples *set, size_t start, size_t length) {
    const uint8_t *flags = set->flags.len ? set->flags.data + start : NULL;
    for (size_t i = length; flags && i-- > 1;)
        if ((flags[i] & EXAMPLES_GRADED) && !(flags[i - 1] & EXAMPLES_GRADED))
            return i;
    return length;
}

static uint32_t count_seen(const training_index *index, const Drover__Scoring *scoring,
                           const Drover__Examples *set, uint32_t stages) {
    bool replies = scoring->requests->kind == DROVER__REQUEST_KIND__REQUEST_KIND_REPLY;
    uint32_t count = 0;
    for (size_t row = 0, request = 0, start = 0; row < scoring->n_costs; row++) {
        bool seen = false;
        for (uint32_t i = 0; i < (scoring->n_request_counts ? scoring->request_counts[row] : 1); i++) {
            seen |= has_run(replies ? &index->prompts : &index->rows, set->tokens + start,
                            set->lengths[request], stages);
            seen |= has_run(&index->practised, set->tokens + start,
                            prompt_length(set, start, set->lengths[request]), stages);
            start += set->lengths[request++];
        }
        count += seen;
    }
    return count;
}

/* Of the target that has had the most stages. */
static void warn_of_seen(preparer *p, const Drover__TasksSpec *spec, uint32_t index) {
    const Drover__Task *task = spec->tasks[index];
    bool of_stage = task->section == DROVER__TASK_SECTION__TASK_SECTION_STAGE;
    uint32_t most = 0;
    for (size_t i = 0; i < spec->n_scorings; i++)
        if (spec->scorings[i]->task == index && spec->scorings[i]->seen_in_training > most)
            most = spec->scorings[i]->seen_in_training;
    if (most > 0 && !task->common &&
        !(of_stage && task->output == DROVER__TASK_OUTPUT__TASK_OUTPUT_GENERATE_UNTIL)) {
        evaluation_warn(
            p, "%u of the %u rows of %s%s also occur in the training data, so its scores are too kind", most,
            task->row_count, of_stage ? "the eval_dataset of " : "", task->name);
    }
}

static drover_status count_overlap(preparer *p, Drover__TasksSpec *spec, training_index *index,
                                   drover_error *err) {
    for (uint32_t i = 0; i < p->variant->stages->n_stages; i++) {
        arena memory = {0};
        const Drover__StageSpec *stage = p->variant->stages->stages[i];
        const Drover__Examples *set = read_examples(
            p, stage->practice ? stage->practice->keep->prompts : stage->job->examples, &memory, err);
        if (set)
            (stage->practice ? index_practised : index_rows)(index, set, i + 1);
        arena_free(&memory);
        TRY(set ? buffer_status(&index->rows.stages, err) : error_status(err));
        TRY(buffer_status(&index->prompts.stages, err));
        TRY(buffer_status(&index->practised.stages, err));
    }
    for (size_t i = 0; i < spec->n_scorings; i++) {
        Drover__Scoring *scoring = spec->scorings[i];
        uint32_t stages = scoring->requests->replies ? 0 : spec->targets[scoring->target]->stage;
        arena memory = {0};
        const Drover__Examples *set =
            stages ? read_examples(p, scoring->requests->examples, &memory, err) : NULL;
        if (set)
            scoring->seen_in_training = count_seen(index, scoring, set, stages);
        arena_free(&memory);
        TRY(stages && !set ? error_status(err) : DROVER_OK);
    }
    for (uint32_t i = 0; i < spec->n_tasks; i++)
        warn_of_seen(p, spec, i);
    return arena_status(p->memory, err);
}

drover_status evaluation_finish(preparer *p, drover_error *err) {
    if (!p->variant->stages)
        return DROVER_OK;
    TRY(keep_fitting_scorings(p, p->variant->evaluation, err));
    training_index index = {0};
    drover_status status = count_overlap(p, p->variant->evaluation, &index, err);
    token_runs *all[] = {&index.rows, &index.prompts, &index.practised};
    for (size_t i = 0; i < ARRAY_COUNT(all); i++) {
        text_table_free(&all[i]->runs);
        buffer_free(&all[i]->stages);
    }
    return status;
}
