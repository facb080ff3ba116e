/* Adapters with embeddings of their own, and added tokens, against PEFT and transformers. */
#include "tests/engine/models/fixture.h"

#include <drover/analysis.h>
#include <drover/full.h>

#include "common/file.h"
#include "engine/formats/weights.h"

enum { ADDED = 3, GROWN = VOCAB + ADDED };
static const int32_t added[ADDED] = {VOCAB, VOCAB + 1, VOCAB + 2}, some[] = {200, 7, 31};

static const struct {
    const char *name, *family;
} adapters[] = {
    {"tied_rows", "gpt2"},        {"scaled_rows", "gemma3"},    {"input_rows", "qwen2"},
    {"output_rows", "llama"},     {"different_rows", "llama"},  {"whole_output", "gpt2"},
    {"whole_tied", "llama"},      {"grown_whole", "llama"},     {"grown_tied_rows", "gpt2"},
    {"grown_both_rows", "qwen2"}, {"grown_classifier", "bert"}, {"grown_and_saved", "llama"},
};

/* As make_tuning_fixtures.py has them. */
static const drover_example *marked_rows(const char *family, bool grown) {
    drover_example *rows = reference_rows(family);
    for (size_t i = 0; i < ROWS; i++) {
        int32_t *tokens = (int32_t *)rows[i].tokens;
        tokens[1] = tokens[rows[i].length - 2] = (grown && i ? added : some)[(i + 1) % 3];
    }
    return rows;
}

static const float *wanted(const char *name, const char *what, size_t *count) {
    return stored_tensor(fixture("tuning"), "expected", text_of("%s.%s", name, what), count);
}

static float *logits_of(drover_model *model, const drover_example *rows) {
    return (drover_model_label_count(model) ? class_logits : next_logits)(model, rows, ROWS);
}

static drover_model *merged(const char *family, const drover_adapter *adapter) {
    drover_merge_report report;
    ASSERT_OK(file_make_folders(test_path("merged"), &test_err));
    ASSERT_OK(drover_adapter_merge(fixture(family), adapter, DROVER_DTYPE_FP32, test_path("merged"), &report,
                                   &test_err));
    return open_with(files_in(test_path("merged")), DROVER_PRECISION_FP32, (drover_context_options){0});
}

static void check_ten_steps(drover_trainer *trainer, const drover_example *rows, const char *name) {
    const float *steps = wanted(name, "steps", NULL);
    for (int step = 0; step < 10; step++, steps += 3) {
        drover_update_report report;
        ASSERT_OK(drover_trainer_step(trainer, rows, ROWS, 2, &report, &test_err));
        ck_assert_double_eq_tol(report.loss, steps[0], 1e-4 * steps[0]);
        ck_assert_double_eq_tol(report.grad_norm, steps[1], 1e-4 * steps[1]);
    }
}

static void check_same_tensors(const drover_files *ours, const drover_files *theirs) {
    weights *stored[2];
    ASSERT_OK(weights_open(ours, "adapter_model", &stored[0], &test_err));
    ASSERT_OK(weights_open(theirs, "adapter_model", &stored[1], &test_err));
    ck_assert_uint_eq(weights_count(stored[0]), weights_count(stored[1]));
    for (size_t i = 0; i < weights_count(stored[1]); i++) {
        const weights_tensor *their = weights_at(stored[1], i), *our = weights_find(stored[0], their->name);
        ck_assert_msg(our && our->rows == their->rows, "%s is not saved as PEFT saves it", their->name);
    }
    weights_close(stored[0]);
    weights_close(stored[1]);
}

