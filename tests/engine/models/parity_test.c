/* Against transformers and PEFT, on both back ends: logits, then losses, every gradient and ten updates. */
#include "tests/engine/models/fixture.h"

#include "engine/lora/adapter.h"

/* As shares of the largest value. Rounding grows along the way, and AdamW divides by small numbers. */
static const double LOGITS_TOLERANCE = 1e-5, GRADIENT_TOLERANCE = 3e-5, STEPS_TOLERANCE = 1e-4;

typedef struct {
    const char *family;
    const char *adapter; /* "base" for none */
} reference;

static const reference language_models[] = {
    {"gpt2", "base"},       {"dialogpt", "base"},    {"llama", "base"},         {"qwen2", "base"},
    {"qwen3", "base"},      {"gpt2", "causal_lm"},   {"dialogpt", "causal_lm"}, {"llama", "causal_lm"},
    {"qwen2", "causal_lm"}, {"qwen3", "causal_lm"},  {"gpt2", "rslora"},        {"gpt2", "patterns"},
    {"gpt2", "regex"},      {"gpt2", "layers"},      {"gpt2", "exclude"},       {"gpt2", "lm_head"},
    {"gpt2", "pickled"},    {"mistral", "base"},     {"smollm3", "base"},       {"phi3", "base"},
    {"gemma3", "base"},     {"gpt_neox", "base"},    {"mistral", "causal_lm"},  {"smollm3", "causal_lm"},
    {"phi3", "causal_lm"},  {"gemma3", "causal_lm"}, {"gpt_neox", "causal_lm"},
};

static const reference classifiers[] = {
    {"distilbert", "base"},      {"bart", "base"},        {"gpt2", "classify"},
    {"llama", "classify"},       {"bert", "classify"},    {"distilbert", "classify"},
    {"roberta", "classify"},     {"bart", "classify"},    {"deberta", "base"},
    {"xlm_roberta", "classify"}, {"deberta", "classify"}, {"modernbert", "classify"},
};

static const reference trained[] = {
    {"gpt2", "causal_lm"},    {"dialogpt", "causal_lm"},  {"llama", "causal_lm"},
    {"qwen2", "causal_lm"},   {"qwen3", "causal_lm"},     {"gpt2", "lm_head"},
    {"gpt2", "layers"},       {"gpt2", "classify"},       {"llama", "classify"},
    {"bert", "classify"},     {"distilbert", "classify"}, {"roberta", "classify"},
    {"mistral", "causal_lm"}, {"smollm3", "causal_lm"},   {"phi3", "causal_lm"},
    {"gemma3", "causal_lm"},  {"gpt_neox", "causal_lm"},  {"xlm_roberta", "classify"},
    {"deberta", "classify"},  {"modernbert", "classify"},
};

/* Each case runs twice: `index` counts cases and back ends together. */
static drover_model *open_case(reference ref, int index) {
    drover_context_options options = {.backend = index % 2 ? DROVER_BACKEND_BLAS : DROVER_BACKEND_NATIVE};
    drover_model *model = open_with(fixture(ref.family), DROVER_PRECISION_FP32, options);
    if (strcmp(ref.adapter, "base") != 0)
        attach_frozen(model, reference_adapter(model, ref.family, ref.adapter));
    return model;
}

static const float *wanted(reference ref, const char *what, size_t *count) {
    return expected(ref.family, text_of("%s.%s", ref.adapter, what), count);
}

TEST_LOOP(language_models_give_pytorchs_logits_losses_and_replies, 2 * ARRAY_COUNT(language_models)) {
    reference ref = language_models[_i / 2];
    drover_model *model = open_case(ref, _i);
    const drover_example *rows = reference_rows(ref.family);
    ASSERT_CLOSE(next_logits(model, rows, ROWS), wanted(ref, "next_logits", NULL), ROWS * VOCAB,
                 LOGITS_TOLERANCE);

    drover_row_loss losses[ROWS];
    float sums[ROWS];
    ASSERT_OK(drover_eval_loss(model, rows, ROWS, losses, &test_err));
    for (size_t i = 0; i < ROWS; i++) {
        sums[i] = (float)losses[i].loss_sum;
        ck_assert_uint_eq(losses[i].targets, drover_count_targets(DROVER_TASK_CAUSAL_LM, &rows[i], 1));
    }
    ASSERT_CLOSE(sums, wanted(ref, "row_losses", NULL), ROWS, LOGITS_TOLERANCE);

    int32_t tokens[ROWS * NEW_TOKENS];
    float as_stored[ROWS * NEW_TOKENS];
    drover_reply replies[ROWS];
    drover_generate_options options = {.max_new_tokens = NEW_TOKENS, .fixed_length = true};
    ASSERT_OK(drover_generate(model, rows, ROWS, &options, tokens, replies, &test_err));
    for (size_t i = 0; i < ARRAY_COUNT(tokens); i++)
        as_stored[i] = (float)tokens[i];
    ASSERT_CLOSE(as_stored, wanted(ref, "replies", NULL), ARRAY_COUNT(tokens), 0);
}

/* As in Pythia, whose queries and keys have large parts that RoPE does not turn. */
TEST(gpt_neox_loses_no_digits_to_its_keys_bias) {
    enum { HEAD = 16, TURNED = 4 };
    const char *name = "gpt_neox.layers.0.attention.query_key_value.bias";
    float *bias = stored_tensor(fixture("gpt_neox"), "model", name, NULL), *logits[2];
    for (int raised = 0; raised < 2; raised++) {
        for (size_t i = 0; i < 3 * HIDDEN; i++)
            if (i % HEAD >= TURNED && i / HEAD % 3 < 2)
                bias[i] = i / HEAD % 3 == 0 ? 2 : (float)raised * 64;
        const drover_files *files =
            with_tensors(fixture("gpt_neox"), "model", &(test_tensor){name, 3 * HIDDEN, 0, bias}, 1);
        logits[raised] = next_logits(open_with(files, DROVER_PRECISION_FP32, (drover_context_options){0}),
                                     reference_rows("gpt_neox"), ROWS);
    }
    ASSERT_CLOSE(logits[1], logits[0], ROWS * VOCAB, 3e-6); /* 8e-6 if the bias is left in */
}

