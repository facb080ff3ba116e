#include "worker/jobs/sweep/model.h"

#include <drover/train.h>

#include "worker/jobs/inputs.h"

drover_status sweep_model_open(sweep_trial *trial, sweep_model *m, drover_error *err) {
    const Drover__SweepCase *work = trial->work;
    if (!work->model || !work->examples)
        return error_input(err, "the sweep job lacks its model or its rows");
    TRY(inputs_load_examples(trial->job, work->examples, job_memory(trial->job), &m->rows, &m->row_count,
                             err));
    if (m->row_count == 0 || work->quality_rows > m->row_count)
        return error_input(err, "the sweep job has too few rows");
    m->batch = ARENA_NEW(job_memory(trial->job), drover_example, work->batch_size);
    if (!m->batch)
        return error_memory(err);
    sweep_model_take_batch(trial, m, 0);

    TRY(inputs_list_files(trial->job, work->model->files, work->model->n_files, "", &m->files, err));
    drover_model_info *info = NULL;
    TRY(drover_model_describe(&m->files, &info, err));
    trial->precision = drover_precision_resolve(trial->precision, info->stored_dtype);
    drover_model_info_free(info);
    return drover_model_open(trial->context, &m->files, trial->precision, &m->model, err);
}

void sweep_model_take_batch(const sweep_trial *trial, sweep_model *m, size_t index) {
    size_t size = trial->work->batch_size;
    for (size_t i = 0; i < size; i++)
        m->batch[i] = m->rows[(index * size + i) % m->row_count];
}

drover_status sweep_model_add_adapter(const sweep_trial *trial, const sweep_model *m, drover_error *err) {
    const drover_model_info *info = drover_model_get_info(m->model);
    uint64_t seed = trial->rounds->seed;
    drover_adapter *adapter = NULL;
    TRY(drover_adapter_create(info, &(drover_lora_config){.rank = 8, .alpha = 16}, seed, 0, &adapter, err));
    if (info->kind != DROVER_MODEL_DECODER)
        TRY(drover_adapter_add_mnli_head(adapter, m->model, (int32_t[3]){0}, seed, 0, err));
    return drover_model_attach(m->model, NULL, 0, adapter, err);
}

size_t sweep_model_classes(const sweep_trial *trial, const sweep_model *m) {
    return trial->work->n_answer_tokens ? trial->work->n_answer_tokens : drover_model_label_count(m->model);
}

drover_status sweep_model_classify(const sweep_trial *trial, const sweep_model *m, const drover_example *rows,
                                   size_t count, float *logits, drover_error *err) {
    const Drover__SweepCase *work = trial->work;
    if (work->n_answer_tokens) {
        return drover_eval_choices(m->model, rows, count, work->answer_tokens, work->n_answer_tokens, logits,
                                   err);
    }
    return drover_eval_classify(m->model, rows, count, logits, err);
}

static void show_layer(void *probe, uint32_t layer, const float *states, size_t value_count) {
    (void)layer;
    sweep_probe_layer(probe, states, value_count);
}

typedef struct {
    sweep_probe *probe;
    const drover_example *rows;
} token_probe;

static void show_token(void *user, size_t row, uint32_t position, const float *logits) {
    const token_probe *to = user;
    sweep_probe_logits(to->probe, logits, to->rows[row].tokens[position]);
}

drover_status sweep_model_probe_tokens(const sweep_trial *trial, const sweep_model *m, sweep_probe *probe,
                                       drover_error *err) {
    size_t count = trial->work->quality_rows;
    TRY(drover_eval_layers(m->model, m->rows, show_layer, probe, err));
    sweep_probe_expect(probe, SWEEP_PREDICTS_TOKENS,
                       drover_count_targets(DROVER_TASK_CAUSAL_LM, m->rows, count),
                       drover_model_get_info(m->model)->vocab_size);
    return drover_eval_logits(m->model, m->rows, count, show_token, &(token_probe){probe, m->rows}, err);
}

drover_status sweep_model_probe_classes(const sweep_trial *trial, const sweep_model *m, sweep_probe *probe,
                                        drover_error *err) {
    size_t count = trial->work->quality_rows;
    size_t classes = sweep_model_classes(trial, m);
    float *logits = ARENA_NEW(job_memory(trial->job), float, count *classes);
    if (!logits)
        return error_memory(err);
    TRY(drover_eval_layers(m->model, m->rows, show_layer, probe, err));
    TRY(sweep_model_classify(trial, m, m->rows, count, logits, err));
    sweep_probe_expect(probe, SWEEP_PREDICTS_CLASSES, count, classes);
    for (size_t i = 0; i < count; i++) {
        int32_t label = m->rows[i].label;
        sweep_probe_logits(probe, logits + i * classes, (size_t)label < classes ? label : -1);
    }
    return DROVER_OK;
}
