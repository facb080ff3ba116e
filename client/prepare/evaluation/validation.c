/* `mnli_validation` as a message: each split, tokenised for each target, with its row index. */
#include <stdlib.h>
#include <string.h>

#include "client/examples/blob.h"
#include "client/prepare/evaluation/old_targets.h"

#define COPY_ARRAY(memory, items, count) arena_copy((memory), (items), (count) * sizeof *(items))

static uint32_t max_length(const preparer *p, const validation_target *target) {
    uint32_t wanted = p->config->validation->max_length;
    uint32_t positions = target->model->info->max_positions;
    return wanted < positions ? wanted : positions;
}

static bool is_decoder(const validation_target *target) {
    return target->model->info->kind == DROVER_MODEL_DECODER;
}

static drover_status index_split(preparer *p, const config_split *listed, const examples *set,
                                 Drover__ValidationSplit **out, drover_error *err) {
    Drover__ValidationSplit *split = CODEC_NEW(p->memory, ValidationSplit, validation_split);
    char **genre_names = ARENA_NEW(p->memory, char *, set->genre_count);
    if (!split || !genre_names)
        return error_memory(err);
    split->name = (char *)listed->name;
    split->digest = arena_strdup(p->memory, set->digest);
    split->labels = COPY_ARRAY(p->memory, set->labels, set->count);
    split->groups = COPY_ARRAY(p->memory, set->groups, set->count);
    split->n_labels = split->n_groups = set->count;
    if (set->genres) {
        split->genres = COPY_ARRAY(p->memory, set->genres, set->count);
        split->n_genres = set->count;
        for (size_t i = 0; i < set->genre_count; i++)
            genre_names[i] = arena_strdup(p->memory, set->genre_names[i]);
        split->genre_names = genre_names;
        split->n_genre_names = set->genre_count;
    }
    TRY(arena_status(p->memory, err));

    Drover__ValidationTexts texts = DROVER__VALIDATION_TEXTS__INIT;
    texts.premises = (char **)set->inputs;
    texts.hypotheses = (char **)set->references;
    texts.n_premises = texts.n_hypotheses = set->count;
    TRY(preparer_add_message(p, &texts.base, &split->texts, err));
    *out = split;
    return preparer_note_source(p, &listed->dataset, err);
}

/* A decoder computes a shared prefix once, so a row costs only what follows it. */
static uint32_t *row_costs(arena *memory, const examples *set, bool decoder) {
    uint32_t *costs = COPY_ARRAY(memory, set->lengths, set->count);
    drover_example *last = ARENA_NEW(memory, drover_example, set->group_count);
    if (!costs || !last)
        return NULL;
    const int32_t *tokens = set->tokens;
    for (size_t i = 0; decoder && i < set->count; tokens += set->lengths[i++]) {
        drover_example *before = &last[set->groups[i]];
        for (uint32_t j = 0; j < before->length && costs[i] > 1 && before->tokens[j] == tokens[j]; j++)
            costs[i]--;
        *before = (drover_example){.tokens = tokens, .length = set->lengths[i]};
    }
    return costs;
}

static drover_status make_input(preparer *p, const validation_target *target, const examples *set,
                                Drover__ValidationInput **out, drover_error *err) {
    Drover__ValidationInput *input = CODEC_NEW(p->memory, ValidationInput, validation_input);
    uint32_t *costs = row_costs(p->memory, set, is_decoder(target));
    if (!input || !costs)
        return error_memory(err);
    input->costs = costs;
    input->n_costs = set->count;
    input->truncated = (uint32_t)set->truncated;
    *out = input;
    return preparer_add_examples(p, set, &input->examples, err);
}

static drover_status preview(preparer *p, const validation_target *target, const char *split,
                             const examples *set, drover_error *err) {
    char *first = NULL;
    TRY(examples_render(set, 0, target->model->tokenizer, &first, err));
    buffer_printf(p->preview, "Validation of %s on %s, by %s: %zu rows, %zu tokens\n", target->message->name,
                  split, target->message->scorer->n_head_rows ? "head" : "prompt", set->count,
                  set->token_count);
    char warning[256];
    if (examples_warning(set, warning, sizeof warning))
        buffer_printf(p->preview, "%s\n", warning);
    buffer_printf(p->preview, "%s\n\n", first);
    free(first);
    return DROVER_OK;
}

