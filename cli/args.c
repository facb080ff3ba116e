#include "cli/args.h"

#include <assert.h>
#include <getopt.h>
#include <inttypes.h>
#include <string.h>

#include "common/text.h"

enum { MAX_OPTIONS = 64, OPERAND = 1, FIRST_OPTION = 256 }; /* The last two are codes of getopt_long. */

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

/* `code` is what getopt_long made of `word`. */
static drover_status take_option(cli_args *args, const char *word, int code, drover_error *err) {
    bool refused = code == '?' || code == ':';
    int index = (refused ? optopt : code) - FIRST_OPTION;
    const cli_option *option = index < 0 ? NULL : &args->command->options[index];
    /* It also takes the start of a name, which a later option would make ambiguous. */
    if (!option || strcspn(word + 2, "=") != strlen(option->name))
        return refuse_option(args->command, word, err);
    if (code == '?')
        return error_input(err, "--%s takes no value", option->name);
    if (code == ':')
        return error_input(err, "--%s needs a value: --%s %s", option->name, option->name, option->value);
    if (args->given_count == CLI_MAX_GIVEN)
        return error_input(err, "more than %d options", CLI_MAX_GIVEN);
    args->given[args->given_count].option = option;
    args->given[args->given_count++].value = optarg ? optarg : "";
    return DROVER_OK;
}

static drover_status check_operands(const cli_args *args, drover_error *err) {
    const cli_command *command = args->command;
    size_t least = 0, most = 0;
    bool optional = false;
    for (const char *c = command->operands; *c; c++) {
        bool starts_word = c == command->operands || c[-1] == ' ';
        most += starts_word;
        optional |= *c == '[';
        least += starts_word && !optional;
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
    struct option known[MAX_OPTIONS + 2] = {{"help", no_argument, NULL, 'h'}};
    for (int i = 0; command->options && command->options[i].name; i++) {
        assert(i < MAX_OPTIONS);
        known[i + 1] =
            (struct option){command->options[i].name, !!command->options[i].value, NULL, FIRST_OPTION + i};
    }
    /* Operands are gathered at the front of argv, over words that have been read. */
    *args = (cli_args){.command = command, .operands = (const char *const *)argv};
    for (int code, at = 1; (code = getopt_long(argc, argv, "-:h", known, NULL)) != -1; at = optind)
        if (code == OPERAND)
            argv[args->operand_count++] = optarg;
        else if (code == 'h')
            args->help = true;
        else
            TRY(take_option(args, argv[at], code, err));
    while (optind < argc)
        argv[args->operand_count++] = argv[optind++];
    argv[args->operand_count] = NULL;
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
    size_t count = 0;
    for (size_t i = 0; i < args->given_count; i++)
        if (strcmp(args->given[i].option->name, name) == 0)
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
