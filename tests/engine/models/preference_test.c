/* DPO, against TRL's own trainer. */
#include "tests/engine/models/fixture.h"

#include <drover/preference.h>

#include <math.h>

static drover_example pair_of(const drover_example *prompt, uint32_t prompt_length, const int32_t *chosen,
                              uint32_t chosen_length, const int32_t *rejected, uint32_t rejected_length) {
    uint32_t cut = prompt_length + chosen_length, length = cut + prompt_length + rejected_length;
    int32_t *tokens = scratch(length, sizeof *tokens);
    uint8_t *graded = scratch(length, 1);
    for (uint32_t i = 0; i < length; i++) {
        uint32_t at = i < cut ? i : i - cut;
        graded[i] = at >= prompt_length;
        tokens[i] = graded[i] ? (i < cut ? chosen : rejected)[at - prompt_length] : prompt->tokens[at];
    }
    return (drover_example){tokens, length, graded, cut, (int32_t)prompt->id, prompt->id};
}

/* As make_tuning_fixtures.py has them. */
static drover_example *reference_pairs(const char *family) {
    drover_example *rows = reference_rows(family), *pairs = scratch(ROWS, sizeof *pairs);
    const int32_t *replies[ROWS + 1];
    uint32_t lengths[ROWS + 1];
    for (size_t i = 0; i < ROWS; i++) {
        lengths[i] = (uint32_t)drover_count_targets(DROVER_TASK_CAUSAL_LM, &rows[i], 1);
        replies[i] = rows[i].tokens + rows[i].length - lengths[i];
    }
    int32_t *last = scratch(lengths[ROWS] = lengths[0] + 1, sizeof *last);
    last[0] = replies[ROWS - 1][0];
    memcpy(last + 1, replies[0], lengths[0] * sizeof *last);
    replies[ROWS] = last;
    for (size_t i = 0; i < ROWS; i++)
        pairs[i] = pair_of(&rows[i], rows[i].length - lengths[i], replies[i], lengths[i], replies[i + 1],
                           lengths[i + 1]);
    return pairs;
}

static float *scores_of(drover_model *model, const drover_example *pairs, size_t count) {
    float *scores = scratch(2 * count, sizeof *scores);
    ASSERT_OK(drover_eval_pairs(model, pairs, count, scores, &test_err));
    return scores;
}

#define BETA 0.2

static drover_trainer *with_beta(drover_trainer *trainer) {
    ASSERT_OK(drover_trainer_set_beta(trainer, BETA, &test_err));
    return trainer;
}

static const char *const cases[][2] = {{"gpt2", "causal_lm"},
                                       {"llama", "causal_lm"},
                                       {"mistral", "causal_lm"},
                                       {"gpt2", "full"},
                                       {"qwen2", "full"}};

TEST_LOOP(ten_steps_have_trls_losses_norms_and_rewards, ARRAY_COUNT(cases)) {
    const char *family = cases[_i][0], *kind = cases[_i][1];
    bool full = strcmp(kind, "full") == 0;
    drover_model *model =
        full ? drover_full_model_get(open_full(family, DROVER_PRECISION_FP32, (drover_full_config){0}))
             : open_model(family);
    drover_train_options options = reference_options(DROVER_TASK_DPO);
    options.learning_rate /= full ? 10 : 1;
    drover_trainer *trainer =
        with_beta(new_trainer(model, full ? NULL : reference_adapter(model, family, kind), options));
    const drover_example *pairs = reference_pairs(family);
    const float *reference = scores_of(model, pairs, ROWS);
    drover_trainer_set_targets(trainer, reference, ROWS);
    const float *wanted =
        stored_tensor(fixture("tuning"), "expected", text_of("dpo_%s_%s", family, kind), NULL);
    for (int step = 0; step < 10; step++, wanted += 6) {
        double held_out_loss = 0;
        const float *scores = scores_of(model, pairs, ROWS);
        for (size_t i = 0; i < ROWS; i++)
            held_out_loss += drover_preference_of(BETA, scores + 2 * i, reference + 2 * i).loss / ROWS;
        drover_update_report report;
        ASSERT_OK(drover_trainer_step(trainer, pairs, ROWS, 2, &report, &test_err));
        ck_assert_double_eq_tol(report.loss, held_out_loss, 1e-7);
        ck_assert_double_eq_tol(report.loss, wanted[0], 1e-4 * wanted[0]);
        ck_assert_double_eq_tol(report.grad_norm, wanted[1], 1e-4 * wanted[1]);
        drover_rewards rewards = drover_trainer_rewards(trainer);
        ck_assert_double_eq_tol(rewards.chosen, wanted[2], 1e-4);
        ck_assert_double_eq_tol(rewards.rejected, wanted[3], 1e-4);
        ck_assert_double_eq_tol(rewards.chosen - rewards.rejected, wanted[4], 1e-4);
        if (step < 2) /* nothing has changed yet: the first update has a learning rate of 0 */
            ck_assert(rewards.chosen == rewards.rejected && rewards.accuracy == 0);
        else
            ck_assert_double_eq_tol(rewards.accuracy, wanted[5], 1e-6);
    }
}