TEST_LOOP(classifiers_give_pytorchs_logits, 2 * ARRAY_COUNT(classifiers)) {
    reference ref = classifiers[_i / 2];
    float *logits = class_logits(open_case(ref, _i), reference_rows(ref.family), ROWS);
    ASSERT_CLOSE(logits, wanted(ref, "class_logits", NULL), ROWS * LABELS, LOGITS_TOLERANCE);
}

/* Returns the number of values that it compared. */
static size_t check_gradient(reference ref, const float *gradient, const char *module, const char *part) {
    size_t count;
    const float *values = wanted(ref, text_of("gradient.%s.%s", module, part), &count);
    double error = relative_error(gradient, values, count);
    ck_assert_msg(error <= GRADIENT_TOLERANCE, "%s of %s.%s is off by %g", ref.family, module, part, error);
    return count;
}

static void check_gradients(reference ref, const drover_adapter *adapter, const float *gradient) {
    size_t checked = 0;
    for (size_t i = 0; i < drover_adapter_module_count(adapter); i++) {
        drover_adapter_module module = drover_adapter_get_module(adapter, i);
        checked += check_gradient(ref, gradient + (module.a - adapter->values), module.name, "lora_A.weight");
        checked += check_gradient(ref, gradient + (module.b - adapter->values), module.name, "lora_B.weight");
    }
    const adapter_dense *parts[] = {&adapter->head.dense, &adapter->head.out};
    for (size_t i = 0; i < ARRAY_COUNT(parts); i++) {
        if (!parts[i]->has_bias)
            continue;
        checked += check_gradient(ref, gradient + parts[i]->weight_offset, parts[i]->name, "weight");
        checked += check_gradient(ref, gradient + parts[i]->bias_offset, parts[i]->name, "bias");
    }
    ck_assert_uint_eq(checked, drover_adapter_trainable_parameters(adapter));
}

TEST_LOOP(training_gives_pytorchs_gradients_and_ten_steps, 2 * ARRAY_COUNT(trained)) {
    reference ref = trained[_i / 2];
    drover_task task = strcmp(ref.adapter, "classify") == 0 ? DROVER_TASK_CLASSIFY : DROVER_TASK_CAUSAL_LM;
    drover_model *model = open_case(ref, _i);
    drover_adapter *adapter = reference_adapter(model, ref.family, ref.adapter);
    drover_trainer *trainer = new_trainer(model, adapter, reference_options(task));
    const drover_example *rows = reference_rows(ref.family);

    double loss_sum;
    float *gradient = scratch(drover_trainer_parameter_count(trainer), sizeof *gradient);
    ASSERT_OK(drover_trainer_gradient(trainer, rows, ROWS, 1, drover_count_targets(task, rows, ROWS),
                                      gradient, &loss_sum, &test_err));
    check_gradients(ref, adapter, gradient);

    /* PyTorch took each update whole, and these are in micro-batches of unequal weight. */
    const float *steps = wanted(ref, "steps", NULL);
    for (uint64_t step = 1; step <= 10; step++, steps += 3) {
        drover_update_report report;
        ASSERT_OK(drover_trainer_step(trainer, rows, ROWS, 2, &report, &test_err));
        ck_assert_uint_eq(report.step, step);
        ck_assert_double_eq_tol(report.loss, steps[0], STEPS_TOLERANCE * steps[0]);
        ck_assert_double_eq_tol(report.grad_norm, steps[1], STEPS_TOLERANCE * steps[1]);
        ck_assert_double_eq_tol(report.learning_rate, steps[2], 1e-9);
    }
}

/* Each bound is a few times what its rounding does to these weights; a wrong layout is off by about 1. */
TEST_LOOP(lower_precisions_stay_near_pytorch_in_fp32, 7) {
    static const struct {
        drover_precision precision;
        double tolerance;
    } cases[] = {{DROVER_PRECISION_FP16, 3e-3},     {DROVER_PRECISION_BF16, 3e-2},
                 {DROVER_PRECISION_INT16, 5e-4},    {DROVER_PRECISION_INT8, 5e-2},
                 {DROVER_PRECISION_INT4, 0.5},      {DROVER_PRECISION_PURE_FP16, 1e-2},
                 {DROVER_PRECISION_PURE_BF16, 6e-2}};
    const reference refs[] = {
        {"gpt2", "classify"}, {"llama", "classify"}, {"bert", "classify"}, {"bart", "classify"}};
    for (size_t i = 0; i < ARRAY_COUNT(refs); i++) {
        drover_model *model =
            open_with(fixture(refs[i].family), cases[_i].precision, (drover_context_options){0});
        const drover_example *rows = reference_rows(refs[i].family);
        if (drover_model_get_info(model)->kind == DROVER_MODEL_DECODER)
            ASSERT_CLOSE(next_logits(model, rows, ROWS), expected(refs[i].family, "base.next_logits", NULL),
                         ROWS * VOCAB, cases[_i].tolerance);
        attach_frozen(model, reference_adapter(model, refs[i].family, "classify"));
        ASSERT_CLOSE(class_logits(model, rows, ROWS), wanted(refs[i], "class_logits", NULL), ROWS * LABELS,
                     cases[_i].tolerance);
    }
}
