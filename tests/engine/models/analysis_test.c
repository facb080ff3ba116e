/* Spectra of updates, and merging them into the base. */
#include "tests/engine/models/fixture.h"

#include <drover/analysis.h>

#include "common/json.h"

#include <math.h>

#define SQUARE "transformer.h.0.attn.c_proj"

/* ---- Spectra ---- */

TEST(singular_values_and_norms_are_those_of_the_product) {
    /* B A is [[3, 4], [0, 0], [4, -3]] + [[0, 0], [0, 0], [4, -3]]: rows of lengths 5 and 10 at right angles.
     */
    const float a[] = {3, 4, 4, -3, 4, -3}, b[] = {1, 0, 0, 0, 0, 0, 0, 1, 1};
    drover_adapter_module module = {.name = "m", .in = 2, .out = 3, .rank = 3, .scale = -2, .a = a, .b = b};
    double values[3], dot;
    ASSERT_OK(drover_update_singular_values(&module, values, &test_err));
    ck_assert_double_eq_tol(values[0], 20, 1e-12);
    ck_assert_double_eq_tol(values[1], 10, 1e-12);
    ck_assert_double_eq_tol(values[2], 0, 1e-12);
    ASSERT_OK(drover_update_dot(&module, &module, &dot, &test_err));
    ck_assert_double_eq_tol(dot, 500, 1e-9);

    drover_adapter_module other = {.in = 2, .out = 3, .rank = 1, .scale = 1, .a = a, .b = b};
    ASSERT_OK(drover_update_dot(&module, &other, &dot, &test_err));
    ck_assert_double_eq_tol(dot, -50, 1e-9);

    module.a = (const float[]){3, NAN, 4, -3, 4, -3};
    ASSERT_ERROR(drover_update_singular_values(&module, values, &test_err), DROVER_ERROR_INPUT, "not finite");
}

TEST(effective_rank_counts_equal_values_and_discounts_small_ones) {
    ck_assert_double_eq_tol(drover_effective_rank((double[]){2, 2, 2, 0}, 4), 3, 1e-12);
    ck_assert_double_eq_tol(drover_effective_rank((double[]){2, 1, 1}, 3), sqrt(8), 1e-12);
    ck_assert(drover_effective_rank((double[]){0, 0}, 2) == 0);
}

/* ---- Merging ---- */

static const drover_files *merged(const drover_files *base, const drover_adapter *adapter, drover_dtype dtype,
                                  drover_merge_report *report) {
    drover_merge_report unwanted;
    ASSERT_OK(
        drover_adapter_merge(base, adapter, dtype, test_path(""), report ? report : &unwanted, &test_err));
    return files_in(test_path(""));
}

static const char *const references[][2] = {
    {"gpt2", "causal_lm"},      {"dialogpt", "causal_lm"}, {"llama", "causal_lm"}, {"qwen2", "causal_lm"},
    {"gpt2", "lm_head"},        {"gpt2", "classify"},      {"bert", "classify"},   {"roberta", "classify"},
    {"distilbert", "classify"}, {"bart", "classify"}};

TEST_LOOP(a_merged_model_gives_the_logits_of_base_and_adapter, ARRAY_COUNT(references)) {
    const char *family = references[_i][0], *name = references[_i][1];
    const drover_files *files =
        merged(fixture(family), reference_adapter(NULL, family, name), DROVER_DTYPE_FP32, NULL);
    drover_model *model = open_with(files, DROVER_PRECISION_FP32, (drover_context_options){0});
    if (strcmp(name, "classify") == 0) {
        ASSERT_CLOSE(class_logits(model, reference_rows(family), ROWS),
                     expected(family, "classify.class_logits", NULL), ROWS * LABELS, 1e-5);
        ck_assert_str_eq(drover_model_get_info(model)->labels[0],
                         strcmp(family, "bart") == 0 ? "contradiction" : "entailment");
    } else {
        ASSERT_CLOSE(next_logits(model, reference_rows(family), ROWS),
                     expected(family, text_of("%s.next_logits", name), NULL), ROWS * VOCAB, 1e-5);
    }
}

