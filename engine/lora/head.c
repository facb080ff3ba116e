/* Classification heads, as part of an adapter. */
#include "engine/lora/adapter.h"

#include "common/mnli.h"
#include "engine/models/model.h"

#include <string.h>
#include <strings.h>

/* transformers' initializer_range. */
static const double HEAD_DEVIATION = 0.02;

static adapter_head mnli_shape(const model_spec *spec) {
    const spec_classifier *classifier = &spec->classifier;
    uint32_t hidden = spec->info.hidden_size;
    adapter_head head = {
        .out = {classifier->out_name, hidden, MNLI_LABELS, classifier->dense_name != NULL, 0, 0},
        .labels = mnli_label_names};
    /* BERT's pooler is part of the base, and stays frozen where the checkpoint has one. */
    if (classifier->dense_name && !(classifier->dense && classifier->dense->place == SPEC_POOLER))
        head.dense = (adapter_dense){classifier->dense_name, hidden, hidden, true, 0, 0};
    return head;
}

uint64_t drover_mnli_head_parameters(const drover_model_info *base) {
    adapter_head head = mnli_shape(spec_of(base));
    return head.out.has_bias ? ((uint64_t)head.dense.out + head.out.out) * (base->hidden_size + 1) : 0;
}

static void from_answers(const drover_adapter *adapter, const drover_model *model, const int32_t *tokens) {
    size_t hidden = adapter->head.out.in;
    float *rows = adapter->values + adapter->head.out.weight_offset;
    for (size_t label = 0; label < MNLI_LABELS; label++)
        packed_get_output(model_matrix(model, model->spec->lm_head->weight), (size_t)tokens[label],
                          rows + label * hidden);
    for (size_t i = 0; i < hidden; i++) {
        float mean = (rows[i] + rows[hidden + i] + rows[2 * hidden + i]) / MNLI_LABELS;
        for (size_t label = 0; label < MNLI_LABELS; label++)
            rows[label * hidden + i] -= mean;
    }
}

/* Finds each of our labels among the model's. */
static bool find_labels(const drover_model_info *info, size_t rows[MNLI_LABELS]) {
    if (info->label_count != MNLI_LABELS)
        return false;
    for (size_t label = 0; label < MNLI_LABELS; label++) {
        rows[label] = 0;
        while (strcasecmp(info->labels[rows[label]], mnli_label_names[label]) != 0)
            if (++rows[label] == MNLI_LABELS)
                return false;
    }
    return true;
}

/* `rows` may be NULL, to keep their order. */
static void copy_part(const drover_adapter *adapter, const adapter_dense *part, const drover_model *model,
                      const spec_linear *own, const size_t *rows) {
    for (size_t i = 0; i < part->out; i++) {
        size_t row = rows ? rows[i] : i;
        packed_get_output(model_matrix(model, own->weight), row,
                          adapter->values + part->weight_offset + i * part->in);
        adapter->values[part->bias_offset + i] = model_vector(model, own->bias)[row];
    }
}

drover_status drover_adapter_add_mnli_head(drover_adapter *adapter, const drover_model *model,
                                           const int32_t answer_tokens[3], uint64_t seed, uint32_t stage,
                                           drover_error *err) {
    const model_spec *spec = model->spec;
    bool decoder = spec->info.kind == DROVER_MODEL_DECODER;
    if (decoder) {
        TRY(model_check_lm_head(model, err));
        TRY(model_check_tokens(model, answer_tokens, MNLI_LABELS, err));
    }
    TRY(adapter_shape_head(adapter, mnli_shape(spec), err));
    const adapter_head *head = &adapter->head;
    size_t rows[MNLI_LABELS];
    if (decoder) {
        from_answers(adapter, model, answer_tokens);
    } else if (find_labels(&spec->info, rows)) {
        copy_part(adapter, &head->dense, model, spec->classifier.dense, NULL);
        copy_part(adapter, &head->out, model, spec->classifier.out, rows);
    } else {
        adapter_draw_normal(adapter_random_key(seed, stage, ADAPTER_DRAW_HEAD), HEAD_DEVIATION,
                            adapter->values + adapter->factor_count,
                            head->dense.bias_offset - adapter->factor_count);
    }
    return DROVER_OK;
}

drover_status drover_adapter_set_head(drover_adapter *adapter, const drover_adapter *from,
                                      drover_error *err) {
    if (from == adapter)
        return DROVER_OK;
    TRY(adapter_shape_head(adapter, from ? from->head : (adapter_head){0}, err));
    if (from)
        memcpy(adapter->values + adapter->factor_count, from->values + from->factor_count,
               (from->value_count - from->factor_count) * sizeof *from->values);
    return DROVER_OK;
}
