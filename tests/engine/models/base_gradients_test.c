/* Every weight of every trainable family, unfrozen, has PyTorch's gradient. */
#include "tests/engine/models/fixture.h"

#include "engine/models/model.h"

#include <math.h>

static const char *const families[] = {
    "gpt2",   "dialogpt", "llama", "qwen2",   "qwen3",       "mistral",    "smollm3", "phi3",
    "gemma3", "gpt_neox", "bert",  "roberta", "xlm_roberta", "distilbert", "deberta", "modernbert"};

/* As write_base_gradients stores it: the products with cos(0), cos(1), ... along its rows, then its columns.
 */
static void check_gradient(const char *family, const parameter *p) {
    size_t count;
    const float *wanted =
        stored_tensor(fixture(text_of("reference/%s", family)), "base_gradients", p->name, &count);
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
    ck_assert_msg(worst <= 3e-5 * largest + 1e-7, "%s of %s is off by %g in %g", p->name, family, worst,
                  largest);
}

TEST_LOOP(every_base_weight_has_pytorchs_gradient_and_trains, ARRAY_COUNT(families)) {
    drover_model *model = open_model(families[_i]);
    bool decoder = drover_model_get_info(model)->kind == DROVER_MODEL_DECODER;
    drover_task task = decoder ? DROVER_TASK_CAUSAL_LM : DROVER_TASK_CLASSIFY;
    if (!decoder)
        attach_frozen(model, reference_adapter(model, families[_i], "classify"));
    ASSERT_OK(model_unfreeze(model, &test_err));
    drover_trainer *trainer = new_trainer(model, NULL, reference_options(task));
    const drover_example *rows = reference_rows(families[_i]);
    uint64_t targets = drover_count_targets(task, rows, ROWS);
    double loss_sum;
    float *gradient = scratch(drover_trainer_parameter_count(trainer), sizeof *gradient);
    ASSERT_OK(drover_trainer_gradient(trainer, rows, ROWS, 1, targets, gradient, &loss_sum, &test_err));
    for (size_t i = 0; i < model->spec->parameter_count; i++)
        check_gradient(families[_i], &model->spec->parameters[i]);

    drover_update_report report;
    for (int step = 0; step < 4; step++)
        ASSERT_OK(drover_trainer_step(trainer, rows, ROWS, 2, &report, &test_err));
    ck_assert_double_lt(report.loss, loss_sum / (double)targets);
}
