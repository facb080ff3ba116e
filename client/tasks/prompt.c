#include "client/tasks/prompt.h"

#include <stdlib.h>
#include <string.h>

#include "client/tasks/python.h"

static bool is_system(const task_turn *turn) {
    return strcmp(turn->role, "system") == 0;
}

static void append_turns(buffer *out, const task_turn *turns, size_t count) {
    for (size_t i = 0; i < count; i++)
        buffer_printf(out, "%s%s", turns[i].content, turns[i].delimiter);
}

static void append_message(buffer *out, const char *role, const char *content) {
    buffer_printf(out, "%s{\"role\": \"%s\", \"content\": ", out->size ? ", " : "[", role);
    json_write_string(out, content, strlen(content));
    buffer_append_byte(out, '}');
}

/* Without fewshot_as_multiturn, the solved rows and the question are one turn of the user's. */
static void write_messages(const task_spec *spec, const task_question *question, const char *text,
                           bool with_system, buffer *json) {
    const task_turn *turn = question->lead, *end = turn + question->lead_count;
    turn += !with_system;
    for (; turn < end && (is_system(turn) || spec->settings->fewshot_as_multiturn); turn++)
        append_message(json, turn->role, turn->content);
    buffer last = {0};
    append_turns(&last, turn, (size_t)(end - turn));
    buffer_append_text(&last, text);
    append_message(json, "user", buffer_text(&last));
    json->failed |= last.failed;
    buffer_free(&last);
    if (*question->prefix)
        append_message(json, "assistant", question->prefix);
    buffer_append_byte(json, ']');
}

static drover_status render_chat(task_prompter *p, const task_question *question, const char *text,
                                 bool with_system, buffer *out, drover_error *err) {
    buffer json = {0};
    write_messages(p->spec, question, text, with_system, &json);
    drover_conversation chat = {.messages_json = buffer_text(&json),
                                .continue_final_message = *question->prefix != '\0'};
    drover_chat_options options = p->chat;
    options.add_generation_prompt = !chat.continue_final_message;
    char *rendered = NULL;
    drover_status status = buffer_status(&json, err);
    if (status == DROVER_OK)
        status = drover_tokenizer_render_conversation(p->tokenizer, &chat, &options, &rendered, NULL, err);
    if (status == DROVER_OK)
        buffer_append_text(out, rendered);
    free(rendered);
    buffer_free(&json);
    return status == DROVER_OK ? buffer_status(out, err) : status;
}

drover_status task_prompt(task_prompter *prompter, const task_question *question, const char *text,
                          buffer *out, drover_error *err) {
    buffer_resize(out, 0);
    if (!prompter->spec->settings->apply_chat_template) {
        bool delimited = question->text && python_need_delimiter(text, question->prefix);
        append_turns(out, question->lead, question->lead_count);
        buffer_printf(out, "%s%s%s", text, delimited ? prompter->spec->asked.target_delimiter : "",
                      question->prefix);
        return buffer_status(out, err);
    }
    drover_status status = render_chat(prompter, question, text, true, out, err);
    if (status != DROVER_ERROR_INPUT || !question->lead_count || !is_system(question->lead))
        return status;
    prompter->dropped_system = true;
    return render_chat(prompter, question, text, false, out, err);
}

const char *task_choice_delimiter(const task_spec *spec) {
    const config_node *prefix = spec->asked.gen_prefix.node;
    bool delimited =
        !spec->settings->apply_chat_template || (prefix && python_need_delimiter(prefix->text, "a"));
    return delimited ? spec->asked.target_delimiter : "";
}
