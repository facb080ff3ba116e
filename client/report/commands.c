/* A browser cannot hold the rows of the largest command sweeps. */
#include "client/report/part.h"

#define MOST_ROWS 20000

static bool comes_first(const json_t *row) {
    return json_get_text(row, "precision", NULL) || json_get_text(row, "error", NULL) ||
           json_is_true(json_object_get(row, "regression"));
}

json_t *commands_abridge(json_t *summary) {
    const json_t *rows = json_object_get(summary, "sweep");
    size_t count = json_array_size(rows);
    if (count <= MOST_ROWS)
        return json_incref(summary);
    json_t *copy = json_copy(summary), *kept = json_array();
    bool whole = true;
    for (int first = 1; first >= 0; first--)
        for (size_t i = 0; whole && i < count && json_array_size(kept) < MOST_ROWS; i++)
            if (comes_first(json_array_get(rows, i)) == first)
                whole = json_array_append(kept, json_array_get(rows, i)) == 0;
    json_t *changes = json_pack("{so sI}", "sweep", kept, "rows_left_out", (json_int_t)(count - MOST_ROWS));
    if (json_object_update_new(copy, changes) == 0 && whole)
        return copy;
    json_decref(copy);
    return NULL;
}
