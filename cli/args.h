/* Command lines, from one table of options a command, which also makes its help. */
#ifndef DROVER_CLI_ARGS_H
#define DROVER_CLI_ARGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "common/error.h"

enum { CLI_MAX_GIVEN = 256 };

typedef struct {
    const char *name;  /* Without the dashes. NULL ends the table. */
    const char *value; /* What help calls the value, such as "N"; NULL for a switch. */
    const char *help;  /* NULL hides the option. */
} cli_option;

typedef struct cli_args cli_args;

typedef struct {
    const char *name;     /* "run", or two words: "adapter diff". */
    const char *operands; /* "CONFIG", "[RUN]", "A B", "DIR..." or "": the count is checked against it. */
    const char *summary;  /* One line. NULL hides the command. */
    const char *details;  /* NULL, or more lines for its help. */
    const char *example;
    const cli_option *options; /* May be NULL. */
    /* The status becomes the exit status: INPUT is 2, INTERRUPTED 130, any other failure 1. `main` prints the
     * message, unless it is empty. */
    drover_status (*run)(const cli_args *args, drover_error *err);
} cli_command;

struct cli_args {
    const cli_command *command;
    const char *const *operands; /* NULL follows the last. */
    size_t operand_count;
    struct {
        const cli_option *option;
        const char *value;
    } given[CLI_MAX_GIVEN];
    size_t given_count;
    bool help;
};

/* `argv` starts with the last word of the command's name, and is overwritten. Call it once. Takes "--name
 * value", "--name=value" and "--". */
drover_status args_parse(const cli_command *command, int argc, char **argv, cli_args *args,
                         drover_error *err);
void args_print_help(const cli_command *command, FILE *out);

/* An option that the command lacks is absent, so that commands can share code. Where an option is repeated,
 * the last counts. */
bool args_has(const cli_args *args, const char *name);
const char *args_text(const cli_args *args, const char *name); /* NULL if absent. */
drover_status args_require(const cli_args *args, const char *name, const char **text, drover_error *err);
/* Every value, in order. Returns their count. */
size_t args_all(const cli_args *args, const char *name, const char *values[CLI_MAX_GIVEN]);

/* These leave `*value` as it is if the option is absent. */
drover_status args_u64(const cli_args *args, const char *name, uint64_t least, uint64_t most, uint64_t *value,
                       drover_error *err);
drover_status args_u32(const cli_args *args, const char *name, uint32_t least, uint32_t most, uint32_t *value,
                       drover_error *err);
drover_status args_double(const cli_args *args, const char *name, double least, double most, double *value,
                          drover_error *err);

#endif
