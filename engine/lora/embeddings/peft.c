/* On a model that ties its lm_head to the embeddings, PEFT keeps the tie for trainable_token_indices, unless
 * the two are given different tokens, and breaks it for modules_to_save, unless ensure_weight_tying is set.
 */
#include "engine/lora/embeddings/embeddings.h"

#include "common/text.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { NAME_BYTES = 256 };

#define INDICES "trainable_token_indices"

/* ---- The config ---- */

/* The module's list of tokens, or NULL. A bare list is for the embeddings. */
static const json_t *listed_tokens(const lora_config *config, size_t which, const char *module) {
    json_t *indices = json_object_get(config->json, INDICES);
    for (void *at = json_object_iter(indices); module && at; at = json_object_iter_next(indices, at))
        if (lora_entry_matches(json_object_iter_key(at), module))
            return json_object_iter_value(at);
    return which == ADAPTER_TOKENS && json_array_size(indices) > 0 ? indices : NULL;
}

static drover_status read_tokens(arena *memory, const json_t *list, size_t limit, int32_t **ids,
                                 drover_error *err) {
    *ids = ARENA_NEW(memory, int32_t, json_array_size(list) + 1);
    TRY(arena_status(memory, err));
    if (list && json_array_size(list) == 0)
        return error_input(err, INDICES " must give each module a list of tokens");
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_int_t id =
            json_is_integer(json_array_get(list, i)) ? json_integer_value(json_array_get(list, i)) : -1;
        if (id < 0 || (size_t)id >= limit)
            return error_input(err, INDICES ": entry %zu is not a token from 0 to %zu", i + 1, limit - 1);
        (*ids)[i] = (int32_t)id;
    }
    return DROVER_OK;
}

static drover_status check_listed_modules(const lora_config *config, const char *const *modules,
                                          drover_error *err) {
    json_t *indices = json_object_get(config->json, INDICES);
    if (indices && !json_is_null(indices) && !json_is_array(indices) && !json_is_object(indices))
        return error_input(err, INDICES " must be a list of tokens, or map modules to such lists");
    for (void *at = json_object_iter(indices); at; at = json_object_iter_next(indices, at)) {
        const char *key = json_object_iter_key(at);
        if (!lora_entry_matches(key, modules[ADAPTER_TOKENS]) &&
            !(modules[ADAPTER_LM_HEAD] && lora_entry_matches(key, modules[ADAPTER_LM_HEAD])))
            return error_input(
                err, INDICES ": \"%s\" is neither the token embeddings nor an lm_head of this model", key);
    }
    return DROVER_OK;
}

/* PEFT knows the embeddings by these two names alone, here. */
static bool ensures_tying(const lora_config *config) {
    return json_is_true(json_object_get(config->json, "ensure_weight_tying")) &&
           (lora_config_saves(config, "model.embed_tokens") || lora_config_saves(config, "lm_head"));
}

static bool ties_tokens(const lora_config *config, const char *embeddings) {
    const json_t *in = listed_tokens(config, ADAPTER_TOKENS, embeddings);
    const json_t *out = listed_tokens(config, ADAPTER_LM_HEAD, "lm_head");
    return in && (!out || json_equal(in, out)) && !lora_config_saves(config, "lm_head");
}

drover_status embeddings_create(drover_adapter *adapter, const model_spec *spec, const lora_config *config,
                                drover_error *err) {
    const char *modules[] = {embeddings_module(adapter, spec, ADAPTER_TOKENS),
                             embeddings_module(adapter, spec, ADAPTER_LM_HEAD)};
    TRY(arena_status(&adapter->memory, err));
    TRY(check_listed_modules(config, modules, err));
    const char *saved[] = {modules[0], modules[1],  spec->classifier.dense_name, spec->classifier.out_name,
                           "score",    "classifier"};
    const char *other = lora_config_other_saved(config, saved, ARRAY_COUNT(saved));
    if (other)
        return error_input(err,
                           "modules_to_save: \"%s\" is not supported; this model's %s%s and classifier are",
                           other, modules[0], modules[1] ? ", lm_head" : "");
    bool ensured = ensures_tying(config) && spec_is_tied(spec);
    adapter->tied = ensured || ties_tokens(config, modules[ADAPTER_TOKENS]) ||
                    (json_is_true(json_object_get(config->json, "ensure_weight_tying")) &&
                     lora_config_saves(config, modules[ADAPTER_TOKENS]));
    embeddings_set_base(adapter, spec);
    size_t vocab_size = spec->body.tokens->rows;
    for (size_t which = 0; which < ADAPTER_EMBEDDINGS && modules[which]; which++) {
        const json_t *list = listed_tokens(config, which, modules[which]);
        bool whole = ensured || lora_config_saves(config, modules[which]);
        if (list && whole)
            return error_input(err,
                               "%s is in modules_to_save, so all its rows train: leave it out of " INDICES,
                               modules[which]);
        int32_t *ids;
        TRY(read_tokens(&adapter->memory, list, vocab_size, &ids, err));
        if (which == embeddings_source(adapter, which, true))
            TRY(embeddings_add(adapter, which, modules[which], whole ? NULL : ids,
                               whole ? vocab_size : json_array_size(list), err));
    }
    if (spec_is_tied(spec) && !adapter->tied && adapter->embeddings[ADAPTER_LM_HEAD].ids &&
        json_is_true(json_object_get(config->json, "ensure_weight_tying")))
        return error_input(err, "ensure_weight_tying needs the same " INDICES " for %s and lm_head",
                           modules[0]);
    TRY(embeddings_check_fit(adapter, spec, err));
    return embeddings_check_savable(adapter, err);
}

