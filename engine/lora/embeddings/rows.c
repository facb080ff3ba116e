#include "engine/lora/embeddings/embeddings.h"

#include "engine/kernels/float_mode.h"

#include <stdlib.h>
#include <string.h>

static ptrdiff_t row_of(const adapter_embedding *embedding, size_t token) {
    if (embedding->ids)
        return parameter_find_id(embedding->ids, embedding->rows, token);
    return token < embedding->rows ? (ptrdiff_t)token : -1;
}

size_t embedding_height(const adapter_embedding *embedding, size_t size) {
    size_t own = embedding->name ? embedding_token(embedding, embedding->rows - 1) + 1 : 0;
    return own > size || (own > 0 && !embedding->ids) ? own : size;
}

drover_status embedding_check_gaps(const adapter_embedding *embedding, size_t size, drover_error *err) {
    for (size_t token = size; token < embedding_height(embedding, size); token++)
        if (row_of(embedding, token) < 0)
            return error_input(
                err, "the adapter lengthens %s from %zu tokens to %zu, and has no row for token %zu",
                embedding->name, size, embedding_height(embedding, size), token);
    return DROVER_OK;
}

drover_adapter_embedding drover_adapter_get_embedding(const drover_adapter *adapter, bool output) {
    const adapter_embedding *own = &adapter->embeddings[output ? ADAPTER_LM_HEAD : ADAPTER_TOKENS];
    return (drover_adapter_embedding){own->name, (uint32_t)own->rows, (uint32_t)adapter->width,
                                      own->name && !own->ids};
}

/* ---- Adding ---- */

void embeddings_set_base(drover_adapter *adapter, const model_spec *spec) {
    adapter->base = spec_is_tied(spec) ? ADAPTER_BASE_TIED : ADAPTER_BASE_UNTIED;
    adapter->tied &= spec_is_tied(spec);
    adapter->width = spec->info.hidden_size;
}

const char *embeddings_module(drover_adapter *adapter, const model_spec *spec, size_t which) {
    if (which == ADAPTER_LM_HEAD)
        return spec->lm_head ? "lm_head" : NULL;
    const char *name = spec->body.tokens->name;
    return arena_printf(&adapter->memory, "%.*s", (int)(strlen(name) - strlen(".weight")), name);
}

/* The tokens of both, rising and each once. NULL if memory runs out. */
static const int32_t *unite(arena *memory, const adapter_embedding *old, const int32_t *ids, size_t *count) {
    size_t total = old->rows + *count;
    int32_t *all = ARENA_NEW(memory, int32_t, total);
    if (!all)
        return NULL;
    for (size_t i = 0; i < total; i++)
        all[i] = i < old->rows ? old->ids[i] : ids[i - old->rows];
    qsort(all, total, sizeof *all, parameter_compare_ids);
    *count = 0;
    for (size_t i = 0; i < total; i++)
        if (i == 0 || all[i] != all[i - 1])
            all[(*count)++] = all[i];
    return all;
}

/* Takes `next`, which has all the tokens that the adapter had there, and moves the values to suit. */
static drover_status replace(drover_adapter *adapter, size_t which, adapter_embedding next,
                             drover_error *err) {
    const adapter_embedding *old = &adapter->embeddings[which];
    size_t width = adapter->width, growth = (next.rows - old->rows) * width;
    size_t first = (size_t)(adapter_embedding_values(adapter, which) - adapter->values),
           end = first + old->rows * width;
    next.unset = ARENA_NEW(&adapter->memory, bool, next.rows);
    TRY(arena_status(&adapter->memory, err));
    float *values = calloc(adapter->value_count + growth + PARAMETER_SET_SPARE, sizeof *values);
    if (!values)
        return error_memory(err);
    memcpy(values, adapter->values, first * sizeof *values);
    memcpy(values + end + growth, adapter->values + end, (adapter->value_count - end) * sizeof *values);
    for (size_t row = 0; row < next.rows; row++) {
        ptrdiff_t had = row_of(old, embedding_token(&next, row));
        next.unset[row] = had < 0 || old->unset[had];
        if (!next.unset[row])
            memcpy(values + first + row * width, adapter->values + first + (size_t)had * width,
                   width * sizeof *values);
    }
    free(adapter->values);
    adapter->values = values;
    adapter->embeddings[which] = next;
    adapter_head *head = &adapter->head;
    size_t *moved[] = {&adapter->body_count,     &adapter->value_count,    &head->dense.weight_offset,
                       &head->dense.bias_offset, &head->out.weight_offset, &head->out.bias_offset};
    for (size_t i = 0; i < ARRAY_COUNT(moved); i++)
        *moved[i] += growth;
    return DROVER_OK;
}

