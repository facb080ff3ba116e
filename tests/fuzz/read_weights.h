/* Opens bytes as a weights file, and reads the start and the end of every tensor in it. */
#ifndef DROVER_TESTS_FUZZ_READ_WEIGHTS_H
#define DROVER_TESTS_FUZZ_READ_WEIGHTS_H

#include <stdlib.h>

#include "engine/formats/weights.h"
#include "tests/fuzz/fuzz.h"

static inline void fuzz_read_weights(char *name, const uint8_t *data, size_t size) {
    drover_file file = {name, fuzz_file(name, data, size)};
    drover_error err;
    weights *w;
    if (weights_open(&(drover_files){NULL, &file, 1}, "model", &w, &err) != DROVER_OK)
        return;
    for (size_t i = 0; i < weights_count(w); i++) {
        const weights_tensor *tensor = weights_at(w, i);
        size_t rows = tensor->rows < 8 ? tensor->rows : 8;
        float *values =
            tensor->row_elements <= 65536 ? malloc(rows * tensor->row_elements * sizeof *values + 1) : NULL;
        if (values && weights_read_f32(w, tensor, tensor->rows - rows, rows, values, &err) == DROVER_OK)
            (void)weights_read_f32(w, tensor, 0, rows, values, &err);
        free(values);
    }
    weights_close(w);
}

#endif
