/* The `command` workload: the user's program, once for each combination of its parameters. */
#include <string.h>
#include <unistd.h>

#include "client/prepare/sweep/sweep.h"
#include "common/file.h"
#include "common/json.h"

#define MAX_COMBINATIONS 100000

/* The last parameter changes fastest. */
static const config_value *value_in(const config_parameters *parameters, size_t index, size_t combination) {
    for (size_t i = parameters->count - 1; i > index; i--)
        combination /= parameters->items[i].values.count;
    const config_values *values = &parameters->items[index].values;
    return &values->items[combination % values->count];
}

static char *keep(arena *memory, buffer *text) {
    char *kept = arena_strdup(memory, buffer_text(text));
    memory->failed |= text->failed;
    buffer_free(text);
    return kept;
}

/* Braces round anything but a parameter's name stay, so that an argument can hold JSON or a program. */
static char *fill_argument(arena *memory, const char *text, const config_parameters *parameters,
                           size_t combination) {
    buffer filled = {0};
    for (; *text; text++) {
        size_t length = *text == '{' ? strcspn(text + 1, "{}") : 0;
        const config_value *value = NULL;
        for (size_t i = 0; length && text[length + 1] == '}' && i < parameters->count; i++) {
            const char *name = parameters->items[i].name;
            if (strlen(name) == length && memcmp(name, text + 1, length) == 0)
                value = value_in(parameters, i, combination);
        }
        if (value) {
            buffer_append_text(&filled, value->text);
            text += length + 1;
        } else {
            buffer_append_byte(&filled, *text);
        }
    }
    return keep(memory, &filled);
}

static char *parameters_json(arena *memory, const config_parameters *parameters, size_t combination) {
    buffer json = {0};
    buffer_append_byte(&json, '{');
    for (size_t i = 0; i < parameters->count; i++) {
        buffer_append_text(&json, i ? ", " : "");
        json_write_string(&json, parameters->items[i].name, strlen(parameters->items[i].name));
        buffer_printf(&json, ": %s", value_in(parameters, i, combination)->json);
    }
    buffer_append_byte(&json, '}');
    return keep(memory, &json);
}

static drover_status add_files(preparer *p, Drover__SweepCommand *command, Drover__CommandJob *job,
                               drover_error *err) {
    const config_strings *paths = &p->config->sweep->command->files;
    command->files = ARENA_NEW(p->memory, Drover__File *, paths->count);
    job->executables = ARENA_NEW(p->memory, char *, paths->count);
    if (!command->files || !job->executables)
        return error_memory(err);
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i];
        Drover__Blob *blob = NULL;
        if (preparer_add_file(p, path, &blob, err) != DROVER_OK)
            return error_input(err, "%s: %s", config_where(p->config, &paths->items[i]), err->message);
        command->files[command->n_files++] = codec_new_file(p->memory, path_name(path), blob);
        if (access(path, X_OK) == 0)
            job->executables[job->n_executables++] = (char *)path_name(path);
    }
    return arena_status(p->memory, err);
}

drover_status sweep_prepare_commands(preparer *p, config_workload workload, drover_error *err) {
    (void)workload;
    const config_command *section = p->config->sweep->command;
    size_t count = 1;
    for (size_t i = 0; i < section->parameters.count; i++) {
        count *= section->parameters.items[i].values.count;
        if (count > MAX_COMBINATIONS) {
            return error_input(err, "%s: the parameters have more than %d combinations", section->where,
                               MAX_COMBINATIONS);
        }
    }
    Drover__SweepCommand shared = DROVER__SWEEP_COMMAND__INIT;
    Drover__CommandJob shared_job = DROVER__COMMAND_JOB__INIT;
    shared.exclusive = section->exclusive;
    shared_job.timeout_s = section->timeout_s;
    TRY(add_files(p, &shared, &shared_job, err));

    Drover__SweepSpec *spec = p->variant->sweep;
    spec->commands = ARENA_NEW(p->memory, Drover__SweepCommand *, count);
    for (size_t i = 0; spec->commands && i < count; i++) {
        Drover__SweepCommand *command = arena_copy(p->memory, &shared, sizeof shared);
        Drover__CommandJob *job = arena_copy(p->memory, &shared_job, sizeof shared_job);
        char **argv = ARENA_NEW(p->memory, char *, section->argv.count);
        if (!command || !job || !argv)
            return error_memory(err);
        for (; job->n_argv < section->argv.count; job->n_argv++) {
            argv[job->n_argv] =
                fill_argument(p->memory, section->argv.items[job->n_argv], &section->parameters, i);
        }
        job->argv = argv;
        job->combination = (uint32_t)i;
        command->job = job;
        command->parameters_json = parameters_json(p->memory, &section->parameters, i);
        spec->commands[spec->n_commands++] = command;
    }
    return arena_status(p->memory, err);
}
