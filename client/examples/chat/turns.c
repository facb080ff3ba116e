/* A column of turns, in the spellings of OpenAI, ShareGPT, LLaMA-Factory, ms-swift, Axolotl and Anthropic. */
#include <string.h>

#include "client/examples/chat/marks.h"
#include "client/examples/chat/message.h"
#include "client/examples/chat/values.h"

#define ROLE_KEYS NAMES("role", "from")
#define TEXT_KEYS NAMES("text", "value", "content")

/* The role of a turn that holds nothing but calls. It becomes an assistant's. */
static const char CALL[] = "call";

/* One turn of the column, while it is read. */
typedef struct {
    chat_reader *c;
    const char *owner; /* The column's name. */
    chat_turn turn;
    mark mark;
    bool gave_results; /* Parts of it became turns of their own. */
} reading;

/* An unknown role is an error: a misspelt "assistant" would silently go ungraded. */
static const char *find_role(const char *name) {
    if (value_is_one_of(name, NAMES("system", "developer")))
        return "system";
    if (value_is_one_of(name, NAMES("user", "human")))
        return "user";
    if (value_is_one_of(name, NAMES("assistant", "gpt", "chatgpt", "bot", "model")))
        return "assistant";
    if (value_is_one_of(name, NAMES("function_call", "tool_call")))
        return CALL;
    if (value_is_one_of(name, NAMES("tool", "observation", "function", "tool_response", "function_response",
                                    "tool_result", "function_call_output")))
        return "tool";
    return data_same_name(name, "ipython") ? "ipython" : NULL;
}

static bool is_reply(const chat_turn *turn) {
    return strcmp(turn->role, "assistant") == 0;
}

static bool is_result(const chat_turn *turn) {
    return strcmp(turn->role, "tool") == 0 || strcmp(turn->role, "ipython") == 0;
}

static drover_status push(chat_reader *c, chat_turn turn, mark m) {
    turn.marked = is_reply(&turn) && m == MARK_SKIP;
    turn.learnt = is_reply(&turn) && !turn.marked;
    buffer_append(&c->turns, &turn, sizeof turn);
    TRY(arena_status(c->memory, c->err));
    return buffer_status(&c->turns, c->err);
}

/* ---- Content ---- */

static drover_status read_content(reading *r, const data_value *content);

/* Anthropic puts a tool's result in a user's turn. */
static drover_status read_result_part(reading *r, const data_value *part) {
    reading result = {.c = r->c, .owner = r->owner};
    const data_value *id = value_take(part, NAMES("tool_use_id", "tool_call_id"));
    const data_value *content = value_take(part, TEXT_KEYS);
    TRY(message_begin(r->c, "tool", &result.turn));
    TRY(content ? read_content(&result, content) : message_add_text(r->c, &result.turn, "", 0));
    if (id)
        TRY(message_add_extra(r->c, result.turn.message, r->owner, "tool_call_id", id));
    r->gave_results = true;
    return push(r->c, result.turn, MARK_NONE);
}

static drover_status read_thought(reading *r, const data_value *part) {
    const data_value *thought = value_take(part, NAMES("thinking", "reasoning", "text", "value", "content"));
    if (!thought || thought->kind != DATA_TEXT)
        return error_input(r->c->err, "it has a part of reasoning without text");
    /* Several thoughts in a turn are one to a template. */
    for (data_value *member = r->turn.message->first; member; member = member->next) {
        if (value_is_one_of(member->name, NAMES("reasoning_content", "reasoning", "thinking", "thought"))) {
            chat_turn so_far = {.content = member};
            return message_add_text(r->c, &so_far, thought->text, thought->length);
        }
    }
    return message_add_extra(r->c, r->turn.message, r->owner, "reasoning_content", thought);
}

