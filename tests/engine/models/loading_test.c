/* Checkpoints and configs as users have them, and those that must be refused. */
#include "tests/engine/models/fixture.h"

#include <drover/analysis.h>

#include "engine/models/model.h"
#include "tests/support/fault.h"

static const float *logits_from(const drover_files *files, const char *family) {
    return next_logits(open_with(files, DROVER_PRECISION_FP32, (drover_context_options){0}),
                       reference_rows(family), ROWS);
}

static uint64_t parameters_of(const drover_files *files) {
    drover_model_info *info;
    ASSERT_OK(drover_model_describe(files, &info, &test_err));
    uint64_t parameters = info->parameters;
    drover_model_info_free(info);
    return parameters;
}

TEST(a_description_has_the_models_sizes_labels_and_stop_tokens) {
    const drover_model_info *gpt2 = drover_model_get_info(open_model("gpt2"));
    ck_assert_uint_eq(gpt2->parameters,
                      (VOCAB + 512 + 2) * HIDDEN + 2 * (12 * HIDDEN * HIDDEN + 13 * HIDDEN));
    ck_assert_uint_eq(gpt2->module_count, 2 * 4 + 1);
    ck_assert_str_eq(gpt2->modules[6].name, "transformer.h.1.mlp.c_fc");
    ck_assert(gpt2->modules[6].in == HIDDEN && gpt2->modules[6].out == 4 * HIDDEN &&
              gpt2->modules[6].layer == 1);
    ck_assert_uint_eq(gpt2->label_count, 0);

    const drover_model_info *llama = drover_model_get_info(open_model("llama"));
    ck_assert_int_eq(llama->stored_dtype, DROVER_DTYPE_BF16);
    ck_assert(llama->stop_token_count == 2 && llama->stop_tokens[1] == 2);
    ck_assert_uint_eq(drover_model_get_info(open_model("roberta"))->max_positions, 512);

    const drover_model_info *bart = drover_model_get_info(open_model("bart"));
    ck_assert(bart->kind == DROVER_MODEL_ENCODER_DECODER && bart->layers == 4 && bart->label_count == LABELS);
    ck_assert_str_eq(bart->labels[0], "contradiction");
}

TEST(the_memory_estimate_follows_the_precision_and_the_longest_row) {
    ck_assert_uint_eq(drover_training_tokens(100, 50), 100);
    ck_assert_uint_eq(drover_training_tokens(8 * 512, 512), drover_training_tokens(64 * 512, 512));
    ck_assert_uint_eq(drover_training_tokens(8 * 4096, 4096), 4096 + 640);
    const drover_model_info *info = drover_model_get_info(open_model("llama"));
    uint64_t fp32 = drover_model_memory_bytes(info, DROVER_PRECISION_FP32, 500, false);
    ck_assert_uint_lt(drover_model_memory_bytes(info, DROVER_PRECISION_AS_STORED, 500, false), fp32);
    ck_assert_uint_gt(drover_model_memory_bytes(info, DROVER_PRECISION_FP32, 500, true), fp32);
}

TEST(rope_reads_alike_in_the_spellings_of_transformers_4_and_5) {
    const float *v4 = logits_from(fixture("llama"), "llama");
    const drover_files *v5 =
        with_keys(fixture("llama"), "config.json",
                  "{'rope_theta': null, 'rope_scaling': null, 'rope_parameters': {'rope_theta': 500, "
                  "'rope_type': 'llama3', 'factor': 8, 'low_freq_factor': 1, "
                  "'high_freq_factor': 4, 'original_max_position_embeddings': 64}}");
    ASSERT_SAME_BYTES(logits_from(v5, "llama"), v4, ROWS * VOCAB);
    const char *losses[] = {"{'rope_theta': null}", "{'rope_scaling': null}"};
    for (size_t i = 0; i < ARRAY_COUNT(losses); i++) {
        const float *other = logits_from(with_keys(fixture("llama"), "config.json", losses[i]), "llama");
        ck_assert_double_gt(relative_error(other, v4, ROWS * VOCAB), 0.01);
    }
}

