/* One product for each attention head: y_h = x_h table_h', so dx_h = dy_h table_h and dtable_h = dy_h' x_h.
 */
#include "engine/ops/tape.h"
#include "engine/tensor/matmul/matmul.h"

typedef struct {
    tensor *x, *table;
    size_t heads;
} head_products;

static void products_backward(drover_context *ctx, const void *saved, const tensor *y, float *dy) {
    const head_products *op = saved;
    size_t size = op->x->cols / op->heads, entries = op->table->rows;
    float_rows x = tensor_input(ctx, op->x), table = tensor_input(ctx, op->table);
    float_rows dx = op->x->needs_grad ? tape_grad(ctx, op->x) : (float_rows){0};
    float_rows dtable = op->table->needs_grad ? tape_grad(ctx, op->table) : (float_rows){0};
    for (size_t head = 0, col = 0; head < op->heads && !context_failed(ctx); head++, col += size) {
        const float *dy_head = dy + head * entries;
        if (dx.data)
            matmul(ctx, &(matmul_args){y->rows, size, entries, matrix_plain(dy_head, y->cols),
                                       .b = matrix_plain(table.data + col, table.stride),
                                       .c = {dx.data + col, dx.stride}, .accumulate = true});
        if (dtable.data)
            matmul(ctx, &(matmul_args){entries, size, y->rows, matrix_transposed(dy_head, y->cols),
                                       .b = matrix_plain(x.data + col, x.stride),
                                       .c = {dtable.data + col, dtable.stride}, .accumulate = true});
    }
    tape_release(ctx, dy, y->rows, y->cols);
}

tensor *ops_head_products(drover_context *ctx, tensor *x, tensor *table, size_t heads) {
    size_t size = x->cols / heads, entries = table->rows;
    tensor *y = tensor_new(ctx, DROVER_DTYPE_FP32, x->rows, heads * entries);
    if (tape_wants(ctx, x) || tape_wants(ctx, table))
        tape_record(ctx, y, products_backward, &(head_products){x, table, heads}, sizeof(head_products));
    float_rows a = tensor_input(ctx, x), b = tensor_input(ctx, table), c = tensor_output(ctx, y);
    for (size_t head = 0, col = 0; head < heads && !context_failed(ctx); head++, col += size)
        matmul(ctx, &(matmul_args){x->rows, entries, size, matrix_plain(a.data + col, a.stride),
                                   .b = matrix_transposed(b.data + col, b.stride),
                                   .c = {c.data + head * entries, c.stride}});
    return tensor_commit(ctx, y, c);
}
