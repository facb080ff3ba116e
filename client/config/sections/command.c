#include <stdlib.h>
#include <string.h>

#include "client/config/sections/command_keys.h"
#include "common/file.h"
#include "common/text.h"

/* clang-format off */
#define OWNER config_command
const config_section config_command_section = SECTION(
    {FIELD(argv, KEY_LIST, "The program and its arguments, with {parameter} fields."), OF(KEY_TEXT), .flags = KEY_REQUIRED | KEY_NOT_EMPTY},
    {FIELD(parameters, KEY_MAP, "Values for each field; the command runs for each combination."), OF(KEY_LIST, OF(KEY_VALUE), .flags = SET)},
    {FIELD(env, KEY_MAP, "Environment variables, with {parameter} fields."), OF(KEY_TEXT)},
    {FIELD(files, KEY_LIST, "Files and folders to copy to the job's folder."), OF(KEY_PATH)},
    {FIELD(outputs, KEY_LIST, "Patterns of the files and folders to bring back."), OF(KEY_TEXT, .flags = KEY_NOT_EMPTY)},
    {FIELD(warmup, KEY_COUNT, "Untimed executions before the timed ones."), .fallback = "0", RANGE(0, 10000)},
    {FIELD(repeats, KEY_COUNT, "Timed executions."), .fallback = "1", RANGE(1, 10000)},
    {FIELD(retries, KEY_COUNT, "Further tries of a job in which the command fails."), .fallback = "0", RANGE(0, 100)},
    {FIELD(timeout_s, KEY_COUNT, "Seconds before one execution is stopped."), .fallback = "3600", RANGE(1, 1e8)},
    {FIELD(metrics, KEY_MAP, "For numbers that the command prints, which way is better."), OF(KEY_WORD, WORDS("higher", "lower"))},
    {FIELD(baseline, KEY_MAP, "Values of parameters. Rows that differ only in those take turns on one worker, and are compared."), OF(KEY_VALUE)},
    {FIELD(threshold, KEY_NUMBER, "The least change from the baseline that counts, in percent."), .fallback = "5", RANGE(0, 1e6)},
    {FIELD(exclusive, KEY_BOOL, "Run with the machine to itself."), .fallback = "false"},
    {FIELD(threads, KEY_COUNT, "Threads that it needs; 0 is one slot's share of the worker."), .fallback = "0", RANGE(0, DROVER_MAX_THREADS)},
    {FIELD(memory, KEY_TEXT, "Memory that it needs, such as 500M or 20G."), .flags = KEY_NOT_EMPTY},
    {FIELD(gpus, KEY_COUNT, "GPUs that it needs."), .fallback = "0", RANGE(0, 1024)},
    WORKER_LABELS_KEY);
#undef OWNER
/* clang-format on */

static size_t find_value(const config_values *values, const config_value *wanted) {
    size_t index = 0;
    while (index < values->count && strcmp(values->items[index].text, wanted->text) != 0)
        index++;
    return index;
}

size_t config_command_baseline(const config_command *command, const config_parameter *parameter) {
    for (size_t i = 0; i < command->baseline.count; i++)
        if (strcmp(command->baseline.items[i].name, parameter->name) == 0)
            return find_value(&parameter->values, &command->baseline.items[i].value);
    return parameter->values.count;
}

static drover_status check_baseline(config_loader *l, const config_command *command,
                                    const config_baseline *entry) {
    for (size_t i = 0; i < command->parameters.count; i++) {
        const config_parameter *parameter = &command->parameters.items[i];
        if (strcmp(parameter->name, entry->name) != 0)
            continue;
        if (find_value(&parameter->values, &entry->value) < parameter->values.count)
            return DROVER_OK;
        return REFUSE(l, entry, "the baseline '%.100s' is not among the values of the parameter '%.100s'",
                      entry->value.text, entry->name);
    }
    return REFUSE(l, entry, "the baseline names '%.100s', which is not a parameter", entry->name);
}

/* As the worker's --memory reads it. */
static drover_status read_memory(config_loader *l, config_command *command) {
    static const char suffixes[] = "kmgt";
    char *end;
    double bytes = strtod(command->memory, &end);
    const char *suffix = *end && !end[1] ? strchr(suffixes, *end | 0x20) : NULL;
    bytes *= suffix ? (double)(1ULL << 10 * (suffix - suffixes + 1)) : 1;
    if ((*end && !suffix) || !(bytes >= 1 && bytes <= 0x1p60))
        return REFUSE(l, &command->memory, "memory must be a size such as 500M or 20G, not '%.100s'",
                      command->memory);
    command->memory_bytes = (uint64_t)bytes;
    return DROVER_OK;
}

static drover_status check_files(config_loader *l, const config_strings *files) {
    for (size_t i = 0; i < files->count; i++)
        for (size_t j = 0; j < i && text_is_name(path_name(files->items[i])); j++)
            if (strcmp(path_name(files->items[i]), path_name(files->items[j])) == 0)
                return REFUSE(l, &files->items[i], "two files would both be '%.100s' in the job's folder",
                              path_name(files->items[i]));
    return DROVER_OK;
}

static drover_status finish_output(config_loader *l, const char **pattern) {
    const char *start = *pattern + (text_starts_with(*pattern, "./") ? 2 : 0);
    const char *plain = arena_copy(l->memory, start, strlen(start) - text_ends_with(start, "/"));
    if (!plain)
        return error_memory(l->err);
    if (!path_stays_inside(plain) || strlen(plain) > 1024)
        return REFUSE(l, pattern, "the output '%.100s' must be a path below the job's folder", *pattern);
    *pattern = plain;
    return DROVER_OK;
}

drover_status config_finish_command(config_loader *l, config_command *command) {
    TRY(check_files(l, &command->files));
    for (size_t i = 0; i < command->outputs.count; i++)
        TRY(finish_output(l, &command->outputs.items[i]));
    for (size_t i = 0; i < command->baseline.count; i++)
        TRY(check_baseline(l, command, &command->baseline.items[i]));
    for (size_t i = 0; i < command->env.count; i++) {
        const config_variable *variable = &command->env.items[i];
        if (strchr(variable->name, '='))
            return REFUSE(l, variable, "'%.100s' cannot be the name of a variable", variable->name);
        if (command->gpus && strcmp(variable->name, "CUDA_VISIBLE_DEVICES") == 0)
            return REFUSE(l, variable,
                          "with gpus, the worker sets CUDA_VISIBLE_DEVICES to those that are free");
    }
    return command->memory ? read_memory(l, command) : DROVER_OK;
}
