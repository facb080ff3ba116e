/* DeBERTa-v3: BERT's layer, whose scores also depend on an embedding of the distance between two tokens. */
#include "engine/models/families/bert.h"

#include "engine/kernels/portable_math.h"

#include <math.h>
#include <string.h>

enum { MAX_POSITIONS = 1 << 16 };

/* Whether a list, or a string such as "p2c|c2p", names the word. */
static bool names(const spec_builder *b, const char *key, const char *word) {
    const json_t *list = json_object_get(b->config, key);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_is_string(json_array_get(list, i)) &&
            strcmp(json_string_value(json_array_get(list, i)), word) == 0)
            return true;
    return strcasestr(json_get_text(b->config, key, ""), word) != NULL;
}

/* A size whose usual way to be off is 0 or -1. */
static uint32_t optional_size(spec_builder *b, const char *key, uint32_t otherwise) {
    return spec_integer(b, key, 0) > 0 ? spec_size(b, key, 0, SPEC_MAX_SIZE) : otherwise;
}

/* Distances up to `exact` have a bucket each, and those from there to `farthest` share as many again, on a
 * logarithmic scale. In fp32, as PyTorch has it, since ceil makes the rounding count. */
static double bucket_of(uint32_t distance, uint32_t exact, uint32_t farthest) {
    if (exact == 0 || distance <= exact)
        return distance;
    float share = (float)portable_log((float)distance / (float)exact) /
                  (float)portable_log((float)((farthest - 1.0) / exact));
    return ceilf(share * (float)(exact - 1)) + (float)exact;
}

static void add_relative(spec_builder *b) {
    model_spec *spec = b->spec;
    uint32_t positions = spec->info.max_positions,
             farthest = optional_size(b, "max_relative_positions", positions);
    uint32_t buckets = optional_size(b, "position_buckets", 0), span = buckets ? buckets : farthest;
    if (buckets == 1 || (buckets && farthest <= buckets / 2 + 1))
        spec_refuse(b, "position_buckets must be from 2 to below twice max_relative_positions");
    uint32_t *table = ARENA_NEW(&spec->memory, uint32_t, 2 * (size_t)positions);
    for (uint32_t distance = 0; table && b->status == DROVER_OK && distance < positions; distance++) {
        double bucket = bucket_of(distance, buckets / 2, farthest);
        table[positions + distance] = (uint32_t)fmin(span + bucket, 2 * span - 1);
        table[positions - distance] = (uint32_t)fmax(span - bucket, 0);
    }
    spec->relative.buckets = table ? table + positions : NULL;
    spec_enter(b, "deberta.encoder");
    spec->relative.table = spec_add_table(b, "rel_embeddings", 2 * span, PACKED_TABLE);
    if (names(b, "norm_rel_ebd", "layer_norm"))
        spec->relative.norm = spec_add_norm(b, "LayerNorm", spec->info.hidden_size);
}

/* DeBERTa-v2's own checkpoints have a convolution, and other settings are in no released model. */
static void refuse_variants(spec_builder *b, uint32_t head_size) {
    uint32_t hidden = b->spec->info.hidden_size;
    if (!spec_flag(b, "relative_attention", false) || !spec_flag(b, "share_att_key", false))
        spec_refuse(b, "relative_attention and share_att_key must be true");
    if (!names(b, "pos_att_type", "c2p") || !names(b, "pos_att_type", "p2c"))
        spec_refuse(b, "pos_att_type must name both c2p and p2c");
    spec_refuse_set(b, "conv_kernel_size");
    if (optional_size(b, "embedding_size", hidden) != hidden ||
        optional_size(b, "pooler_hidden_size", hidden) != hidden ||
        optional_size(b, "attention_head_size", head_size) != head_size)
        spec_refuse(
            b, "embedding_size, pooler_hidden_size and attention_head_size must follow from hidden_size");
}

void spec_deberta(spec_builder *b) {
    static const char *const default_targets[] = {"query_proj", "value_proj", NULL};
    static const bert_names layer = {"attention.self.query_proj",
                                     "attention.self.key_proj",
                                     "attention.self.value_proj",
                                     "attention.output.dense",
                                     "attention.output.LayerNorm",
                                     "intermediate.dense",
                                     "output.dense",
                                     "output.LayerNorm"};
    model_spec *spec = b->spec;
    spec_stack *body = &spec->body;
    spec->info.kind = DROVER_MODEL_ENCODER;
    spec->info.hidden_size = spec_size(b, "hidden_size", 1536, SPEC_MAX_SIZE);
    spec->info.vocab_size = spec_size(b, "vocab_size", 128100, SPEC_MAX_SIZE);
    spec->info.max_positions = spec_size(b, "max_position_embeddings", 512, MAX_POSITIONS);
    spec->default_targets = default_targets;
    spec->layer = layer_post_norm;
    spec_padding(b, 0);
    b->norm =
        (norm_layer){.epsilon = (float)spec_positive(b, b->config, "layer_norm_eps", 1e-7), .centre = true};
    b->activation = spec_activation(b, "hidden_act", "gelu");

    attention_block attention = spec_even_heads(b, "num_attention_heads", 24);
    attention.scale = (float)(1 / sqrt(3.0 * attention.head_size)); /* a score has three terms */
    refuse_variants(b, attention.head_size);
    if (!spec_begin_stack(b, body, spec_size(b, "num_hidden_layers", 24, SPEC_MAX_LAYERS)))
        return;

    spec_enter(b, "deberta.embeddings");
    body->tokens = spec_add_tokens(b, "word_embeddings", false);
    if (spec_flag(b, "position_biased_input", true))
        body->positions = spec_add_table(b, "position_embeddings", spec->info.max_positions, PACKED_TABLE);
    uint32_t types = optional_size(b, "type_vocab_size", 0);
    body->types = types ? spec_add_table(b, "token_type_embeddings", types, PACKED_TABLE) : NULL;
    body->embedding_norm = spec_add_norm(b, "LayerNorm", spec->info.hidden_size);
    add_relative(b);
    bert_add_layers(b, "deberta.encoder.layer", &layer, attention,
                    spec_size(b, "intermediate_size", 6144, SPEC_MAX_SIZE));
    spec_add_classifier(b, "pooler.dense", spec_activation(b, "pooler_hidden_act", "gelu"), "classifier");
}
