/* The order in which inference takes rows. A decoder's are sorted by their tokens, which puts each
 * beside the row that it shares most with. */
#ifndef DROVER_ENGINE_EVAL_ORDER_H
#define DROVER_ENGINE_EVAL_ORDER_H

#include "engine/models/batch.h"

typedef struct {
    batch_row *rows; /* the caller's to free() */
    size_t count;
} row_order;

/* With `graded_only`, a row ends before its last graded token, and is left out if it has none. */
drover_status order_rows(const model_spec *spec, const drover_example *examples, size_t count,
                         bool graded_only, row_order *order, drover_error *err);

/* How many rows from `first` make the next pass: that one, and up to BATCH_PASS_TOKENS more. */
size_t order_next_pass(const row_order *order, size_t first);

#endif
