/* Writes a PEFT folder, with few keys in its config: older versions of PEFT fail on those they do not know.
 */
#include "engine/lora/adapter.h"

#include "common/file.h"
#include "common/text.h"
#include "engine/formats/safetensors/write.h"
#include "engine/kernels/float_mode.h"
#include "engine/lora/embeddings/embeddings.h"

#include <stdio.h>
#include <string.h>

/* ---- Weights ---- */

typedef struct {
    arena memory;
    safetensors_entry *entries;
    size_t count;
} entry_list;

/* `cols` is 0 for a vector. */
static void add_entry(entry_list *list, const char *module, const char *part, size_t rows, size_t cols,
                      const float *values) {
    list->entries[list->count++] =
        (safetensors_entry){.name = arena_printf(&list->memory, ADAPTER_TENSOR_PREFIX "%s.%s", module, part),
                            .dtype = WEIGHTS_F32,
                            .rank = cols ? 2 : 1,
                            .shape = {rows, cols},
                            .data = values};
}

/* PEFT stores a tied module twice, and tied rows once. */
static void add_embedding(entry_list *list, const drover_adapter *adapter, size_t which) {
    size_t source = embeddings_source(adapter, which, true);
    const adapter_embedding *own = &adapter->embeddings[source];
    if (!own->name || (own->ids && source != which))
        return;
    add_entry(list, which == ADAPTER_TOKENS ? own->name : "lm_head",
              own->ids ? EMBEDDINGS_ROWS_TENSOR : "weight", own->rows, adapter->width,
              adapter_embedding_values(adapter, source));
    if (!own->ids || which == ADAPTER_TOKENS || !adapter->head.out.name)
        return;
    float *ids = ARENA_NEW(&list->memory, float, own->rows);
    for (size_t i = 0; ids && i < own->rows; i++)
        ids[i] = (float)own->ids[i];
    add_entry(list, "lm_head", EMBEDDINGS_IDS_TENSOR, own->rows, 0, ids);
}

static drover_status write_weights(const drover_adapter *adapter, const char *path, drover_error *err) {
    const adapter_dense *parts[] = {&adapter->head.dense, &adapter->head.out};
    size_t count = drover_adapter_module_count(adapter);
    entry_list list = {0};
    list.entries =
        ARENA_NEW(&list.memory, safetensors_entry, 2 * (count + ARRAY_COUNT(parts) + ADAPTER_EMBEDDINGS));
    for (size_t i = 0; list.entries && i < count; i++) {
        drover_adapter_module module = drover_adapter_get_module(adapter, i);
        add_entry(&list, module.name, "lora_A.weight", module.rank, module.in, module.a);
        add_entry(&list, module.name, "lora_B.weight", module.out, module.rank, module.b);
    }
    for (size_t i = 0; list.entries && i < ARRAY_COUNT(parts); i++) {
        const adapter_dense *part = parts[i];
        if (part->name)
            add_entry(&list, part->name, "weight", part->out, part->in,
                      adapter->values + part->weight_offset);
        if (part->has_bias)
            add_entry(&list, part->name, "bias", part->out, 0, adapter->values + part->bias_offset);
    }
    for (size_t which = 0; list.entries && which < ADAPTER_EMBEDDINGS; which++)
        add_embedding(&list, adapter, which);
    drover_status status = arena_status(&list.memory, err);
    if (status == DROVER_OK)
        status = safetensors_write(path, list.entries, list.count, err);
    arena_free(&list.memory);
    return status;
}

/* ---- Config and labels ---- */

/* Takes the caller's reference to `json`, which is NULL if memory ran out. */
static drover_status write_json(const char *folder, const char *name, json_t *json, drover_error *err) {
    char path[PATH_MAX];
    drover_status status = json ? path_join(path, folder, name, err) : error_memory(err);
    if (status == DROVER_OK)
        status = json_write_file(path, json, err);
    json_decref(json);
    return status;
}

/* A head whose two parts are under one name, as RoBERTa's are, is saved as that one module. */
static json_t *modules_to_save(const adapter_head *head) {
    size_t length = strcspn(head->out.name, ".");
    if (head->dense.name && head->out.name[length] == '\0')
        return json_pack("[s, s]", head->dense.name, head->out.name);
    return json_pack("[s%]", head->out.name, head->dense.name ? length : strlen(head->out.name));
}

