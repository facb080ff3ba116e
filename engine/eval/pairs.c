#include <drover/preference.h>

#include "engine/kernels/float_mode.h"
#include "engine/models/forward.h"

#include <stdlib.h>

drover_status drover_eval_pairs(drover_model *model, const drover_example *pairs, size_t count, float *scores,
                                drover_error *err) {
    FLOAT_DEFAULTS;
    TRY(model_check_pairs(model, pairs, count, err));
    drover_example *rows = calloc(2 * count + 1, sizeof *rows);
    drover_likelihood *results = calloc(2 * count + 1, sizeof *results);
    for (size_t i = 0; rows && i < count; i++)
        batch_split_pair(&pairs[i], rows + 2 * i);
    drover_status status = rows && results
                               ? drover_eval_likelihood(model, rows, 2 * count, results, NULL, NULL, err)
                               : error_memory(err);
    for (size_t i = 0; status == DROVER_OK && i < 2 * count; i++)
        scores[i] = (float)results[i].log_likelihood;
    free(rows);
    free(results);
    return status;
}
