/* Runs a user's own program, its settings taking turns; proto/schemas/command.proto says what comes of it. */
#include <inttypes.h>
#include <malloc.h>
#include <string.h>
#include <unistd.h>

#include "proto/command.h"
#include "worker/jobs/command/execution.h"
#include "worker/jobs/command/folder.h"
#include "worker/jobs/gpus.h"
#include "worker/jobs/machine_record.h"
#include "worker/jobs/outputs.h"

typedef struct {
    const Drover__CommandSetting *values;
    command_execution execution;
    json_t *measured; /* its entry in measured.json */
    bool failed;
} setting;

/* ---- Setting up ---- */

static char **fill_all(job_context *job, char *const *texts, size_t count, const setting *s) {
    /* A program's own {threads} is left alone unless the config has that key. */
    uint32_t threads = job_spec(job)->needs ? job_spec(job)->needs->threads : 0;
    char **filled = ARENA_NEW(job_memory(job), char *, count + 1);
    for (size_t i = 0; filled && i < count; i++)
        filled[i] = command_fill(texts[i], s->values, threads, job_memory(job));
    return filled;
}

/* Puts NAME=VALUE in the place of any variable of that name. NAME alone removes it. */
static void set_variable(char **variables, size_t *count, char *variable) {
    size_t kept = 0, length = variable ? strcspn(variable, "=") : 0;
    for (size_t i = 0; i < *count; i++)
        if (!variable || strncmp(variables[i], variable, length) != 0 || variables[i][length] != '=')
            variables[kept++] = variables[i];
    if (variable && variable[length])
        variables[kept++] = variable;
    variables[kept] = NULL;
    *count = kept;
}

/* The worker's environment, then the job's own variables, then the user's. */
static char **make_environment(job_context *job, const setting *s) {
    const Drover__CommandJob *spec = job_spec(job)->command;
    arena *memory = job_memory(job);
    uint32_t threads = job_worker(job)->threads;
    char *own[] = {
        "DROVER_JOIN",
        arena_printf(memory, "DROVER_THREADS=%" PRIu32, threads),
        arena_printf(memory, "DROVER_WORKER=%s", job_worker(job)->name),
        arena_printf(memory, "PWD=%s", s->execution.folder),
        job_gpus(job) ? arena_printf(memory, "CUDA_VISIBLE_DEVICES=%s", job_gpus(job)) : NULL,
    };
    size_t count = 0;
    while (environ[count])
        count++;
    char **variables = ARENA_NEW(memory, char *, count + ARRAY_COUNT(own) + spec->n_env + 1);
    if (!variables)
        return NULL;
    memcpy(variables, environ, count * sizeof *variables);
    for (size_t i = 0; i < ARRAY_COUNT(own); i++)
        set_variable(variables, &count, own[i]);
    if (job_spec(job)->needs && job_spec(job)->needs->threads)
        threads = job_spec(job)->needs->threads;
    for (size_t i = 0; i < spec->n_env; i++)
        set_variable(variables, &count, command_fill(spec->env[i], s->values, threads, memory));
    return variables;
}

static drover_status open_setting(job_context *job, size_t index, setting *s, drover_error *err) {
    static const Drover__CommandSetting no_values = DROVER__COMMAND_SETTING__INIT;
    const Drover__CommandJob *spec = job_spec(job)->command;
    command_execution *e = &s->execution;
    const char *parent;
    TRY(job_folder(job, &parent, err));
    s->values = spec->n_settings ? spec->settings[index] : &no_values;
    s->measured = json_pack("{s[] s[] s[] s{}}", "times_s", "cpu_s", "peak_rss_mb", "numbers");
    e->folder = arena_printf(job_memory(job), "%s/%zu", parent, index);
    e->output.path = arena_printf(job_memory(job), "%s/%zu.txt", parent, index);
    if (!s->measured || !e->folder || !e->output.path)
        return error_memory(err);
    e->argv = spec->n_settings ? fill_all(job, spec->arguments, spec->n_arguments, s)
                               : fill_all(job, spec->argv, spec->n_argv, s);
    e->environment = make_environment(job, s);
    if (!e->argv || job_memory(job)->failed)
        return error_memory(err);
    if (!e->argv[0])
        return error_input(err, "the command has no program");
    TRY(command_folder_fill(job, e->folder, err));
    return command_output_open(&e->output, err);
}

/* ---- Rounds ---- */

typedef struct {
    json_t *numbers;
    size_t round; /* among the timed ones */
    bool failed;
} number_record;

/* A round in which a number was not printed has null, so that the rounds of two settings stay in pairs. */
static json_t *record_number(void *user, const char *name, json_t *number) {
    number_record *record = user;
    if (!json_object_get(record->numbers, name) && json_object_size(record->numbers) < COMMAND_MAX_NUMBERS)
        record->failed |= json_object_set_new(record->numbers, name, json_array()) != 0;
    json_t *values = json_object_get(record->numbers, name);
    for (size_t i = json_array_size(values); values && i <= record->round; i++)
        record->failed |= json_array_append(values, i == record->round ? number : json_null()) != 0;
    return NULL;
}

static drover_status record_round(job_context *job, setting *s, drover_error *err) {
    const command_execution *e = &s->execution;
    json_t *times = json_object_get(s->measured, "times_s");
    number_record record = {json_object_get(s->measured, "numbers"), json_array_size(times), false};
    if (command_each_number(e->metrics.object, record_number, &record) > COMMAND_MAX_NUMBERS && !record.round)
        job_note(job, "only the first %d numbers of the metrics line have statistics", COMMAND_MAX_NUMBERS);
    if (record.failed || json_array_append_new(times, json_real(e->usage.wall_s)) != 0 ||
        json_array_append_new(json_object_get(s->measured, "cpu_s"), json_real(e->usage.cpu_s)) != 0 ||
        json_array_append_new(json_object_get(s->measured, "peak_rss_mb"), json_real(e->usage.peak_rss_mb)) !=
            0)
        return error_memory(err);
    return DROVER_OK;
}

