/* Shards to pieces, and pieces to their sections. A piece is reported only when all its shards are in. */
#include <stdlib.h>

#include "coordinator/aggregate/evaluation/judge.h"
#include "coordinator/aggregate/evaluation/merge.h"
#include "coordinator/aggregate/evaluation/preference.h"
#include "coordinator/aggregate/evaluation/released.h"
#include "coordinator/aggregate/evaluation/sections.h"
#include "proto/conventions.h"
#include "proto/names.h"
#include "proto/released.h"

static bool is_of_stage(const piece *p) {
    return piece_is_from(p, DROVER__TASK_SECTION__TASK_SECTION_STAGE);
}

static drover_status open_piece(aggregator *a, const evaluation_input *in, const uint32_t *place, piece *p,
                                drover_error *err) {
    p->scoring = in->spec->scorings[place[REQUESTS_SCORING]];
    p->target = in->spec->targets[p->scoring->target];
    p->task = in->spec->tasks[p->scoring->task];
    p->precision_index = place[REQUESTS_PRECISION];
    p->precision = names_precision(p->scoring->precisions[p->precision_index]);
    p->title = is_of_stage(p)
                   ? arena_printf(a->memory, "%s on the eval_dataset of %s", p->target->name, p->task->name)
                   : arena_printf(a->memory, "%s on %s in %s", p->target->name, p->task->name, p->precision);
    TRY(arena_status(a->memory, err));
    Drover__TaskRows **rows = &in->rows[p->scoring->task];
    if (!*rows && !(*rows = blob_store_read_message(a->store, p->task->rows, &drover__task_rows__descriptor,
                                                    a->memory, err)))
        return error_status(err);
    if ((*rows)->n_rows != p->task->row_count)
        return error_input(err, "the task should have %u rows, and has %zu", p->task->row_count,
                           (*rows)->n_rows);
    p->rows = (*rows)->rows;
    p->row_count = (*rows)->n_rows;
    return DROVER_OK;
}

static drover_status read_shard(aggregator *a, const aggregate_job *job, const Drover__TaskRows *rows,
                                merge_shard *shard, drover_error *err) {
    if (!(shard->job = released_request_job(job->job, a->memory)))
        return error_memory(err);
    bool is_old = job->job->kind_case != DROVER__JOB__KIND_REQUESTS &&
                  codec_find_file(job->result->files, job->result->n_files, "scores");
    shard->answers = is_old ? released_answers(a, job, shard->job, rows, err)
                            : aggregator_read_message(a, job, "answers", &drover__answers__descriptor, err);
    return shard->answers ? DROVER_OK : error_status(err);
}

/* A stage's losses were stored without the hash of their adapter, which its later shards now have. */
static void excuse_old_shards(const piece *p, merge_shard *shards, size_t count) {
    for (size_t i = 0; p->task->released && is_of_stage(p) && i < count; i++)
        ((Drover__Answers *)shards[i].answers)->parent_hash.len = 0;
}

static void warn_of_labels(aggregator *a, const piece *p) {
    for (size_t class = 0, logit = 0; p->answers.logits && class < p->task->n_labels; class ++) {
        while (logit < p->answers.logit_count && p->logit_classes[logit] < class)
            logit++;
        if (logit == p->answers.logit_count || p->logit_classes[logit] != class) {
            aggregator_warn(a, "%s has no label '%s', so the rows of %s that have it count as wrong",
                            p->target->name, p->class_names[class], p->task->name);
        }
    }
}

static void warn_of_piece(aggregator *a, const piece *p) {
    warn_of_labels(a, p);
    if (p->scoring->truncated && p->precision_index == 0 && !is_of_stage(p)) {
        aggregator_warn(a, "%u of the %zu rows of %s were shortened to fit, for %s", p->scoring->truncated,
                        p->row_count, p->task->name, p->target->name);
    }
    /* A model that has yet to learn a stage's task is expected to run on. */
    if (p->cut && p->measure_count && (!is_of_stage(p) || p->target->stage == p->task->stage + 1)) {
        aggregator_warn(a, "%zu of the %zu replies of %s were cut at %u tokens; %s allows more", p->cut,
                        p->row_count, p->title, p->scoring->requests->max_new_tokens,
                        is_of_stage(p) ? "max_new_tokens" : "generation_kwargs.max_gen_toks");
    }
}

