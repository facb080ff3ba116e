/* Runs a user's own program; proto/schemas/command.proto says what comes of it. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"
#include "worker/jobs/command/output.h"
#include "worker/jobs/command/process.h"
#include "worker/jobs/outputs.h"

#define TICK_MS 50
#define READ_BYTES 65536
/* More than a pipe holds, yet bounded: a process that left the group may go on writing. */
#define LAST_READS 32
#define LOGGED_BYTES 3000
#define QUOTED_LINE_BYTES 400

static drover_status copy_input(job_context *job, const Drover__File *file, const char *folder,
                                drover_error *err) {
    if (!path_stays_inside(file->name))
        return error_input(err, "the file name \"%s\" does not stay inside the job's folder", file->name);
    const Drover__CommandJob *spec = job_spec(job)->command;
    mode_t mode = 0666;
    for (size_t i = 0; i < spec->n_executables; i++)
        if (strcmp(spec->executables[i], file->name) == 0)
            mode = 0777;
    char from[PATH_MAX], to[PATH_MAX], parent[PATH_MAX];
    hash256 hash = codec_blob_hash(file->blob);
    TRY(path_join(to, folder, file->name, err));
    TRY(path_parent(parent, to, err));
    TRY(file_make_folders(parent, err));
    /* A copy, not a link: the program may write to it. */
    return file_copy(blob_store_path(job_store(job), &hash, from), to, mode, err);
}

/* The worker's environment, with the job's own variables in place of any of those names. */
static char **make_environment(job_context *job, const char *folder) {
    static const char *const replaced[] = {"DROVER_JOIN=", "DROVER_THREADS=", "DROVER_WORKER=", "PWD="};
    size_t count = 0, kept = 0;
    while (environ[count])
        count++;
    arena *memory = job_memory(job);
    char **variables = ARENA_NEW(memory, char *, count + ARRAY_COUNT(replaced));
    if (!variables)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        bool keep = true;
        for (size_t j = 0; j < ARRAY_COUNT(replaced); j++)
            keep &= !text_starts_with(environ[i], replaced[j]);
        if (keep)
            variables[kept++] = environ[i];
    }
    variables[kept++] = arena_printf(memory, "DROVER_THREADS=%" PRIu32, job_worker(job)->threads);
    variables[kept++] = arena_printf(memory, "DROVER_WORKER=%s", job_worker(job)->name);
    variables[kept] = arena_printf(memory, "PWD=%s", folder);
    return variables;
}

/* Reads once from each stream that is open, and marks those that end. Returns whether it read anything. */
static bool read_output(struct pollfd streams[2], command_output *output) {
    bool any = false;
    for (size_t i = 0; i < 2; i++) {
        char data[READ_BYTES];
        ssize_t got = streams[i].fd < 0 ? 0 : read(streams[i].fd, data, sizeof data);
        if (got > 0)
            command_output_add(output, data, (size_t)got, i == 0);
        else if (got == 0 || (errno != EAGAIN && errno != EINTR))
            streams[i].fd = -1;
        any |= got > 0;
    }
    return any;
}

static drover_status judge_exit(const char *program, int wait_status, drover_error *err) {
    if (WIFSIGNALED(wait_status))
        return error_set(err, DROVER_ERROR_FAILED, "%s was killed by signal %d (%s)", program,
                         WTERMSIG(wait_status), strsignal(WTERMSIG(wait_status)));
    if (WEXITSTATUS(wait_status) != 0)
        return error_set(err, DROVER_ERROR_FAILED, "%s exited with status %d", program,
                         WEXITSTATUS(wait_status));
    return DROVER_OK;
}

/* A batch system that ends a job signals its processes one by one, and the program may be the first. */
static void await_own_signal(job_context *job, int wait_status) {
    bool terminated = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) == SIGTERM
                                               : WEXITSTATUS(wait_status) == 128 + SIGTERM;
    for (int waited_ms = 0; terminated && waited_ms < 1000 && !job_stopping(job); waited_ms += TICK_MS)
        clock_sleep_ms(TICK_MS);
}

