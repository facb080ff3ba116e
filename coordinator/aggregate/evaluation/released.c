#include "coordinator/aggregate/evaluation/released.h"

#include <math.h>
#include <string.h>

#include "common/mnli.h"
#include "proto/conventions.h"
#include "proto/released.h"
#include "proto/requests.h"

/* The places of the old kinds' roles. */
enum {
    STAGE_AFTER,
    STAGE_DATASET,
    STAGE_REPLIES,
    STAGE_SHARD,
    SPLIT_TARGET = 0,
    SPLIT,
    SPLIT_PRECISION,
    SPLIT_SHARD
};

typedef struct {
    aggregator *a;
    Drover__TasksSpec *spec;
    Drover__TaskRows **rows;
    aggregate_use *uses;
    size_t use_count;
} translation;

/* ---- Submissions ---- */

/* Its rows are empty. NULL if memory runs out. */
static Drover__Task *add_task(translation *t, char *name, Drover__TaskSection section, size_t count) {
    arena *memory = t->a->memory;
    Drover__Task *task = CODEC_NEW(memory, Task, task);
    Drover__TaskRows *rows = CODEC_NEW(memory, TaskRows, task_rows);
    Drover__TaskRow **items = ARENA_NEW(memory, Drover__TaskRow *, count);
    for (size_t i = 0; items && i < count; i++)
        items[i] = CODEC_NEW(memory, TaskRow, task_row);
    if (memory->failed)
        return NULL;
    rows->rows = items;
    rows->n_rows = task->row_count = (uint32_t)count;
    task->name = name;
    task->section = section;
    task->released = true;
    t->rows[t->spec->n_tasks] = rows;
    return t->spec->tasks[t->spec->n_tasks++] = task;
}

static Drover__TaskRow *const *last_rows(const translation *t) {
    return t->rows[t->spec->n_tasks - 1]->rows;
}

static void label_rows(const translation *t, Drover__Task *task, int32_t *labels) {
    task->output = DROVER__TASK_OUTPUT__TASK_OUTPUT_CLASSIFY;
    task->labels = (char **)mnli_label_names;
    task->n_labels = MNLI_LABELS;
    for (size_t i = 0; i < task->row_count; i++) {
        last_rows(t)[i]->unlabelled = labels[i] < 0;
        last_rows(t)[i]->gold = (uint32_t *)&labels[i];
        last_rows(t)[i]->n_gold = labels[i] >= 0;
    }
}

static drover_status add_target(translation *t, char *name, uint32_t stage, drover_error *err) {
    Drover__TaskTarget *target = CODEC_NEW(t->a->memory, TaskTarget, task_target);
    if (!target)
        return error_memory(err);
    target->name = name;
    target->stage = stage;
    t->spec->targets[t->spec->n_targets++] = target;
    return DROVER_OK;
}

/* NULL if memory runs out. */
static Drover__Scoring *add_scoring(translation *t, size_t target, size_t task, Drover__Requests *requests) {
    Drover__Scoring *scoring = requests ? CODEC_NEW(t->a->memory, Scoring, scoring) : NULL;
    if (!scoring)
        return NULL;
    scoring->target = (uint32_t)target;
    scoring->task = (uint32_t)task;
    scoring->requests = requests;
    return t->spec->scorings[t->spec->n_scorings++] = scoring;
}

/* The job belongs to the last scoring. */
static drover_status add_use(translation *t, const aggregate_use *old, uint32_t precision, uint32_t shard,
                             drover_error *err) {
    const uint32_t place[REQUESTS_PLACES] = {(uint32_t)t->spec->n_scorings - 1, precision, shard};
    t->uses[t->use_count++] =
        (aggregate_use){old->job, arena_copy(t->a->memory, place, sizeof place), REQUESTS_PLACES};
    return arena_status(t->a->memory, err);
}

