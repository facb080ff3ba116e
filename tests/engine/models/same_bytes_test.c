/* Results do not depend on threads, the instruction set, or which rows share a call. */
#include "tests/engine/models/fixture.h"

#include <drover/tensor.h>
#include <fenv.h>
#include <float.h>

static const drover_precision precisions[] = {DROVER_PRECISION_FP32,  DROVER_PRECISION_BF16,
                                              DROVER_PRECISION_FP16,  DROVER_PRECISION_INT8,
                                              DROVER_PRECISION_INT16, DROVER_PRECISION_INT4};
enum { PRECISIONS = ARRAY_COUNT(precisions) };

static bool cpu_runs(const char *isa) {
    drover_context *context;
    if (drover_context_create(&(drover_context_options){.threads = 1, .isa = isa}, &context, &test_err) !=
        DROVER_OK)
        return false;
    drover_context_free(context);
    return true;
}

/* Three updates with dropout, stacked on a frozen adapter; then the parameters and the logits. */
static const float *train_and_score(const char *family, drover_precision precision,
                                    drover_context_options machine, size_t *count) {
    drover_model *model = open_with(fixture(family), precision, machine);
    bool decoder = drover_model_get_info(model)->kind == DROVER_MODEL_DECODER;
    const drover_adapter *frozen = reference_adapter(model, family, decoder ? "causal_lm" : "classify");
    drover_adapter *adapter =
        new_adapter(model, "{'r': 5, 'lora_dropout': 0.1, 'target_modules': 'all-linear'}", 1);
    if (!decoder)
        ASSERT_OK(drover_adapter_add_mnli_head(adapter, model, NULL, 42, 1, &test_err));
    ASSERT_OK(drover_model_attach(model, &frozen, 1, adapter, &test_err));
    drover_trainer *trainer =
        new_trainer(model, NULL, reference_options(decoder ? DROVER_TASK_CAUSAL_LM : DROVER_TASK_CLASSIFY));
    const drover_example rows[] = {random_row(0, 37), random_row(1, 2), random_row(2, 19)};
    drover_update_report report;
    for (int step = 0; step < 3; step++)
        ASSERT_OK(drover_trainer_step(trainer, rows, ARRAY_COUNT(rows), 2, &report, &test_err));

    size_t parameters = drover_trainer_parameter_count(trainer), logits = decoder ? VOCAB : LABELS;
    *count = parameters + logits;
    float *result = scratch(*count, sizeof *result);
    memcpy(result, drover_trainer_parameters(trainer), parameters * sizeof *result);
    memcpy(result + parameters, (decoder ? next_logits : class_logits)(model, rows, 1),
           logits * sizeof *result);
    return result;
}

TEST_LOOP(training_has_the_same_bytes_on_any_threads_and_instruction_set, 6 * PRECISIONS) {
    static const char *const families[] = {"gpt2", "qwen3", "roberta", "gemma3", "deberta", "modernbert"};
    static const drover_context_options machines[] = {{.threads = 2, .isa = "scalar"},
                                                      {.threads = 3, .isa = "avx2"},
                                                      {.threads = 2, .isa = "avx512"},
                                                      {.threads = 2, .isa = "neon"}};
    const char *family = families[_i / PRECISIONS];
    size_t count;
    const float *first =
        train_and_score(family, precisions[_i % PRECISIONS], (drover_context_options){0}, &count);
    for (size_t i = 0; i < ARRAY_COUNT(machines); i++) {
        if (!cpu_runs(machines[i].isa))
            continue;
        const float *other = train_and_score(family, precisions[_i % PRECISIONS], machines[i], &count);
        ASSERT_SAME_BYTES(first, other, count);
    }
}

/* As a program that was linked with -ffast-math has it, and rounding upwards besides. */
static void set_hostile_mode(void) {
    fesetround(FE_UPWARD);
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040U);
#elif defined(__aarch64__)
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    __asm__ volatile("msr fpcr, %0" : : "r"(mode | 1U << 24));
#endif
}

static bool flushes_to_zero(void) {
    volatile float least = FLT_MIN;
    return least / 4 == 0;
}

TEST_LOOP(the_hosts_floating_point_mode_changes_no_byte_and_is_left_as_it_was, PRECISIONS) {
    const char *family = _i % 2 ? "qwen3" : "roberta";
    size_t count;
    const float *usual = train_and_score(family, precisions[_i], (drover_context_options){0}, &count);
    set_hostile_mode();
    bool flushed = flushes_to_zero();
    const float *hostile =
        train_and_score(family, precisions[_i], (drover_context_options){.threads = 2}, &count);
    ck_assert(fegetround() == FE_UPWARD && flushes_to_zero() == flushed);
    fesetenv(FE_DFL_ENV);
    ASSERT_SAME_BYTES(usual, hostile, count);
}

TEST(subnormals_survive_the_hosts_flush_to_zero) {
    drover_context *context = NULL;
    ASSERT_OK(drover_context_create(NULL, &context, &test_err));
    float least = FLT_MIN, quarter;
    set_hostile_mode();
    drover_graph_begin(context, false);
    drover_tensor *x = drover_tensor_from(context, DROVER_DTYPE_FP32, &least, 1, 1);
    drover_tensor_read(context, drover_tensor_scale(context, x, 0.25F), &quarter);
    fesetenv(FE_DFL_ENV);
    drover_context_free(context);
    ck_assert(quarter == FLT_MIN / 4);
}

