/* Folds an adapter into its base's weights. */
#include "engine/lora/merge/merge.h"

#include "common/file.h"
#include "engine/formats/safetensors/write.h"
#include "engine/kernels/float_mode.h"
#include "engine/kernels/half.h"
#include "engine/lora/embeddings/embeddings.h"
#include "engine/lora/merge/config.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    double squared_error;
    uint64_t vanished;
} rounding_tally;

typedef struct {
    const model_spec *spec, *trained;
    const weights *stored;
    const drover_adapter *adapter;
    merge_shape shape;
    weights_dtype dtype;
    arena memory;
    buffer entries; /* of safetensors_entry */

    double squared_update;
    uint64_t changed;
    rounding_tally bf16, fp16;
} merger;

/* Where one tensor of the result comes from. */
typedef struct {
    merger *m;
    const weights_tensor *stored;
    const float *values;          /* take its place, unless NULL */
    const adapter_module *module; /* whose update is added; or NULL */
    bool conv1d;
    const adapter_embedding *rows; /* of a module that has a row for each token: those that replace some */
    const parameter *trained;      /* takes its place, if it has values */
} source;

/* ---- Values ---- */

static void tally(rounding_tally *sums, float before, float after, float update) {
    double error = (double)after - before - update;
    sums->squared_error += error * error;
    sums->vanished += after == before;
}

static float add_update(merger *m, float weight, float update) {
    if (update == 0)
        return weight;
    float sum = weight + update;
    m->squared_update += (double)update * update;
    m->changed++;
    tally(&m->bf16, bf16_widen(bf16_narrow(weight)), bf16_widen(bf16_narrow(sum)), update);
    tally(&m->fp16, fp16_widen(fp16_narrow(weight)), fp16_widen(fp16_narrow(sum)), update);
    return sum;
}

/* A stored row is one output, or for Conv1D one input; A and B have the same shapes either way. */
static drover_status add_module(const source *from, float *values, drover_error *err) {
    const adapter_module *module = from->module;
    const float *a = adapter_a(from->m->adapter, module), *b = adapter_b(from->m->adapter, module);
    size_t in = module->in, rank = module->rank;
    size_t out_step = from->conv1d ? 1 : in, in_step = from->conv1d ? module->out : 1;
    double *update = malloc(in * sizeof *update);
    if (!update)
        return error_memory(err);
    for (size_t o = 0; o < module->out; o++) {
        memset(update, 0, in * sizeof *update);
        for (size_t r = 0; r < rank; r++)
            for (size_t i = 0; i < in; i++)
                update[i] += (double)b[o * rank + r] * a[r * in + i];
        for (size_t i = 0; i < in; i++) {
            float *weight = &values[o * out_step + i * in_step];
            *weight = add_update(from->m, *weight, (float)(module->scale * update[i]));
        }
    }
    free(update);
    if (!isfinite(from->m->squared_update))
        return error_input(err, "the update of %s holds values that are not finite", module->name);
    return DROVER_OK;
}

/* Tokens that neither the base nor the adapter has are those of an lm_head under a classifier. */
static drover_status make_embeddings(const source *from, float *values, drover_error *err) {
    const drover_adapter *adapter = from->m->adapter;
    const parameter table = {
        .rows = from->m->shape.vocab_size, .cols = from->stored->row_elements, .values = values};
    size_t stored = kernel_min(from->stored->rows, table.rows);
    TRY(weights_read_f32(from->m->stored, from->stored, 0, stored, values, err));
    if (!parameter_fill_with_mean(&table, stored))
        return error_memory(err);
    for (size_t row = 0; row < from->rows->rows && embedding_token(from->rows, row) < table.rows; row++)
        memcpy(values + embedding_token(from->rows, row) * table.cols,
               adapter_embedding_values(adapter, (size_t)(from->rows - adapter->embeddings)) +
                   row * table.cols,
               table.cols * sizeof *values);
    return DROVER_OK;
}

static drover_status copy_trained(const parameter *p, float *values, drover_error *err) {
    float *row = malloc(p->cols * sizeof *row);
    if (!row)
        return error_memory(err);
    for (size_t o = 0; o < p->rows; o++) {
        parameter_get_row(p, o, p->conv1d ? row : values + o * p->cols);
        for (size_t i = 0; p->conv1d && i < p->cols; i++)
            values[i * p->rows + o] = row[i];
    }
    free(row);
    return parameter_status(p, err);
}

static drover_status make_values(const source *from, size_t count, float *values, drover_error *err) {
    const drover_adapter *adapter = from->m->adapter;
    if (from->trained && from->trained->values)
        return copy_trained(from->trained, values, err);
    if (from->values) {
        memcpy(values, from->values, count * sizeof *values);
        return DROVER_OK;
    }
    if (from->rows)
        return make_embeddings(from, values, err);
    TRY(weights_read_f32(from->m->stored, from->stored, 0, from->stored->rows, values, err));
    if (!from->module)
        return DROVER_OK;
    size_t width = from->module->in;
    if (adapter->lm_head_marks && strcmp(from->module->name, "lm_head") == 0)
        for (size_t token = 0; token < from->module->out; token++)
            TRY(adapter_check_lm_head_row(adapter, token, values + token * width, width, err));
    return add_module(from, values, err);
}