static drover_status read_part(reading *r, const data_value *part) {
    chat_reader *c = r->c;
    const data_value *type = value_take(part, NAMES("type")), *text = part;
    const char *kind = type ? type->text : "text";
    if (value_is_one_of(kind, NAMES("reasoning", "thinking")))
        return read_thought(r, part);
    if (data_same_name(kind, "tool_result"))
        return read_result_part(r, part);
    if (value_is_one_of(kind, NAMES("tool_call", "tool_use", "function_call"))) {
        const data_value *call = value_take(part, TEXT_KEYS);
        TRY(message_add_calls(c, &r->turn, r->owner, call ? call : part));
        for (const data_value *member = call ? NULL : part->first; member; member = member->next)
            data_take(part, member->name); /* The call has them. */
        return DROVER_OK;
    }
    if (part->kind == DATA_OBJECT)
        text = value_take(part, TEXT_KEYS);
    if (!text || text->kind != DATA_TEXT ||
        !value_is_one_of(kind, NAMES("text", "input_text", "output_text")))
        return error_input(c->err, "it has a part that is not text%s%.60s", type ? ", but " : "",
                           type ? kind : "");
    return message_add_text(c, &r->turn, text->text, text->length);
}

static drover_status read_parts(reading *r, const data_value *parts) {
    chat_reader *c = r->c;
    const char *label = arena_printf(c->memory, "%s.content", r->owner);
    TRY(arena_status(c->memory, c->err));
    mark whole = r->mark;
    for (const data_value *part = parts->first; part; part = part->next) {
        mark own = MARK_NONE;
        if (is_reply(&r->turn))
            TRY(marks_of_reply(part, &own, c->err));
        else
            marks_of_other_turn(part);
        own = own == MARK_NONE ? whole : own;
        if (part != parts->first && (own == MARK_SKIP) != (r->mark == MARK_SKIP))
            return error_input(c->err, "only some of its parts are marked as not to be learnt, which is not "
                                       "supported: a turn is graded whole or not at all");
        r->mark = own;
        TRY(read_part(r, part));
        dataset_unused_note(c->unused, label, part);
    }
    r->mark = whole == MARK_SKIP ? whole : r->mark;
    return r->turn.content || (r->gave_results && !r->turn.calls) ? DROVER_OK
                                                                  : message_add_text(c, &r->turn, "", 0);
}

/* A tool may also return a list of its own. */
static bool is_text_parts(const data_value *list) {
    for (const data_value *part = list->first; part; part = part->next) {
        const data_value *type = data_member(part, "type");
        if (!type || !value_is_one_of(type->text, NAMES("text", "input_text", "output_text")))
            return false;
    }
    return list->first != NULL;
}

static drover_status read_content(reading *r, const data_value *content) {
    chat_reader *c = r->c;
    if (content->kind != DATA_LIST && content->kind != DATA_OBJECT)
        return message_add_text(c, &r->turn, content->text, content->length);
    if (is_result(&r->turn) && (content->kind == DATA_OBJECT || !is_text_parts(content))) {
        r->turn.content =
            value_add(c->memory, r->turn.message, "content", value_without_padding(c->memory, content));
        return arena_status(c->memory, c->err);
    }
    return content->kind == DATA_LIST ? read_parts(r, content)
                                      : error_input(c->err, "it has no text under 'content' or 'value'");
}

/* ---- Turns ---- */

