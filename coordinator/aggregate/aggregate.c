#include "coordinator/aggregate/builder.h"

#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "coordinator/aggregate/search/search.h"
#include "proto/findings.h"
#include "proto/status.h"

enum { SUMMARY_FORMAT = 1, MOST_FAILURES_LISTED = 100 };

static int compare_uses(const void *left, const void *right) {
    const aggregate_use *a = left, *b = right;
    if (a->job->job->kind_case != b->job->job->kind_case)
        return a->job->job->kind_case < b->job->job->kind_case ? -1 : 1;
    for (size_t i = 0; i < a->place_count && i < b->place_count; i++)
        if (a->place[i] != b->place[i])
            return a->place[i] < b->place[i] ? -1 : 1;
    return (a->place_count > b->place_count) - (a->place_count < b->place_count);
}

static void gather_uses(const aggregate_input *input, size_t variant, buffer *uses) {
    for (const aggregate_job *job = input->jobs; job < input->jobs + input->job_count; job++) {
        for (size_t i = 0; i < job->job->n_roles; i++) {
            const Drover__Role *role = job->job->roles[i];
            if (role->variant == variant)
                buffer_append(uses, &(aggregate_use){job, role->place, role->n_place}, sizeof(aggregate_use));
        }
    }
    if (uses->size)
        qsort(uses->data, BUFFER_COUNT(uses, aggregate_use), sizeof(aggregate_use), compare_uses);
}

static json_t *failures_json(const aggregate_input *input) {
    json_t *list = json_array();
    for (size_t i = 0; i < input->job_count && json_array_size(list) < MOST_FAILURES_LISTED; i++)
        if (input->jobs[i].state == DROVER__JOB_STATUS__STATE__FAILED)
            json_array_append_new(list, json_pack("{so so}", "job", json_from_text(input->jobs[i].job->name),
                                                  "error", json_from_text(input->jobs[i].error)));
    return list;
}

static json_t *sources_json(const Drover__Submission *submission) {
    json_t *list = json_array();
    for (size_t i = 0; i < submission->n_sources; i++) {
        const Drover__Source *source = submission->sources[i];
        char text[HASH_TEXT_BYTES];
        text_to_hex(source->hash.data, source->hash.len == HASH_BYTES ? HASH_BYTES : 0, text);
        json_array_append_new(list,
                              json_pack("{so ss}", "name", json_from_text(source->name), "sha256", text));
    }
    return list;
}

static json_t *git_json(const Drover__Submission *submission) {
    if (!submission->git_commit[0])
        return json_null();
    return json_pack("{so so sb}", "commit", json_from_text(submission->git_commit), "tag",
                     json_from_text(submission->git_tag[0] ? submission->git_tag : NULL), "dirty",
                     submission->git_dirty);
}

/* The keys that every summary has, in their order. The status and the counts are the whole run's. */
static json_t *new_summary(const aggregate_input *input) {
    const Drover__RunStatus *run = input->status;
    return json_pack("{si ss so so sn so s[] s[] so s[] s[] s[] s[] s[]}", "format", SUMMARY_FORMAT, "status",
                     status_run_state(run->state), "name", json_from_text(input->submission->name), "error",
                     json_from_text(run->error && run->error[0] ? run->error : NULL), "validation_accuracy",
                     "jobs", status_counts_json(run->counts), "findings", "warnings", "failures",
                     failures_json(input), "sweep", "stages", "validation", "evaluation",
                     "evaluation_comparisons");
}

static drover_status add_summary(aggregator *a, const aggregate_input *input, drover_error *err) {
    const Drover__Submission *submission = input->submission;
    const char *refusal = a->builder->output->refusal;
    json_t *ending =
        json_pack("{so si so so}", "version", json_from_text(submission->version), "numerics",
                  submission->numerics, "git", git_json(submission), "inputs", sources_json(submission));
    if (json_object_update_new(a->summary, ending) != 0 ||
        (refusal && json_object_update_new(a->summary, json_pack("{ss so}", "status", "failed", "error",
                                                                 json_from_text(refusal))) != 0))
        return error_memory(err);
    const Drover__Blob *config = a->variant ? a->variant->resolved_config : submission->resolved_config;
    if (config)
        TRY(aggregator_add_blob(a, "config.resolved.yaml", config, err));
    return aggregator_add_json(a, "summary.json", json_incref(a->summary), err);
}

static drover_status run_section(aggregator *a, drover_status (*aggregate)(aggregator *, drover_error *),
                                 drover_error *err) {
    drover_status status = aggregate(a, err);
    if (status != DROVER_ERROR_INPUT && status != DROVER_ERROR_FAILED)
        return status;
    aggregate_output *output = a->builder->output;
    if (!output->refusal)
        output->refusal = arena_strdup(&output->memory, err->message);
    return arena_status(&output->memory, err);
}

