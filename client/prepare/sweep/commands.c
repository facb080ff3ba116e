/* The `command` workload: the user's program and its parameters, which the planner crosses. */
#include "client/prepare/needs.h"
#include "client/prepare/sweep/command_files.h"
#include "client/prepare/sweep/sweep.h"
#include "common/text.h"
#include "proto/command.h"

/* Every job holds the command and the list of its files, and the coordinator stores them all. */
#define MAX_PLAN_BYTES ((size_t)1 << 30)
#define PREVIEWED_COMMANDS 20

static void add_parameters(arena *memory, const config_command *section, Drover__CommandSweep *sweep) {
    sweep->parameters = ARENA_NEW(memory, Drover__CommandParameter *, section->parameters.count);
    for (size_t i = 0; sweep->parameters && i < section->parameters.count; i++) {
        const config_parameter *given = &section->parameters.items[i];
        Drover__CommandParameter *parameter = CODEC_NEW(memory, CommandParameter, command_parameter);
        if (!parameter ||
            !(parameter->values = ARENA_NEW(memory, Drover__CommandValue *, given->values.count)))
            return;
        sweep->parameters[sweep->n_parameters++] = parameter;
        size_t baseline = config_command_baseline(section, given);
        parameter->compared = baseline < given->values.count;
        parameter->baseline = parameter->compared ? (uint32_t)baseline : 0;
        for (size_t j = 0; j < given->values.count; j++) {
            Drover__CommandValue *value = CODEC_NEW(memory, CommandValue, command_value);
            if (!value)
                return;
            value->name = (char *)given->name;
            value->text = (char *)given->values.items[j].text;
            value->json = (char *)given->values.items[j].json;
            parameter->values[parameter->n_values++] = value;
        }
    }
}

static void add_metrics(arena *memory, const config_command *section, Drover__CommandSweep *sweep) {
    sweep->threshold = section->threshold / 100;
    sweep->higher_metrics = ARENA_NEW(memory, char *, section->metrics.count);
    sweep->lower_metrics = ARENA_NEW(memory, char *, section->metrics.count);
    for (size_t i = 0; !memory->failed && i < section->metrics.count; i++) {
        char *name = (char *)section->metrics.items[i].name;
        if (section->metrics.items[i].better == CONFIG_BETTER_HIGHER)
            sweep->higher_metrics[sweep->n_higher_metrics++] = name;
        else
            sweep->lower_metrics[sweep->n_lower_metrics++] = name;
    }
}

static void fill_job(arena *memory, const config_command *section, Drover__CommandJob *job) {
    job->arguments = (char **)section->argv.items;
    job->n_arguments = section->argv.count;
    job->outputs = (char **)section->outputs.items;
    job->n_outputs = section->outputs.count;
    job->timeout_s = section->timeout_s;
    job->warmup = section->warmup;
    job->repeats = section->repeats;
    job->env = ARENA_NEW(memory, char *, section->env.count);
    for (; job->env && job->n_env < section->env.count; job->n_env++) {
        const config_variable *variable = &section->env.items[job->n_env];
        job->env[job->n_env] = arena_printf(memory, "%s=%s", variable->name, variable->value);
    }
}

static drover_status fill_needs(preparer *p, Drover__Needs *needs, drover_error *err) {
    const config_command *section = p->config->sweep->command;
    needs->exclusive = section->exclusive;
    needs->threads = section->threads;
    needs->memory_bytes = section->memory_bytes;
    needs->gpus = section->gpus;
    needs->retries = section->retries;
    const config_worker_labels *labels = section->labels.count ? &section->labels : &p->config->sweep->labels;
    return prepare_worker_labels(p->memory, labels, &needs->labels, &needs->n_labels, err);
}

static drover_status check_plan_size(const Drover__CommandSweep *sweep, size_t jobs, drover_error *err) {
    size_t job_bytes = drover__command_job__get_packed_size(sweep->job);
    for (size_t i = 0; i < sweep->n_files; i++)
        job_bytes += drover__file__get_packed_size(sweep->files[i]);
    if (job_bytes > MAX_PLAN_BYTES / jobs) {
        return error_input(
            err,
            "%zu jobs with these arguments and %zu files are over 1 GiB to store; send the files as "
            "one archive, or use fewer combinations",
            jobs, sweep->n_files);
    }
    return DROVER_OK;
}