/* At a margin of 0, the gradient is beta / 2 times that of the chosen row's loss less the rejected row's. The
 * rejected row begins the chosen one, and the two lie on either side of phi3's LongRoPE length. TRL refuses
 * factors on the lm_head. */
TEST_LOOP(a_shared_prompt_gives_the_gradient_of_two_rows, 3) {
    const char *family = (const char *[]){"phi3", "gemma3", "gpt2"}[_i];
    drover_model *model = open_model(family);
    drover_adapter *adapter = reference_adapter(model, family, _i < 2 ? "causal_lm" : "lm_head");
    drover_example prompt = random_row(0, 20), reply = random_row(1, 150);
    drover_example pair = pair_of(&prompt, 20, reply.tokens, 150, reply.tokens, 3);
    drover_trainer *trainer = new_trainer(model, adapter, reference_options(DROVER_TASK_CAUSAL_LM));
    size_t count = drover_trainer_parameter_count(trainer);
    float *wanted =
        gradient_of(trainer, &(drover_example){pair.tokens, 170, .graded = pair.graded}, 1, 1, NULL);
    const float *rejected = gradient_of(
        trainer, &(drover_example){pair.tokens + 170, 23, .graded = pair.graded + 170}, 1, 1, NULL);
    for (size_t i = 0; i < count; i++)
        wanted[i] = 0.1F * (wanted[i] - rejected[i]);
    trainer = with_beta(new_trainer(model, adapter, reference_options(DROVER_TASK_DPO)));
    drover_trainer_set_targets(trainer, scores_of(model, &pair, 1), 1);
    ASSERT_CLOSE(gradient_of(trainer, &pair, 1, 1, NULL), wanted, count, 1e-5);
}

TEST(threads_change_no_byte_of_a_gradient_or_its_rewards) {
    const drover_example *pairs = reference_pairs("llama");
    const float *gradients[2];
    size_t count = 0;
    for (unsigned i = 0; i < 2; i++) {
        drover_model *model = open_with(fixture("llama"), DROVER_PRECISION_FP32,
                                        (drover_context_options){.threads = 1 + 4 * i});
        const float *reference = scores_of(model, pairs, ROWS);
        drover_trainer *trainer = with_beta(new_trainer(model, reference_adapter(model, "llama", "causal_lm"),
                                                        reference_options(DROVER_TASK_DPO)));
        drover_trainer_set_targets(trainer, reference, ROWS);
        gradients[i] = gradient_of(trainer, pairs, ROWS, 1, NULL);
        count = drover_trainer_parameter_count(trainer);
    }
    ASSERT_SAME_BYTES(gradients[0], gradients[1], count);
}

TEST(a_wide_margin_does_not_overflow) {
    const float level[] = {0, 0}, ahead[] = {0, -1e5F}, behind[] = {-1e5F, 0};
    ck_assert_double_eq_tol(drover_preference_of(0.1, level, level).loss, log(2), 1e-15);
    ck_assert_double_eq(drover_preference_of(0.1, ahead, level).loss, 0);
    ck_assert_double_eq_tol(drover_preference_of(0.1, behind, level).loss, 1e4, 1e-9);
}

TEST(what_is_not_a_pair_is_refused) {
    drover_model *model = open_model("gpt2");
    drover_adapter *adapter = new_adapter(model, "{}", 0);
    drover_trainer *trainer = with_beta(new_trainer(model, adapter, reference_options(DROVER_TASK_DPO)));
    drover_example prompt = random_row(0, 500), reply = random_row(1, 13), plain = random_row(0, 9);
    drover_example fits = pair_of(&prompt, 500, reply.tokens, 12, reply.tokens + 1, 12);
    drover_example too_long = pair_of(&prompt, 500, reply.tokens, 12, reply.tokens, 13);
    drover_example empty = pair_of(&prompt, 5, reply.tokens, 0, reply.tokens, 1);
    drover_update_report report;
    ASSERT_ERROR(drover_trainer_step(trainer, &fits, 1, 1, &report, &test_err), DROVER_ERROR_INPUT,
                 "0 rows of targets");
    drover_trainer_set_targets(trainer, scores_of(model, &fits, 1), 1);
    ASSERT_OK(drover_trainer_step(trainer, &fits, 1, 1, &report, &test_err));
    ASSERT_ERROR(drover_trainer_step(trainer, &too_long, 1, 1, &report, &test_err), DROVER_ERROR_INPUT,
                 "the rejected row: it has 513 tokens");
    ASSERT_ERROR(drover_trainer_step(trainer, &empty, 1, 1, &report, &test_err), DROVER_ERROR_INPUT,
                 "the chosen row has no graded token");
    ASSERT_ERROR(drover_trainer_step(trainer, &plain, 1, 1, &report, &test_err), DROVER_ERROR_INPUT,
                 "second_start");
    ASSERT_ERROR(drover_trainer_set_beta(trainer, 0, &test_err), DROVER_ERROR_INPUT, "beta must be above 0");
}
