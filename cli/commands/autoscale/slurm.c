#include "cli/commands/autoscale/slurm.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "assets/worker.sbatch.h"
#include "client/program.h"
#include "common/file.h"
#include "common/hash.h"
#include "common/text.h"

/* ---- sbatch's arguments ---- */

static bool is_option(const char *argument, const char *name, char letter) {
    size_t length = strlen(name);
    return (strncmp(argument, name, length) == 0 && (!argument[length] || argument[length] == '=')) ||
           (letter && argument[0] == '-' && argument[1] == letter);
}

/* sbatch takes no script without this start, and no option's value is such a file. */
static bool is_script(const char *path) {
    char start[2];
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool found = fd >= 0 && pread(fd, start, sizeof start, 0) == sizeof start && memcmp(start, "#!", 2) == 0;
    if (fd >= 0)
        close(fd);
    return found;
}

const char *slurm_own_script(const char *const *arguments) {
    while (*arguments && !is_option(*arguments, "--wrap", 0) && !is_script(*arguments))
        arguments++;
    return *arguments;
}

static drover_status check_arguments(const char *const *arguments, drover_error *err) {
    static const struct {
        const char *name;
        char letter;
        const char *reason;
    } refused[] = {
        {"--array", 'a', "it counts one worker a job"},
        {"--clusters", 'M', "it looks for its jobs on this cluster"},
        {"--comment", 0, "it knows its jobs by their comment"},
        {"--test-only", 0, "no worker would start"},
        {"--wait", 'W', "it must go on while its jobs run"},
    };
    for (const char *script = slurm_own_script(arguments); *arguments != script; arguments++)
        for (size_t i = 0; i < ARRAY_COUNT(refused); i++)
            if (is_option(*arguments, refused[i].name, refused[i].letter))
                return error_input(err, "autoscale cannot give sbatch %s: %s", *arguments, refused[i].reason);
    return DROVER_OK;
}

/* sbatch copies a script when it submits it, so a file in memory will do, and leaves nothing behind. */
static drover_status offer_script(slurm_queue *queue, const char **path, arena *memory, drover_error *err) {
    queue->script_fd = memfd_create("drover-worker.sbatch", MFD_CLOEXEC);
    if (queue->script_fd < 0 ||
        !fd_write_all(queue->script_fd, asset_worker_sbatch, strlen(asset_worker_sbatch)))
        return error_errno(err, "cannot write the batch script");
    *path = arena_printf(memory, "/proc/%d/fd/%d", (int)getpid(), queue->script_fd);
    return arena_status(memory, err);
}

/* Defaults that a user has set for these programs would hide jobs from the list, or from being cancelled. */
static void drop_filters(void) {
    for (size_t i = 0; environ[i];) {
        char name[64];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(environ[i], "="), environ[i]);
        if ((text_starts_with(name, "SQUEUE_") || text_starts_with(name, "SCANCEL_")) && getenv(name))
            unsetenv(name);
        else
            i++;
    }
}

static size_t hash_list(hasher *h, const char *const *list) {
    size_t count = 0;
    for (; list[count]; count++)
        hasher_add_field(h, list[count], strlen(list[count]));
    return count;
}

drover_status slurm_open(slurm_queue *queue, const char *cluster, const char *const *arguments,
                         const char *const *script_arguments, arena *memory, drover_error *err) {
    *queue = (slurm_queue){.script_fd = -1};
    TRY(check_arguments(arguments, err));
    drop_filters();
    hasher h;
    hasher_begin(&h);
    hasher_add_field(&h, cluster, strlen(cluster));
    size_t count = hash_list(&h, arguments), script_count = hash_list(&h, script_arguments);
    hash256 hash = hasher_end(&h);
    char digits[HASH_TEXT_BYTES];
    queue->comment = arena_printf(memory, "drover-%.12s", hash_to_text(&hash, digits));
    const char *first[] = {"sbatch", "--parsable", arena_printf(memory, "--comment=%s", queue->comment)};
    const char **next = queue->sbatch =
        ARENA_NEW(memory, const char *, ARRAY_COUNT(first) + count + 1 + script_count + 1);
    TRY(arena_status(memory, err));
    next = (const char **)mempcpy((void *)next, (const void *)first, sizeof first);
    next = (const char **)mempcpy((void *)next, (const void *)arguments, count * sizeof *next);
    if (slurm_own_script(arguments))
        return DROVER_OK;
    memcpy((void *)(next + 1), (const void *)script_arguments, script_count * sizeof *next);
    return offer_script(queue, next, memory, err);
}

void slurm_close(slurm_queue *queue) {
    if (queue->script_fd >= 0)
        close(queue->script_fd);
}

/* ---- The queue ---- */

/* The answer's last line is ID, or ID;CLUSTER. A site's wrapper may print others first. */
drover_status slurm_submit(const slurm_queue *queue, uint64_t *id, drover_error *err) {
    buffer answer = {0};
    drover_status status = program_ask(queue->sbatch, &answer, err);
    const char *line = strrchr(buffer_text(&answer), '\n');
    line = line ? line + 1 : buffer_text(&answer);
    char digits[TEXT_NUMBER_BYTES];
    snprintf(digits, sizeof digits, "%.*s", (int)strcspn(line, ";"), line);
    if (status == DROVER_OK && !text_to_u64(digits, id))
        status = error_set(err, DROVER_ERROR_FAILED, "sbatch gave no job's id, but \"%.200s\"", line);
    buffer_free(&answer);
    return status;
}

static fleet_phase phase_of(const char *state) {
    if (strcmp(state, "PENDING") == 0 || text_starts_with(state, "REQUEUE"))
        return FLEET_PENDING;
    return strcmp(state, "COMPLETING") == 0 ? FLEET_LEAVING : FLEET_STARTED;
}

drover_status slurm_list(const slurm_queue *queue, buffer *sightings, drover_error *err) {
    buffer answer = {0};
    drover_status status = program_ask(
        (const char *[]){"squeue", "--me", "--all", "--noheader", "--format=%A %T %k", NULL}, &answer, err);
    for (char *rest = answer.data, *line; status == DROVER_OK && (line = strsep(&rest, "\n"));) {
        const char *id = strsep(&line, " "), *state = strsep(&line, " ");
        fleet_sighting job = {0};
        if (line && strcmp(line, queue->comment) == 0 && text_to_u64(id, &job.id)) {
            job.phase = phase_of(state);
            buffer_append(sightings, &job, sizeof job);
        }
    }
    buffer_free(&answer);
    return status == DROVER_OK ? buffer_status(sightings, err) : status;
}

drover_status slurm_cancel_pending(uint64_t id, drover_error *err) {
    char text[TEXT_NUMBER_BYTES];
    snprintf(text, sizeof text, "%" PRIu64, id);
    buffer answer = {0};
    drover_status status =
        program_ask((const char *[]){"scancel", "--state=PENDING", text, NULL}, &answer, err);
    buffer_free(&answer);
    return status;
}