static json_t *config_json(const drover_adapter *adapter, const char *base_name) {
    const adapter_head *head = &adapter->head;
    json_t *json = json_pack("{s:s, s:s, s:o, s:s}", "peft_type", "LORA", "task_type",
                             head->out.name ? "SEQ_CLS" : "CAUSAL_LM", "base_model_name_or_path",
                             json_from_text(base_name), "bias", "none");
    if (json_object_update(json, adapter->config) == 0 &&
        (!head->out.name || json_object_set_new(json, "modules_to_save", modules_to_save(head)) == 0) &&
        embeddings_write_config(adapter, json) == 0)
        return json;
    json_decref(json);
    return NULL;
}

json_t *adapter_id2label(const drover_adapter *adapter) {
    json_t *id2label = json_object();
    for (size_t i = 0; id2label && i < drover_adapter_label_count(adapter); i++) {
        char id[TEXT_NUMBER_BYTES];
        snprintf(id, sizeof id, "%zu", i);
        if (json_object_set_new(id2label, id, json_from_text(drover_adapter_label(adapter, i))) != 0) {
            json_decref(id2label);
            return NULL;
        }
    }
    return id2label;
}

/* ---- The model card ---- */

static drover_status write_card(const drover_adapter *adapter, const char *path, drover_error *err) {
    size_t labels = drover_adapter_label_count(adapter);
    buffer card = {0};
    buffer_printf(&card,
                  "---\nlibrary_name: peft\ntags: [lora]\n---\n\n"
                  "A LoRA adapter, written by Drover. `" DROVER_ADAPTER_CONFIG_FILE
                  "` names its base model.\n\n"
                  "```python\nbase = transformers.AutoModelFor%s.from_pretrained(BASE_MODEL",
                  labels ? "SequenceClassification" : "CausalLM");
    if (labels)
        buffer_printf(&card, ", num_labels=%zu", labels);
    if (adapter->head.typed)
        buffer_printf(&card, ", problem_type=\"%s\"", adapter_problem_name(adapter));
    buffer_append_text(&card, ")\n");
    size_t tokens = embedding_height(&adapter->embeddings[ADAPTER_TOKENS], 0);
    if (adapter->embeddings[ADAPTER_TOKENS].ids)
        buffer_printf(&card, "base.resize_token_embeddings(max(base.config.vocab_size, %zu))\n", tokens);
    else if (tokens > 0)
        buffer_printf(&card, "base.resize_token_embeddings(%zu)\n", tokens);
    buffer_append_text(&card, "model = peft.PeftModel.from_pretrained(base, THIS_FOLDER)\n```\n");
    if (labels)
        buffer_append_text(&card, "\n`" DROVER_ADAPTER_LABELS_FILE "` names the logits.\n");
    drover_status status = buffer_status(&card, err);
    if (status == DROVER_OK)
        status = file_write(path, card.data, card.size, 0666, err);
    buffer_free(&card);
    return status;
}

drover_status drover_adapter_save(const drover_adapter *adapter, const char *base_name, const char *folder,
                                  drover_error *err) {
    FLOAT_DEFAULTS;
    char path[PATH_MAX];
    TRY(embeddings_check_set(adapter, err));
    TRY(embeddings_check_savable(adapter, err));
    TRY(path_join(path, folder, DROVER_ADAPTER_WEIGHTS_FILE, err));
    TRY(write_weights(adapter, path, err));
    TRY(path_join(path, folder, DROVER_ADAPTER_CARD_FILE, err));
    TRY(write_card(adapter, path, err));
    TRY(path_join(path, folder, DROVER_ADAPTER_LABELS_FILE, err));
    if (adapter->head.out.name)
        TRY(write_json(folder, DROVER_ADAPTER_LABELS_FILE,
                       json_pack("{s:o, s:s*}", "id2label", adapter_id2label(adapter), "problem_type",
                                 adapter_problem_name(adapter)),
                       err));
    else if (file_exists(path))
        TRY(file_remove_tree(path, err));
    return write_json(folder, DROVER_ADAPTER_CONFIG_FILE, config_json(adapter, base_name), err);
}