drover_status embeddings_add(drover_adapter *adapter, size_t which, const char *name, const int32_t *ids,
                             size_t count, drover_error *err) {
    const adapter_embedding *old = &adapter->embeddings[which];
    if (count == 0)
        return DROVER_OK;
    adapter_embedding next = {.name = name ? arena_strdup(&adapter->memory, name) : NULL, .rows = count};
    if (ids && (old->ids || !old->name)) {
        next.ids = unite(&adapter->memory, old, ids, &next.rows);
    } else {
        next.rows = embedding_height(old, 0);
        for (size_t i = 0; i < count; i++)
            next.rows = (ids ? (size_t)ids[i] : i) < next.rows ? next.rows : (ids ? (size_t)ids[i] : i) + 1;
    }
    return replace(adapter, which, next, err);
}

drover_status drover_adapter_add_tokens(drover_adapter *adapter, const drover_model_info *base,
                                        const int32_t *tokens, size_t count, drover_error *err) {
    FLOAT_DEFAULTS;
    const model_spec *spec = spec_of(base);
    TRY(embeddings_check_fit(adapter, spec, err));
    for (size_t i = 0; i < count; i++)
        if (tokens[i] < 0 || tokens[i] >= SPEC_MAX_SIZE)
            return error_input(err, "token %d is not from 0 to %d", tokens[i], SPEC_MAX_SIZE - 1);
    adapter->tied |=
        count > 0 && !adapter->embeddings[ADAPTER_TOKENS].name && !adapter->embeddings[ADAPTER_LM_HEAD].name;
    embeddings_set_base(adapter, spec);
    for (size_t which = 0; which < (adapter->tied || !spec->lm_head ? 1 : ADAPTER_EMBEDDINGS); which++)
        TRY(embeddings_add(adapter, which, embeddings_module(adapter, spec, which), tokens, count, err));
    TRY(embeddings_check_fit(adapter, spec, err));
    return embeddings_check_savable(adapter, err);
}

/* ---- Values ---- */

float *embeddings_claim(drover_adapter *adapter, size_t which, size_t token) {
    size_t row = (size_t)row_of(&adapter->embeddings[which], token);
    adapter->embeddings[which].unset[row] = false;
    return adapter_embedding_values(adapter, which) + row * adapter->width;
}

drover_status embeddings_start(drover_adapter *adapter, size_t which, const parameter *table,
                               drover_error *err) {
    const adapter_embedding *own = &adapter->embeddings[which];
    size_t height = parameter_height(table);
    /* A new whole module also covers the tokens that the frozen adapters add. */
    if (own->name && !own->ids && own->unset[0])
        TRY(embeddings_add(adapter, which, own->name, NULL, height, err));
    const float *mean = NULL;
    for (size_t row = 0; row < own->rows; row++) {
        if (!own->unset[row])
            continue;
        size_t token = embedding_token(own, row);
        float *values = adapter_embedding_values(adapter, which) + row * adapter->width;
        if (token < height)
            parameter_get_row(table, token, values);
        else if (mean)
            memcpy(values, mean, adapter->width * sizeof *values);
        else if (!parameter_mean_row(table, height, values))
            return error_memory(err);
        else
            mean = values;
        TRY(parameter_status(table, err));
        own->unset[row] = false;
    }
    return DROVER_OK;
}

drover_status embeddings_check_set(const drover_adapter *adapter, drover_error *err) {
    for (const adapter_embedding *own = adapter->embeddings; own < adapter->embeddings + ADAPTER_EMBEDDINGS;
         own++)
        if (own->name && memchr(own->unset, true, own->rows))
            return error_input(err, "the adapter's rows for %s have no values until it is attached to train",
                               own->name);
    return DROVER_OK;
}

/* ---- Sums ---- */

