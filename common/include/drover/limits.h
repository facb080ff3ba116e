/* Limits that the engine and a cluster have in common. */
#ifndef DROVER_LIMITS_H
#define DROVER_LIMITS_H

/* The processes that hold one model between them, and those that work on one stage in all. */
#define DROVER_MAX_TEAM 64

#endif