/* LLaMA-Factory lets a thought stand before a call's JSON, and tags around it. */
static drover_status read_call_text(reading *r, const data_value *text) {
    chat_reader *c = r->c;
    const char *at = text->text + strspn(text->text, " \t\r\n"), *tag = strstr(at, "<tool_call>");
    const char *thought_end = strncmp(at, "<think>", strlen("<think>")) == 0 ? strstr(at, "</think>") : NULL;
    if (value_may_be_json(text) || (!thought_end && !tag))
        return message_add_calls(c, &r->turn, r->owner, text);
    const char *rest = thought_end ? thought_end + strlen("</think>") : at;
    tag = strstr(rest, "<tool_call>");
    size_t length = (size_t)((tag ? tag : rest) - at);
    while (length && strchr(" \t\r\n", at[length - 1]))
        length--;
    TRY(message_add_text(c, &r->turn, at, length));
    if (!tag)
        return message_add_calls(c, &r->turn, r->owner, value_text(c->memory, rest));
    for (; strncmp(tag, "<tool_call>", strlen("<tool_call>")) == 0; tag += strspn(tag, " \t\r\n")) {
        const char *start = tag + strlen("<tool_call>"), *end = strstr(start, "</tool_call>");
        if (!end)
            break;
        const char *json = arena_copy(c->memory, start, (size_t)(end - start));
        TRY(message_add_calls(c, &r->turn, r->owner, value_text(c->memory, json)));
        tag = end + strlen("</tool_call>");
    }
    return *tag ? error_input(c->err, "it has text that is in no pair of tool_call tags: %.60s", tag)
                : DROVER_OK;
}

/* Calls that follow an assistant's turn are part of it, as ms-swift has them. */
static drover_status read_call_turn(reading *r, const data_value *from) {
    chat_reader *c = r->c;
    chat_turn *last = chat_turn_count(c) ? &chat_turns(c)[chat_turn_count(c) - 1] : NULL;
    TRY(marks_of_reply(from, &r->mark, c->err));
    if (last && is_reply(last) && last->learnt == (r->mark != MARK_SKIP)) {
        r->turn = *last;
        c->turns.size -= sizeof *last;
    } else {
        TRY(message_begin(c, "assistant", &r->turn));
        TRY(message_add_text(c, &r->turn, "", 0));
    }
    const data_value *content = value_take(from, NAMES("content", "value"));
    TRY(content && content->kind == DATA_TEXT
            ? read_call_text(r, content)
            : message_add_calls(c, &r->turn, r->owner, content ? content : from));
    if (!r->turn.calls)
        return error_input(c->err, "it is a call, but names no tool");
    if (content)
        TRY(message_add_rest(c, r->turn.message, r->owner, from));
    return push(c, r->turn, r->mark);
}

static drover_status read_plain_turn(reading *r, const char *role, const data_value *from) {
    chat_reader *c = r->c;
    TRY(message_begin(c, role, &r->turn));
    if (is_reply(&r->turn))
        TRY(marks_of_reply(from, &r->mark, c->err));
    else
        marks_of_other_turn(from);
    const data_value *content = value_take(from, NAMES("content", "value"));
    if (!content && is_result(&r->turn))
        content = value_take(from, NAMES("output"));
    if (content)
        TRY(read_content(r, content));
    TRY(message_add_calls(c, &r->turn, r->owner, value_take(from, NAMES("tool_calls"))));
    TRY(message_add_calls(c, &r->turn, r->owner, value_take(from, NAMES("function_call"))));
    if (r->turn.calls && !is_reply(&r->turn))
        return error_input(c->err, "only an assistant's turn can call a tool");
    if (!r->turn.content && r->gave_results) {
        dataset_unused_note(c->unused, r->owner, from);
        return DROVER_OK;
    }
    if (!r->turn.content && !r->turn.calls)
        return error_input(c->err, "it has no text under 'content' or 'value'");
    if (!r->turn.content && data_member(from, "content"))
        r->turn.content = value_add(c->memory, r->turn.message, "content", value_new(c->memory, DATA_NULL));
    const data_value *id = value_take(from, NAMES("call_id"));
    if (id)
        TRY(message_add_extra(c, r->turn.message, r->owner, "tool_call_id", id));
    TRY(message_add_rest(c, r->turn.message, r->owner, from));
    return push(c, r->turn, r->mark);
}

static drover_status add_content(chat_reader *c, const char *owner, const char *role,
                                 const data_value *content, mark m) {
    reading r = {.c = c, .owner = owner, .mark = m};
    TRY(message_begin(c, role, &r.turn));
    TRY(read_content(&r, content));
    return r.turn.content ? push(c, r.turn, r.mark) : DROVER_OK;
}

