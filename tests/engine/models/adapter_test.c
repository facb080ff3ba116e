/* Making, saving, loading and stacking adapters. */
#include "tests/engine/models/fixture.h"

#define CONFIG DROVER_ADAPTER_CONFIG_FILE
#define C_ATTN "base_model.model.transformer.h.0.attn.c_attn"

static const float zeros[VOCAB * HIDDEN];

static drover_status try_load(const drover_files *files, const drover_model *model) {
    drover_adapter *adapter;
    drover_status status =
        drover_adapter_load(files, model ? drover_model_get_info(model) : NULL, &adapter, &test_err);
    drover_adapter_free(adapter);
    return status;
}

static drover_adapter *sum_of(const drover_adapter *first, const drover_adapter *second) {
    const drover_adapter *parts[] = {first, second};
    drover_adapter *sum;
    ASSERT_OK(drover_adapter_concat(parts, second ? 2 : 1, &sum, &test_err));
    return keep_adapter(sum);
}

static void train_briefly(drover_model *model, const drover_example *rows, drover_task task) {
    drover_trainer *trainer = new_trainer(model, NULL, reference_options(task));
    drover_update_report report;
    for (int step = 0; step < 3; step++)
        ASSERT_OK(drover_trainer_step(trainer, rows, 3, 3, &report, &test_err));
}

/* ---- New adapters ---- */

static const struct {
    const char *family, *config;
    size_t modules, parameters;
} matches[] = {
    {"gpt2", "{}", 2, 2 * 8 * (32 + 96)},
    {"gpt2", "{'target_modules': ['c_proj']}", 4, 2 * 8 * (64 + 160)},
    {"gpt2", "{'target_modules': ['attn.c_proj']}", 2, 2 * 8 * 64},
    {"gpt2", "{'target_modules': 'all-linear', 'r': 1}", 8, 2 * (128 + 64 + 160 + 160)},
    {"gpt2", "{'target_modules': ['c_fc'], 'layers_to_transform': 0}", 1, 8 * 160},
    {"gpt2", "{'target_modules': '.*c_fc', 'rank_pattern': {'1.mlp.c_fc': 2, 'fc': 3}}", 2, (8 + 2) * 160},
    {"llama", "{'r': 1}", 4, 2 * (96 + 64)},
    {"distilbert", "{'target_modules': 'all-linear', 'r': 1}", 12, 2 * (4 * 64 + 2 * 80)},
    {"bert", "{'target_modules': ['dense'], 'r': 1}", 7, 2 * (64 + 2 * 80) + 64},
};

TEST_LOOP(targets_match_as_in_peft, ARRAY_COUNT(matches)) {
    drover_adapter *adapter = new_adapter(open_model(matches[_i].family), matches[_i].config, 0);
    ck_assert_uint_eq(drover_adapter_module_count(adapter), matches[_i].modules);
    ck_assert_uint_eq(drover_adapter_trainable_parameters(adapter), matches[_i].parameters);
}

static const char *const bad_configs[][2] = {
    {"{'target_modules': ['c_attn', 'proj']}",
     "\"proj\" matches no linear layer; this gpt2 model has c_attn, c_proj, c_fc, lm_head"},
    {"{'target_modules': ['wte']}", "\"wte\" matches no linear layer"},
    {"{'target_modules': 'c_attn'}", "\"c_attn\" matches no linear layer"},
    {"{'target_modules': '(c_attn'}", "target_modules: \"(c_attn\" is not a regex"},
    {"{'target_modules': '(.*)*(.*)*(.*)*\\\\3\\\\2\\\\1[!?]'}", "a regex cannot be matched"},
    {"{'exclude_modules': ['c_attn']}", "leave none of target_modules"},
    {"{'layers_to_transform': [0, 2]}", "there is no layer 2"},
    {"{'r': 0}", "r must be a whole number from 1 to 4096"},
    {"{'rank_pattern': {'c_attn': 1.5}}", "rank_pattern: c_attn must be a whole number"},
    {"{'lora_dropout': 1}", "lora_dropout must be at least 0 and below 1"},
    {"{'init_lora_weights': false}", "init_lora_weights must be true or \"gaussian\""},
};

