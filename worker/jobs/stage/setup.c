#include "worker/jobs/stage/setup.h"

#include <string.h>
#include <strings.h>

#include "common/mnli.h"
#include "common/text.h"
#include "proto/conventions.h"
#include "worker/jobs/inputs.h"
#include "worker/jobs/outputs.h"
#include "worker/jobs/stage/practice.h"
#include "worker/jobs/stage/preference.h"

#define OWN "own/"
#define FROZEN "frozen/"

static drover_status load_earlier(const stage_setup *stage, const Drover__Result *parent, const char *prefix,
                                  drover_adapter **adapter, drover_error *err) {
    return inputs_load_adapter(stage->job, parent->files, parent->n_files, prefix,
                               drover_model_get_info(stage->model), adapter, err);
}

static drover_status continue_adapter(stage_setup *stage, const Drover__Result *parent, drover_error *err) {
    if (!inputs_has_adapter(parent))
        return error_input(err, "there is no earlier stage to continue");
    if (!codec_find_file(parent->files, parent->n_files, OWN DROVER_ADAPTER_CONFIG_FILE))
        return load_earlier(stage, parent, STAGE_ADAPTER_PREFIX, &stage->own, err);
    TRY(load_earlier(stage, parent, FROZEN, &stage->frozen, err));
    return load_earlier(stage, parent, OWN, &stage->own, err);
}

static drover_status stack_adapter(stage_setup *stage, const Drover__Result *parent, drover_error *err) {
    const Drover__StageJob *spec = stage->spec;
    const drover_model_info *base = drover_model_get_info(stage->model);
    if (inputs_has_adapter(parent))
        TRY(load_earlier(stage, parent, STAGE_ADAPTER_PREFIX, &stage->frozen, err));
    const Drover__Folder *start = spec->init_adapter;
    if (start)
        return inputs_load_adapter(stage->job, start->files, start->n_files, "", base, &stage->own, err);
    return drover_adapter_create_json(base, spec->adapter_config_json, spec->seed, spec->index, &stage->own,
                                      err);
}

/* Where entailment, neutral and contradiction stand in the adapter's head, if it has just those. */
static bool find_mnli_labels(const drover_adapter *adapter, int32_t places[MNLI_LABELS]) {
    if (drover_adapter_label_count(adapter) != MNLI_LABELS)
        return false;
    for (size_t label = 0; label < MNLI_LABELS; label++) {
        size_t place = 0;
        while (strcasecmp(drover_adapter_label(adapter, place), mnli_label_names[label]) != 0)
            if (++place == MNLI_LABELS)
                return false;
        places[label] = (int32_t)place;
    }
    return true;
}

static drover_problem_type problem_type(const Drover__StageJob *spec) {
    drover_task task = stage_task(spec->task);
    return task == DROVER_TASK_REGRESS       ? DROVER_PROBLEM_REGRESSION
           : task == DROVER_TASK_MULTI_LABEL ? DROVER_PROBLEM_MULTI_LABEL
                                             : DROVER_PROBLEM_SINGLE_LABEL;
}

static bool head_fits(const drover_adapter *adapter, const Drover__StageJob *spec) {
    int32_t places[MNLI_LABELS];
    if (!adapter || drover_adapter_problem_type(adapter) != problem_type(spec))
        return false;
    if (spec->task == DROVER__STAGE_TASK__STAGE_TASK_MNLI)
        return find_mnli_labels(adapter, places);
    bool same = drover_adapter_label_count(adapter) == spec->n_labels;
    for (size_t i = 0; same && i < spec->n_labels; i++)
        same = strcmp(drover_adapter_label(adapter, i), spec->labels[i]) == 0;
    return same;
}

static bool has_mnli_labels(const drover_model_info *model) {
    size_t found = 0;
    for (size_t i = 0; model->label_count == MNLI_LABELS && i < MNLI_LABELS; i++)
        for (size_t label = 0; label < MNLI_LABELS; label++)
            found += strcasecmp(model->labels[i], mnli_label_names[label]) == 0;
    return found == MNLI_LABELS;
}

/* The engine starts it from the model's own head if that has these labels, unless there are answer tokens. */
static drover_status describe_head(const Drover__StageJob *spec, bool from_answers, drover_head_config *head,
                                   drover_error *err) {
    *head = (drover_head_config){(const char *const *)spec->labels, spec->n_labels, problem_type(spec), NULL};
    if (spec->task != DROVER__STAGE_TASK__STAGE_TASK_MNLI)
        return DROVER_OK;
    if (spec->n_answer_tokens != MNLI_LABELS)
        return error_input(err, "the stage lacks the answer tokens for a head");
    head->labels = mnli_label_names;
    head->label_count = MNLI_LABELS;
    head->answer_tokens = from_answers ? spec->answer_tokens : NULL;
    return DROVER_OK;
}

