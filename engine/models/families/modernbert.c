/* ModernBERT: an encoder with a decoder's parts. Two layers in three see only a window on either side. */
#include "engine/models/builder/builder.h"

#include <string.h>

static void add_layer(spec_builder *b, transformer_layer *layer, uint32_t index) {
    uint32_t hidden = b->spec->info.hidden_size,
             inner = spec_size(b, "intermediate_size", 1152, SPEC_MAX_SIZE);
    bool attention_bias = spec_flag(b, "attention_bias", false), mlp_bias = spec_flag(b, "mlp_bias", false);
    /* local_attention spans both sides, and sliding_window, which wins, one. */
    uint32_t reach = spec_window(b, spec_size(b, "local_attention", 128, SPEC_MAX_SIZE) / 2);
    bool slides = index % spec_size(b, "global_attn_every_n_layers", 3, SPEC_MAX_SIZE) != 0;
    layer->self.window = spec_layer_window(b, index, slides, reach + 1);
    layer->self.rope = layer->self.window ? LAYER_LOCAL_ROPE : LAYER_ROPE;
    if (index > 0) /* the first follows the embeddings' norm */
        layer->self.norm = spec_add_norm(b, "attn_norm", hidden);
    layer->self.qkv = spec_add_linear(b, "attn.Wqkv", hidden, 3 * hidden, attention_bias);
    layer->self.out = spec_add_linear(b, "attn.Wo", hidden, hidden, attention_bias);
    layer->mlp.norm = spec_add_norm(b, "mlp_norm", hidden);
    layer->mlp.gate_up = spec_add_linear(b, "mlp.Wi", hidden, 2 * inner, mlp_bias);
    layer->mlp.down = spec_add_linear(b, "mlp.Wo", inner, hidden, mlp_bias);
}

/* The masked LM's head.dense and head.norm serve the classifier too, and PEFT saves neither. */
static void add_classifier(spec_builder *b) {
    spec_classifier *classifier = &b->spec->classifier;
    const char *pooling = json_get_text(b->config, "classifier_pooling", "cls");
    classifier->mean = strcmp(pooling, "mean") == 0;
    if (!classifier->mean && strcmp(pooling, "cls") != 0)
        spec_refuse(b, "classifier_pooling \"%s\" is not supported", pooling);
    classifier->fixed_dense = true;
    b->unbiased_dense = !spec_flag(b, "classifier_bias", false);
    spec_add_classifier(b, "head.dense", spec_activation(b, "classifier_activation", "gelu"), "classifier");
    if (classifier->dense)
        classifier->norm = spec_add_norm(b, "head.norm", b->spec->info.hidden_size);
}

void spec_modernbert(spec_builder *b) {
    /* PEFT has no default for this family; this holds what BERT's are. */
    static const char *const default_targets[] = {"Wqkv", NULL};
    model_spec *spec = b->spec;
    spec_stack *body = &spec->body;
    spec->info.kind = DROVER_MODEL_ENCODER;
    spec->info.hidden_size = spec_size(b, "hidden_size", 768, SPEC_MAX_SIZE);
    spec->info.vocab_size = spec_size(b, "vocab_size", 50368, SPEC_MAX_SIZE);
    spec->info.max_positions = spec_size(b, "max_position_embeddings", 8192, SPEC_MAX_SIZE);
    spec->default_targets = default_targets;
    spec->layer = layer_pre_norm;
    spec_padding(b, 50283);
    b->norm = (norm_layer){.epsilon = (float)spec_positive(b, b->config, "norm_eps", 1e-5), .centre = true};
    b->unbiased_norms = !spec_flag(b, "norm_bias", false);
    b->activation = spec_activation(b, "hidden_activation", "gelu");

    attention_block attention = spec_even_heads(b, "num_attention_heads", 12);
    spec_refuse_head_dim(b, attention.head_size);
    spec->ropes[LAYER_ROPE] = spec_rope(
        b, attention.head_size, (rope_keys){"global_rope_theta", 16e4, .layer_type = "full_attention"});
    spec->ropes[LAYER_LOCAL_ROPE] = spec_rope(
        b, attention.head_size, (rope_keys){"local_rope_theta", 1e4, .layer_type = "sliding_attention"});
    if (json_is_null(json_object_get(b->config, "local_rope_theta")))
        spec_refuse(b, "local_rope_theta: null is not supported");
    if (!spec_begin_stack(b, body, spec_size(b, "num_hidden_layers", 22, SPEC_MAX_LAYERS)))
        return;

    spec_enter(b, "model");
    body->tokens = spec_add_tokens(b, "embeddings.tok_embeddings", false);
    body->embedding_norm = spec_add_norm(b, "embeddings.norm", spec->info.hidden_size);
    body->final_norm = spec_add_norm(b, "final_norm", spec->info.hidden_size);
    for (uint32_t i = 0; i < body->layer_count; i++) {
        spec_enter_layer(b, "model.layers", i);
        body->layers[i].self = attention;
        add_layer(b, &body->layers[i], i);
    }
    add_classifier(b);
}