drover_status chat_add_content(chat_reader *c, const char *role, const data_value *content) {
    return add_content(c, content->name ? content->name : role, role, content, MARK_NONE);
}

/* A question and its reply in one item: [a, b], or {"human": a, "assistant": b} and its like. */
static drover_status read_exchange(chat_reader *c, const char *owner, const data_value *item) {
    const data_value *asked = item->first, *reply = asked ? asked->next : NULL;
    const data_value *system = value_take(item, NAMES("system"));
    mark m;
    if (item->kind == DATA_OBJECT) {
        asked = value_take(item, NAMES("human", "user", "input", "instruction", "prompt", "query"));
        reply = value_take(item, NAMES("assistant", "gpt", "bot", "output", "response"));
        if (!asked || !reply)
            return error_input(c->err, "it has no 'role' or 'from'");
    } else if (!reply || reply->next || asked->kind != DATA_TEXT || reply->kind != DATA_TEXT) {
        return error_input(c->err, "it must have a role and content, or be an [instruction, output] pair");
    }
    TRY(marks_of_reply(item, &m, c->err));
    if (!value_is_empty(system))
        TRY(add_content(c, owner, "system", system, MARK_NONE));
    TRY(add_content(c, owner, "user", asked, MARK_NONE));
    dataset_unused_note(c->unused, owner, item);
    return add_content(c, owner, "assistant", reply, m);
}

static drover_status read_item(chat_reader *c, const char *owner, const data_value *item) {
    reading r = {.c = c, .owner = owner};
    TRY(value_parse(c->memory, &item, c->err));
    const data_value *name = value_take(item, ROLE_KEYS), *type = data_member(item, "type");
    /* OpenAI's Responses give calls and results a type in place of a role. */
    if (type && (type->kind == DATA_NULL || data_same_name(type->text, "message")))
        data_take(item, "type");
    else if (type && !name && find_role(type->text))
        name = data_take(item, "type");
    if (!name)
        return read_exchange(c, owner, item);
    const char *role = find_role(name->text);
    if (!role)
        return error_input(c->err, "its role '%.60s' is not system, user, assistant or tool", name->text);
    return role == CALL ? read_call_turn(&r, item) : read_plain_turn(&r, role, item);
}

static bool is_turn(const data_value *value) {
    return (data_member(value, "role") || data_member(value, "from")) &&
           (data_member(value, "content") || data_member(value, "value") || data_member(value, "tool_calls"));
}

bool chat_is_reply(const data_value *turn) {
    const data_value *name = data_member(turn, "role");
    name = name && name->kind != DATA_NULL ? name : data_member(turn, "from");
    const char *role = name ? find_role(name->text) : NULL;
    return !role || role == CALL || strcmp(role, "assistant") == 0;
}

bool chat_holds_turns(chat_reader *c, const data_value *value) {
    if (value->kind == DATA_TEXT && (!value->name || value->text[0] != '[' ||
                                     value_parse(c->memory, &value, &(drover_error){0}) != DROVER_OK))
        return false;
    if (value->kind != DATA_LIST || !value->first)
        return is_turn(value);
    value = value->first;
    return value_parse(c->memory, &value, &(drover_error){0}) == DROVER_OK && is_turn(value);
}

drover_status chat_add_turns(chat_reader *c, const data_value *column) {
    const char *name = column->name ? column->name : "messages";
    TRY(value_parse(c->memory, &column, c->err));
    if (column->kind != DATA_LIST && !is_turn(column))
        return error_input(c->err, "'%.100s' must be a list of turns, each with a role and content", name);
    if (column->kind != DATA_LIST)
        return read_item(c, name, column) == DROVER_OK ? DROVER_OK : error_wrap(c->err, "'%.100s'", name);
    size_t number = 1;
    for (const data_value *item = column->first; item; item = item->next, number++)
        if (read_item(c, name, item) != DROVER_OK)
            return error_wrap(c->err, "turn %zu of '%.100s'", number, name);
    return DROVER_OK;
}
