/* `search`: variants that are drawn rather than crossed, and successive halving over either kind. */
#ifndef DROVER_CLIENT_CONFIG_SECTIONS_SEARCH_H
#define DROVER_CLIENT_CONFIG_SECTIONS_SEARCH_H

#include "client/config/types.h"

typedef struct {
    const char *where;
    uint32_t factor;
    uint32_t rungs;    /* 0: as many as there can be. */
    const char *stage; /* Or NULL. */
} config_halving;

typedef struct {
    const char *where;
    uint32_t trials; /* 0 exactly when there is no space. */
    uint64_t seed;
    const struct config_node *space;
    const config_halving *halving; /* Or NULL. */
} config_search;

#endif
