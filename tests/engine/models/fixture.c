#include "tests/engine/models/fixture.h"

#include "common/arena.h"
#include "common/file.h"
#include "common/json.h"
#include "common/random.h"
#include "engine/formats/safetensors/write.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    drover_files *files;
    drover_context *context;
    drover_model *model;
    drover_full_model *full;
    drover_adapter *adapter;
    drover_trainer *trainer;
} held;

static arena memory;
static buffer holdings;

static void release_all(void) {
    for (size_t i = BUFFER_COUNT(&holdings, held); i-- > 0;) {
        const held *item = &BUFFER_ITEMS(&holdings, held)[i];
        if (item->files)
            drover_files_free(item->files);
        drover_trainer_free(item->trainer);
        drover_adapter_free(item->adapter);
        drover_model_close(item->model);
        drover_full_model_close(item->full);
        drover_context_free(item->context);
    }
    buffer_free(&holdings);
    arena_free(&memory);
}

static void hold(held item) {
    if (holdings.size == 0)
        atexit(release_all);
    buffer_append(&holdings, &item, sizeof item);
}

void *scratch(size_t count, size_t size) {
    return arena_array(&memory, count, size);
}

const char *text_of(const char *format, ...) {
    buffer text = {0};
    va_list args;
    va_start(args, format);
    buffer_vprintf(&text, format, args);
    va_end(args);
    const char *kept = arena_strdup(&memory, buffer_text(&text));
    buffer_free(&text);
    return kept;
}

const char *double_quoted(const char *text) {
    char *copy = arena_strdup(&memory, text);
    for (char *at = copy; (at = strchr(at, '\''));)
        *at = '"';
    return copy;
}

/* ---- Files ---- */

static const char *new_path(void) {
    static unsigned made;
    return test_path(text_of("%u", made++));
}

const drover_files *files_in(const char *folder) {
    drover_files *files = scratch(1, sizeof *files);
    ASSERT_OK(drover_files_from_folder(folder, files, &test_err));
    hold((held){.files = files});
    return files;
}

const drover_files *fixture(const char *name) {
    return files_in(text_of(TEST_FIXTURES "/models/%s", name));
}

static const drover_files *with_file(const drover_files *files, const char *name, const char *path) {
    drover_files *copy = scratch(1, sizeof *copy);
    hold((held){.files = copy});
    ASSERT_OK(drover_files_set_label(copy, "edited", &test_err));
    for (size_t i = 0; i < files->count; i++)
        ASSERT_OK(drover_files_add(copy, files->items[i].name, files->items[i].path, &test_err));
    ASSERT_OK(drover_files_add(copy, name, path, &test_err));
    return copy;
}

const drover_files *with_keys(const drover_files *files, const char *name, const char *patch) {
    const char *path = new_path(), *original = drover_files_find(files, name);
    json_t *json = original ? json_load_file(original, 0, NULL) : json_object();
    ck_assert_int_eq(json_object_update_new(json, json_loads(double_quoted(patch), 0, NULL)), 0);
    ASSERT_OK(json_write_file(path, json, &test_err));
    json_decref(json);
    return with_file(files, name, path);
}

static float *read_all(const weights *stored, const weights_tensor *tensor) {
    float *values = scratch(tensor->rows * tensor->row_elements, sizeof *values);
    ASSERT_OK(weights_read_f32(stored, tensor, 0, tensor->rows, values, &test_err));
    return values;
}