TEST_LOOP(a_config_with_a_dead_or_bad_entry_is_refused, ARRAY_COUNT(bad_configs)) {
    drover_adapter *adapter;
    ASSERT_ERROR(drover_adapter_create_json(drover_model_get_info(open_model("gpt2")),
                                            double_quoted(bad_configs[_i][0]), 0, 0, &adapter, &test_err),
                 DROVER_ERROR_INPUT, bad_configs[_i][1]);
}

static double mean_square(const float *values, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)values[i] * values[i];
    return sum / (double)count;
}

TEST(a_new_adapter_starts_as_pefts_does_and_differs_by_stage) {
    drover_model *model = open_model("gpt2");
    drover_adapter_module uniform = drover_adapter_get_module(new_adapter(model, "{'r': 64}", 0), 0);
    drover_adapter_module again = drover_adapter_get_module(new_adapter(model, "{'r': 64}", 0), 0);
    drover_adapter_module later = drover_adapter_get_module(new_adapter(model, "{'r': 64}", 1), 0);
    drover_adapter_module normal =
        drover_adapter_get_module(new_adapter(model, "{'r': 64, 'init_lora_weights': 'gaussian'}", 0), 0);
    ck_assert_double_eq_tol(mean_square(uniform.a, 64 * HIDDEN) * 3 * HIDDEN, 1, 0.1);
    ck_assert_double_eq_tol(mean_square(normal.a, 64 * HIDDEN) * 64 * 64, 1, 0.1);
    ck_assert(mean_square(uniform.b, 64 * 96) == 0);
    ASSERT_SAME_BYTES(uniform.a, again.a, 64 * HIDDEN);
    ck_assert(uniform.a[0] != later.a[0]);
}

/* ---- Heads ---- */

TEST(a_decoders_new_head_ranks_the_labels_as_the_answer_words_do_and_stays_fixed) {
    drover_model *model = open_model("gpt2");
    const drover_example *rows = reference_rows("gpt2");
    const int32_t answers[LABELS] = {300, 17, 256};
    float words[LABELS];
    ASSERT_OK(drover_eval_choices(model, rows, 1, answers, LABELS, words, &test_err));
    float mean = (words[0] + words[1] + words[2]) / 3;
    const float centred[] = {words[0] - mean, words[1] - mean, words[2] - mean};

    drover_adapter *adapter = new_adapter(model, "{}", 0);
    ASSERT_OK(drover_adapter_add_mnli_head(adapter, model, answers, 42, 0, &test_err));
    ASSERT_OK(drover_model_attach(model, NULL, 0, adapter, &test_err));
    ASSERT_CLOSE(class_logits(model, rows, 1), centred, LABELS, 1e-5);
    const float *before =
        stored_tensor(saved(adapter), "adapter_model", "base_model.model.score.weight", NULL);
    train_briefly(model, rows, DROVER_TASK_CLASSIFY);
    ASSERT_SAME_BYTES(before,
                      stored_tensor(saved(adapter), "adapter_model", "base_model.model.score.weight", NULL),
                      LABELS * HIDDEN);
}

TEST(an_encoders_own_mnli_head_is_copied_in_our_order) {
    drover_model *model = open_model("distilbert"); /* neutral, contradiction, entailment */
    const drover_example *rows = reference_rows("distilbert");
    const float *own = class_logits(model, rows, 1);
    drover_adapter *adapter = new_adapter(model, "{}", 0);
    ASSERT_OK(drover_adapter_add_mnli_head(adapter, model, NULL, 42, 0, &test_err));
    attach_frozen(model, adapter);
    const float reordered[] = {own[2], own[0], own[1]};
    ASSERT_CLOSE(class_logits(model, rows, 1), reordered, LABELS, 1e-5);
}

