/* The stages' entries in the summary, their folders and metrics.jsonl. */
#include <string.h>

#include "common/text.h"
#include "coordinator/aggregate/aggregator.h"
#include "coordinator/aggregate/figures.h"
#include "coordinator/aggregate/stage/mix.h"
#include "coordinator/aggregate/stage/preference.h"
#include "proto/conventions.h"

#define ADAPTER_CONFIG "adapter_config.json"

/* The last full stage up to this one, or NULL. */
static const Drover__StageSpec *last_full(const aggregator *a, const Drover__StageSpec *spec) {
    const Drover__StageSpec *found = NULL;
    for (Drover__StageSpec *const *other = a->variant->stages->stages; *other != spec; other++)
        found = (*other)->job->full ? *other : found;
    return spec->job->full ? spec : found;
}

/* A result holds no names, so that a renamed model or stage stays cached. The base's goes in here, with its
 * revision apart, as PEFT has them. A full stage's folder is named from the adapter's, so that the run's can
 * move. */
static drover_status add_adapter_config(aggregator *a, const Drover__StageSpec *spec,
                                        const aggregate_job *job, const char *result_name, const char *name,
                                        drover_error *err) {
    json_t *config;
    TRY(aggregator_read_json(a, job, result_name, &config, err));
    if (!json_is_object(config)) {
        json_decref(config);
        return error_input(err, "the result of '%s' has a malformed %s", job->job->name, result_name);
    }
    const char *base = a->variant->base_model;
    const Drover__StageSpec *full = last_full(a, spec);
    bool pinned = !full && spec->base_revision[0] != '\0';
    bool own = !text_starts_with(result_name, STAGE_ADAPTER_PREFIX);
    figures_set(&config, "base_model_name_or_path",
                full     ? json_sprintf("%s../../models/%s", own ? "../" : "", full->name)
                : pinned ? json_stringn(base, strcspn(base, "@"))
                         : json_from_text(base));
    if (pinned)
        figures_set(&config, "revision", json_from_text(spec->base_revision));
    return aggregator_add_json(a, name, config, err);
}

/* Puts the result's files that start with `prefix` in `folder`, and names that in the entry if any do. */
static drover_status add_folder(aggregator *a, const Drover__StageSpec *spec, const aggregate_job *job,
                                const char *prefix, const char *folder, json_t **entry, const char *key,
                                drover_error *err) {
    for (size_t i = 0; i < job->result->n_files; i++) {
        const Drover__File *file = job->result->files[i];
        const char *rest = text_starts_with(file->name, prefix) ? file->name + strlen(prefix) : NULL;
        if (!rest || codec_find_file(spec->side_files, spec->n_side_files, rest))
            continue;
        char name[PATH_MAX];
        TRY(path_format(name, err, "%s/%s", folder, rest));
        TRY(strcmp(rest, ADAPTER_CONFIG) == 0 ? add_adapter_config(a, spec, job, file->name, name, err)
                                              : aggregator_add_blob(a, name, file->blob, err));
        figures_set(entry, key, json_string(folder));
    }
    return DROVER_OK;
}

static drover_status add_side_files(aggregator *a, const Drover__StageSpec *spec, const char *folder,
                                    drover_error *err) {
    for (size_t i = 0; i < spec->n_side_files; i++) {
        const Drover__File *file = spec->side_files[i];
        char name[PATH_MAX];
        if (!text_is_name(file->name) || !file->blob)
            return error_input(err, "stage %s has a malformed side file", spec->name);
        TRY(path_join(name, folder, file->name, err));
        TRY(aggregator_add_blob(a, name, file->blob, err));
    }
    return DROVER_OK;
}

static json_t *outcome_json(const Drover__StageOutcome *outcome, const Drover__StageJob *job) {
    json_t *evaluations = json_array();
    for (size_t i = 0; i < outcome->n_eval_steps && i < outcome->n_eval_losses; i++)
        figures_append(&evaluations, json_pack("{so so}", "step", figures_count(outcome->eval_steps[i]),
                                               "loss", json_from_double(outcome->eval_losses[i])));
    return json_pack("{so so sb so so}", "steps", figures_count(outcome->steps), "train_loss",
                     json_from_double(outcome->loss_total / (double)outcome->steps), "stopped_early",
                     outcome->steps < job->steps, "kept_step", figures_count(outcome->kept_step),
                     "evaluations", evaluations);
}

static drover_status add_result(aggregator *a, const Drover__StageSpec *spec, const aggregate_job *job,
                                json_t **entry, drover_error *err) {
    const Drover__StageOutcome *outcome =
        aggregator_read_message(a, job, "outcome", &drover__stage_outcome__descriptor, err);
    if (!outcome)
        return error_status(err);
    figures_merge(entry, outcome_json(outcome, spec->job));
    char folder[PATH_MAX];
    bool full = spec->job->full;
    TRY(path_format(folder, err, "%s/%s", full ? "models" : "adapters", spec->name));
    TRY(add_folder(a, spec, job, full ? STAGE_MODEL_PREFIX : STAGE_ADAPTER_PREFIX, folder, entry,
                   full ? "model" : "adapter", err));
    TRY(add_side_files(a, spec, folder, err));
    TRY(path_format(folder, err, "adapters/%s/own", spec->name));
    return add_folder(a, spec, job, "own/", folder, entry, "own_adapter", err);
}

