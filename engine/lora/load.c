/* Reads a PEFT folder. PEFT itself only warns of tensors that are missing or left over; here both are errors.
 */
#include "engine/lora/adapter.h"

#include "common/mnli.h"
#include "common/text.h"
#include "engine/kernels/float_mode.h"
#include "engine/lora/embeddings/embeddings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NAME_BYTES = 256, MAX_WIDTH = 1 << 26, MAX_TENSORS = 1 << 15 };

typedef struct {
    const drover_files *files;
    const model_spec *spec; /* or NULL */
    lora_config config;
    weights *stored;
    bool *used; /* for each stored tensor */
    drover_adapter *adapter;
    drover_error *err;
} loader;

static const weights_tensor *find(const loader *l, const char *module, const char *part) {
    char name[2 * NAME_BYTES];
    snprintf(name, sizeof name, ADAPTER_TENSOR_PREFIX "%s.%s", module, part);
    return weights_find(l->stored, name);
}

/* Finds a tensor that must be there, as a matrix or as a vector. */
static drover_status take(const loader *l, const char *module, const char *part, int rank,
                          const weights_tensor **entry) {
    const weights_tensor *found = *entry = find(l, module, part);
    char shape[SPEC_SHAPE_BYTES];
    if (!found)
        return error_input(l->err, "the weights lack %s.%s; the file is incomplete, or for another model",
                           module, part);
    if (!spec_is_float(found))
        return error_input(l->err, "%s: %s is stored as %s", found->file, found->name, found->dtype_name);
    if (found->rank != rank || found->rows == 0 || found->rows > MAX_WIDTH || found->row_elements == 0 ||
        found->row_elements > MAX_WIDTH)
        return error_input(l->err, "%s: %s has the shape %s, which is not that of a %s%s", found->file,
                           found->name, spec_shape_text(found, shape), rank == 2 ? "matrix" : "vector",
                           found->rank == 3 ? "; only very old versions of PEFT wrote such factors" : "");
    l->used[weights_index(l->stored, found)] = true;
    return DROVER_OK;
}

static drover_status read_tensor(const loader *l, const char *module, const char *part, float *values) {
    const weights_tensor *entry = find(l, module, part);
    return weights_read_f32(l->stored, entry, 0, entry->rows, values, l->err);
}

/* ---- Factors ---- */

static drover_status add_module(const loader *l, const char *name, size_t order) {
    const weights_tensor *a, *b;
    adapter_module module = {.name = name, .order = order};
    TRY(take(l, name, "lora_A.weight", 2, &a));
    TRY(take(l, name, "lora_B.weight", 2, &b));
    TRY(lora_config_size(&l->config, name, &module.rank, &module.scale, l->err));
    if (a->rows != module.rank || b->row_elements != module.rank)
        return error_input(l->err, "%s: the factors of %s have ranks %zu and %zu, but %s gives it %u",
                           a->file, name, a->rows, b->row_elements, DROVER_ADAPTER_CONFIG_FILE, module.rank);
    module.in = (uint32_t)a->row_elements;
    module.out = (uint32_t)b->rows;
    return adapter_add_module(l->adapter, module, l->err);
}

/* Outside the layers, what PEFT saw depends on the head that transformers gave the model. */
static bool peft_saw(const loader *l, spec_place place) {
    return place == SPEC_IN_LAYER || place == (l->config.classifies ? SPEC_POOLER : SPEC_LM_HEAD);
}

static drover_status add_modules_of_model(const loader *l) {
    for (size_t i = 0; i < l->spec->info.module_count; i++) {
        const char *name = l->spec->info.modules[i].name;
        bool targeted;
        TRY(lora_config_targets(&l->config, name, &targeted, l->err));
        if (targeted && (peft_saw(l, l->spec->places[i]) || find(l, name, "lora_A.weight")))
            TRY(add_module(l, name, i));
    }
    return DROVER_OK;
}

static drover_status add_modules_of_file(const loader *l) {
    static const char suffix[] = ".lora_A.weight";
    const json_t *targets = json_object_get(l->config.json, "target_modules");
    for (size_t i = 0; i < weights_count(l->stored); i++) {
        const char *entry = weights_at(l->stored, i)->name;
        if (!text_starts_with(entry, ADAPTER_TENSOR_PREFIX))
            continue;
        entry += strlen(ADAPTER_TENSOR_PREFIX);
        if (!text_ends_with(entry, suffix) || strlen(entry) >= NAME_BYTES)
            continue;
        char name[NAME_BYTES];
        snprintf(name, sizeof name, "%.*s", (int)(strlen(entry) - strlen(suffix)), entry);
        bool targeted = true; /* the default targets depend on the model */
        if (targets && !json_is_null(targets))
            TRY(lora_config_targets(&l->config, name, &targeted, l->err));
        if (targeted)
            TRY(add_module(l, name, 0));
    }
    return DROVER_OK;
}