enum { MANY = 30 };

/* Enough tokens for several passes. Rows share prefixes at two depths; some are equal, and some are
 * prefixes of others. Each has BART's EOS. */
static drover_example *related_rows(void) {
    drover_example *rows = scratch(MANY, sizeof *rows);
    for (uint32_t i = 0; i < MANY; i++) {
        uint32_t length = i % 7 == 0 ? 20 : 21 + (i * 13) % 60;
        rows[i] = random_row(i == 29 ? 28 : i, i == 29 ? rows[28].length : length);
        int32_t *tokens = (int32_t *)rows[i].tokens;
        memcpy(tokens, random_row(100 + (i == 29 ? 28 : i) % 3, 20).tokens, 20 * sizeof *tokens);
        memcpy(tokens, random_row(200, 5).tokens, 5 * sizeof *tokens);
        tokens[19] = 2;
        rows[i].id = i;
    }
    return rows;
}

TEST_LOOP(a_rows_class_logits_do_not_depend_on_its_batch, 6 * PRECISIONS) {
    static const char *const families[] = {"gpt2", "llama", "roberta", "bart", "deberta", "modernbert"};
    const char *family = families[_i / PRECISIONS];
    drover_model *model =
        open_with(fixture(family), precisions[_i % PRECISIONS], (drover_context_options){0});
    attach_frozen(model, reference_adapter(model, family, "classify"));
    const drover_example *rows = related_rows();
    const float *together = class_logits(model, rows, MANY);
    for (size_t i = 0; i < MANY; i += 4)
        ASSERT_SAME_BYTES(class_logits(model, &rows[i], 1), together + i * LABELS, LABELS);
    ASSERT_SAME_BYTES(class_logits(model, &rows[25], 5), together + 25 * LABELS, 5 * LABELS);
}

TEST_LOOP(a_rows_loss_and_reply_do_not_depend_on_its_batch, 5 * PRECISIONS) {
    static const char *const families[] = {"gpt2", "llama", "phi3", "gemma3", "gpt_neox"};
    const char *family = families[_i / PRECISIONS];
    drover_model *model =
        open_with(fixture(family), precisions[_i % PRECISIONS], (drover_context_options){0});
    attach_frozen(model, reference_adapter(model, family, "causal_lm"));
    const drover_example *rows = related_rows();
    drover_row_loss losses[MANY], loss;
    int32_t tokens[MANY][6], alone[6];
    drover_reply replies[MANY];
    /* Sampling turns any difference in the logits into one in the tokens sooner than greedy choice does. */
    drover_generate_options options = {.max_new_tokens = 6, .fixed_length = true, .temperature = 1};
    ASSERT_OK(drover_eval_loss(model, rows, MANY, losses, &test_err));
    ASSERT_OK(drover_generate(model, rows, MANY, &options, tokens[0], replies, &test_err));
    for (size_t i = 0; i < MANY; i += i < 27 ? 3 : 1) {
        ASSERT_OK(drover_eval_loss(model, &rows[i], 1, &loss, &test_err));
        ck_assert(loss.loss_sum == losses[i].loss_sum);
        ASSERT_OK(drover_generate(model, &rows[i], 1, &options, alone, replies, &test_err));
        ASSERT_SAME_BYTES(alone, tokens[i], 6);
    }
}

typedef struct {
    float *last; /* [rows, VOCAB] */
    uint32_t next_position[ROWS];
    size_t out_of_order;
} logits_seen;

static void keep_last_logits(void *user, size_t row, uint32_t position, const float *logits) {
    logits_seen *seen = user;
    seen->out_of_order += position != ++seen->next_position[row];
    memcpy(seen->last + row * VOCAB, logits, VOCAB * sizeof *logits);
}

TEST_LOOP(a_few_choices_have_the_bytes_of_the_full_logits, PRECISIONS) {
    drover_model *model = open_with(fixture("gpt2"), precisions[_i], (drover_context_options){0});
    attach_frozen(model, reference_adapter(model, "gpt2", "lm_head"));
    drover_example *rows = reference_rows("gpt2");
    logits_seen seen = {.last = scratch(ROWS * VOCAB, sizeof(float))};
    for (size_t i = 0; i < ROWS; i++)
        rows[i].graded = NULL;
    ASSERT_OK(drover_eval_logits(model, rows, ROWS, keep_last_logits, &seen, &test_err));
    ck_assert_uint_eq(seen.out_of_order, 0);

    const int32_t choices[] = {388, 0, 77};
    for (size_t i = 0; i < ROWS; i++) {
        float few[3];
        ck_assert_uint_eq(seen.next_position[i], --rows[i].length);
        ASSERT_OK(drover_eval_choices(model, &rows[i], 1, choices, 3, few, &test_err));
        for (size_t c = 0; c < 3; c++)
            ck_assert_float_eq(few[c], seen.last[i * VOCAB + (size_t)choices[c]]);
    }
}