TEST_LOOP(a_trained_head_is_saved_and_reloaded, 5) {
    static const char *const families[] = {"gpt2", "roberta", "distilbert", "bert", "bert"};
    const test_tensor pooler[] = {{.name = "bert.pooler.dense.weight"}, {.name = "bert.pooler.dense.bias"}};
    const drover_files *files =
        _i == 4 ? with_tensors(fixture("bert"), "model", pooler, 2) : fixture(families[_i]);
    drover_model *model = open_with(files, DROVER_PRECISION_FP32, (drover_context_options){0});
    const drover_example *rows = reference_rows(families[_i]);
    drover_adapter *adapter = new_adapter(model, "{'target_modules': 'all-linear', 'lora_alpha': 16}", 0);
    uint64_t factors = drover_adapter_trainable_parameters(adapter);
    ASSERT_OK(drover_adapter_add_mnli_head(adapter, model, (int32_t[]){7, 8, 9}, 42, 0, &test_err));
    ck_assert_uint_eq(drover_adapter_trainable_parameters(adapter) - factors,
                      drover_mnli_head_parameters(drover_model_get_info(model)));
    ASSERT_OK(drover_model_attach(model, NULL, 0, adapter, &test_err));
    train_briefly(model, rows, DROVER_TASK_CLASSIFY);
    const float *trained = class_logits(model, rows, ROWS);

    for (int knows_base = 0; knows_base < 2; knows_base++) {
        drover_adapter *loaded = load_adapter(saved(adapter), knows_base ? model : NULL);
        ck_assert_str_eq(drover_adapter_label(loaded, 2), "contradiction");
        ASSERT_OK(drover_model_attach(model, NULL, 0, loaded, &test_err));
        ASSERT_SAME_BYTES(class_logits(model, rows, ROWS), trained, ROWS * LABELS);
    }
}

TEST(a_classifier_without_its_head_is_refused) {
    const drover_files *files = with_tensors(fixture("reference/gpt2/classify"), "adapter_model",
                                             &(test_tensor){.name = "base_model.model.score.weight"}, 1);
    ASSERT_ERROR(try_load(files, open_model("gpt2")), DROVER_ERROR_INPUT,
                 "lack the classification head (score.weight)");
    ASSERT_ERROR(try_load(files, NULL), DROVER_ERROR_INPUT, "lack the classification head");
}

TEST(a_folder_may_name_its_labels) {
    const drover_files *files = fixture("reference/gpt2/classify");
    const char *named = "{'id2label': {'0': 'no', '1': 'maybe', '2': 'yes'}}";
    ck_assert_str_eq(drover_adapter_label(load_adapter(with_keys(files, "labels.json", named), NULL), 2),
                     "yes");
    ASSERT_ERROR(try_load(with_keys(files, "labels.json", "{'id2label': {'0': 'no'}}"), NULL),
                 DROVER_ERROR_INPUT, "each of the head's 3 labels");
}

/* ---- Refusals ---- */

static const char *const bad_options[][2] = {
    {"{'peft_type': 'IA3'}", "edited: adapter_config.json: peft_type \"IA3\" is not supported"},
    {"{'peft_type': null}", "peft_type is missing"},
    {"{'task_type': 'TOKEN_CLS'}", "task_type \"TOKEN_CLS\" is not supported"},
    {"{'use_dora': true}", "use_dora is set"},
    {"{'lora_bias': true}", "lora_bias is set"},
    {"{'bias': 'all'}", "bias \"all\" is not supported"},
    {"{'init_lora_weights': 'pissa_niter_4'}", "init_lora_weights \"pissa_niter_4\" is not supported"},
    {"{'layer_replication': [[0, 2]]}", "layer_replication is set"},
    {"{'trainable_token_indices': [0]}", "lack the rows that trainable_token_indices gives"},
    {"{'some_new_config': {'beta': 1}}", "some_new_config is set"},
    {"{'r': 8}", "have ranks 4 and 4, but adapter_config.json gives it 8"},
    {"{'target_modules': ['c_attn', 'c_fc']}", "the weights lack transformer.h.0.mlp.c_fc.lora_A.weight"},
    {"{'layers_to_transform': [1]}", "surplus tensor " C_ATTN},
};