TEST_LOOP(pefts_embeddings_load_merge_save_and_train, ARRAY_COUNT(adapters)) {
    const char *name = adapters[_i].name, *family = adapters[_i].family;
    const drover_files *files = fixture(text_of("tuning/%s", name));
    const drover_example *rows = marked_rows(family, strstr(name, "grown"));
    drover_model *model = open_model(family);
    drover_adapter *adapter = load_adapter(files, model);
    size_t count;
    const float *logits = wanted(name, "logits", &count);
    const drover_adapter *copies[] = {adapter, load_adapter(files, NULL), load_adapter(saved(adapter), model),
                                      load_adapter(saved(adapter), NULL)};
    for (size_t i = 0; i < ARRAY_COUNT(copies); i++) {
        attach_frozen(model, copies[i]);
        ASSERT_CLOSE(logits_of(model, rows), logits, count, 1e-5);
        ASSERT_CLOSE(logits_of(merged(family, copies[i]), rows), logits, count, 1e-5);
    }
    if (strcmp(name, "grown_and_saved") == 0) {
        ASSERT_ERROR(drover_model_attach(model, NULL, 0, adapter, &test_err), DROVER_ERROR_INPUT,
                     "resized embeddings");
    } else {
        check_same_tensors(saved(adapter), files);
        drover_task task = drover_adapter_label_count(adapter) ? DROVER_TASK_CLASSIFY : DROVER_TASK_CAUSAL_LM;
        check_ten_steps(new_trainer(model, adapter, reference_options(task)), rows, name);
    }
    ASSERT_OK(drover_model_attach(model, NULL, 0, NULL, &test_err));
    ck_assert_uint_eq(drover_model_get_info(model)->vocab_size, VOCAB);
}

TEST_LOOP(a_config_gives_the_embeddings_that_peft_makes_of_it, 7) {
    const drover_files *files = fixture(text_of("tuning/%s", adapters[_i].name));
    drover_model *model = open_model(adapters[_i].family);
    const drover_example *rows = reference_rows(adapters[_i].family);
    const float *plain = next_logits(model, rows, ROWS);
    drover_adapter *adapter =
        new_adapter(model, test_read(drover_files_find(files, "adapter_config.json"), NULL), 0);
    ck_assert_uint_eq(drover_adapter_trainable_parameters(adapter),
                      drover_adapter_trainable_parameters(load_adapter(files, model)));
    ASSERT_ERROR(drover_adapter_save(adapter, NULL, test_path(""), &test_err), DROVER_ERROR_INPUT,
                 "no values until");
    ASSERT_OK(drover_model_attach(model, NULL, 0, adapter, &test_err));
    ASSERT_SAME_BYTES(next_logits(model, rows, ROWS), plain, ROWS * VOCAB);
    check_same_tensors(saved(adapter), files);
}

static drover_adapter *with_tokens(drover_model *model, const char *config, const int32_t *tokens,
                                   size_t count) {
    drover_adapter *adapter = new_adapter(model, config, (uint32_t)count);
    ASSERT_OK(drover_adapter_add_tokens(adapter, drover_model_get_info(model), tokens, count, &test_err));
    return adapter;
}

static void train_over(drover_model *model, const drover_adapter *frozen, drover_adapter *own,
                       const drover_example *rows, size_t count) {
    ASSERT_OK(drover_model_attach(model, &frozen, frozen != NULL, own, &test_err));
    drover_trainer *trainer = new_trainer(model, NULL, reference_options(DROVER_TASK_CAUSAL_LM));
    for (int step = 0; step < 4; step++)
        ASSERT_OK(drover_trainer_step(trainer, rows, count, 2, &(drover_update_report){0}, &test_err));
}

TEST_LOOP(an_added_token_starts_as_the_mean_row, 2) {
    const char *family = _i ? "qwen2" : "gpt2";
    drover_model *model = open_model(family);
    ASSERT_OK(drover_model_attach(model, NULL, 0, with_tokens(model, "{}", added, ADDED), &test_err));
    const float *logits = next_logits(model, reference_rows(family), 1);
    double mean = 0;
    for (size_t i = 0; i < VOCAB; i++)
        mean += logits[i] / VOCAB;
    for (size_t i = VOCAB; i < GROWN; i++)
        ck_assert_double_eq_tol(logits[i], mean, 1e-6);
}

/* The second adapter retrains one of the first's tokens and adds two, by rows or in whole modules. */
TEST_LOOP(stacked_embeddings_join_into_one_adapter, 4) {
    const char *family = _i % 2 ? "qwen2" : "llama";
    drover_model *model = open_model(family);
    const drover_example *rows = marked_rows(family, true);
    drover_adapter *first = with_tokens(model, "{}", (int32_t[]){VOCAB, 7}, 2), *sum;
    drover_adapter *second =
        with_tokens(model, _i / 2 ? "{'modules_to_save': ['embed_tokens', 'lm_head']}" : "{}",
                    (int32_t[]){7, VOCAB + 2, VOCAB + 1}, 3);
    train_over(model, NULL, first, rows + 2, 1);
    const float *before = next_logits(model, rows + 2, 1);
    const drover_adapter *parts[] = {first, second};
    ASSERT_OK(drover_model_attach(model, parts, 1, second, &test_err));
    ASSERT_SAME_BYTES(next_logits(model, rows + 2, 1), before, VOCAB + 1);
    train_over(model, first, second, rows, ROWS);
    const float *stacked = next_logits(model, rows, ROWS);
    ASSERT_OK(drover_adapter_concat(parts, 2, &sum, &test_err));
    attach_frozen(model, load_adapter(saved(keep_adapter(sum)), model));
    ASSERT_CLOSE(next_logits(model, rows, ROWS), stacked, ROWS * GROWN, 1e-5);
    ASSERT_CLOSE(next_logits(merged(family, sum), rows, ROWS), stacked, ROWS * GROWN, 1e-5);
}