drover_status embeddings_check_savable(const drover_adapter *adapter, drover_error *err) {
    const adapter_embedding *in = &adapter->embeddings[ADAPTER_TOKENS],
                            *out = &adapter->embeddings[ADAPTER_LM_HEAD];
    if (adapter->base != ADAPTER_BASE_TIED || adapter->tied || !in->ids ||
        (out->ids && (in->rows != out->rows || memcmp(in->ids, out->ids, in->rows * sizeof *in->ids) != 0)))
        return DROVER_OK;
    return error_input(
        err,
        "the model ties lm_head to %s, and PEFT cannot train single tokens in that while lm_head "
        "goes its own way; name both in modules_to_save",
        in->name);
}

int embeddings_write_config(const drover_adapter *adapter, json_t *config) {
    int failed = 0;
    json_t *indices = json_object();
    for (size_t which = 0; which < ADAPTER_EMBEDDINGS; which++) {
        const adapter_embedding *own = &adapter->embeddings[embeddings_source(adapter, which, true)];
        const char *key = which == ADAPTER_TOKENS && own->name ? lora_last_part(own->name) : "lm_head";
        if (own->name && !own->ids) {
            if (!json_object_get(config, "modules_to_save"))
                failed |= json_object_set_new(config, "modules_to_save", json_array());
            failed |= json_array_append_new(json_object_get(config, "modules_to_save"), json_from_text(key));
            failed |= adapter->tied ? json_object_set_new(config, "ensure_weight_tying", json_true()) : 0;
        } else if (own->name && (which == ADAPTER_TOKENS || !(adapter->tied || adapter->head.out.name))) {
            json_t *list = json_array();
            for (size_t row = 0; row < own->rows; row++)
                failed |= json_array_append_new(list, json_integer(own->ids[row]));
            failed |= json_object_set_new(indices, key, list);
        }
    }
    if (json_object_size(indices) > 0)
        failed |= json_object_set(config, INDICES, indices);
    json_decref(indices);
    return failed;
}

/* ---- The weights ---- */

typedef struct {
    drover_adapter *adapter;
    const lora_config *config;
    const weights *stored;
    bool *used;
    drover_error *err;
} reader;

/* What the file holds of one module. */
typedef struct {
    const char *name;
    const weights_tensor *whole, *rows, *ids;
} stored_module;

static const weights_tensor *take(const reader *r, const char *module, const char *part) {
    char name[2 * NAME_BYTES];
    snprintf(name, sizeof name, ADAPTER_TENSOR_PREFIX "%s.%s", module, part);
    const weights_tensor *found = weights_find(r->stored, name);
    if (found)
        r->used[weights_index(r->stored, found)] = true;
    return found;
}

/* Once the vocabulary has been resized, PEFT adds all that the module holds, the model's own weight included.
 */
static stored_module take_module(const reader *r, const char *name) {
    static const char *const wholes[] = {"original_module.weight", "token_adapter.base_layer.weight",
                                         "modules_to_save.weight", "weight"};
    stored_module module = {name, .rows = take(r, name, EMBEDDINGS_ROWS_TENSOR),
                            take(r, name, EMBEDDINGS_IDS_TENSOR)};
    for (size_t i = 0; i < ARRAY_COUNT(wholes); i++) {
        const weights_tensor *found = take(r, name, wholes[i]);
        module.whole = found ? found : module.whole;
    }
    return module;
}

/* The families' names for their token embeddings, so that an adapter can be read without its base. */
static const char *find_embeddings(const reader *r) {
    static const char *const names[] = {".wte.", ".embed_tokens.", ".embed_in.", ".word_embeddings.",
                                        ".tok_embeddings."};
    for (size_t i = 0; i < weights_count(r->stored); i++) {
        const char *name = weights_at(r->stored, i)->name;
        for (size_t n = 0; text_starts_with(name, ADAPTER_TENSOR_PREFIX) && n < ARRAY_COUNT(names); n++) {
            const char *start = name + strlen(ADAPTER_TENSOR_PREFIX), *found = strstr(start, names[n]);
            if (found && strlen(start) < NAME_BYTES)
                return arena_printf(&r->adapter->memory, "%.*s", (int)(found + strlen(names[n]) - 1 - start),
                                    start);
        }
    }
    return NULL;
}