static drover_status add_split(translation *t, const Drover__ValidationSplit *split, drover_error *err) {
    const Drover__ValidationTexts *texts = blob_store_read_message(
        t->a->store, split->texts, &drover__validation_texts__descriptor, t->a->memory, err);
    if (!texts)
        return error_status(err);
    if (texts->n_premises != split->n_labels || texts->n_hypotheses != split->n_labels)
        return error_input(err, "the texts of split '%s' do not fit its rows", split->name);
    Drover__Task *task =
        add_task(t, split->name, DROVER__TASK_SECTION__TASK_SECTION_MNLI_VALIDATION, split->n_labels);
    if (!task)
        return error_memory(err);
    task->digest = split->digest;
    task->genres = split->genre_names;
    task->n_genres = split->n_genre_names;
    label_rows(t, task, split->labels);
    for (size_t i = 0; i < split->n_labels; i++) {
        last_rows(t)[i]->text = texts->premises[i];
        last_rows(t)[i]->text_pair = texts->hypotheses[i];
        last_rows(t)[i]->genre = split->n_genres ? split->genres[i] : 0;
    }
    return DROVER_OK;
}

static drover_status add_validation(translation *t, const Drover__ValidationSpec *old, drover_error *err) {
    size_t first_target = t->spec->n_targets, first_task = t->spec->n_tasks, count;
    for (size_t i = 0; i < old->n_targets; i++)
        TRY(add_target(t, old->targets[i]->name, old->targets[i]->stage, err));
    for (size_t i = 0; i < old->n_splits; i++)
        TRY(add_split(t, old->splits[i], err));
    const aggregate_use *uses = aggregator_uses(t->a, DROVER__JOB__KIND_VALIDATION, &count);
    for (size_t i = 0; i < count; i++) {
        const uint32_t *place = uses[i].place;
        const Drover__ValidationTarget *target = old->targets[place[SPLIT_TARGET]];
        if (place[SPLIT_PRECISION] == 0 && place[SPLIT_SHARD] == 0) {
            Drover__Scoring *scoring =
                add_scoring(t, first_target + place[SPLIT_TARGET], first_task + place[SPLIT],
                            released_validation_requests(target->scorer, target->stage > 0, t->a->memory));
            if (!scoring)
                return error_memory(err);
            scoring->precisions = old->precisions;
            scoring->n_precisions = old->n_precisions;
            scoring->truncated = target->inputs[place[SPLIT]]->truncated;
            scoring->labels_assumed = target->takes_label_order;
        }
        TRY(add_use(t, &uses[i], place[SPLIT_PRECISION], place[SPLIT_SHARD], err));
    }
    return DROVER_OK;
}

static drover_status add_losses(translation *t, const Drover__StageSpec *stage, uint32_t index,
                                drover_error *err) {
    const Drover__EvaluationJob *job = stage->evaluation->loss;
    Drover__Task *task = add_task(t, stage->name, DROVER__TASK_SECTION__TASK_SECTION_STAGE, job->rows);
    if (!task)
        return error_memory(err);
    task->stage = index;
    task->output = DROVER__TASK_OUTPUT__TASK_OUTPUT_LOGLIKELIHOOD;
    requests_add_metric(task, "loss", t->a->memory);
    if (!job->mnli)
        return arena_status(t->a->memory, err);
    requests_add_metric(task, "acc", t->a->memory);
    const Drover__Examples *examples =
        blob_store_read_message(t->a->store, job->examples, &drover__examples__descriptor, t->a->memory, err);
    if (!examples)
        return error_status(err);
    if (examples->n_labels != job->rows)
        return error_input(err, "the labels of an eval_dataset do not fit its rows");
    label_rows(t, task, examples->labels);
    return DROVER_OK;
}

static drover_status add_replies(translation *t, const Drover__StageSpec *stage, uint32_t index,
                                 drover_error *err) {
    const Drover__EvaluationSpec *old = stage->evaluation;
    arena *memory = t->a->memory;
    const Drover__ReplyTexts *texts =
        blob_store_read_message(t->a->store, old->texts, &drover__reply_texts__descriptor, memory, err);
    if (!texts)
        return error_status(err);
    if (texts->n_prompts != old->replies->rows || texts->n_references != old->replies->rows)
        return error_input(err, "an eval_dataset's texts do not fit its prompts");
    Drover__Task *task = add_task(t, stage->name, DROVER__TASK_SECTION__TASK_SECTION_STAGE, texts->n_prompts);
    if (!task)
        return error_memory(err);
    task->stage = index;
    task->samples = old->samples;
    task->output = DROVER__TASK_OUTPUT__TASK_OUTPUT_GENERATE_UNTIL;
    requests_find_answers(task, old->replies->answer_pattern, memory);
    for (size_t i = 0; i < texts->n_prompts; i++) {
        last_rows(t)[i]->text = texts->prompts[i];
        last_rows(t)[i]->references = &texts->references[i];
        last_rows(t)[i]->n_references = 1;
        last_rows(t)[i]->unlabelled = !old->exact_match;
    }
    return arena_status(memory, err);
}