/* A stage keeps the head that its adapter came with, else takes the last stage's, if that is for its labels.
 */
static drover_status settle_head(stage_setup *stage, drover_error *err) {
    const Drover__StageJob *spec = stage->spec;
    if (stage_task(spec->task) == DROVER_TASK_CAUSAL_LM || spec->preference)
        return drover_adapter_set_head(stage->own, NULL, err);
    if (head_fits(stage->own, spec))
        return DROVER_OK;
    if (!spec->continues && head_fits(stage->frozen, spec))
        return drover_adapter_set_head(stage->own, stage->frozen, err);
    drover_head_config head;
    bool tuned = inputs_has_model(stage->parent) && has_mnli_labels(drover_model_get_info(stage->model));
    TRY(describe_head(spec, !tuned, &head, err));
    if (!head.answer_tokens)
        return drover_adapter_add_head(stage->own, stage->model, &head, spec->seed, spec->index, err);
    return drover_adapter_add_mnli_head(stage->own, stage->model, spec->answer_tokens, spec->seed,
                                        spec->index, err);
}

static drover_status open_adapters(stage_setup *stage, drover_error *err) {
    const Drover__StageJob *spec = stage->spec;
    const Drover__Model *base = inputs_staged_model(stage->job, spec->model, stage->parent);
    TRY(arena_status(job_memory(stage->job), err));
    TRY(job_open_model(stage->job, base, &stage->model, err));
    TRY((spec->continues ? continue_adapter : stack_adapter)(stage, stage->parent, err));
    if (spec->n_added_tokens)
        TRY(drover_adapter_add_tokens(stage->own, drover_model_get_info(stage->model), spec->added_tokens,
                                      spec->n_added_tokens, err));
    TRY(settle_head(stage, err));
    const drover_adapter *frozen = stage->frozen;
    return drover_model_attach(stage->model, &frozen, frozen ? 1 : 0, stage->own, err);
}

static drover_status open_full(stage_setup *stage, drover_error *err) {
    drover_head_config head;
    TRY(stage_full_find(&stage->full, stage->job, stage->parent, err));
    TRY(describe_head(stage->spec, !has_mnli_labels(stage->full.start), &head, err));
    TRY(stage_full_open(&stage->full, stage->job, head.label_count ? &head : NULL, err));
    stage->model = drover_full_model_get(stage->full.model);
    return DROVER_OK;
}

/* MNLI's rows are numbered in its own order, whatever that of the head. */
static drover_status load_rows(stage_setup *stage, const Drover__Blob *blob, stage_rows *rows,
                               drover_error *err) {
    const Drover__StageJob *spec = stage->spec;
    size_t width = problem_type(spec) == DROVER_PROBLEM_SINGLE_LABEL ? 0 : spec->n_labels;
    TRY(inputs_load_targets(stage->job, blob, width, job_memory(stage->job), &rows->items, &rows->count,
                            &rows->targets, err));
    if (spec->preference)
        return stage_preference_pair_up(stage, rows, err);
    int32_t places[MNLI_LABELS];
    bool renumber = spec->task == DROVER__STAGE_TASK__STAGE_TASK_MNLI && stage->own &&
                    find_mnli_labels(stage->own, places);
    for (drover_example *row = rows->items; renumber && row < rows->items + rows->count; row++)
        if (row->label >= 0 && row->label < MNLI_LABELS)
            row->label = places[row->label];
    return DROVER_OK;
}

static drover_status start_trainer(stage_setup *stage, drover_error *err) {
    static const drover_schedule SCHEDULES[] = {
        [DROVER__STAGE_SCHEDULE__STAGE_SCHEDULE_LINEAR] = DROVER_SCHEDULE_LINEAR,
        [DROVER__STAGE_SCHEDULE__STAGE_SCHEDULE_COSINE] = DROVER_SCHEDULE_COSINE,
        [DROVER__STAGE_SCHEDULE__STAGE_SCHEDULE_CONSTANT] = DROVER_SCHEDULE_CONSTANT,
    };
    const Drover__StageJob *spec = stage->spec;
    const drover_train_options options = {.task = stage_task(spec->task),
                                          .seed = spec->seed,
                                          .stage = spec->index,
                                          .learning_rate = spec->learning_rate,
                                          .schedule = SCHEDULES[spec->schedule],
                                          .total_steps = spec->steps,
                                          .warmup_steps = spec->warmup_steps,
                                          .weight_decay = spec->weight_decay,
                                          .max_grad_norm = spec->max_grad_norm};
    TRY(drover_trainer_create(stage->model, &options, &stage->trainer, err));
    if (spec->preference)
        TRY(drover_trainer_set_beta(stage->trainer, spec->preference->beta, err));
    if (stage->rows.targets)
        drover_trainer_set_targets(stage->trainer, stage->rows.targets, stage->rows.count);
    stage->parameter_bytes = drover_trainer_parameter_count(stage->trainer) * sizeof(float);
    return DROVER_OK;
}

