/* Heads with any labels, and their three objectives. */
#include "tests/engine/models/fixture.h"

#include <math.h>

enum { NAMES = 5 };
static const char *const names[NAMES] = {"card", "refund", "login", "fraud", "other"};
static const char *const families[] = {"gpt2",       "llama",  "bert",    "roberta",
                                       "distilbert", "gemma3", "deberta", "modernbert"};

static drover_adapter *with_head(drover_model *model, drover_problem_type type) {
    drover_adapter *adapter = new_adapter(model, "{'r': 2}", 0);
    drover_head_config config = {names, NAMES, type, NULL};
    ASSERT_OK(drover_adapter_add_head(adapter, model, &config, 1, 0, &test_err));
    return adapter;
}

static double row_loss(drover_problem_type type, const float *z, const float *y, int label) {
    double sum = 0;
    for (size_t j = 0; j < NAMES; j++) {
        double p = 1 / (1 + exp(-(double)z[j]));
        if (type == DROVER_PROBLEM_SINGLE_LABEL)
            sum += exp((double)z[j] - z[label]);
        else if (type == DROVER_PROBLEM_MULTI_LABEL)
            sum -= y[j] * log(p) + (1 - y[j]) * log(1 - p);
        else
            sum += pow(z[j] - y[j], 2);
    }
    return type == DROVER_PROBLEM_SINGLE_LABEL ? log(sum) : sum / NAMES;
}

TEST_LOOP(a_new_head_has_its_loss_and_gradient_and_is_saved_whole, 3 * ARRAY_COUNT(families)) {
    static const drover_task tasks[] = {DROVER_TASK_CLASSIFY, DROVER_TASK_MULTI_LABEL, DROVER_TASK_REGRESS};
    static const float targets[2 * NAMES] = {1, 0, 0, 1, 0, 0, 0.5F, 1, 0, 0};
    drover_problem_type type = (drover_problem_type)(_i % 3);
    drover_model *model = open_model(families[_i / 3]);
    drover_adapter *adapter = with_head(model, type);
    drover_trainer *trainer = new_trainer(model, adapter, reference_options(tasks[type]));
    drover_trainer_set_targets(trainer, targets, 2);
    drover_example rows[] = {random_row(0, 7), random_row(1, 4)};
    rows[0].label = 1;
    rows[1].label = 0;

    double loss, moved;
    const float *z = class_logits(model, rows, 2), *gradient = gradient_of(trainer, rows, 2, 1, &loss);
    ck_assert_double_eq_tol(
        loss, row_loss(type, z, targets + NAMES, 1) + row_loss(type, z + NAMES, targets, 0), 1e-5);
    size_t count = drover_trainer_parameter_count(trainer);
    ck_assert_uint_eq(count, drover_adapter_total_parameters(adapter));
    drover_trainer_parameters(trainer)[count - 1] += 1e-2F;
    gradient_of(trainer, rows, 2, 1, &loss);
    drover_trainer_parameters(trainer)[count - 1] -= 2e-2F;
    gradient_of(trainer, rows, 2, 1, &moved);
    ck_assert_double_eq_tol((loss - moved) / 2e-2, gradient[count - 1], 1e-3);

    z = class_logits(model, rows, 2);
    drover_adapter *loaded = load_adapter(saved(adapter), model);
    ck_assert_int_eq(drover_adapter_problem_type(loaded), type);
    ck_assert_str_eq(drover_adapter_label(loaded, 3), "fraud");
    ck_assert_uint_eq(drover_adapter_trainable_parameters(loaded), count);
    attach_frozen(model, loaded);
    ASSERT_CLOSE(class_logits(model, rows, 2), z, 2 * (size_t)NAMES, 1e-6);
}

TEST(labels_that_differ_only_in_case_keep_their_own_rows) {
    const drover_files *files =
        with_keys(fixture("distilbert"), "config.json", "{'id2label': {'0': 'us', '1': 'US', '2': 'uk'}}");
    drover_model *model = open_with(files, DROVER_PRECISION_FP32, (drover_context_options){0});
    const drover_example row = random_row(0, 7);
    const float *own = class_logits(model, &row, 1);
    drover_adapter *adapter = new_adapter(model, "{'r': 2}", 0);
    drover_head_config config = {(const char *[]){"US", "UK", "us"}, .label_count = LABELS};
    ASSERT_OK(drover_adapter_add_head(adapter, model, &config, 1, 0, &test_err));
    attach_frozen(model, adapter);
    ASSERT_CLOSE(class_logits(model, &row, 1), ((float[]){own[1], own[2], own[0]}), LABELS, 1e-6);
}

TEST(a_row_without_targets_is_refused) {
    drover_model *model = open_model("bert");
    drover_trainer *trainer = new_trainer(model, with_head(model, DROVER_PROBLEM_REGRESSION),
                                          reference_options(DROVER_TASK_REGRESS));
    drover_example row = random_row(0, 3);
    drover_update_report report;
    ASSERT_ERROR(drover_trainer_step(trainer, &row, 1, 1, &report, &test_err), DROVER_ERROR_INPUT,
                 "0 rows of targets");
}

TEST(a_state_passes_through_a_stream) {
    drover_model *model = open_model("bert");
    drover_train_options options = reference_options(DROVER_TASK_CLASSIFY);
    drover_trainer *trainer = new_trainer(model, with_head(model, DROVER_PROBLEM_SINGLE_LABEL), options);
    drover_example row = random_row(0, 3);
    drover_update_report report;
    ASSERT_OK(drover_trainer_step(trainer, &row, 1, 1, &report, &test_err));
    size_t size = drover_trainer_state_bytes(trainer);
    char *states = scratch(2, size);
    drover_trainer_export(trainer, states);
    FILE *file = fopen(test_path("state"), "w+");
    ASSERT_OK(drover_trainer_write(trainer, file, &test_err));
    rewind(file);
    trainer = new_trainer(model, with_head(model, DROVER_PROBLEM_SINGLE_LABEL), options);
    ASSERT_OK(drover_trainer_read(trainer, file, &test_err));
    fclose(file);
    drover_trainer_export(trainer, states + size);
    ASSERT_SAME_BYTES(states, states + size, size);
}

TEST(a_config_is_checked_without_weights) {
    test_write("only/config.json", test_read(TEST_FIXTURES "/models/bart/config.json", NULL));
    const drover_files *files = files_in(test_path("only"));
    ASSERT_OK(drover_model_check_config(files, &test_err));
    files = with_keys(files, "config.json", "{'activation_function': 'mish'}");
    ASSERT_ERROR(drover_model_check_config(files, &test_err), DROVER_ERROR_INPUT, "mish");
    for (size_t i = 0; i < ARRAY_COUNT(families); i++)
        ASSERT_OK(drover_model_check_config(fixture(families[i]), &test_err));
}
