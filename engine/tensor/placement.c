#include "engine/tensor/placement.h"

#include <hwloc.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

/* Read once, and kept for the life of the process. NULL if it cannot be. */
static hwloc_topology_t machine;

static void read_machine(void) {
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0)
        return;
    /* Caches are slow to list, and the x86 component would move the caller from CPU to CPU. */
    hwloc_topology_set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    if (hwloc_topology_load(topology) == 0)
        machine = topology;
    else
        hwloc_topology_destroy(topology);
}

/* Lists the nodes that have any of the CPUs `left`, and counts those. A CPU counts for the first node that
 * has it, since a node of memory alone lists its neighbours'. */
static size_t find_nodes(hwloc_cpuset_t left, hwloc_obj_t *nodes, size_t *cpus) {
    size_t count = 0;
    for (hwloc_obj_t node = NULL; count < PLACEMENT_MAX_NODES &&
                                  (node = hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_NUMANODE, node));) {
        int before = hwloc_bitmap_weight(left);
        hwloc_bitmap_andnot(left, left, node->cpuset);
        nodes[count] = node;
        cpus[count] = (size_t)(before - hwloc_bitmap_weight(left));
        count += cpus[count] > 0;
    }
    return count;
}

placement placement_plan(size_t threads) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    placement p = {.nodes = 1, .first_thread = {0, threads}};
    if (threads == 1 || pthread_once(&once, read_machine) != 0 || !machine)
        return p;
    size_t cpus[PLACEMENT_MAX_NODES], count = 0, total = 0, most = 0;
    hwloc_cpuset_t allowed = hwloc_bitmap_alloc();
    if (allowed && hwloc_get_cpubind(machine, allowed, HWLOC_CPUBIND_THREAD) == 0)
        count = find_nodes(allowed, p.node, cpus);
    hwloc_bitmap_free(allowed);
    for (size_t i = 0; i < count; i++) {
        total += cpus[i];
        most = cpus[i] > most ? cpus[i] : most;
    }
    if (total == most || threads <= most)
        return p;
    p.nodes = count;
    for (size_t i = 0, before = 0; i < count; i++) {
        before += cpus[i];
        p.first_thread[i + 1] = (threads * before + total - 1) / total;
    }
    return p;
}

void placement_bind_thread(const placement *p, size_t index, pthread_t thread) {
    size_t node = 0;
    while (index >= p->first_thread[node + 1])
        node++;
    hwloc_cpuset_t cpus = p->nodes > 1 ? hwloc_bitmap_alloc() : NULL;
    if (cpus && hwloc_get_cpubind(machine, cpus, HWLOC_CPUBIND_THREAD) == 0 &&
        hwloc_bitmap_and(cpus, cpus, p->node[node]->cpuset) == 0)
        hwloc_set_thread_cpubind(machine, thread, cpus, 0);
    hwloc_bitmap_free(cpus);
}

void placement_spread(const placement *p, void *memory, size_t bytes) {
    if (p->nodes == 1)
        return;
    /* Only whole pages are this memory's alone. */
    size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = -(uintptr_t)memory % page;
    size_t pages = bytes > skipped ? (bytes - skipped) / page : 0;
    for (size_t node = 0; node < p->nodes; node++) {
        size_t first = placement_share(p, pages, node),
               size = (placement_share(p, pages, node + 1) - first) * page;
        char *start = (char *)memory + skipped + first * page;
        /* Not strict, so a full node spills over. A huge page that a neighbour touched may already lie here:
         * its zeros are dropped, and come back on the right node. */
        if (size > 0 && hwloc_set_area_membind(machine, start, size, p->node[node]->nodeset,
                                               HWLOC_MEMBIND_BIND, HWLOC_MEMBIND_BYNODESET) == 0)
            (void)madvise(start, size, MADV_DONTNEED);
    }
}
