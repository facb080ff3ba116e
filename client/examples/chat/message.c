#include "client/examples/chat/message.h"

#include <string.h>

#include "client/examples/chat/values.h"

/* Members and calls are appended by walking their list, which these keep short. */
enum { MAX_MEMBERS = 1000 };

static bool is_full(const data_value *parent) {
    size_t count = 0;
    for (const data_value *item = parent->first; item; item = item->next)
        count++;
    return count >= MAX_MEMBERS;
}

drover_status message_begin(chat_reader *c, const char *role, chat_turn *turn) {
    *turn = (chat_turn){.message = value_new(c->memory, DATA_OBJECT), .role = role};
    value_add(c->memory, turn->message, "role", value_text(c->memory, role));
    return arena_status(c->memory, c->err);
}

drover_status message_add_text(chat_reader *c, chat_turn *turn, const char *text, size_t length) {
    if (!turn->content)
        turn->content = value_add(c->memory, turn->message, "content", value_new(c->memory, DATA_TEXT));
    data_value *content = turn->content;
    if (content && content->length && c->memory->bytes > 8 * DATA_MAX_ROW_BYTES)
        return error_input(c->err, "it has too many parts");
    char *joined = content ? arena_alloc(c->memory, content->length + length + 1) : NULL;
    if (!joined)
        return error_memory(c->err);
    memcpy(joined, content->text, content->length);
    memcpy(joined + content->length, text, length);
    content->kind = DATA_TEXT;
    content->text = joined;
    content->length += length;
    return DROVER_OK;
}

static const char *template_name(chat_reader *c, const data_value *object, const char *name) {
    static const char *const reasoning[] = {"reasoning_content", "reasoning", "thinking", "thought", NULL};
    if (!value_is_one_of(name, reasoning) || drover_tokenizer_chat_template_reads(c->tokenizer, name))
        return name;
    for (const char *const *other = reasoning; *other; other++)
        if (drover_tokenizer_chat_template_reads(c->tokenizer, *other) && !data_member(object, *other))
            return *other;
    return name;
}

drover_status message_add_extra(chat_reader *c, data_value *object, const char *owner, const char *name,
                                const data_value *value) {
    if (is_full(object))
        return error_input(c->err, "it has more than 1,000 keys");
    chat_extra extra = {
        .label = arena_printf(c->memory, "%s%s%.100s", owner ? owner : "", owner ? "." : "", name)};
    /* A null is most often Parquet's padding, and would make a template's `'tool_calls' in message` true. */
    if (value->kind != DATA_NULL)
        extra.member = value_add(c->memory, object, template_name(c, object, name),
                                 value_without_padding(c->memory, value));
    TRY(arena_status(c->memory, c->err));
    buffer_append(&c->extras, &extra, sizeof extra);
    return buffer_status(&c->extras, c->err);
}

drover_status message_add_rest(chat_reader *c, data_value *object, const char *owner,
                               const data_value *from) {
    for (const data_value *member = from->kind == DATA_OBJECT ? from->first : NULL; member;
         member = member->next) {
        /* Under a name that the object has already, it would replace what was understood. */
        if (!member->taken && data_member(object, member->name))
            dataset_unused_add(c->unused, owner, member->name);
        else if (!member->taken)
            TRY(message_add_extra(c, object, owner, member->name, member));
    }
    return DROVER_OK;
}

static drover_status add_function(chat_reader *c, const data_value *from, data_value *function) {
    const data_value *name = value_take(from, NAMES("name"));
    const data_value *arguments = value_take(from, NAMES("arguments", "parameters", "input", "args"));
    if (!name || name->kind != DATA_TEXT)
        return error_input(c->err, "a tool call needs a 'name', with its 'arguments'");
    if (c->dataset->parse_arguments)
        TRY(value_parse(c->memory, &arguments, c->err));
    if (!arguments || (c->dataset->parse_arguments && value_is_empty(arguments)))
        arguments = value_new(c->memory, DATA_OBJECT);
    /* Templates that write the whole function show its keys' order. */
    const data_value *first = from->first;
    while (first != name && !data_same_name(first->name, "arguments"))
        first = first->next;
    if (first == name)
        value_add(c->memory, function, "name", name);
    value_add(c->memory, function, "arguments", value_without_padding(c->memory, arguments));
    if (first != name)
        value_add(c->memory, function, "name", name);
    return arena_status(c->memory, c->err);
}

static drover_status add_call(chat_reader *c, chat_turn *turn, const char *owner, const data_value *from) {
    TRY(value_parse(c->memory, &from, c->err));
    const data_value *given = value_take(from, NAMES("function"));
    TRY(value_parse(c->memory, &given, c->err));
    if (!turn->calls)
        turn->calls = value_add(c->memory, turn->message, "tool_calls", value_new(c->memory, DATA_LIST));
    if (turn->calls && is_full(turn->calls))
        return error_input(c->err, "it has more than 1,000 tool calls");
    data_value *call = value_add(c->memory, turn->calls, NULL, value_new(c->memory, DATA_OBJECT));
    data_take(from, "type");
    value_add(c->memory, call, "type", value_text(c->memory, "function"));
    data_value *function = value_add(c->memory, call, "function", value_new(c->memory, DATA_OBJECT));
    const char *label = arena_printf(c->memory, "%s.tool_calls", owner);
    TRY(arena_status(c->memory, c->err));
    TRY(add_function(c, given ? given : from, function));
    const data_value *id = value_take(from, NAMES("call_id", "id"));
    if (id)
        TRY(message_add_extra(c, call, label, "id", id));
    if (given)
        TRY(message_add_rest(c, function, label, given));
    return message_add_rest(c, call, label, from);
}

drover_status message_add_calls(chat_reader *c, chat_turn *turn, const char *owner, const data_value *calls) {
    TRY(value_parse(c->memory, &calls, c->err));
    if (value_is_empty(calls))
        return DROVER_OK;
    if (calls->kind != DATA_LIST)
        return add_call(c, turn, owner, calls);
    for (const data_value *call = calls->first; call; call = call->next)
        TRY(add_call(c, turn, owner, call));
    return DROVER_OK;
}
