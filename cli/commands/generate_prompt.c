#include "cli/commands/generate_prompt.h"

#include <stdlib.h>
#include <string.h>

#include "client/examples/builder.h"
#include "common/log.h"
#include "common/text.h"

#define SPACES " \t\r\n"

typedef struct {
    const cli_args *args;
    model_usage usage;
    arena memory;
    data_value row; /* The fields. */
    buffer prompt, system;
    drover_error *err;
} composer;

static drover_status add_field(composer *c, const char *name, size_t length, const char *text) {
    data_value *field = ARENA_NEW(&c->memory, data_value, 1);
    if (!field)
        return error_memory(c->err);
    *field = (data_value){.kind = DATA_TEXT,
                          .name = arena_copy(&c->memory, name, length),
                          .text = text,
                          .length = strlen(text),
                          .next = c->row.first};
    c->row.first = field;
    return arena_status(&c->memory, c->err);
}

static drover_status read_fields(composer *c) {
    const char *given[CLI_MAX_GIVEN];
    size_t count = args_all(c->args, "field", given);
    for (size_t i = 0; i < count; i++) {
        size_t length = strcspn(given[i], "=");
        if (!length || !given[i][length])
            return error_input(c->err, "--field takes NAME=TEXT, not \"%s\"", given[i]);
        TRY(add_field(c, given[i], length, given[i] + length + 1));
    }
    return DROVER_OK;
}

/* Counts, up to 2, the fields that have no value yet. `*name` is the first. */
static size_t count_open(const composer *c, const examples_template *template, const char **name) {
    *name = NULL;
    for (; template->field; template = template->next) {
        if (data_member(&c->row, template->field))
            continue;
        if (*name && strcmp(*name, template->field) != 0)
            return 2;
        *name = template->field;
    }
    return *name != NULL;
}

static size_t trimmed_length(const char *text) {
    size_t length = strlen(text);
    while (length && strchr(SPACES, text[length - 1]))
        length--;
    return length;
}

/* White space at the ends aside. */
static bool ends_with(const char *text, const char *end) {
    end += strspn(end, SPACES);
    size_t length = trimmed_length(text), end_length = trimmed_length(end);
    return length >= end_length && memcmp(text + length - end_length, end, end_length) == 0;
}

/* Whether the text has the template's first and last words already. A template without any fits nothing. */
static bool is_filled_in(const char *text, const examples_template *template) {
    const char *start = template->literal;
    while (template->next)
        template = template->next;
    return trimmed_length(start) + trimmed_length(template->literal) > 0 &&
           strncmp(text, start, trimmed_length(start)) == 0 && ends_with(text, template->literal);
}

static drover_status fill_prompt(composer *c) {
    const char *text = args_text(c->args, "prompt"), *open, *source = c->usage.prompt;
    if (c->usage.prompt_with_input && data_member(&c->row, "input"))
        source = c->usage.prompt_with_input;
    const examples_template *template;
    TRY(examples_template_parse(&c->memory, "prompt", source ? source : "{prompt}", &template, c->err));
    size_t count = count_open(c, template, &open);
    bool has_fields = c->row.first != NULL;
    if (!text && !has_fields)
        TRY(args_require(c->args, "prompt", &text, c->err));
    if (text && !has_fields && (count != 1 || is_filled_in(text, template))) {
        if (!is_filled_in(text, template))
            log_warning("the model was trained on prompts such as \"%s\"; fill those in with --field",
                        source);
        buffer_append_text(&c->prompt, text);
        return buffer_status(&c->prompt, c->err);
    }
    if (text && !open)
        return error_input(c->err, "--field fills the whole template, so there is no place for --prompt");
    if (text)
        TRY(add_field(c, open, strlen(open), text));
    if (count_open(c, template, &open))
        return error_input(c->err, "the prompt's template needs --field %s=TEXT", open);
    TRY(examples_template_fill(template, &c->row, &c->prompt, c->err));
    if (text && !has_fields && strcmp(buffer_text(&c->prompt), text) != 0)
        log_info("the prompt goes in its trained template, \"%s\"; --raw leaves that out", source);
    return DROVER_OK;
}

