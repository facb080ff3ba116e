/* Checks each progressive stage against the model and its data, and turns it into a job. */
#include <drover/full.h>
#include <drover/train.h>
#include <math.h>
#include <string.h>

#include "client/examples/blob.h"
#include "client/prepare/base_name.h"
#include "client/prepare/needs.h"
#include "client/prepare/stage/draft.h"
#include "client/prepare/stage/mix.h"
#include "client/prepare/stage/practice.h"
#include "client/prepare/stage/preference.h"

/* The parameters, the sum of gradients, one micro-batch's, AdamW's two moments, and the best so far or the
 * saved file. */
enum { COPIES_OF_PARAMETERS = 6 };
/* Those and drover_full_memory_bytes count this many of the tree's partial sums. */
enum { COUNTED_SUMS = 2 };
/* Of the stack: as loaded, as attached, and joined to the stage's own and then packed to be saved. */
enum { COPIES_OF_STACK = 4 };

static uint64_t pieces(uint64_t count, uint64_t piece_size) {
    return (count + piece_size - 1) / piece_size;
}

static drover_status check_model(const stage_draft *draft, drover_error *err) {
    const config_stage *stage = draft->config;
    const drover_model_info *info = draft->base->info;
    const char *name = draft->p->config->experiment.base_model.name;
    if (!draft->base->tokenizer)
        return error_input(err, "%s: %s has no tokenizer", stage->where, name);
    if (info->kind == DROVER_MODEL_ENCODER_DECODER)
        return error_input(err, "%s: %s is a %s model, which can be validated but not trained", stage->where,
                           name, info->family);
    if (info->kind == DROVER_MODEL_ENCODER && !config_task_has_head(stage->task))
        return error_input(err, "%s: %s is an encoder, so its stages need task: mnli, classify or regress",
                           stage->where, name);
    if (info->kind == DROVER_MODEL_ENCODER && stage->template_text)
        return error_input(err, "%s: %s is an encoder, which reads the pair and takes no template",
                           config_where(draft->p->config, &stage->template_text), name);
    return DROVER_OK;
}

static drover_status load_init_adapter(stage_draft *draft, drover_error *err) {
    const config_stage *stage = draft->config;
    const char *where = config_where(draft->p->config, &stage->init_adapter);
    const prepared_model *start;
    TRY(preparer_adapter(draft->p, &stage->init_adapter, &start, err));
    if (drover_adapter_load(&start->files, draft->base->info, &draft->adapter, err) != DROVER_OK)
        return error_wrap(err, "%s", where);
    draft->spec->job->init_adapter = start->folder;
    char warning[BASE_NAME_WARNING_BYTES];
    if (base_name_warning(draft->adapter, stage->init_adapter.name,
                          draft->p->config->experiment.base_model.source, warning))
        stage_draft_warn(draft, "%s", warning);
    base_revision_check(&start->files, &draft->base->files);
    if (drover_adapter_label_count(draft->adapter) > 0) {
        model_usage own = {0};
        TRY(usage_read_head(draft->base->info, draft->adapter, draft->p->memory, &own, err));
        draft->offered = own.head;
        draft->offered_is_own = true;
    }
    if (stage_draft_open_tokenizer(draft, start, err) != DROVER_OK)
        return error_wrap(err, "%s", where);
    return drover_adapter_set_head(draft->adapter, NULL, err);
}

static drover_status new_adapter(stage_draft *draft, drover_error *err) {
    const config_stage *stage = draft->config;
    Drover__StageJob *job = draft->spec->job;
    if (stage->init_adapter.name)
        return load_init_adapter(draft, err);
    job->adapter_config_json = arena_strdup(draft->p->memory, stage->adapter_config.json);
    if (drover_adapter_create_json(draft->base->info, stage->adapter_config.json, job->seed, job->index,
                                   &draft->adapter, err) != DROVER_OK)
        return error_wrap(err, "%s", stage->adapter_config.where);
    return arena_status(draft->p->memory, err);
}

/* A worker joins the adapters only when it saves them, which is too late to learn that it cannot. */
static drover_status stack_on(stage_draft *draft, const drover_adapter *earlier, drover_error *err) {
    const drover_adapter *parts[] = {draft->whole ? draft->whole : earlier, draft->adapter};
    drover_adapter *whole;
    if (drover_adapter_concat(parts, ARRAY_COUNT(parts), &whole, err) != DROVER_OK)
        return error_wrap(err, "%s: this stage cannot be stacked on those before it", draft->config->where);
    drover_adapter_free(draft->whole);
    draft->whole = whole;
    return DROVER_OK;
}

