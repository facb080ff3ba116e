#include "client/prepare/evaluation/spec.h"

#include <string.h>

#include "client/examples/blob.h"
#include "client/prepare/needs.h"
#include "common/log.h"
#include "proto/conventions.h"

#define APPEND(p, list, item)                                                                                \
    do {                                                                                                     \
        Drover__TasksSpec *spec_ = evaluation_spec(p);                                                       \
        void *items_ = spec_ ? preparer_list_with_room(p, spec_->list, spec_->n_##list) : NULL;              \
        if (items_) {                                                                                        \
            spec_->list = items_;                                                                            \
            spec_->list[spec_->n_##list++] = (item);                                                         \
        }                                                                                                    \
    } while (0)

/* p->variant->evaluation, made on first use. NULL if memory runs out. */
static Drover__TasksSpec *evaluation_spec(preparer *p) {
    if (!p->variant->evaluation && (p->variant->evaluation = CODEC_NEW(p->memory, TasksSpec, tasks_spec)))
        p->variant->evaluation->backend = (Drover__Backend)p->config->experiment.backend;
    return p->variant->evaluation;
}

drover_status evaluation_add_target(preparer *p, Drover__TaskTarget *target, uint32_t *index,
                                    drover_error *err) {
    APPEND(p, targets, target);
    TRY(arena_status(p->memory, err));
    *index = (uint32_t)p->variant->evaluation->n_targets - 1;
    return DROVER_OK;
}

drover_status evaluation_add_group(preparer *p, Drover__TaskGroup *group, drover_error *err) {
    APPEND(p, groups, group);
    return arena_status(p->memory, err);
}

drover_status evaluation_add_task(preparer *p, Drover__Task *task, const Drover__TaskRows *rows,
                                  uint32_t *index, drover_error *err) {
    task->row_count = (uint32_t)rows->n_rows;
    TRY(preparer_add_message(p, &rows->base, &task->rows, err));
    APPEND(p, tasks, task);
    TRY(arena_status(p->memory, err));
    *index = (uint32_t)p->variant->evaluation->n_tasks - 1;
    return DROVER_OK;
}

/* A decoder computes a shared prefix once, so a request costs only what follows it. */
static uint32_t *row_costs(arena *memory, const evaluation_scoring *s, size_t rows) {
    uint32_t *costs = ARENA_NEW(memory, uint32_t, rows);
    arena scratch = {0};
    drover_example *last = ARENA_NEW(&scratch, drover_example, s->row_groups ? rows : 1);
    const int32_t *tokens = s->set->tokens;
    const uint32_t *length = s->set->lengths;
    for (size_t row = 0; costs && last && row < rows; row++) {
        drover_example *before = &last[s->row_groups ? s->row_groups[row] : 0];
        for (uint32_t i = 0; i < (s->request_counts ? s->request_counts[row] : 1); i++, tokens += *length++) {
            uint32_t shared = 0;
            while (s->model->kind == DROVER_MODEL_DECODER && shared < before->length &&
                   shared + 1 < *length && before->tokens[shared] == tokens[shared])
                shared++;
            costs[row] += *length - shared + s->requests.max_new_tokens;
            *before = (drover_example){.tokens = tokens, .length = *length};
        }
    }
    arena_free(&scratch);
    return last ? costs : NULL;
}

static uint64_t tokens_in_flight(const evaluation_scoring *s) {
    uint64_t longest = 0;
    for (size_t i = 0; i < s->set->count; i++)
        longest = s->set->lengths[i] > longest ? s->set->lengths[i] : longest;
    if (s->requests.kind != DROVER__REQUEST_KIND__REQUEST_KIND_REPLY)
        return longest;
    size_t all = s->set->count * (s->requests.replies ? s->requests.replies : 1);
    size_t replies = all < EVALUATION_REPLY_ROWS ? all : EVALUATION_REPLY_ROWS;
    return longest + replies * (longest + s->requests.max_new_tokens);
}

drover_status evaluation_add_scoring(preparer *p, const evaluation_scoring *s, Drover__Scoring **added,
                                     drover_error *err) {
    size_t rows = p->variant->evaluation->tasks[s->task]->row_count;
    Drover__Scoring *scoring = CODEC_NEW(p->memory, Scoring, scoring);
    if (!scoring)
        return error_memory(err);
    scoring->target = s->target;
    scoring->task = s->task;
    scoring->shard_rows = s->shard_rows;
    scoring->truncated = (uint32_t)s->set->truncated;
    scoring->requests = arena_copy(p->memory, &s->requests, sizeof s->requests);
    scoring->n_precisions = scoring->n_memory_bytes = scoring->n_team_bytes = s->precisions.count;
    scoring->precisions = ARENA_NEW(p->memory, Drover__Precision, s->precisions.count);
    scoring->memory_bytes = ARENA_NEW(p->memory, uint64_t, s->precisions.count);
    scoring->team_bytes = ARENA_NEW(p->memory, Drover__TeamBytes *, s->precisions.count);
    scoring->n_request_counts = s->request_counts ? rows : 0;
    if (s->request_counts)
        scoring->request_counts = arena_copy(p->memory, s->request_counts, rows * sizeof(uint32_t));
    scoring->n_row_groups = s->row_groups ? rows : 0;
    if (s->row_groups)
        scoring->row_groups = arena_copy(p->memory, s->row_groups, rows * sizeof(uint32_t));
    scoring->n_costs = rows;
    scoring->costs = row_costs(p->memory, s, rows);
    if (!scoring->costs || p->memory->failed)
        return error_memory(err);

    scoring->requests->base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&drover__requests__descriptor);
    for (size_t i = 0; i < s->precisions.count; i++) {
        drover_precision precision = s->precisions.items[i];
        scoring->precisions[i] = (Drover__Precision)precision;
        scoring->memory_bytes[i] =
            prepare_inference_bytes(p->memory, p->variant->team_size, s->model, precision,
                                    tokens_in_flight(s), &scoring->team_bytes[i]);
    }
    TRY(preparer_add_examples(p, s->set, &scoring->requests->examples, err));
    if (s->worker_labels) {
        TRY(prepare_worker_labels(p->memory, s->worker_labels, &scoring->worker_labels,
                                  &scoring->n_worker_labels, err));
    }
    APPEND(p, scorings, scoring);
    if (added)
        *added = scoring;
    return arena_status(p->memory, err);
}

void evaluation_warn(preparer *p, const char *format, ...) {
    buffer text = {0};
    va_list args;
    va_start(args, format);
    buffer_vprintf(&text, format, args);
    va_end(args);
    const Drover__TasksSpec *spec = p->variant->evaluation;
    bool said = false;
    for (size_t i = 0; spec && i < spec->n_warnings; i++)
        said |= strcmp(spec->warnings[i], buffer_text(&text)) == 0;
    char *sentence = said ? NULL : arena_strdup(p->memory, buffer_text(&text));
    if (sentence) {
        log_warning_once(sentence);
        APPEND(p, warnings, sentence);
    }
    p->memory->failed |= text.failed;
    buffer_free(&text);
}
