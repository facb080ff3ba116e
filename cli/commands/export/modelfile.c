#include "cli/commands/export/modelfile.h"

#include <stdlib.h>
#include <string.h>

#include "client/examples/builder.h"
#include "common/log.h"
#include "common/text.h"

/* Stands for a turn's content. U+FFFC stands for an object in a text. */
#define MARK "\xef\xbf\xbc"

enum { MOST_TURNS = 6 };

typedef struct {
    const model_usage *usage;
    const examples_template *prompt; /* With one field, which takes what the user types. */
    arena memory;
    buffer *out;
    drover_error *err;
} composer;

/* ---- Go's templates ---- */

/* A JSON string is a Go string too. Quoted so, users' text can neither act nor end the Modelfile's """. */
static void append_text(composer *c, const char *text) {
    if (!text[0])
        return;
    buffer_append_text(c->out, "{{ ");
    json_write_string(c->out, text, strlen(text));
    buffer_append_text(c->out, " }}");
}

static void append_prompt(composer *c, const char *typed) {
    for (const examples_template *part = c->prompt; part; part = part->next) {
        append_text(c, part->literal);
        buffer_append_text(c->out, part->field ? typed : "");
    }
}

/* ---- What the chat template puts between turns ---- */

/* The texts before, between and after the contents of turns whose roles have these initials. Where the
 * template refuses them, or does not show each once, all are NULL. */
typedef struct {
    const char *at[MOST_TURNS + 1];
} gaps;

static gaps find_gaps(composer *c, const char *roles) {
    drover_message turns[MOST_TURNS];
    size_t count = strlen(roles), found = 0, length;
    for (size_t i = 0; i < count; i++)
        turns[i] = (drover_message){roles[i] == 's'   ? "system"
                                    : roles[i] == 'u' ? "user"
                                                      : "assistant",
                                    MARK, 0};
    const drover_chat_options options = {true, c->usage->chat_date, c->usage->chat_variables_json};
    char *text;
    drover_error refusal;
    gaps g = {0};
    if (drover_tokenizer_render_chat(c->usage->tokenizer, turns, count, &options, &text, &length, &refusal) !=
        DROVER_OK) {
        c->memory.failed |= refusal.status == DROVER_ERROR_MEMORY;
        return g;
    }
    char *rest = arena_strdup(&c->memory, text);
    free(text);
    while (rest && found <= count) {
        g.at[found++] = rest;
        if ((rest = strstr(rest, MARK))) {
            *rest = 0;
            rest += strlen(MARK);
        }
    }
    return found == count + 1 && !rest ? g : (gaps){0};
}

/* The gap before a turn, by its role and the one before it, and the gap after the last. */
typedef struct {
    const char *system, *user_after_system; /* NULL if it takes no system turn. */
    const char *first_user, *assistant, *later_user, *end;
} turn_layout;

static bool predicts(composer *c, const turn_layout *layout, const char *roles) {
    gaps g = find_gaps(c, roles);
    for (size_t i = 0; g.at[0] && i <= strlen(roles); i++) {
        const char *expected = !roles[i]             ? layout->end
                               : roles[i] == 's'     ? layout->system
                               : roles[i] == 'a'     ? layout->assistant
                               : i == 0              ? layout->first_user
                               : roles[i - 1] == 's' ? layout->user_after_system
                                                     : layout->later_user;
        if (strcmp(g.at[i], expected) != 0)
            return false;
    }
    return g.at[0];
}

/* Ollama adds the BOS that the tokenizer adds. */
static drover_status drop_bos(const composer *c, const char **text) {
    drover_tokens empty = {0};
    TRY(drover_tokenizer_encode(c->usage->tokenizer, "", 0, true, &empty, c->err));
    const char *bos = empty.count ? drover_tokenizer_token(c->usage->tokenizer, empty.ids[0]) : NULL;
    drover_tokens_free(&empty);
    if (*text && bos && text_starts_with(*text, bos))
        *text += strlen(bos);
    return DROVER_OK;
}

static void append_turns(composer *c, const turn_layout *layout) {
    buffer_append_text(c->out, "TEMPLATE \"\"\"{{ $before := \"nobody\" }}{{ range .Messages }}\n"
                               "{{- if eq .Role \"assistant\" }}");
    append_text(c, layout->assistant);
    buffer_append_text(c->out, "{{ .Content }}\n");
    if (layout->system) {
        buffer_append_text(c->out, "{{- else if eq .Role \"system\" }}");
        append_text(c, layout->system);
        buffer_append_text(c->out, "{{ .Content }}\n");
    }
    buffer_append_text(c->out, "{{- else }}{{ if eq $before \"nobody\" }}");
    append_text(c, layout->first_user);
    if (layout->system) {
        buffer_append_text(c->out, "\n{{- else if eq $before \"system\" }}");
        append_text(c, layout->user_after_system);
    }
    buffer_append_text(c->out, "\n{{- else }}");
    append_text(c, layout->later_user);
    buffer_append_text(c->out, "{{ end }}");
    append_prompt(c, "{{ .Content }}");
    buffer_append_text(c->out, "\n{{- end }}{{ $before = .Role }}{{ end }}");
    append_text(c, layout->end);
    buffer_append_text(c->out, "\"\"\"\n");
}