static drover_status fill_system(composer *c) {
    const char *given = args_text(c->args, "system"), *open;
    const examples_template *template;
    if (given || !c->usage.system) {
        buffer_append_text(&c->system, given ? given : "");
        return buffer_status(&c->system, c->err);
    }
    TRY(examples_template_parse(&c->memory, "system", c->usage.system, &template, c->err));
    if (count_open(c, template, &open) == 0)
        return examples_template_fill(template, &c->row, &c->system, c->err);
    log_warning("the model was trained with a system turn; give --field %s=TEXT, or --system", open);
    return DROVER_OK;
}

static drover_chat_options chat_options(const model_usage *usage) {
    return (drover_chat_options){.add_generation_prompt = true,
                                 .date = usage->chat_date,
                                 .variables_json = usage->chat_variables_json};
}

/* Whether the prompt ends as the chat template ends one: it was then rendered by hand. */
static drover_status check_rendered(const composer *c, bool *rendered) {
    static const char MARK[] = "\xef\xbf\xbc"; /* U+FFFC, which stands for an object in a text. */
    const drover_chat_options options = chat_options(&c->usage);
    char *text;
    size_t length;
    TRY(drover_tokenizer_render_chat(c->usage.tokenizer, &(drover_message){"user", MARK, 0}, 1, &options,
                                     &text, &length, c->err));
    const char *mark = strstr(text, MARK), *end = mark ? mark + strlen(MARK) : "";
    *rendered = trimmed_length(end) > 0 && ends_with(args_text(c->args, "prompt"), end);
    free(text);
    return DROVER_OK;
}

static drover_status compose(composer *c, drover_tokens *out) {
    bool asked = args_has(c->args, "chat") || args_has(c->args, "system"), raw = args_has(c->args, "raw");
    if (!raw && !asked && c->usage.chat && args_has(c->args, "prompt"))
        TRY(check_rendered(c, &raw));
    if (raw)
        c->usage.prompt = c->usage.prompt_with_input = c->usage.system = NULL;
    TRY(read_fields(c));
    TRY(fill_prompt(c));
    bool chat = asked || (c->usage.chat && !raw);
    if (chat)
        TRY(fill_system(c));
    for (const data_value *field = c->row.first; field; field = field->next)
        if (!field->taken)
            return error_input(c->err, "--field %s: the model's templates have no such field", field->name);
    if (!chat)
        return drover_tokenizer_encode(c->usage.tokenizer, buffer_text(&c->prompt), c->prompt.size, true, out,
                                       c->err);
    if (!asked)
        log_info("the prompt is a user's turn, as in training; --raw leaves that out");
    const drover_message turns[] = {{"system", buffer_text(&c->system), 0},
                                    {"user", buffer_text(&c->prompt), 0}};
    const drover_chat_options options = chat_options(&c->usage);
    size_t first = c->system.size || args_has(c->args, "system") ? 0 : 1;
    return drover_tokenizer_encode_chat(c->usage.tokenizer, turns + first, ARRAY_COUNT(turns) - first,
                                        &options, out, c->err);
}

drover_status generate_encode_prompt(const cli_args *args, const model_usage *usage, drover_tokens *out,
                                     drover_error *err) {
    composer c = {.args = args, .usage = *usage, .row = {.kind = DATA_OBJECT, .text = ""}, .err = err};
    drover_status status = compose(&c, out);
    buffer_free(&c.prompt);
    buffer_free(&c.system);
    arena_free(&c.memory);
    TRY(status);
    if (drover_tokenizer_dropped_bytes(usage->tokenizer) > 0)
        log_warning("the prompt has bytes that the model's vocabulary lacks; they are left out");
    return out->count > 0 ? DROVER_OK : error_input(err, "the prompt has no tokens");
}
