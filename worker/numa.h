/* Keeping each job on as few NUMA nodes as hold its threads, so that its memory is near them. */
#ifndef DROVER_WORKER_NUMA_H
#define DROVER_WORKER_NUMA_H

#include <stdint.h>
#include <sys/types.h>

typedef struct numa_map numa_map;
/* A bit for each node on which this process may run, of the first 64. */
typedef uint64_t numa_nodes;

/* NULL where there is no choice to make; the others then do nothing. */
numa_map *numa_open(void);
void numa_close(numa_map *map);

/* Chooses nodes for a job and counts it on them. They are `preferred` if those have room. */
numa_nodes numa_take(numa_map *map, uint32_t threads, numa_nodes preferred);
void numa_give_back(numa_map *map, uint32_t threads, numa_nodes nodes);

/* The process's threads, and its children, then run there, and the memory that they touch is taken there. */
void numa_bind(const numa_map *map, pid_t process, numa_nodes nodes);

#endif
