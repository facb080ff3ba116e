/* A file of unlabelled rows as a series of submissions, each an evaluation of the next rows. Only one is in
 * memory at a time. */
#ifndef DROVER_CLIENT_PREPARE_PREDICT_H
#define DROVER_CLIENT_PREPARE_PREDICT_H

#include "client/prepare/prepare.h"

/* What is zero here is taken from how the model was trained, or has a default. */
typedef struct {
    const char *model, *adapter; /* One may be NULL. */
    config_dataset input;
    drover_precision precision;
    uint32_t max_length, max_new_tokens, piece_rows, tensor_parallel;
} predict_options;

typedef struct predictor predictor;

/* Finds the model, and checks the options against it. Close it after a failure too. */
drover_status predictor_open(const predict_options *options, predictor **opened, drover_error *err);
void predictor_close(predictor *p);

/* Equal pieces have equal submissions. The run's samples are its one file in tasks/ that ends in .jsonl. */
typedef drover_status predict_visit(void *user, const preparation *piece, size_t rows, drover_error *err);

/* Reads the input to its end, and logs any warnings on it. */
drover_status predictor_read(predictor *p, predict_visit *visit, void *user, drover_error *err);

#endif
