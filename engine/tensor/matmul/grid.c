#include "engine/tensor/matmul/grid.h"

#include "engine/kernels/kernels.h"

enum {
    MIN_SHARE_TERMS = 1 << 17,
    ROW_UNIT = 2, /* of a share: tiles of an odd height are slow */
    /* A block also has to fetch its part of b and of a, which costs about as much as this many more. */
    FETCH_ROWS = 12,
    FETCH_COLS = 4
};

static size_t parts_of(size_t total, size_t size) {
    return (total + size - 1) / size;
}

static size_t share_row(const matmul_grid *grid, size_t share) {
    return kernel_min(parts_of(grid->rows, ROW_UNIT) * share / grid->row_shares * ROW_UNIT, grid->rows);
}

/* Takes the shape whose largest share is done soonest. Of those with as many shares across, the one with the
 * most down is the only one worth trying. */
size_t grid_share_out(matmul_grid *grid, size_t depth, size_t threads) {
    /* A product of very few rows costs what it takes to read b. */
    size_t terms = (grid->rows + KERNEL_TILE_ROWS) * grid->panels * KERNEL_PANEL * depth;
    size_t shares = kernel_min(threads, 1 + terms / MIN_SHARE_TERMS);
    size_t tiles = parts_of(grid->rows, KERNEL_TILE_ROWS), least = SIZE_MAX;
    for (matmul_grid g = *grid; g.row_shares < kernel_min(shares, tiles);) {
        g.panel_shares = kernel_min(shares / (g.row_shares + 1), g.panels);
        g.row_shares = kernel_min(shares / g.panel_shares, tiles);
        size_t rows = kernel_min(parts_of(g.rows, ROW_UNIT * g.row_shares) * ROW_UNIT, g.rows);
        size_t panels = parts_of(g.panels, g.panel_shares);
        g.down = parts_of(rows, g.block_rows);
        g.across = parts_of(panels, g.block_panels);
        size_t cost = (rows + g.down * FETCH_ROWS) * (panels * KERNEL_PANEL + g.across * FETCH_COLS);
        if (cost < least) {
            least = cost;
            *grid = g;
        }
    }
    return grid->row_shares * grid->panel_shares * grid->down * grid->across;
}

grid_cell grid_cell_at(const matmul_grid *grid, size_t task) {
    size_t share = task / grid->across, block = task % grid->across; /* so far, of blocks as tall as c */
    grid_cell cell = {.rows = grid->rows};
    /* Decoding's blocks are so small that the divisions would show. */
    if (grid->row_shares * grid->down > 1) {
        size_t down = share % grid->down, row_share = share / grid->down % grid->row_shares;
        size_t top = share_row(grid, row_share), bottom = share_row(grid, row_share + 1);
        size_t rows = kernel_round_up(parts_of(bottom - top, grid->down), KERNEL_TILE_ROWS);
        cell.row = kernel_min(top + down * rows, bottom);
        cell.rows = kernel_min(bottom - cell.row, rows);
        share /= grid->row_shares * grid->down;
    }
    cell.share_end = grid->panels * (share + 1) / grid->panel_shares;
    cell.first =
        kernel_min(grid->panels * share / grid->panel_shares + block * grid->block_panels, cell.share_end);
    cell.end = kernel_min(cell.first + grid->block_panels, cell.share_end);
    return cell;
}
