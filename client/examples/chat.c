/* A column of turns, as OpenAI's `messages` or ShareGPT's `conversations`. */
#include <stdlib.h>
#include <string.h>

#include "client/examples/builder.h"

static const data_value *either(const data_value *turn, const char *name, const char *other) {
    const data_value *value = data_member(turn, name);
    return value && value->kind != DATA_NULL ? value : data_member(turn, other);
}

/* An unknown role is an error: a misspelt "assistant" would silently go ungraded. */
static const char *find_role(const char *name) {
    static const char *const roles[][2] = {
        {"system", "system"},     {"developer", "system"},    {"user", "user"},
        {"human", "user"},        {"assistant", "assistant"}, {"gpt", "assistant"},
        {"chatgpt", "assistant"}, {"bot", "assistant"},       {"model", "assistant"},
        {"tool", "tool"},         {"observation", "tool"},    {"ipython", "ipython"}};
    for (size_t i = 0; i < ARRAY_COUNT(roles); i++)
        if (data_same_name(name, roles[i][0]))
            return roles[i][1];
    return NULL;
}

/* Content is text, or a list of parts that are each {"type": "text", "text": ...}. */
static drover_status read_content(arena *memory, const data_value *content, drover_message *message,
                                  drover_error *err) {
    if (!content || content->kind == DATA_NULL || content->kind == DATA_OBJECT)
        return error_input(err, "it has no text under 'content' or 'value'");
    *message = (drover_message){message->role, content->text, content->length};
    if (content->kind != DATA_LIST)
        return DROVER_OK;
    buffer joined = {0};
    const data_value *part = content->first;
    for (const data_value *text; part && (text = data_member(part, "text")) && text->kind == DATA_TEXT;
         part = part->next)
        buffer_append(&joined, text->text, text->length);
    message->content = joined.failed ? NULL : arena_copy(memory, buffer_text(&joined), joined.size);
    message->content_length = joined.size;
    buffer_free(&joined);
    if (part)
        return error_input(err, "it has a part that is not text");
    return message->content ? DROVER_OK : error_memory(err);
}

static drover_status read_turn(arena *memory, const data_value *turn, drover_message *message,
                               drover_error *err) {
    const data_value *role = either(turn, "role", "from"), *calls = data_member(turn, "tool_calls");
    if (!role)
        return error_input(err, "it has no 'role' or 'from'");
    if (!(message->role = find_role(role->text)))
        return error_input(err, "its role '%.60s' is not system, user, assistant or tool", role->text);
    if (calls && calls->first)
        return error_input(err, "tool_calls are not supported; write the call into the turn's content");
    const data_value *weight = data_member(turn, "weight");
    if (weight && weight->kind == DATA_NUMBER && strcmp(message->role, "assistant") == 0 &&
        strtod(weight->text, NULL) != 1)
        return error_input(err, "a weight other than 1 is not supported: every assistant's turn is graded");
    return read_content(memory, either(turn, "content", "value"), message, err);
}

drover_status examples_read_chat(arena *memory, const data_value *column, buffer *turns, drover_error *err) {
    const char *name = column->name ? column->name : "messages";
    data_value *parsed;
    if (column->kind == DATA_TEXT && column->text[strspn(column->text, " \t\r\n")] == '[') {
        if (data_parse_json(memory, column->text, column->length, &parsed, err) != DROVER_OK)
            return error_wrap(err, "'%.100s'", name);
        column = parsed;
    }
    if (column->kind != DATA_LIST)
        return error_input(err, "'%.100s' must be a list of turns, each with a role and content", name);
    size_t number = 1;
    for (const data_value *turn = column->first; turn; turn = turn->next, number++) {
        drover_message message = {0};
        if (read_turn(memory, turn, &message, err) != DROVER_OK)
            return error_wrap(err, "turn %zu of '%.100s'", number, name);
        buffer_append(turns, &message, sizeof message);
    }
    return buffer_status(turns, err);
}
