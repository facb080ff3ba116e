#include <drover/context.h>
#include <signal.h>
#include <string.h>

#include "cli/commands/commands.h"
#include "common/log.h"
#include "common/text.h"
#include "common/version.h"

enum { EXIT_WORK_FAILED = 1, EXIT_BAD_INPUT = 2, EXIT_INTERRUPTED = 130 };

/* Lists the commands whose names start with `prefix`. */
static void print_commands(FILE *out, const char *prefix) {
    fputs("Usage: drover COMMAND [ARGUMENTS]\n\n"
          "Tunes and tests small language models on the CPU machines you have.\n\nCommands:\n",
          out);
    for (const cli_command *const *at = cli_commands; *at; at++) {
        const cli_command *command = *at;
        if (command->summary && text_starts_with(command->name, prefix))
            fprintf(out, "  %-16s %s\n", command->name, command->summary);
    }
    fputs("\nEach command has --help. drover --version names the build.\n"
          "Exit status: 0 done; 1 the work failed; 2 bad usage, config or input; 130 interrupted.\n",
          out);
}

static bool has_first_word(const cli_command *command, const char *word) {
    return strlen(word) == strcspn(command->name, " ") && text_starts_with(command->name, word);
}

/* Sets `*words` to the number of arguments that spell the command's name. */
static const cli_command *find_command(int argc, char **argv, int *words) {
    for (const cli_command *const *at = cli_commands; *at; at++) {
        const cli_command *command = *at;
        const char *space = strchr(command->name, ' ');
        *words = space ? 2 : 1;
        if (argc >= *words && has_first_word(command, argv[0]) && (!space || strcmp(space + 1, argv[1]) == 0))
            return command;
    }
    return NULL;
}

static bool is_help(const char *word) {
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

static drover_status explain_unknown(int argc, char **argv, drover_error *err) {
    for (const cli_command *const *at = cli_commands; *at; at++) {
        const cli_command *command = *at;
        if (!has_first_word(command, argv[0]))
            continue;
        bool asked = argc > 1 && is_help(argv[1]);
        print_commands(asked ? stdout : stderr, argv[0]);
        return asked ? DROVER_OK : error_input(err, "%s needs one of the words above after it", argv[0]);
    }
    for (const cli_command *const *at = cli_commands; *at; at++) {
        const cli_command *command = *at;
        if (command->summary && text_edit_distance(argv[0], command->name) <= 2)
            return error_input(err, "there is no command \"%s\"; did you mean %s?", argv[0], command->name);
    }
    return error_input(err, "there is no command \"%s\"; see drover --help", argv[0]);
}

static drover_status dispatch(int argc, char **argv, drover_error *err) {
    if (argc == 0) {
        print_commands(stderr, "");
        return error_input(err, "%s", "");
    }
    if (strcmp(argv[0], "--version") == 0) {
        const char *isa = drover_default_isa();
        printf("drover %s (commit %s, kernels %s)\n", version_number, version_commit,
               isa ? isa : "refused: check DROVER_ISA");
        return DROVER_OK;
    }
    int words;
    if (is_help(argv[0])) {
        const cli_command *topic = find_command(argc - 1, argv + 1, &words);
        if (topic)
            args_print_help(topic, stdout);
        else
            print_commands(stdout, "");
        return DROVER_OK;
    }
    const cli_command *command = find_command(argc, argv, &words);
    if (!command)
        return explain_unknown(argc, argv, err);
    cli_args args;
    TRY(args_parse(command, argc - words + 1, argv + words - 1, &args, err));
    if (!args.help)
        return command->run(&args, err);
    args_print_help(command, stdout);
    return DROVER_OK;
}

int main(int argc, char **argv) {
    /* A file that reaches a size limit is then an error like a full disk, not a silent death. */
    signal(SIGXFSZ, SIG_IGN);
    drover_error err = {0};
    drover_status status = dispatch(argc - 1, argv + 1, &err);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == DROVER_OK)
        status = error_errno(&err, "cannot write to standard output");
    if (status == DROVER_OK)
        return 0;
    if (err.message[0])
        log_write(status == DROVER_ERROR_INTERRUPTED ? LOG_LEVEL_INFO : LOG_LEVEL_ERROR, "%s", err.message);
    if (status == DROVER_ERROR_INTERRUPTED)
        return EXIT_INTERRUPTED;
    return status == DROVER_ERROR_INPUT ? EXIT_BAD_INPUT : EXIT_WORK_FAILED;
}
