#include "worker/numa.h"

#include <errno.h>
#include <hwloc.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "common/log.h"

#define MAX_NODES 64

struct numa_map {
    hwloc_topology_t topology;
    hwloc_cpuset_t cpus[MAX_NODES];
    double free_cpus[MAX_NODES]; /* negative where a node has more threads than CPUs */
    unsigned count;
};

static bool includes(numa_nodes nodes, unsigned node) {
    return nodes >> node & 1;
}

/* A CPU counts for the first node that lists it, since a node of memory alone lists its neighbours'. */
static void find_nodes(numa_map *map, hwloc_cpuset_t left) {
    for (hwloc_obj_t node = NULL; map->count < MAX_NODES && (node = hwloc_get_next_obj_by_type(
                                                                 map->topology, HWLOC_OBJ_NUMANODE, node));) {
        hwloc_cpuset_t cpus = hwloc_bitmap_intersects(node->cpuset, left) ? hwloc_bitmap_alloc() : NULL;
        if (!cpus)
            continue;
        hwloc_bitmap_and(cpus, node->cpuset, left);
        hwloc_bitmap_andnot(left, left, cpus);
        map->free_cpus[map->count] = hwloc_bitmap_weight(cpus);
        map->cpus[map->count++] = cpus;
    }
}

numa_map *numa_open(void) {
    numa_map *map = calloc(1, sizeof *map);
    hwloc_cpuset_t allowed = hwloc_bitmap_alloc();
    if (map && allowed && hwloc_topology_init(&map->topology) == 0 &&
        hwloc_topology_load(map->topology) == 0 &&
        hwloc_get_cpubind(map->topology, allowed, HWLOC_CPUBIND_THREAD) == 0)
        find_nodes(map, allowed);
    hwloc_bitmap_free(allowed);
    if (map && map->count > 1)
        return map;
    numa_close(map);
    return NULL;
}

void numa_close(numa_map *map) {
    if (!map)
        return;
    for (unsigned i = 0; i < map->count; i++)
        hwloc_bitmap_free(map->cpus[i]);
    if (map->topology)
        hwloc_topology_destroy(map->topology);
    free(map);
}

static double free_on(const numa_map *map, numa_nodes nodes) {
    double sum = 0;
    for (unsigned i = 0; i < map->count; i++)
        sum += includes(nodes, i) ? map->free_cpus[i] : 0;
    return sum;
}

static void count_threads(numa_map *map, double threads, numa_nodes nodes) {
    for (unsigned i = 0; i < map->count; i++)
        map->free_cpus[i] -= includes(nodes, i) ? threads / __builtin_popcountll(nodes) : 0;
}

/* The freest nodes, until they have room. On a full machine, until they have as many CPUs. */
static numa_nodes choose(const numa_map *map, uint32_t threads) {
    numa_nodes nodes = 0;
    for (unsigned taken = 0, cpus = 0; taken < map->count && free_on(map, nodes) + 0.5 < threads; taken++) {
        unsigned best = map->count;
        for (unsigned i = 0; i < map->count; i++)
            if (!includes(nodes, i) && (best == map->count || map->free_cpus[i] > map->free_cpus[best]))
                best = i;
        if (cpus >= threads && map->free_cpus[best] < 0.5)
            break;
        nodes |= (numa_nodes)1 << best;
        cpus += (unsigned)hwloc_bitmap_weight(map->cpus[best]);
    }
    return nodes;
}

numa_nodes numa_take(numa_map *map, uint32_t threads, numa_nodes preferred) {
    if (!map)
        return 0;
    numa_nodes nodes = choose(map, threads);
    if (__builtin_popcountll(preferred) == __builtin_popcountll(nodes) &&
        free_on(map, preferred) + 0.5 >= threads)
        nodes = preferred;
    count_threads(map, threads, nodes);
    return nodes;
}

void numa_give_back(numa_map *map, uint32_t threads, numa_nodes nodes) {
    if (map)
        count_threads(map, -(double)threads, nodes);
}

void numa_bind(const numa_map *map, pid_t process, numa_nodes nodes) {
    hwloc_cpuset_t cpus = map ? hwloc_bitmap_alloc() : NULL;
    if (!cpus)
        return;
    for (unsigned i = 0; i < map->count; i++)
        if (includes(nodes, i))
            hwloc_bitmap_or(cpus, cpus, map->cpus[i]);
    if (hwloc_set_proc_cpubind(map->topology, process, cpus, HWLOC_CPUBIND_PROCESS) != 0)
        log_warning("cannot keep a job on its NUMA node: %s", strerror(errno));
    hwloc_bitmap_free(cpus);
}
