#include "worker/machine.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "common/file.h"
#include "common/text.h"

#define MAX_CPUS 8192

/* Reads up to two positive numbers. What is absent or unlimited ("max", -1) is 0. */
static void read_numbers(const char *folder, const char *name, uint64_t numbers[2]) {
    char path[PATH_MAX];
    drover_error ignored = {0};
    buffer text = {0};
    numbers[0] = numbers[1] = 0;
    if (path_join(path, folder, name, &ignored) == DROVER_OK &&
        file_read(path, 128, &text, &ignored) == DROVER_OK && text.data) {
        char *rest = NULL;
        for (size_t i = 0; i < 2; i++) {
            const char *word = strtok_r(i == 0 ? text.data : NULL, " \n", &rest);
            if (!word || !text_to_u64(word, &numbers[i]))
                numbers[i] = 0;
        }
    }
    buffer_free(&text);
}

static void apply_quota(uint64_t quota_us, uint64_t period_us, machine_limits *limits) {
    if (quota_us == 0 || period_us == 0)
        return;
    /* Rounded down: threads that meet at barriers all stall when one of them is throttled. */
    uint64_t threads = quota_us < period_us ? 1 : quota_us / period_us;
    if (threads < limits->threads)
        limits->threads = (uint32_t)threads;
}

static void apply_folder(const char *folder, machine_limits *limits) {
    static const char *const memory_files[] = {"memory.max", "memory.high", "memory.limit_in_bytes"};
    uint64_t numbers[2];
    for (size_t i = 0; i < ARRAY_COUNT(memory_files); i++) {
        read_numbers(folder, memory_files[i], numbers);
        if (numbers[0] > 0 && numbers[0] < limits->memory_bytes)
            limits->memory_bytes = numbers[0];
    }
    read_numbers(folder, "cpu.max", numbers);
    apply_quota(numbers[0], numbers[1], limits);

    uint64_t period[2];
    read_numbers(folder, "cpu.cfs_quota_us", numbers);
    read_numbers(folder, "cpu.cfs_period_us", period);
    apply_quota(numbers[0], period[0], limits);
}

/* A line is ID:CONTROLLERS:PATH, with no controllers in v2. In a container only the top of the path exists.
 */
static void apply_membership(char *line, const char *mount, machine_limits *limits) {
    char *controllers = strchr(line, ':');
    char *group = controllers ? strchr(++controllers, ':') : NULL;
    if (!group)
        return;
    *group++ = '\0';
    for (;;) {
        char folder[PATH_MAX];
        drover_error ignored = {0};
        if (path_format(folder, &ignored, "%s/%s%s", mount, controllers, group) == DROVER_OK)
            apply_folder(folder, limits);
        char *slash = strrchr(group, '/');
        if (!slash)
            return;
        *slash = '\0';
    }
}

void machine_apply_cgroups(const char *membership, const char *mount, machine_limits *limits) {
    buffer text = {0};
    drover_error ignored = {0};
    if (file_read(membership, 1 << 16, &text, &ignored) == DROVER_OK && text.data) {
        char *rest = NULL;
        for (char *line = strtok_r(text.data, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
            apply_membership(line, mount, limits);
    }
    buffer_free(&text);
}

machine_limits machine_read_limits(void) {
    cpu_set_t allowed[MAX_CPUS / CPU_SETSIZE];
    long cpus = sched_getaffinity(0, sizeof allowed, allowed) == 0 ? CPU_COUNT_S(sizeof allowed, allowed)
                                                                   : sysconf(_SC_NPROCESSORS_ONLN);
    machine_limits limits = {
        .threads = cpus > 0 ? (uint32_t)cpus : 1,
        .memory_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE),
    };
    machine_apply_cgroups("/proc/self/cgroup", "/sys/fs/cgroup", &limits);
    return limits;
}

void machine_cpu_name(char name[MACHINE_CPU_NAME_BYTES]) {
    struct utsname system;
    snprintf(name, MACHINE_CPU_NAME_BYTES, "%s", uname(&system) == 0 ? system.machine : "unknown");
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (!file)
        return;
    char line[256];
    while (fgets(line, sizeof line, file)) {
        const char *value = strstr(line, ": ");
        /* Arm names no model, but its part number tells cores apart. */
        bool is_part = text_starts_with(line, "CPU part");
        if (value && (is_part || text_starts_with(line, "model name"))) {
            snprintf(name, MACHINE_CPU_NAME_BYTES, "%s%.*s", is_part ? "Arm part " : "",
                     (int)strcspn(value + 2, "\n"), value + 2);
            break;
        }
    }
    fclose(file);
}

void machine_kernel(char name[MACHINE_CPU_NAME_BYTES]) {
    struct utsname system = {0};
    uname(&system);
    snprintf(name, MACHINE_CPU_NAME_BYTES, "%.32s %.64s", system.sysname, system.release);
}

void machine_governor(char name[MACHINE_CPU_NAME_BYTES]) {
    buffer text = {0};
    drover_error ignored = {0};
    file_read("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor", 64, &text, &ignored);
    snprintf(name, MACHINE_CPU_NAME_BYTES, "%.*s", (int)strcspn(buffer_text(&text), "\n"),
             buffer_text(&text));
    buffer_free(&text);
}
