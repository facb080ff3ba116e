/* What can be said of a model without loading it. */
#include "engine/models/batch.h"

#include "engine/kernels/float_mode.h"

drover_status drover_model_describe(const drover_files *files, drover_model_info **info, drover_error *err) {
    FLOAT_DEFAULTS;
    model_spec *spec;
    *info = NULL;
    TRY(spec_read(files, &spec, NULL, err));
    *info = &spec->info;
    return DROVER_OK;
}

void drover_model_info_free(drover_model_info *info) {
    spec_free((model_spec *)info);
}

drover_problem_type drover_model_info_problem_type(const drover_model_info *info) {
    return spec_of(info)->classifier.problem_type;
}

/* ---- Memory ---- */

/* The values that one layer makes for a token: the output of each linear layer, and about as much again
 * from the norms, activations and attention between them. */
static uint64_t layer_values(const drover_model_info *info) {
    uint64_t outputs = 0;
    for (size_t i = 0; i < info->module_count; i++)
        if (info->modules[i].layer >= 0)
            outputs += info->modules[i].out;
    /* DeBERTa has two more products, of each attention head with each bucket. */
    const model_spec *spec = spec_of(info);
    uint64_t buckets = spec->relative.table ? spec->relative.table->rows : 0;
    return 2 * outputs / info->layers + 2 * buckets * spec->body.layers[0].self.heads;
}

static uint64_t at_most(uint64_t value, uint64_t limit) {
    return value < limit ? value : limit;
}

/* A pass takes whole rows: at most its share, and the prefix that they have in common. */
uint64_t drover_training_tokens(uint64_t micro_batch_tokens, uint64_t longest_row) {
    return at_most(micro_batch_tokens, BATCH_PASS_TOKENS + longest_row);
}

uint64_t spec_parameter_bytes(const model_spec *spec, const parameter *p, drover_precision precision,
                              bool training) {
    if (p->is_vector)
        return p->cols * sizeof(float);
    bool multiplies = p->role == PACKED_LAYER || (spec->lm_head && p == spec->lm_head->weight);
    return packed_bytes(p->rows, p->cols, precision, p->role) +
           (training && multiplies ? packed_transposed_bytes(p->rows, p->cols, precision, p->role) : 0);
}

uint64_t drover_model_memory_bytes(const drover_model_info *info, drover_precision precision, uint64_t tokens,
                                   bool training) {
    enum { OVERHEAD_BYTES = 32 << 20 };
    const model_spec *spec = spec_of(info);
    precision = drover_precision_resolve(precision, info->stored_dtype);
    uint64_t bytes = OVERHEAD_BYTES;
    for (const parameter *p = spec->parameters; p < spec->parameters + spec->parameter_count; p++)
        bytes += spec_parameter_bytes(spec, p, precision, training);

    uint64_t values;
    if (training)
        values = tokens * layer_values(info) * (info->layers + 2);
    else
        values = (at_most(tokens, info->max_positions) + BATCH_PASS_TOKENS) * layer_values(info);
    if (spec->lm_head)
        values += at_most(tokens, OPS_LOGIT_ROWS) * info->vocab_size;
    if (spec->lm_head && !training) {
        const attention_block *attention = &spec->body.layers[0].self;
        values += 2 * tokens * info->layers * attention->kv_heads * attention->head_size;
    }
    return bytes + values * sizeof(float);
}
