/* The tiny models of tests/fixtures/models, and what PyTorch computed from them.
 *
 * All that these functions return is released when the test ends. Each fails the test if it cannot do its
 * job.
 */
#ifndef DROVER_TESTS_ENGINE_MODELS_FIXTURE_H
#define DROVER_TESTS_ENGINE_MODELS_FIXTURE_H

#include <drover/eval.h>
#include <drover/full.h>
#include <drover/train.h>

#include "tests/support/test.h"

#include <string.h>

enum { ROWS = 5, VOCAB = 389, HIDDEN = 32, LABELS = 3, NEW_TOKENS = 12 };

void *scratch(size_t count, size_t size);
const char *text_of(const char *format, ...) PRINTF_LIKE(1, 2);

/* ---- Files ---- */

const drover_files *files_in(const char *folder);
/* A folder under tests/fixtures/models: "gpt2", "reference/gpt2/causal_lm". */
const drover_files *fixture(const char *name);

/* The same files, with the keys of `patch`, a JSON object in single quotes, set in the file `name`. */
const drover_files *with_keys(const drover_files *files, const char *name, const char *patch);

/* A matrix, or a vector if `cols` is 0. Without `values` it stands for a tensor that is left out. */
typedef struct {
    const char *name;
    size_t rows, cols;
    const float *values;
} test_tensor;

/* The same files, with these tensors in BASE.safetensors in place of any of the same names. */
const drover_files *with_tensors(const drover_files *files, const char *base, const test_tensor *changes,
                                 size_t count);
/* `count` may be NULL. */
float *stored_tensor(const drover_files *files, const char *base, const char *name, size_t *count);

/* ---- The engine's objects ---- */

drover_model *open_with(const drover_files *files, drover_precision precision,
                        drover_context_options options);
/* In fp32, on one thread. */
drover_model *open_model(const char *family);
drover_full_model *open_full(const char *family, drover_precision precision, drover_full_config config);
/* Saves it in the test's own folder, and opens that. */
drover_model *reopened(drover_full_model *full, const char *family);

drover_adapter *keep_adapter(drover_adapter *adapter);
/* `model` may be NULL. */
drover_adapter *load_adapter(const drover_files *files, const drover_model *model);
drover_adapter *reference_adapter(const drover_model *model, const char *family, const char *name);
/* `config` is JSON in single quotes. */
drover_adapter *new_adapter(const drover_model *model, const char *config, uint32_t stage);
const char *double_quoted(const char *text);
const drover_files *saved(const drover_adapter *adapter);
void attach_frozen(drover_model *model, const drover_adapter *adapter);

/* The options of the reference's ten steps. */
drover_train_options reference_options(drover_task task);
/* Unless `adapter` is NULL, first attaches it alone, as the trainable one. */
drover_trainer *new_trainer(drover_model *model, drover_adapter *adapter, drover_train_options options);

/* ---- Rows and results ---- */

drover_example *reference_rows(const char *family);
/* Seeded tokens, all graded. */
drover_example random_row(uint64_t id, uint32_t length);
const float *expected(const char *family, const char *name, size_t *count);

/* [count, vocab_size]: the logits of the token after each row. */
float *next_logits(drover_model *model, const drover_example *rows, size_t count);
float *class_logits(drover_model *model, const drover_example *rows, size_t count);
float *gradient_of(drover_trainer *trainer, const drover_example *rows, size_t count, uint64_t step,
                   double *loss_sum);

/* The largest difference as a share of the largest value in `wanted`; infinite if any is NaN. */
double relative_error(const float *got, const float *wanted, size_t count);

#define ASSERT_CLOSE(got, wanted, count, tolerance)                                                          \
    ck_assert_double_le(relative_error(got, wanted, count), tolerance)
#define ASSERT_SAME_BYTES(a, b, count)                                                                       \
    ck_assert(memcmp((const void *)(a), (const void *)(b), (count) * sizeof *(a)) == 0)

#endif
