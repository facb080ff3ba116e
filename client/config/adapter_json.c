/* An adapter_config as PEFT's adapter_config.json. Equal settings give equal text, since it is in a job's
 * key. */
#include <stdlib.h>
#include <string.h>

#include "client/config/sections/section.h"
#include "common/json.h"
#include "common/text.h"

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int compare_counts(const void *a, const void *b) {
    uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;
    return (x > y) - (x < y);
}

static void write_names(buffer *out, const char *key, config_strings names) {
    for (size_t i = 0; i < names.count; i++) {
        if (i == 0)
            buffer_printf(out, ", \"%s\": [", key);
        json_write_string(out, names.items[i], strlen(names.items[i]));
        buffer_append_text(out, i + 1 < names.count ? ", " : "]");
    }
}

static void write_modules(buffer *out, arena *memory, const char *key, const config_modules *modules) {
    config_strings sorted = {NULL, modules->names.count};
    if (modules->pattern) {
        buffer_printf(out, ", \"%s\": ", key);
        json_write_string(out, modules->pattern, strlen(modules->pattern));
    } else if (sorted.count &&
               (sorted.items = (const char **)arena_copy(memory, (const void *)modules->names.items,
                                                         sorted.count * sizeof(char *)))) {
        qsort((void *)sorted.items, sorted.count, sizeof(char *), compare_names);
        write_names(out, key, sorted);
    }
}

/* In the order written, because the first match wins. */
static void write_patterns(buffer *out, const char *key, config_patterns patterns) {
    char number[TEXT_NUMBER_BYTES];
    for (size_t i = 0; i < patterns.count; i++) {
        const config_pattern *item = &patterns.items[i];
        if (i == 0)
            buffer_printf(out, ", \"%s\": {", key);
        json_write_string(out, item->pattern, strlen(item->pattern));
        if (item->value == (uint32_t)item->value)
            buffer_printf(out, ": %u", (unsigned)item->value);
        else
            buffer_printf(out, ": %s", text_from_double(item->value, number));
        buffer_append_text(out, i + 1 < patterns.count ? ", " : "}");
    }
}

static bool write_ids(buffer *out, const config_node *list) {
    buffer_append_byte(out, '[');
    for (size_t i = 0; list->kind == NODE_LIST && i < list->count; i++) {
        const config_node *id = list->entries[i].value;
        if (id->kind != NODE_SCALAR || !id->text[0] || id->text[strspn(id->text, "0123456789")])
            return false;
        buffer_printf(out, "%s%llu", i ? ", " : "", strtoull(id->text, NULL, 10));
    }
    buffer_append_byte(out, ']');
    return list->kind == NODE_LIST;
}

/* Returns false unless it is a list of ids, or a map of such lists. */
static bool write_token_indices(buffer *out, const config_node *indices) {
    buffer_append_text(out, ", \"trainable_token_indices\": ");
    if (indices->kind != NODE_MAP)
        return write_ids(out, indices);
    buffer_append_byte(out, '{');
    for (const config_entry *entry = indices->entries; entry < indices->entries + indices->count; entry++) {
        buffer_append_text(out, entry > indices->entries ? ", " : "");
        json_write_string(out, entry->key, strlen(entry->key));
        buffer_append_text(out, ": ");
        if (!write_ids(out, entry->value))
            return false;
    }
    buffer_append_byte(out, '}');
    return true;
}

drover_status config_adapter_to_json(config_loader *l, config_adapter *adapter) {
    char alpha[TEXT_NUMBER_BYTES], dropout[TEXT_NUMBER_BYTES];
    buffer out = {0};
    buffer_printf(&out,
                  "{\"peft_type\": \"LORA\", \"r\": %u, \"lora_alpha\": %s, \"lora_dropout\": %s, "
                  "\"use_rslora\": %s, \"init_lora_weights\": %s",
                  (unsigned)adapter->r, text_from_double(adapter->lora_alpha, alpha),
                  text_from_double(adapter->lora_dropout, dropout), adapter->use_rslora ? "true" : "false",
                  adapter->init_lora_weights == CONFIG_INIT_GAUSSIAN ? "\"gaussian\"" : "true");
    write_modules(&out, l->memory, "target_modules", &adapter->target_modules);
    write_modules(&out, l->memory, "exclude_modules", &adapter->exclude_modules);
    write_patterns(&out, "rank_pattern", adapter->rank_pattern);
    write_patterns(&out, "alpha_pattern", adapter->alpha_pattern);
    config_counts layers = adapter->layers_to_transform;
    if (layers.count)
        qsort(layers.items, layers.count, sizeof *layers.items, compare_counts);
    for (size_t i = 0; i < layers.count; i++)
        buffer_printf(&out, "%s%u%s", i ? ", " : ", \"layers_to_transform\": [", (unsigned)layers.items[i],
                      i + 1 < layers.count ? "" : "]");
    write_names(&out, "layers_pattern", adapter->layers_pattern);
    write_modules(&out, l->memory, "modules_to_save", &(config_modules){.names = adapter->modules_to_save});
    if (adapter->ensure_weight_tying)
        buffer_append_text(&out, ", \"ensure_weight_tying\": true");
    if (adapter->trainable_token_indices && !write_token_indices(&out, adapter->trainable_token_indices)) {
        buffer_free(&out);
        return REFUSE(
            l, &adapter->trainable_token_indices,
            "trainable_token_indices must be a list of token ids, or a map from modules to such lists");
    }
    buffer_append_byte(&out, '}');
    adapter->json = out.failed ? NULL : arena_strdup(l->memory, out.data);
    buffer_free(&out);
    return adapter->json ? arena_status(l->memory, l->err) : error_memory(l->err);
}