drover_status stage_setup_open(stage_setup *stage, job_context *job, drover_error *err) {
    const Drover__StageJob *spec = job_spec(job)->stage;
    *stage = (stage_setup){.job = job, .spec = spec, .parent = spec->index ? job_parent(job, 0) : NULL};
    TRY(stage_practice_settle(job, &stage->spec, err));
    spec = stage->spec;
    TRY(spec->full ? open_full(stage, err) : open_adapters(stage, err));

    TRY(load_rows(stage, spec->examples, &stage->rows, err));
    TRY(stage_batches_init(&stage->batches, spec, stage->rows.items, stage->rows.count, job_memory(job),
                           err));
    if (spec->eval_examples)
        TRY(load_rows(stage, spec->eval_examples, &stage->eval_rows, err));
    return start_trainer(stage, err);
}

void stage_setup_free(stage_setup *stage) {
    drover_trainer_free(stage->trainer);
    drover_adapter_free(stage->own);
    drover_adapter_free(stage->frozen);
    stage_full_free(&stage->full);
    *stage = (stage_setup){0};
}

drover_status stage_setup_add(stage_setup *stage, size_t micro_batch, drover_error *err) {
    const stage_batches *batches = &stage->batches;
    size_t count;
    const drover_example *rows = stage_batches_micro(batches, micro_batch, &count);
    return drover_trainer_add_for(stage->trainer, rows, count, batches->step, batches->targets, err);
}

drover_status stage_setup_add_sum(stage_setup *stage, const float *values, double loss_sum, size_t span,
                                  drover_error *err) {
    return drover_trainer_accumulate_sum(stage->trainer, values, loss_sum, span, err);
}

drover_status stage_setup_pending(stage_setup *stage, const float **values, double *loss_sum,
                                  drover_error *err) {
    return drover_trainer_pending(stage->trainer, values, loss_sum, err);
}

void stage_setup_discard(stage_setup *stage) {
    drover_trainer_discard(stage->trainer);
}

drover_status stage_setup_get_weights(stage_setup *stage, size_t offset, void *data, size_t size,
                                      drover_error *err) {
    return drover_trainer_get_parameters(stage->trainer, offset / sizeof(float), size / sizeof(float), data,
                                         err);
}

drover_status stage_setup_set_weights(stage_setup *stage, size_t offset, const void *data, size_t size,
                                      drover_error *err) {
    return drover_trainer_set_parameters(stage->trainer, offset / sizeof(float), size / sizeof(float), data,
                                         err);
}

/* The base's name is left for the aggregator to fill in, since a result holds no names. */
static drover_status add_folder(job_context *job, const drover_adapter *adapter, const char *prefix,
                                drover_error *err) {
    char folder[PATH_MAX];
    TRY(outputs_make_folder(job, prefix, folder, err));
    TRY(drover_adapter_save(adapter, NULL, folder, err));
    return outputs_add_folder(job, folder, prefix, err);
}

/* Each result stands alone, so that a job needs only one parent. */
static drover_status pass_model_on(const stage_setup *stage, drover_error *err) {
    for (size_t i = 0; stage->parent && i < stage->parent->n_files; i++) {
        const Drover__File *file = stage->parent->files[i];
        if (text_starts_with(file->name, STAGE_MODEL_PREFIX))
            TRY(job_add_blob(stage->job, file->name, file->blob, err));
    }
    return DROVER_OK;
}

static drover_status add_tokenizer(const stage_setup *stage, drover_error *err) {
    const Drover__Folder *folder = stage->spec->tokenizer;
    for (size_t i = 0; folder && i < folder->n_files; i++) {
        char name[PATH_MAX];
        TRY(path_format(name, err, STAGE_TOKENIZER_PREFIX "%s", folder->files[i]->name));
        TRY(job_add_blob(stage->job, name, folder->files[i]->blob, err));
    }
    return DROVER_OK;
}

drover_status stage_setup_save(const stage_setup *stage, drover_error *err) {
    TRY(add_tokenizer(stage, err));
    if (stage->spec->full)
        return stage_full_save(&stage->full, stage->job, err);
    TRY(pass_model_on(stage, err));
    if (!stage->frozen)
        return add_folder(stage->job, stage->own, STAGE_ADAPTER_PREFIX, err);
    TRY(add_folder(stage->job, stage->own, OWN, err));
    TRY(add_folder(stage->job, stage->frozen, FROZEN, err));
    const drover_adapter *parts[] = {stage->frozen, stage->own};
    drover_adapter *whole;
    TRY(drover_adapter_concat(parts, ARRAY_COUNT(parts), &whole, err));
    drover_status status = add_folder(stage->job, whole, STAGE_ADAPTER_PREFIX, err);
    drover_adapter_free(whole);
    return status;
}
