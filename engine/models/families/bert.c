/* BERT, RoBERTa, XLM-RoBERTa and DistilBERT. They have one kind of layer, under two sets of names. */
#include "engine/models/families/bert.h"

#include <string.h>

void bert_add_layers(spec_builder *b, const char *path, const bert_names *names, attention_block attention,
                     uint32_t inner) {
    uint32_t hidden = b->spec->info.hidden_size;
    for (uint32_t i = 0; i < b->spec->body.layer_count; i++) {
        transformer_layer *layer = &b->spec->body.layers[i];
        spec_enter_layer(b, path, i);
        layer->self = attention;
        layer->self.q = spec_add_linear(b, names->q, hidden, hidden, true);
        layer->self.k = spec_add_linear(b, names->k, hidden, hidden, true);
        layer->self.v = spec_add_linear(b, names->v, hidden, hidden, true);
        layer->self.out = spec_add_linear(b, names->out, hidden, hidden, true);
        layer->self.norm = spec_add_norm(b, names->attention_norm, hidden);
        layer->mlp.up = spec_add_linear(b, names->up, hidden, inner, true);
        layer->mlp.down = spec_add_linear(b, names->down, inner, hidden, true);
        layer->mlp.norm = spec_add_norm(b, names->mlp_norm, hidden);
    }
}

static void add_embeddings(spec_builder *b, const char *path) {
    model_spec *spec = b->spec;
    spec_stack *body = &spec->body;
    uint32_t positions = spec_size(b, "max_position_embeddings", 512, SPEC_MAX_SIZE);
    if (positions <= body->position_offset)
        spec_refuse(b, "max_position_embeddings must be above pad_token_id + 1");
    spec->info.max_positions = positions - body->position_offset;
    spec_enter(b, path);
    body->tokens = spec_add_tokens(b, "word_embeddings", false);
    body->positions = spec_add_table(b, "position_embeddings", positions, PACKED_TABLE);
    body->embedding_norm = spec_add_norm(b, "LayerNorm", spec->info.hidden_size);
}

void spec_bert(spec_builder *b) {
    static const char *const default_targets[] = {"query", "value", NULL};
    static const bert_names names = {.q = "attention.self.query",
                                     .k = "attention.self.key",
                                     .v = "attention.self.value",
                                     .out = "attention.output.dense",
                                     .attention_norm = "attention.output.LayerNorm",
                                     .up = "intermediate.dense",
                                     .down = "output.dense",
                                     .mlp_norm = "output.LayerNorm"};
    model_spec *spec = b->spec;
    bool roberta = strcmp(spec->info.family, "bert") != 0,
         english = strcmp(spec->info.family, "roberta") == 0;
    spec->info.kind = DROVER_MODEL_ENCODER;
    spec->info.hidden_size = spec_size(b, "hidden_size", 768, SPEC_MAX_SIZE);
    spec->info.vocab_size = spec_size(b, "vocab_size", english ? 50265 : 30522, SPEC_MAX_SIZE);
    spec->default_targets = default_targets;
    spec->layer = layer_post_norm;
    spec_padding(b, roberta);
    b->norm =
        (norm_layer){.epsilon = (float)spec_positive(b, b->config, "layer_norm_eps", 1e-12), .centre = true};
    b->activation = spec_activation(b, "hidden_act", "gelu");
    if (roberta) {
        spec->unnumbered_token = spec_token(b, "pad_token_id", 1);
        spec->body.position_offset = (uint32_t)spec->unnumbered_token + 1;
    }
    const char *numbering = json_get_text(b->config, "position_embedding_type", "absolute");
    if (strcmp(numbering, "absolute") != 0)
        spec_refuse(b, "position_embedding_type \"%s\" is not supported", numbering);
    spec_refuse_flag(b, "is_decoder");

    uint32_t inner = spec_size(b, "intermediate_size", 3072, SPEC_MAX_SIZE);
    uint32_t types = spec_size(b, "type_vocab_size", 2, SPEC_MAX_SIZE);
    attention_block attention = spec_even_heads(b, "num_attention_heads", 12);
    if (!spec_begin_stack(b, &spec->body, spec_size(b, "num_hidden_layers", 12, SPEC_MAX_LAYERS)))
        return;
    add_embeddings(b, roberta ? "roberta.embeddings" : "bert.embeddings");
    spec->body.types = spec_add_table(b, "token_type_embeddings", types, PACKED_TABLE);
    bert_add_layers(b, roberta ? "roberta.encoder.layer" : "bert.encoder.layer", &names, attention, inner);
    if (roberta)
        spec_add_classifier(b, "classifier.dense", OPS_TANH, "classifier.out_proj");
    else
        spec_add_classifier(b, "bert.pooler.dense", OPS_TANH, "classifier");
}

void spec_distilbert(spec_builder *b) {
    /* PEFT has no default for this family; these are what BERT's are. */
    static const char *const default_targets[] = {"q_lin", "v_lin", NULL};
    static const bert_names names = {.q = "attention.q_lin",
                                     .k = "attention.k_lin",
                                     .v = "attention.v_lin",
                                     .out = "attention.out_lin",
                                     .attention_norm = "sa_layer_norm",
                                     .up = "ffn.lin1",
                                     .down = "ffn.lin2",
                                     .mlp_norm = "output_layer_norm"};
    model_spec *spec = b->spec;
    spec->info.kind = DROVER_MODEL_ENCODER;
    spec->info.hidden_size = spec_size(b, "dim", 768, SPEC_MAX_SIZE);
    spec->info.vocab_size = spec_size(b, "vocab_size", 30522, SPEC_MAX_SIZE);
    spec->default_targets = default_targets;
    spec->layer = layer_post_norm;
    spec_padding(b, 0);
    b->norm = (norm_layer){.epsilon = 1e-12F, .centre = true};
    b->activation = spec_activation(b, "activation", "gelu");

    uint32_t inner = spec_size(b, "hidden_dim", 3072, SPEC_MAX_SIZE);
    attention_block attention = spec_even_heads(b, "n_heads", 12);
    if (!spec_begin_stack(b, &spec->body, spec_size(b, "n_layers", 6, SPEC_MAX_LAYERS)))
        return;
    add_embeddings(b, "distilbert.embeddings");
    bert_add_layers(b, "distilbert.transformer.layer", &names, attention, inner);
    spec_add_classifier(b, "pre_classifier", OPS_RELU, "classifier");
}
