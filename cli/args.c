#include "cli/args.h"

#include <inttypes.h>
#include <string.h>

#include "common/text.h"

static const cli_option *find_option(const cli_command *command, const char *name, size_t length) {
    for (const cli_option *option = command->options; option && option->name; option++)
        if (strlen(option->name) == length && strncmp(option->name, name, length) == 0)
            return option;
    return NULL;
}

static drover_status refuse_option(const cli_command *command, const char *word, drover_error *err) {
    char name[64];
    const char *start = word + strspn(word, "-");
    snprintf(name, sizeof name, "%.*s", (int)strcspn(start, "="), start);
    for (const cli_option *option = command->options; option && option->name; option++)
        if (option->help && text_edit_distance(name, option->name) <= 2)
            return error_input(err, "%s has no option %s; did you mean --%s?", command->name, word,
                               option->name);
    return error_input(err, "%s has no option %s; see drover %s --help", command->name, word, command->name);
}

/* Takes the option at argv[*at], and its value. */
static drover_status take_option(cli_args *args, int argc, char **argv, int *at, drover_error *err) {
    const char *word = argv[*at], *equals = strchr(word, '=');
    const cli_option *option =
        word[1] == '-' ? find_option(args->command, word + 2, strcspn(word + 2, "=")) : NULL;
    if (!option)
        return refuse_option(args->command, word, err);
    if (!option->value && equals)
        return error_input(err, "--%s takes no value", option->name);
    if (option->value && !equals && *at + 1 == argc)
        return error_input(err, "--%s needs a value: --%s %s", option->name, option->name, option->value);
    const char *value = "";
    if (option->value)
        value = equals ? equals + 1 : argv[++*at];
    args->given[args->given_count].option = option;
    args->given[args->given_count++].value = value;
    return DROVER_OK;
}

static drover_status check_operands(const cli_args *args, drover_error *err) {
    const cli_command *command = args->command;
    size_t least = 0, most = 0;
    for (const char *c = command->operands; *c; c++) {
        bool starts_word = c == command->operands || c[-1] == ' ';
        most += starts_word;
        least += starts_word && *c != '[';
    }
    if (args->operand_count < least)
        return error_input(err, "%s needs %s, as in: %s", command->name, command->operands, command->example);
    if (args->operand_count > most && !strstr(command->operands, "..."))
        return error_input(err, "%s does not take \"%s\"; see drover %s --help", command->name,
                           args->operands[most], command->name);
    return DROVER_OK;
}

drover_status args_parse(const cli_command *command, int argc, char **argv, cli_args *args,
                         drover_error *err) {
    *args = (cli_args){.command = command};
    bool options_ended = false;
    for (int at = 0; at < argc; at++) {
        const char *word = argv[at];
        if (args->operand_count + args->given_count + 1 == CLI_MAX_GIVEN)
            return error_input(err, "more than %d arguments", CLI_MAX_GIVEN - 1);
        if (options_ended || word[0] != '-' || !word[1])
            args->operands[args->operand_count++] = word;
        else if (strcmp(word, "--") == 0)
            options_ended = true;
        else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0)
            args->help = true;
        else
            TRY(take_option(args, argc, argv, &at, err));
    }
    return args->help ? DROVER_OK : check_operands(args, err);
}

void args_print_help(const cli_command *command, FILE *out) {
    fprintf(out, "Usage: drover %s%s%s%s\n", command->name, command->operands[0] ? " " : "",
            command->operands, command->options ? " [OPTIONS]" : "");
    if (command->summary)
        fprintf(out, "\n%s\n", command->summary);
    if (command->details)
        fprintf(out, "\n%s\n", command->details);
    if (command->options)
        fputs("\nOptions:\n", out);
    for (const cli_option *option = command->options; option && option->name; option++) {
        char left[64];
        snprintf(left, sizeof left, "--%s %s", option->name, option->value ? option->value : "");
        if (option->help)
            fprintf(out, "  %-24s %s\n", left, option->help);
    }
    if (command->example)
        fprintf(out, "\nExample:\n  %s\n", command->example);
}

size_t args_all(const cli_args *args, const char *name, const char *values[CLI_MAX_GIVEN]) {
    const cli_option *option = find_option(args->command, name, strlen(name));
    size_t count = 0;
    for (size_t i = 0; i < args->given_count; i++)
        if (args->given[i].option == option)
            values[count++] = args->given[i].value;
    return count;
}

const char *args_text(const cli_args *args, const char *name) {
    const char *values[CLI_MAX_GIVEN];
    size_t count = args_all(args, name, values);
    return count ? values[count - 1] : NULL;
}

bool args_has(const cli_args *args, const char *name) {
    return args_text(args, name) != NULL;
}

drover_status args_require(const cli_args *args, const char *name, const char **text, drover_error *err) {
    *text = args_text(args, name);
    if (!*text)
        return error_input(err, "%s needs --%s, as in: %s", args->command->name, name,
                           args->command->example);
    return DROVER_OK;
}

drover_status args_u64(const cli_args *args, const char *name, uint64_t least, uint64_t most, uint64_t *value,
                       drover_error *err) {
    const char *text = args_text(args, name);
    uint64_t number;
    if (!text)
        return DROVER_OK;
    if (!text_to_u64(text, &number) || number < least || number > most)
        return error_input(err, "--%s: \"%s\" is not a whole number from %" PRIu64 " to %" PRIu64, name, text,
                           least, most);
    *value = number;
    return DROVER_OK;
}

drover_status args_u32(const cli_args *args, const char *name, uint32_t least, uint32_t most, uint32_t *value,
                       drover_error *err) {
    uint64_t wide = *value;
    TRY(args_u64(args, name, least, most, &wide, err));
    *value = (uint32_t)wide;
    return DROVER_OK;
}

drover_status args_double(const cli_args *args, const char *name, double least, double most, double *value,
                          drover_error *err) {
    const char *text = args_text(args, name);
    double number;
    if (!text)
        return DROVER_OK;
    if (!text_to_double(text, &number) || number < least || number > most)
        return error_input(err, "--%s: \"%s\" is not a number from %g to %g", name, text, least, most);
    *value = number;
    return DROVER_OK;
}