static drover_status check_matrix(const reader *r, const weights_tensor *entry) {
    char shape[SPEC_SHAPE_BYTES];
    if (!spec_is_float(entry))
        return error_input(r->err, "%s: %s is stored as %s", entry->file, entry->name, entry->dtype_name);
    r->adapter->width = r->adapter->width ? r->adapter->width : entry->row_elements;
    if (entry->rank != 2 || entry->rows == 0 || entry->rows > SPEC_MAX_SIZE || entry->row_elements == 0 ||
        entry->row_elements != r->adapter->width)
        return error_input(r->err,
                           WRONG_BASE "%s has the shape %s, and not a row of %zu values for each token",
                           entry->name, spec_shape_text(entry, shape), r->adapter->width);
    return DROVER_OK;
}

/* From the config, or else from EMBEDDINGS_IDS_TENSOR. */
static drover_status read_ids(const reader *r, size_t which, const stored_module *module, int32_t **ids) {
    const json_t *list = listed_tokens(r->config, which, module->name);
    size_t count = module->rows->rows, limit = module->whole ? module->whole->rows : SPEC_MAX_SIZE;
    if (list ? json_array_size(list) != count
             : !module->ids || module->ids->rank != 1 || module->ids->rows != count)
        return error_input(r->err, "%s: %s has %zu rows, and " INDICES " gives it %zu tokens",
                           module->rows->file, module->rows->name, count, json_array_size(list));
    if (list)
        return read_tokens(&r->adapter->memory, list, limit, ids, r->err);
    float *values = ARENA_NEW(&r->adapter->memory, float, count);
    *ids = ARENA_NEW(&r->adapter->memory, int32_t, count);
    TRY(arena_status(&r->adapter->memory, r->err));
    TRY(weights_read_f32(r->stored, module->ids, 0, count, values, r->err));
    for (size_t i = 0; i < count; i++) {
        if (!(values[i] >= 0 && values[i] < (float)limit && values[i] == floorf(values[i])))
            return error_input(r->err, "%s: %s holds what is not a token", module->ids->file,
                               module->ids->name);
        (*ids)[i] = (int32_t)values[i];
    }
    return DROVER_OK;
}

static drover_status read_module(const reader *r, size_t which, const stored_module *module) {
    drover_adapter *adapter = r->adapter;
    if (module->whole) {
        TRY(check_matrix(r, module->whole));
        TRY(embeddings_add(adapter, which, module->name, NULL, module->whole->rows, r->err));
        TRY(weights_read_f32(r->stored, module->whole, 0, module->whole->rows,
                             adapter_embedding_values(adapter, which), r->err));
        memset(adapter->embeddings[which].unset, false, module->whole->rows);
    }
    if (!module->rows)
        return DROVER_OK;
    int32_t *ids;
    TRY(check_matrix(r, module->rows));
    TRY(read_ids(r, which, module, &ids));
    TRY(embeddings_add(adapter, which, module->name, ids, module->rows->rows, r->err));
    for (size_t i = 0; i < module->rows->rows; i++)
        TRY(weights_read_f32(r->stored, module->rows, i, 1, embeddings_claim(adapter, which, (size_t)ids[i]),
                             r->err));
    return DROVER_OK;
}

drover_status embeddings_load(drover_adapter *adapter, const model_spec *spec, const lora_config *config,
                              const weights *stored, bool *used, drover_error *err) {
    reader r = {adapter, config, stored, .err = err};
    r.used = used;
    const char *name = find_embeddings(&r);
    name = name ? name : spec ? embeddings_module(adapter, spec, ADAPTER_TOKENS) : "the embeddings";
    TRY(arena_status(&adapter->memory, err));
    stored_module modules[] = {take_module(&r, name), {.name = "lm_head"}};
    bool out_trains =
        lora_config_saves(config, "lm_head") || listed_tokens(config, ADAPTER_LM_HEAD, "lm_head");
    if (out_trains || modules[ADAPTER_TOKENS].whole || config->classifies)
        modules[ADAPTER_LM_HEAD] = take_module(&r, "lm_head"); /* otherwise PEFT would not have saved it */
    const stored_module *in = &modules[ADAPTER_TOKENS], *out = &modules[ADAPTER_LM_HEAD];
    bool ensured = ensures_tying(config) && in->whole, in_saved = lora_config_saves(config, name);
    adapter->tied =
        !out->ids && (ensured || ties_tokens(config, name) || (in->whole && !in_saved && !out_trains));
    if (spec)
        embeddings_set_base(adapter, spec);
    else /* only a tied lm_head has rows that the config does not give it */
        adapter->tied &= out->rows ? !out_trains : !out->whole;
    for (size_t which = 0; which < (adapter->tied ? 1 : ADAPTER_EMBEDDINGS); which++) {
        const stored_module *module = &modules[which];
        bool saved = lora_config_saves(config, module->name);
        bool expected = which == ADAPTER_TOKENS || !config->classifies;
        if (expected && !module->rows && listed_tokens(config, which, module->name))
            return error_input(err, "the weights lack the rows that " INDICES " gives %s", module->name);
        if (expected && !module->whole && saved)
            return error_input(err, "the weights lack %s.weight, which modules_to_save names", module->name);
        adapter->resized |= module->whole && !saved && !ensured;
        TRY(read_module(&r, which, module));
    }
    return DROVER_OK;
}
