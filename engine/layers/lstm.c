#include "engine/layers/nets.h"

tensor *layer_lstm(drover_context *ctx, const lstm_layer *layer, tensor *x, const uint32_t *starts,
                   size_t steps) {
    size_t width = layer->hidden->cols;
    tensor *fed = ops_dense(ctx, x, layer->input, NULL); /* the inputs' share of every step's gates */
    recurrent_weight *hidden = nets_recurrent_weight(ctx, layer->hidden, layer->bias, x->rows);
    tensor **states = step_alloc(ctx, steps, sizeof(tensor *));
    tensor *state = nets_zeros(ctx, x->dtype, starts[1], 2 * width);
    for (size_t t = 0; states && t < steps; t++) {
        size_t rows = starts[t + 1] - starts[t];
        state = tensor_rows(ctx, state, 0, rows);
        tensor *gates = nets_recurrent_product(ctx, hidden, tensor_columns(ctx, state, 0, width), NULL,
                                               tensor_rows(ctx, fed, starts[t], rows));
        state = states[t] = nets_lstm_cell(ctx, gates, tensor_columns(ctx, state, width, width));
    }
    return nets_stack_rows(ctx, states, steps);
}
