/* The trainer's bookkeeping: weights of micro-batches, masks, dropout, resuming and failures. */
#include "tests/engine/models/fixture.h"

#include <math.h>

static drover_trainer *gpt2_trainer(drover_model *model, const char *patch) {
    const drover_files *files =
        with_keys(fixture("reference/gpt2/causal_lm"), DROVER_ADAPTER_CONFIG_FILE, patch);
    return new_trainer(model, load_adapter(files, model), reference_options(DROVER_TASK_CAUSAL_LM));
}

TEST(an_update_is_the_mean_over_its_tokens_not_over_its_micro_batches) {
    drover_trainer *trainer = gpt2_trainer(open_model("gpt2"), "{}");
    size_t count = drover_trainer_parameter_count(trainer);
    const drover_example rows[] = {random_row(0, 2), random_row(1, 10)}; /* 1 target and 9 */
    float *parts = scratch(2 * count, sizeof *parts), *whole = scratch(count, sizeof *whole);
    double unused;
    for (size_t i = 0; i < 2; i++)
        ASSERT_OK(
            drover_trainer_gradient(trainer, &rows[i], 1, 1, 10, parts + i * count, &unused, &test_err));
    ASSERT_OK(drover_trainer_gradient(trainer, rows, 2, 1, 10, whole, &unused, &test_err));
    drover_trainer_accumulate(trainer, parts, 1 * 4.0);
    drover_trainer_accumulate(trainer, parts + count, 9 * 1.0);
    for (size_t i = 0; i < count; i++)
        parts[i] += parts[count + i];
    ASSERT_CLOSE(parts, whole, count, 1e-5);

    drover_update_report report;
    ASSERT_OK(drover_trainer_update(trainer, 10, &report, &test_err));
    ck_assert_double_eq_tol(report.loss, 1.3, 1e-12);
}

/* Floats absorb a 1 beside 2^24, but not a 2, so the order of the sum shows. */
TEST(gradients_are_summed_in_a_binary_tree) {
    drover_trainer *trainer = gpt2_trainer(open_model("gpt2"), "{}");
    float *gradient = scratch(drover_trainer_parameter_count(trainer), sizeof *gradient);
    static const float FIRSTS[] = {0x1p24F, 1, 1, 1, 1, 1, 2};
    for (size_t i = 0; i < ARRAY_COUNT(FIRSTS); i++) {
        gradient[0] = FIRSTS[i];
        drover_trainer_accumulate(trainer, gradient, 1);
    }
    ASSERT_ERROR(drover_trainer_accumulate_sum(trainer, gradient, 0, 2, &test_err), DROVER_ERROR_INPUT,
                 "not the next subtree");
    double loss;
    const float *total;
    ASSERT_OK(drover_trainer_pending(trainer, &total, &loss, &test_err));
    ck_assert_float_eq(total[0], 0x1p24F + 6);
    ck_assert_double_eq(loss, 7);
    ck_assert(drover_partial_sums(1) == 1 && drover_partial_sums(7) == 3 && drover_partial_sums(8) == 4);
}

TEST(subtrees_summed_elsewhere_give_the_bytes_of_a_whole_step) {
    enum { MICRO_BATCHES = 11 };
    drover_trainer *trainers[3];
    drover_example rows[MICRO_BATCHES];
    for (size_t i = 0; i < ARRAY_COUNT(trainers); i++)
        trainers[i] = gpt2_trainer(open_model("gpt2"), "{'lora_dropout': 0.2}");
    for (uint32_t i = 0; i < MICRO_BATCHES; i++)
        rows[i] = random_row(i, 3 + i);
    drover_trainer *alone = trainers[0], *leader = trainers[1], *helper = trainers[2];
    uint64_t targets = drover_count_targets(DROVER_TASK_CAUSAL_LM, rows, MICRO_BATCHES);
    drover_update_report reports[2];
    ASSERT_OK(drover_trainer_step(alone, rows, MICRO_BATCHES, 1, &reports[0], &test_err));
    drover_trainer_accumulate(helper, drover_trainer_parameters(helper), 1);
    ASSERT_OK(drover_trainer_add(leader, rows, 1, targets, &test_err));
    for (size_t first = 1; first < MICRO_BATCHES; first *= 2) {
        drover_trainer_discard(helper);
        for (size_t i = first; i < 2 * first && i < MICRO_BATCHES; i++)
            ASSERT_OK(drover_trainer_add_for(helper, &rows[i], 1, 1, targets, &test_err));
        double loss;
        const float *sum;
        ASSERT_OK(drover_trainer_pending(helper, &sum, &loss, &test_err));
        ASSERT_OK(drover_trainer_accumulate_sum(leader, sum, loss, first, &test_err));
    }
    ASSERT_OK(drover_trainer_update(leader, targets, &reports[1], &test_err));
    ck_assert_mem_eq(&reports[0], &reports[1], sizeof *reports);
    size_t size = drover_trainer_state_bytes(alone);
    char *states = scratch(2, size);
    drover_trainer_export(alone, states);
    drover_trainer_export(leader, states + size);
    ck_assert(memcmp(states, states + size, size) == 0);
}