static const char *task_name(Drover__StageTask task) {
    switch (task) {
    case DROVER__STAGE_TASK__STAGE_TASK_CAUSAL_LM: return "causal_lm";
    case DROVER__STAGE_TASK__STAGE_TASK_MNLI: return "mnli";
    case DROVER__STAGE_TASK__STAGE_TASK_REGRESS: return "regress";
    case DROVER__STAGE_TASK__STAGE_TASK_DPO: return "dpo";
    default: return "classify";
    }
}

static json_t *head_json(const Drover__StageJob *job) {
    json_t *labels = json_array();
    for (size_t i = 0; i < job->n_labels; i++)
        figures_append(&labels, json_from_text(job->labels[i]));
    return json_pack("{so sb}", "labels", labels, "multi_label",
                     job->task == DROVER__STAGE_TASK__STAGE_TASK_MULTI_LABEL);
}

/* As it stands for a stage that has no result. */
static json_t *new_entry(const Drover__StageSpec *spec, const aggregate_job *job) {
    const Drover__StageJob *stage = spec->job;
    json_t *entry = json_pack("{ss so so sn sn sn sb}", "name", spec->name, "steps",
                              figures_count(job->checkpoint ? job->checkpoint->step : 0),
                              "trainable_parameters", figures_count(spec->trainable_parameters), "train_loss",
                              "eval_loss", "adapter", "cached", job->cached);
    figures_merge(&entry,
                  json_pack("{ss ss so so so so}", "task", task_name(stage->task), "mode",
                            stage->continues ? "continue" : "stack", "rows", figures_count(spec->rows),
                            "truncated", figures_count(spec->truncated), "dropped",
                            figures_count(spec->dropped), "planned_steps", figures_count(stage->steps)));
    figures_merge(&entry, json_pack("{sn sn sn sn sn s[] so}", "stopped_early", "kept_step", "eval_accuracy",
                                    "exact_match", "own_adapter", "evaluations", "error",
                                    json_from_text(job->error && job->error[0] ? job->error : NULL)));
    figures_merge(&entry, stage_parts_json(spec));
    figures_merge(&entry, json_pack("{ss sn}", "finetuning_type", stage->full ? "full" : "lora", "model"));
    if (stage->n_labels)
        figures_merge(&entry, head_json(stage));
    return entry;
}

static drover_status add_entry(aggregator *a, const Drover__StageSpec *spec, const aggregate_job *job,
                               drover_error *err) {
    json_t *entry = new_entry(spec, job);
    drover_status status = job->result ? add_result(a, spec, job, &entry, err) : DROVER_OK;
    if (status == DROVER_OK && spec->job->preference)
        status = aggregate_preference(a, spec->job->preference, job, &entry, err);
    if (json_array_append_new(json_object_get(a->summary, "stages"), entry) != 0 && status == DROVER_OK)
        return error_memory(err);
    return status;
}

/* Each line is an object with at least one member, and gains the stage's name before the first. */
static drover_status append_metrics(const aggregator *a, const char *stage, const aggregate_job *job,
                                    buffer *metrics, drover_error *err) {
    buffer lines = {0};
    drover_status status = aggregator_read_lines(a, job, &lines, err);
    for (const char *line = buffer_text(&lines); status == DROVER_OK && *line;) {
        const char *end = strchr(line, '\n');
        if (!end || *line != '{') {
            status = error_input(err, "'%s' has a malformed metric line", job->job->name);
            break;
        }
        buffer_printf(metrics, "{\"stage\": \"%s\", ", stage);
        buffer_append(metrics, line + 1, (size_t)(end - line));
        line = end + 1;
    }
    buffer_free(&lines);
    return status;
}

static drover_status add_stages(aggregator *a, buffer *metrics, drover_error *err) {
    const Drover__StagesSpec *all = a->variant->stages;
    size_t count;
    const aggregate_use *uses = aggregator_uses(a, DROVER__JOB__KIND_STAGE, &count);
    if (count != all->n_stages)
        return error_input(err, "the run has %zu jobs for %zu stages", count, all->n_stages);
    for (size_t i = 0; i < count; i++) {
        TRY(add_entry(a, all->stages[i], uses[i].job, err));
        TRY(append_metrics(a, all->stages[i]->name, uses[i].job, metrics, err));
    }
    return aggregator_add_file(a, "metrics.jsonl", metrics, err);
}

drover_status aggregate_stages(aggregator *a, drover_error *err) {
    for (size_t i = 0; i < a->variant->stages->n_warnings; i++)
        aggregator_warn(a, "%s", a->variant->stages->warnings[i]);
    buffer metrics = {0};
    drover_status status = add_stages(a, &metrics, err);
    buffer_free(&metrics);
    return status;
}