/* Where an output holds several executions, a line says which follows. */
static void head_output(job_context *job, setting *s, uint64_t round, uint32_t repeats) {
    const Drover__CommandJob *spec = job_spec(job)->command;
    command_output *output = &s->execution.output;
    bool warming = round < spec->warmup,
         line_open = output->tail.size && output->tail.data[output->tail.size - 1] != '\n';
    char line[96];
    int length = snprintf(line, sizeof line, "%s[%s %" PRIu64 " of %" PRIu32 "]\n", line_open ? "\n" : "",
                          warming ? "warm-up" : "repeat", round + 1 - (warming ? 0 : spec->warmup),
                          warming ? spec->warmup : repeats);
    if (spec->warmup > 0 || repeats > 1)
        command_output_add(output, line, (size_t)length);
}

/* The program's own failure goes into `measured`, and is no error here. */
static drover_status take_turn(job_context *job, setting *s, bool timed, drover_error *err) {
    drover_status status = command_execute(job, &s->execution, err);
    s->failed = status == DROVER_ERROR_FAILED;
    if (s->failed)
        return json_object_set_new(s->measured, "error", json_from_text(err->message)) ? error_memory(err)
                                                                                       : DROVER_OK;
    return status == DROVER_OK && timed ? record_round(job, s, err) : status;
}

static drover_status run_rounds(job_context *job, setting *settings, size_t count, drover_error *err) {
    const Drover__CommandJob *spec = job_spec(job)->command;
    uint32_t repeats = spec->repeats ? spec->repeats : 1;
    uint64_t rounds = (uint64_t)spec->warmup + repeats;
    Drover__Progress progress = DROVER__PROGRESS__INIT;
    progress.total = rounds * count;
    progress.unit = "turn";
    for (uint64_t round = 0; round < rounds; round++) {
        for (setting *s = settings; s < settings + count; s++, progress.done++) {
            if (s->failed)
                continue;
            if (progress.total > 1)
                job_progress(job, &progress);
            head_output(job, s, round, repeats);
            TRY(take_turn(job, s, round >= spec->warmup, err));
        }
    }
    if (progress.total > 1)
        job_progress(job, &progress);
    return DROVER_OK;
}

/* ---- The result ---- */

static drover_status add_setting(job_context *job, size_t index, setting *s, drover_error *err) {
    const Drover__CommandJob *spec = job_spec(job)->command;
    command_execution *e = &s->execution;
    if (e->metrics.problem)
        job_note(job, "the last line that starts with '{' %s, and is not taken for metrics",
                 e->metrics.problem);
    if (e->output.size > COMMAND_OUTPUT_BYTES)
        job_note(job, "of an output over 256 MiB, only that much and the last 64 KiB are kept");
    char **patterns = fill_all(job, spec->outputs, spec->n_outputs, s);
    const char *prefix = arena_printf(job_memory(job), "%zu", index);
    if (job_memory(job)->failed ||
        json_object_update_new(s->measured, json_pack("{si sO?}", "exit_status", e->exit_status, "metrics",
                                                      e->metrics.object)) != 0)
        return error_memory(err);
    TRY(command_output_close(&e->output, err));
    TRY(job_add_file(job, path_name(e->output.path), e->output.path, err));
    return command_folder_collect(job, e->folder, patterns, spec->n_outputs, prefix, err);
}

static drover_status add_result(job_context *job, setting *settings, size_t count, drover_error *err) {
    json_t *measured = machine_record(job), *list = json_array();
    drover_status status = json_object_set_new(measured, "settings", list) ? error_memory(err) : DROVER_OK;
    for (size_t i = 0; status == DROVER_OK && i < count; i++)
        status = json_array_append(list, settings[i].measured) ? error_memory(err)
                                                               : add_setting(job, i, &settings[i], err);
    if (status == DROVER_OK)
        status = outputs_add_json(job, "measured.json", measured, err);
    json_decref(measured);
    for (size_t i = 0; status == DROVER_OK && i < count; i++)
        if (settings[i].failed)
            status =
                error_set(err, DROVER_ERROR_FAILED, "%s", json_get_text(settings[i].measured, "error", ""));
    return status;
}

drover_status job_run_command(job_context *job, drover_error *err) {
    /* The coordinator checks this too, but the machine's owner need not trust it to. */
    if (!job_worker(job)->commands)
        return error_set(err, DROVER_ERROR_IO, "this worker was not started with --allow-commands");
    size_t count = job_spec(job)->command->n_settings ? job_spec(job)->command->n_settings : 1;
    setting *settings = ARENA_NEW(job_memory(job), setting, count);
    if (!settings)
        return error_memory(err);
    /* Its memory is the program's now, and what stays resident would count towards the program's peak. */
    job_unload(job);
    malloc_trim(0);

    drover_status status = DROVER_OK;
    for (size_t i = 0; status == DROVER_OK && i < count; i++)
        status = open_setting(job, i, &settings[i], err);
    if (status == DROVER_OK)
        status = run_rounds(job, settings, count, err);
    for (size_t i = 0; i < count; i++)
        command_output_log(&settings[i].execution.output, true);
    if (status == DROVER_OK)
        status = add_result(job, settings, count, err);
    for (size_t i = 0; i < count; i++) {
        drover_error ignored;
        command_output_close(&settings[i].execution.output, &ignored);
        command_metrics_free(&settings[i].execution.metrics);
        json_decref(settings[i].measured);
    }
    return status;
}
