#include "coordinator/plan/evaluation/shards.h"

/* A counting sort, which keeps the file's order within a group. */
static drover_status order_by_group(const uint32_t *groups, size_t count, arena *memory, uint32_t *rows,
                                    drover_error *err) {
    for (uint32_t i = 0; !groups && i < count; i++)
        rows[i] = i;
    if (!groups)
        return DROVER_OK;
    uint32_t *next = ARENA_NEW(memory, uint32_t, count + 1);
    if (!next)
        return error_memory(err);
    for (size_t i = 0; i < count; i++) {
        if (groups[i] >= count)
            return error_input(err, "row %zu is in group %u, of only %zu rows", i, groups[i], count);
        next[groups[i] + 1]++;
    }
    for (size_t i = 0; i < count; i++)
        next[i + 1] += next[i];
    for (size_t i = 0; i < count; i++)
        rows[next[groups[i]]++] = (uint32_t)i;
    return DROVER_OK;
}

drover_status row_shards_make(const uint32_t *groups, const uint32_t *costs, size_t row_count,
                              uint32_t shard_rows, arena *memory, row_shards *out, drover_error *err) {
    if (row_count == 0 || shard_rows == 0)
        return error_input(err, "a task and its shards need at least one row");
    size_t wanted = (row_count + shard_rows - 1) / shard_rows;
    uint32_t *rows = ARENA_NEW(memory, uint32_t, row_count);
    size_t *starts = ARENA_NEW(memory, size_t, wanted + 1);
    if (!rows || !starts)
        return error_memory(err);
    TRY(order_by_group(groups, row_count, memory, rows, err));

    double left = 0;
    for (size_t i = 0; i < row_count; i++)
        left += costs[i];
    size_t count = 0;
    double room = 0;
    for (size_t start = 0, end = 0; start < row_count; start = end) {
        double cost = costs[rows[end++]];
        while (groups && end < row_count && end - start < shard_rows &&
               groups[rows[end]] == groups[rows[start]])
            cost += costs[rows[end++]];
        /* Each shard aims at an equal share of what is left, and takes a group if most of that fits. */
        if (count < wanted && (count == 0 || cost / 2 > room || row_count - start <= wanted - count)) {
            room = left / (double)(wanted - count);
            starts[count++] = start;
        }
        room -= cost;
        left -= cost;
    }
    starts[count] = row_count;
    *out = (row_shards){rows, starts, count};
    return DROVER_OK;
}