/* Each pair means the same to transformers, and something other than the fixture's own config. */
static const struct {
    const char *family, *one, *other;
} spellings[] = {
    {"llama", "{'original_max_position_embeddings': 8}",
     "{'rope_scaling': {'rope_type': 'llama3', 'factor': 8, 'low_freq_factor': 1, 'high_freq_factor': 4, "
     "'original_max_position_embeddings': 8}}"},
    {"llama", "{'rope_scaling': {'type': 'dynamic', 'factor': 2}}", "{'rope_scaling': null}"},
    {"qwen2", "{'use_sliding_window': true, 'max_window_layers': 1}",
     "{'use_sliding_window': true, 'layer_types': ['full_attention', 'sliding_attention']}"},
    {"mistral", "{'sliding_window': null}", "{'sliding_window': 512}"},
    {"smollm3", "{'no_rope_layer_interval': 3}", "{'no_rope_layers': [1, 1, 0]}"},
    {"gpt_neox", "{'rotary_pct': 0.5, 'rotary_emb_base': 50}",
     "{'rope_parameters': {'partial_rotary_factor': 0.5, 'rope_theta': 50}}"},
    {"gemma3", "{'rope_theta': 70, 'rope_local_base_freq': 30}",
     "{'rope_scaling': null, 'rope_parameters': {'sliding_attention': {'rope_theta': 30}, "
     "'full_attention': {'rope_theta': 70, 'rope_type': 'linear', 'factor': 8}}}"},
};

TEST_LOOP(two_spellings_of_a_setting_give_the_same_logits, ARRAY_COUNT(spellings)) {
    const char *family = spellings[_i].family;
    const float *one = logits_from(with_keys(fixture(family), "config.json", spellings[_i].one), family);
    const float *other = logits_from(with_keys(fixture(family), "config.json", spellings[_i].other), family);
    ASSERT_SAME_BYTES(one, other, ROWS * VOCAB);
    ck_assert_double_gt(relative_error(one, logits_from(fixture(family), family), ROWS * VOCAB), 1e-3);
}

TEST(an_adapters_options_that_change_nothing_are_accepted) {
    drover_model *model = open_model("gpt2");
    const char *idle = "{'ensure_weight_tying': true, 'loftq_config': {'loftq_bits': 4}}";
    attach_frozen(
        model, load_adapter(with_keys(fixture("reference/gpt2/causal_lm"), DROVER_ADAPTER_CONFIG_FILE, idle),
                            model));
    ASSERT_CLOSE(next_logits(model, reference_rows("gpt2"), ROWS),
                 expected("gpt2", "causal_lm.next_logits", NULL), ROWS * VOCAB, 1e-5);
    drover_adapter *adapter;
    const char *tied = double_quoted("{'ensure_weight_tying': true, 'target_modules': ['lm_head']}");
    ASSERT_ERROR(drover_adapter_create_json(drover_model_get_info(model), tied, 0, 0, &adapter, &test_err),
                 DROVER_ERROR_INPUT, "ensure_weight_tying with lm_head");
}

TEST(gpt2_takes_its_head_count_under_either_name) {
    const drover_files *own = with_keys(fixture("gpt2"), "config.json", "{'n_head': 1}");
    const float *wanted = logits_from(own, "gpt2");
    ck_assert_double_gt(relative_error(logits_from(fixture("gpt2"), "gpt2"), wanted, ROWS * VOCAB), 0.01);
    const drover_files *usual = with_keys(fixture("gpt2"), "config.json", "{'num_attention_heads': 1}");
    ASSERT_SAME_BYTES(logits_from(usual, "gpt2"), wanted, ROWS * VOCAB);
}

TEST(a_tied_matrix_may_be_stored_under_either_name_or_both) {
    const drover_files *original = fixture("gpt2");
    const float *wanted = logits_from(original, "gpt2");
    float *matrix = stored_tensor(original, "model", "wte.weight", NULL);
    const test_tensor changes[] = {{"lm_head.weight", VOCAB, HIDDEN, matrix}, {.name = "wte.weight"}};
    for (size_t count = 1; count <= 2; count++) {
        const drover_files *files = with_tensors(original, "model", changes, count);
        ASSERT_SAME_BYTES(logits_from(files, "gpt2"), wanted, ROWS * VOCAB);
        ck_assert_uint_eq(parameters_of(files), parameters_of(original));
    }

    /* Two that differ are two matrices. */
    for (size_t i = 0; i < HIDDEN; i++)
        matrix[(VOCAB - 1) * HIDDEN + i] *= 2;
    const drover_files *untied = with_tensors(original, "model", changes, 1);
    const float *logits = logits_from(untied, "gpt2");
    ASSERT_SAME_BYTES(logits, wanted, VOCAB - 1);
    ck_assert_float_eq(logits[VOCAB - 1], 2 * wanted[VOCAB - 1]);
    ck_assert_uint_eq(parameters_of(untied), parameters_of(original) + VOCAB * HIDDEN);
}