static void add_notes(preparer *p, size_t settings) {
    const config_sweep *sweep = p->config->sweep;
    const config_command *section = sweep->command;
    if (section->baseline.count && settings == 1)
        sweep_note(p, "the baseline's parameters have no other values, so nothing is compared with it");
    if (settings > 1 && section->repeats == 1)
        sweep_note(p, "with one repeat, a ratio to the baseline has no interval; set command.repeats");
    /* A resolved config spells out the defaults, which are 5 and 1. */
    if (sweep->workloads.count == 1 && ((sweep->repeats != 5 && section->repeats != sweep->repeats) ||
                                        (sweep->warmup != 1 && section->warmup != sweep->warmup)))
        sweep_note(p, "the sweep's repeats and warmup do not apply to a command, which has keys of its own");
}

static void preview_command(preparer *p, const Drover__CommandSweep *sweep, size_t combination) {
    const Drover__CommandSetting *setting = command_setting(sweep, combination, p->memory);
    const Drover__CommandJob *job = sweep->job;
    buffer_append_text(p->preview, "Command:");
    for (size_t i = 0; setting && i < job->n_env + job->n_arguments; i++) {
        const char *text = i < job->n_env ? job->env[i] : job->arguments[i - job->n_env];
        const char *filled = command_fill(text, setting, sweep->needs->threads, p->memory);
        buffer_printf(p->preview, " %s", filled ? filled : "");
    }
    buffer_append_byte(p->preview, '\n');
}

static void preview(preparer *p, const Drover__CommandSweep *sweep, size_t combinations, size_t settings) {
    char count[TEXT_NUMBER_BYTES];
    size_t first = combinations > PREVIEWED_COMMANDS ? PREVIEWED_COMMANDS / 2 : combinations - 1;
    for (size_t i = 0; i < first; i++)
        preview_command(p, sweep, i);
    if (combinations > PREVIEWED_COMMANDS)
        buffer_printf(p->preview, "[%s more]\n", text_from_count(combinations - first - 1, count));
    preview_command(p, sweep, combinations - 1);
    buffer_printf(p->preview,
                  "%s combination%s, each with %u warm-up and %u timed execution%s, and %zu file%s",
                  text_from_count(combinations, count), combinations == 1 ? "" : "s", sweep->job->warmup,
                  sweep->job->repeats, sweep->job->repeats == 1 ? "" : "s", sweep->n_files,
                  sweep->n_files == 1 ? "" : "s");
    if (settings > 1)
        buffer_printf(p->preview, "; %zu at a time take turns on one worker", settings);
    buffer_append_text(p->preview, ".\n");
}

drover_status sweep_prepare_commands(preparer *p, config_workload workload, drover_error *err) {
    (void)workload;
    const config_command *section = p->config->sweep->command;
    Drover__CommandSweep *sweep = p->variant->sweep->command =
        CODEC_NEW(p->memory, CommandSweep, command_sweep);
    if (!sweep || !(sweep->job = CODEC_NEW(p->memory, CommandJob, command_job)) ||
        !(sweep->needs = CODEC_NEW(p->memory, Needs, needs)))
        return error_memory(err);
    fill_job(p->memory, section, sweep->job);
    add_parameters(p->memory, section, sweep);
    add_metrics(p->memory, section, sweep);
    TRY(arena_status(p->memory, err));
    TRY(fill_needs(p, sweep->needs, err));
    size_t combinations, settings;
    if (command_count(sweep, &combinations, &settings, err) != DROVER_OK)
        return error_wrap(err, "%s", section->where);
    TRY(command_files_add(p, sweep, err));
    if (check_plan_size(sweep, combinations / settings, err) != DROVER_OK)
        return error_wrap(err, "%s", section->where);
    add_notes(p, settings);
    if (p->preview)
        preview(p, sweep, combinations, settings);
    return arena_status(p->memory, err);
}
