/* Training computes a prefix that a micro-batch's rows share once. */
#include "tests/engine/models/fixture.h"

#include "engine/models/model.h"
#include "engine/tensor/context.h"

enum { COUNT = 14, PREFIX = 70 };

/* More than one pass. Two prefixes with a common start, in turn; rows 0 and 12 are equal, and 1 is a prefix
 * of others. Every fourth row grades only its end. */
static drover_example *related_rows(void) {
    drover_example *rows = scratch(COUNT, sizeof *rows);
    for (uint32_t i = 0; i < COUNT; i++) {
        rows[i] = random_row(i % 12, i == 1 ? PREFIX : PREFIX + 40 + i % 12 * 3);
        memcpy((int32_t *)rows[i].tokens, random_row(100 + i % 2, PREFIX).tokens, PREFIX * sizeof(int32_t));
        memcpy((int32_t *)rows[i].tokens, random_row(200, 21).tokens, 21 * sizeof(int32_t));
        uint8_t *graded = scratch(rows[i].length, 1);
        for (uint32_t at = 0; at < rows[i].length; at++)
            graded[at] = i % 4 != 2 || at > PREFIX;
        rows[i].graded = graded;
        rows[i].label = (int32_t)(i % LABELS);
        rows[i].id = i;
    }
    return rows;
}

static void assert_sum_of_rows(drover_trainer *trainer, const drover_example *rows, size_t count) {
    size_t values = drover_trainer_parameter_count(trainer);
    float *sum = scratch(values, sizeof *sum);
    double whole_loss, loss_sum = 0, loss;
    for (size_t row = 0; row < count; row++) {
        const float *gradient = gradient_of(trainer, &rows[row], 1, 1, &loss);
        loss_sum += loss;
        for (size_t i = 0; i < values; i++)
            sum[i] += gradient[i];
    }
    ASSERT_CLOSE(gradient_of(trainer, rows, count, 1, &whole_loss), sum, values, 1e-5);
    ck_assert_double_eq_tol(whole_loss, loss_sum, 1e-9);
}

static drover_trainer *lora_trainer(drover_model *model, const char *family, const char *name, double dropout,
                                    drover_task task) {
    const drover_files *files =
        with_keys(fixture(text_of("reference/%s/%s", family, name)), DROVER_ADAPTER_CONFIG_FILE,
                  text_of("{'lora_dropout': %g}", dropout));
    return new_trainer(model, load_adapter(files, model), reference_options(task));
}

TEST_LOOP(rows_that_share_a_prefix_have_the_loss_and_gradient_that_they_have_alone, 4 * 2) {
    const char *family = (const char *[]){"gpt2", "llama", "gemma3", "phi3"}[_i / 2];
    assert_sum_of_rows(
        lora_trainer(open_model(family), family, "causal_lm", _i % 2 * 0.2, DROVER_TASK_CAUSAL_LM),
        related_rows(), COUNT);
}

TEST_LOOP(so_do_a_classifiers_rows, 2) {
    const char *family = _i ? "roberta" : "gpt2";
    assert_sum_of_rows(lora_trainer(open_model(family), family, "classify", 0, DROVER_TASK_CLASSIFY),
                       related_rows(), COUNT);
}

TEST(so_do_the_rows_of_full_fine_tuning) {
    drover_model *model =
        drover_full_model_get(open_full("llama", DROVER_PRECISION_FP32, (drover_full_config){0}));
    assert_sum_of_rows(new_trainer(model, NULL, reference_options(DROVER_TASK_CAUSAL_LM)), related_rows(),
                       COUNT);
}

TEST(so_do_pairs) {
    const drover_example *rows = related_rows();
    drover_example pairs[5];
    for (int32_t i = 0; i < 5; i++) {
        const drover_example *chosen = &rows[i + 3], *rejected = &rows[i + 5];
        int32_t *tokens = scratch(chosen->length + rejected->length, sizeof *tokens);
        memcpy(mempcpy(tokens, chosen->tokens, chosen->length * sizeof *tokens), rejected->tokens,
               rejected->length * sizeof *tokens);
        pairs[i] = (drover_example){tokens, chosen->length + rejected->length, .second_start = chosen->length,
                                    .label = i};
    }
    drover_trainer *trainer = lora_trainer(open_model("gpt2"), "gpt2", "causal_lm", 0, DROVER_TASK_DPO);
    drover_trainer_set_targets(
        trainer, (const float[10]){-700, -740, -720, -760, -740, -770, -760, -790, -780, -800}, 5);
    assert_sum_of_rows(trainer, pairs, 5);
}

/* A pass's memory is in proportion to the tokens that it computes. */
TEST(four_rows_behind_one_prefix_cost_less_than_two_that_differ) {
    drover_model *model = open_model("llama");
    drover_trainer *trainer = lora_trainer(model, "llama", "causal_lm", 0, DROVER_TASK_CAUSAL_LM);
    drover_example rows[5];
    for (int32_t i = 0; i < 5; i++) {
        rows[i] = random_row(i == 4, 150);
        ((int32_t *)rows[i].tokens)[140] = i;
    }
    double loss;
    gradient_of(trainer, rows, 4, 1, &loss);
    step_mark shared = model->ctx->step.top;
    gradient_of(trainer, rows + 3, 2, 1, &loss);
    ck_assert_uint_eq(shared.chunk, model->ctx->step.top.chunk);
    ck_assert_uint_lt(shared.used, model->ctx->step.top.used);
}
