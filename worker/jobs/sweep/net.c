#include "worker/jobs/sweep/net.h"

#include <math.h>
#include <stdlib.h>

#include "common/clock.h"

#define LEARNING_RATE 1e-3

void *sweep_net_input(const sweep_trial *trial, const ProtobufCMessageDescriptor *type, drover_error *err) {
    if (!trial->work->examples || trial->work->batch_size == 0) {
        error_write(err, DROVER_ERROR_INPUT, "the sweep job lacks its rows or its batch size");
        return NULL;
    }
    return blob_store_read_message(job_store(trial->job), trial->work->examples, type, job_memory(trial->job),
                                   err);
}

drover_net_options sweep_net_options(sweep_trial *trial) {
    trial->precision = drover_precision_resolve(trial->precision, DROVER_DTYPE_FP32);
    return (drover_net_options){trial->precision, trial->rounds->seed};
}

drover_status sweep_net_update(sweep_trial *trial, sweep_net *n, const drover_tensor *loss, double max_norm,
                               double started_s, sweep_step step, drover_error *err) {
    float value = 0, scale = drover_net_loss_scale(n->net);
    drover_tensor_read(trial->context, loss, &value);
    TRY(drover_net_backward(n->net, err));
    bool skipped = !isfinite(drover_net_update(n->net, LEARNING_RATE, max_norm));
    n->skipped_updates += skipped;
    /* An overflow that a lower scale may cure is part of training in fp16. */
    step.loss = skipped && scale == 1 ? NAN : value;
    step.batch_s = clock_now_s() - started_s;
    sweep_trial_step(trial, &step);
    return DROVER_OK;
}

static void show_layer(void *probe, const float *values, size_t count) {
    sweep_probe_layer(probe, values, count);
}

void sweep_net_watch(const sweep_net *n, sweep_probe *probe) {
    drover_net_watch(n->net, probe ? show_layer : NULL, probe);
}

drover_status sweep_net_probe(const sweep_trial *trial, const drover_tensor *logits, const int32_t *targets,
                              sweep_probe *probe, drover_error *err) {
    TRY(drover_graph_status(trial->context, err));
    size_t rows = drover_tensor_rows(logits), width = drover_tensor_cols(logits);
    float *values = calloc(rows * width, sizeof *values);
    if (!values)
        return error_memory(err);
    drover_tensor_read(trial->context, logits, values);
    for (size_t row = 0; row < rows; row++)
        sweep_probe_logits(probe, values + row * width, targets ? targets[row] : -1);
    free(values);
    return DROVER_OK;
}

drover_status sweep_net_describe(const sweep_trial *trial, const sweep_net *n, drover_error *err) {
    if (n->trains && json_object_update_new(
                         trial->details, json_pack("{sf sI}", "loss_scale", drover_net_loss_scale(n->net),
                                                   "skipped_updates", (json_int_t)n->skipped_updates)) != 0)
        return error_memory(err);
    return DROVER_OK;
}