TEST(a_micro_batch_of_several_passes_is_the_sum_of_its_rows) {
    drover_trainer *trainer = gpt2_trainer(open_model("gpt2"), "{'lora_dropout': 0.2}");
    size_t count = drover_trainer_parameter_count(trainer);
    const drover_example rows[] = {random_row(0, 300), random_row(1, 1), random_row(2, 200),
                                   random_row(3, 250)};
    float *sum = scratch(count, sizeof *sum);
    double whole_loss, loss_sum = 0;
    for (size_t r = 0; r < ARRAY_COUNT(rows); r++) {
        double loss;
        const float *gradient = gradient_of(trainer, &rows[r], 1, 1, &loss);
        loss_sum += loss;
        for (size_t i = 0; i < count; i++)
            sum[i] += gradient[i];
    }
    ASSERT_CLOSE(gradient_of(trainer, rows, ARRAY_COUNT(rows), 1, &whole_loss), sum, count, 1e-5);
    ck_assert_double_eq_tol(whole_loss, loss_sum, 1e-9);
}

TEST(tokens_are_graded_by_position_whatever_their_id) {
    drover_model *model = open_model("gpt2");
    const int32_t first[] = {10, 0}, second[] = {10, 11, 12, 0}; /* 0 ends a text, and would pad one */
    drover_example rows[] = {{.tokens = first, .length = 2}, {.tokens = second, .length = 4}};
    drover_row_loss all[2], some[2];
    ck_assert_uint_eq(drover_count_targets(DROVER_TASK_CAUSAL_LM, rows, 2), 4);
    ASSERT_OK(drover_eval_loss(model, rows, 2, all, &test_err));
    ck_assert(all[0].targets == 1 && all[1].targets == 3);

    rows[0] = rows[1];
    rows[0].graded = (const uint8_t[]){1, 1, 0, 1};
    rows[1].graded = (const uint8_t[]){0, 0, 1, 0};
    ASSERT_OK(drover_eval_loss(model, rows, 2, some, &test_err));
    ck_assert(some[0].targets == 2 && some[1].targets == 1);
    ck_assert_double_eq_tol(some[0].loss_sum + some[1].loss_sum, all[1].loss_sum, 1e-9);
}

TEST(a_decoders_head_reads_past_an_eos_inside_the_row) {
    drover_model *model = open_model("gpt2");
    attach_frozen(model, reference_adapter(model, "gpt2", "classify"));
    const int32_t first[] = {10, 0, 11}, second[] = {10, 0, 12};
    const drover_example rows[] = {{.tokens = first, .length = 3}, {.tokens = second, .length = 3}};
    const float *logits = class_logits(model, rows, 2);
    ck_assert_double_gt(relative_error(logits, logits + LABELS, LABELS), 0.01);
}

TEST(dropout_is_decided_by_step_and_row_and_is_off_in_evaluation) {
    drover_model *model = open_model("gpt2");
    drover_trainer *trainer = gpt2_trainer(model, "{'lora_dropout': 0.5}");
    drover_example row = random_row(0, 12), same_tokens = row;
    same_tokens.id = 1;
    double first, again, next_step, other_row;
    gradient_of(trainer, &row, 1, 1, &first);
    gradient_of(trainer, &row, 1, 2, &next_step);
    gradient_of(trainer, &same_tokens, 1, 1, &other_row);
    ASSERT_CLOSE(next_logits(model, reference_rows("gpt2"), 1),
                 expected("gpt2", "causal_lm.next_logits", NULL), VOCAB, 1e-5);
    gradient_of(trainer, &row, 1, 1, &again);
    ck_assert(first == again && first != next_step && first != other_row);
}

/* The last layer runs only at the graded tokens, and must drop there what a full pass would. */
TEST(dropout_does_not_depend_on_which_tokens_are_graded) {
    drover_trainer *trainer = gpt2_trainer(open_model("gpt2"), "{'lora_dropout': 0.5}");
    drover_example row = random_row(0, 5);
    double whole, early, late;
    gradient_of(trainer, &row, 1, 1, &whole);
    row.graded = (const uint8_t[]){0, 1, 0, 1, 0};
    gradient_of(trainer, &row, 1, 1, &early);
    row.graded = (const uint8_t[]){0, 0, 1, 0, 1};
    gradient_of(trainer, &row, 1, 1, &late);
    ck_assert_double_eq_tol(early + late, whole, 1e-9);
}

static void take_steps(drover_trainer *trainer, int count) {
    const drover_example rows[] = {random_row(0, 9), random_row(1, 14)};
    drover_update_report report;
    for (int i = 0; i < count; i++)
        ASSERT_OK(drover_trainer_step(trainer, rows, 2, 1, &report, &test_err));
}