static const struct {
    const char *family, *patch, *message;
} refusals[] = {
    {"gpt2", "{'model_type': 'mamba'}",
     "config.json: model_type \"mamba\" is not supported; these are: gpt2,"},
    {"gpt2", "{'quantization_config': {'bits': 4}}", "quantization_config is not supported"},
    {"gpt2", "{'n_layer': 3}", "the weights lack transformer.h.2.ln_1.weight"},
    {"gpt2", "{'n_layer': 0}", "n_layer must be a whole number from 1"},
    {"gpt2", "{'n_embd': '32'}", "n_embd must be a whole number"},
    {"gpt2", "{'n_head': 5}", "n_head (5) does not divide"},
    {"gpt2", "{'n_inner': 64}",
     "h.0.mlp.c_fc.weight has the shape [32, 128], but config.json calls for [32, 64]"},
    {"gpt2", "{'activation_function': 'mish'}", "activation_function \"mish\" is not supported"},
    {"gpt2", "{'add_cross_attention': true}", "add_cross_attention is not supported"},
    {"gpt2", "{'tie_word_embeddings': false}", "the weights lack lm_head.weight"},
    {"llama", "{'rope_scaling': {'type': 'axial', 'factor': 4}}", "the RoPE type \"axial\" is not supported"},
    {"llama", "{'rope_scaling': {'rope_type': 'llama3'}}", "factor is missing"},
    {"llama", "{'partial_rotary_factor': 0.5}", "partial_rotary_factor is not supported"},
    {"llama", "{'num_key_value_heads': 3}", "num_key_value_heads (3) does not divide"},
    {"llama", "{'attention_bias': true}", "the weights lack model.layers.0.self_attn.q_proj.bias"},
    {"llama", "{'hidden_size': null}", "hidden_size is missing"},
    {"llama", "{'use_sliding_window': true}", "use_sliding_window is not supported"},
    {"llama", "{'is_causal': false}", "is_causal: false is not supported"},
    {"modernbert", "{'head_dim': 8}", "head_dim must be the hidden size over"},
    {"gpt_neox", "{'partial_rotary_factor': 0.5}", "partial_rotary_factor disagrees with rotary_pct"},
    {"gemma3", "{'rope_scaling': {'rope_type': 'yarn', 'factor': 2, 'truncate': false}}",
     "truncate: false is not"},
    {"bert", "{'is_causal': true}", "is_causal: true is not supported"},
    {"bart", "{'is_causal': true}", "is_causal: true is not supported"},
    {"llama", "{'per_layer_config': {'0': {'head_dim': 4}}}", "per_layer_config is not supported"},
    {"qwen2", "{'rope_parameters': {'full_attention': {}}}", "rope_parameters for each type of layer"},
    {"mistral", "{'layer_types': ['full_attention']}", "layer_types must name the type of each layer"},
    {"smollm3", "{'no_rope_layers': [1]}", "no_rope_layers must have a 0 or a 1 for each layer"},
    {"phi3", "{'partial_rotary_factor': 0.5}", "_factor must list 2 numbers"},
    {"gemma3", "{'final_logit_softcapping': 30}", "final_logit_softcapping is not supported"},
    {"gemma3", "{'attn_logit_softcapping': 50}", "attn_logit_softcapping is not supported"},
    {"gemma3", "{'use_bidirectional_attention': true}", "use_bidirectional_attention is not supported"},
    {"gpt_neox", "{'rotary_pct': 0.2}", "RoPE needs heads of even size"},
    {"deberta", "{'conv_kernel_size': 3}", "conv_kernel_size is not supported"},
    {"deberta", "{'pos_att_type': ['c2p']}", "pos_att_type must name both"},
    {"deberta", "{'share_att_key': false}", "share_att_key must be true"},
    {"modernbert", "{'classifier_pooling': 'max'}", "classifier_pooling \"max\" is not supported"},
    {"qwen3", "{'layer_types': ['full_attention', 'sliding_attention']}",
     "\"sliding_attention\" is not supported"},
    {"bert", "{'position_embedding_type': 'relative_key'}", "\"relative_key\" is not supported"},
    {"qwen2", "{'use_sliding_window': true, 'max_window_layers': 1.5}",
     "max_window_layers must be a whole number"},
    {"deberta", "{'position_buckets': '16'}", "position_buckets must be a whole number"},
    {"roberta", "{'pad_token_id': 389}", "pad_token_id must be a token of the vocabulary"},
};