static bool has_rows(const drover_adapter *adapter) {
    return adapter->embeddings[ADAPTER_TOKENS].name || adapter->embeddings[ADAPTER_LM_HEAD].name;
}

static drover_status lay_over(drover_adapter *sum, size_t which, const drover_adapter *part,
                              drover_error *err) {
    size_t source = embeddings_source(part, which, true), width = sum->width;
    const adapter_embedding *from = &part->embeddings[source];
    TRY(embeddings_add(sum, which, which == ADAPTER_TOKENS ? from->name : "lm_head", from->ids, from->rows,
                       err));
    for (size_t row = 0; row < from->rows; row++) {
        size_t token = embedding_token(from, row);
        memcpy(embeddings_claim(sum, which, token), adapter_embedding_values(part, source) + row * width,
               width * sizeof(float));
        sum->embeddings[which].unset[row_of(&sum->embeddings[which], token)] = from->unset[row];
    }
    return DROVER_OK;
}

drover_status embeddings_concat(drover_adapter *sum, const drover_adapter *const *parts, size_t count,
                                drover_error *err) {
    bool guessed = false;
    sum->tied = true;
    for (size_t p = 0; p < count; p++) {
        if (!has_rows(parts[p]))
            continue;
        if (sum->width && sum->width != parts[p]->width)
            return error_input(err,
                               "the adapters are for different models: their embeddings have two widths");
        if (parts[p]->tied && parts[p]->base && !sum->tied)
            return error_input(err, EMBEDDINGS_UNTIED);
        sum->width = parts[p]->width;
        sum->tied &= parts[p]->tied;
        sum->base = parts[p]->base ? parts[p]->base : sum->base;
        guessed |= parts[p]->tied && !parts[p]->base;
    }
    sum->tied &= sum->width > 0;
    if (guessed && !sum->tied)
        return error_input(err, "to join the embeddings of these adapters, load them with their base");
    for (size_t which = 0; which < (sum->tied ? 1 : ADAPTER_EMBEDDINGS); which++) {
        size_t first = 0; /* a whole module hides all before it */
        for (size_t p = 0; p < count; p++) {
            const adapter_embedding *from = &parts[p]->embeddings[embeddings_source(parts[p], which, true)];
            first = from->name && !from->ids ? p : first;
        }
        for (size_t p = first; p < count; p++)
            TRY(lay_over(sum, which, parts[p], err));
    }
    return embeddings_check_lm_head(sum, sum, sum->base == ADAPTER_BASE_TIED, err);
}

/* ---- Whether they fit ---- */

drover_status embeddings_check_lm_head(const drover_adapter *rows, const drover_adapter *factors,
                                       bool model_tied, drover_error *err) {
    if (rows->embeddings[embeddings_source(rows, ADAPTER_LM_HEAD, model_tied)].name &&
        adapter_find_module(factors, "lm_head"))
        return error_input(err, "lm_head cannot be one of target_modules and have rows of its own too, from "
                                "modules_to_save, trainable_token_indices or added tokens");
    return DROVER_OK;
}

drover_status embeddings_check_fit(const drover_adapter *adapter, const model_spec *spec, drover_error *err) {
    const char *name = adapter->embeddings[ADAPTER_TOKENS].name, *wanted = spec->body.tokens->name;
    if (!has_rows(adapter))
        return DROVER_OK;
    if (spec->info.kind == DROVER_MODEL_ENCODER_DECODER)
        return error_input(err, "an adapter for a %s model cannot hold embeddings", spec->info.family);
    if (name && (strncmp(name, wanted, strlen(name)) != 0 || strcmp(wanted + strlen(name), ".weight") != 0))
        return error_input(err, WRONG_BASE "this %s model has no %s", spec->info.family, name);
    if (adapter->embeddings[ADAPTER_LM_HEAD].name && !spec->lm_head)
        return error_input(err, WRONG_BASE "this %s model has no lm_head", spec->info.family);
    if (adapter->width != spec->info.hidden_size)
        return error_input(err,
                           WRONG_BASE "its embeddings have %zu values, and this model's hidden size is %u",
                           adapter->width, spec->info.hidden_size);
    return embeddings_check_lm_head(adapter, adapter, spec_is_tied(spec), err);
}
