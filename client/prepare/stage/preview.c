/* A stage as --dry-run shows it. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "client/prepare/stage/draft.h"
#include "client/prepare/stage/mix.h"
#include "client/prepare/stage/practice.h"
#include "client/prepare/stage/preference.h"
#include "common/text.h"

/* A layer's number ends a run of digits that follows a dot, as in "h.11.attn". */
static size_t layer_number_length(const char *name, size_t at) {
    size_t end = at;
    while (at > 0 && name[at - 1] == '.' && isdigit((unsigned char)name[end]))
        end++;
    return name[end] == '.' ? end - at : 0;
}

static bool differ_only_in_layer(const drover_adapter_module *a, const drover_adapter_module *b) {
    size_t i = 0, j = 0;
    do {
        i += layer_number_length(a->name, i);
        j += layer_number_length(b->name, j);
    } while (a->name[i++] == b->name[j++] && a->name[i - 1]);
    return a->name[i - 1] == b->name[j - 1] && a->rank == b->rank;
}

/* 0 unless the module is the first of its like. */
static size_t count_like(const drover_adapter *adapter, size_t index) {
    drover_adapter_module module = drover_adapter_get_module(adapter, index);
    size_t count = 0;
    for (size_t i = 0; i < drover_adapter_module_count(adapter); i++) {
        drover_adapter_module other = drover_adapter_get_module(adapter, i);
        if (!differ_only_in_layer(&module, &other))
            continue;
        if (i < index)
            return 0;
        count++;
    }
    return count;
}

static void list_modules(buffer *out, const drover_adapter *adapter) {
    buffer_printf(out, "  modules     %zu\n", drover_adapter_module_count(adapter));
    for (size_t i = 0; i < drover_adapter_module_count(adapter); i++) {
        size_t count = count_like(adapter, i);
        if (count == 0)
            continue;
        drover_adapter_module module = drover_adapter_get_module(adapter, i);
        buffer_printf(out, "    %3zu x ", count);
        for (size_t at = 0; module.name[at]; at++) {
            size_t digits = count > 1 ? layer_number_length(module.name, at) : 0;
            buffer_append_text(out, digits ? "*" : "");
            at += digits;
            buffer_append_byte(out, module.name[at]);
        }
        buffer_printf(out, "  %u -> %u, rank %u\n", module.in, module.out, module.rank);
    }
}

static void list_embeddings(buffer *out, const stage_draft *draft) {
    enum { MOST_LISTED = 10 };
    for (int output = 0; draft->adapter && output <= 1; output++) {
        drover_adapter_embedding rows = drover_adapter_get_embedding(draft->adapter, output);
        if (rows.name)
            buffer_printf(out, "  embeddings  %s%u rows of %s\n", rows.whole ? "all " : "", rows.rows,
                          rows.name);
    }
    const Drover__StageJob *job = draft->spec->job;
    for (size_t i = 0; i < job->n_added_tokens && i < MOST_LISTED; i++)
        buffer_printf(out, "  %-11s %s is token %d\n", i ? "" : "added", draft->config->add_tokens.items[i],
                      job->added_tokens[i]);
    if (job->n_added_tokens > MOST_LISTED)
        buffer_printf(out, "              and %zu more\n", job->n_added_tokens - MOST_LISTED);
}

static void list_frozen(buffer *out, const stage_draft *draft) {
    const Drover__StageJob *job = draft->spec->job;
    if (job->frozen_layers)
        buffer_printf(out, "  frozen      the lowest %u of %u layers, and the embeddings%s\n",
                      job->frozen_layers, draft->base->info->layers,
                      job->n_added_tokens ? " but for the tokens'" : "");
}

/* A checkpoint has the weights that train and AdamW's two moments. */
static void list_sizes(buffer *out, const stage_draft *draft) {
    const Drover__StageSpec *spec = draft->spec;
    char a[TEXT_NUMBER_BYTES];
    uint64_t bytes = sizeof(float) * spec->trainable_parameters;
    buffer_printf(out, "  gradients   %u of %s in that memory, to sum the micro-batches", draft->partial_sums,
                  text_from_bytes(bytes, a));
    if (draft->copies_in_messages)
        buffer_printf(out, ", and up to %u in messages", draft->copies_in_messages);
    buffer_printf(out, "\n  checkpoint  %s\n", text_from_bytes((3 + spec->job->keep_best) * bytes, a));
    if (spec->max_helpers)
        buffer_printf(out,
                      "  traffic     %s to each helper an update, and as much back for each of its sums\n",
                      text_from_bytes(bytes, a));
}

static void list_evaluation(buffer *out, const stage_draft *draft) {
    const Drover__StageSpec *spec = draft->spec;
    const Drover__TasksSpec *all = draft->p->variant->evaluation;
    uint32_t count = 0;
    for (size_t i = 0; all && i < all->n_tasks && !count; i++)
        if (all->tasks[i]->section == DROVER__TASK_SECTION__TASK_SECTION_STAGE &&
            all->tasks[i]->stage == spec->job->index)
            count = all->tasks[i]->row_count;
    char rows[TEXT_NUMBER_BYTES];
    config_task task = draft->config->task;
    buffer_printf(out, "  evaluation  %s rows, by loss%s", text_from_count(count, rows),
                  draft->config->eval_dataset->exact_match ? " and exact match"
                  : task == CONFIG_TASK_CLASSIFY           ? ", accuracy and F1"
                  : task == CONFIG_TASK_DPO                ? ", rewards and accuracy"
                  : task == CONFIG_TASK_REGRESS            ? " and correlation"
                                                           : "");
    if (spec->job->eval_steps)
        buffer_printf(out, "; loss also every %u steps", spec->job->eval_steps);
    buffer_append_byte(out, '\n');
}