TEST_LOOP(what_we_cannot_run_is_refused_by_name, ARRAY_COUNT(refusals)) {
    drover_model_info *info;
    const drover_files *files = with_keys(fixture(refusals[_i].family), "config.json", refusals[_i].patch);
    ASSERT_ERROR(drover_model_describe(files, &info, &test_err), DROVER_ERROR_INPUT, refusals[_i].message);
    ASSERT_CONTAINS(test_err.message, "edited: ");
}

TEST(rows_and_work_that_a_model_cannot_take_are_refused) {
    drover_model *gpt2 = open_model("gpt2");
    drover_row_loss losses[2];
    float logits[LABELS];
    const int32_t beyond[] = {1, VOCAB};
    drover_example rows[] = {random_row(0, 4), random_row(1, 513)};
    ASSERT_ERROR(drover_eval_loss(gpt2, rows, 2, losses, &test_err), DROVER_ERROR_INPUT,
                 "row 2 of 2: it has 513 tokens, and the model takes at most 512");
    rows[1] = (drover_example){.tokens = beyond, .length = 2};
    ASSERT_ERROR(drover_eval_loss(gpt2, rows, 2, losses, &test_err), DROVER_ERROR_INPUT,
                 "token 389 is outside");
    rows[1].length = 0;
    ASSERT_ERROR(drover_eval_loss(gpt2, rows, 2, losses, &test_err), DROVER_ERROR_INPUT, "no tokens");
    ASSERT_ERROR(drover_eval_classify(gpt2, rows, 1, logits, &test_err), DROVER_ERROR_INPUT,
                 "classification head");
    ASSERT_ERROR(drover_eval_loss(open_model("bert"), rows, 1, losses, &test_err), DROVER_ERROR_INPUT,
                 "needs a decoder");
    ASSERT_ERROR(drover_eval_classify(open_model("bart"), rows, 1, logits, &test_err), DROVER_ERROR_INPUT,
                 "no end-of-sequence token");
}

TEST(a_precision_that_does_not_exist_is_refused) {
    drover_model *model;
    ASSERT_ERROR(drover_model_open(open_model("gpt2")->ctx, fixture("gpt2"), DROVER_PRECISION_INT4 + 1,
                                   &model, &test_err),
                 DROVER_ERROR_INPUT, "there is no precision 9");
}

TEST(tokens_that_the_base_never_learnt_are_counted) {
    float *matrix = stored_tensor(fixture("gpt2"), "model", "wte.weight", NULL);
    for (size_t i = 0; i < 3 * HIDDEN; i++)
        matrix[300 * HIDDEN + i] = matrix[2 * HIDDEN + i % HIDDEN] * 1.001F;
    const drover_files *files =
        with_tensors(fixture("gpt2"), "model", &(test_tensor){"wte.weight", VOCAB, HIDDEN, matrix}, 1);
    size_t twins;
    ASSERT_OK(drover_model_count_twin_tokens(files, 2, &twins, &test_err));
    ck_assert_uint_eq(twins, 3);
    ASSERT_OK(drover_model_count_twin_tokens(files, 0, &twins, &test_err));
    ck_assert_uint_eq(twins, 0);
}

static void count_layers(void *user, uint32_t layer, const float *states, size_t value_count) {
    uint32_t *seen = user;
    ck_assert(layer == (*seen)++ && states != NULL && value_count == 4 * HIDDEN);
}

TEST(each_layer_of_both_stacks_is_shown_in_turn) {
    uint32_t seen = 0;
    const int32_t tokens[] = {0, 9, 10, 2};
    ASSERT_OK(drover_eval_layers(open_model("bart"), &(drover_example){.tokens = tokens, .length = 4},
                                 count_layers, &seen, &test_err));
    ck_assert_uint_eq(seen, 4);
}

/* From opening the model to a reply. A fresh context has no memory yet, so its steps allocate too. */
static drover_status load_train_and_generate(const drover_files *files, const drover_files *adapter_files,
                                             const drover_example *row, drover_error *err) {
    drover_context *context = NULL;
    drover_model *model = NULL;
    drover_adapter *adapter = NULL;
    drover_trainer *trainer = NULL;
    drover_train_options options = reference_options(DROVER_TASK_CAUSAL_LM);
    drover_update_report report;
    drover_reply reply;
    int32_t tokens[2];
    bool done =
        drover_context_create(&(drover_context_options){.threads = 1}, &context, err) == DROVER_OK &&
        drover_model_open(context, files, DROVER_PRECISION_FP32, &model, err) == DROVER_OK &&
        drover_adapter_load(adapter_files, drover_model_get_info(model), &adapter, err) == DROVER_OK &&
        drover_model_attach(model, &(const drover_adapter *){adapter}, 1, adapter, err) == DROVER_OK &&
        drover_trainer_create(model, &options, &trainer, err) == DROVER_OK &&
        drover_trainer_step(trainer, row, 1, 1, &report, err) == DROVER_OK &&
        drover_generate(model, row, 1, &(drover_generate_options){.max_new_tokens = 2}, tokens, &reply,
                        err) == DROVER_OK;
    drover_trainer_free(trainer);
    drover_adapter_free(adapter);
    drover_model_close(model);
    drover_context_free(context);
    return done ? DROVER_OK : err->status;
}

