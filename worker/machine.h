/* What this process may use of its machine: the least that its CPU affinity, its cgroups (v1 or v2, and every
 * ancestor) and the hardware allow. Whatever cannot be read sets no limit. */
#ifndef DROVER_WORKER_MACHINE_H
#define DROVER_WORKER_MACHINE_H

#include <stdint.h>

typedef struct {
    uint32_t threads; /* at least 1 */
    uint64_t memory_bytes;
} machine_limits;

machine_limits machine_read_limits(void);

/* Lowers `limits` to those of the cgroups that the file `membership` lists (/proc/self/cgroup), whose
 * hierarchies are mounted at `mount` (/sys/fs/cgroup). */
void machine_apply_cgroups(const char *membership, const char *mount, machine_limits *limits);

#define MACHINE_CPU_NAME_BYTES 128

/* The CPU's model, or else its architecture. */
void machine_cpu_name(char name[MACHINE_CPU_NAME_BYTES]);

/* "Linux 6.1.0-18-amd64". */
void machine_kernel(char name[MACHINE_CPU_NAME_BYTES]);
/* What sets the first CPU's frequency, such as "performance"; empty if nothing does. */
void machine_governor(char name[MACHINE_CPU_NAME_BYTES]);

#endif