TEST_LOOP(options_that_we_lack_are_refused_by_name, ARRAY_COUNT(bad_options)) {
    const drover_files *files = with_keys(fixture("reference/gpt2/rslora"), CONFIG, bad_options[_i][0]);
    ASSERT_ERROR(try_load(files, open_model("gpt2")), DROVER_ERROR_INPUT, bad_options[_i][1]);
}

TEST(keys_that_change_nothing_are_ignored) {
    const char *patch = "{'a': null, 'b': false, 'c': {}, 'd': [], 'modules_to_save': ['score'], "
                        "'target_modules': ['c_attn', 'q_proj'], 'init_lora_weights': false}";
    ASSERT_OK(try_load(with_keys(fixture("reference/gpt2/rslora"), CONFIG, patch), open_model("gpt2")));
}

static const struct {
    test_tensor change;
    const char *message;
} bad_tensors[] = {
    {{.name = C_ATTN ".lora_B.weight"}, "the weights lack transformer.h.0.attn.c_attn.lora_B.weight"},
    {{C_ATTN ".lora_B.weight", 96, 0, zeros}, "has the shape [96], which is not that of a matrix"},
    {{C_ATTN ".lora_A.weight", 4, 16, zeros},
     "made for another model: its transformer.h.0.attn.c_attn maps 16"},
    {{"base_model.model.transformer.wte.lora_embedding_A", 4, VOCAB, zeros},
     "LoRA on embeddings is not supported"},
    {{"base_model.model.lm_head.weight", VOCAB, HIDDEN, zeros},
     "of modules_to_save only classification heads"},
    {{"base_model.model.score.weight", 3, 16, zeros}, "its head reads 16 values"},
};

TEST_LOOP(missing_surplus_and_misshapen_tensors_are_refused, ARRAY_COUNT(bad_tensors)) {
    const drover_files *files =
        with_tensors(fixture("reference/gpt2/rslora"), "adapter_model", &bad_tensors[_i].change, 1);
    ASSERT_ERROR(try_load(files, open_model("gpt2")), DROVER_ERROR_INPUT, bad_tensors[_i].message);
}

TEST(an_adapter_for_another_base_is_refused) {
    ASSERT_ERROR(try_load(fixture("reference/gpt2/causal_lm"), open_model("llama")), DROVER_ERROR_INPUT,
                 "another model");
    ASSERT_ERROR(try_load(fixture("reference/llama/causal_lm"), open_model("qwen2")), DROVER_ERROR_INPUT,
                 "another model");

    /* The shapes fit, but PEFT saved the head that the adapter was trained on. Nothing stays attached. */
    drover_model *other = open_model("dialogpt");
    attach_frozen(other, reference_adapter(other, "gpt2", "rslora"));
    const test_tensor changed = {"base_model.model.lm_head.base_layer.weight", VOCAB, HIDDEN, zeros};
    const drover_adapter *adapter =
        load_adapter(with_tensors(fixture("reference/gpt2/lm_head"), "adapter_model", &changed, 1), other);
    ASSERT_ERROR(drover_model_attach(other, &adapter, 1, NULL, &test_err), DROVER_ERROR_INPUT,
                 "lm_head.base_layer.weight differs");
    ASSERT_CLOSE(next_logits(other, reference_rows("dialogpt"), 1),
                 expected("dialogpt", "base.next_logits", NULL), VOCAB, 1e-5);
}

/* ---- Stacking ---- */