static drover_status supervise(job_context *job, command_process *process, command_output *output,
                               drover_error *err) {
    const Drover__CommandJob *spec = job_spec(job)->command;
    struct pollfd streams[2] = {{process->output_fds[0], POLLIN, 0}, {process->output_fds[1], POLLIN, 0}};
    double deadline_s = clock_now_s() + spec->timeout_s;
    bool exited, late = false;
    int pause_ms = 1;
    while (!(exited = command_process_has_exited(process)) && !late && !job_stopping(job)) {
        /* Closed streams mostly mean that it is about to exit. */
        bool closed = streams[0].fd < 0 && streams[1].fd < 0;
        poll(streams, 2, closed && pause_ms < TICK_MS ? pause_ms++ : TICK_MS);
        read_output(streams, output);
        late = spec->timeout_s > 0 && clock_now_s() > deadline_s;
    }
    command_process_kill(process);
    for (int i = 0; i < LAST_READS && read_output(streams, output); i++)
        continue;
    TRY(command_output_finish(output, err));

    await_own_signal(job, process->wait_status);
    /* A program that was signalled may exit 0 with its work half done. */
    if (job_stopping(job))
        return error_set(err, DROVER_ERROR_INTERRUPTED, "the command was stopped");
    if (!exited)
        return error_set(err, DROVER_ERROR_FAILED, "%s timed out after %g s (timeout_s) and was killed",
                         spec->argv[0], spec->timeout_s);
    return judge_exit(spec->argv[0], process->wait_status, err);
}

/* The end of the output, from the start of a line if it has one, as valid text. */
static void quote_ending(const buffer *tail, size_t most, buffer *out) {
    const char *start = buffer_text(tail), *end = start + tail->size;
    while (end > start && (end[-1] == '\n' || end[-1] == '\r'))
        end--;
    if ((size_t)(end - start) > most) {
        const char *line_feed = memchr(end - most, '\n', most);
        start = line_feed ? line_feed + 1 : end - most;
    }
    text_append_terminal(out, start, (size_t)(end - start), true);
}

static drover_status add_machine(job_context *job, drover_error *err) {
    json_t *machine = json_pack("{so so}", "worker", json_from_text(job_worker(job)->name), "cpu",
                                json_from_text(job_worker(job)->cpu));
    drover_status status = outputs_add_json(job, "machine.json", machine, err);
    json_decref(machine);
    return status;
}

static drover_status report(job_context *job, drover_status status, const command_output *output,
                            drover_error *err) {
    buffer ending = {0};
    quote_ending(&output->tail, LOGGED_BYTES, &ending);
    if (ending.size > 0)
        log_info("its output ends:\n%s", ending.data);
    if (ending.size > 0 && status == DROVER_ERROR_FAILED) {
        const char *line_feed = strrchr(ending.data, '\n');
        status = error_set(err, DROVER_ERROR_FAILED, "%s, after printing: %.*s", err->message,
                           QUOTED_LINE_BYTES, line_feed ? line_feed + 1 : ending.data);
    }
    buffer_free(&ending);
    TRY(status);
    if (output->dropped_metrics)
        job_note(job, "the command's last line that starts with '{' is not a JSON object of at most 1 MiB");
    if (output->metrics.size > 0)
        TRY(job_add_bytes(job, "metrics.json", output->metrics.data, output->metrics.size, err));
    TRY(add_machine(job, err));
    return job_add_bytes(job, "output.txt", buffer_text(&output->tail), output->tail.size, err);
}

drover_status job_run_command(job_context *job, drover_error *err) {
    const Drover__Job *spec = job_spec(job);
    /* The coordinator checks this too, but the machine's owner need not trust it to. */
    if (!job_worker(job)->commands)
        return error_set(err, DROVER_ERROR_IO, "this worker was not started with --allow-commands");
    if (spec->command->n_argv == 0)
        return error_input(err, "the command has no program");
    const char *folder;
    TRY(job_folder(job, &folder, err));
    for (size_t i = 0; i < spec->n_inputs; i++)
        TRY(copy_input(job, spec->inputs[i], folder, err));
    char **environment = make_environment(job, folder);
    char **argv = ARENA_NEW(job_memory(job), char *, spec->command->n_argv + 1);
    if (!argv || job_memory(job)->failed)
        return error_memory(err);
    memcpy(argv, spec->command->argv, spec->command->n_argv * sizeof argv[0]);

    job_unload(job); /* its memory is the program's now */
    command_process process;
    command_output output = {0};
    drover_status status = command_process_start(&process, argv, environment, folder, err);
    if (status == DROVER_OK)
        status = supervise(job, &process, &output, err);
    command_process_end(&process);
    status = report(job, status, &output, err);
    command_output_free(&output);
    return status;
}