static drover_status narrow(const safetensors_entry *entry, const float *values, size_t count, uint16_t *out,
                            drover_error *err) {
    for (size_t i = 0; i < count; i++) {
        out[i] = entry->dtype == WEIGHTS_BF16 ? bf16_narrow(values[i]) : fp16_narrow(values[i]);
        if (entry->dtype == WEIGHTS_F16 && isinf(fp16_widen(out[i])) && isfinite(values[i]))
            return error_input(err, "%s holds %g, which is too large for fp16", entry->name, values[i]);
    }
    return DROVER_OK;
}

static drover_status fill(const safetensors_entry *entry, void *out, drover_error *err) {
    size_t count = 1;
    for (int i = 0; i < entry->rank; i++)
        count *= entry->shape[i];
    if (entry->dtype == WEIGHTS_F32)
        return make_values(entry->context, count, out, err);
    float *values = calloc(count + 1, sizeof *values);
    drover_status status = values ? make_values(entry->context, count, values, err) : error_memory(err);
    if (status == DROVER_OK)
        status = narrow(entry, values, count, out, err);
    free(values);
    return status;
}

/* ---- The list of tensors. The first to be listed under a name is the one that is written. ---- */

static void list(merger *m, const char *name, const weights_tensor *shape, source from) {
    for (size_t i = 0; name && i < BUFFER_COUNT(&m->entries, safetensors_entry); i++)
        if (strcmp(BUFFER_ITEMS(&m->entries, safetensors_entry)[i].name, name) == 0)
            return;
    from.m = m;
    safetensors_entry entry = {.name = name,
                               .dtype = m->dtype,
                               .rank = shape->rank,
                               .fill = fill,
                               .context = arena_copy(&m->memory, &from, sizeof from)};
    memcpy(entry.shape, shape->shape, sizeof entry.shape);
    if (name)
        buffer_append(&m->entries, &entry, sizeof entry);
}

static void list_head_part(merger *m, const adapter_dense *part) {
    const float *values = m->adapter->values;
    if (part->name)
        list(m, arena_printf(&m->memory, "%s.weight", part->name),
             &(weights_tensor){.rank = 2, .shape = {part->out, part->in}},
             (source){.values = values + part->weight_offset});
    if (part->has_bias)
        list(m, arena_printf(&m->memory, "%s.bias", part->name),
             &(weights_tensor){.rank = 1, .shape = {part->out}},
             (source){.values = values + part->bias_offset});
}

/* A tied lm_head becomes a tensor of its own, so that the embeddings stay as they were. */
static void list_adapted(merger *m) {
    for (size_t i = 0; i < drover_adapter_module_count(m->adapter); i++) {
        const adapter_module *module = &adapter_modules(m->adapter)[i];
        const parameter *weight = m->spec->linears[spec_find_module(m->spec, module->name)].weight;
        const weights_tensor *stored = weights_find(m->stored, weight->stored_name);
        list(m, weight == m->spec->body.tokens ? "lm_head.weight" : weight->name, stored,
             (source){.stored = stored, .module = module, .conv1d = weight->conv1d});
    }
}

static const parameter *trained_of(const merger *m, const parameter *p) {
    return m->trained ? &m->trained->parameters[p - m->spec->parameters] : NULL;
}

static void list_embeddings(merger *m, const parameter *table, const char *name, size_t which) {
    list(m, name, &(weights_tensor){.rank = 2, .shape = {m->shape.vocab_size, table->cols}},
         (source){.stored = weights_find(m->stored, table->stored_name),
                  .rows = &m->adapter->embeddings[which],
                  .trained = trained_of(m, table)});
}

static bool spec_uses(const model_spec *spec, const char *stored_name) {
    for (size_t i = 0; i < spec->parameter_count; i++)
        if (strcmp(spec->parameters[i].stored_name, stored_name) == 0)
            return true;
    return false;
}

static void list_base(merger *m) {
    const model_spec *spec = m->spec;
    for (const parameter *part = spec->parameters; part < spec->parameters + spec->parameter_count; part++) {
        if (m->shape.drop_classifier && part == spec->classifier.out->weight)
            continue;
        if (part == spec->body.tokens || (spec->lm_head && part == spec->lm_head->weight)) {
            list_embeddings(m, part, part->name,
                            part == spec->body.tokens ? ADAPTER_TOKENS : ADAPTER_LM_HEAD);
            continue;
        }
        const weights_tensor *stored = weights_find(m->stored, part->stored_name);
        list(m, part->name, stored, (source){.stored = stored, .trained = trained_of(m, part)});
    }
    if (m->shape.untied)
        list_embeddings(m, spec->body.tokens, "lm_head.weight", ADAPTER_LM_HEAD);
    /* An encoder that stays what it was keeps the heads that we do not read, such as a masked LM's. */
    if (spec->info.kind != DROVER_MODEL_ENCODER || m->adapter->head.out.name ||
        m->shape.vocab_size != spec->info.vocab_size)
        return;
    for (size_t i = 0; i < weights_count(m->stored); i++) {
        const weights_tensor *stored = weights_at(m->stored, i);
        if (spec_is_float(stored) && !spec_uses(spec, stored->name))
            list(m, stored->name, stored, (source){.stored = stored});
    }
}