static drover_status append_chat(composer *c) {
    gaps plain = find_gaps(c, "uau"), instructed = find_gaps(c, "su");
    turn_layout layout = {instructed.at[0], instructed.at[1], plain.at[0],
                          plain.at[1],      plain.at[2],      plain.at[3]};
    if (!layout.end || !predicts(c, &layout, "u") || !predicts(c, &layout, "uauau") ||
        (layout.system && !(predicts(c, &layout, "su") && predicts(c, &layout, "suauau")))) {
        log_warning("the chat template is more than fixed texts between turns, so the Modelfile has no "
                    "TEMPLATE, and Ollama chooses one");
        return DROVER_OK;
    }
    TRY(drop_bos(c, &layout.system));
    TRY(drop_bos(c, &layout.first_user));
    append_turns(c, &layout);
    return DROVER_OK;
}

/* ---- The whole ---- */

static drover_status choose_prompt(composer *c) {
    const char *trained = c->usage->prompt;
    TRY(examples_template_parse(&c->memory, "prompt", trained ? trained : "{prompt}", &c->prompt, c->err));
    bool one_field = c->prompt->field;
    for (const examples_template *part = c->prompt; part->field; part = part->next)
        one_field &= strcmp(part->field, c->prompt->field) == 0;
    if (one_field)
        return DROVER_OK;
    log_warning("the model was trained on prompts such as \"%s\"; fill those in yourself", trained);
    return examples_template_parse(&c->memory, "prompt", "{prompt}", &c->prompt, c->err);
}

/* A Modelfile has no escapes: a text ends at the first """, or at a quote before that. */
static void append_setting(composer *c, const char *opening, const char *text) {
    if (strstr(text, "\"\"\"") || text_starts_with(text, "\"") || text_ends_with(text, "\""))
        log_warning("a Modelfile cannot hold the quotes of %s %s, so that is left out", opening, text);
    else
        buffer_printf(c->out, "%s \"\"\"%s\"\"\"\n", opening, text);
}

static drover_status append_system(composer *c) {
    const examples_template *system;
    TRY(examples_template_parse(&c->memory, "system", c->usage->system, &system, c->err));
    if (system->field)
        log_warning("the model was trained with system turns such as \"%s\"; fill those in yourself",
                    c->usage->system);
    else
        append_setting(c, "SYSTEM", system->literal);
    return DROVER_OK;
}

static drover_status append_stops(composer *c) {
    const model_usage *usage = c->usage;
    for (size_t i = 0; i < usage->stop_token_count; i++) {
        char *text;
        TRY(drover_tokenizer_decode(usage->tokenizer, &usage->stop_tokens[i], 1, false, &text, NULL, c->err));
        if (text[0])
            append_setting(c, "PARAMETER stop", text);
        free(text);
    }
    return DROVER_OK;
}

static drover_status compose(composer *c, const char *gguf_name) {
    const model_usage *usage = c->usage;
    buffer_printf(c->out, "FROM ./%s\n", gguf_name);
    TRY(choose_prompt(c));
    /* A stage that trained on plain prompts has left the base's chat template unused. */
    bool chat = usage->chat || (!usage->prompt && drover_tokenizer_has_chat_template(usage->tokenizer));
    if (chat) {
        TRY(append_chat(c));
    } else {
        buffer_append_text(c->out, "TEMPLATE \"\"\"");
        append_prompt(c, "{{ .Prompt }}");
        buffer_append_text(c->out, "\"\"\"\n");
    }
    if (chat && usage->system)
        TRY(append_system(c));
    TRY(append_stops(c));
    /* Ollama's own defaults sample, and penalise repeats. These decode as `drover generate` does. */
    buffer_append_text(c->out, "PARAMETER temperature 0\nPARAMETER repeat_penalty 1\n");
    TRY(arena_status(&c->memory, c->err));
    return buffer_status(c->out, c->err);
}

drover_status modelfile_compose(const model_usage *usage, const char *gguf_name, buffer *out,
                                drover_error *err) {
    composer c = {.usage = usage, .out = out, .err = err};
    drover_status status = compose(&c, gguf_name);
    arena_free(&c.memory);
    return status;
}
