#include "worker/machine.h"

#include <sched.h>

#include "tests/support/test.h"

static machine_limits limits_under(const char *membership) {
    machine_limits limits = {.threads = 64, .memory_bytes = 1000000};
    machine_apply_cgroups(test_write("membership", membership), test_path("fs"), &limits);
    return limits;
}

TEST(cgroup_v2_takes_the_least_of_all_ancestors) {
    test_write("fs/slurm/job/step/memory.max", "max\n");
    test_write("fs/slurm/job/step/cpu.max", "max 100000\n");
    test_write("fs/slurm/job/memory.max", "4096\n");
    test_write("fs/slurm/memory.max", "8192\n");
    test_write("fs/slurm/cpu.max", "250000 100000\n");
    machine_limits limits = limits_under("0::/slurm/job/step\n");
    ck_assert(limits.threads == 2 && limits.memory_bytes == 4096);
}

TEST(cgroup_v1_is_found_in_a_container_that_hides_its_path) {
    test_write("fs/memory/memory.limit_in_bytes", "2048\n");
    test_write("fs/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
    test_write("fs/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    machine_limits limits = limits_under("5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\nnonsense\n");
    ck_assert(limits.threads == 1 && limits.memory_bytes == 2048);
}

TEST(unlimited_cgroups_change_nothing) {
    test_write("fs/memory/memory.limit_in_bytes", "9223372036854771712\n");
    test_write("fs/cpu/cpu.cfs_quota_us", "-1\n");
    test_write("fs/cpu/cpu.cfs_period_us", "100000\n");
    machine_limits limits = limits_under("5:memory:/\n3:cpu:/\n0::/\n");
    ck_assert(limits.threads == 64 && limits.memory_bytes == 1000000);
}

TEST(cpu_affinity_limits_the_threads) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ck_assert_int_eq(sched_setaffinity(0, sizeof one, &one), 0);
    ck_assert_uint_eq(machine_read_limits().threads, 1);
}
