/* BERT's layer, which other families have under other names. */
#ifndef DROVER_ENGINE_MODELS_FAMILIES_BERT_H
#define DROVER_ENGINE_MODELS_FAMILIES_BERT_H

#include "engine/models/builder/builder.h"

typedef struct {
    const char *q, *k, *v, *out, *attention_norm, *up, *down, *mlp_norm;
} bert_names;

/* Fills the body's layers, which are under PATH.INDEX. */
void bert_add_layers(spec_builder *b, const char *path, const bert_names *names, attention_block attention,
                     uint32_t inner);

#endif