static drover_status mark_lm_head(const loader *l) {
    const adapter_module *module = adapter_find_module(l->adapter, "lm_head");
    if (!module || !find(l, "lm_head", "base_layer.weight"))
        return DROVER_OK;
    const weights_tensor *saved;
    TRY(take(l, "lm_head", "base_layer.weight", 2, &saved));
    if (saved->rows != module->out || saved->row_elements != module->in)
        return error_input(l->err, "%s: %s does not have the shape of its factors", saved->file, saved->name);
    float *marks = l->adapter->lm_head_marks = ARENA_NEW(&l->adapter->memory, float, module->out);
    float *row = ARENA_NEW(&l->adapter->memory, float, module->in);
    TRY(arena_status(&l->adapter->memory, l->err));
    for (size_t token = 0; token < module->out; token++) {
        TRY(weights_read_f32(l->stored, saved, token, 1, row, l->err));
        marks[token] = adapter_row_mark(row, module->in);
    }
    return DROVER_OK;
}

/* ---- Heads ---- */

/* Takes the first of `names` that the file holds, if any. */
static drover_status find_head_part(const loader *l, const char *const *names, adapter_dense *part) {
    while (*names && !find(l, *names, "weight"))
        names++;
    if (!*names)
        return DROVER_OK;
    const weights_tensor *weight, *bias;
    TRY(take(l, *names, "weight", 2, &weight));
    *part = (adapter_dense){.name = *names,
                            .in = (uint32_t)weight->row_elements,
                            .out = (uint32_t)weight->rows,
                            .has_bias = strcmp(*names, "score") != 0};
    if (!part->has_bias)
        return DROVER_OK;
    TRY(take(l, *names, "bias", 1, &bias));
    if (bias->rows != part->out)
        return error_input(l->err, "%s: %s has %zu values, not %u", bias->file, bias->name, bias->rows,
                           part->out);
    return DROVER_OK;
}

static bool names_each(const json_t *id2label, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        char key[16];
        snprintf(key, sizeof key, "%u", i);
        if (!json_is_string(json_object_get(id2label, key)))
            return false;
    }
    return json_object_size(id2label) == count;
}

static drover_status read_labels(const loader *l, adapter_head *head) {
    json_t *json;
    TRY(spec_read_json(l->files, DROVER_ADAPTER_LABELS_FILE, false, &json, l->err));
    const json_t *id2label = json_object_get(json, "id2label");
    drover_status status = DROVER_OK;
    if (json && !names_each(id2label, head->out.out))
        status = error_input(l->err, "%s: id2label must name each of the head's %u labels, from \"0\"",
                             DROVER_ADAPTER_LABELS_FILE, head->out.out);
    else if (!json && head->out.out == MNLI_LABELS)
        head->labels = mnli_label_names;
    else if (!(head->labels = spec_labels(&l->adapter->memory, id2label, head->out.out)))
        status = error_memory(l->err);
    head->typed = json_get_text(json, "problem_type", NULL) != NULL;
    if (status == DROVER_OK && !spec_problem_type(json, head->out.out, &head->problem_type))
        status = error_input(l->err, "%s: " SPEC_BAD_PROBLEM_TYPE, DROVER_ADAPTER_LABELS_FILE);
    json_decref(json);
    return status;
}

/* PEFT saves every family's head but BART's, so that an adapter for BART uses the model's own. */
static bool is_for_bart(const loader *l) {
    const char *name = adapter_modules(l->adapter)[0].name;
    return text_starts_with(name, "model.encoder.") || text_starts_with(name, "model.decoder.") ||
           text_starts_with(name, "classification_head.");
}

static drover_status find_head(const loader *l, adapter_head *head) {
    static const char *const outs[] = {"score", "classifier", "classifier.out_proj",
                                       "classification_head.out_proj", NULL};
    static const char *const denses[] = {"bert.pooler.dense",         "pre_classifier", "classifier.dense",
                                         "classification_head.dense", "pooler.dense",   NULL};
    TRY(find_head_part(l, outs, &head->out));
    if (!head->out.name && l->config.classifies && !is_for_bart(l))
        return error_input(l->err,
                           "task_type is SEQ_CLS, but the weights lack the classification head (%s.weight)",
                           l->spec ? l->spec->classifier.out_name : "score.weight or classifier");
    if (!head->out.name)
        return DROVER_OK;
    if (head->out.out > DROVER_MAX_LABELS)
        return error_input(l->err, "%s has more than %d labels", head->out.name, DROVER_MAX_LABELS);
    if (head->out.has_bias)
        TRY(find_head_part(l, denses, &head->dense));
    if (head->dense.name && (head->dense.in != head->out.in || head->dense.out != head->out.in))
        return error_input(l->err, "the shapes of %s and %s do not fit together", head->dense.name,
                           head->out.name);
    return read_labels(l, head);
}

/* ---- The whole ---- */

static drover_status refuse_surplus(const loader *l, const weights_tensor *entry) {
    const char *cause =
        "this is a whole module, and of modules_to_save only classification heads, the token embeddings and "
        "lm_head are supported, where the config names them";
    if (strstr(entry->name, ".lora_embedding_"))
        cause = "LoRA on embeddings is not supported";
    else if (strstr(entry->name, ".lora_") || strstr(entry->name, ".base_layer."))
        cause = l->spec
                    ? "target_modules matches no such module here, so the adapter may be for another model"
                    : "it is not one of a pair of factors that target_modules matches";
    return error_input(l->err, "%s: surplus tensor %s: %s", entry->file, entry->name, cause);
}

