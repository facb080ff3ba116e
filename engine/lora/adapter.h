/* An adapter's insides.
 *
 * All its values are one vector: A then B of each module in turn, the embeddings, the head's weights, and
 * last the head's biases. So what trains is a prefix of it, and what weight decay touches is a prefix of
 * that.
 */
#ifndef DROVER_ENGINE_LORA_ADAPTER_H
#define DROVER_ENGINE_LORA_ADAPTER_H

#include <drover/adapter.h>

#include "common/random.h"
#include "engine/models/spec.h"

/* PEFT puts this before each module's name in the weights file. */
#define ADAPTER_TENSOR_PREFIX "base_model.model."

typedef struct {
    const char *name;
    uint32_t in, out, rank;
    float scale;
    size_t order;  /* its index among the model's modules, or 0 if the model was unknown */
    size_t offset; /* of A */
} adapter_module;

typedef struct {
    const char *name; /* static; NULL if the part is absent */
    uint32_t in, out;
    bool has_bias;
    size_t weight_offset, bias_offset;
} adapter_dense;

/* The parts of a spec_classifier that the adapter replaces. There is no `dense` without `out`. */
typedef struct {
    adapter_dense dense, out;
    const char *const *labels;
    drover_problem_type problem_type;
    /* labels.json states the problem type. If not, the head is MNLI's or PEFT's, and a decoder's is frozen.
     */
    bool typed;
} adapter_head;

enum { ADAPTER_TOKENS, ADAPTER_LM_HEAD, ADAPTER_EMBEDDINGS };

/* Rows that take the place of the model's. */
typedef struct {
    const char *name; /* of the module; NULL if there are none */
    size_t rows;
    const int32_t *ids; /* rising; NULL for a whole module, which hides all of the model's */
    bool *unset;        /* for each row: it has no value yet */
} adapter_embedding;

struct drover_adapter {
    arena memory;   /* holds the names */
    json_t *config; /* the keys of adapter_config.json that say which modules change and by how much */
    const char *base_name;
    float dropout;

    buffer modules; /* of adapter_module */
    adapter_head head;
    float *values;                  /* with PARAMETER_SET_SPARE more after them */
    size_t body_count, value_count; /* the first is of all but the head */

    adapter_embedding embeddings[ADAPTER_EMBEDDINGS];
    size_t width; /* of their rows */
    /* Whether the lm_head uses the rows of the tokens: it does if both the model and the adapter tie them. */
    bool tied;
    enum { ADAPTER_BASE_UNKNOWN, ADAPTER_BASE_UNTIED, ADAPTER_BASE_TIED } base;
    bool resized; /* PEFT saved a whole module that does not train, because its size had changed */

    /* PEFT saves the frozen output head beside an adapter on it. This is adapter_row_mark of each of its
     * rows, by which attaching tells whether it is the model's. Or NULL. */
    float *lm_head_marks;
    bool causal; /* It was loaded with task_type CAUSAL_LM, so a classifier of the base is not for it. */
};

static inline adapter_module *adapter_modules(const drover_adapter *adapter) {
    return BUFFER_ITEMS(&adapter->modules, adapter_module);
}

static inline float *adapter_a(const drover_adapter *adapter, const adapter_module *module) {
    return adapter->values + module->offset;
}

static inline float *adapter_b(const drover_adapter *adapter, const adapter_module *module) {
    return adapter_a(adapter, module) + (size_t)module->rank * module->in;
}

static inline float *adapter_embedding_values(const drover_adapter *adapter, size_t which) {
    size_t rows = adapter->embeddings[ADAPTER_LM_HEAD].rows +
                  (which == ADAPTER_TOKENS) * adapter->embeddings[which].rows;
    return adapter->values + adapter->body_count - rows * adapter->width;
}

/* ---- Building: make an empty one, add its modules, lay them out, then shape its head. ---- */

drover_status adapter_new(drover_adapter **adapter, drover_error *err);
/* Ends a constructor: on failure, frees the adapter and leaves NULL. */
drover_status adapter_finish(drover_status status, drover_adapter **adapter);

/* Copies the name. */
drover_status adapter_add_module(drover_adapter *adapter, adapter_module module, drover_error *err);
/* Sorts the modules, and gives them values of zero. */
drover_status adapter_lay_out(drover_adapter *adapter, drover_error *err);
/* What a new head of this family has. It names no labels. */
adapter_head adapter_head_shape(const model_spec *spec, size_t labels);
/* Replaces the head with one of zeros that has this shape and these labels. */
drover_status adapter_shape_head(drover_adapter *adapter, adapter_head head, drover_error *err);

/* As drover_adapter_concat, but the sum need not be one that PEFT's files can hold. */
drover_status adapter_concat(const drover_adapter *const *parts, size_t count, drover_adapter **adapter,
                             drover_error *err);

/* ---- Reading ---- */

adapter_module *adapter_find_module(const drover_adapter *adapter, const char *name);
bool adapter_head_trains(const drover_adapter *adapter);
size_t adapter_bias_count(const drover_adapter *adapter);
/* NULL unless the head is typed. */
static inline const char *adapter_problem_name(const drover_adapter *adapter) {
    return adapter->head.typed ? drover_problem_type_name(adapter->head.problem_type) : NULL;
}
/* A new "id2label" object for the head. NULL if memory runs out. */
json_t *adapter_id2label(const drover_adapter *adapter);

#define WRONG_BASE "the adapter was made for another model: "

/* Whether each module, and the head, is one of this model's and has its shape. */
drover_status adapter_check_fit(const drover_adapter *adapter, const model_spec *spec, drover_error *err);

/* A sum of the row's values with fixed random signs. */
float adapter_row_mark(const float *row, size_t width);
/* Whether row `index` of the model's output head, held in any precision, is the one that PEFT saved. */
drover_status adapter_check_lm_head_row(const drover_adapter *adapter, size_t index, const float *row,
                                        size_t width, drover_error *err);

/* ---- Randomness ---- */

typedef enum { ADAPTER_DRAW_FACTORS = 1, ADAPTER_DRAW_HEAD, ADAPTER_DRAW_DROPOUT } adapter_draw;

/* The constant keeps the engine's draws apart from others that are made from a seed and a stage. */
static inline uint64_t adapter_random_key(uint64_t seed, uint32_t stage, adapter_draw draw) {
    return random_at(random_at(seed, stage), 0x6c6f726100ULL + draw);
}

void adapter_draw_normal(uint64_t key, double deviation, float *values, size_t count);

#endif