static const char *out_folder;

/* An adapter with embeddings and a head, from its folder to a merged model. */
static drover_status join_save_and_merge(const drover_files *files, const drover_files *adapter_files,
                                         const drover_example *row, drover_error *err) {
    drover_context *context = NULL;
    drover_model *model = NULL;
    drover_adapter *adapter = NULL, *sum = NULL;
    const drover_head_config head = {(const char *[]){"a", "b"}, 2, DROVER_PROBLEM_SINGLE_LABEL, NULL};
    bool done =
        drover_context_create(&(drover_context_options){.threads = 1}, &context, err) == DROVER_OK &&
        drover_model_open(context, files, DROVER_PRECISION_FP32, &model, err) == DROVER_OK &&
        drover_adapter_load(adapter_files, drover_model_get_info(model), &adapter, err) == DROVER_OK &&
        drover_adapter_add_tokens(adapter, drover_model_get_info(model), row->tokens, 1, err) == DROVER_OK &&
        drover_adapter_add_head(adapter, model, &head, 1, 1, err) == DROVER_OK &&
        drover_model_attach(model, NULL, 0, adapter, err) == DROVER_OK &&
        drover_eval_loss(model, row, 1, &(drover_row_loss){0}, err) == DROVER_OK &&
        drover_adapter_concat((const drover_adapter *[]){adapter, adapter}, 2, &sum, err) == DROVER_OK &&
        drover_adapter_save(sum, "tiny", out_folder, err) == DROVER_OK &&
        drover_adapter_merge(files, sum, DROVER_DTYPE_BF16, out_folder, &(drover_merge_report){0}, err) ==
            DROVER_OK;
    drover_model_close(model);
    drover_adapter_free(sum);
    drover_adapter_free(adapter);
    drover_context_free(context);
    return done ? DROVER_OK : err->status;
}

static drover_status tune_in_full_and_save(const drover_files *files, const drover_files *adapter_files,
                                           const drover_example *row, drover_error *err) {
    (void)adapter_files;
    drover_context *context = NULL;
    drover_full_model *full = NULL;
    drover_trainer *trainer = NULL;
    const drover_full_config config = {.frozen_layers = 1, .added_tokens = (int32_t[]){VOCAB}, 1};
    drover_train_options options = reference_options(DROVER_TASK_CAUSAL_LM);
    bool done =
        drover_context_create(&(drover_context_options){.threads = 1}, &context, err) == DROVER_OK &&
        drover_full_model_open(context, files, DROVER_PRECISION_FP32, &config, &full, err) == DROVER_OK &&
        drover_trainer_create(drover_full_model_get(full), &options, &trainer, err) == DROVER_OK &&
        drover_trainer_step(trainer, (drover_example[]){*row, *row}, 2, 1, &(drover_update_report){0}, err) ==
            DROVER_OK &&
        drover_full_model_save(full, files, out_folder, err) == DROVER_OK;
    drover_trainer_free(trainer);
    drover_full_model_close(full);
    drover_context_free(context);
    return done ? DROVER_OK : err->status;
}

TEST_LOOP(any_allocation_may_fail, 3) {
    const drover_files *files = fixture("gpt2"),
                       *adapter = fixture(_i ? "tuning/grown_tied_rows" : "reference/gpt2/patterns");
    drover_example row = random_row(0, 3);
    out_folder = test_path("");
    size_t allocations = 0;
    for (;; allocations++) {
        fault_arm(FAULT_ALLOCATION, allocations);
        drover_status status = (_i == 0   ? load_train_and_generate
                                : _i == 1 ? join_save_and_merge
                                          : tune_in_full_and_save)(files, adapter, &row, &test_err);
        bool failed = fault_disarm();
        ck_assert_msg(status == (failed ? DROVER_ERROR_MEMORY : DROVER_OK), "allocation %zu: %s", allocations,
                      test_err.message);
        if (!failed)
            break;
    }
    ck_assert_uint_gt(allocations, 20);
}
