/* The record of each ended run, which outlasts the run itself. The rules of store.h hold. */
#ifndef DROVER_COORDINATOR_STORE_HISTORY_H
#define DROVER_COORDINATOR_STORE_HISTORY_H

#include "coordinator/store/store.h"

/* Replaces the run's record, as after a retry. */
void store_write_history(state_store *store, uint64_t run, const char *name, store_bytes record);
bool store_has_history(state_store *store, uint64_t run);

/* The record of the latest run of this name before `*run`, which becomes that run; or none. */
store_bytes store_read_history(state_store *store, const char *name, uint64_t *run, arena *memory);
/* The `most` names that were used last. */
const char **store_read_history_names(state_store *store, uint32_t most, arena *memory, size_t *count);

#endif
