#include "engine/eval/order.h"

#include "common/error.h"

#include <stdlib.h>

drover_status order_rows(const model_spec *spec, const drover_example *examples, size_t count,
                         bool graded_only, row_order *order, drover_error *err) {
    *order = (row_order){.rows = calloc(count + 1, sizeof *order->rows)};
    if (!order->rows)
        return error_memory(err);
    for (size_t i = 0; i < count; i++) {
        uint32_t length = graded_only ? batch_graded_length(&examples[i]) : examples[i].length;
        if (length > 0)
            order->rows[order->count++] = (batch_row){.example = &examples[i], .length = length};
    }
    if (spec->info.kind != DROVER_MODEL_DECODER)
        return DROVER_OK;
    qsort(order->rows, order->count, sizeof *order->rows, batch_compare_rows);
    for (batch_row *row = order->rows + 1; row < order->rows + order->count; row++)
        row->shared = batch_shared(spec, row - 1, row);
    return DROVER_OK;
}

size_t order_next_pass(const row_order *order, size_t first) {
    const batch_row *rows = order->rows;
    size_t end = first + 1;
    for (size_t tokens = 0; end < order->count; end++) {
        /* A row that adds no token still has a result, so it counts as one. */
        tokens += rows[end].length > rows[end].shared ? rows[end].length - rows[end].shared : 1;
        if (tokens > BATCH_PASS_TOKENS)
            break;
    }
    if (end == order->count)
        return end - first;
    /* What the next pass's first row shares is computed again, so cut where that is least. */
    size_t cut = end;
    for (size_t i = end - 1; i > first + (end - first) / 2; i--)
        if (rows[i].shared < rows[cut].shared)
            cut = i;
    return cut - first;
}