TEST(an_imported_state_resumes_to_the_same_bytes) {
    drover_trainer *straight = gpt2_trainer(open_model("gpt2"), "{'lora_dropout': 0.1}");
    drover_trainer *resumed = gpt2_trainer(open_model("gpt2"), "{'lora_dropout': 0.1}");
    size_t size = drover_trainer_state_bytes(straight);
    char *state = scratch(size + 1, 1);
    take_steps(straight, 3);
    drover_trainer_export(straight, state + 1); /* at any alignment */
    take_steps(straight, 3);

    ASSERT_ERROR(drover_trainer_import(resumed, state + 1, size - 1, &test_err), DROVER_ERROR_INPUT,
                 "bytes, not");
    ASSERT_ERROR(drover_trainer_import(resumed, state, size, &test_err), DROVER_ERROR_INPUT,
                 "not a trainer's state");
    ck_assert_uint_eq(drover_trainer_steps_done(resumed), 0);
    ASSERT_OK(drover_trainer_import(resumed, state + 1, size, &test_err));
    take_steps(resumed, 3);
    ASSERT_SAME_BYTES(drover_trainer_parameters(resumed), drover_trainer_parameters(straight),
                      drover_trainer_parameter_count(straight));
}

TEST(a_loss_that_is_not_finite_names_the_step_and_changes_nothing) {
    drover_trainer *trainer = gpt2_trainer(open_model("gpt2"), "{}");
    take_steps(trainer, 2);
    size_t size = drover_trainer_state_bytes(trainer);
    char *before = scratch(size, 1), *after = scratch(size, 1);
    drover_trainer_parameters(trainer)[0] = INFINITY;
    drover_trainer_export(trainer, before);
    drover_example row = random_row(0, 5);
    drover_update_report report;
    ASSERT_ERROR(drover_trainer_step(trainer, &row, 1, 1, &report, &test_err), DROVER_ERROR_FAILED,
                 "the loss is not finite at step 3");
    drover_trainer_export(trainer, after);
    ASSERT_SAME_BYTES(before, after, size);

    drover_trainer_parameters(trainer)[0] = 0;
    take_steps(trainer, 1);
}

TEST(work_that_cannot_be_learnt_from_is_refused) {
    drover_model *gpt2 = open_model("gpt2"), *bart = open_model("bart");
    drover_example row = random_row(0, 1);
    drover_update_report report;
    ASSERT_ERROR(drover_trainer_step(gpt2_trainer(gpt2, "{}"), &row, 1, 1, &report, &test_err),
                 DROVER_ERROR_INPUT, "step 1 has no graded token");

    drover_train_options options = reference_options(DROVER_TASK_CLASSIFY);
    drover_trainer *trainer;
    ASSERT_ERROR(drover_trainer_create(gpt2, &options, &trainer, &test_err), DROVER_ERROR_INPUT,
                 "classification head");
    ASSERT_ERROR(drover_trainer_create(bart, &options, &trainer, &test_err), DROVER_ERROR_INPUT,
                 "not trained");
    row.label = LABELS;
    trainer = new_trainer(gpt2, reference_adapter(gpt2, "gpt2", "classify"), options);
    ASSERT_ERROR(drover_trainer_step(trainer, &row, 1, 1, &report, &test_err), DROVER_ERROR_INPUT,
                 "its label is 3");
}

TEST(weight_decay_spares_biases) {
    drover_model *model = open_model("roberta");
    drover_train_options options = {
        .task = DROVER_TASK_CLASSIFY, .learning_rate = 0.5, .total_steps = 1, .weight_decay = 1};
    drover_trainer *trainer = new_trainer(model, reference_adapter(model, "roberta", "classify"), options);
    size_t count = drover_trainer_parameter_count(trainer), weights = count - HIDDEN - LABELS;
    float *wanted = scratch(count, sizeof *wanted);
    for (size_t i = 0; i < count; i++)
        wanted[i] = drover_trainer_parameters(trainer)[i] * (i < weights ? 0.5F : 1);
    drover_update_report report;
    ASSERT_OK(drover_trainer_update(trainer, 1, &report, &test_err)); /* with a gradient of zero */
    ASSERT_SAME_BYTES(drover_trainer_parameters(trainer), wanted, count);
}

TEST(a_constant_schedule_still_warms_up) {
    drover_train_options options = {
        .learning_rate = 1, .schedule = DROVER_SCHEDULE_CONSTANT, .total_steps = 9, .warmup_steps = 4};
    ck_assert(drover_learning_rate(&options, 1) == 0 && drover_learning_rate(&options, 4) == 0.75);
    ck_assert(drover_learning_rate(&options, 5) == 1 && drover_learning_rate(&options, 9) == 1);
}