const drover_files *with_tensors(const drover_files *files, const char *base, const test_tensor *changes,
                                 size_t count) {
    weights *stored;
    ASSERT_OK(weights_open(files, base, &stored, &test_err));
    safetensors_entry *entries = scratch(weights_count(stored) + count, sizeof *entries);
    size_t written = 0;
    for (size_t i = 0; i < weights_count(stored); i++) {
        const weights_tensor *tensor = weights_at(stored, i);
        bool changed = tensor->dtype == WEIGHTS_I64;
        for (size_t c = 0; c < count; c++)
            changed |= strcmp(changes[c].name, tensor->name) == 0;
        if (changed)
            continue;
        entries[written] =
            (safetensors_entry){.name = tensor->name, .rank = tensor->rank, .data = read_all(stored, tensor)};
        memcpy(entries[written++].shape, tensor->shape, sizeof tensor->shape);
    }
    for (const test_tensor *change = changes; change < changes + count; change++)
        if (change->values)
            entries[written++] = (safetensors_entry){.name = change->name,
                                                     .rank = change->cols ? 2 : 1,
                                                     .shape = {change->rows, change->cols},
                                                     .data = change->values};
    const char *path = new_path();
    ASSERT_OK(safetensors_write(path, entries, written, &test_err));
    weights_close(stored);
    return with_file(files, text_of("%s.safetensors", base), path);
}

float *stored_tensor(const drover_files *files, const char *base, const char *name, size_t *count) {
    weights *stored;
    ASSERT_OK(weights_open(files, base, &stored, &test_err));
    const weights_tensor *tensor = weights_find(stored, name);
    ck_assert_msg(tensor != NULL, "there is no tensor %s", name);
    float *values = read_all(stored, tensor);
    if (count)
        *count = tensor->rows * tensor->row_elements;
    weights_close(stored);
    return values;
}

/* ---- The engine's objects ---- */

drover_model *open_with(const drover_files *files, drover_precision precision,
                        drover_context_options options) {
    held item = {0};
    options.threads = options.threads ? options.threads : 1;
    ASSERT_OK(drover_context_create(&options, &item.context, &test_err));
    ASSERT_OK(drover_model_open(item.context, files, precision, &item.model, &test_err));
    hold(item);
    return item.model;
}

drover_model *open_model(const char *family) {
    return open_with(fixture(family), DROVER_PRECISION_FP32, (drover_context_options){0});
}

drover_full_model *open_full(const char *family, drover_precision precision, drover_full_config config) {
    held item = {0};
    ASSERT_OK(drover_context_create(&(drover_context_options){.threads = 1}, &item.context, &test_err));
    ASSERT_OK(
        drover_full_model_open(item.context, fixture(family), precision, &config, &item.full, &test_err));
    hold(item);
    return item.full;
}

drover_model *reopened(drover_full_model *full, const char *family) {
    ASSERT_OK(drover_full_model_save(full, fixture(family), test_path(""), &test_err));
    return open_with(files_in(test_path("")), DROVER_PRECISION_FP32, (drover_context_options){0});
}

drover_adapter *keep_adapter(drover_adapter *adapter) {
    hold((held){.adapter = adapter});
    return adapter;
}

drover_adapter *load_adapter(const drover_files *files, const drover_model *model) {
    drover_adapter *adapter;
    ASSERT_OK(drover_adapter_load(files, model ? drover_model_get_info(model) : NULL, &adapter, &test_err));
    return keep_adapter(adapter);
}

drover_adapter *reference_adapter(const drover_model *model, const char *family, const char *name) {
    return load_adapter(fixture(text_of("reference/%s/%s", family, name)), model);
}

drover_adapter *new_adapter(const drover_model *model, const char *config, uint32_t stage) {
    drover_adapter *adapter;
    ASSERT_OK(drover_adapter_create_json(drover_model_get_info(model), double_quoted(config), 42, stage,
                                         &adapter, &test_err));
    return keep_adapter(adapter);
}

const drover_files *saved(const drover_adapter *adapter) {
    const char *folder = new_path();
    ASSERT_OK(file_make_folders(folder, &test_err));
    ASSERT_OK(drover_adapter_save(adapter, "tiny", folder, &test_err));
    return files_in(folder);
}

void attach_frozen(drover_model *model, const drover_adapter *adapter) {
    ASSERT_OK(drover_model_attach(model, &adapter, 1, NULL, &test_err));
}

drover_train_options reference_options(drover_task task) {
    return (drover_train_options){.task = task,
                                  .learning_rate = 3e-3,
                                  .schedule = task == DROVER_TASK_CLASSIFY ? DROVER_SCHEDULE_COSINE
                                                                           : DROVER_SCHEDULE_LINEAR,
                                  .total_steps = 10,
                                  .warmup_steps = 2,
                                  .weight_decay = 0.1,
                                  .max_grad_norm = 1};
}

