#ifndef DROVER_CLIENT_FETCH_H
#define DROVER_CLIENT_FETCH_H

#include "client/session.h"

/* Writes a run's output folder, with its report, and removes what an earlier run left stale there. A NULL
 * `*folder` becomes the config's output_dir, if that lies below the current folder, or else runs/<name>.
 * `*reply` and that name are made in `memory`. */
drover_status fetch_run(session *s, uint64_t run, const char **folder, arena *memory,
                        const Drover__FetchReply **reply, drover_error *err);

#endif