static drover_status train_added_tokens(stage_draft *draft, drover_error *err) {
    const Drover__StageJob *job = draft->spec->job;
    drover_adapter *all[] = {draft->adapter, job->continues ? draft->whole : NULL};
    for (size_t i = 0; job->n_added_tokens && !job->full && i < ARRAY_COUNT(all); i++)
        if (all[i] && drover_adapter_add_tokens(all[i], draft->base->info, job->added_tokens,
                                                job->n_added_tokens, err) != DROVER_OK)
            return error_wrap(err, "%s", config_where(draft->p->config, &draft->config->add_tokens));
    return DROVER_OK;
}

static void drop_adapters(stage_draft *draft) {
    drover_adapter_free(draft->adapter);
    drover_adapter_free(draft->whole);
    draft->adapter = draft->whole = NULL;
}

/* Leaves in the draft an adapter of the right shapes, without a head. A full stage merges all that there are,
 * and leaves none. */
static drover_status prepare_adapter(stage_draft *draft, drover_error *err) {
    const config_stage *stage = draft->config;
    draft->spec->job->continues = draft->offered_is_own = stage->mode == CONFIG_MODE_CONTINUE;
    bool after_head = draft->spec->job->index > 0 && config_task_has_head(stage[-1].task);
    draft->offered = after_head ? draft->usage[-1].head : (classify_labels){0};
    if (!stage->init_adapter.name)
        TRY(stage_draft_open_tokenizer(draft, NULL, err));
    if (draft->spec->job->continues)
        return train_added_tokens(draft, err);
    bool full = draft->spec->job->full;
    drover_adapter *earlier = draft->adapter;
    draft->adapter = NULL;
    drover_status status = full && !stage->init_adapter.name ? DROVER_OK : new_adapter(draft, err);
    if (status == DROVER_OK)
        status = train_added_tokens(draft, err);
    if (status == DROVER_OK && earlier && draft->adapter)
        status = stack_on(draft, earlier, err);
    drover_adapter_free(earlier);
    if (full)
        drop_adapters(draft);
    return status;
}

static void set_schedule(Drover__StageJob *job, const config_training *training, size_t rows) {
    static const Drover__StageSchedule SCHEDULES[] = {
        [CONFIG_SCHEDULER_LINEAR] = DROVER__STAGE_SCHEDULE__STAGE_SCHEDULE_LINEAR,
        [CONFIG_SCHEDULER_COSINE] = DROVER__STAGE_SCHEDULE__STAGE_SCHEDULE_COSINE,
        [CONFIG_SCHEDULER_CONSTANT] = DROVER__STAGE_SCHEDULE__STAGE_SCHEDULE_CONSTANT,
    };
    double epoch_steps = (double)pieces(rows, training->batch_size);
    job->steps =
        training->max_steps ? training->max_steps : (uint64_t)ceil(training->num_epochs * epoch_steps);
    job->batch_size = training->batch_size;
    job->micro_batch_size = training->micro_batch_size;
    job->shuffle = training->shuffle;
    job->learning_rate = training->learning_rate;
    job->schedule = SCHEDULES[training->lr_scheduler];
    job->warmup_steps = training->warmup_steps ? training->warmup_steps
                                               : (uint64_t)ceil((double)job->steps * training->warmup_ratio);
    job->weight_decay = training->weight_decay;
    job->max_grad_norm = training->max_grad_norm;
    job->save_steps = training->save_steps;
}

static drover_status measure_full(stage_draft *draft, uint64_t tokens, drover_error *err) {
    const drover_model_info *info = draft->base->info;
    Drover__StageSpec *spec = draft->spec;
    const drover_head_config head = {.label_count = draft->usage->head.count};
    const Drover__StageJob *job = spec->job;
    /* The base's description lacks the tokens of earlier stages too. */
    size_t grown =
        job->frozen_layers && !job->n_added_tokens ? 0 : draft->usage->vocab_size - info->vocab_size;
    int32_t *added = ARENA_NEW(draft->p->memory, int32_t, grown + job->n_added_tokens);
    TRY(arena_status(draft->p->memory, err));
    for (size_t i = 0; i < grown + job->n_added_tokens; i++)
        added[i] = i < grown ? (int32_t)(info->vocab_size + i) : job->added_tokens[i - grown];
    const drover_full_config full = {.head = head.label_count ? &head : NULL,
                                     .frozen_layers = job->frozen_layers,
                                     .added_tokens = added,
                                     .added_token_count = grown + job->n_added_tokens};
    if (drover_full_parameters(info, draft->p->config->experiment.precision, &full,
                               &spec->trainable_parameters, err) != DROVER_OK)
        return error_wrap(err, "%s", draft->config->where);
    spec->memory_bytes = drover_full_memory_bytes(info, spec->trainable_parameters, tokens);
    if (draft->config->training.keep_best)
        spec->memory_bytes += sizeof(float) * spec->trainable_parameters;
    return DROVER_OK;
}