/* Of several surplus tensors, a factor says the most about the cause. */
static drover_status check_all_used(const loader *l) {
    const weights_tensor *surplus = NULL;
    for (size_t i = 0; i < weights_count(l->stored); i++) {
        const weights_tensor *entry = weights_at(l->stored, i);
        if (!l->used[i] && (!surplus || (strstr(entry->name, ".lora_") && !strstr(surplus->name, ".lora_"))))
            surplus = entry;
    }
    return surplus ? refuse_surplus(l, surplus) : DROVER_OK;
}

static drover_status read_values(const loader *l) {
    const drover_adapter *adapter = l->adapter;
    for (size_t i = 0; i < drover_adapter_module_count(adapter); i++) {
        const adapter_module *module = &adapter_modules(adapter)[i];
        TRY(read_tensor(l, module->name, "lora_A.weight", adapter_a(adapter, module)));
        TRY(read_tensor(l, module->name, "lora_B.weight", adapter_b(adapter, module)));
    }
    const adapter_dense *parts[] = {&adapter->head.dense, &adapter->head.out};
    for (size_t i = 0; i < ARRAY_COUNT(parts); i++) {
        if (parts[i]->name)
            TRY(read_tensor(l, parts[i]->name, "weight", adapter->values + parts[i]->weight_offset));
        if (parts[i]->has_bias)
            TRY(read_tensor(l, parts[i]->name, "bias", adapter->values + parts[i]->bias_offset));
    }
    return DROVER_OK;
}

static drover_status read_weights(const loader *l) {
    adapter_head head = {0};
    TRY(l->spec ? add_modules_of_model(l) : add_modules_of_file(l));
    if (drover_adapter_module_count(l->adapter) == 0)
        TRY(check_all_used(l));
    TRY(adapter_lay_out(l->adapter, l->err));
    TRY(mark_lm_head(l));
    TRY(embeddings_load(l->adapter, l->spec, &l->config, l->stored, l->used, l->err));
    TRY(find_head(l, &head));
    TRY(check_all_used(l));
    TRY(adapter_shape_head(l->adapter, head, l->err));
    if (l->spec)
        TRY(adapter_check_fit(l->adapter, l->spec, l->err));
    return read_values(l);
}

static drover_status read_config(loader *l, json_t *json) {
    drover_adapter *adapter = l->adapter;
    TRY(lora_config_read(json, &l->config, l->err));
    if (!json_get_text(json, "peft_type", NULL))
        return error_input(l->err, "peft_type is missing");
    if (l->spec)
        TRY(lora_config_default_targets(&l->config, l->spec, l->err));
    const char *base_name = json_get_text(json, "base_model_name_or_path", "");
    adapter->base_name = *base_name ? arena_strdup(&adapter->memory, base_name) : NULL;
    adapter->dropout = (float)l->config.dropout;
    adapter->causal = strcmp(json_get_text(json, "task_type", ""), "CAUSAL_LM") == 0;
    adapter->config = lora_config_essentials(&l->config);
    return adapter->config ? arena_status(&adapter->memory, l->err) : error_memory(l->err);
}

static drover_status load(loader *l, json_t *json) {
    const char *label = drover_files_label(l->files);
    if (read_config(l, json) != DROVER_OK)
        return error_wrap(l->err, "%s: %s", label, DROVER_ADAPTER_CONFIG_FILE);
    TRY(weights_open(l->files, "adapter_model", &l->stored, l->err));
    if (weights_count(l->stored) > MAX_TENSORS)
        return error_input(l->err, "%s: the weights hold more than %d tensors", label, MAX_TENSORS);
    l->used = calloc(weights_count(l->stored) + 1, sizeof *l->used);
    if (!l->used)
        return error_memory(l->err);
    if (read_weights(l) == DROVER_OK)
        return DROVER_OK;
    /* Errors of the file formats name the folder already. */
    bool named = text_starts_with(l->err->message, label) && l->err->message[strlen(label)] == ':';
    return named ? error_status(l->err) : error_wrap(l->err, "%s", label);
}

drover_status drover_adapter_load(const drover_files *files, const drover_model_info *base,
                                  drover_adapter **adapter, drover_error *err) {
    FLOAT_DEFAULTS;
    json_t *json;
    *adapter = NULL;
    TRY(spec_read_json(files, DROVER_ADAPTER_CONFIG_FILE, true, &json, err));
    loader l = {.files = files, .spec = spec_of(base), .err = err};
    drover_status status = adapter_new(&l.adapter, err);
    if (status == DROVER_OK)
        status = load(&l, json);
    json_decref(json);
    lora_config_free(&l.config);
    weights_close(l.stored);
    free(l.used);
    *adapter = l.adapter;
    return adapter_finish(status, adapter);
}
