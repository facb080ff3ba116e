/* How a product's outputs are cut: into a share for each thread, and each share into blocks, which are the
 * tasks. Shares are numbered along the weights. Private to the matmul files. */
#ifndef DROVER_ENGINE_TENSOR_MATMUL_GRID_H
#define DROVER_ENGINE_TENSOR_MATMUL_GRID_H

#include <stddef.h>

typedef struct {
    size_t rows, panels;
    size_t block_rows, block_panels; /* the most */
    size_t row_shares, panel_shares;
    size_t down, across; /* the blocks of the largest share */
} matmul_grid;

/* Fills in the last four, for outputs of `depth` terms. Returns the number of tasks. */
size_t grid_share_out(matmul_grid *grid, size_t depth, size_t threads);

/* A block, which may be empty in a smaller share. */
typedef struct {
    size_t row, rows;
    size_t first, end, share_end; /* in panels */
} grid_cell;

grid_cell grid_cell_at(const matmul_grid *grid, size_t task);

#endif
