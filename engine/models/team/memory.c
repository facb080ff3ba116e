/* What a model takes of each process of a team. */
#include "engine/models/team/team.h"

#include "engine/tensor/team/requests.h"

/* The copies of a request and of its reply that lie between the engine and the network. */
#define BYTES_IN_FLIGHT ((uint64_t)8 * TEAM_PIECE_FLOATS * sizeof(float))

/* What is left of a training pass's activations when it keeps each layer's input, and all of one layer. */
static uint64_t recomputed_bytes(const drover_model_info *info, uint64_t tokens, uint64_t whole) {
    enum { LAYERS_AT_ONCE = 3 }; /* one, with the gradients and the scratch of its backward pass */
    const model_spec *spec = spec_of(info);
    uint64_t logits =
        spec->lm_head ? kernel_min(tokens, OPS_LOGIT_ROWS) * info->vocab_size * sizeof(float) : 0;
    uint64_t kept = logits + (whole - logits) / (info->layers + 2) * LAYERS_AT_ONCE +
                    tokens * info->layers * info->hidden_size * sizeof(float);
    return spec->relative.table || kept > whole ? whole : kept;
}

/* However large the team, its captain may hold one piece of each matrix. */
static uint64_t divided_rows(const parameter *p) {
    return team_cuts(p) && p->rows > PACKED_PIECE ? p->rows - PACKED_PIECE : 0;
}

drover_team_bytes drover_model_team_bytes(const drover_model_info *info, drover_precision precision,
                                          uint64_t tokens, bool training) {
    const model_spec *spec = spec_of(info);
    precision = drover_precision_resolve(precision, info->stored_dtype);
    uint64_t divided = 0;
    for (const parameter *p = spec->parameters; p < spec->parameters + spec->parameter_count; p++)
        divided += spec_parameter_bytes(spec, p, precision, training) / p->rows * divided_rows(p);
    uint64_t bytes = drover_model_memory_bytes(info, precision, tokens, training);
    if (training) {
        uint64_t weights_only = drover_model_memory_bytes(info, precision, 0, true);
        bytes = weights_only + recomputed_bytes(info, tokens, bytes - weights_only);
    }
    return (drover_team_bytes){bytes - divided + BYTES_IN_FLIGHT, divided};
}
