/* The rows of a dataset, wherever its `path` leads: a file, a list, a glob, a folder or a data set on the
 * hub.
 *
 * Files are read one after another. Rows stream through in that order, unless `sort_by` holds them all first;
 * `offset` and `limit` then apply to the whole, and last `holdout` and `sample`, which read the files twice.
 * A row lives only during its visit: data_copy keeps one.
 */
#ifndef DROVER_CLIENT_DATASET_DATASET_H
#define DROVER_CLIENT_DATASET_DATASET_H

#include "client/data/data.h"
#include "client/dataset/files.h"
#include "client/dataset/unused.h"

#define DATASET_MAX_ROWS 50000000

/* Set the first group and leave the rest zero. */
typedef struct {
    const config_dataset *dataset; /* Made by hand, it needs only `path`. */
    /* The columns that the visitor may ask for. They tell a table's header from its title. */
    config_strings wanted;
    config_strings optional; /* Those that it uses if they are there. */
    bool whole_rows;         /* Otherwise a column that is not wanted may read as null. */
    bool unlimited; /* The visitor keeps nothing, so there is no limit on rows or on a text file's size. */
    bool by_class;  /* holdout and sample draw from each class in proportion. */
    data_visit *visit;
    void *user;
    dataset_unused *unused; /* Or NULL. Gets the columns that a visit did not take (see data_take). */

    dataset_files files;
    size_t file;              /* During a visit, the row's: an index into `files`. */
    size_t file_rows;         /* Rows read from the files; reading may stop at offset + limit. */
    size_t rows;              /* Visited so far, with the one in hand. */
    size_t held_out, undrawn; /* The rows that holdout sets aside, and those that sample then leaves. */
} dataset_reader;

/* An error from `visit` gets the row's file and line put before it. No row to visit is an error too. Free the
 * reader after a failure as well. */
drover_status dataset_read(dataset_reader *reader, drover_error *err);
void dataset_reader_free(dataset_reader *reader);

#endif
