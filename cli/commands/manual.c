/* The man page, bash completion and two pages of the manual, from the tables of commands and of keys. */
#include <string.h>

#include "assets/commands.md.h"
#include "assets/completion.bash.h"
#include "assets/drover.1.h"
#include "assets/other_tools.md.h"
#include "cli/commands/commands.h"
#include "client/config/foreign.h"
#include "common/page.h"
#include "common/version.h"

#define EACH_SHOWN_OPTION(option, command)                                                                   \
    for (const cli_option *option = (command)->options; option && option->name; option++)                    \
        if (option->help)

static const char *space_before(const char *text) {
    return text && text[0] ? " " : "";
}

static const char *value_of(const cli_option *option) {
    return option->value ? option->value : "";
}

/* A line of its own. The zero-width character keeps a leading dot from being read as a request. */
static void add_roff(buffer *out, const char *request, const char *text) {
    buffer_printf(out, "%s\\&", request);
    for (const char *c = text; *c; c++) {
        switch (*c) {
        case '\\': buffer_append_text(out, "\\e"); break;
        case '-': buffer_append_text(out, "\\-"); break;
        case '\'': buffer_append_text(out, "\\(aq"); break;
        case '"': buffer_append_text(out, "\\(dq"); break;
        case '`': buffer_append_text(out, "\\(ga"); break;
        case '\n': buffer_append_text(out, c[1] == ' ' ? "\n.br\n\\&" : "\n\\&"); break;
        default: buffer_append_byte(out, *c);
        }
    }
    buffer_append_byte(out, '\n');
}

static void write_man(const cli_command *command, buffer *out) {
    char line[128];
    snprintf(line, sizeof line, "drover %s%s%s", command->name, space_before(command->operands),
             command->operands);
    add_roff(out, ".SS ", line);
    add_roff(out, "", command->summary);
    if (command->details)
        add_roff(out, ".PP\n", command->details);
    EACH_SHOWN_OPTION(option, command) {
        snprintf(line, sizeof line, "--%s%s%s", option->name, space_before(option->value), value_of(option));
        add_roff(out, ".TP\n.B ", line);
        add_roff(out, "", option->help);
    }
    add_roff(out, ".PP\nExample:\n.RS\n", command->example);
    buffer_append_text(out, ".RE\n");
}

/* An entry of an associative array: the command's options, with "=" after those that take a value. */
static void write_bash(const cli_command *command, buffer *out) {
    buffer_printf(out, "        ['%s']='--help", command->name);
    EACH_SHOWN_OPTION(option, command) {
        buffer_printf(out, " --%s%s", option->name, option->value ? "=" : "");
    }
    buffer_append_text(out, "'\n");
}

static void write_markdown(const cli_command *command, buffer *out) {
    buffer_printf(out, "\n## %s%s%s\n\n%s.\n", command->name, space_before(command->operands),
                  command->operands, command->summary);
    if (command->details)
        buffer_printf(out, strstr(command->details, "\n ") ? "\n```text\n%s\n```\n" : "\n%s\n",
                      command->details);
    buffer_printf(out, "\n```sh\n%s\n```\n", command->example);
    const char *heading = "\n| Option | Meaning |\n|---|---|\n";
    EACH_SHOWN_OPTION(option, command) {
        buffer_printf(out, "%s| `--%s%s%s` | %s |\n", heading, option->name, space_before(option->value),
                      value_of(option), option->help);
        heading = "";
    }
}

static void add_words(buffer *out, const char *words) {
    for (const char *at = words; at && *(at += strspn(at, " ")); at += strcspn(at, " "))
        buffer_printf(out, "%s`%.*s`", at == words ? "" : ", ", (int)strcspn(at, " "), at);
}

static void write_foreign_keys(buffer *out) {
    for (const config_foreign_key *key = config_foreign_keys; key->names; key++) {
        buffer_append_text(out, key == config_foreign_keys ? "| " : "\n| ");
        add_words(out, key->names);
        buffer_printf(out, " | %s | ", key->advice);
        add_words(out, key->harmless);
        buffer_append_text(out, " |");
    }
}

static const struct {
    const char *name, *template;
    void (*write)(const cli_command *command, buffer *out); /* NULL for the page of keys. */
} formats[] = {{"man", asset_drover_1, write_man},
               {"bash", asset_completion_bash, write_bash},
               {"markdown", asset_commands_md, write_markdown},
               {"keys", asset_other_tools_md, NULL}};

static drover_status run(const cli_args *args, drover_error *err) {
    for (size_t i = 0; i < ARRAY_COUNT(formats); i++) {
        if (strcmp(args->operands[0], formats[i].name) != 0)
            continue;
        buffer entries = {0}, text = {0};
        if (!formats[i].write)
            write_foreign_keys(&entries);
        for (const cli_command *const *command = cli_commands; formats[i].write && *command; command++)
            if ((*command)->summary)
                formats[i].write(*command, &entries);
        page_fill(&text, formats[i].template,
                  (const page_slot[]){{"entries", buffer_text(&entries)}, {"version", version_number}, {0}});
        fputs(buffer_text(&text), stdout);
        drover_status status = entries.failed ? error_memory(err) : buffer_status(&text, err);
        buffer_free(&entries);
        buffer_free(&text);
        return status;
    }
    return error_input(err, "FORMAT must be man, bash, markdown or keys, not '%s'", args->operands[0]);
}

const cli_command cli_manual = {
    .name = "manual",
    .operands = "FORMAT",
    .details = "Prints the man page (man), the completion script (bash), docs/commands.md (markdown)\n"
               "or docs/other-tools.md (keys).",
    .example = "drover manual markdown > docs/commands.md",
    .run = run,
};