TEST(the_lm_heads_rows_outlast_a_classifier) {
    drover_model *model = open_model("qwen2");
    drover_adapter *adapter = load_adapter(fixture("tuning/grown_both_rows"), model);
    const drover_head_config head = {(const char *[]){"a", "b"}, 2, DROVER_PROBLEM_SINGLE_LABEL, NULL};
    ASSERT_OK(drover_adapter_add_head(adapter, model, &head, 1, 1, &test_err));
    const drover_files *files = saved(adapter);
    ck_assert_ptr_null(strstr(test_read(drover_files_find(files, "adapter_config.json"), NULL), "lm_head"));
    attach_frozen(model, load_adapter(files, model));
    ASSERT_CLOSE(next_logits(model, marked_rows("qwen2", true), ROWS),
                 wanted("grown_both_rows", "logits", NULL), ROWS * GROWN, 1e-5);
}

TEST(a_head_cannot_start_from_a_token_that_only_an_adapter_has) {
    drover_model *model = open_model("qwen2");
    attach_frozen(model, load_adapter(fixture("tuning/grown_both_rows"), model));
    ASSERT_ERROR(drover_adapter_add_mnli_head(new_adapter(model, "{}", 1), model, added, 1, 1, &test_err),
                 DROVER_ERROR_INPUT, "token 389 is outside the model's vocabulary of 389");
}

/* Whole logits and a few chosen ones take different paths. */
TEST_LOOP(added_tokens_are_generated_in_every_precision, DROVER_PRECISION_INT4 + 1) {
    drover_model *model =
        open_with(fixture("qwen2"), (drover_precision)_i, (drover_context_options){.threads = 2});
    drover_adapter *adapter = with_tokens(model, "{}", added, ADDED);
    drover_example row = {
        .tokens = (int32_t[]){9, 10, VOCAB + 1}, .length = 3, .graded = (uint8_t[]){0, 0, 1}};
    drover_trainer *trainer =
        new_trainer(model, adapter, (drover_train_options){.learning_rate = 0.05, .total_steps = 20});
    for (int step = 0; step < 10; step++)
        ASSERT_OK(drover_trainer_step(trainer, &row, 1, 1, &(drover_update_report){0}, &test_err));
    drover_row_loss loss;
    ASSERT_OK(drover_eval_loss(model, &row, 1, &loss, &test_err));
    row.length = 2;
    float *logits = next_logits(model, &row, 1);
    drover_log_softmax(logits, GROWN, logits);
    ck_assert_double_eq_tol(loss.loss_sum, -logits[VOCAB + 1], 1e-5);
    int32_t token;
    ASSERT_OK(drover_generate(model, &row, 1, &(drover_generate_options){.max_new_tokens = 1}, &token,
                              &(drover_reply){0}, &test_err));
    ck_assert_int_eq(token, VOCAB + 1);
}

TEST_LOOP(full_fine_tuning_adds_tokens_as_transformers_does, 2) {
    const char *family = _i ? "qwen2" : "gpt2";
    const drover_example *rows = marked_rows(family, true);
    drover_full_model *full =
        open_full(family, DROVER_PRECISION_FP32, (drover_full_config){.added_tokens = added, ADDED});
    drover_model *model = drover_full_model_get(full);
    check_ten_steps(new_trainer(model, NULL, reference_options(DROVER_TASK_CAUSAL_LM)), rows,
                    text_of("full_%s", family));
    ASSERT_SAME_BYTES(next_logits(reopened(full, family), rows, ROWS), next_logits(model, rows, ROWS),
                      ROWS * GROWN);
}