TEST(a_stacked_stage_starts_from_the_last_leaves_it_alone_and_exports_whole) {
    drover_model *model = open_model("gpt2");
    const drover_example *rows = reference_rows("gpt2");
    const drover_adapter *first = reference_adapter(model, "gpt2", "patterns");
    const char *first_file = drover_files_find(saved(first), DROVER_ADAPTER_WEIGHTS_FILE);
    attach_frozen(model, first);
    const float *after_first = next_logits(model, rows, ROWS);

    drover_adapter *second =
        new_adapter(model, "{'r': 4, 'use_rslora': true, 'target_modules': ['c_attn', 'c_fc']}", 1);
    ASSERT_OK(drover_model_attach(model, &first, 1, second, &test_err));
    ASSERT_SAME_BYTES(next_logits(model, rows, ROWS), after_first, ROWS * VOCAB);
    train_briefly(model, rows, DROVER_TASK_CAUSAL_LM);
    const float *after_second = next_logits(model, rows, ROWS);
    ck_assert_double_gt(relative_error(after_second, after_first, ROWS * VOCAB), 0.01);

    size_t size;
    const char *before = test_read(first_file, &size);
    ASSERT_SAME_BYTES(before, test_read(drover_files_find(saved(first), DROVER_ADAPTER_WEIGHTS_FILE), NULL),
                      size);
    attach_frozen(model, load_adapter(saved(sum_of(first, second)), model));
    ASSERT_CLOSE(next_logits(model, rows, ROWS), after_second, ROWS * VOCAB, 1e-5);
}

static float update_at(drover_adapter_module module, size_t out, size_t in) {
    float sum = 0;
    for (size_t r = 0; r < module.rank; r++)
        sum += module.b[out * module.rank + r] * module.a[r * module.in + in];
    return module.scale * sum;
}

TEST(a_sum_has_no_cross_terms_and_applies_each_scale_once) {
    drover_model *model = open_model("gpt2");
    const drover_adapter *units[2];
    for (size_t i = 0; i < 2; i++) { /* the update e_i e_i' */
        units[i] = new_adapter(model, "{'r': 1, 'lora_alpha': 1}", 0);
        drover_adapter_module module = drover_adapter_get_module(units[i], 0);
        memset((float *)module.a, 0, HIDDEN * sizeof(float));
        ((float *)module.a)[i] = ((float *)module.b)[i] = 1;
    }
    drover_adapter_module sum =
        drover_adapter_get_module(load_adapter(saved(sum_of(units[0], units[1])), model), 0);
    ck_assert(update_at(sum, 0, 0) == 1 && update_at(sum, 1, 1) == 1);
    ck_assert(update_at(sum, 0, 1) == 0 && update_at(sum, 1, 0) == 0);

    attach_frozen(
        model,
        load_adapter(saved(sum_of(sum_of(reference_adapter(model, "gpt2", "rslora"), NULL), NULL)), model));
    ASSERT_CLOSE(next_logits(model, reference_rows("gpt2"), ROWS),
                 expected("gpt2", "rslora.next_logits", NULL), ROWS * VOCAB, 1e-5);
}

TEST(the_head_in_use_is_the_last_adapters) {
    drover_model *model = open_model("gpt2");
    const drover_adapter *classifier = reference_adapter(model, "gpt2", "classify");
    drover_adapter *next = new_adapter(model, "{}", 1);
    ASSERT_OK(drover_model_attach(model, &classifier, 1, next, &test_err));
    ck_assert_uint_eq(drover_model_label_count(model), 0);
    ck_assert_uint_eq(drover_adapter_label_count(sum_of(classifier, next)), 0);

    ASSERT_OK(drover_model_attach(model, NULL, 0, NULL, &test_err));
    ASSERT_OK(drover_adapter_set_head(next, classifier, &test_err));
    ASSERT_OK(drover_model_attach(model, &classifier, 1, next, &test_err));
    ASSERT_CLOSE(class_logits(model, reference_rows("gpt2"), ROWS),
                 expected("gpt2", "classify.class_logits", NULL), ROWS * LABELS, 1e-5);
}
