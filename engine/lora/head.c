/* Classification heads, as part of an adapter. */
#include "engine/lora/adapter.h"

#include "common/mnli.h"
#include "engine/kernels/float_mode.h"
#include "engine/models/model.h"

#include <string.h>
#include <strings.h>

/* transformers' initializer_range. */
static const double HEAD_DEVIATION = 0.02;

adapter_head adapter_head_shape(const model_spec *spec, size_t labels) {
    const spec_classifier *classifier = &spec->classifier;
    uint32_t hidden = spec->info.hidden_size;
    adapter_head head = {
        .out = {classifier->out_name, hidden, (uint32_t)labels, classifier->dense_name != NULL, 0, 0}};
    /* BERT's pooler is part of the base, and stays frozen where the checkpoint has one. */
    if (classifier->dense_name && !classifier->fixed_dense &&
        !(classifier->dense && classifier->dense_place == SPEC_POOLER))
        head.dense = (adapter_dense){classifier->dense_name, hidden, hidden, true, 0, 0};
    return head;
}

uint64_t drover_head_parameters(const drover_model_info *base, size_t label_count) {
    adapter_head head = adapter_head_shape(spec_of(base), label_count);
    return ((uint64_t)head.dense.out + head.out.out) * (base->hidden_size + head.out.has_bias);
}

uint64_t drover_mnli_head_parameters(const drover_model_info *base) {
    return base->kind == DROVER_MODEL_DECODER ? 0 : drover_head_parameters(base, MNLI_LABELS);
}

/* The rows are the base's, whatever adapters are attached. */
static drover_status check_answers(const drover_model *model, const int32_t *tokens, size_t count,
                                   drover_error *err) {
    TRY(model_check_lm_head(model, err));
    size_t size = model->spec->lm_head->weight->rows;
    for (size_t i = 0; i < count; i++)
        if (tokens[i] < 0 || (size_t)tokens[i] >= size)
            return error_input(err, "token %d is outside the model's vocabulary of %zu", tokens[i], size);
    return DROVER_OK;
}

static void from_answers(const drover_adapter *adapter, const drover_model *model, const int32_t *tokens) {
    size_t hidden = adapter->head.out.in, labels = adapter->head.out.out;
    float *rows = adapter->values + adapter->head.out.weight_offset; /* [labels, hidden] */
    for (size_t label = 0; label < labels; label++)
        parameter_get_row(model->spec->lm_head->weight, (size_t)tokens[label], rows + label * hidden);
    for (size_t i = 0; i < hidden; i++) {
        float sum = rows[i];
        for (size_t label = 1; label < labels; label++)
            sum += rows[label * hidden + i];
        for (size_t label = 0; label < labels; label++)
            rows[label * hidden + i] -= sum / (float)labels;
    }
}

/* The same name comes before one in another case. */
static size_t find_label(const drover_model_info *info, const char *name) {
    size_t found = info->label_count;
    for (size_t i = 0; i < info->label_count; i++) {
        if (strcmp(info->labels[i], name) == 0)
            return i;
        if (found == info->label_count && strcasecmp(info->labels[i], name) == 0)
            found = i;
    }
    return found;
}

/* Finds each of the head's labels among the model's. */
static bool find_labels(const drover_model_info *info, const adapter_head *head, size_t *rows) {
    size_t count = head->out.out;
    bool found = info->label_count == count;
    for (size_t label = 0; found && label < count; label++)
        found = (rows[label] = count > 1 ? find_label(info, head->labels[label]) : 0) < count;
    return found;
}

/* `rows` may be NULL, to keep their order. */
static void copy_part(const drover_adapter *adapter, const adapter_dense *part, const linear_layer *own,
                      const size_t *rows) {
    for (size_t i = 0; i < part->out; i++) {
        size_t row = rows ? rows[i] : i;
        parameter_get_row(own->weight, row, adapter->values + part->weight_offset + i * part->in);
        if (part->has_bias)
            adapter->values[part->bias_offset + i] = own->bias->values[row];
    }
}

drover_status drover_adapter_add_head(drover_adapter *adapter, const drover_model *model,
                                      const drover_head_config *config, uint64_t seed, uint32_t stage,
                                      drover_error *err) {
    FLOAT_DEFAULTS;
    const model_spec *spec = model->spec;
    size_t count = config->label_count, least = config->problem_type == DROVER_PROBLEM_SINGLE_LABEL ? 2 : 1;
    if (count < least || count > DROVER_MAX_LABELS)
        return error_input(err, "a head for %s needs from %zu to %d labels, not %zu",
                           drover_problem_type_name(config->problem_type), least, DROVER_MAX_LABELS, count);
    if (spec->classifier.fixed_dense && !spec->classifier.dense)
        return error_input(
            err, "a %s classifier needs %s, which these weights lack; use the masked LM's checkpoint",
            spec->info.family, spec->classifier.dense_name);
    bool answers = config->answer_tokens && spec->info.kind == DROVER_MODEL_DECODER;
    if (answers)
        TRY(check_answers(model, config->answer_tokens, count, err));
    adapter_head shape = adapter_head_shape(spec, count);
    shape.labels = config->labels;
    shape.problem_type = config->problem_type;
    shape.typed = true;
    size_t *rows = ARENA_NEW(&adapter->memory, size_t, count);
    TRY(adapter_shape_head(adapter, shape, err)); /* which fails if `rows` did */
    const adapter_head *head = &adapter->head;
    if (answers) {
        from_answers(adapter, model, config->answer_tokens);
        return parameter_status(spec->lm_head->weight, err);
    }
    if (find_labels(&spec->info, head, rows)) {
        copy_part(adapter, &head->dense, spec->classifier.dense, NULL);
        copy_part(adapter, &head->out, spec->classifier.out, rows);
    } else {
        adapter_draw_normal(adapter_random_key(seed, stage, ADAPTER_DRAW_HEAD), HEAD_DEVIATION,
                            adapter->values + adapter->body_count,
                            head->dense.bias_offset - adapter->body_count);
    }
    return DROVER_OK;
}

drover_status drover_adapter_add_mnli_head(drover_adapter *adapter, const drover_model *model,
                                           const int32_t answer_tokens[3], uint64_t seed, uint32_t stage,
                                           drover_error *err) {
    FLOAT_DEFAULTS;
    drover_head_config config = {mnli_label_names, MNLI_LABELS, DROVER_PROBLEM_SINGLE_LABEL, answer_tokens};
    TRY(drover_adapter_add_head(adapter, model, &config, seed, stage, err));
    adapter->head.typed = false;
    return DROVER_OK;
}

drover_status drover_adapter_set_head(drover_adapter *adapter, const drover_adapter *from,
                                      drover_error *err) {
    if (from == adapter)
        return DROVER_OK;
    TRY(adapter_shape_head(adapter, from ? from->head : (adapter_head){0}, err));
    if (from)
        memcpy(adapter->values + adapter->body_count, from->values + from->body_count,
               (from->value_count - from->body_count) * sizeof *from->values);
    return DROVER_OK;
}
