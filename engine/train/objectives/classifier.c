/* The objectives of a classifier, as in transformers' ForSequenceClassification. Each row is one target. */
#include "engine/train/objectives/objective.h"

#include "engine/kernels/portable_math.h"

#include <math.h>

static uint32_t whole_row(const drover_example *row) {
    return row->length;
}

/* ---- One label a row: -log softmax(z)[label] ---- */

static drover_status check_label(const drover_model *model, objective_targets targets,
                                 const drover_example *row, drover_error *err) {
    (void)targets;
    size_t labels = drover_model_label_count(model);
    if (row->label < 0 || (size_t)row->label >= labels)
        return error_input(err, "its label is %d, and the head has %zu", row->label, labels);
    return DROVER_OK;
}

static void classify(const objective_pass *pass, float *losses) {
    const drover_model *model = pass->model;
    batch_reads reads;
    if (batch_read_pooled(model->ctx, model->spec, &pass->batch, pass->rows, &reads))
        ops_cross_entropy(model->ctx, forward_class_logits(model, &pass->batch, &reads), reads.targets,
                          pass->weight, losses);
}

const objective objective_classify = {model_check_classifier, check_label, whole_row, objective_one_target,
                                      .loss = classify};

/* ---- A value y for each logit z ---- */

static void each_logit(const objective_pass *pass, ops_element_loss *loss, float *losses) {
    const drover_model *model = pass->model;
    batch_reads reads;
    if (batch_read_pooled(model->ctx, model->spec, &pass->batch, pass->rows, &reads))
        ops_mean_loss(model->ctx, forward_class_logits(model, &pass->batch, &reads), loss,
                      pass->targets.values, reads.targets, pass->weight, losses);
}

/* -y log sigmoid(z) - (1 - y) log sigmoid(-z), in a form that cannot overflow. */
static double binary_cross_entropy(double z, double y, double *slope) {
    double small = portable_exp(-fabs(z));
    *slope = (z >= 0 ? 1 : small) / (1 + small) - y;
    return (z >= 0 ? z : 0) - z * y + portable_log(1 + small);
}

static double squared_error(double z, double y, double *slope) {
    *slope = 2 * (z - y);
    return (z - y) * (z - y);
}

static void multi_label(const objective_pass *pass, float *losses) {
    each_logit(pass, binary_cross_entropy, losses);
}

static void regress(const objective_pass *pass, float *losses) {
    each_logit(pass, squared_error, losses);
}

const objective objective_multi_label = {model_check_classifier, objective_check_target_row, whole_row,
                                         objective_one_target, .loss = multi_label};
const objective objective_regress = {model_check_classifier, objective_check_target_row, whole_row,
                                     objective_one_target, .loss = regress};
