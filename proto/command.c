#include "proto/command.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "proto/codec.h"

#define MAX_NAME_BYTES 200
/* A longer list is a curve or a sample, and its items are not figures of their own. */
#define MAX_LIST_ITEMS 16

drover_status command_count(const Drover__CommandSweep *sweep, size_t *combinations, size_t *settings,
                            drover_error *err) {
    *combinations = *settings = 1;
    if (!sweep->job || sweep->job->n_arguments == 0 || !sweep->needs)
        return error_input(err, "the sweep's command has no program");
    for (size_t i = 0; i < sweep->n_parameters; i++) {
        const Drover__CommandParameter *parameter = sweep->parameters[i];
        if (parameter->baseline >= parameter->n_values)
            return error_input(err, "a parameter of the command lacks a value");
        *combinations *= parameter->n_values;
        *settings *= parameter->compared ? parameter->n_values : 1;
        if (*combinations > COMMAND_MAX_COMBINATIONS)
            return error_input(err, "the parameters have more than %d combinations",
                               COMMAND_MAX_COMBINATIONS);
    }
    if (*settings > COMMAND_MAX_SETTINGS) {
        return error_input(err,
                           "the baseline's parameters have %zu combinations, and at most %d can take turns",
                           *settings, COMMAND_MAX_SETTINGS);
    }
    return DROVER_OK;
}

Drover__CommandSetting *command_setting(const Drover__CommandSweep *sweep, size_t combination,
                                        arena *memory) {
    Drover__CommandSetting *setting = CODEC_NEW(memory, CommandSetting, command_setting);
    Drover__CommandValue **values = ARENA_NEW(memory, Drover__CommandValue *, sweep->n_parameters);
    if (!setting || !values)
        return NULL;
    setting->combination = (uint32_t)combination;
    setting->values = values;
    setting->n_values = sweep->n_parameters;
    for (size_t i = sweep->n_parameters; i-- > 0; combination /= sweep->parameters[i]->n_values)
        values[i] = sweep->parameters[i]->values[combination % sweep->parameters[i]->n_values];
    return setting;
}

/* A combination is a number with a digit for each parameter. The job's number gives the digits of those that
 * are not compared, and the turn the others, counted from the baseline's so that turn 0 is the baseline. */
static size_t combination_of(const Drover__CommandSweep *sweep, size_t number, size_t turn) {
    size_t combination = 0, weight = 1;
    for (size_t i = sweep->n_parameters; i-- > 0;) {
        const Drover__CommandParameter *parameter = sweep->parameters[i];
        size_t *digits = parameter->compared ? &turn : &number;
        combination += weight * ((*digits + parameter->compared * parameter->baseline) % parameter->n_values);
        *digits /= parameter->n_values;
        weight *= parameter->n_values;
    }
    return combination;
}

Drover__CommandJob *command_job(const Drover__CommandSweep *sweep, size_t number, arena *memory) {
    size_t count = 1;
    for (size_t i = 0; i < sweep->n_parameters; i++)
        count *= sweep->parameters[i]->compared ? sweep->parameters[i]->n_values : 1;
    Drover__CommandJob *job = arena_copy(memory, sweep->job, sizeof *job);
    Drover__CommandSetting **settings = ARENA_NEW(memory, Drover__CommandSetting *, count);
    if (!job || !settings)
        return NULL;
    for (size_t turn = 0; turn < count; turn++)
        settings[turn] = command_setting(sweep, combination_of(sweep, number, turn), memory);
    job->settings = settings;
    job->n_settings = count;
    return memory->failed ? NULL : job;
}

static bool starts_with_field(const char *text, const char *name) {
    size_t length = strlen(name);
    return text[0] == '{' && strncmp(text + 1, name, length) == 0 && text[length + 1] == '}';
}

char *command_fill(const char *text, const Drover__CommandSetting *setting, uint32_t threads, arena *memory) {
    buffer filled = {0};
    while (*text) {
        const Drover__CommandValue *value = NULL;
        for (size_t i = 0; *text == '{' && !value && i < setting->n_values; i++)
            value = starts_with_field(text, setting->values[i]->name) ? setting->values[i] : NULL;
        if (value) {
            buffer_append_text(&filled, value->text);
            text += strlen(value->name) + 2;
        } else if (threads && starts_with_field(text, "threads")) {
            buffer_printf(&filled, "%" PRIu32, threads);
            text += strlen("{threads}");
        } else {
            buffer_append_byte(&filled, *text++);
        }
    }
    memory->failed |= filled.failed;
    char *kept = filled.failed ? NULL : arena_strdup(memory, buffer_text(&filled));
    buffer_free(&filled);
    return kept;
}

typedef struct {
    command_number_fn *visit;
    void *user;
    size_t count;
    char name[MAX_NAME_BYTES];
} number_walk;

static void walk_members(number_walk *walk, json_t *container, size_t length);

/* `length` is that of the container's name. Returns the visitor's new value, or NULL. */
static json_t *walk_member(number_walk *walk, const char *key, json_t *value, size_t length) {
    length +=
        (size_t)snprintf(walk->name + length, sizeof walk->name - length, "%s%s", length ? "." : "", key);
    if (length >= sizeof walk->name)
        return NULL;
    if (!isnan(json_as_double(value, NAN)))
        return walk->count++ < COMMAND_MAX_NUMBERS ? walk->visit(walk->user, walk->name, value) : NULL;
    walk_members(walk, value, length);
    return NULL;
}

static void walk_members(number_walk *walk, json_t *container, size_t length) {
    for (void *at = json_object_iter(container); at; at = json_object_iter_next(container, at)) {
        json_t *other = walk_member(walk, json_object_iter_key(at), json_object_iter_value(at), length);
        if (other)
            json_object_iter_set_new(container, at, other);
    }
    for (size_t i = 0; json_array_size(container) <= MAX_LIST_ITEMS && i < json_array_size(container); i++) {
        char index[24];
        snprintf(index, sizeof index, "%zu", i);
        json_t *other = walk_member(walk, index, json_array_get(container, i), length);
        if (other)
            json_array_set_new(container, i, other);
    }
}

size_t command_each_number(json_t *metrics, command_number_fn *visit, void *user) {
    number_walk walk = {.visit = visit, .user = user};
    walk_members(&walk, metrics, 0);
    return walk.count;
}