/* An update to the square Conv1D whose only element is `size`, from input 0 to output 1. */
static drover_adapter *one_element(float size) {
    drover_adapter *adapter =
        new_adapter(open_model("gpt2"), "{'r': 1, 'lora_alpha': 1, 'target_modules': ['" SQUARE "']}", 0);
    drover_adapter_module module = drover_adapter_get_module(adapter, 0);
    memset((float *)module.a, 0, HIDDEN * sizeof(float));
    ((float *)module.a)[0] = 1;
    ((float *)module.b)[1] = size;
    return adapter;
}

static const drover_files *with_square_of(float value) {
    float *matrix = scratch(HIDDEN * HIDDEN, sizeof *matrix);
    for (size_t i = 0; i < HIDDEN * HIDDEN; i++)
        matrix[i] = value;
    return with_tensors(fixture("gpt2"), "model",
                        &(test_tensor){"h.0.attn.c_proj.weight", HIDDEN, HIDDEN, matrix}, 1);
}

TEST(a_conv1d_takes_the_transposed_update) {
    const drover_files *files = merged(with_square_of(0), one_element(1), DROVER_DTYPE_FP32, NULL);
    float wanted[HIDDEN * HIDDEN] = {0, 1};
    ASSERT_SAME_BYTES(stored_tensor(files, "model", SQUARE ".weight", NULL), wanted, HIDDEN * HIDDEN);
}

TEST(sixteen_bits_are_rounded_to_once_and_the_loss_is_reported) {
    const drover_files *base = with_square_of(1);
    const drover_adapter *stages[] = {one_element(0.003F), one_element(0.003F)};
    drover_merge_report report;
    ck_assert_float_eq(stored_tensor(merged(base, stages[0], DROVER_DTYPE_FP32, &report), "model",
                                     SQUARE ".weight", NULL)[1],
                       1.003F);
    ck_assert(report.bf16.vanished_share == 1 && report.bf16.relative_error == 1 &&
              report.fp16.vanished_share == 0);
    ck_assert_double_eq_tol(report.fp16.relative_error, (0.003 - 3 / 1024.0) / 0.003, 1e-6);
    ck_assert_float_eq(
        stored_tensor(merged(base, stages[0], DROVER_DTYPE_BF16, NULL), "model", SQUARE ".weight", NULL)[1],
        1);

    drover_adapter *both;
    ASSERT_OK(drover_adapter_concat(stages, 2, &both, &test_err));
    const drover_files *files = merged(base, keep_adapter(both), DROVER_DTYPE_BF16, NULL);
    ck_assert_float_eq(stored_tensor(files, "model", SQUARE ".weight", NULL)[1], 1.0078125F);

    ASSERT_ERROR(
        drover_adapter_merge(base, one_element(1e5F), DROVER_DTYPE_FP16, test_path(""), &report, &test_err),
        DROVER_ERROR_INPUT, "too large for fp16");
}

TEST(an_update_to_a_tied_head_unties_it) {
    drover_merge_report report;
    const drover_files *files =
        merged(fixture("gpt2"), reference_adapter(NULL, "gpt2", "lm_head"), DROVER_DTYPE_FP32, &report);
    ck_assert(report.untied);
    ASSERT_CONTAINS(test_read(test_path("config.json"), NULL), "\"tie_word_embeddings\": false");
    ASSERT_SAME_BYTES(stored_tensor(files, "model", "transformer.wte.weight", NULL),
                      stored_tensor(fixture("gpt2"), "model", "wte.weight", NULL), VOCAB * HIDDEN);
}

TEST_LOOP(a_merged_config_has_both_spellings_of_rope, 2) {
    const char *family = _i ? "llama" : "qwen2";
    merged(fixture(family), reference_adapter(NULL, family, "causal_lm"), DROVER_DTYPE_FP32, NULL);
    json_t *config = json_load_file(test_path("config.json"), 0, NULL);
    const json_t *v4 = json_object_get(config, "rope_scaling"),
                 *v5 = json_object_get(config, "rope_parameters");
    ck_assert_double_eq(json_get_double(config, "rope_theta", 0), _i ? 500 : 1e6);
    ck_assert_double_eq(json_get_double(v5, "rope_theta", 0), _i ? 500 : 1e6);
    ck_assert_str_eq(json_get_text(v4, "rope_type", "default"), _i ? "llama3" : "default");
    ck_assert_str_eq(json_get_text(v5, "rope_type", ""), _i ? "llama3" : "default");
    json_decref(config);
}