static void pass_on_notes(aggregator *a) {
    for (const aggregate_use *use = a->uses; use && use < a->uses + a->use_count; use++) {
        const char *name = use->job->job->name, *shard = strstr(name, " #");
        int length = (int)(shard ? (size_t)(shard - name) : strlen(name));
        for (size_t i = 0; use->job->result && i < use->job->result->n_notes; i++)
            aggregator_warn(a, "%.*s: %s", length, name, use->job->result->notes[i]);
    }
}

static drover_status fill_variant(aggregator *a, drover_error *err) {
    const Drover__Variant *variant = a->variant;
    if (json_object_set_new(a->summary, "base_model",
                            json_from_text(variant->base_model[0] ? variant->base_model : NULL)) != 0)
        return error_memory(err);
    if (variant->name[0] &&
        json_object_update_new(
            a->summary, json_pack("{ss so?}", "variant", variant->name, "grid",
                                  json_try_parse(variant->grid_json, strlen(variant->grid_json)))) != 0)
        return error_memory(err);
    pass_on_notes(a);
    if (variant->sweep)
        TRY(run_section(a, aggregate_sweep, err));
    if (variant->stages)
        TRY(run_section(a, aggregate_stages, err));
    if (variant->stages || variant->evaluation || variant->validation)
        TRY(run_section(a, aggregate_evaluation, err));
    return findings_add(a->summary, err);
}

static drover_status add_variant(const aggregator *top, const aggregate_input *input, size_t index,
                                 json_t *summaries, drover_error *err) {
    arena memory = {0};
    buffer uses = {0};
    gather_uses(input, index, &uses);
    aggregator a = *top;
    a.variant = input->submission->variants[index];
    a.uses = BUFFER_ITEMS(&uses, aggregate_use);
    a.use_count = BUFFER_COUNT(&uses, aggregate_use);
    a.memory = &memory;
    a.summary = new_summary(input);
    const Drover__SearchSpec *search = input->submission->search;
    drover_status status =
        json_array_append_new(summaries, a.summary) != 0 || uses.failed ? error_memory(err) : DROVER_OK;
    if (status == DROVER_OK && search && search->rungs)
        status = search_narrow(&a, search, search_furthest_rung(input), err);
    if (status == DROVER_OK)
        status = fill_variant(&a, err);
    buffer_free(&uses);
    arena_free(&memory);
    return status;
}

static drover_status add_files(aggregator *top, const aggregate_input *input, json_t *summaries,
                               drover_error *err) {
    const Drover__Submission *submission = input->submission;
    bool top_is_taken = false;
    for (size_t i = 0; i < submission->n_variants; i++) {
        TRY(add_variant(top, input, i, summaries, err));
        top_is_taken |= !submission->variants[i]->name[0];
    }
    if (input->status->state == DROVER__RUN_STATUS__STATE__SUCCEEDED && input->job_count &&
        input->jobs[input->job_count - 1].job->provisional)
        top->builder->output->refusal =
            "the search's next round could not be planned; the run's log says why";
    /* Only now, since a refusal in any variant fails them all. */
    for (size_t i = 0; i < submission->n_variants; i++) {
        aggregator a = *top;
        a.variant = submission->variants[i];
        a.summary = json_array_get(summaries, i);
        TRY(add_summary(&a, input, err));
    }
    if (!top_is_taken && submission->n_variants > 0) {
        TRY(aggregate_rank_variants(summaries, top->summary, err));
        TRY(search_conclude(top, submission, summaries, err));
    }
    if (!top_is_taken)
        TRY(add_summary(top, input, err));
    return aggregate_add_timeline(top, input, err);
}

drover_status aggregate_run(const aggregate_input *input, aggregate_output *output, drover_error *err) {
    *output = (aggregate_output){0};
    struct aggregate_builder builder = {.output = output};
    aggregator top = {
        .store = input->store, .memory = &output->memory, .summary = new_summary(input), .builder = &builder};
    json_t *summaries = json_array();
    drover_status status =
        top.summary && summaries ? add_files(&top, input, summaries, err) : error_memory(err);
    if (status == DROVER_OK) {
        output->count = BUFFER_COUNT(&builder.files, Drover__File *);
        output->files = arena_copy(&output->memory, builder.files.data, builder.files.size);
        status = arena_status(&output->memory, err);
    }
    if (status == DROVER_OK)
        codec_sort_files(output->files, output->count);
    else
        aggregate_free(output);
    json_decref(summaries);
    json_decref(top.summary);
    buffer_free(&builder.files);
    return status;
}

void aggregate_free(aggregate_output *output) {
    arena_free(&output->memory);
    *output = (aggregate_output){0};
}