static drover_status gather_piece(aggregator *a, const evaluation_input *in, const aggregate_use *uses,
                                  size_t count, const piece *first, piece *p, drover_error *err) {
    TRY(open_piece(a, in, uses->place, p, err));
    size_t finished = 0;
    for (size_t i = 0; i < count; i++)
        finished += uses[i].job->result != NULL;
    if (finished < count) {
        if (!is_of_stage(p) && !piece_is_from(p, DROVER__TASK_SECTION__TASK_SECTION_PRACTICE))
            aggregator_warn(a, "%s has no figures: %zu of its %zu shards were scored", p->title, finished,
                            count);
        return DROVER_OK;
    }
    merge_shard *shards = ARENA_NEW(a->memory, merge_shard, count);
    if (!shards)
        return error_memory(err);
    for (size_t i = 0; i < count; i++)
        if (read_shard(a, uses[i].job, in->rows[p->scoring->task], &shards[i], err) != DROVER_OK)
            return error_wrap(err, "shard %zu", i + 1);
    excuse_old_shards(p, shards, count);
    TRY(merge_shards(p, shards, count, a->memory, err));
    if (merge_check_finite(p, err) != DROVER_OK) {
        if (!is_of_stage(p))
            return error_status(err);
        aggregator_warn(a, "the loss of %s is not finite", p->title);
        return DROVER_OK;
    }
    if (p->task->output == DROVER__TASK_OUTPUT__TASK_OUTPUT_PREFERENCE &&
        !preference_find_reference(p, first))
        return DROVER_OK;
    TRY(judge_piece(p, a->memory, err));
    warn_of_piece(a, p);
    return DROVER_OK;
}

static int compare_pieces(const void *left, const void *right) {
    const piece *a = left, *b = right;
    if (a->scoring->target != b->scoring->target)
        return a->scoring->target < b->scoring->target ? -1 : 1;
    if (a->scoring->task != b->scoring->task)
        return a->scoring->task < b->scoring->task ? -1 : 1;
    return (a->precision_index > b->precision_index) - (a->precision_index < b->precision_index);
}

static bool same_piece(const aggregate_use *a, const aggregate_use *b) {
    return a->place[REQUESTS_SCORING] == b->place[REQUESTS_SCORING] &&
           a->place[REQUESTS_PRECISION] == b->place[REQUESTS_PRECISION];
}

static drover_status read_input(aggregator *a, evaluation_input *in, drover_error *err) {
    if (!(in->spec = a->variant->evaluation))
        return released_translate(a, in, err);
    in->rows = ARENA_NEW(a->memory, Drover__TaskRows *, in->spec->n_tasks);
    in->uses = aggregator_uses(a, DROVER__JOB__KIND_REQUESTS, &in->use_count);
    for (size_t i = 0; i < in->spec->n_warnings; i++)
        aggregator_warn(a, "%s", in->spec->warnings[i]);
    return arena_status(a->memory, err);
}

drover_status aggregate_evaluation(aggregator *a, drover_error *err) {
    evaluation_input in = {0};
    TRY(read_input(a, &in, err));
    piece *pieces = ARENA_NEW(a->memory, piece, in.use_count);
    if (!pieces)
        return error_memory(err);
    /* A piece that is refused fails the run, but the others are still reported. */
    drover_error refusal = {.status = DROVER_OK};
    piece_list all = {in.spec, pieces, 0};
    for (size_t start = 0, end = 0; start < in.use_count; start = end) {
        while (end < in.use_count && same_piece(&in.uses[start], &in.uses[end]))
            end++;
        piece *p = &pieces[all.count++];
        drover_status status = gather_piece(a, &in, in.uses + start, end - start, pieces, p, err);
        if (status != DROVER_OK && status != DROVER_ERROR_INPUT)
            return status;
        if (status != DROVER_OK && error_wrap(err, "%s", p->title) != DROVER_OK)
            refusal = *err;
    }
    qsort(pieces, all.count, sizeof *pieces, compare_pieces);
    TRY(section_write_stages(a, &all, err));
    TRY(section_write_practice(a, &all, err));
    TRY(section_write_mnli(a, &all, err));
    TRY(section_write_tasks(a, &all, err));
    *err = refusal;
    return refusal.status;
}