static void measure_adapter(stage_draft *draft, uint64_t tokens) {
    const drover_model_info *info = draft->base->info;
    Drover__StageSpec *spec = draft->spec;
    spec->trainable_parameters = drover_adapter_trainable_parameters(draft->adapter);
    if (draft->config->task == CONFIG_TASK_MNLI)
        spec->trainable_parameters += drover_mnli_head_parameters(info);
    else if (spec->job->n_labels)
        spec->trainable_parameters += drover_head_parameters(info, spec->job->n_labels);
    spec->memory_bytes =
        drover_model_memory_bytes(info, draft->p->config->experiment.precision, tokens, true) +
        COPIES_OF_PARAMETERS * sizeof(float) * spec->trainable_parameters;
    if (draft->whole)
        spec->memory_bytes += COPIES_OF_STACK * sizeof(float) * drover_adapter_total_parameters(draft->whole);
}

/* What a stage needs beyond the engine's estimate stays with a team's captain, but for a full one's sums. */
static void share_memory(stage_draft *draft, uint64_t tokens) {
    const drover_model_info *info = draft->base->info;
    Drover__StageSpec *spec = draft->spec;
    drover_precision precision = draft->p->config->experiment.precision;
    uint64_t count = spec->trainable_parameters, counted;
    drover_team_bytes bytes;
    if (spec->job->full) {
        uint64_t sums = draft->partial_sums > COUNTED_SUMS ? draft->partial_sums - COUNTED_SUMS : 0;
        counted = drover_full_memory_bytes(info, count, tokens) + sums * sizeof(float) * count;
        bytes = drover_full_team_bytes(info, count, tokens);
        bytes.divided += sums * sizeof(float) * count;
        bytes.own += spec->max_helpers ? sizeof(float) * count : 0; /* A helper gathers its sum to send it. */
    } else {
        counted = drover_model_memory_bytes(info, precision, tokens, true);
        bytes = drover_model_team_bytes(info, precision, tokens, true);
    }
    bytes.own += spec->memory_bytes - counted;
    spec->memory_bytes = prepare_memory_bytes(draft->p->memory, draft->p->variant->team_size,
                                              spec->memory_bytes, bytes, &spec->team_bytes);
}

static drover_status set_needs(stage_draft *draft, const examples *set, drover_error *err) {
    const config_training *training = &draft->config->training;
    Drover__StageSpec *spec = draft->spec;
    size_t width = set->pairs ? 2 : 1, rows = examples_rows(set);
    uint64_t tokens = drover_training_tokens(stage_draft_most_tokens(set, width * training->micro_batch_size),
                                             stage_draft_most_tokens(set, width));
    if (spec->job->full)
        TRY(measure_full(draft, tokens, err));
    else
        measure_adapter(draft, tokens);

    uint64_t batch = training->batch_size < rows ? training->batch_size : rows;
    uint32_t micro_batches = (uint32_t)pieces(batch, training->micro_batch_size);
    spec->max_helpers =
        (training->data_parallel < micro_batches ? training->data_parallel : micro_batches) - 1;
    uint32_t team_size = draft->p->variant->team_size;
    if (team_size && spec->max_helpers >= DROVER_MAX_TEAM / team_size) {
        spec->max_helpers = DROVER_MAX_TEAM / team_size - 1;
        stage_draft_warn(draft,
                         "data_parallel is %u, but a stage has at most %d workers, which is %u teams of %u",
                         training->data_parallel, DROVER_MAX_TEAM, spec->max_helpers + 1, team_size);
    }
    uint32_t sums = draft->partial_sums = drover_partial_sums(micro_batches);
    /* With helpers, a sum may wait for each level of the tree, while the weights are on their way. */
    draft->copies_in_messages = spec->max_helpers ? sums + 1 : 0;
    spec->memory_bytes += ((sums > COUNTED_SUMS ? sums - COUNTED_SUMS : 0) + draft->copies_in_messages) *
                          sizeof(float) * spec->trainable_parameters;
    share_memory(draft, tokens);
    if (training->data_parallel > micro_batches)
        stage_draft_warn(draft,
                         "data_parallel is %u, but an update has work for only %u; lower micro_batch_size to "
                         "use more workers",
                         training->data_parallel, micro_batches);
    return DROVER_OK;
}