static void list_scores(buffer *out, const examples *set) {
    const float *scores = set->labelling.targets;
    double least = scores[0], most = scores[0], total = 0;
    for (size_t i = 0; i < set->count; i++) {
        least = fmin(least, scores[i]);
        most = fmax(most, scores[i]);
        total += scores[i];
    }
    buffer_printf(out, "  scores      from %g to %g, with a mean of %.4g\n", least, most,
                  total / (double)set->count);
}

static drover_status list_labels(buffer *out, const stage_draft *draft, const examples *set,
                                 drover_error *err) {
    enum { MOST_LISTED = 10 };
    const classify_labels *classes = &set->labelling.classes;
    const size_t *counts = stage_count_classes(set, draft->p->memory);
    if (!counts)
        return error_memory(err);
    size_t rarest = 0, commonest = 0;
    for (size_t i = 0; i < classes->count; i++) {
        rarest = counts[i] < counts[rarest] ? i : rarest;
        commonest = counts[i] > counts[commonest] ? i : commonest;
    }
    buffer_printf(out, "  labels      %zu, %s a row; each has from %zu to %zu rows\n", classes->count,
                  classes->kind == CLASSIFY_MULTI ? "any number" : "one", counts[rarest], counts[commonest]);
    for (size_t i = 0; i < classes->count && i < MOST_LISTED; i++)
        buffer_printf(out, "    %7zu x %s\n", counts[i], classes->names[i]);
    if (classes->count > MOST_LISTED)
        buffer_printf(out, "              and %zu more\n", classes->count - MOST_LISTED);
    return DROVER_OK;
}

static void list_figures(buffer *out, const stage_draft *draft, const examples *set) {
    const Drover__StageSpec *spec = draft->spec;
    const Drover__StageJob *job = spec->job;
    char a[TEXT_NUMBER_BYTES], b[TEXT_NUMBER_BYTES], c[TEXT_NUMBER_BYTES];
    buffer_printf(out, "  parameters  %s trainable, %.2f%% of the base\n",
                  text_from_count(spec->trainable_parameters, a),
                  100.0 * (double)spec->trainable_parameters / (double)draft->base->info->parameters);
    buffer_printf(out, "  rows        %s (%s); %u truncated, %u dropped\n",
                  text_from_count(spec->practice ? set->count : spec->rows, a), set->shape, spec->truncated,
                  spec->dropped);
    stage_draft_list_parts(draft, out);
    buffer_printf(out, "  tokens      %s", text_from_count(set->token_count, a));
    if (set->graded_count)
        buffer_printf(out, ", of which %s are graded", text_from_count(set->graded_count, b));
    buffer_printf(out, "\n  steps       %s, with %s of warm-up; batches of %u, in micro-batches of %u\n",
                  text_from_count(job->steps, a), text_from_count(job->warmup_steps, b), job->batch_size,
                  job->micro_batch_size);
    uint32_t team_size = draft->p->variant->team_size;
    if (spec->max_helpers && team_size)
        buffer_printf(out, "  workers     up to %u teams of %u on each update\n", spec->max_helpers + 1,
                      team_size);
    else if (spec->max_helpers)
        buffer_printf(out, "  workers     up to %u on each update\n", spec->max_helpers + 1);
    else if (team_size)
        buffer_printf(out, "  workers     a team of %u\n", team_size);
    if (spec->practice)
        stage_practice_preview(draft, set);
    if (job->preference)
        stage_preference_preview(draft);
    buffer_printf(out, "  memory      about %s a worker\n", text_from_bytes(spec->memory_bytes, c));
    if (job->full)
        list_sizes(out, draft);
    if (draft->config->eval_dataset)
        list_evaluation(out, draft);
}

drover_status stage_draft_preview(const stage_draft *draft, const examples *set, drover_error *err) {
    buffer *out = draft->p->preview;
    const config_stage *stage = draft->config;
    const char *start = draft->spec->job->full        ? "the model's own weights"
                        : draft->spec->job->continues ? "continuing the last adapter"
                        : draft->whole                ? "a new adapter over the earlier ones"
                        : draft->tuned                ? "a new adapter over the tuned model"
                                                      : "a new adapter";
    buffer_printf(out, "Stage %s: %s, %s", stage->name, config_task_name(stage->task), start);
    if (stage->init_adapter.name)
        buffer_printf(out, ", starting from %s", stage->init_adapter.name);
    buffer_append_byte(out, '\n');
    if (draft->adapter)
        list_modules(out, draft->adapter);
    list_frozen(out, draft);
    list_embeddings(out, draft);
    list_figures(out, draft, set);
    if (draft->spec->job->n_labels && set->labelling.classes.kind == CLASSIFY_SCORE)
        list_scores(out, set);
    else if (draft->spec->job->n_labels)
        TRY(list_labels(out, draft, set, err));

    char *first;
    TRY(examples_render(set, 0, draft->usage->tokenizer, &first, err));
    buffer_printf(out, "  The first example%s:\n%s\n\n",
                  set->labels ? "" : ", with its graded tokens in [[ ]]", first);
    free(first);
    if (set->pairs) {
        TRY(examples_render(set, 1, draft->usage->tokenizer, &first, err));
        buffer_printf(out, "  And with its rejected reply:\n%s\n\n", first);
        free(first);
    }
    return stage_draft_show_parts(draft, set, out, err);
}