TEST(added_tokens_train_beneath_frozen_layers_and_a_head) {
    const drover_head_config head = {(const char *[]){"a", "b", "c"}, LABELS, DROVER_PROBLEM_SINGLE_LABEL,
                                     NULL};
    const drover_example *rows = marked_rows("qwen2", true);
    drover_full_model *full = open_full("qwen2", DROVER_PRECISION_FP32,
                                        (drover_full_config){&head, .frozen_layers = 2, added, ADDED});
    drover_trainer *trainer =
        new_trainer(drover_full_model_get(full), NULL, reference_options(DROVER_TASK_CLASSIFY));
    for (int step = 0; step < 2; step++)
        ASSERT_OK(drover_trainer_step(trainer, rows, ROWS, ROWS, &(drover_update_report){0}, &test_err));
    ASSERT_SAME_BYTES(class_logits(reopened(full, "qwen2"), rows, ROWS),
                      class_logits(drover_full_model_get(full), rows, ROWS), ROWS * LABELS);
    const float *table = stored_tensor(files_in(test_path("")), "model", "model.embed_tokens.weight", NULL) +
                         (size_t)VOCAB * HIDDEN;
    ck_assert_double_gt(relative_error(table, table + HIDDEN, HIDDEN), 0);
}

static const struct {
    const char *config;
    int32_t added;
    const char *message;
} refused[] = {
    {"{'modules_to_save': ['norm']}", 0, "modules_to_save: \"norm\" is not supported"},
    {"{'trainable_token_indices': [389]}", 0, "entry 1 is not a token from 0 to 388"},
    {"{'trainable_token_indices': [1, 'a']}", 0, "entry 2 is not a token"},
    {"{'trainable_token_indices': 5}", 0, "must be a list of tokens"},
    {"{'trainable_token_indices': {'lm_head': 5}}", 0, "give each module a list"},
    {"{'trainable_token_indices': {'wte': [5]}}", 0, "\"wte\" is neither"},
    {"{'trainable_token_indices': [5], 'modules_to_save': ['embed_tokens']}", 0, "all its rows train"},
    {"{'trainable_token_indices': {'lm_head': [5], 'embed_tokens': [6]}, 'ensure_weight_tying': true}", 0,
     "needs the same"},
    {"{'target_modules': ['lm_head']}", VOCAB, "lm_head cannot be one of target_modules"},
    {"{'modules_to_save': ['lm_head']}", VOCAB, "name both in modules_to_save"},
    {"{}", VOCAB + 1, "has no row for token 389"},
    {"{}", -1, "token -1 is not from 0"},
};

TEST_LOOP(what_peft_cannot_hold_is_refused, ARRAY_COUNT(refused)) {
    drover_model *model = open_model("llama");
    const drover_model_info *info = drover_model_get_info(model);
    drover_adapter *adapter;
    drover_status status =
        drover_adapter_create_json(info, double_quoted(refused[_i].config), 1, 1, &adapter, &test_err);
    if (keep_adapter(adapter))
        status = drover_adapter_add_tokens(adapter, info, &refused[_i].added, 1, &test_err);
    if (status == DROVER_OK)
        status = drover_model_attach(model, NULL, 0, adapter, &test_err);
    ASSERT_ERROR(status, DROVER_ERROR_INPUT, refused[_i].message);
    ck_assert_uint_eq(info->vocab_size, VOCAB);
}

TEST(stacks_that_peft_cannot_hold_are_refused_before_they_train) {
    drover_model *model = open_model("llama");
    const drover_adapter *rows = with_tokens(model, "{}", added, ADDED),
                         *whole = new_adapter(model, "{'modules_to_save': ['lm_head']}", 0);
    const drover_adapter *factors = new_adapter(model, "{'target_modules': ['lm_head']}", 0);
    drover_adapter *sum;
    ASSERT_ERROR(drover_adapter_concat((const drover_adapter *[]){rows, whole}, 2, &sum, &test_err),
                 DROVER_ERROR_INPUT, "name both");
    ASSERT_ERROR(drover_adapter_concat((const drover_adapter *[]){whole, rows}, 2, &sum, &test_err),
                 DROVER_ERROR_INPUT, "has untied lm_head");
    ASSERT_ERROR(drover_adapter_concat((const drover_adapter *[]){factors, rows}, 2, &sum, &test_err),
                 DROVER_ERROR_INPUT, "one of target_modules");
}