static drover_status add_stages(translation *t, const Drover__StagesSpec *all, drover_error *err) {
    size_t *first_tasks = ARENA_NEW(t->a->memory, size_t, all->n_stages), count;
    TRY(add_target(t, "base", 0, err));
    TRY(arena_status(t->a->memory, err));
    for (uint32_t i = 0; i < all->n_stages; i++) {
        const Drover__StageSpec *stage = all->stages[i];
        TRY(add_target(t, stage->name, i + 1, err));
        first_tasks[i] = t->spec->n_tasks;
        TRY(stage->evaluation ? add_losses(t, stage, i, err) : DROVER_OK);
        TRY(stage->evaluation && stage->evaluation->replies ? add_replies(t, stage, i, err) : DROVER_OK);
    }
    const aggregate_use *uses = aggregator_uses(t->a, DROVER__JOB__KIND_EVALUATION, &count);
    for (size_t i = 0; i < count; i++) {
        const uint32_t *place = uses[i].place;
        Drover__EvaluationJob *job = uses[i].job->job->evaluation;
        if (place[STAGE_SHARD] == 0) {
            Drover__Scoring *scoring =
                add_scoring(t, place[STAGE_AFTER], first_tasks[place[STAGE_DATASET]] + place[STAGE_REPLIES],
                            released_evaluation_requests(job, t->a->memory));
            if (!scoring)
                return error_memory(err);
            scoring->precisions = &job->model->precision;
            scoring->n_precisions = 1;
        }
        TRY(add_use(t, &uses[i], 0, place[STAGE_SHARD], err));
    }
    return DROVER_OK;
}

/* The planner of that release checked every index before the run was stored. */
drover_status released_translate(aggregator *a, evaluation_input *out, drover_error *err) {
    const Drover__StagesSpec *stages = a->variant->stages;
    const Drover__ValidationSpec *validation = a->variant->validation;
    size_t most = 1 + (stages ? 2 * stages->n_stages : 0) +
                  (validation ? validation->n_targets + validation->n_splits : 0);
    translation t = {.a = a,
                     .spec = CODEC_NEW(a->memory, TasksSpec, tasks_spec),
                     .rows = ARENA_NEW(a->memory, Drover__TaskRows *, most),
                     .uses = ARENA_NEW(a->memory, aggregate_use, a->use_count)};
    TRY(arena_status(a->memory, err));
    t.spec->targets = ARENA_NEW(a->memory, Drover__TaskTarget *, most);
    t.spec->tasks = ARENA_NEW(a->memory, Drover__Task *, most);
    t.spec->scorings = ARENA_NEW(a->memory, Drover__Scoring *, a->use_count);
    TRY(arena_status(a->memory, err));
    TRY(stages ? add_stages(&t, stages, err) : DROVER_OK);
    TRY(validation ? add_validation(&t, validation, err) : DROVER_OK);
    *out = (evaluation_input){t.spec, t.rows, t.uses, t.use_count};
    return DROVER_OK;
}

/* ---- Results ---- */

/* The old logits are in MNLI's order, whatever the classifier's. */
static void name_logits(Drover__Answers *answers, size_t rows, arena *memory) {
    answers->logit_count = MNLI_LABELS;
    answers->labels = (char **)mnli_label_names;
    answers->n_labels = MNLI_LABELS;
    answers->adapters_classifier = true;
    answers->n_log_probs = rows * MNLI_LABELS;
    answers->log_probs = ARENA_NEW(memory, float, answers->n_log_probs);
}