static drover_status read_split(preparer *p, const validation_target *target, size_t index,
                                drover_error *err) {
    const config_split *listed = &p->config->validation->splits.items[index];
    Drover__ValidationSplit **split = &p->variant->validation->splits[index];
    examples_options options = {.task = CONFIG_TASK_MNLI,
                                .tokenizer = target->model->tokenizer,
                                .max_length = max_length(p, target),
                                .keep_text = *split == NULL,
                                .pair = !is_decoder(target),
                                .template_text = target->template_text,
                                .keep_unlabelled = true};
    examples set;
    TRY(examples_load(&listed->dataset, &options, &set, err));
    drover_status status = DROVER_OK;
    if (!*split)
        status = index_split(p, listed, &set, split, err);
    else if (strcmp((*split)->digest, set.digest) != 0)
        status = error_input(err, "%s changed while it was being read", listed->dataset.path);
    if (status == DROVER_OK)
        status = make_input(p, target, &set, &target->message->inputs[index], err);
    if (status == DROVER_OK && p->preview)
        status = preview(p, target, listed->name, &set, err);
    examples_free(&set);
    return status;
}

static bool reads_alike(const validation_target *a, const validation_target *b) {
    const char *first = a->template_text;
    const char *second = b->template_text;
    return a->model == b->model && (first && second ? strcmp(first, second) == 0 : first == second);
}

static drover_status add_inputs(preparer *p, const validation_target *targets, size_t index,
                                drover_error *err) {
    Drover__ValidationTarget *message = targets[index].message;
    message->n_inputs = p->config->validation->splits.count;
    for (size_t i = 0; i < index && !p->preview; i++) {
        if (reads_alike(&targets[i], &targets[index])) {
            message->inputs = targets[i].message->inputs;
            return DROVER_OK;
        }
    }
    message->inputs = ARENA_NEW(p->memory, Drover__ValidationInput *, message->n_inputs);
    if (!message->inputs)
        return error_memory(err);
    for (size_t split = 0; split < message->n_inputs; split++)
        TRY(read_split(p, &targets[index], split, err));
    return DROVER_OK;
}

static drover_status estimate_memory(preparer *p, const validation_target *target, drover_error *err) {
    const config_precisions *precisions = &p->config->validation->precisions;
    uint64_t *bytes = ARENA_NEW(p->memory, uint64_t, precisions->count);
    if (!bytes)
        return error_memory(err);
    for (size_t i = 0; i < precisions->count; i++) {
        bytes[i] = drover_model_memory_bytes(target->model->info, precisions->items[i], max_length(p, target),
                                             false);
    }
    target->message->memory_bytes = bytes;
    target->message->n_memory_bytes = precisions->count;
    return DROVER_OK;
}

drover_status prepare_validation(preparer *p, drover_error *err) {
    const config_validation *section = p->config->validation;
    Drover__ValidationSpec *spec = CODEC_NEW(p->memory, ValidationSpec, validation_spec);
    if (!spec)
        return error_memory(err);
    p->variant->validation = spec;
    spec->backend = (Drover__Backend)p->config->experiment.backend;
    spec->shard_rows = section->shard_rows;
    spec->n_targets = section->targets.count;
    spec->n_splits = section->splits.count;
    spec->n_precisions = section->precisions.count;
    spec->targets = ARENA_NEW(p->memory, Drover__ValidationTarget *, spec->n_targets);
    spec->splits = ARENA_NEW(p->memory, Drover__ValidationSplit *, spec->n_splits);
    spec->precisions = ARENA_NEW(p->memory, Drover__Precision, spec->n_precisions);
    if (!spec->targets || !spec->splits || !spec->precisions)
        return error_memory(err);
    for (size_t i = 0; i < spec->n_precisions; i++)
        spec->precisions[i] = (Drover__Precision)section->precisions.items[i];

    validation_target *targets = NULL;
    TRY(validation_targets_resolve(p, &targets, err));
    for (size_t i = 0; i < spec->n_targets; i++) {
        spec->targets[i] = targets[i].message;
        TRY(add_inputs(p, targets, i, err));
        TRY(estimate_memory(p, &targets[i], err));
    }
    return DROVER_OK;
}