drover_trainer *new_trainer(drover_model *model, drover_adapter *adapter, drover_train_options options) {
    drover_trainer *trainer;
    if (adapter)
        ASSERT_OK(drover_model_attach(model, NULL, 0, adapter, &test_err));
    ASSERT_OK(drover_trainer_create(model, &options, &trainer, &test_err));
    hold((held){.trainer = trainer});
    return trainer;
}

/* ---- Rows and results ---- */

drover_example *reference_rows(const char *family) {
    json_t *json = json_load_file(text_of(TEST_FIXTURES "/models/reference/%s/rows.json", family), 0, NULL);
    ck_assert_uint_eq(json_array_size(json), ROWS);
    drover_example *rows = scratch(ROWS, sizeof *rows);
    for (size_t r = 0; r < ROWS; r++) {
        const json_t *row = json_array_get(json, r), *ids = json_object_get(row, "tokens");
        int32_t *tokens = scratch(json_array_size(ids), sizeof *tokens);
        uint8_t *graded = scratch(json_array_size(ids), 1);
        for (size_t i = 0; i < json_array_size(ids); i++) {
            tokens[i] = (int32_t)json_integer_value(json_array_get(ids, i));
            graded[i] = (json_int_t)i >= json_get_integer(row, "graded_from", 0);
        }
        rows[r] = (drover_example){.tokens = tokens,
                                   .length = (uint32_t)json_array_size(ids),
                                   .graded = graded,
                                   .second_start = (uint32_t)json_get_integer(row, "second_start", 0),
                                   .label = (int32_t)json_get_integer(row, "label", 0),
                                   .id = r};
    }
    json_decref(json);
    return rows;
}

drover_example random_row(uint64_t id, uint32_t length) {
    int32_t *tokens = scratch(length, sizeof *tokens);
    for (uint32_t i = 0; i < length; i++)
        tokens[i] = 5 + (int32_t)(random_at(random_at(1, id), i) % (VOCAB - 5));
    return (drover_example){.tokens = tokens, .length = length, .label = (int32_t)(id % LABELS), .id = id};
}

const float *expected(const char *family, const char *name, size_t *count) {
    return stored_tensor(fixture(text_of("reference/%s", family)), "expected", name, count);
}

float *next_logits(drover_model *model, const drover_example *rows, size_t count) {
    size_t size = drover_model_get_info(model)->vocab_size;
    int32_t *choices = scratch(size, sizeof *choices);
    for (size_t i = 0; i < size; i++)
        choices[i] = (int32_t)i;
    float *logits = scratch(count * size, sizeof *logits);
    ASSERT_OK(drover_eval_choices(model, rows, count, choices, size, logits, &test_err));
    return logits;
}

float *class_logits(drover_model *model, const drover_example *rows, size_t count) {
    float *logits = scratch(count * drover_model_label_count(model), sizeof *logits);
    ASSERT_OK(drover_eval_classify(model, rows, count, logits, &test_err));
    return logits;
}

float *gradient_of(drover_trainer *trainer, const drover_example *rows, size_t count, uint64_t step,
                   double *loss_sum) {
    double unwanted;
    float *gradient = scratch(drover_trainer_parameter_count(trainer), sizeof *gradient);
    ASSERT_OK(drover_trainer_gradient(trainer, rows, count, step, 1, gradient,
                                      loss_sum ? loss_sum : &unwanted, &test_err));
    return gradient;
}

double relative_error(const float *got, const float *wanted, size_t count) {
    double difference = 0, largest = 0;
    for (size_t i = 0; i < count; i++) {
        if (isnan(got[i]) || isnan(wanted[i]))
            return INFINITY;
        difference = fmax(difference, fabs((double)got[i] - wanted[i]));
        largest = fmax(largest, fabs((double)wanted[i]));
    }
    return difference == 0 ? 0 : difference / largest;
}
