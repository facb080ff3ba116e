/* The executor: a worker's child process, which runs its jobs one at a time and keeps the model loaded
 * between them. A crash or a long step here never silences the worker. It dies with its worker, however that
 * ends. */
#ifndef DROVER_WORKER_EXECUTOR_EXECUTOR_H
#define DROVER_WORKER_EXECUTOR_EXECUTOR_H

#include "common/error.h"

/* Serves the worker at the other end of CHANNEL_EXECUTOR_FD until it hangs up. */
drover_status executor_main(drover_error *err);

#endif
