/* Full fine-tuning of every trainable family: PyTorch's gradients and ten steps, and the folder that it
 * saves. */
#include "tests/engine/models/fixture.h"

#include "engine/models/model.h"

#include <math.h>

static const char *const families[] = {
    "gpt2",   "dialogpt", "llama", "qwen2",   "qwen3",       "mistral",    "smollm3", "phi3",
    "gemma3", "gpt_neox", "bert",  "roberta", "xlm_roberta", "distilbert", "deberta", "modernbert"};

/* As write_full_tuning stores it: the products with cos(0), cos(1), ... along its rows, then its columns.
 */
static void check_gradient(const char *family, const char *name, const parameter *p) {
    size_t count;
    const float *wanted =
        stored_tensor(fixture(text_of("reference/%s", family)), "base_gradients", name, &count);
    ck_assert_uint_eq(count, p->rows + p->cols);
    double *sums = scratch(count, sizeof *sums), largest = 0, worst = 0;
    for (size_t i = 0; i < p->rows; i++) {
        for (size_t j = 0; j < p->cols; j++) {
            sums[i] += p->gradient[i * p->cols + j] * cos((double)j);
            sums[p->rows + j] += p->gradient[i * p->cols + j] * cos((double)i);
        }
    }
    for (size_t i = 0; i < count; i++) {
        largest = fmax(largest, fabsf(wanted[i]));
        worst = isnan(sums[i]) ? INFINITY : fmax(worst, fabs(sums[i] - wanted[i]));
    }
    /* A bias on the keys changes no softmax, so its gradient is rounding alone. */
    ck_assert_msg(worst <= 3e-5 * largest + 1e-7, "%s of %s is off by %g in %g", name, family, worst,
                  largest);
}

static const char *const labels[LABELS] = {"a", "b", "c"};
static const drover_head_config head = {labels, LABELS, DROVER_PROBLEM_SINGLE_LABEL, NULL};

static const char *name_of(const drover_model *model, const parameter *p) {
    const spec_classifier *classifier = &model->spec->classifier;
    bool dense = p == &model->head_dense.weight || p == &model->head_dense.bias;
    return p->name ? p->name
                   : text_of("%s.%s", dense ? classifier->dense_name : classifier->out_name,
                             p->is_vector ? "bias" : "weight");
}

TEST_LOOP(every_weight_has_pytorchs_gradient_and_ten_steps, ARRAY_COUNT(families)) {
    const char *family = families[_i];
    bool decoder = drover_model_get_info(open_model(family))->kind == DROVER_MODEL_DECODER;
    drover_task task = decoder ? DROVER_TASK_CAUSAL_LM : DROVER_TASK_CLASSIFY;
    drover_full_model *full =
        open_full(family, DROVER_PRECISION_FP32, (drover_full_config){.head = decoder ? NULL : &head});
    drover_model *model = drover_full_model_get(full);
    for (parameter *p = model->base.first; p; p = p->next) /* the reference's head */
        for (size_t i = 0; !p->name && i < p->rows * p->cols; i++)
            p->values[i] = 0.1F * (float)cos((double)(i * i));
    drover_trainer *trainer = new_trainer(model, NULL, reference_options(task));
    const drover_example *rows = reference_rows(family);
    double loss_sum;
    float *gradient = scratch(drover_trainer_parameter_count(trainer), sizeof *gradient);
    ASSERT_OK(drover_trainer_gradient(trainer, rows, ROWS, 1, drover_count_targets(task, rows, ROWS),
                                      gradient, &loss_sum, &test_err));
    uint64_t checked = 0;
    for (const parameter *p = model->base.first; p; checked += p->rows * p->cols, p = p->next)
        check_gradient(family, name_of(model, p), p);
    uint64_t counted;
    ASSERT_OK(drover_full_parameters(&model->spec->info, DROVER_PRECISION_FP32,
                                     &(drover_full_config){.head = decoder ? NULL : &head}, &counted,
                                     &test_err));
    ck_assert_uint_eq(checked, counted);
    ck_assert_uint_ge(checked, model->spec->info.parameters);

    const float *steps =
        stored_tensor(fixture(text_of("reference/%s", family)), "base_gradients", "steps", NULL);
    for (int step = 0; step < 10; step++, steps += 3) {
        drover_update_report report;
        ASSERT_OK(drover_trainer_step(trainer, rows, ROWS, 2, &report, &test_err));
        ck_assert_double_eq_tol(report.loss, steps[0], 1e-4 * steps[0]);
        ck_assert_double_eq_tol(report.grad_norm, steps[1], 1e-4 * steps[1]);
    }
    float *(*logits)(drover_model *, const drover_example *, size_t) = decoder ? next_logits : class_logits;
    ASSERT_SAME_BYTES(logits(reopened(full, family), rows, ROWS), logits(model, rows, ROWS),
                      ROWS * (decoder ? VOCAB : LABELS));
}