static drover_status prepare_training(stage_draft *draft, examples *set, drover_error *err) {
    Drover__StageSpec *spec = draft->spec;
    TRY(stage_draft_read_training(draft, set, err));
    TRY(stage_draft_note_parts(draft, set, err));
    TRY(stage_draft_remember(draft, set, err));
    TRY(preparer_add_examples(draft->p, set, &spec->job->examples, err));
    TRY(stage_draft_check_tokens(draft, set, err));
    examples most = *set; /* For counts and lengths. */
    if (draft->config->sampling)
        TRY(stage_practice_prepare(draft, set, &most, err));
    spec->rows = (uint32_t)examples_rows(&most);
    spec->truncated = (uint32_t)set->truncated;
    spec->dropped = (uint32_t)(most.rows - spec->rows);
    set_schedule(spec->job, &draft->config->training, spec->rows);
    if (draft->config->task == CONFIG_TASK_DPO)
        TRY(stage_preference_prepare(draft, &most, err));
    TRY(set_needs(draft, &most, err));
    if (draft->config->eval_dataset)
        TRY(stage_draft_evaluation(draft, err));
    return draft->p->preview ? stage_draft_preview(draft, set, err) : DROVER_OK;
}

static drover_status prepare_stage(stage_draft *draft, uint32_t index, drover_error *err) {
    preparer *p = draft->p;
    const config_experiment *experiment = &p->config->experiment;
    const config_stage *stage = draft->config = &p->config->stages.items[index];
    Drover__StageSpec *spec = draft->spec = CODEC_NEW(p->memory, StageSpec, stage_spec);
    Drover__StageJob *job = CODEC_NEW(p->memory, StageJob, stage_job);
    if (!spec || !job)
        return error_memory(err);
    spec->name = arena_strdup(p->memory, stage->name);
    spec->job = job;
    job->model = preparer_model_message(p, draft->base, experiment->precision, experiment->backend);
    job->seed = experiment->seed;
    job->index = index;
    job->full = stage->finetuning_type == CONFIG_FINETUNING_FULL;
    job->frozen_layers = stage->frozen_layers;
    draft->usage = &p->stage_usages[index];
    TRY(prepare_worker_labels(p->memory, &stage->labels, &spec->worker_labels, &spec->n_worker_labels, err));
    TRY(arena_status(p->memory, err));
    TRY(check_model(draft, err));
    TRY(prepare_adapter(draft, err));
    examples set = {0};
    drover_status status = prepare_training(draft, &set, err);
    examples_free(&set);
    if (job->full)
        draft->tuned = draft->usage;
    return status;
}

static drover_status prepare_all(stage_draft *draft, drover_error *err) {
    preparer *p = draft->p;
    TRY(preparer_model(p, &p->config->experiment.base_model, &draft->base, err));
    Drover__StagesSpec *all = p->variant->stages = CODEC_NEW(p->memory, StagesSpec, stages_spec);
    Drover__StageSpec **stages = ARENA_NEW(p->memory, Drover__StageSpec *, p->config->stages.count);
    p->stage_usages = ARENA_NEW(p->memory, model_usage, p->config->stages.count);
    if (!all || !stages || !p->stage_usages)
        return error_memory(err);
    all->stages = stages;
    all->score_base = draft->base->info->kind == DROVER_MODEL_DECODER;
    for (uint32_t i = 0; i < p->config->stages.count; i++) {
        TRY(prepare_stage(draft, i, err));
        all->stages[all->n_stages++] = draft->spec;
    }
    TRY(buffer_status(&draft->warnings, err));
    all->warnings = arena_copy(p->memory, draft->warnings.data, draft->warnings.size);
    all->n_warnings = BUFFER_COUNT(&draft->warnings, char *);
    return arena_status(p->memory, err);
}

drover_status prepare_stages(preparer *p, drover_error *err) {
    stage_draft draft = {.p = p};
    drover_status status = prepare_all(&draft, err);
    drop_adapters(&draft);
    buffer_free(&draft.added_tokens);
    drover_files_free(&draft.side_files);
    buffer_free(&draft.warnings);
    return status;
}