static drover_status take_validation(aggregator *a, const aggregate_job *job, Drover__Answers *answers,
                                     drover_error *err) {
    const Drover__ValidationScores *old =
        aggregator_read_message(a, job, "scores", &drover__validation_scores__descriptor, err);
    if (!old)
        return error_status(err);
    hash256 asked = codec_hash(&job->job->validation->base, CODEC_WITHOUT_INCIDENTAL);
    if (old->job_hash.len != HASH_BYTES || memcmp(old->job_hash.data, asked.bytes, HASH_BYTES) != 0)
        answers->job_hash.len = 0;
    answers->parent_hash = old->parent_hash;
    answers->numbers = old->rows;
    answers->n_numbers = old->n_rows;
    answers->logits = old->logits;
    answers->n_logits = old->n_logits;
    name_logits(answers, old->n_rows, a->memory);
    return DROVER_OK;
}

/* Only each row's loss and the shard's count of right rows were kept. These logits give the same totals. */
static void imply_logits(const Drover__EvaluationScores *old, const Drover__TaskRows *rows,
                         Drover__Answers *answers, arena *memory) {
    name_logits(answers, old->n_losses, memory);
    answers->n_logits = answers->n_log_probs;
    answers->logits = ARENA_NEW(memory, float, answers->n_logits);
    for (size_t i = 0; !memory->failed && i < old->n_losses && i < answers->n_numbers; i++) {
        const Drover__TaskRow *row = rows->rows[answers->numbers[i]];
        size_t label = row->n_gold ? row->gold[0] % MNLI_LABELS : 0;
        answers->logits[i * MNLI_LABELS + (label + (i >= old->correct)) % MNLI_LABELS] =
            isfinite(old->losses[i]) ? 1 : NAN;
        answers->log_probs[i * MNLI_LABELS + label] = (float)-old->losses[i];
    }
}

static drover_status take_evaluation(aggregator *a, const aggregate_job *job, const Drover__TaskRows *rows,
                                     Drover__Answers *answers, drover_error *err) {
    const Drover__EvaluationScores *old =
        aggregator_read_message(a, job, "scores", &drover__evaluation_scores__descriptor, err);
    if (!old)
        return error_status(err);
    if (job->job->evaluation->mnli)
        imply_logits(old, rows, answers, a->memory);
    answers->loglikelihoods = ARENA_NEW(a->memory, double, old->n_losses);
    answers->greedy = ARENA_NEW(a->memory, protobuf_c_boolean, old->n_losses);
    answers->replies = ARENA_NEW(a->memory, char *, old->n_replies);
    answers->cut = ARENA_NEW(a->memory, protobuf_c_boolean, old->n_replies);
    TRY(arena_status(a->memory, err));
    for (size_t i = 0; i < old->n_losses; i++)
        answers->loglikelihoods[i] = -old->losses[i];
    for (size_t i = 0; i < old->n_replies; i++)
        answers->replies[i] = old->replies[i]->text;
    answers->n_loglikelihoods = answers->n_greedy = old->n_losses;
    answers->n_replies = answers->n_cut = old->n_replies;
    answers->graded = old->targets;
    answers->n_graded = old->n_targets;
    return DROVER_OK;
}

const Drover__Answers *released_answers(aggregator *a, const aggregate_job *job,
                                        const Drover__RequestJob *asked, const Drover__TaskRows *rows,
                                        drover_error *err) {
    Drover__Answers *answers = CODEC_NEW(a->memory, Answers, answers);
    hash256 hash = codec_hash(&asked->base, CODEC_WITHOUT_INCIDENTAL);
    uint8_t *bytes = arena_copy(a->memory, hash.bytes, HASH_BYTES);
    if (arena_status(a->memory, err) != DROVER_OK)
        return NULL;
    answers->job_hash = (ProtobufCBinaryData){HASH_BYTES, bytes};
    answers->numbers = asked->numbers;
    answers->n_numbers = asked->n_numbers;
    drover_status status = job->job->kind_case == DROVER__JOB__KIND_VALIDATION
                               ? take_validation(a, job, answers, err)
                               : take_evaluation(a, job, rows, answers, err);
    return status == DROVER_OK && arena_status(a->memory, err) == DROVER_OK ? answers : NULL;
}