TEST_LOOP(frozen_layers_stay_as_stored_while_a_decoders_head_learns, 3) {
    static const drover_precision precisions[] = {DROVER_PRECISION_FP32, DROVER_PRECISION_BF16,
                                                  DROVER_PRECISION_PURE_BF16};
    drover_full_model *full =
        open_full("gpt2", precisions[_i], (drover_full_config){&head, .frozen_layers = 1});
    drover_trainer *trainer =
        new_trainer(drover_full_model_get(full), NULL, reference_options(DROVER_TASK_CLASSIFY));
    drover_update_report first, last;
    for (int step = 0; step < 6; step++)
        ASSERT_OK(drover_trainer_step(trainer, reference_rows("gpt2"), ROWS, ROWS, step ? &last : &first,
                                      &test_err));
    ck_assert_double_lt(last.loss, first.loss - 0.1);
    ck_assert_str_eq(drover_model_get_info(reopened(full, "gpt2"))->labels[2], "c");
    const char *names[] = {"wte.weight", "h.0.mlp.c_fc.weight", "h.0.ln_1.bias", "h.1.ln_1.bias",
                           "ln_f.weight"};
    for (size_t i = 0; i < ARRAY_COUNT(names); i++) {
        size_t count;
        const float *before = stored_tensor(fixture("gpt2"), "model", names[i], &count);
        const float *after =
            stored_tensor(files_in(test_path("")), "model", text_of("transformer.%s", names[i]), NULL);
        ck_assert_int_eq(relative_error(after, before, count) > 0, i >= 3);
    }
}

TEST(a_language_model_can_follow_a_classifier) {
    drover_full_model *full = open_full("qwen2", DROVER_PRECISION_FP32, (drover_full_config){.head = &head});
    drover_context *ctx = reopened(full, "qwen2")->ctx;
    const drover_files *classifier = files_in(test_path(""));
    ASSERT_OK(drover_full_model_open(ctx, classifier, DROVER_PRECISION_FP32, &(drover_full_config){0}, &full,
                                     &test_err));
    const char *config = test_write("next/config.json", "");
    ASSERT_OK(drover_full_model_save(full, classifier, test_path("next"), &test_err));
    drover_full_model_close(full);
    ASSERT_CONTAINS(test_read(config, NULL), "Qwen2ForCausalLM");
    drover_model *model =
        open_with(files_in(test_path("next")), DROVER_PRECISION_FP32, (drover_context_options){0});
    ck_assert_uint_eq(drover_model_label_count(model), 0);
    ASSERT_CLOSE(next_logits(model, reference_rows("qwen2"), ROWS),
                 expected("qwen2", "base.next_logits", NULL), ROWS * VOCAB, 1e-5);
}

TEST(what_cannot_train_in_full_is_refused) {
    drover_context *ctx = open_model("gpt2")->ctx;
    drover_full_model *full;
    ASSERT_ERROR(drover_full_model_open(ctx, fixture("gpt2"), DROVER_PRECISION_INT8, &(drover_full_config){0},
                                        &full, &test_err),
                 DROVER_ERROR_INPUT, "int8");
    ASSERT_ERROR(drover_full_model_open(ctx, fixture("gpt2"), DROVER_PRECISION_FP32,
                                        &(drover_full_config){.frozen_layers = 2}, &full, &test_err),
                 DROVER_ERROR_INPUT, "leave nothing to train");
}

static const struct {
    const char *family, *keys;
    int32_t token;
    bool trains;
} paddings[] = {{"gemma3", "{}", 0, false},
                {"gemma3", "{'pad_token_id': null}", 0, true},
                {"qwen2", "{}", 0, true},
                {"qwen2", "{'pad_token_id': [1]}", VOCAB - 1, true},
                {"qwen2", "{'pad_token_id': -1}", VOCAB - 1, false}};

/* Under a head, so that the lm_head adds nothing. */
TEST_LOOP(the_padding_tokens_embedding_gets_no_gradient, ARRAY_COUNT(paddings)) {
    const drover_files *files = with_keys(fixture(paddings[_i].family), "config.json", paddings[_i].keys);
    drover_full_model *full;
    ASSERT_OK(drover_full_model_open(open_model("gpt2")->ctx, files, DROVER_PRECISION_FP32,
                                     &(drover_full_config){.head = &head}, &full, &test_err));
    drover_model *model = drover_full_model_get(full);
    drover_example row = {.tokens = (int32_t[]){paddings[_i].token, 20}, .length = 2};
    gradient_of(new_trainer(model, NULL, reference_options(DROVER_TASK_CLASSIFY)), &row, 1, 1, NULL);
    ck_assert_int_eq(ops_sum_squares(model->tokens->gradient + (size_t)paddings[_i].token * HIDDEN, HIDDEN) >
                         0,
                     paddings[_i].trains);
    drover_full_model_close(full);
}

TEST_LOOP(a_small_gradient_survives_sixteen_bits, 2) {
    drover_full_model *full =
        open_full("llama", _i ? DROVER_PRECISION_FP16 : DROVER_PRECISION_BF16, (drover_full_config){0});
    drover_trainer *trainer =
        new_trainer(drover_full_model_get(full), NULL, reference_options(DROVER_TASK_CAUSAL_LM));
    size_t count = drover_trainer_parameter_count(trainer);
    float *small = scratch(count, sizeof *small);
    ASSERT_OK(drover_trainer_gradient(trainer, reference_rows("llama"), ROWS, 1, 1 << 20, small, &(double){0},
                                      &test_err));
    for (size_t i = 0; i < count; i++)
        small[i] *= 1 << 20;
    ASSERT_CLOSE(small, gradient_of(trainer, reference_rows("llama"), ROWS, 1, NULL), count, 1e-6);
}