/* ---- The whole ---- */

static drover_rounding_loss rounding_loss(const merger *m, const rounding_tally *sums) {
    if (m->changed == 0)
        return (drover_rounding_loss){0};
    return (drover_rounding_loss){sqrt(sums->squared_error / m->squared_update),
                                  (double)sums->vanished / (double)m->changed};
}

static drover_status find_shape(merger *m, drover_error *err) {
    const model_spec *spec = m->spec;
    const drover_adapter *adapter = m->adapter;
    const adapter_embedding *in = &adapter->embeddings[ADAPTER_TOKENS];
    const adapter_embedding *out =
        &adapter->embeddings[embeddings_source(adapter, ADAPTER_LM_HEAD, spec_is_tied(spec))];
    size_t size = (m->trained ? m->trained : spec)->info.vocab_size;
    TRY(adapter_check_fit(adapter, spec, err));
    TRY(embeddings_check_set(adapter, err));
    TRY(embedding_check_gaps(in, size, err));
    TRY(embedding_check_gaps(out, size, err));
    m->shape = (merge_shape){
        .vocab_size = embedding_height(in, size),
        .untied = spec_is_tied(spec) &&
                  (adapter_find_module(adapter, "lm_head") || (in != out && (in->name || out->name))),
        /* A decoder that was trained in full as a language model leaves its old classifier behind. */
        .drop_classifier = (m->trained || adapter->causal) && spec->lm_head && spec->classifier.out &&
                           !adapter->head.out.name};
    bool predicts = spec->lm_head && (!adapter->head.out.name || adapter_find_module(adapter, "lm_head"));
    if (predicts && embedding_height(out, size) != m->shape.vocab_size)
        return error_input(err, "with the adapter the model embeds %zu tokens, and its lm_head has %zu",
                           m->shape.vocab_size, embedding_height(out, size));
    return DROVER_OK;
}

static drover_status write_weights(merger *m, const char *folder, drover_error *err) {
    char path[PATH_MAX];
    TRY(find_shape(m, err));
    TRY(path_join(path, folder, "model.safetensors", err));
    list_head_part(m, &m->adapter->head.dense);
    list_head_part(m, &m->adapter->head.out);
    list_adapted(m);
    list_base(m);
    TRY(arena_status(&m->memory, err));
    TRY(buffer_status(&m->entries, err));
    return safetensors_write(path, BUFFER_ITEMS(&m->entries, safetensors_entry),
                             BUFFER_COUNT(&m->entries, safetensors_entry), err);
}

drover_status merge_write(const drover_files *base, const model_spec *trained, const drover_adapter *adapter,
                          drover_dtype dtype, const char *folder, drover_merge_report *report,
                          drover_error *err) {
    merger m = {.trained = trained, .adapter = adapter, .dtype = WEIGHTS_F32};
    if (dtype == DROVER_DTYPE_BF16 || dtype == DROVER_DTYPE_FP16)
        m.dtype = dtype == DROVER_DTYPE_BF16 ? WEIGHTS_BF16 : WEIGHTS_F16;
    else if (dtype != DROVER_DTYPE_FP32)
        return error_input(err, "a merged model is stored as fp32, bf16 or fp16, not %s",
                           drover_dtype_name(dtype));
    model_spec *spec;
    weights *stored;
    TRY(spec_read(base, &spec, &stored, err));
    m.spec = spec;
    m.stored = stored;
    drover_status status =
        trained && (trained->parameter_count != spec->parameter_count ||
                    trained->info.parameters != spec->info.parameters)
            ? error_input(err, "%s: these are not the files that the model was opened from",
                          drover_files_label(base))
            : write_weights(&m, folder, err);
    if (status == DROVER_OK)
        status = merge_config_write(base, spec, adapter, m.shape, dtype, folder, err);
    *report = (drover_merge_report){.update_norm = sqrt(m.squared_update),
                                    .untied = m.shape.untied,
                                    .bf16 = rounding_loss(&m, &m.bf16),
                                    .fp16 = rounding_loss(&m, &m.fp16)};
    buffer_free(&m.entries);
    arena_free(&m.memory);
    weights_close(stored);
    spec_free(spec);
    return status;
}

drover_status drover_adapter_merge(const drover_files *base, const drover_adapter *adapter,
                                   drover_dtype dtype, const char *folder, drover_merge_report *report,
                                   drover_error *err) {
    FLOAT_DEFAULTS;
    return merge_write(base, NULL, adapter, dtype, folder, report, err);
}
