/* A command's `files`, folders included, as blobs. */
#ifndef DROVER_CLIENT_PREPARE_SWEEP_COMMAND_FILES_H
#define DROVER_CLIENT_PREPARE_SWEEP_COMMAND_FILES_H

#include "client/prepare/preparer.h"

/* Sets the sweep's files, and its job's executables and empty folders. */
drover_status command_files_add(preparer *p, Drover__CommandSweep *sweep, drover_error *err);

#endif
