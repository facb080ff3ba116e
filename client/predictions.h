/* A file of predictions that grows a piece at a time, in the folder FILE.drover, and takes its name once
 * whole.
 *
 * A journal there has each piece's hash and where its lines end, written after the lines are durable. A later
 * start keeps the pieces that it meets again in the same order, and cuts off the rest. So it resumes after a
 * kill, or after a bad row is mended, and never keeps a line that another model, option or input gave.
 */
#ifndef DROVER_CLIENT_PREDICTIONS_H
#define DROVER_CLIENT_PREDICTIONS_H

#include "common/file.h"
#include "common/hash.h"

typedef struct {
    const char *path; /* Borrowed. */
    char folder[PATH_MAX], lines_path[PATH_MAX];
    int journal_fd, lines_fd;
    uint64_t pieces, rows, bytes; /* Kept or added so far. */
} predictions;

/* Locks the folder against another process. Close it after a failure too. */
drover_status predictions_open(predictions *p, const char *path, drover_error *err);
void predictions_close(predictions *p);

/* Whether the next piece is there already. If so, it counts as added. Ask only until the first no. */
bool predictions_keep(predictions *p, const hash256 *piece, size_t rows);
/* Appends the piece's samples, whose `index` starts from 0. */
drover_status predictions_add(predictions *p, const hash256 *piece, size_t rows, const char *samples_path,
                              drover_error *err);
/* Gives the file its name, and removes the folder. */
drover_status predictions_finish(predictions *p, drover_error *err);

#endif
