#include "engine/lora/merge/config.h"

#include "common/file.h"

#include <string.h>

/* Each of these returns nonzero if memory ran out, as Jansson does. */

static int set_dtype(json_t *config, drover_dtype dtype) {
    const char *name = "float32";
    if (dtype != DROVER_DTYPE_FP32)
        name = dtype == DROVER_DTYPE_BF16 ? "bfloat16" : "float16";
    return json_object_set_new(config, "dtype", json_string(name)) |
           json_object_set_new(config, "torch_dtype", json_string(name));
}

/* A reader that knows only the other spelling would silently use a theta of 10,000. */
static int set_rope(json_t *config, double theta) {
    json_t *given = json_object_get(config, "rope_scaling");
    if (json_object_size(given) == 0)
        given = json_object_get(config, "rope_parameters");
    json_t *rope = json_is_object(given) ? json_copy(given) : json_object();
    const char *type = json_get_text(rope, "rope_type", json_get_text(rope, "type", "default"));
    bool scaled = strcmp(type, "default") != 0;
    int failed = json_object_set_new(rope, "rope_type", json_string(type));
    failed |= json_object_set_new(config, "rope_scaling", scaled ? json_copy(rope) : json_null());
    failed |= json_object_set_new(config, "rope_theta", json_real(theta));
    failed |= json_object_set_new(rope, "rope_theta", json_real(theta));
    return failed | json_object_set_new(config, "rope_parameters", rope);
}

static int set_classifier(json_t *config, const model_spec *spec, const drover_adapter *adapter) {
    json_t *label2id = json_object();
    int failed = json_object_set_new(config, "label2id", label2id);
    for (size_t i = 0; !failed && i < drover_adapter_label_count(adapter); i++)
        failed = json_object_set_new(label2id, drover_adapter_label(adapter, i), json_integer((json_int_t)i));
    json_object_del(config, "num_labels");
    json_object_del(config, "_num_labels");
    if (adapter->head.typed || spec->classifier.problem_type != adapter->head.problem_type)
        failed |= json_object_set_new(config, "problem_type",
                                      json_string(drover_problem_type_name(adapter->head.problem_type)));
    failed |= json_object_set_new(config, "id2label", adapter_id2label(adapter));
    return failed | json_object_set_new(config, "architectures",
                                        json_pack("[s+]", spec->class_prefix, "ForSequenceClassification"));
}

static int set_language_model(json_t *config, const model_spec *spec) {
    const char *keys[] = {"id2label", "label2id", "problem_type"};
    for (size_t i = 0; i < ARRAY_COUNT(keys); i++)
        json_object_del(config, keys[i]);
    const char *prefix = strcmp(spec->class_prefix, "Gemma3Text") == 0 ? "Gemma3" : spec->class_prefix;
    const char *suffix = strcmp(prefix, "GPT2") == 0 ? "LMHeadModel" : "ForCausalLM";
    return json_object_set_new(config, "architectures", json_pack("[s+]", prefix, suffix));
}

drover_status merge_config_write(const drover_files *base, const model_spec *spec,
                                 const drover_adapter *adapter, merge_shape shape, drover_dtype dtype,
                                 const char *folder, drover_error *err) {
    char path[PATH_MAX];
    json_t *config;
    TRY(path_join(path, folder, "config.json", err));
    TRY(spec_read_json(base, "config.json", true, &config, err));
    int failed = set_dtype(config, dtype);
    if (spec->plain_theta > 0)
        failed |= set_rope(config, spec->plain_theta);
    if (spec->lm_head)
        failed |= json_object_set_new(config, "tie_word_embeddings",
                                      json_boolean(spec_is_tied(spec) && !shape.untied));
    if (shape.vocab_size != spec->info.vocab_size)
        failed |= json_object_set_new(config, "vocab_size", json_integer((json_int_t)shape.vocab_size));
    if (adapter->head.out.name)
        failed |= set_classifier(config, spec, adapter);
    if (shape.drop_classifier)
        failed |= set_language_model(config, spec);
    drover_status status = failed ? error_memory(err) : json_write_file(path, config, err);
    json_decref(config);
    return status;
}
